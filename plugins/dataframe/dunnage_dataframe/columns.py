"""Check a table's schema against the columns that `Annotated[..., {"id": int}]` declares."""

from datetime import time
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa

from dunnage import TypeEngine
from dunnage.types.hints import expand, get_type_name, walk
from dunnage.types.literals import CollectionType, EnumType, LiteralType, MapType, Simple, UnionType

_TEXT_TYPES = ("string", "large_string", "string_view")
# The prefixes of the Arrow types that each kind accepts. As elsewhere, an int is a float and a bool is not an int.
_TYPE_PREFIXES = frozendict(
    {
        Simple.INTEGER: ("int", "uint"),
        Simple.FLOAT: ("halffloat", "float", "double", "int", "uint"),
        Simple.STRING: _TEXT_TYPES,
        Simple.BOOLEAN: ("bool",),
        Simple.DATETIME: ("timestamp", "date"),
        Simple.DURATION: ("duration",),
        Simple.BINARY: ("binary", "large_binary", "fixed_size_binary"),
        Simple.NONE: ("null",),
    }
)
# The literal of these classes is a string, and Arrow has a type for them too.
_NATIVE_TYPE_PREFIXES = frozendict({Decimal: "decimal", time: "time", UUID: "extension<arrow.uuid>"})


def list_declared_columns(python_type: Any) -> list[tuple[str, Any]]:
    metadata = getattr(python_type, "__metadata__", ())
    return [column for item in metadata if isinstance(item, dict) for column in item.items()]


def check_columns(schema: pa.Schema, python_type: Any, engine: TypeEngine) -> None:
    """Raise ValueError unless `schema` has each column that `python_type` declares. Any column may contain nulls."""
    for name, column_type in list_declared_columns(python_type):
        if name not in schema.names:
            raise ValueError(f"the declared column {name!r} is missing")
        hints, actual_type = list(walk(expand(column_type))), schema.field(name).type
        native_prefixes = tuple(prefix for cls, prefix in _NATIVE_TYPE_PREFIXES.items() if cls in hints)
        if not _is_compatible(actual_type, engine.to_literal_type(column_type), native_prefixes):
            raise ValueError(
                f"column {name!r} has type {actual_type}, and is declared as {get_type_name(column_type)}. "
                "Cast the column, or correct its declaration."
            )


def _is_compatible(actual_type: pa.DataType, declared_type: LiteralType, native_prefixes: tuple[str, ...]) -> bool:
    if pa.types.is_dictionary(actual_type):
        actual_type = actual_type.value_type
    type_name = str(actual_type)
    if type_name == "null":  # The column has no values.
        return True
    match declared_type.kind:
        case UnionType(variants):
            return any(_is_compatible(actual_type, variant, native_prefixes) for variant in variants)
        case CollectionType(item_type):
            is_list = type_name.startswith(("list", "large_list", "fixed_size_list"))
            return is_list and _is_compatible(actual_type.value_type, item_type, native_prefixes)
        case EnumType():
            return type_name.startswith((*_TEXT_TYPES, *_TYPE_PREFIXES[Simple.INTEGER]))
        case MapType() | Simple.STRUCT:
            return bool(pa.types.is_nested(actual_type))
        case Simple() as kind if kind in _TYPE_PREFIXES:
            return type_name.startswith(_TYPE_PREFIXES[kind] + native_prefixes)
    return True  # Arrow has no counterpart of a file or a pickle.
