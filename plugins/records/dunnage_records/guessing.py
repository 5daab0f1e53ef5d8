"""Guess Python types for the literal types that describe no class."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from types import GenericAlias, NoneType
from typing import Annotated, Any, Literal
from uuid import UUID

from dunnage import DataFrame, Dir, File, TypeEngine
from dunnage.errors import NoTransformerError
from dunnage.types.literals import (
    BlobType,
    CollectionType,
    DatasetType,
    EnumType,
    LiteralType,
    MapType,
    Simple,
    UnionType,
)
from dunnage_records.schemas import make_union

_CLASS_BY_SIMPLE_TYPE = {
    Simple.NONE: NoneType,
    Simple.INTEGER: int,
    Simple.FLOAT: float,
    Simple.STRING: str,
    Simple.BOOLEAN: bool,
    Simple.DATETIME: datetime,
    Simple.DURATION: timedelta,
    Simple.BINARY: bytes,
    Simple.STRUCT: dict,
}
_CLASS_BY_TAG = {"date": date, "time": time, "UUID": UUID, "Decimal": Decimal, "Path": Path}


def guess_builtin_type(literal_type: LiteralType, engine: TypeEngine) -> Any:
    """Return a type that decodes literals of `literal_type`. The engine guesses the types nested in it."""
    match literal_type.kind:
        case CollectionType(item_type):
            return GenericAlias(list, engine.guess_python_type(item_type))
        case MapType(value_type):
            return GenericAlias(dict, (str, engine.guess_python_type(value_type)))
        case UnionType(variants):
            if any(variant.tag == "FlytePickle" for variant in variants):
                raise NoTransformerError("the values of this type are pickled: install dunnage-pickle to read them")
            return make_union([engine.guess_python_type(variant) for variant in variants])
        case EnumType(values):
            return Literal[values]
        case BlobType(multipart):
            return Dir if multipart else File
        case DatasetType(columns):
            column_hints = {name: engine.guess_python_type(column) for name, column in columns}
            return Annotated[DataFrame, column_hints] if column_hints else DataFrame
        case Simple.STRUCT if (literal_type.metadata or {}).get("type") == "array":
            return list
        case simple_type:
            assert isinstance(simple_type, Simple)
            return _CLASS_BY_TAG.get(literal_type.tag) or _CLASS_BY_SIMPLE_TYPE[simple_type]
