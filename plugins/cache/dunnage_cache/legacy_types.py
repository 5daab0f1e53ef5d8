"""The reprs that a type had before Python 3.14, which are part of the keys of entries stored on those versions.

`Optional[X]` and `X | None` had different reprs, and are now one type. The source no longer tells which one it uses, so
each union has two possible reprs.
"""

import itertools
from annotationlib import type_repr
from collections.abc import Collection, Iterator
from types import NoneType
from typing import Any

from dunnage.types.hints import get_type_arguments, is_union, walk

_MAX_MIXED_UNIONS = 12


def list_legacy_reprs(python_types: Collection[Any]) -> list[list[str]]:
    """Return each combination of reprs that `python_types` may have had. The first is their current reprs.

    With more than `_MAX_MIXED_UNIONS` unions, it assumes that all of them have the same syntax.
    """
    union_count = sum(map(_count_unions, python_types))
    if union_count <= _MAX_MIXED_UNIONS:
        combinations = list(itertools.product((False, True), repeat=union_count))
    else:
        combinations = [(False,) * union_count, (True,) * union_count]
    return [
        [_format_type(hint, uses_typing) if _count_unions(hint) else repr(hint) for hint in python_types]
        for uses_typing in map(iter, combinations)
    ]


def _count_unions(hint: Any) -> int:
    return sum(map(is_union, walk(hint)))


def _format_type(hint: Any, uses_typing: Iterator[bool]) -> str:
    """Format `hint`, taking from `uses_typing` whether each union is written with `Optional` or `Union`."""
    if is_union(hint):
        return _format_union(hint, uses_typing)
    text, remaining = "", type_repr(hint)
    for argument in filter(_count_unions, get_type_arguments(hint)):
        before, match, after = remaining.partition(type_repr(argument))
        if match:
            text, remaining = text + before + _format_type(argument, uses_typing), after
    return text + remaining


def _format_union(union: Any, uses_typing: Iterator[bool]) -> str:
    is_typing_syntax = next(uses_typing)
    members = get_type_arguments(union)
    texts = [None if member is NoneType else _format_type(member, uses_typing) for member in members]
    if not is_typing_syntax:
        return " | ".join(text or "None" for text in texts)
    if len(texts) == 2 and None in texts:
        return f"typing.Optional[{texts[0] or texts[1]}]"
    return f"typing.Union[{', '.join(text or 'NoneType' for text in texts)}]"
