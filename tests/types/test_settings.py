"""A class's serialization settings are applied, or rejected when its transformer is built."""

import uuid
from collections import defaultdict
from dataclasses import dataclass, field, make_dataclass
from datetime import date
from typing import Annotated, Literal

import pydantic
import pytest
from dataclasses_json import DataClassJsonMixin, LetterCase, Undefined, config, dataclass_json
from mashumaro import DataClassDictMixin
from mashumaro.config import BaseConfig
from mashumaro.dialect import Dialect
from mashumaro.types import Discriminator

from dunnage import File, TypeEngine
from dunnage.errors import OutputError, TypeTransformerFailedError
from dunnage.types import Sidecars
from tests.support.conversions import (
    ENGINE,
    assert_round_trip,
    expect_rejection,
    from_json,
    get_payload,
    read_output,
    to_json,
)


class OrdinalDateDialect(Dialect):
    serialization_strategy = {date: {"serialize": date.toordinal, "deserialize": date.fromordinal}}
    omit_none = True


def make_configured_class(base=BaseConfig, **options):
    @dataclass
    class Configured(DataClassDictMixin):
        z: date
        maybe: int | None
        n: int = 1
        tags: list[str] = field(default_factory=list)

        Config = type("Config", (base,), options)

    return Configured


@pytest.mark.parametrize(
    "options",
    [
        {"omit_default": True},
        {"omit_none": True},
        {"sort_keys": True},
        {"dialect": OrdinalDateDialect},
        {"aliases": {"n": "N"}, "serialize_by_alias": True},
        {"aliases": {"n": "N"}, "serialize_by_alias": False},
        {"base": type("Shared", (BaseConfig,), {"omit_default": True, "dialect": OrdinalDateDialect})},
    ],
    ids=lambda options: "+".join(options),
)
def test_mashumaro_options_produce_same_data_as_mashumaro(options):
    cls = make_configured_class(**options)
    value = cls(date(2024, 1, 2), None)
    assert list(to_json(value).items()) == list(value.to_dict().items())
    assert ENGINE.to_python_value(ENGINE.to_literal(value, cls), cls) == value
    assert_round_trip(cls(date(2024, 1, 2), 5, 2, ["a"]))


def test_non_constant_default_is_not_omitted():
    @dataclass
    class Job:
        id: uuid.UUID = field(default_factory=uuid.uuid4)

        class Config:
            omit_default = True

    assert_round_trip(Job())


@pytest.mark.parametrize("forbids_extra_keys", [True, False])
def test_inherited_forbid_extra_keys_applies_to_inputs_and_outputs(forbids_extra_keys):
    cls = make_configured_class(type("Shared", (BaseConfig,), {"forbid_extra_keys": forbids_extra_keys}))
    text = '{"z": "2024-01-02", "maybe": 1, "tag": 1}'
    for decode in (ENGINE.transformer(cls).from_text, lambda text: read_output(text, cls)):
        if forbids_extra_keys:
            with pytest.raises((TypeTransformerFailedError, OutputError), match="no field 'tag'"):
                decode(text)
        else:
            assert decode(text).maybe == 1


@dataclass
class Event(DataClassDictMixin):
    class Config(BaseConfig):
        discriminator = Discriminator(field="type", include_subtypes=True)


@dataclass
class Opened(Event):
    type = "opened"


@dataclass
class Closed(Event):
    type = "closed"


@dataclass
class Cat:
    kind: Literal["cat"]


@dataclass
class Dog:
    kind: Literal["dog"]


def make_wrapper_class(hint):
    return make_dataclass("Wrapper", [("item", hint)])


def test_discriminator_selects_union_member():
    assert read_output('{"type": "closed"}', Opened | Closed) == Closed()
    wrapper_class = make_wrapper_class(Annotated[Cat | Dog, Discriminator(field="kind", include_supertypes=True)])
    assert from_json({"item": {"kind": "dog"}}, wrapper_class).item == Dog("dog")


@pytest.mark.parametrize(
    ("hint", "message"),
    [
        (Event, "Event has a discriminator"),
        (
            make_wrapper_class(list[Annotated[Cat, Discriminator(field="kind", include_subtypes=True)]]),
            "item: this Discriminator",
        ),
        (
            make_wrapper_class(make_configured_class(namedtuple_as_dict=True)),
            "item: Configured sets mashumaro's namedtuple_as_dict",
        ),
        (
            make_dataclass("Indexed", [("bam", Annotated[File, Sidecars(".bai")], field(metadata={"serialize": str}))]),
            "bam: a File with Sidecars cannot have a serializer",
        ),
    ],
)
def test_unsupported_setting_is_rejected(hint, message):
    with expect_rejection(message):
        ENGINE.transformer(hint)


@dataclass_json(letter_case=LetterCase.CAMEL, undefined=Undefined.EXCLUDE)
@dataclass
class Trim(DataClassJsonMixin):
    min_len: int
    day: date = field(metadata=config(field_name="DAY", encoder=date.toordinal, decoder=date.fromordinal))
    adapter: str | None = field(default=None, metadata=config(exclude=lambda value: value is None))


def test_dataclasses_json_settings_apply_to_json_but_not_literal():
    value = Trim(5, date(1, 1, 2))
    assert to_json(value) == value.to_dict() == {"minLen": 5, "DAY": 2}
    assert from_json({"minLen": 5, "DAY": 2, "other": 0}, Trim) == value
    assert get_payload(value) == {"min_len": 5, "day": "0001-01-02", "adapter": None}
    assert_round_trip(value)


def test_registered_class_is_not_bypassed_by_subclass_or_mashumaro():
    @dataclass
    class Kitten(Cat): ...

    engine = TypeEngine()
    engine.register(Cat, to_json=lambda cat: "meow", from_json=lambda data: Cat("cat"))
    engine.register(int, to_json=str, from_json=int)
    with expect_rejection("item: Kitten is a subclass of Cat"):
        engine.transformer(make_wrapper_class(Kitten))
    assert engine.transformer(bool).to_json(True) is True
    wrapper_class = make_wrapper_class(defaultdict[str, Cat])
    assert engine.transformer(wrapper_class).to_json(wrapper_class(defaultdict(Cat, a=Cat("cat")))) == {
        "item": {"a": "meow"}
    }


def test_pydantic_coerces_only_where_configured():
    lax_int = Annotated[int, pydantic.Field(strict=False, gt=0)]

    class Stream(pydantic.BaseModel):
        rate: int = pydantic.Field(strict=False)
        rates: list[lax_int] = []
        name: str = pydantic.Field("", coerce_numbers_to_str=True)
        channels: int = 2

    class LaxModel(pydantic.BaseModel, strict=False):
        rate: int
        exact: pydantic.StrictInt = 0

    assert from_json({"rate": "48000", "rates": ["1"], "name": 7}, Stream) == Stream(rate=48000, rates=[1], name="7")
    assert from_json({"rate": "1"}, LaxModel).rate == from_json({"item": "1"}, make_wrapper_class(lax_int)).item == 1
    for data, cls in [({"rate": 1, "channels": "2"}, Stream), ({"rate": 1, "exact": "2"}, LaxModel), ("0", lax_int)]:
        with pytest.raises(TypeTransformerFailedError):
            from_json(data, cls)


def test_pydantic_settings_produce_same_data_as_pydantic():
    class Packet(pydantic.BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
        raw: bytes

    class Sparse(pydantic.BaseModel):
        n: int = pydantic.Field(0, exclude_if=lambda n: n == 0)

    @pydantic.dataclasses.dataclass
    class Named:
        min_len: int = pydantic.Field(alias="minLen")

    for value in (Packet(raw=b"\xff"), Sparse(), Sparse(n=1), Named(minLen=1)):
        assert to_json(value) == pydantic.TypeAdapter(type(value)).dump_python(value, mode="json", by_alias=True)
        assert_round_trip(value)
