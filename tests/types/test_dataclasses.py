from __future__ import annotations

import ipaddress
import json
from collections import defaultdict
from dataclasses import InitVar, dataclass, field
from datetime import date, timedelta
from typing import Annotated, ClassVar, Final, Generic, NamedTuple, NotRequired, TypedDict, TypeVar

import pydantic
import pytest
from mashumaro import DataClassDictMixin, field_options
from mashumaro.config import BaseConfig
from mashumaro.mixins.json import DataClassJSONMixin
from mashumaro.types import Alias, SerializableType

from dunnage import File
from dunnage.errors import NoTransformerError
from dunnage.testing.transformers import TransformerSuite
from tests.support import type_cases as cases
from tests.support.conversions import (
    ENGINE,
    Prefixing,
    assert_round_trip,
    expect_rejection,
    from_json,
    get_payload,
    round_trip_literal,
    to_json,
)
from tests.support.type_cases import Box, Color, Point

T = TypeVar("T")


class TestNestedDataclass(TransformerSuite):
    python_type, values = cases.CASES["dc_nested"][0], [cases.CASES["dc_nested"][1]]
    wrong_values = [Point(1, 2), None]


@dataclass(frozen=True, slots=True, kw_only=True)
class SlottedRecord:
    LIMIT: ClassVar[int] = 3
    size: Final[int] = 1
    name: str
    doubled: int = field(init=False)

    def __post_init__(self):
        if self.size > self.LIMIT:
            raise ValueError("too large")
        object.__setattr__(self, "doubled", 2 * self.size)


@dataclass
class Scaled:
    n: int
    factor: InitVar[int]

    def __post_init__(self, factor):
        self.n *= factor


@dataclass
class Crate(Box[list[T]], Generic[T]):
    spare: T | None = None


class DateRange(NamedTuple):
    start: date
    length: timedelta = timedelta(1)


class Publication(TypedDict):
    title: str
    year: NotRequired[int]
    remark: NotRequired[str | None]


@dataclass
class Shelf:
    crates: dict[Color, Crate[date]]
    span: DateRange
    publication: Publication


@dataclass
class WithMashumaroOptions(DataClassDictMixin):
    ident: int = field(metadata=field_options(alias="ID"))
    kind: Annotated[str, Alias("type")]
    day: date = field(metadata=field_options(serialize=date.toordinal, deserialize=date.fromordinal))
    duration: list[timedelta]
    cache: dict | None = field(default=None, metadata=field_options(serialize="omit"))
    comment: str | None = None

    class Config(BaseConfig):
        omit_none = True
        forbid_extra_keys = False
        serialization_strategy = {timedelta: {"serialize": lambda duration: duration.days, "deserialize": timedelta}}


@dataclass
class WithMashumaroHooks:
    n: int

    def __post_serialize__(self, data):
        return {"wrapped": data}

    @classmethod
    def __pre_deserialize__(cls, data):
        return data["wrapped"]


@dataclass
class Code(SerializableType):
    text: str

    def _serialize(self):
        return self.text

    @classmethod
    def _deserialize(cls, value):
        return cls(value)


@dataclass
class Network:
    host: ipaddress.IPv4Address
    counts: defaultdict[str, int]
    code: Code


@dataclass
class WithFileStrategy:
    file: File = field(metadata=field_options(serialize=lambda file: file.path, deserialize=File))


@pydantic.dataclasses.dataclass
class Validated:
    n: int = pydantic.Field(default=1, gt=0)


def test_dataclass_with_slots_class_variable_and_derived_field_round_trips():
    assert_round_trip(SlottedRecord(name="a", size=2))
    assert to_json(SlottedRecord(name="a")) == {"size": 1, "name": "a", "doubled": 2}
    assert from_json({"name": "a", "size": 3}, SlottedRecord).doubled == 6
    with expect_rejection("[0]: not a valid SlottedRecord: ValueError: too large"):
        from_json([{"name": "a", "size": 4}], list[SlottedRecord])


def test_init_var_is_not_applied_twice():
    assert_round_trip(Scaled(2, factor=3))


def test_type_variables_are_substituted_through_bases():
    day = date(2024, 1, 2)
    assert_round_trip(Shelf({Color.RED: Crate([day], day)}, DateRange(day), {"title": "t"}))
    with expect_rejection("item[0]: expected int, got 'a'"):
        to_json(Crate(["a"]), Crate[int])


@pytest.mark.parametrize("publication", [{"title": "t"}, {"title": "t", "year": 1, "remark": None}])
def test_typed_dict_round_trip_distinguishes_missing_key_from_none(publication):
    assert_round_trip(publication, Publication)


def test_typed_dict_with_missing_or_unknown_key_is_rejected():
    with expect_rejection("title: missing"):
        to_json({}, Publication)
    with expect_rejection("Publication has no field 'yaer'. Did you mean 'year'?"):
        to_json({"title": "t", "yaer": 1}, Publication)


def test_mashumaro_options_apply_to_payload():
    value = WithMashumaroOptions(1, "k", date(1, 1, 2), [timedelta(3)])
    assert get_payload(value) == {"ID": 1, "type": "k", "day": 2, "duration": [3]}
    assert_round_trip(value)
    assert from_json({"ident": 1, "type": "k", "day": 2, "duration": [3], "other": 0}, WithMashumaroOptions) == value
    assert WithMashumaroOptions.from_dict(get_payload(value)) == value


def test_json_mixin_payload_equals_its_json():
    @dataclass
    class Sample(DataClassJSONMixin):
        raw: bytes
        by_id: dict[int, str]

    value = Sample(b"\xff", {1: "a"})
    assert get_payload(value) == json.loads(value.to_json())
    assert_round_trip(value)


def test_mashumaro_hooks_transform_data():
    assert to_json(WithMashumaroHooks(1)) == {"wrapped": {"n": 1}}
    assert_round_trip(WithMashumaroHooks(1))


def test_type_delegated_to_mashumaro_is_not_coerced():
    value = Network(ipaddress.IPv4Address("192.0.2.1"), defaultdict(int, a=1), Code("c"))
    assert to_json(value) == {"host": "192.0.2.1", "counts": {"a": 1}, "code": "c"}
    assert_round_trip(value)
    with expect_rejection("counts: expected"):
        from_json(to_json(value) | {"counts": {"a": 2.9}}, Network)


def test_file_with_serialization_strategy_is_relocated():
    with Prefixing():
        assert to_json(WithFileStrategy(File("/a"))) == {"file": "/moved/a"}
        assert from_json({"file": "/a"}, WithFileStrategy).file.path == "/moved/a"


def test_pydantic_dataclass_applies_constraints():
    assert_round_trip(Validated(2))
    with expect_rejection("not a valid Validated"):
        from_json({"n": 0}, Validated)


def test_local_class_annotations_resolve_only_self_reference():
    @dataclass
    class Chain:
        next: Chain | None

    @dataclass
    class Holder:
        chain: Chain

    assert_round_trip(Chain(Chain(None)))
    with pytest.raises(NoTransformerError, match="cannot read the annotations of Holder: name 'Chain'"):
        ENGINE.transformer(Holder)


def test_dict_value_is_decoded_as_dataclass():
    assert round_trip_literal({"x": 1, "y": 2}, Point) == Point(1, 2.0)


def test_duration_beyond_float_precision_is_rejected():
    with expect_rejection("item: 200000 days, 0:00:00.000001 would lose"):
        round_trip_literal(Box(timedelta(200_000, microseconds=1)), Box[timedelta])
