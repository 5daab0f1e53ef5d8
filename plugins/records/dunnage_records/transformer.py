"""The base transformer for classes with named fields."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, get_args, get_origin

from dunnage import TypeEngine, TypeTransformer
from dunnage.errors import TypeTransformerFailedError, suggest_name
from dunnage.types import (
    Convert,
    Definitions,
    Dialect,
    DialectTransformer,
    Relocation,
    Schema,
    convert_at,
    format_path_segment,
    format_value,
    is_reading_output,
    make_mismatch_error,
    make_packed_type,
    set_restoring,
    wrap_user_error,
)
from dunnage.types.hints import get_base_type, get_field_hints
from dunnage.types.literals import LiteralType
from dunnage_records.compiling import RecordLayout, compile_decoder, compile_encoder
from dunnage_records.dialects import DATACLASS_TAG, PACKED_DATACLASS, FlyteDialect
from dunnage_records.fields import OMITTED, Field
lazy from dunnage_records.misspelling import is_misspelling
lazy from dunnage_records.verification import RebuildVerifier


class RecordTransformer[T](DialectTransformer[T]):
    """Converts a class with named fields to and from an object with one key per field.

    A subclass implements `read_fields` and `build`. This class provides validation, error paths, recursive types, file
    relocation, schemas and literals.

    Attributes:
        cls: The class, without type arguments.
        fields: The result of `read_fields`.
        literal_tag: The tag of the literal type. With the default, Flyte treats the class as a dataclass.
        accepts_positional_arguments: Whether `cls` can be called with all field values in order, which is faster than
            `build`.
        may_change_values: Whether `build` runs code of the class that may change the fields, such as a validator.
        extra_item_transformer: The transformer of the values of undeclared keys, if the class declares their type.
        is_closed: Whether the type excludes undeclared keys, as a TypedDict with `closed=True` does.
    """

    tag = literal_tag = DATACLASS_TAG
    payload_dialect = PACKED_DATACLASS
    accepts_positional_arguments = may_change_values = False
    extra_item_transformer: TypeTransformer[Any] | None = None
    is_closed = False

    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        super().__init__(python_type, engine)
        self.cls = get_base_type(python_type)
        self.fields = self.read_fields()
        self.parts = [field.transformer for field in self.fields]

    @abstractmethod
    def read_fields(self) -> Sequence[Field]:
        """Return the fields of `cls`, in order. Create each with `field`."""

    @abstractmethod
    def build(self, values: dict[str, Any]) -> T:
        """Return an instance. `values` maps the name of each field that was present to its validated value."""

    def make_all_fields_builder(self) -> Callable[[dict[str, Any]], T]:
        """Return the function that replaces `build` when all fields are present. It may retain its argument."""
        return self.build

    def field(self, name: str, **options: Any) -> Field:
        """Return the `Field` called `name`, typed by its annotation or else `Any`. `options` are passed to `Field`."""
        return Field(name, self.get_field_transformer(name, self.hints.get(name, Any)), **options)

    def get_field_transformer(self, name: str, hint: Any) -> TypeTransformer[Any]:
        """Return the transformer of `hint`. The path of an error starts with `name`."""
        transformer: TypeTransformer[Any] = convert_at(format_path_segment(name), self.engine.transformer, hint)
        return transformer

    @cached_property
    def hints(self) -> dict[str, Any]:
        """The evaluated annotations of the class, with its type arguments substituted."""
        return get_field_hints(self.python_type)

    def get_field_dialect(self, dialect: Dialect) -> FlyteDialect:
        """Return the dialect of the fields of a record that is encoded in `dialect`."""
        return FlyteDialect.from_dialect(dialect).enter_dataclass()

    def get_keys(self, dialect: Dialect) -> list[str]:
        """Return the key that each field is encoded under."""
        return [field.aliases[0] if field.aliases else field.name for field in self.fields]

    def format_field_path(self, field: Field) -> str:
        """Return the segment that `field` adds to the path of an error."""
        return format_path_segment(field.name)

    def handle_unknown_keys(self, unknown_items: dict[Any, Any], values: dict[str, Any]) -> None:
        """Reject or ignore the items that match no field. An override may add them to `values`.

        A tool's report has many keys that a class need not declare, whereas in an input each is a mistake.
        """
        if is_reading_output():
            self.reject_misspelled_keys(unknown_items, values)
        else:
            self.reject_unknown_keys(unknown_items)

    def reject_unknown_keys(self, unknown_keys: Collection[Any]) -> None:
        """Raise for the first of `unknown_keys`, if there is one."""
        for key in unknown_keys:
            field_names = [field.name for field in self.fields]
            raise TypeTransformerFailedError(
                f"{self.name} has no field {format_value(key)}. {suggest_name(key, field_names)}"
            )

    def reject_misspelled_keys(self, unknown_keys: Collection[Any], values: dict[str, Any]) -> None:
        """Raise for a key that resembles a field missing from `values`, whose default would mask the mistake."""
        missing_names = [
            name for field in self.fields if field.name not in values for name in (*field.aliases, field.name)
        ]
        for name in missing_names:
            for key in unknown_keys:
                if isinstance(key, str) and is_misspelling(key, name):
                    raise TypeTransformerFailedError(
                        f"{self.name} has no field {format_value(key)}. Did you mean {name!r}?"
                    )

    def coerce_to_instance(self, value: Any) -> T:
        """Return an instance for a value whose class is not exactly `cls`, or raise. A dict is decoded as JSON data."""
        if type(value) is dict:
            with Relocation(), set_restoring(False):
                return self.from_json(value)
        if isinstance(value, self.cls):
            raise TypeTransformerFailedError(
                f"expected {self.name}, got its subclass {type(value).__name__}, which would be decoded as "
                f"{self.name}. Declare the subclass, or a union that includes it."
            )
        raise self.make_class_error(value)

    def count_unknown_keys(self, keys: Collection[Any]) -> int | None:
        """Return the number of `keys` that match no field."""
        return len(set(keys) - self.known_keys)

    @cached_property
    def known_keys(self) -> set[str]:
        """The names and aliases of all fields."""
        return {key for field in self.fields for key in (field.name, *field.aliases)}

    def discriminators(self) -> Mapping[str, tuple[str, ...]]:
        """Return the allowed values of each field whose type is a `Literal` of strings."""
        hints = {field.name: field.transformer.python_type for field in self.fields}
        choices = {name: get_args(hint) for name, hint in hints.items() if get_origin(hint) is Literal}
        return {name: values for name, values in choices.items() if set(map(type, values)) == {str}}

    def get_literal_type(self) -> LiteralType:
        """Return a packed literal type with the record's schema."""
        return make_packed_type(self.json_schema(self.payload_dialect), self.literal_tag)

    def encoder(self, dialect: Dialect) -> Convert:
        """Return the encoder. Any reader of a literal builds the instance again, so that must not change it."""
        encode = super().encoder(dialect)
        if not (dialect.packed and self.may_change_values):
            return encode
        return RebuildVerifier(self, dialect, self.fields).wrap_encoder(encode)

    def build_encoder(self, dialect: Dialect) -> Convert:
        """Return a function that validates each field of an instance and returns a dict."""
        field_dialect = self.get_field_dialect(dialect)
        field_encoders = [field.build_encoder(field_dialect) for field in self.fields]
        encode = compile_encoder(self._make_layout(dialect), field_encoders, self.coerce_to_instance)
        if not any(field.has_mistyped_default for field in self.fields):
            return encode
        return lambda value: {key: data for key, data in encode(value).items() if data is not OMITTED}

    def build_decoder(self, dialect: Dialect) -> Convert:
        """Return a function that validates each item of a dict and builds an instance."""
        field_dialect = self.get_field_dialect(dialect)
        field_decoders = [field.build_decoder(field_dialect) for field in self.fields]
        layout = self._make_layout(dialect)
        build = None if self.accepts_positional_arguments else self.make_all_fields_builder()
        return compile_decoder(layout, field_decoders, build, self._build_fallback_decoder(layout, field_decoders))

    def schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        """Return the record's schema, or a `$ref` to it."""
        field_dialect = self.get_field_dialect(dialect)
        return definitions.define(
            (self, field_dialect),
            self.name,
            lambda: self.build_object_schema(dialect, definitions),
            shared=field_dialect.in_model,
        )

    def build_object_schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        """Return the record's schema itself, never a `$ref`."""
        field_dialect = self.get_field_dialect(dialect)
        fields_by_key = dict(zip(self.get_keys(dialect), self.fields, strict=True))
        properties = {key: field.build_schema(key, field_dialect, definitions) for key, field in fields_by_key.items()}
        schema: Schema = {"type": "object", "title": self.name, "properties": properties}
        if required_keys := [key for key, field in fields_by_key.items() if field.required]:
            schema["required"] = required_keys
        return schema if field_dialect.in_model else schema | {"additionalProperties": False}

    def _make_layout(self, dialect: Dialect) -> RecordLayout:
        path_segments = [self.format_field_path(field) for field in self.fields]
        return RecordLayout(self.cls, self.name, self.fields, self.get_keys(dialect), path_segments)

    def _build_fallback_decoder(self, layout: RecordLayout, field_decoders: list[Convert]) -> Convert:
        """Return a decoder for data whose keys are not exactly `layout.keys`."""
        accepted_keys = [
            [key, *(alias for alias in (*field.aliases, field.name) if alias not in layout.keys)]
            for key, field in zip(layout.keys, self.fields, strict=True)
        ]
        field_specs = list(zip(self.fields, layout.path_segments, accepted_keys, field_decoders, strict=True))

        def decode(data: Any) -> T:
            if type(data) is not dict:
                raise make_mismatch_error(f"an object with the fields of {self.name}", data)
            unknown_items, values, missing_paths = dict(data), {}, []
            for field, path_segment, keys, decode_field in field_specs:
                for key in keys:
                    if key in unknown_items:
                        values[field.name] = convert_at(path_segment, decode_field, unknown_items.pop(key))
                        break
                else:
                    if field.required:
                        missing_paths.append(path_segment)
            if unknown_items:
                self.handle_unknown_keys(unknown_items, values)
            if missing_paths:
                raise TypeTransformerFailedError(f"missing required field of {self.name}", missing_paths[0])
            try:
                return self.build(values)
            except Exception as error:
                raise wrap_user_error(error, self.name)  # noqa: B904

        return decode
