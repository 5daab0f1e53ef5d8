"""The context of a conversion: the path of the value, whether it is an output, and whether it is restored."""

from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import Any

from dunnage._types.checks import Convert
from dunnage.errors import TypeTransformerFailedError

_is_output = ContextVar("is_output", default=False)
_is_restoring = ContextVar("is_restoring", default=False)


def convert_at(segment: str, convert: Convert, value: Any) -> Any:
    """Return `convert(value)`. If that fails, prepend `segment` to the error's path."""
    try:
        return convert(value)
    except TypeTransformerFailedError as error:
        error.prepend_path(segment)
        raise


def is_reading_output() -> bool:
    """Return whether the data being converted comes from a container, and not from the caller."""
    return _is_output.get()


def is_restoring() -> bool:
    """Return whether the data passes between Python programs, so that its reader must get the writer's value."""
    return _is_restoring.get()


def set_restoring(value: bool) -> Token[bool]:
    """Return a context manager, during which `is_restoring` returns `value`."""
    return _is_restoring.set(value)


def read_as_output[T](read: Callable[[T], Any], source: T) -> Any:
    """Return `read(source)`, during which `is_reading_output` is true."""
    token = _is_output.set(True)
    try:
        return read(source)
    finally:
        _is_output.reset(token)
