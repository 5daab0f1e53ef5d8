"""Functions that inspect and rewrite type hints."""

import typing
from annotationlib import Format, get_annotations
from collections.abc import Iterator
from typing import Any, get_args

from dunnage._types.hints import (
    expand,
    get_base_type,
    get_type_arguments,
    get_type_name,
    is_alias,
    is_named,
    is_union,
    make_type_key,
    rewrite,
    substitute,
    unwrap,
    walk,
)
from dunnage.errors import NoTransformerError

__all__ = [
    "expand",
    "get_base_type",
    "get_field_hints",
    "get_type_arguments",
    "get_type_name",
    "is_alias",
    "is_named",
    "is_union",
    "make_type_key",
    "rewrite",
    "substitute",
    "unwrap",
    "walk",
]


def get_field_hints(hint: Any) -> dict[str, Any]:
    """Return the evaluated annotations of a class and its bases, with the type arguments of `hint` substituted."""
    cls = get_base_type(hint)
    parameters = {parameter.__name__: parameter for parameter in getattr(cls, "__type_params__", ())}
    try:
        try:
            hints = typing.get_type_hints(cls, include_extras=True)
        except NameError:
            # A class that is defined in a function is not in its module's namespace, but may refer to itself.
            hints = typing.get_type_hints(cls, localns={cls.__name__: cls, **parameters}, include_extras=True)
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise NoTransformerError(
            f"cannot read the annotations of {cls.__name__}: {error}. Define the names that they use at module level."
        ) from error
    substituted = dict(hints)
    for base, variables in reversed(list(_walk_generic_bases(hint))):
        for name in get_annotations(base, format=Format.FORWARDREF):
            # A TypedDict's own annotations include those of its bases.
            substituted[name] = substitute(substituted[name] if issubclass(cls, dict) else hints[name], variables)
    return substituted


def _walk_generic_bases(hint: Any) -> Iterator[tuple[type, dict[Any, Any]]]:
    """Yield the class of `hint` and each of its bases, with the values of its type variables."""
    cls = get_base_type(hint)
    if isinstance(cls, type):
        variables = dict(zip(getattr(cls, "__parameters__", ()), get_args(hint), strict=False))
        yield cls, variables
        for base in vars(cls).get("__orig_bases__", cls.__bases__):
            if get_base_type(base) is not typing.Generic:
                yield from _walk_generic_bases(substitute(base, variables))
