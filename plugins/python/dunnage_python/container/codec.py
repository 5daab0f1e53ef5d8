"""The base class of the conversions between values and the type engine's JSON."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from .files import FileContext
from .result_errors import ResultError


class Codec(ABC):
    """Converts the values of one type, as described by its `entry` in the schema that the caller compiled.

    Attributes:
        name: The type's name in error messages.
        cls: The class of its values, if the entry has one.
        passthrough_classes: Classes whose instances are their own JSON data.
    """

    passthrough_classes: frozenset[type] = frozenset()

    def __init__(self, entry: dict[str, Any], codecs: list[Codec], objects: list[Any]) -> None:
        self.entry = entry
        self.name: str = entry["name"]
        self.codecs = codecs  # A recursive type refers to a codec that is appended later.
        self.objects = objects
        self.cls: Any = objects[entry["class"]] if "class" in entry else None

    @abstractmethod
    def decode(self, data: Any, context: FileContext) -> Any:
        """Convert `data`, which the type engine wrote, to a value."""

    @abstractmethod
    def encode(self, value: Any, context: FileContext) -> Any:
        """Convert `value` to data. Raise ResultError if the type engine would read that as another value."""

    def encode_at(self, segment: str, value: Any, context: FileContext) -> Any:
        """Like `encode`, and prepend `segment` to the path of an error."""
        try:
            return self.encode(value, context)
        except ResultError as error:
            raise error.prepend_path(segment) from None

    def match_data(self, data: Any) -> int:
        """Return how closely `data` matches this member of a union. Zero means that it does not."""
        return int(type(data).__name__ in self.entry["json_types"])
