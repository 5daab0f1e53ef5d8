"""Convert `typing.Literal` types."""

from collections.abc import Collection
from typing import Any, Union, get_args

from dunnage import TypeEngine
from dunnage.errors import TypeTransformerFailedError
from dunnage.types import (
    ContainerForm,
    Convert,
    Definitions,
    Dialect,
    DialectTransformer,
    Schema,
    format_value,
    make_mismatch_error,
)
from dunnage.types.literals import EnumType, LiteralType, LiteralValue
from dunnage_records import FlyteDialect, make_inline_converter


class LiteralTransformer(DialectTransformer[Any]):
    """Converts each allowed value with the transformer of its class. In Flyte, a `Literal` of strings is an enum."""

    form = ContainerForm.TEXT
    tag = "DefaultEnumTransformer"

    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        super().__init__(python_type, engine)
        self.choices = get_args(python_type)
        self._typed_choices = {(type(choice), choice) for choice in self.choices}
        self._classes = tuple(dict.fromkeys(map(type, self.choices)))
        self._delegate = engine.transformer(Union[self._classes])  # noqa: UP007
        self.parts = (self._delegate,)

    @property
    def classes(self) -> Collection[type]:
        return self._classes

    def build_encoder(self, dialect: Dialect) -> Convert:
        encode = self._delegate.encoder(dialect.get_item_dialect(self))
        return (
            self._make_string_validator()
            if self._classes == (str,)
            else lambda value: encode(self._validate_choice(value))
        )

    def build_decoder(self, dialect: Dialect) -> Convert:
        decode = self._delegate.decoder(dialect.get_item_dialect(self))
        return (
            self._make_string_validator()
            if self._classes == (str,)
            else lambda data: self._validate_choice(decode(data))
        )

    def schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        if bytes in self._classes:
            return self._delegate.schema(dialect, definitions)
        schema: Schema = {"enum": [self.encoder(dialect)(choice) for choice in self.choices]}
        return (
            self._delegate.json_schema() | schema
            if self._delegate.passthrough_classes and FlyteDialect.from_dialect(dialect).in_model
            else schema
        )

    def to_text(self, value: Any) -> str:
        return self._delegate.to_text(self._validate_choice(value))

    def from_text(self, text: str) -> Any:
        for candidate in (text, text.strip()):
            for variant in self._delegate.variants:
                try:
                    return self._validate_choice(variant.from_text(candidate))
                except TypeTransformerFailedError:
                    continue
        raise self._make_choice_error(text)

    def get_literal_type(self) -> LiteralType:
        return LiteralType(EnumType(self.choices)) if self._classes == (str,) else self._delegate.get_literal_type()

    def to_literal(self, value: Any) -> LiteralValue:
        return self._delegate.to_literal(self._validate_choice(value))

    def to_python_value(self, literal: LiteralValue) -> Any:
        return self._validate_choice(self._delegate.to_python_value(literal))

    def _make_string_validator(self) -> Convert:
        template = "if type({value}) is not str or {value} not in {choices}: {validate}({value})"
        return make_inline_converter(template, choices=frozenset(self.choices), validate=self._validate_choice)

    def _validate_choice(self, value: Any) -> Any:
        if type(value) not in self._classes or (type(value), value) not in self._typed_choices:
            raise self._make_choice_error(value)
        return value

    def _make_choice_error(self, value: Any) -> TypeTransformerFailedError:
        return make_mismatch_error(f"one of {', '.join(map(format_value, self.choices))}", value)
