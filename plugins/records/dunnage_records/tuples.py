"""Fixed-length tuples and named tuples. They are arrays, but Flyte wraps a top-level one in a model."""

from functools import cached_property
from typing import Any, get_args

from dunnage.errors import TypeTransformerFailedError
from dunnage.types import Convert, Definitions, Dialect, Schema, make_mismatch_error, make_packed_type
from dunnage.types.literals import LiteralType, LiteralValue
from dunnage_records.dialects import MODEL_TAG, PACKED_MODEL, FlyteDialect
from dunnage_records.fields import NO_DEFAULT, Field
from dunnage_records.transformer import RecordTransformer


class TupleTransformer(RecordTransformer[Any]):
    tag = "Typed Tuple"
    wrapper_prefix = "TupleWrapper"

    @cached_property
    def _field_names(self) -> list[str]:
        return [field.name for field in self.fields]

    def read_fields(self) -> list[Field]:
        hints = get_args(self.python_type)
        return [Field(f"item_{index}", self.engine.transformer(hint)) for index, hint in enumerate(hints)]

    def format_field_path(self, field: Field) -> str:
        return f"[{self.fields.index(field)}]"

    def get_field_dialect(self, dialect: Dialect) -> FlyteDialect:
        return FlyteDialect.from_dialect(dialect)

    def build(self, values: dict[str, Any]) -> Any:
        return tuple(values.values())

    def build_encoder(self, dialect: Dialect) -> Convert:
        return self._build_array_encoder(FlyteDialect.from_dialect(dialect).with_enum_values())

    def _build_array_encoder(self, item_dialect: Dialect) -> Convert:
        item_encoders = [_build_item_encoder(field, item_dialect) for field in self.fields]

        def encode(value: Any) -> list[Any]:
            if not isinstance(value, tuple) or len(value) != len(item_encoders) or not self._has_same_fields(value):
                raise make_mismatch_error(f"a {self.name} of {len(item_encoders)}", value)
            data = []
            try:
                for encode_item, item in zip(item_encoders, value, strict=True):
                    data.append(encode_item(item))
            except TypeTransformerFailedError as error:
                raise error.prepend_path(self.format_field_path(self.fields[len(data)]))  # noqa: B904
            return data

        return encode

    def build_decoder(self, dialect: Dialect) -> Convert:
        decode_object = super().build_decoder(FlyteDialect.from_dialect(dialect).with_enum_values())

        def decode(data: Any) -> Any:
            if type(data) is list and len(data) <= len(self._field_names):
                return decode_object(dict(zip(self._field_names, data, strict=False)))
            if type(data) is not dict:
                raise make_mismatch_error(f"a list of {len(self._field_names)}", data)
            return decode_object(data)

        return decode

    def schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        def build_array_schema() -> Schema:
            item_dialect = FlyteDialect.from_dialect(dialect).with_enum_values()
            item_schemas = [field.transformer.schema(item_dialect, definitions) for field in self.fields]
            schema = {"type": "array", "minItems": len(item_schemas), "maxItems": len(item_schemas)}
            return schema | {"prefixItems": item_schemas} if item_schemas else schema

        return definitions.define((self, dialect), self.name, build_array_schema)

    def get_literal_type(self) -> LiteralType:
        definitions = Definitions()
        schema = self.build_object_schema(PACKED_MODEL, definitions) | {"title": f"{self.wrapper_prefix}_{self.name}"}
        return make_packed_type(definitions.attach_to(schema), MODEL_TAG)

    def to_literal(self, value: Any) -> LiteralValue:
        return self.engine.packer.pack(dict(zip(self._field_names, self._encode_payload(value), strict=True)))

    @cached_property
    def _encode_payload(self) -> Convert:
        return self._build_array_encoder(PACKED_MODEL)

    @cached_property
    def _decode_payload(self) -> Convert:
        return super().build_decoder(PACKED_MODEL)

    def _has_same_fields(self, value: tuple[Any, ...]) -> bool:
        return True


class NamedTupleTransformer(TupleTransformer):
    tag = "NamedTuple"
    wrapper_prefix = "NamedTupleWrapper"
    accepts_positional_arguments = True

    def read_fields(self) -> list[Field]:
        defaults = self.cls._field_defaults
        return [
            self.field(name, required=name not in defaults, default=defaults.get(name, NO_DEFAULT))
            for name in self.cls._fields
        ]

    def format_field_path(self, field: Field) -> str:
        return f".{field.name}"

    def build(self, values: dict[str, Any]) -> Any:
        return self.cls(**values)

    def _has_same_fields(self, value: tuple[Any, ...]) -> bool:
        return list(getattr(value, "_fields", self._field_names)) == self._field_names


def _build_item_encoder(field: Field, dialect: Dialect) -> Convert:
    """Return the encoder of an array item. An item cannot be omitted, so a mistyped default of None is encoded."""
    encode = field.transformer.encoder(dialect)
    if field.default is None and field.has_mistyped_default:
        return lambda value: None if value is None else encode(value)
    return encode
