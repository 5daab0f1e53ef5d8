import enum
import ipaddress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any, Generic, Literal, TypeVar

import pydantic
import pytest
from jsonschema import validate
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    RootModel,
    SecretStr,
    computed_field,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)
from pydantic.alias_generators import to_camel

from dunnage import File
from dunnage.testing.transformers import TransformerSuite
from dunnage.types import Relocation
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
from tests.support.type_cases import Color, User

T = TypeVar("T")


class TestNestedModel(TransformerSuite):
    python_type, values = cases.Team, [cases.CASES["pd_nested"][1]]
    wrong_values = [User(name="a"), cases.Team.model_construct(lead=1), cases.Team.model_construct()]


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid")
    user_id: int
    city: str = Field("", validation_alias=AliasChoices("town", AliasPath("address", 0)))


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)
    at: datetime
    pair: tuple[int, Color]
    tags: frozenset[str]
    ratio: float


class AllowsExtra(BaseModel, extra="allow"):
    n: int

    @computed_field
    def double(self) -> int:
        return 2 * self.n


class WithFieldSerializers(BaseModel):
    day: date
    color: Color
    hexadecimal: Annotated[int, PlainSerializer(hex), BeforeValidator(lambda text: int(str(text), 0))]

    @field_serializer("day")
    def _serialize(self, day):
        return day.strftime("%d/%m/%Y")

    @field_validator("day", mode="before")
    @classmethod
    def _parse(cls, text):
        return datetime.strptime(text, "%d/%m/%Y").date()


class SerializedAsPath(BaseModel):
    file: File

    @model_serializer
    def _serialize(self):
        return self.file.path

    @model_validator(mode="before")
    @classmethod
    def _parse(cls, data):
        return {"file": File(data)} if isinstance(data, str) else data


class WithLegacyKey(BaseModel):
    color: Color = Color.RED
    file: File | None = None
    children: list["WithLegacyKey"] = []

    @model_validator(mode="before")
    @classmethod
    def _rename_legacy_key(cls, data):
        return {"file" if key == "old" else key: item for key, item in data.items()}


class Page(BaseModel, Generic[T]):
    items: list[T]


class WithEnumValues(BaseModel, use_enum_values=True):
    color: Color = Field(description="Which")
    others: list[Color] = [Color.GREEN]


class WithPydanticTypes(BaseModel):
    url: pydantic.HttpUrl
    hosts: list[ipaddress.IPv4Address]
    blob: pydantic.Base64Bytes
    document: pydantic.Json[list[int]]
    at: pydantic.AwareDatetime
    count: pydantic.PositiveInt
    anything: Any = None


class CustomInit(BaseModel):
    user_id: int = Field(alias="id")

    def __init__(self, **data):
        super().__init__(**data)


@dataclass
class Wait:
    length: timedelta
    user: User | None = None


class Schedule(BaseModel):
    wait: Wait
    raw: bytes = b"\xff"


@pytest.mark.parametrize(
    "value",
    [
        Camel(userId=1, town="x"),
        Strict(at=cases.MOMENT, pair=(1, Color.RED), tags=frozenset("a"), ratio=1.0),
        AllowsExtra(n=1, more=[1, {"k": None}]),
        WithFieldSerializers(day="02/01/2024", color=Color.RED, hexadecimal=255),
        SerializedAsPath(file=File("s3://b/a")),
        WithLegacyKey(color=Color.GREEN, children=[WithLegacyKey(old=File("s3://b/a"))]),
        Page[date](items=[date(2024, 1, 2)]),
        RootModel[list[Color]]([Color.RED]),
        RootModel[dict[int, User]]({1: User(name="a")}),
        WithEnumValues(color=Color.RED, others=[Color.RED]),
        WithPydanticTypes(
            url="https://example.com", hosts=["192.0.2.1"], blob=b"/w==", document="[1]", at=cases.MOMENT, count=1
        ),
        CustomInit(id=1),
        Schedule(wait=Wait(timedelta(400, 1), User(name="a"))),
    ],
    ids=lambda value: type(value).__name__,
)
def test_model_round_trips_and_matches_schema(value):
    assert round_trip_literal(value) == from_json(to_json(value), type(value)) == value
    validate(to_json(value), ENGINE.transformer(type(value)).json_schema())


@pytest.mark.parametrize(
    ("hint", "value", "config"),
    [
        (Annotated[float | None, pydantic.WrapSerializer(lambda value, handler: handler(value))], float("nan"), {}),
        (Annotated[str | int, Field(union_mode="left_to_right")], "a", {}),
        (Annotated[str, pydantic.StringConstraints(to_lower=True)], "A", {}),
        (pydantic.InstanceOf[User], User(name="a"), {}),
        (pydantic.SkipValidation[date], date(2024, 1, 2), {}),
        (pydantic.JsonValue, {"a": [1]}, {}),
        (pydantic.ByteSize, "1KB", {}),
        (Literal[Color.RED], Color.RED, {"use_enum_values": True}),
        (bytes, b"\xff", {"ser_json_bytes": "base64", "val_json_bytes": "base64"}),
        (File, File("s3://b/a"), {"arbitrary_types_allowed": True, "revalidate_instances": "always"}),
    ],
)
def test_field_round_trips(hint, value, config):
    assert_round_trip(pydantic.create_model("Wrapper", __config__=config, item=(hint, ...))(item=value))


def test_before_validator_outside_model_applies_to_json_but_not_literal():
    hint = Annotated[int, BeforeValidator(lambda text: int(text, 16))]
    assert from_json("ff", hint) == ENGINE.to_literal(255, hint) == 255


def test_json_uses_aliases_and_literal_uses_field_names():
    assert to_json(Camel(userId=1)) == {"userId": 1, "city": ""}
    assert get_payload(Camel(userId=1)) == {"user_id": 1, "city": ""}
    for data in ({"userId": 1.0, "town": "x"}, {"user_id": 1, "address": ["x"]}):
        assert from_json(data, Camel) == Camel(userId=1, town="x")


def test_unknown_keys_follow_model_extra_config():
    assert from_json({"name": "a", "other": 1}, User) == User(name="a")
    assert from_json({"n": 1, "other": 1, "double": 2}, AllowsExtra).model_extra == {"other": 1}
    with expect_rejection("Camel has no field 'other'"):
        from_json({"userId": 1, "other": 1}, Camel)


def test_serializers_and_computed_fields_apply_to_payload():
    assert get_payload(AllowsExtra(n=1)) == {"n": 1, "double": 2}
    stamped = WithFieldSerializers(day="02/01/2024", color=Color.RED, hexadecimal=255)
    assert get_payload(stamped) == {"day": "02/01/2024", "color": "RED", "hexadecimal": "0xff"}


def test_nested_validator_runs_once():
    validated_numbers = []

    class Inner(BaseModel):
        numbers: list[Annotated[int, AfterValidator(lambda n: validated_numbers.append(n) or n)]]

    class Outer(BaseModel):
        inner: Inner

    to_json(from_json({"inner": {"numbers": [1, 2]}}, Outer))
    assert validated_numbers == [1, 2]


@pytest.mark.parametrize(
    ("python_type", "data", "message"),
    [
        (User, {"name": "a", "age": "5"}, "age: expected int, got '5'"),
        (User, {"name": "a", "age": True}, "age: expected int, got True"),
        (list[cases.Constrained], [{"count": 0, "code": "ABC", "scores": [1]}], "[0].count: Input should be greater"),
        (cases.Owner, {"pet": {"kind": "dog", "bark": 1}}, "pet.bark: expected str, got 1"),
        (WithFieldSerializers, {"day": "x", "color": "RED", "hexadecimal": 1}, "day: Value error, time data 'x'"),
        (
            WithFieldSerializers,
            {"day": 1, "color": "RED", "hexadecimal": 1},
            "not a valid WithFieldSerializers: TypeError",
        ),
        (Annotated[int | None, Field(gt=0)], 0, "Input should be greater than 0, got 0"),
    ],
)
def test_invalid_data_is_rejected_with_path(python_type, data, message):
    with expect_rejection(message):
        from_json(data, python_type)


def test_mutated_model_is_validated_on_encoding():
    value = cases.Constrained(count=1, code="ABC", scores=[1])
    value.count = 101
    with expect_rejection("count: Input should be less than or equal to 100"):
        to_json(value)


def test_union_selects_model_with_fewest_unknown_keys():
    class Empty(BaseModel):
        pass

    class Wrapper(BaseModel):
        item: Empty | User

    assert_round_trip(Wrapper(item=User(name="a")))


def test_generic_model_accepts_instance_of_origin():
    assert round_trip_literal(Page(items=[1]), Page[int]).items == [1]


def test_excluded_field_is_omitted_and_rejected_in_literal_if_set():
    class Session(BaseModel):
        token: str = Field("", exclude=True)

    assert to_json(Session(token="t")) == get_payload(Session()) == {}
    assert from_json({"token": "t"}, Session).token == "t"
    with expect_rejection("token: the field has exclude=True"):
        get_payload(Session(token="t"))


def test_secret_is_decoded_but_encoded_only_by_field_serializer():
    class Masked(BaseModel):
        key: SecretStr

        @model_serializer(mode="wrap")
        def _serialize(self, handler):
            return handler(self)

    class Revealed(BaseModel):
        key: Annotated[SecretStr, PlainSerializer(SecretStr.get_secret_value)]

    assert from_json({"key": "k"}, Masked).key.get_secret_value() == "k"
    assert to_json(Revealed(key="k")) == {"key": "k"}
    with expect_rejection("a secret is never written"):
        to_json(Masked(key="k"))


def test_files_in_validated_or_serialized_fields_are_relocated_once():
    value = SerializedAsPath(file=File("/a"))
    with Prefixing():
        assert to_json(value) == "/moved/a"
        assert from_json("/a", SerializedAsPath).file.path == "/moved/a"
        tree = from_json({"file": "/a", "children": [{"old": {"path": "/b"}}, {"file": "/c"}]}, WithLegacyKey)
    assert [node.file.path for node in (tree, *tree.children)] == ["/moved/a", "/moved/b", "/moved/c"]
    assert value.file.path == "/a"


@pytest.mark.parametrize("name", ["pd_file_dir", "dc_many_files", "serialized_as_path", "legacy_key"])
def test_relocation_error_propagates_unwrapped(name):
    class FailingRelocation(Relocation):
        def move(self, reference):
            raise ValueError("disk full")

    value = {"serialized_as_path": SerializedAsPath(file=File("/a")), "legacy_key": WithLegacyKey(file=File("/a"))}.get(
        name
    ) or cases.CASES[name][1]
    data = to_json(value)
    for convert in (lambda: to_json(value), lambda: from_json(data, type(value))):
        with FailingRelocation(), pytest.raises(ValueError, match=r"^disk full$"):
            convert()


class Swapped(enum.Enum):
    A = "B"
    B = "A"


class Planet(enum.Enum):
    EARTH = (6.0, 6.4)
    HOME = EARTH
    MARS = (0.6, 3.4)
    NONE = None


class Opaque(enum.Enum):
    ONE = object()
    TWO = print


class Bits(enum.IntFlag):
    A = 1
    B = 2


class TestEnumWithNamesAsValues(TransformerSuite):
    python_type, values, wrong_values = Swapped, list(Swapped), ["A", Color.RED]


class TestEnumOfTuples(TransformerSuite):
    python_type, values = Planet, list(Planet)


class TestEnumOfObjects(TransformerSuite):
    python_type, values = Opaque, list(Opaque)


class TestFlags(TransformerSuite):
    python_type, values, wrong_values = Bits, [Bits(0), Bits.A, Bits(3), Bits(9)], [1]


def test_json_uses_enum_names_in_optional_and_tuple_fields():
    class WithNestedEnums(BaseModel):
        optional: Swapped | None
        pair: tuple[Swapped, Literal[Swapped.A]]
        at: datetime = datetime(2024, 1, 2, tzinfo=UTC)

    value = WithNestedEnums(optional=Swapped.A, pair=(Swapped.A, Swapped.A))
    assert to_json(value) == {"optional": "A", "pair": ["A", "A"], "at": "2024-01-02T00:00:00Z"}
    assert_round_trip(value)
