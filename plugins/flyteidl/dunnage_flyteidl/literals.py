"""Converts literals to and from FlyteIDL.

This is the hot path for a large list, so messages are filled in place, and the type of a union's variant is converted
once and cached.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from flyteidl2.core import literals_pb2, types_pb2
from flyteidl2.core.literals_pb2 import Literal
from google.protobuf.message import DecodeError

from dunnage import File
from dunnage.errors import TypeTransformerFailedError
from dunnage.types.literals import Binary, Blob, Dataset, LiteralType, LiteralValue, Struct, Variant
from dunnage_flyteidl.literal_types import (
    blob_type_from_proto,
    blob_type_to_proto,
    dataset_type_from_proto,
    dataset_type_to_proto,
    type_from_proto,
    type_to_proto,
)
from dunnage_flyteidl.structs import fill_struct, struct_to_dict

_MAX_DURATION = timedelta(seconds=315_576_000_000)

# Keyed by id(), since a literal type may contain dicts and be unhashable. The literal keeps each of its types alive.
type _WriteCache = dict[int, types_pb2.LiteralType]
type _ReadCache = dict[bytes, LiteralType]


def literal_to_proto(literal: LiteralValue) -> Literal:
    """Convert a literal to a FlyteIDL message."""
    message = Literal()
    try:
        _WRITERS[type(literal)](message, literal, {})
    except (ValueError, TypeError) as error:
        raise _wrap_error(error) from None
    return message


def literal_from_proto(message: Literal) -> LiteralValue:
    """Convert a FlyteIDL message to a literal. Maps are sorted by key."""
    try:
        return _read_literal(message, {})
    except ValueError as error:
        raise _wrap_error(error) from None


def _wrap_error(error: Exception) -> TypeTransformerFailedError:
    return error if isinstance(error, TypeTransformerFailedError) else TypeTransformerFailedError(str(error))


def _write_none(message: Literal, value: None, type_cache: _WriteCache) -> None:
    message.scalar.none_type.SetInParent()


def _write_bool(message: Literal, value: bool, type_cache: _WriteCache) -> None:
    message.scalar.primitive.boolean = value


def _write_int(message: Literal, value: int, type_cache: _WriteCache) -> None:
    try:
        message.scalar.primitive.integer = value
    except ValueError:
        raise TypeTransformerFailedError(f"an int of {value.bit_length()} bits does not fit Flyte's int64") from None


def _write_float(message: Literal, value: float, type_cache: _WriteCache) -> None:
    message.scalar.primitive.float_value = value


def _write_str(message: Literal, value: str, type_cache: _WriteCache) -> None:
    message.scalar.primitive.string_value = value


def _write_datetime(message: Literal, value: datetime, type_cache: _WriteCache) -> None:
    message.scalar.primitive.datetime.FromDatetime(value)


def _write_timedelta(message: Literal, value: timedelta, type_cache: _WriteCache) -> None:
    if not -_MAX_DURATION <= value <= _MAX_DURATION:
        raise TypeTransformerFailedError(f"{value} exceeds protobuf's limit of 10,000 years")
    message.scalar.primitive.duration.FromTimedelta(value)


def _write_list(message: Literal, items: list[LiteralValue], type_cache: _WriteCache) -> None:
    message.collection.SetInParent()
    literals = message.collection.literals
    add_literal = literals.add
    try:
        for item in items:
            _WRITERS[type(item)](add_literal(), item, type_cache)
    except (ValueError, TypeError) as error:
        raise _wrap_error(error).prepend_path(f"[{len(literals) - 1}]") from None


def _write_dict(message: Literal, items: dict[str, LiteralValue], type_cache: _WriteCache) -> None:
    message.map.SetInParent()
    literals = message.map.literals
    for key, item in items.items():
        try:
            _WRITERS[type(item)](literals[key], item, type_cache)
        except (ValueError, TypeError) as error:
            raise _wrap_error(error).prepend_path(f"[{key!r}]") from None


def _write_variant(message: Literal, variant: Variant, type_cache: _WriteCache) -> None:
    union = message.scalar.union
    _WRITERS[type(variant.value)](union.value, variant.value, type_cache)
    key = id(variant.type)
    if key not in type_cache:
        type_cache[key] = type_to_proto(variant.type)
    union.type.MergeFrom(type_cache[key])


def _write_binary(message: Literal, binary: Binary, type_cache: _WriteCache) -> None:
    target = message.scalar.binary
    target.value = binary.value
    target.tag = binary.tag


def _write_struct(message: Literal, struct: Struct, type_cache: _WriteCache) -> None:
    fill_struct(message.scalar.generic, struct.fields)


def _write_blob(message: Literal, blob: Blob, type_cache: _WriteCache) -> None:
    message.scalar.blob.uri = blob.uri
    message.scalar.blob.metadata.type.CopyFrom(blob_type_to_proto(blob.type))
    message.hash = blob.hash


def _write_dataset(message: Literal, dataset: Dataset, type_cache: _WriteCache) -> None:
    target = message.scalar.structured_dataset
    target.uri = dataset.uri
    target.metadata.structured_dataset_type.CopyFrom(dataset_type_to_proto(dataset.type))
    message.hash = dataset.hash


def _reject_non_literal(message: Literal, value: object, type_cache: _WriteCache) -> None:
    raise TypeTransformerFailedError(
        f"a {type(value).__name__} is not a literal; convert it with TypeEngine.to_literal"
    )


class _WriterTable(dict[type, Callable[[Literal, Any, _WriteCache], None]]):
    def __missing__(self, literal_class: type) -> Callable[[Literal, Any, _WriteCache], None]:
        return next((self[base] for base in literal_class.__mro__ if base in self), _reject_non_literal)


_WRITERS = _WriterTable(
    {
        type(None): _write_none,
        bool: _write_bool,
        int: _write_int,
        float: _write_float,
        str: _write_str,
        datetime: _write_datetime,
        timedelta: _write_timedelta,
        list: _write_list,
        dict: _write_dict,
        Variant: _write_variant,
        Binary: _write_binary,
        Struct: _write_struct,
        Blob: _write_blob,
        Dataset: _write_dataset,
    }
)


def _read_literal(message: Literal, type_cache: _ReadCache) -> LiteralValue:
    scalar = message.scalar
    match scalar.WhichOneof("value"):
        case "primitive":
            primitive = scalar.primitive
            match primitive.WhichOneof("value"):
                case "integer" | "float_value" | "string_value" | "boolean" as field:
                    return getattr(primitive, field)
                case "datetime":
                    return primitive.datetime.ToDatetime(UTC)
                case "duration":
                    return primitive.duration.ToTimedelta()
        case "union":
            union = scalar.union
            key = union.type.SerializeToString()
            if key not in type_cache:
                type_cache[key] = type_from_proto(union.type)
            return Variant(_read_literal(union.value, type_cache), type_cache[key])
        case "none_type":
            return None
        case "binary":
            binary = scalar.binary
            return Binary(binary.value, binary.tag)
        case "generic":
            return Struct(struct_to_dict(scalar.generic))
        case "blob":
            return Blob(scalar.blob.uri, blob_type_from_proto(scalar.blob.metadata.type), message.hash)
        case "structured_dataset":
            dataset = scalar.structured_dataset
            return Dataset(dataset.uri, dataset_type_from_proto(dataset.metadata.structured_dataset_type), message.hash)
        case "error":
            raise TypeTransformerFailedError(f"the literal contains an error: {scalar.error.message}")
        case "schema":
            raise TypeTransformerFailedError("a FlyteSchema is not supported; use a structured dataset")
    match message.WhichOneof("value"):
        case "collection":
            return _read_list(message.collection, type_cache)
        case "map":
            return _read_dict(message.map, type_cache)
        case "offloaded_metadata":
            return _read_literal(_fetch_offloaded_literal(message.offloaded_metadata.uri), type_cache)
    raise TypeTransformerFailedError("the literal is empty")


def _read_list(collection: literals_pb2.LiteralCollection, type_cache: _ReadCache) -> list[LiteralValue]:
    items = []
    try:
        for item in collection.literals:
            items.append(_read_literal(item, type_cache))
    except ValueError as error:
        raise _wrap_error(error).prepend_path(f"[{len(items)}]") from None
    return items


def _read_dict(mapping: literals_pb2.LiteralMap, type_cache: _ReadCache) -> dict[str, LiteralValue]:
    literals = mapping.literals
    items = {}
    # The iteration order of a protobuf map differs between processes.
    for key in sorted(literals):
        try:
            items[key] = _read_literal(literals[key], type_cache)
        except ValueError as error:
            raise _wrap_error(error).prepend_path(f"[{key!r}]") from None
    return items


def _fetch_offloaded_literal(uri: str) -> Literal:
    """Read a large literal that a cluster moved to its blob store and replaced with `uri`."""
    with File(uri).open_sync() as stream:
        try:
            message = Literal.FromString(stream.read())
        except DecodeError:
            raise TypeTransformerFailedError(f"the offloaded literal at {uri} is malformed") from None
    if message.HasField("offloaded_metadata"):
        raise TypeTransformerFailedError(f"the offloaded literal at {uri} refers to another offloaded literal")
    return message
