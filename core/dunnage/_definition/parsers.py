"""Parsers that validate an option's value, and convert it to its canonical form."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from dunnage._definition.resources import ComputedResources, Mount, Resources
from dunnage._definition.sandbox import Sandbox
from dunnage.errors import DefinitionError

type Parser = Callable[[str, Any], Any]
"""Takes an option's name, for error messages, and its value."""


def make_type_parser(*classes: type) -> Parser:
    def parse(name: str, value: Any) -> Any:
        if not isinstance(value, classes):
            raise DefinitionError(f"{name} must be {' or '.join(cls.__name__ for cls in classes)}, not {value!r}")
        return value

    return parse


def make_choice_parser(*choices: str) -> Parser:
    def parse(name: str, value: Any) -> Any:
        if value not in choices:
            raise DefinitionError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        return value

    return parse


def make_coercing_parser(cls: type) -> Parser:
    return lambda name, value: value if isinstance(value, cls) else cls(value)


def make_list_parser(parse_item: Parser) -> Parser:
    def parse(name: str, value: Any) -> tuple[Any, ...]:
        is_single = isinstance(value, str) or not isinstance(value, Iterable)
        return tuple(parse_item(name, item) for item in ([value] if is_single else value))

    return parse


parse_str = make_type_parser(str)
parse_bool = make_type_parser(bool)


def parse_env_vars(name: str, value: Any) -> frozendict[str, str]:
    for key, text in make_type_parser(Mapping)(name, value).items():
        if not isinstance(key, str) or not key or "=" in key or "\0" in key:
            raise DefinitionError(f"env_vars: {key!r} is not a valid variable name")
        if not isinstance(text, str) or "\0" in text:
            raise DefinitionError(f"env_vars[{key!r}] must be a str with no NUL character")
    return frozendict(value)


def parse_resources(name: str, value: Any) -> Any:
    return ComputedResources(function=value) if callable(value) else make_type_parser(Resources)(name, value)


def parse_mounts(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return tuple(Mount(source, target) for source, target in value.items())
    return make_list_parser(make_type_parser(Mount))(name, value)


def parse_location(name: str, value: Any) -> str:
    """Return a URI or an absolute path, so that a later change of the working directory has no effect."""
    text: str = os.fspath(make_type_parser(str, os.PathLike)(name, value))
    return text.rstrip("/") if "://" in text else os.path.abspath(os.path.expanduser(text))


def parse_user(name: str, value: Any) -> str:
    return str(make_type_parser(str, int)(name, value))


def parse_entrypoint(name: str, value: Any) -> Any:
    return make_list_parser(parse_str)(name, value or ())


def parse_backend_options(name: str, value: Any) -> frozendict[str, frozendict[str, Any]]:
    if not isinstance(value, Mapping) or not all(isinstance(options, Mapping) for options in value.values()):
        raise DefinitionError(f"{name} has a dict for each backend, as in {{'slurm': {{'partition': 'gpu'}}}}")
    return frozendict({backend: frozendict(options) for backend, options in value.items()})


def parse_sandbox(name: str, value: Any) -> Sandbox | None:
    return Sandbox() if value is True else make_type_parser(bool, Sandbox)(name, value) or None
