"""The transformer of `Any` and of values with no declared type."""

from collections.abc import Collection
from enum import Enum
from types import NoneType
from typing import Any

from dunnage._types.checks import Convert, format_value, make_mismatch_error
from dunnage._types.engine import Dialect, TypeTransformer
from dunnage._types.json_parsing import FloatWithText
from dunnage._types.literals import LiteralType, LiteralValue
from dunnage._types.schemas import Definitions, Schema
from dunnage.errors import NoTransformerError, TypeTransformerFailedError
from dunnage.types._context import is_restoring
from dunnage.types._dialect_transformer import DialectTransformer

_PLAIN_BASES = (float, str, dict, frozendict, list)


class AnyTransformer(DialectTransformer[Any]):
    """Converts plain data. An input may also be any value that has a transformer, since an input is not decoded."""

    passthrough_classes = frozenset([NoneType, bool, int, float, str])
    parts = None

    @property
    def classes(self) -> Collection[type]:
        return ()

    def variant_for(self, value: Any) -> TypeTransformer[Any]:
        _check_restorable(value)
        # A subclass such as NumPy's float64 has no transformer, so it falls back to that of its base class.
        for cls in (type(value), *(base for base in _PLAIN_BASES if isinstance(value, base))):
            try:
                if cls is not object:
                    return self.engine.transformer(cls)
            except NoTransformerError:
                continue
        raise make_mismatch_error("plain data, or a value of a type that has a transformer", value)

    def build_encoder(self, dialect: Dialect) -> Convert:
        encoders: dict[type, Convert] = {}

        def encode(value: Any) -> Any:
            cls = type(value)
            if cls in self.passthrough_classes or (cls is bytes and dialect.packed):
                return value
            if cls is not list and cls is not dict:
                _check_restorable(value)
            if cls not in encoders:
                transformer = self.variant_for(value)
                if dialect.packed and transformer.python_type not in (*_PLAIN_BASES, tuple):
                    raise TypeTransformerFailedError(
                        f"{format_value(value)} would not be read back as a {cls.__name__}, "
                        "because its type is not declared"
                    )
                encoders[cls] = transformer.encoder(dialect)
            return encoders[cls](value)

        return encode

    def build_decoder(self, dialect: Dialect) -> Convert:
        return lambda data: float(data) if type(data) is FloatWithText else data

    def schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        return {}

    def to_text(self, value: Any) -> str:
        return self.variant_for(value).to_text(value)

    def from_text(self, text: str) -> Any:
        """Parse `text` as JSON. If it is not JSON and does not start with a bracket or a brace, return it unchanged."""
        try:
            return super().from_text(text)
        except TypeTransformerFailedError:
            if text.lstrip().startswith(("{", "[")):
                raise
            return text

    def get_literal_type(self) -> LiteralType:
        raise self._make_no_literal_error()

    def to_literal(self, value: Any) -> LiteralValue:
        raise self._make_no_literal_error()

    def to_python_value(self, literal: LiteralValue) -> Any:
        raise self._make_no_literal_error()

    def _make_no_literal_error(self) -> NoTransformerError:
        return NoTransformerError(
            "a value with no declared type has no literal. Declare its type, or install dunnage-pickle."
            + self.engine.plugins.format_load_errors()
        )


def _check_restorable(value: Any) -> None:
    if is_restoring() and (isinstance(value, Enum) or not isinstance(value, (NoneType, int, *_PLAIN_BASES))):
        raise TypeTransformerFailedError(
            f"{format_value(value)} would arrive as JSON data and not as a {type(value).__name__}. Declare its type."
        )
