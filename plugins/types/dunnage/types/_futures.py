"""Check an input that contains futures against its declared type, before their results exist.

A future is rejected only if its declared type cannot match. Its result is validated like any other value.
"""

import datetime
import enum
from collections.abc import Iterator, Mapping, Sequence, Set
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePath
from types import NoneType
from typing import Any

from dunnage._types.engine import TypeTransformer
from dunnage._types.hints import get_base_type, get_type_name
from dunnage.errors import DefinitionError, NoTransformerError, TypeTransformerFailedError
from dunnage.storage import Dir, File
from dunnage.types._leaves import find_futures, get_fields, iterate_leaves
from dunnage.types._references import ReferenceTransformer
from dunnage.types.hints import get_field_hints
lazy from dunnage.types._mappings import MappingTransformer
lazy from dunnage.types._sequences import SequenceTransformer

type Transformer = TypeTransformer[Any]

# A class belongs to the first category that it is a subclass of.
_CATEGORIES = (
    *(enum.Enum, NoneType, bool, int, float, str, bytes, bytearray, datetime.date, datetime.timedelta),
    *(File, Dir, PurePath, Mapping, Set, Sequence),
)
_STANDARD_TRANSFORMER_MODULES = ("dunnage.types.", "dunnage_datetime", "dunnage_enum")
_RECORD = sentinel("_RECORD")
# The categories that an input accepts in addition to its own.
_COERCIONS: Mapping[object, tuple[object, ...]] = {
    float: (int,),
    bytes: (bytearray,),
    bytearray: (bytes,),
    File: (str, PurePath, enum.Enum),
    Dir: (str, PurePath, enum.Enum),
    _RECORD: (Mapping,),
}


def check_futures(transformer: Transformer, value: Any) -> Iterator[tuple[Transformer, Any]]:
    """Check each future in `value`. Yield each part that contains none, with its transformer, to be validated."""
    if isinstance(value, Future):
        _check_future(transformer, value)
        return
    if not find_futures(value):
        yield transformer, value
        return
    if not isinstance(value, dict | frozendict | list | tuple):
        _check_record(transformer, value)
        yield from _iterate_references(transformer, value)
        return
    category = Mapping if isinstance(value, Mapping) else Sequence
    variants = [variant for variant in transformer.variants if _accepts_category(variant, category)]
    if not variants:
        raise TypeTransformerFailedError(
            f"expected {get_type_name(transformer.python_type)}, got a {type(value).__name__} that contains a future"
        )
    if len(variants) > 1 or (items := _list_items(variants[0], value)) is None:
        yield from _iterate_references(transformer, value)
        return
    for key, item_transformer, item in items:
        try:
            yield from check_futures(item_transformer, item)
        except TypeTransformerFailedError as error:
            raise error.prepend_path(f"[{key!r}]") from None


def _iterate_references(transformer: Transformer, value: Any) -> Iterator[tuple[Transformer, Any]]:
    """Yield the files in a value whose items have unknown types. A file must exist whatever its type is."""
    for leaf in iterate_leaves(value):
        if isinstance(leaf, File | Dir):
            yield transformer.engine.transformer(type(leaf)), leaf


def _check_record(transformer: Transformer, record: Any) -> None:
    """Check the class of `record` and its futures. Its class may convert its other fields in its own way."""
    with suppress(NoTransformerError):
        if not _may_accept(transformer, transformer.engine.transformer(type(record))):
            expected, actual = get_type_name(transformer.python_type), type(record).__name__
            raise TypeTransformerFailedError(f"expected {expected}, got a {actual} that contains a future")
    for name, item in get_fields(record).items():
        try:
            if find_futures(item):
                list(check_futures(transformer.engine.transformer(get_field_hints(type(record)).get(name, Any)), item))
        except NoTransformerError:
            continue
        except TypeTransformerFailedError as error:
            raise error.prepend_path(f".{name}") from None


def _list_items(transformer: Transformer, value: Any) -> list[tuple[Any, Transformer, Any]] | None:
    """Return the key, the transformer and the value of each item, or None if their types are unknown."""
    parts, category = transformer.parts or (), _get_category(transformer)
    if isinstance(transformer, MappingTransformer):
        return [(key, parts[-1], item) for key, item in value.items()]
    if isinstance(transformer, SequenceTransformer):
        return [(index, parts[0], item) for index, item in enumerate(value)]
    if category is Sequence and issubclass(_get_class(transformer), tuple) and len(parts) == len(value):
        return list(zip(range(len(value)), parts, value, strict=True))
    if category is Mapping and _is_record(transformer):  # a TypedDict
        hints = get_field_hints(transformer.python_type)
        return [(key, transformer.engine.transformer(hints[key]), item) for key, item in value.items() if key in hints]
    return None


def _check_future(expected: Transformer, future: Future[Any]) -> None:
    declared_type = getattr(future, "_declared_type", Any)
    try:
        actual = expected.engine.transformer(declared_type)
    except TypeTransformerFailedError, DefinitionError:  # The type has only a converter.
        return
    if not _may_accept(expected, actual):
        raise TypeTransformerFailedError(
            f"expected {get_type_name(expected.python_type)}, got a future of {get_type_name(actual.python_type)}"
        )


@lru_cache(maxsize=1024)
def _may_accept(expected: Transformer, actual: Transformer) -> bool:
    """Return False if `expected` rejects every value of `actual`, except perhaps None or an empty container."""
    members = [member for member in actual.variants if _get_category(member) is not NoneType] or [actual]
    return any(_may_accept_member(variant, member) for variant in expected.variants for member in members)


def _may_accept_member(expected: Transformer, actual: Transformer) -> bool:
    category = _get_category(actual)
    if category is None:
        return True
    if not _accepts_category(expected, category):
        return False
    if category in (_RECORD, enum.Enum) and category is _get_category(expected):
        expected_class, actual_class = _get_class(expected), _get_class(actual)
        return issubclass(actual_class, expected_class) or issubclass(expected_class, actual_class)
    has_matching_parts = expected.parts and type(expected) is type(actual)
    if has_matching_parts and isinstance(expected, SequenceTransformer | MappingTransformer):
        return all(map(_may_accept, expected.parts or (), actual.parts or (), strict=True))
    return True


def _accepts_category(transformer: Transformer, category: object) -> bool:
    own_category = _get_category(transformer)
    return own_category in (None, category) or category in _COERCIONS.get(own_category, ())


def _get_category(transformer: Transformer) -> object:
    """Return the category of the transformer's class, or None if what a plugin accepts for that class is unknown."""
    cls = _get_class(transformer)
    is_record = _is_record(transformer)
    if isinstance(cls, type) and (is_record or type(transformer).__module__.startswith(_STANDARD_TRANSFORMER_MODULES)):
        return next((category for category in _CATEGORIES if issubclass(cls, category)), _RECORD if is_record else None)
    return None


def _get_class(transformer: Transformer) -> Any:
    if isinstance(transformer, ReferenceTransformer):  # Its type may be annotated with sidecars.
        return next(iter(transformer.classes))
    return get_base_type(transformer.python_type)


def _is_record(transformer: Transformer) -> bool:
    return transformer.count_unknown_keys(()) is not None
