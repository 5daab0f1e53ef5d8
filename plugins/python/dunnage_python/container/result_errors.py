"""The error for a result that does not match the declared type."""

from __future__ import annotations

import reprlib


class ResultError(TypeError):
    """A result cannot be encoded. `path` locates the invalid part of it."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.path = ""

    def prepend_path(self, segment: str) -> ResultError:
        self.path = segment + self.path
        return self

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}" if self.path else self.reason


def make_mismatch_error(expected: str, value: object) -> ResultError:
    return ResultError(f"expected {expected}, got {reprlib.repr(value)} of type {type(value).__name__}")
