"""The description of one field of a record."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from dunnage import TypeTransformer
from dunnage.errors import TypeTransformerFailedError
from dunnage.types import Convert, Definitions, Relocation, Schema
from dunnage_records.dialects import FlyteDialect

NO_DEFAULT = sentinel("NO_DEFAULT")
OMITTED = sentinel("OMITTED")


@dataclass(frozen=True)
class Field:
    """One field of the class that a `RecordTransformer` converts.

    Attributes:
        name: The name of the attribute.
        transformer: The transformer of its type.
        required: Whether the data must contain the field. The class supplies the value of a missing optional field.
        default: Its default for the schema, if that is a constant.
        aliases: Other keys that it is decoded from. The first is also the key that it is encoded under.
    """

    name: str
    transformer: TypeTransformer[Any]
    required: bool = True
    default: Any = NO_DEFAULT
    aliases: tuple[str, ...] = ()

    @property
    def has_mistyped_default(self) -> bool:
        """Whether `default` is not of the field's type, as in `name: str = None`."""
        classes = (*self.transformer.passthrough_classes, *self.transformer.classes)
        return self.default is not NO_DEFAULT and type(self.default) not in classes

    @property
    def is_encoded_by_transformer(self) -> bool:
        """Whether `build_encoder` gives the field's data. Otherwise a serializer of the class does."""
        return True

    def build_encoder(self, dialect: FlyteDialect) -> Convert:
        """Return the field's encoder. It returns OMITTED for an unencodable default, which the class restores."""
        encode = self.transformer.encoder(dialect)

        def encode_or_omit(value: Any) -> Any:
            try:
                return encode(value)
            except TypeTransformerFailedError:
                if type(value) is type(self.default) and (value is self.default or value == self.default):
                    return OMITTED
                raise

        return encode_or_omit if self.has_mistyped_default else encode

    def build_decoder(self, dialect: FlyteDialect) -> Convert:
        """Return the field's decoder. Other serializers write null for a default of None, whatever the field's type."""
        decode = self.transformer.decoder(dialect)
        if self.default is None and self.has_mistyped_default:
            return lambda data: None if data is None else decode(data)
        return decode

    def build_schema(self, key: str, dialect: FlyteDialect, definitions: Definitions) -> Schema:
        """Return the entry for `key` in the `properties` of the record's schema."""
        schema = dict(self.transformer.schema(dialect, definitions))
        if dialect.in_model and not any("$ref" in member for member in schema.get("anyOf", [schema])):
            schema.setdefault("title", key.title().replace("_", " ").strip())
        if self.default is not NO_DEFAULT:
            # Omit a default that is not valid JSON or not of the field's type.
            with suppress(TypeError, ValueError), Relocation():
                data = self.transformer.encoder(dialect)(self.default)
                schema["default"] = json.loads(json.dumps(data, allow_nan=False))
        return schema
