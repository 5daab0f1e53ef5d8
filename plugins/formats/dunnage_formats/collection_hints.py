"""Reject a collection type other than a list for a format that holds a series of rows."""

from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from typing import Any, get_args

from dunnage.errors import TypeTransformerFailedError
from dunnage.types.hints import get_base_type, get_type_name
from dunnage_formats.formats import Format


def reject_other_collection(hint: Any, output_format: Format) -> None:
    """Raise if `hint` is a standard collection or iterator other than a list, and name the list type to declare.

    A mapping, a tuple of fixed length and a user's class are valid, because they may be the type of a row.
    """
    base_type, arguments = get_base_type(hint), get_args(hint)
    if not isinstance(base_type, type) or base_type.__module__ not in ("builtins", "collections", "collections.abc"):
        return
    if base_type in (list, Sequence, str, bytes) or issubclass(base_type, Mapping):
        return
    if issubclass(base_type, Iterable | AsyncIterable) and (base_type is not tuple or ... in arguments):
        list_name = f"list[{get_type_name(arguments[0])}]" if arguments else "list"
        raise TypeTransformerFailedError(
            f"{output_format} reads the whole file into a list, not {get_type_name(hint)}: declare {list_name}"
        )
