"""Inspect and rewrite type hints."""

import inspect
import sys
import typing
from annotationlib import ForwardRef
from collections.abc import Callable, Hashable, Iterator
from types import NoneType
from typing import Annotated, Any, Literal, NewType, TypeAliasType, TypeVar, Union, get_args, get_origin

_QUALIFIERS = (Annotated, typing.Final, typing.NotRequired, typing.ReadOnly, typing.Required)


def get_base_type(hint: Any) -> Any:
    """Return `hint` without its type arguments: `list` for both `list[int]` and `list`."""
    return get_origin(hint) or hint


def get_type_name(hint: Any) -> str:
    """Return the name of `hint` for error messages."""
    if hint is NoneType:
        return "None"
    return hint.__name__ if isinstance(hint, type) else repr(hint).replace("typing.", "")


def get_type_arguments(hint: Any) -> tuple[Any, ...]:
    """Return the arguments of `hint` that are hints, which excludes `Literal` values and `Annotated` metadata."""
    origin = get_origin(hint)
    return () if origin is Literal else get_args(hint)[: 1 if origin is Annotated else None]


def is_union(hint: Any) -> bool:
    """Return whether `hint` is a union."""
    return get_origin(hint) is Union


def is_alias(hint: Any) -> bool:
    """Return whether `hint` was defined by a `type` statement."""
    return isinstance(get_base_type(hint), TypeAliasType)


def is_named(hint: Any) -> bool:
    """Return whether `hint` is a class or an alias, and not only a composition of other hints."""
    cls = get_base_type(hint)
    return cls is hint or is_alias(hint) or (isinstance(cls, type) and typing.Generic in cls.__mro__)


def unwrap(hint: Any) -> Any:
    """Return the type that a NewType, an alias, a qualifier or a free type variable denotes, else `hint` itself."""
    if hint is None:
        return NoneType
    if hint is object or hint is inspect.Parameter.empty:
        return Any
    if hint is typing.LiteralString:
        return str
    if isinstance(hint, NewType):
        return hint.__supertype__
    if isinstance(hint, TypeVar):
        return Union[hint.__constraints__ or (hint.__bound__ or Any,)]  # noqa: UP007
    if is_alias(hint):
        alias = get_base_type(hint)
        return substitute(_evaluate_alias(alias), dict(zip(alias.__type_params__, get_args(hint), strict=False)))
    return get_args(hint)[0] if get_origin(hint) in _QUALIFIERS else hint


def make_type_key(hint: Any) -> Hashable:
    """Return a cache key that distinguishes `int | str` from `str | int`, and `Literal[1]` from `Literal[True]`."""
    if isinstance(hint, type):
        return hint
    if arguments := get_args(hint):
        return tuple(map(make_type_key, (get_origin(hint), *arguments)))
    try:
        hash(hint)
    except TypeError:
        return id(hint)
    return hint, id(type(hint))


def walk(hint: Any) -> Iterator[Any]:
    """Yield `hint` and its type arguments, recursively. The fields of classes are not visited."""
    yield hint
    for argument in get_type_arguments(hint):
        yield from walk(argument)


def rewrite(hint: Any, transform: Callable[[Any], Any]) -> Any:
    """Apply `transform` to the type arguments of `hint`, recursively, and then to the resulting hint."""
    old_arguments = get_type_arguments(hint)
    new_arguments = tuple(rewrite(argument, transform) for argument in old_arguments)
    if any(old is not new for old, new in zip(old_arguments, new_arguments, strict=True)):
        origin = get_origin(hint)
        if origin is Annotated:
            new_arguments += hint.__metadata__
        hint = origin[new_arguments if len(new_arguments) > 1 else new_arguments[0]]
    return transform(hint)


def expand(hint: Any, enclosing_aliases: tuple[Any, ...] = ()) -> Any:
    """Replace each alias and NewType in `hint` with its definition, except where an alias occurs inside itself."""

    def expand_part(part: Any) -> Any:
        if (is_alias(part) or isinstance(part, NewType)) and get_base_type(part) not in enclosing_aliases:
            return expand(unwrap(part), (*enclosing_aliases, get_base_type(part)))
        return part

    return rewrite(hint, expand_part)


def substitute(hint: Any, variables: dict[Any, Any]) -> Any:
    """Replace each type variable in `hint` with its value in `variables`, if it has one."""
    return rewrite(hint, lambda part: variables.get(part, part) if isinstance(part, TypeVar) else part)


def _evaluate_alias(alias: TypeAliasType) -> Any:
    """Return the value of `alias`, with the quoted names in it resolved."""
    module_globals = getattr(sys.modules.get(alias.__module__ or ""), "__dict__", {})
    names = {"__value__": alias.__value__, alias.__name__: alias}
    value = typing.evaluate_forward_ref(ForwardRef("__value__"), globals=module_globals, locals=names)
    return NoneType if value is None else value
