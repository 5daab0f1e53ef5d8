"""Take an object apart as `pickle` does, into parts from which an older Python can rebuild it."""

import copyreg
import operator
import re
import types
import typing
from annotationlib import ForwardRef
from collections.abc import Callable
from typing import Any

_PICKLE_PROTOCOL = 4
_MAX_REDUCTION_LENGTH = 5

_REDUCERS: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    bytearray: lambda value: (bytearray, (bytes(value),)),
    classmethod: lambda value: (classmethod, (value.__func__,)),
    complex: lambda value: (complex, (value.real, value.imag)),
    property: lambda value: (property, (value.fget, value.fset, value.fdel)),
    sentinel: lambda value: (object, ()),
    staticmethod: lambda value: (staticmethod, (value.__func__,)),
    re.Pattern: lambda value: (re.compile, (value.pattern, value.flags)),
    types.MappingProxyType: lambda value: (types.MappingProxyType, (dict(value),)),
    types.MethodType: lambda value: (getattr, (value.__self__, value.__name__)),
    typing.NewType: lambda value: (typing.NewType, (value.__name__, value.__supertype__)),
    typing.ParamSpec: lambda value: (typing.ParamSpec, (value.__name__,)),
    typing.TypeVar: lambda value: (typing.TypeVar, (value.__name__, *value.__constraints__)),
    ForwardRef: lambda value: (str, (value.__forward_arg__,)),
}


def reduce_object(value: Any) -> tuple[Any, ...] | str:
    """Return the constructor, the arguments, the state, the items and the entries of `value`, or its global name."""
    reducer = _REDUCERS.get(type(value)) or copyreg.dispatch_table.get(type(value))
    reduction: Any = reducer(value) if reducer else value.__reduce_ex__(_PICKLE_PROTOCOL)
    if isinstance(reduction, str):
        return reduction
    if any(part is not None for part in reduction[_MAX_REDUCTION_LENGTH:]):
        raise TypeError("its __reduce__ returns a state setter")
    constructor, arguments, state, items, entries = (*reduction, None, None, None)[:_MAX_REDUCTION_LENGTH]
    return constructor, arguments, state, list(items or ()), list(entries or ())


def reduce_type_hint(hint: Any) -> tuple[Any, tuple[Any, ...]] | None:
    """Return the function and the arguments that rebuild a subscripted type, or None for any other object."""
    if isinstance(hint, type):
        generic = vars(hint).get("__pydantic_generic_metadata__") or {}
        return (operator.getitem, (generic["origin"], generic["args"])) if generic.get("origin") else None
    origin = typing.get_origin(hint)
    if origin is None or not hasattr(hint, "__args__"):
        return None
    arguments = typing.get_args(hint)
    return operator.getitem, (origin, arguments[0] if len(arguments) == 1 else arguments)
