"""Flyte's literals and literal types, in plain Python.

None, bool, int, float, str, datetime (in UTC), timedelta, list and dict (with str keys) are their own literals.
"""

from dataclasses import dataclass

from dunnage._types.literals import MESSAGEPACK, Binary, CompoundType, LiteralType, LiteralValue, Simple, Struct

__all__ = [
    "MESSAGEPACK",
    "Binary",
    "Blob",
    "BlobType",
    "CollectionType",
    "CompoundType",
    "Dataset",
    "DatasetType",
    "EnumType",
    "LiteralType",
    "LiteralValue",
    "MapType",
    "Simple",
    "Struct",
    "UnionType",
    "Variant",
]


@dataclass(frozen=True)
class CollectionType(CompoundType):
    """A list of literals of the type `item`."""

    item: LiteralType


@dataclass(frozen=True)
class MapType(CompoundType):
    """A dict from str to literals of the type `value`."""

    value: LiteralType


@dataclass(frozen=True)
class BlobType(CompoundType):
    """A file, or with `multipart` a directory, in the given `format`."""

    multipart: bool = False
    format: str = ""


@dataclass(frozen=True)
class EnumType(CompoundType):
    """A string that is one of `values`."""

    values: tuple[str, ...]


@dataclass(frozen=True)
class UnionType(CompoundType):
    """A literal of one of `variants`."""

    variants: tuple[LiteralType, ...]


@dataclass(frozen=True)
class DatasetType(CompoundType):
    """A table with these `columns`, by name and type, in the given `format`."""

    columns: tuple[tuple[str, LiteralType], ...] = ()
    format: str = ""


@dataclass(slots=True)
class Dataset:
    """The table at `uri`, with its `type` and any known `hash`."""

    uri: str
    type: DatasetType
    hash: str = ""


@dataclass(slots=True)
class Blob:
    """The file or directory at `uri`, with its `type` and any known `hash`."""

    uri: str
    type: BlobType
    hash: str = ""


@dataclass(slots=True)
class Variant:
    """A union's value, with the type of the selected variant."""

    value: LiteralValue
    type: LiteralType
