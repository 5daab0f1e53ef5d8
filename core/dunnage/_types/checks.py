"""Validation helpers for transformers: format values, and build errors."""

import reprlib
import sys
from collections.abc import Callable
from typing import Any

from dunnage.errors import DunnageError, TypeTransformerFailedError

type Convert = Callable[[Any], Any]

_short_repr = reprlib.Repr(maxlevel=2, maxstring=80, maxother=80)


def format_value(value: Any) -> str:
    """Return a repr of `value` whose length is bounded."""
    if type(value) is float or (type(value) is int and value.bit_length() <= 64):  # Each call's label has these.
        return repr(value)
    if isinstance(value, int) and value.bit_length() > 1000:
        return f"an int of {value.bit_length()} bits"
    return _short_repr.repr(value)


def format_path_segment(key: Any) -> str:
    """Format `key` as a segment of an error's path: `.name` or `['a key']`."""
    return f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{format_value(key)}]"


def make_mismatch_error(expected: str, value: Any) -> TypeTransformerFailedError:
    """Return the error for a `value` that does not match the description `expected`."""
    return TypeTransformerFailedError(f"expected {expected}, got {format_value(value)}")


def make_recursion_error() -> TypeTransformerFailedError:
    return TypeTransformerFailedError(
        f"the value exceeds the recursion limit ({sys.getrecursionlimit()}) or contains a reference cycle"
    )


def call_user_code(function: Convert, argument: Any, name: str) -> Any:
    """Call a user's or a library's `function`. Any exception means that `argument` is invalid for the type `name`."""
    try:
        return function(argument)
    except Exception as error:
        raise wrap_user_error(error, name)  # noqa: B904


def wrap_user_error(error: Exception, name: str) -> Exception:
    """Convert an `error` that a user's or a library's code raised for a value of the type `name` to a DunnageError."""
    if isinstance(error, DunnageError | RecursionError):
        return error
    wrapper = TypeTransformerFailedError(f"not a valid {name}: {type(error).__name__}: {error}")
    wrapper.__cause__ = error
    return wrapper
