"""The transformers of types that are encoded as strings: paths, UUIDs and decimals."""

from abc import abstractmethod
from collections.abc import Collection
from decimal import Decimal
from pathlib import PurePath
from typing import Any, ClassVar
from uuid import UUID

from dunnage._types.checks import Convert, make_mismatch_error
from dunnage._types.engine import ContainerForm, Dialect
from dunnage._types.json_parsing import FloatWithText
from dunnage._types.schemas import Definitions, Schema
from dunnage.types._dialect_transformer import DialectTransformer
from dunnage.types._scalars import NON_FINITE_PATTERN, NUMBER_PATTERN


class TextTransformer[T](DialectTransformer[T]):
    """Converts a class whose text representation is also its JSON data and its literal."""

    form = ContainerForm.TEXT
    schema_format: ClassVar[str]

    @abstractmethod
    def parse(self, text: str) -> T:
        """Parse `text`. Raise ValueError if it is invalid for this type."""

    def check(self, value: Any) -> T:
        """Return `value` if it is an instance of this type, else raise TypeTransformerFailedError."""
        if not isinstance(value, self.python_type):
            raise make_mismatch_error(self.name, value)
        checked: T = value
        return checked

    def to_text(self, value: T) -> str:
        return str(self.check(value))

    def from_text(self, text: str) -> T:
        return self.read(text.strip())

    def read(self, data: Any) -> T:
        """Convert JSON `data`, which must be a string, to a value."""
        try:
            if type(data) is str:
                return self.parse(data)
        except ValueError, ArithmeticError:
            pass
        raise make_mismatch_error(self.name, data)

    def build_encoder(self, dialect: Dialect) -> Convert:
        return self.to_text

    def build_decoder(self, dialect: Dialect) -> Convert:
        return self.read

    def schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        return {"type": "string", "format": self.schema_format}


class PathTransformer(TextTransformer[PurePath]):
    """Converts a path to and from text. Unlike a File, it is not staged or collected."""

    schema_format = "path"

    @property
    def classes(self) -> Collection[type]:
        return (type(self.python_type()),)

    def parse(self, text: str) -> PurePath:
        if not text:
            raise ValueError("pathlib would read this as the current directory")
        path: PurePath = self.python_type(text)
        return path


class UUIDTransformer(TextTransformer[UUID]):
    schema_format = "uuid"

    def parse(self, text: str) -> UUID:
        if not text.isascii() or "_" in text:
            raise ValueError("not hexadecimal")
        return UUID(text)


class DecimalTransformer(TextTransformer[Decimal]):
    schema_format = "decimal"
    reads_digits = True

    def parse(self, text: str) -> Decimal:
        if not NUMBER_PATTERN.fullmatch(text) and not NON_FINITE_PATTERN.fullmatch(text):
            raise ValueError("not a number")
        return Decimal(text)

    def read(self, data: Any) -> Decimal:
        if type(data) is FloatWithText:
            return super().read(data.text)
        if type(data) is int:
            return Decimal(data)
        if type(data) is float:
            if float(f"{data:.15g}") != data:
                raise make_mismatch_error("Decimal (use a string for more than 15 digits)", data)
            return Decimal(repr(data))
        return super().read(data)
