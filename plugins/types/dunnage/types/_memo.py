"""Memoize the conversions of a recursive union.

A union tries its members in order. If they contain the union again, each attempt converts the same children, so
without memoization the cost doubles with every level.
"""

from contextvars import ContextVar
from typing import Any

from dunnage._types.checks import Convert
from dunnage.errors import TypeTransformerFailedError

_results: ContextVar[dict[tuple[Convert, int], tuple[Any, Any]] | None] = ContextVar("results", default=None)


def add_memo_scope(convert: Convert) -> Convert:
    """Wrap `convert` so that memoized results are retained until the outermost such wrapper returns."""

    def convert_in_scope(value: Any) -> Any:
        if _results.get() is not None:
            return convert(value)
        token = _results.set({})
        try:
            return convert(value)
        finally:
            _results.reset(token)

    return convert_in_scope


def memoize(convert: Convert) -> Convert:
    """Wrap `convert` so that it runs once for each object, by identity, within the current scope."""

    def convert_once(value: Any) -> Any:
        if (results := _results.get()) is None:
            return add_memo_scope(convert_once)(value)
        if (key := (convert, id(value))) not in results:
            try:
                results[key] = convert(value), value  # Retain `value`, so that its id is not reused.
            except TypeTransformerFailedError as error:
                results[key] = error, value
        result = results[key][0]
        if isinstance(result, TypeTransformerFailedError):
            raise TypeTransformerFailedError(result.reason, result.path) from result.__cause__
        return result

    return convert_once
