"""Evaluate the fields of a description that may contain parameter references or JavaScript."""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Any, Self

from dunnage.errors import DunnageError, InputError, suggest_name
from dunnage_cwl.description.model import Description, Json
from dunnage_cwl.scanner import Expression, has_expression, split_expressions
lazy from dunnage_cwl.javascript import JavaScriptEngine

_SEGMENT = re.compile(r"""\.(\w+)|\['((?:[^'\\]|\\['"])*)'\]|\["((?:[^"\\]|\\['"])*)"\]|\[([0-9]+)\]""")
_REFERENCE = re.compile(rf"(\w+)((?:{_SEGMENT.pattern})*)")
_MAX_EXCERPT_LENGTH = 80


class Evaluator:
    """Evaluates fields on one thread, within a `with` block. It starts JavaScript only for an expression that needs it.

    Args:
        get_inputs: Returns the input object. It is called only for an expression, since it may read files.
        runtime: The value of `runtime`.
        error_class: What it raises if an expression fails.
    """

    def __init__(
        self,
        description: Description,
        get_inputs: Callable[[], Json],
        runtime: Json,
        error_class: type[DunnageError] = InputError,
    ) -> None:
        self.description = description
        self.runtime = runtime
        self._get_inputs = get_inputs
        self._error_class = error_class
        self._engine: JavaScriptEngine | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._engine = None

    def evaluate(self, text: Any, field: str, self_value: Any = None, *, keep_whitespace: bool = False) -> Any:
        """Return the value of `field`, whose content is `text`. A result is never evaluated again."""
        if not has_expression(text):
            return text
        try:
            parts = split_expressions(text if keep_whitespace else text.strip(), self.description.version)
            values = [part if isinstance(part, str) else self._evaluate_part(part, self_value) for part in parts]
        except DunnageError:
            raise
        except ValueError as error:
            excerpt = " ".join(text.split())
            excerpt = excerpt[:_MAX_EXCERPT_LENGTH] + "…" * (len(excerpt) > _MAX_EXCERPT_LENGTH)
            raise self.make_error(field, f"cannot evaluate `{excerpt}`: {error}") from None
        return values[0] if len(values) == 1 else "".join(map(format_value, values))

    def evaluate_as(self, text: Any, field: str, classes: tuple[type, ...], self_value: Any = None) -> Any:
        """Like `evaluate`, for a field whose value must be an instance of exactly one of `classes`."""
        if type(value := self.evaluate(text, field, self_value)) not in classes:
            expected = " or ".join("null" if cls is type(None) else cls.__name__ for cls in classes)
            raise self.make_error(field, f"expected {expected}, got {json.dumps(value)[:_MAX_EXCERPT_LENGTH]}")
        return value

    def make_error(self, field: str, reason: str) -> DunnageError:
        """Return an error that names the tool and its `field`."""
        return self._error_class(f"tool {self.description.process['name']!r}, {field}: {reason}")

    def _evaluate_part(self, expression: Expression, self_value: Any) -> Any:
        inputs, requirement = self._get_inputs(), self.description.requirements.get("InlineJavascriptRequirement")
        keys = None if expression.is_function_body else _parse_reference(expression.code)
        try:
            if keys is None:
                raise ValueError("it is no parameter reference, so the tool must declare InlineJavascriptRequirement")
            return _resolve_reference({"inputs": inputs, "self": self_value, "runtime": self.runtime}, keys)
        except ValueError:
            if requirement is None:
                raise
        self._engine = self._engine or JavaScriptEngine(requirement.get("expressionLib") or ())
        return self._engine.evaluate(expression, inputs, self_value, self.runtime)


@lru_cache(maxsize=1024)
def _parse_reference(code: str) -> tuple[str | int, ...] | None:
    if not (match := _REFERENCE.fullmatch(code)):
        return None
    segments = _SEGMENT.findall(match[2])
    return match[1], *(int(index) if index else re.sub(r"\\(.)", r"\1", "".join(names)) for *names, index in segments)


def _resolve_reference(value: Any, keys: tuple[str | int, ...]) -> Any:
    if keys == ("null",):
        return None
    for key in keys:
        if isinstance(value, list) and key == "length":
            value = len(value)
        elif isinstance(value, dict) and isinstance(key, str):
            if key not in value:
                raise ValueError(f"there is no field {key!r}. {suggest_name(key, value)}")
            value = value[key]
        elif isinstance(value, list | str) and isinstance(key, int) and key < len(value):
            value = value[key]
        else:
            raise ValueError(f"{json.dumps(value)[:_MAX_EXCERPT_LENGTH]} has no field or index {key!r}")
    return value


def format_value(value: Any) -> str:
    """Return `value` as string interpolation inserts it. A number has no exponent, and no `.0`."""
    if isinstance(value, float):
        return format(Decimal(repr(value)), "f").removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)
