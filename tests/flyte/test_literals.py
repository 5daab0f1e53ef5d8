import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from flyteidl2.core import literals_pb2, types_pb2
from flyteidl2.core.literals_pb2 import Literal
from hypothesis import given, settings, strategies as st

from dunnage.errors import TypeTransformerFailedError
from dunnage.types.literals import (
    Binary,
    Blob,
    BlobType,
    CollectionType,
    Dataset,
    DatasetType,
    EnumType,
    LiteralType,
    MapType,
    Simple,
    Struct,
    UnionType,
    Variant,
)
from dunnage_flyteidl import literal_from_proto, literal_to_proto, type_from_proto, type_to_proto
from tests.flyte import decode_message, load_recording, serialize_message

RECORDED_VALUES = load_recording("sdk_values.json")["values"]

short_strings = st.text(max_size=5)
floats = st.floats(allow_nan=False)
json_objects = st.dictionaries(
    short_strings,
    st.recursive(
        st.none() | st.booleans() | floats | short_strings,
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(short_strings, inner, max_size=2),
        max_leaves=3,
    ),
    max_size=2,
)
blob_types = st.builds(BlobType, st.booleans(), short_strings)


def generate_literal_types(kinds):
    return st.builds(LiteralType, kinds, st.none() | json_objects, st.none() | json_objects, short_strings)


def generate_dataset_types(column_types):
    return st.builds(
        DatasetType, st.lists(st.tuples(short_strings, column_types), max_size=2).map(tuple), short_strings
    )


literal_types = st.recursive(
    generate_literal_types(
        st.sampled_from(Simple) | blob_types | st.builds(EnumType, st.lists(short_strings, max_size=2).map(tuple))
    ),
    lambda inner: generate_literal_types(
        st.builds(CollectionType, inner)
        | st.builds(MapType, inner)
        | st.builds(UnionType, st.lists(inner, max_size=2).map(tuple))
        | generate_dataset_types(inner)
    ),
    max_leaves=3,
)
literals = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | floats
    | short_strings
    | st.datetimes(timezones=st.just(UTC))
    | st.timedeltas(timedelta(days=-3_000_000), timedelta(days=3_000_000))
    | st.builds(Binary, st.binary(max_size=4), short_strings)
    | st.builds(Struct, json_objects)
    | st.builds(Blob, short_strings, blob_types, short_strings)
    | st.builds(Dataset, short_strings, generate_dataset_types(literal_types), short_strings),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(short_strings, inner, max_size=3)
        | st.builds(Variant, inner, literal_types)
    ),
    max_leaves=6,
)


@pytest.mark.parametrize("name", RECORDED_VALUES)
def test_recorded_message_round_trips_unchanged(name):
    literal = decode_message(Literal, RECORDED_VALUES[name]["literal"])
    literal_type = decode_message(types_pb2.LiteralType, RECORDED_VALUES[name]["type"])
    assert serialize_message(literal_to_proto(literal_from_proto(literal))) == serialize_message(literal)
    assert type_to_proto(type_from_proto(literal_type)) == literal_type


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(literals)
def test_generated_literal_round_trips(literal):
    result = literal_from_proto(Literal.FromString(literal_to_proto(literal).SerializeToString()))
    assert result == literal
    assert type(result) is type(literal)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(literal_types)
def test_generated_literal_type_round_trips(literal_type):
    assert (
        type_from_proto(types_pb2.LiteralType.FromString(serialize_message(type_to_proto(literal_type))))
        == literal_type
    )


def test_literal_from_proto_sorts_map_by_key():
    keys = [f"k{index:03}" for index in range(100)]
    assert list(literal_from_proto(literal_to_proto(dict.fromkeys(reversed(keys), 1)))) == keys


@pytest.mark.parametrize(
    ("literal", "message"),
    [
        ([1, {"n": [2**63]}], r"\[1\]\['n'\]\[0\]: an int of 64 bits"),
        (["fine", "\ud800"], r"^\[1\]: "),
        ({1: "a"}, r"^\[1\]: "),
        ({"s": {1, 2}}, r"\['s'\]: a set is not a literal"),
        (Struct({"when": datetime.now()}), "Unexpected type"),
        (timedelta.max, "10,000 years"),
    ],
)
def test_literal_to_proto_rejects_unrepresentable_value_with_path(literal, message):
    with pytest.raises(TypeTransformerFailedError, match=message):
        literal_to_proto(literal)


@pytest.mark.parametrize(
    ("literal", "message"),
    [
        (Literal(), "the literal is empty"),
        (Literal(scalar={"primitive": {}}), "the literal is empty"),
        (Literal(collection={"literals": [literal_to_proto(1), Literal()]}), r"\[1\]: the literal is empty"),
        (Literal(map={"literals": {"k": Literal(scalar={"error": {"message": "oh"}})}}), r"\['k'\]: .*error: oh"),
        (Literal(scalar={"primitive": {"datetime": {"seconds": 2**60}}}), "Timestamp is not valid"),
        (Literal(scalar={"union": {"value": literal_to_proto(1)}}), "the literal type is empty"),
        (Literal(scalar={"schema": {"uri": "s3://b/k"}}), "FlyteSchema"),
    ],
)
def test_literal_from_proto_rejects_malformed_literal(literal, message):
    with pytest.raises(TypeTransformerFailedError, match=message):
        literal_from_proto(literal)


def test_type_from_proto_rejects_unsupported_type():
    with pytest.raises(TypeTransformerFailedError, match="ERROR"):
        type_from_proto(types_pb2.LiteralType(simple="ERROR"))


def test_literal_from_proto_fetches_offloaded_literal(tmp_path):
    offloaded_path = tmp_path / "offloaded.pb"
    reference = Literal(offloaded_metadata=literals_pb2.LiteralOffloadedMetadata(uri=str(offloaded_path)))
    offloaded_path.write_bytes(serialize_message(literal_to_proto([1, 2])))
    assert literal_from_proto(reference) == [1, 2]
    offloaded_path.write_bytes(serialize_message(reference))
    with pytest.raises(TypeTransformerFailedError, match="refers to another offloaded literal"):
        literal_from_proto(reference)


def test_hooks_module_imports_no_third_party_library():
    code = (
        "import sys, dunnage_flyteidl.hooks as hooks; hooks.dunnage_transformers()[0].key(int);"
        "print([name for name in ('google.protobuf', 'flyteidl2', 'flyte', 'yaml') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
