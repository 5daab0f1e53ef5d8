"""The fallback converter: call an output's class with the text, if its constructor clearly takes one string."""

import inspect
import numbers
import re
import sys
from collections.abc import Sized
from typing import Any, get_args

from dunnage._types.hints import is_union

_TEXT_HINT = r"([\w. |]*\| |Optional\[|Union\[([\w.]+, )*)?str\b"  # `str` or a union with it, but not `list[str]`


def is_made_from_text(cls: Any) -> bool:
    """Return False for a class that could silently misread text as a count, as characters or as a truth value."""
    if not isinstance(cls, type) or hasattr(cls, "__match_args__") or hasattr(cls, "__members__"):
        return False  # The first is a record and the second an enum, whose plugins are not installed.
    if issubclass(cls, str | numbers.Number):
        return True
    constructor = next(filter(inspect.isfunction, (cls.__init__, cls.__new__)), None)
    if constructor is None or issubclass(cls, Sized):
        return False
    _, *parameters = inspect.signature(constructor).parameters.values()
    positional = [
        parameter for parameter in parameters if parameter.kind not in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
    ]
    if not positional or any(_is_required(parameter) for parameter in parameters if parameter is not positional[0]):
        return False
    if constructor.__module__.partition(".")[0] in sys.stdlib_module_names:
        return True  # Its further parameters are options, as in IPv4Network(address, strict=True).
    hint = positional[0].annotation
    if hint is inspect.Parameter.empty:
        return len(positional) == 1 and not hasattr(cls, "__bool__") and not hasattr(cls, "__iter__")
    return len(positional) == 1 and _takes_text(hint)


def _is_required(parameter: inspect.Parameter) -> bool:
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_variadic


def _takes_text(hint: Any) -> bool:
    if isinstance(hint, str):  # A string annotation, whose names may exist only for a type checker.
        return bool(re.match(_TEXT_HINT, hint))
    return any(member is str for member in (get_args(hint) if is_union(hint) else (hint,)))
