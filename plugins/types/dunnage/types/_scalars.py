"""The transformers of None, bool, int, float and str."""

import enum
import math
import numbers
import re
from collections.abc import Collection
from types import NoneType
from typing import Any, ClassVar
lazy from decimal import Decimal

from dunnage._types.checks import format_value, make_mismatch_error
from dunnage._types.engine import ContainerForm, TypeTransformer
from dunnage._types.json_parsing import FloatWithText
from dunnage._types.literals import LiteralValue, Simple
from dunnage._types.schemas import Schema
from dunnage.errors import TypeTransformerFailedError
lazy from dunnage.types import literals

NUMBER_PATTERN = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,9})?", re.ASCII | re.IGNORECASE)
NON_FINITE_PATTERN = re.compile(r"[+-]?(inf|infinity|nan)", re.ASCII | re.IGNORECASE)
_BOOLEANS = dict.fromkeys(["true", "t", "yes", "1"], True) | dict.fromkeys(["false", "f", "no", "0"], False)
_MAX_INT64_DIGIT_COUNT = 19
_MAX_DIGIT_COUNT = 4300  # Python's default limit for int-to-str conversion
_INT64_LIMIT = 2**63


class _PrimitiveTransformer[T](TypeTransformer[T]):
    """Converts a type whose values are their own JSON data and their own literals."""

    form = ContainerForm.TEXT
    parts = ()
    literal_kind: ClassVar[Simple]
    json_type: ClassVar[str]

    def to_json(self, value: Any) -> Any:
        if type(value) not in self.passthrough_classes:
            raise make_mismatch_error(self.name, value)
        return value

    def from_json(self, data: Any) -> T:
        value: T = self.to_json(data)
        return value

    def json_schema(self) -> Schema:
        return {"type": self.json_type}

    def get_literal_type(self) -> literals.LiteralType:
        return literals.LiteralType(self.literal_kind)

    def to_literal(self, value: T) -> LiteralValue:
        return self.to_json(value)

    def to_python_value(self, literal: LiteralValue) -> T:
        return self.from_json(literal)

    def are_literals(self, values: Collection[Any]) -> bool:
        return self.passthrough_classes.issuperset(map(type, values))


class NoneTransformer(_PrimitiveTransformer[None]):
    tag, literal_kind, json_type, passthrough_classes = "none", Simple.NONE, "null", frozenset([NoneType])

    def from_text(self, text: str) -> None:
        if text.strip() != "null":
            raise make_mismatch_error("null", text)


class BoolTransformer(_PrimitiveTransformer[bool]):
    literal_kind, json_type, passthrough_classes = Simple.BOOLEAN, "boolean", frozenset([bool])

    def from_text(self, text: str) -> bool:
        if (value := _BOOLEANS.get(text.strip().lower())) is None:
            raise make_mismatch_error("true/false, t/f, yes/no or 1/0", text)
        return value


class IntTransformer(_PrimitiveTransformer[int]):
    literal_kind, json_type, passthrough_classes = Simple.INTEGER, "integer", frozenset([int])

    def to_json(self, value: Any) -> int:
        if type(value) is int:
            return value
        if not isinstance(value, numbers.Integral) or isinstance(value, bool | enum.Enum):
            raise make_mismatch_error("int", value)
        return int(value)

    def from_json(self, data: Any) -> int:
        if type(data) is FloatWithText:
            return self.from_text(data.text)
        if type(data) is not float or not data.is_integer():
            return self.to_json(data)
        if abs(data) >= 2**53:
            raise TypeTransformerFailedError(f"expected int, got {data!r}, a float too large to be exact")
        return int(data)

    def to_text(self, value: int) -> str:
        number = self.to_json(value)  # `str` is faster than Decimal, but limits the number of digits.
        return str(number) if -_INT64_LIMIT <= number < _INT64_LIMIT else format(Decimal(number), "f")

    def from_text(self, text: str) -> int:
        if len(stripped := text.strip()) <= _MAX_INT64_DIGIT_COUNT and stripped.isascii() and stripped.isdecimal():
            return int(stripped)
        if NUMBER_PATTERN.fullmatch(stripped):
            number = Decimal(stripped)
            if number.adjusted() < _MAX_DIGIT_COUNT and number == number.to_integral_value():
                return int(number)
        raise make_mismatch_error("int", text)

    def to_literal(self, value: int) -> int:
        if type(value) is not int:
            value = self.to_json(value)
        if not -_INT64_LIMIT <= value < _INT64_LIMIT:
            raise TypeTransformerFailedError(
                f"a literal cannot represent {format_value(value)}: it needs more than 64 bits"
            )
        return value

    def are_literals(self, values: Collection[Any]) -> bool:
        return super().are_literals(values) and (
            not values or (min(values) >= -_INT64_LIMIT and max(values) < _INT64_LIMIT)
        )


class FloatTransformer(_PrimitiveTransformer[float]):
    literal_kind, json_type, passthrough_classes = Simple.FLOAT, "number", frozenset([float])

    def to_json(self, value: Any) -> float:
        if type(value) is float:
            return value
        if not isinstance(value, numbers.Real) or isinstance(value, bool | enum.Enum):
            raise make_mismatch_error("float", value)
        try:
            if (number := float(value)) == value or math.isnan(number):
                return number
        except OverflowError:
            pass
        raise TypeTransformerFailedError(
            f"expected float, got {format_value(value)}, which no float represents exactly"
        )

    def from_json(self, data: Any) -> float:
        if type(data) is FloatWithText:
            return self.from_text(data.text)
        # JavaScript and Go write a large float without an exponent, so such an int is rounded like other float text.
        return self.from_text(str(Decimal(data))) if type(data) is int and abs(data) > 2**53 else self.to_json(data)

    def to_text(self, value: float) -> str:
        return repr(self.to_json(value))

    def from_text(self, text: str) -> float:
        number = text.strip()
        if NON_FINITE_PATTERN.fullmatch(number) or (NUMBER_PATTERN.fullmatch(number) and math.isfinite(float(number))):
            return float(number)
        raise make_mismatch_error("float", text)


class StrTransformer(_PrimitiveTransformer[str]):
    literal_kind, json_type, passthrough_classes = Simple.STRING, "string", frozenset([str])

    def to_json(self, value: Any) -> str:
        if not isinstance(value, str) or isinstance(value, enum.Enum):
            raise make_mismatch_error("str", value)
        return str.__str__(value)

    to_text = from_text = to_json  # type: ignore[assignment]
