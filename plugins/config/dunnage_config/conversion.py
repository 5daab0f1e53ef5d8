"""Convert TOML data to the Python type that an option or a field declares."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, fields, is_dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

from dunnage.errors import DefinitionError, suggest_name

_KIND_NAMES: dict[type, str] = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    list: "an array",
    dict: "a table",
}


class InvalidKeyError(DefinitionError):
    """The message starts with the dotted key whose name or value is invalid."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(f"{key}: {reason}")


def join_key(parent: str, name: str) -> str:
    """Return the dotted TOML key of `name` in the table `parent`."""
    part = name if re.fullmatch(r"[\w-]+", name, re.ASCII) else json.dumps(name)
    return f"{parent}.{part}" if parent else part


def suggest_valid_name(name: str, valid_names: Iterable[str]) -> str:
    """Like `suggest_name`, but ignore the case of `name`."""
    names = list(valid_names)
    return suggest_name(name if get_close_matches(name, names) else name.lower(), names)


def check_keys(key: str, table: Mapping[str, Any], valid_names: Sequence[str]) -> None:
    """Raise InvalidKeyError if `table` has a key that is not in `valid_names`."""
    for name in table:
        if name not in valid_names:
            raise InvalidKeyError(join_key(key, name), f"unknown key. {suggest_valid_name(name, valid_names)}")


@contextmanager
def prefix_errors(key: str) -> Iterator[None]:
    """Prefix `key` to the errors that a parser or a constructor raises inside the block."""
    try:
        yield
    except InvalidKeyError:
        raise
    except (DefinitionError, TypeError, ValueError) as error:
        raise InvalidKeyError(key, str(error)) from None


def list_members(hint: Any) -> list[Any]:
    """Return the members of the union `hint`, or only `hint` if it is no union."""
    if isinstance(hint, TypeAliasType):
        return list_members(hint.__value__)
    if get_origin(hint) is Union:
        return [member for argument in get_args(hint) for member in list_members(argument)]
    return [hint]


def convert_value(key: str, data: Any, hint: Any) -> Any:
    """Return `data` as a value of the type `hint`. A type error omits the value, which may be a credential."""
    members = list_members(hint)
    if Any in members:
        return data
    for member in members:
        if type(data) in _get_data_types(member):
            return _convert_member(key, data, member)
    kinds = dict.fromkeys(_KIND_NAMES[types[0]] for member in members if (types := _get_data_types(member)))
    if not kinds:
        raise InvalidKeyError(key, "this value is a Python object, so only the code can set it")
    actual = "a boolean" if isinstance(data, bool) else _KIND_NAMES.get(type(data), "a date or a time")
    raise InvalidKeyError(key, f"expected {' or '.join(kinds)}, got {actual}")


def convert_fields(key: str, table: Mapping[str, Any], cls: type) -> dict[str, Any]:
    """Return the values of `table` as arguments of the dataclass `cls`. Any field may be omitted."""
    hints = _get_field_hints(cls)
    check_keys(key, table, list(hints))
    return {name: convert_value(join_key(key, name), data, hints[name]) for name, data in table.items()}


@cache
def _get_field_hints(cls: type) -> dict[str, Any]:
    hints = get_type_hints(cls)
    return {field.name: hints[field.name] for field in fields(cls) if field.init}


def _get_data_types(hint: Any) -> tuple[type, ...]:
    """Return the classes of TOML data that can represent `hint`."""
    origin = get_origin(hint) or hint
    if origin is Literal:
        return (type(get_args(hint)[0]),)
    if is_dataclass(origin) or origin in (Mapping, dict, frozendict):
        return (dict,)
    if origin in (Iterable, Sequence, list, tuple):
        return (list,)
    return (float, int) if origin is float else (origin,) if origin in (str, int, bool) else ()


def _convert_member(key: str, data: Any, hint: Any) -> Any:
    arguments = get_args(hint)
    if get_origin(hint) is Literal and data not in arguments:
        raise InvalidKeyError(key, f"invalid value {data!r}. {suggest_valid_name(str(data), map(str, arguments))}")
    if isinstance(data, list):
        item_hint = arguments[0] if arguments else Any
        return tuple(convert_value(f"{key}[{index}]", item, item_hint) for index, item in enumerate(data))
    if isinstance(hint, type) and is_dataclass(hint):
        values = convert_fields(key, data, hint)
        for field in fields(hint):
            if field.name not in values and field.default is field.default_factory is MISSING:
                raise InvalidKeyError(key, f"the key {field.name!r} is required")
        with prefix_errors(key):
            return hint(**values)
    if isinstance(data, dict) and arguments:
        return {name: convert_value(join_key(key, name), item, arguments[1]) for name, item in data.items()}
    return data
