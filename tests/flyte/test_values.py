"""Tests of values against messages recorded from the Flyte SDK, and in both directions with the installed SDK."""

import asyncio
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Annotated, Generic, Optional, TypeVar

import pytest
from flyte.types import TypeEngine as SdkTypeEngine
from flyteidl2.core import types_pb2
from flyteidl2.core.literals_pb2 import Literal
from google.protobuf import json_format, struct_pb2
from hypothesis import given, settings, strategies as st
from pydantic import BaseModel, Field, create_model

from dunnage import File, TypeEngine
from dunnage.errors import TypeTransformerFailedError
from dunnage.types.literals import CollectionType, MapType, Simple, UnionType, Variant
from dunnage_flyteidl import literal_from_proto, literal_to_proto, type_from_proto, type_to_proto
from tests.flyte import decode_message, load_recording, serialize_message
from tests.flyte.values import CASES
from tests.support.type_cases import Color

ENGINE = TypeEngine()
RECORDED_VALUES = {
    name: entry for name, entry in load_recording("sdk_values.json")["values"].items() if not entry["pickle"]
}
# The SDK cannot guess these types even from the literal types that it wrote.
UNGUESSABLE_BY_SDK = {"dc_recursive", "pd_recursive", "protobuf_struct"}
# The SDK writes this with a payload that does not match the schema that it writes.
SCHEMA_MISMATCHES = {"pd_alias"}
# A literal stores no file name, and does not distinguish a naive datetime from one in UTC.
LOSSY_RESULTS = {
    "datetime_naive": datetime(2024, 3, 9, 17, 5, 42, tzinfo=UTC),
    "file_custom_name": File("s3://bucket/0a1b"),
}


def encode_value(value, python_type):
    return literal_to_proto(ENGINE.to_literal(value, python_type))


def decode_value(message, python_type):
    return ENGINE.to_python_value(literal_from_proto(Literal.FromString(serialize_message(message))), python_type)


def encode_with_sdk(value, python_type):
    return asyncio.run(SdkTypeEngine.to_literal(value, python_type, SdkTypeEngine.to_literal_type(python_type)))


def decode_with_sdk(message, python_type):
    return asyncio.run(SdkTypeEngine.to_python_value(message, python_type))


def strip_schemas(literal_type):
    match kind := literal_type.kind:
        case CollectionType(item_type):
            kind = CollectionType(strip_schemas(item_type))
        case MapType(value_type):
            kind = MapType(strip_schemas(value_type))
        case UnionType(variants):
            kind = UnionType(tuple(map(strip_schemas, variants)))
        case Simple.STRUCT if literal_type.metadata and "pb_type" not in literal_type.metadata:
            return replace(literal_type, metadata={})
    return replace(literal_type, kind=kind)


def normalize_literal(message):
    """Serialize a literal without the JSON schema in a union's variant, which may differ from the SDK's."""
    literal = literal_from_proto(message)
    if isinstance(literal, Variant):
        literal = Variant(literal.value, strip_schemas(literal.type))
    return serialize_message(literal_to_proto(literal))


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    assert actual == expected or repr(actual) == repr(expected) == "nan"


@pytest.mark.parametrize("name", RECORDED_VALUES)
def test_recorded_literal_decodes_to_value(name):
    python_type, value = CASES[name]
    assert_same(
        decode_value(decode_message(Literal, RECORDED_VALUES[name]["literal"]), python_type),
        LOSSY_RESULTS.get(name, value),
    )


@pytest.mark.parametrize("name", RECORDED_VALUES)
def test_value_encodes_to_recorded_literal(name):
    python_type, value = CASES[name]
    expected = decode_message(Literal, RECORDED_VALUES[name]["literal"])
    if name == "optional_annotated_pattern":
        # The SDK has this constraint only in the literal type. Dunnage repeats it in the type of the literal's variant.
        expected.scalar.union.type.metadata["pattern"] = "^a"
    assert normalize_literal(encode_value(value, python_type)) == normalize_literal(expected)


@pytest.mark.parametrize("name", RECORDED_VALUES)
def test_literal_type_matches_recorded_type(name):
    expected = type_from_proto(decode_message(types_pb2.LiteralType, RECORDED_VALUES[name]["type"]))
    actual = type_from_proto(type_to_proto(ENGINE.to_literal_type(CASES[name][0])))
    assert strip_schemas(actual) == strip_schemas(expected)


@pytest.mark.parametrize("name", ["pd_constraints", "pd_enum_pipe_optional", "pd_optional_pattern"])
def test_model_schema_matches_recorded_schema(name):
    expected = decode_message(types_pb2.LiteralType, RECORDED_VALUES[name]["type"])
    assert type_to_proto(ENGINE.to_literal_type(CASES[name][0])) == expected


@pytest.mark.parametrize("name", [name for name in RECORDED_VALUES if name not in UNGUESSABLE_BY_SDK])
def test_sdk_guessed_type_decodes_dunnage_literal(name):
    python_type, value = CASES[name]
    guessed_type = SdkTypeEngine.guess_python_type(type_to_proto(ENGINE.to_literal_type(python_type)))
    literal = encode_value(value, python_type)
    assert encode_with_sdk(decode_with_sdk(literal, guessed_type), guessed_type).WhichOneof(
        "value"
    ) == literal.WhichOneof("value")


@pytest.mark.parametrize("name", [name for name in RECORDED_VALUES if name not in SCHEMA_MISMATCHES])
def test_guessed_type_round_trips_recorded_literal(name):
    guessed_type = ENGINE.guess_python_type(
        type_from_proto(decode_message(types_pb2.LiteralType, RECORDED_VALUES[name]["type"]))
    )
    python_type, value = CASES[name]
    literal = encode_value(
        decode_value(decode_message(Literal, RECORDED_VALUES[name]["literal"]), guessed_type), guessed_type
    )
    assert_same(decode_value(literal, python_type), LOSSY_RESULTS.get(name, value))


@dataclass
class Inner:
    n: int
    ratio: float
    tags: list[str]


@dataclass
class Outer:
    inner: Inner
    by_name: dict[str, Inner]
    comment: str | None


class Model(BaseModel):
    n: int
    text: str
    flags: list[bool]
    inner: Inner | None


integers = st.integers(-(2**63), 2**63 - 1)
short_strings = st.text(max_size=5)
inner_values = st.builds(
    Inner, integers, st.floats(allow_nan=False, allow_infinity=False), st.lists(short_strings, max_size=2)
)
LEAVES = [
    (int, integers),
    (float, st.floats(allow_nan=False)),
    (str, short_strings),
    (bool, st.booleans()),
    (datetime, st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1), timezones=st.just(UTC))),
    (timedelta, st.timedeltas(timedelta(days=-9999), timedelta(days=9999))),
    (
        Outer,
        st.builds(
            Outer, inner_values, st.dictionaries(short_strings, inner_values, max_size=2), st.none() | short_strings
        ),
    ),
    (
        Model,
        st.builds(Model, n=integers, text=short_strings, flags=st.lists(st.booleans()), inner=st.none() | inner_values),
    ),
]


def wrap_in_container(pair):
    python_type, values = pair
    return st.sampled_from(
        [
            (list[python_type], st.lists(values, max_size=3)),
            (dict[str, python_type], st.dictionaries(short_strings, values, max_size=3)),
            (list[python_type | None], st.lists(st.none() | values, max_size=3)),
        ]
    )


typed_values = st.recursive(
    st.sampled_from(LEAVES), lambda inner: inner.flatmap(wrap_in_container), max_leaves=3
).flatmap(lambda pair: st.tuples(st.just(pair[0]), pair[1]))


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(typed_values)
def test_generated_value_is_interoperable_with_sdk(typed_value):
    python_type, value = typed_value
    assert_same(decode_with_sdk(encode_value(value, python_type), python_type), value)
    assert_same(decode_value(encode_with_sdk(value, python_type), python_type), value)


T = TypeVar("T")


class Box(BaseModel, Generic[T]):
    item: T
    many: dict[Color, list[T]] = {}


def test_generic_model_stored_by_version_0_1_with_enum_names_is_decoded():
    stored_literal = ENGINE.packer.pack({"item": "RED", "many": {"RED": ["RED"]}})
    assert ENGINE.to_python_value(stored_literal, Box[Color]) == Box[Color](
        item=Color.RED, many={Color.RED: [Color.RED]}
    )


def make_wrapper_model(hint, **config):
    return create_model("Wrapper", __config__=config, item=(hint, Field(alias="Item" if config else None)))


def wrap_in_container_or_model(pair):
    hint, value = pair
    box_class, model_class, aliased_class = (
        Box[hint],
        make_wrapper_model(hint),
        make_wrapper_model(hint, serialize_by_alias=True),
    )
    return st.sampled_from(
        [
            (list[hint], [value]),
            (dict[str, hint], {"k": value}),
            (Optional[hint], value),
            (hint | None, value),
            (tuple[hint, int], (value, 1)),
            (model_class, model_class(item=value)),
            (aliased_class, aliased_class(Item=value)),
            (box_class, box_class(item=value, many={Color.RED: [value]})),
        ]
    )


@settings(derandomize=True, deadline=None, database=None, max_examples=80)
@given(st.recursive(st.just((Color, Color.RED)), lambda inner: inner.flatmap(wrap_in_container_or_model), max_leaves=4))
def test_enum_nested_in_model_is_interoperable_with_sdk(pair):
    for model in (Box[pair[0]], make_wrapper_model(pair[0])):
        value = model(item=pair[1])
        assert_same(decode_with_sdk(encode_value(value, model), model), value)
        assert_same(decode_value(encode_with_sdk(value, model), model), value)


@pytest.mark.parametrize(
    ("base_type", "value", "constraint"),
    [
        (str, "a", Field(pattern="^a", description="d")),
        (int, 1, Field(gt=0, le=5)),
        (float, 1.5, Field(multiple_of=0.5)),
        (list[int], [1], Field(min_length=1)),
    ],
)
def test_field_constraint_literal_type_matches_sdk(base_type, value, constraint):
    annotated = Annotated[base_type, constraint]
    optional = Annotated[base_type | None, constraint]
    for hint, item in [(annotated, value), (optional, value), (annotated | None, None), (list[optional], [value])]:
        assert type_to_proto(ENGINE.to_literal_type(hint)) == SdkTypeEngine.to_literal_type(hint)
        assert (
            decode_with_sdk(encode_value(item, hint), hint) == decode_value(encode_with_sdk(item, hint), hint) == item
        )


def make_generic_literal(fields):
    return Literal(scalar={"generic": json_format.ParseDict(fields, struct_pb2.Struct())})


def test_generic_struct_decodes_integral_floats_as_ints():
    inner = {"n": 3, "ratio": 2, "tags": ["5"]}
    expected = Inner(3, 2.0, ["5"])
    outer = decode_value(make_generic_literal({"inner": inner, "by_name": {"k": inner}, "comment": None}), Outer)
    model = decode_value(make_generic_literal({"n": 1, "text": "", "flags": [], "inner": inner}), Model)
    assert repr(outer) == repr(Outer(expected, {"k": expected}, None))
    assert repr(model) == repr(Model(n=1, text="", flags=[], inner=expected))
    assert decode_value(make_generic_literal({"1": "one"}), dict[int, str]) == {1: "one"}
    assert decode_value(make_generic_literal(inner), Inner | None) == expected


def test_generic_struct_rejects_fractional_float_for_int():
    with pytest.raises(TypeTransformerFailedError, match=r"n: expected int, got 2\.9"):
        decode_value(make_generic_literal({"n": 2.9, "ratio": 1, "tags": []}), Inner)
