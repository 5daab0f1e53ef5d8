"""The serialization behind cache keys. It uses no `repr()`, so it is equal across processes and Python versions."""

import copyreg
import dataclasses
import enum
import hashlib
import json
import os
from collections.abc import Mapping, Set
from types import BuiltinFunctionType, FunctionType
from typing import Annotated, Any, Literal, get_args, get_origin

from dunnage import FileName, Temporary
from dunnage.errors import DefinitionError
from dunnage.types.hints import expand, is_union

_PICKLE_PROTOCOL = 4


def hash_data(data: Any) -> str:
    """Return the SHA-256 of `data`. The order of a dict is significant, since a container may observe it."""
    return hashlib.sha256(_encoder.encode(data).encode()).hexdigest()


def describe_type(hint: Any) -> Any:
    """Return JSON data that identifies an output's type. `Temporary` and `FileName` change no content."""
    return _describe_expanded_type(expand(hint))


def _describe_expanded_type(hint: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        inner = _describe_expanded_type(arguments[0])
        metadata = [
            _describe_metadata(item)
            for item in arguments[1:]
            if item is not Temporary and not isinstance(item, FileName)
        ]
        return ["Annotated", inner, *metadata] if metadata else inner
    if origin is Literal:
        return ["Literal", *map(_describe_metadata, arguments)]
    if origin is not None:
        return ["Union" if is_union(hint) else _get_type_name(origin), *map(_describe_expanded_type, arguments)]
    return _get_type_name(hint) if hasattr(hint, "__name__") else _describe_metadata(hint)


def _get_type_name(hint: Any) -> str:
    """Omit the module, which is `__main__` or not depending on how a script is run. A hit converts its files again."""
    name: str = getattr(hint, "__qualname__", hint.__name__)
    return name


def _describe_metadata(item: Any) -> Any:
    """A hit converts the stored files again, so a class name is enough for an object that cannot be serialized."""
    try:
        return json.loads(_encoder.encode(item))
    except Exception:  # A user's `__reduce__` may raise anything.
        return _get_name(type(item))


def _get_name(definition: Any) -> str:
    """Return the qualified name of a class or a function, without the private modules of its package."""
    package, *submodules = (getattr(definition, "__module__", None) or "").split(".")
    public_modules = [] if package == "dunnage" else [name for name in submodules if not name.startswith("_")]
    return ".".join([package, *public_modules, getattr(definition, "__qualname__", definition.__name__)])


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, type | FunctionType | BuiltinFunctionType):
        return {"$name": _get_name(value)}
    if isinstance(value, bytes | bytearray):
        state: Any = value.hex()
    elif isinstance(value, Set):
        state = sorted(map(_encoder.encode, value))
    elif isinstance(value, enum.Enum):
        state = value.name
    elif isinstance(value, os.PathLike):
        state = os.fsdecode(value)
    elif dataclasses.is_dataclass(value):
        # Defaults are omitted, so a field that a later version adds changes no key.
        fields = [(field, getattr(value, field.name)) for field in dataclasses.fields(value)]
        state = {field.name: item for field, item in fields if not _is_default(item, field)}
    else:
        state = _get_state(value)
    return {"$class": _get_name(type(value)), "$state": state}


def _is_default(item: Any, field: dataclasses.Field[Any]) -> bool:
    return type(item) is type(field.default) and bool(item == field.default)


def _get_state(value: Any) -> Any:
    """Return the arguments, attributes and items from which `pickle` would rebuild `value`."""
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(_PICKLE_PROTOCOL)
    except TypeError as error:
        raise DefinitionError(
            f"an option has a value of type {type(value).__name__}, which cannot be part of a cache key. Use JSON data."
        ) from error
    return reduced if isinstance(reduced, str) else [*reduced[1:3], *(list(items or ()) for items in reduced[3:5])]


_encoder = json.JSONEncoder(separators=(",", ":"), default=_convert_to_json)
