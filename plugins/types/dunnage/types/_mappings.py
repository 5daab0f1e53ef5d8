"""The transformer of mappings. Only one with str keys and a declared value type is a map literal; others are packed."""

import json
from collections import OrderedDict, abc
from collections.abc import Collection
from typing import Any, get_args

from dunnage._types.checks import Convert, format_value, make_mismatch_error
from dunnage._types.engine import ContainerForm, Dialect, TypeEngine
from dunnage._types.hints import get_base_type
from dunnage._types.literals import LiteralValue
from dunnage._types.packing import make_packed_type
from dunnage._types.schemas import Definitions, Schema
from dunnage.errors import TypeTransformerFailedError
from dunnage.types._context import is_restoring
from dunnage.types._dialect_transformer import DialectTransformer
from dunnage.types._sequences import convert_items
lazy from dunnage._types.json_parsing import parse_json
lazy from dunnage.types import literals

_STR_ONLY = frozenset([str])


class MappingTransformer(DialectTransformer[Any]):
    tag = "Typed Dict"

    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        super().__init__(python_type, engine)
        self.key, self.value = self.parts = tuple(map(engine.transformer, get_args(python_type) or (Any, Any)))
        origin = get_base_type(python_type)
        self._class: type = origin if origin in (OrderedDict, frozendict) else dict
        self._is_map = self.key.python_type is str
        if self._is_map and self.value.form is ContainerForm.FILE:
            self.form = ContainerForm.FILES

    @property
    def classes(self) -> Collection[type]:
        return (self._class,)

    def build_encoder(self, dialect: Dialect) -> Convert:
        dialect = dialect.get_item_dialect(self)
        encode_key, decode_key = self.key.encoder(dialect), self._build_key_decoder(dialect)
        allows_scalar_keys = dialect.packed and not dialect.prefers_text

        def serialize_key(key: Any) -> Any:
            data = encode_key(key)
            if type(data) is str or (allows_scalar_keys and not isinstance(data, list | dict)):
                return data
            if self.key.python_type is Any and is_restoring():
                raise TypeTransformerFailedError(
                    f"the key {format_value(key)} would arrive as a str. Declare its type."
                )
            try:
                text = json.dumps(data)
            except TypeError:
                raise make_mismatch_error("a key that can be encoded as text", key) from None
            if dialect.packed and decode_key(text) != key:
                raise TypeTransformerFailedError(
                    f"the key {format_value(key)} would be read back as {format_value(decode_key(text))}"
                )
            return text

        passthrough_keys = (
            self.key.passthrough_classes if allows_scalar_keys else self.key.passthrough_classes & _STR_ONLY
        )
        return _build_mapping_converter(
            dict, serialize_key, passthrough_keys, self.value.encoder(dialect), self.value.passthrough_classes
        )

    def build_decoder(self, dialect: Dialect) -> Convert:
        dialect = dialect.get_item_dialect(self)
        decode_value = self.value.decoder(dialect)
        return _build_mapping_converter(
            self._class,
            self._build_key_decoder(dialect),
            self.key.passthrough_classes,
            decode_value,
            self.value.passthrough_classes,
        )

    def schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        dialect = dialect.get_item_dialect(self)
        schema: Schema = {"type": "object"}
        if value_schema := self.value.schema(dialect, definitions):
            schema["additionalProperties"] = value_schema
        # JSON keys are always strings, so a non-string key schema goes under `x-keys`, which validators ignore.
        if not self._is_map and (key_schema := self.key.schema(dialect, definitions)):
            schema["propertyNames" if key_schema.get("type") == "string" else "x-keys"] = key_schema
        return dialect.adapt_schema(self, schema)

    def get_literal_type(self) -> literals.LiteralType:
        return (
            literals.LiteralType(literals.MapType(self.value.get_literal_type()))
            if self._is_map
            else make_packed_type()
        )

    def to_literal(self, value: Any) -> LiteralValue:
        return self._convert_map(dict, self.value.to_literal, value) if self._is_map else super().to_literal(value)

    def to_python_value(self, literal: LiteralValue) -> Any:
        if self._is_map and not isinstance(literal, literals.Struct):
            return self._convert_map(self._class, self.value.to_python_value, literal)
        return super().to_python_value(literal)

    def _convert_map(self, cls: type, convert: Convert, mapping: Any) -> Any:
        if type(mapping) is dict and self.key.are_literals(mapping) and self.value.are_literals(mapping.values()):
            return cls(mapping)
        converter = _build_mapping_converter(cls, self.key.to_json, self.key.passthrough_classes, convert, frozenset())
        return converter(mapping)

    def _build_key_decoder(self, dialect: Dialect) -> Convert:
        decode = self.key.decoder(dialect)

        def decode_key(key: Any) -> Any:
            try:
                return decode(key)
            except TypeTransformerFailedError as error:
                try:
                    return decode(parse_json(key if type(key) is str else ""))
                except TypeTransformerFailedError:
                    raise error from None

        return decode_key


def _build_mapping_converter(
    cls: type,
    convert_key: Convert,
    passthrough_keys: frozenset[type],
    convert_value: Convert,
    passthrough_values: frozenset[type],
) -> Convert:
    def convert(mapping: Any) -> Any:
        if type(mapping) is not dict:
            if not isinstance(mapping, abc.Mapping):
                raise make_mismatch_error("dict", mapping)
            mapping = dict(mapping)
        keys, values = mapping, mapping.values()
        if not passthrough_keys.issuperset(map(type, keys)):
            try:
                keys = convert_items(convert_key, keys, mapping)
            except TypeTransformerFailedError as error:
                raise TypeTransformerFailedError(f"as a key, {error.reason}", error.path) from None
        if not passthrough_values.issuperset(map(type, values)):
            values = convert_items(convert_value, values, mapping)
        elif keys is mapping:
            return cls(mapping)
        if len(converted := cls(zip(keys, values, strict=True))) < len(mapping):
            raise TypeTransformerFailedError(f"two keys of {format_value(mapping)} collide after conversion")
        return converted

    return convert
