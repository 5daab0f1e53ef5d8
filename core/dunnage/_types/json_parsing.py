"""Parse JSON without losing the precision of its numbers."""

import json
import math
from typing import Any

from dunnage._types.checks import format_value, make_recursion_error
from dunnage.errors import TypeTransformerFailedError


class FloatWithText(float):
    """A float that may differ from the JSON number that it came from. An int or a Decimal is parsed from `text`."""

    __slots__ = ("text",)
    text: str

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (float(self),)


def parse_json(text: str, *, all_digits: bool = True) -> Any:
    """Parse `text` as data for a transformer. It is faster to pass its `needs_all_digits` as `all_digits`."""
    try:
        return load_json(text, all_digits=all_digits)
    except json.JSONDecodeError as error:
        position = f"column {error.colno}" if error.lineno == 1 else f"line {error.lineno}, column {error.colno}"
        reason = f"{error.msg} at {position}"
    except ValueError as error:
        reason = str(error)
    except RecursionError:
        raise make_recursion_error() from None
    raise TypeTransformerFailedError(f"expected JSON, got {format_value(text)}: {reason}")


def load_json(content: str | bytes, *, all_digits: bool) -> Any:
    """Parse `content`. Without `all_digits`, a number keeps its text only if an int or a float would be misread."""
    try:
        text = content if isinstance(content, str) else content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"not UTF-8 text (byte {error.start})") from None
    return _DECODERS[all_digits].decode(text)


def _parse_float_exactly(text: str) -> float:
    number = float(text)
    return number if len(text) <= 15 and repr(number) == text else _make_float_with_text(text)


def _parse_float(text: str) -> float:
    number = float(text)
    if number % 1 > 0 or (text.endswith(".0") and len(text) <= 15):
        return number
    # `number` is integral or infinite. A float represents 15 digits exactly, and from 2**53 it is rejected as an int.
    digits = text.lower().partition("e")[0].strip("-0.")
    is_safe = not digits or 2**53 <= abs(number) < math.inf or (len(digits) <= 15 and 1 <= abs(number) < 2**53)
    return number if is_safe else _make_float_with_text(text)


def _make_float_with_text(text: str) -> float:
    number = FloatWithText(text)
    number.text = text
    return number


_DECODERS = {
    True: json.JSONDecoder(parse_float=_parse_float_exactly),
    False: json.JSONDecoder(parse_float=_parse_float),
}
