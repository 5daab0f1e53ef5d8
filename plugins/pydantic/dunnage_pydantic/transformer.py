"""Convert Pydantic models. Each field's transformer converts and validates it, and then the model validates."""

import inspect
from collections.abc import Callable, Collection
from functools import cached_property, partial
from typing import Any

from pydantic import BaseModel, PydanticUndefinedAnnotation
from pydantic_core import PydanticUndefined

from dunnage import TypeEngine
from dunnage.errors import NoTransformerError, TypeTransformerFailedError
from dunnage.types import Convert, Definitions, Dialect, Schema, convert_at, format_path_segment, is_restoring
from dunnage_pydantic import unset_fields
from dunnage_pydantic.construction import make_direct_builder
from dunnage_pydantic.extra_items import reject_dropped_extra_items
from dunnage_pydantic.fields import ModelField, read_field
from dunnage_pydantic.type_adapter import dump_losslessly, wrap_pydantic_error
from dunnage_records import (
    MODEL_TAG,
    PACKED_MODEL,
    Field,
    FlyteDialect,
    IdempotentRelocation,
    RebuildVerifier,
    RecordTransformer,
    relocate_nested_files,
    restore_instance,
)


class PydanticTransformer[M: BaseModel](RecordTransformer[M]):
    tag = literal_tag = MODEL_TAG
    payload_dialect = PACKED_MODEL
    fields: list[ModelField]

    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        model = self._model = python_type
        try:
            model.model_rebuild()
        except PydanticUndefinedAnnotation as error:
            raise NoTransformerError(f"{model.__name__} is not fully defined: {error.message}") from None
        decorators = model.__pydantic_decorators__
        validators = (*decorators.model_validators.values(), *decorators.root_validators.values())
        self._has_model_serializer = bool(decorators.model_serializers)
        self._needs_raw_input = self._has_model_serializer or any(
            validator.info.mode != "after" for validator in validators
        )
        self._is_root_model = model.__pydantic_root_model__
        self._has_custom_init = model.__pydantic_custom_init__ and not self._is_root_model
        self._extra_mode = model.model_config.get("extra")
        self._computed_keys = {
            key for name, field_info in model.model_computed_fields.items() for key in (name, field_info.alias or name)
        }
        self._excluded_fields = {
            name: field_info for name, field_info in model.model_fields.items() if field_info.exclude
        }
        self._validate_python = model.__pydantic_validator__.validate_python
        super().__init__(python_type, engine)
        reject_dropped_extra_items(model.__pydantic_core_schema__)
        self.may_change_values = bool(
            validators
            or decorators.field_validators
            or decorators.validators
            or self._has_custom_init
            or model.__pydantic_post_init__
            or any(field.has_function for field in self.fields)
        )
        has_own_data = self._is_root_model or self._has_model_serializer
        self.optional_names = [field.name for field in self.fields if not (field.required or has_own_data)]
        self._raw_input_fields = [field for field in self.fields if field.needs_raw_input]
        # Only Pydantic's validator gives these fields their final types.
        self._unrestorable_fields = self.fields if model.model_config.get("use_enum_values") else self._raw_input_fields
        self._restorable_names = [field.name for field in self.fields if field not in self._unrestorable_fields]
        # Raw input may contain nested models, whose keys may be field names or aliases.
        self._validates_by_alias = bool(self._raw_input_fields)

    def read_fields(self) -> list[ModelField]:
        read_model_field = partial(
            read_field,
            self._model,
            engine=self.engine,
            model_needs_raw_input=self._needs_raw_input,
            has_model_serializer=self._has_model_serializer,
        )
        names = [name for name in self._model.model_fields if name not in self._excluded_fields]
        return [convert_at(format_path_segment(name), read_model_field, name) for name in names]

    @property
    def classes(self) -> Collection[type]:
        """The model and its generic origin. `Box(item=1)` is a valid `Box[int]`, although its class is `Box`."""
        return (self._model, *filter(None, [self._model.__pydantic_generic_metadata__["origin"]]))

    def get_field_dialect(self, dialect: Dialect) -> FlyteDialect:
        field_dialect = FlyteDialect.from_dialect(dialect).enter_model()
        return field_dialect.with_enum_values() if self._is_root_model else field_dialect

    def get_keys(self, dialect: Dialect) -> list[str]:
        if self._serializes_by_alias(dialect):
            return super().get_keys(dialect)
        return [field.name for field in self.fields]

    def format_field_path(self, field: Field) -> str:
        return "" if self._is_root_model else super().format_field_path(field)

    def coerce_to_instance(self, value: Any) -> M:
        instance: M = value if type(value) in self.classes else super().coerce_to_instance(value)
        return instance

    def handle_unknown_keys(self, unknown_items: dict[Any, Any], values: dict[str, Any]) -> None:
        unknown_items = {
            key: item for key, item in unknown_items.items() if key not in self._computed_keys and key not in values
        }
        for name, field_info in self._excluded_fields.items():
            if (key := field_info.alias or name) in unknown_items or (key := name) in unknown_items:
                decode = self.get_field_transformer(name, field_info.annotation).from_json
                values[name] = convert_at(format_path_segment(name), decode, unknown_items.pop(key))
        if self._extra_mode is None:
            self.reject_misspelled_keys(unknown_items, values)
        elif self._extra_mode == "forbid":
            self.reject_unknown_keys(unknown_items)
        elif self._extra_mode == "allow":
            values.update(unknown_items)

    def build(self, values: dict[str, Any]) -> M:
        if self.may_change_values and is_restoring():
            return restore_instance(self._build_instance, values, self._restorable_names)
        return self._build_instance(values)

    def _build_instance(self, values: dict[str, Any]) -> M:
        data = values["root"] if self._is_root_model else values
        if self._has_custom_init:
            # A custom __init__ validates again, and accepts the fields only by their aliases.
            field_infos = self._model.model_fields
            data = {
                (field_infos[name].alias if name in field_infos else None) or name: item
                for name, item in values.items()
            }
        return self._validate_model(data)

    def make_all_fields_builder(self) -> Callable[[dict[str, Any]], M]:
        are_fields_validated = not any(field.needs_raw_input or field.has_mistyped_default for field in self.fields)
        return (are_fields_validated and make_direct_builder(self._model)) or self.build

    def build_encoder(self, dialect: Dialect) -> Convert:
        encode_fields = super().build_encoder(dialect)
        dumped_names = {field.name for field in self.fields if field.is_dumped_by_pydantic}
        dumped_names.update(self._model.model_computed_fields)
        if not (
            dumped_names
            or self._excluded_fields
            or self._is_root_model
            or self._has_model_serializer
            or self._extra_mode == "allow"
        ):
            return encode_fields
        dumped_keys = {
            key for key, field in zip(self.get_keys(dialect), self.fields, strict=True) if field.is_dumped_by_pydantic
        }
        encode_extra = self.engine.transformer(Any).encoder(self.get_field_dialect(dialect))

        def encode(value: Any) -> Any:
            if type(value) is not self._model:
                value = self.coerce_to_instance(value)
            data = encode_fields(value)
            if dialect.packed:
                self._validate_excluded_fields(value)
            if self._has_model_serializer or (self._is_root_model and "root" in dumped_names):
                return self._dump_fields(value, dialect, None)
            for key, item in (value.__pydantic_extra__ or {}).items():
                if key in data:
                    raise TypeTransformerFailedError(
                        "this extra item has the same key as a field", format_path_segment(key)
                    )
                data[key] = convert_at(format_path_segment(key), encode_extra, item)
            if self._is_root_model:
                return data["root"]
            if not dumped_names:
                return data
            dumped_data = self._dump_fields(value, dialect, dumped_names)
            return {
                key: item for key, item in data.items() if key in dumped_data or key not in dumped_keys
            } | dumped_data

        return encode

    def build_decoder(self, dialect: Dialect) -> Convert:
        if self._needs_raw_input and not self._is_root_model:
            decode = self._build_raw_input_decoder(dialect)
        else:
            decode = super().build_decoder(dialect)
        has_alias_paths = not self._needs_raw_input and any(field.alias_paths for field in self.fields)
        if not (self._is_root_model or self._raw_input_fields or has_alias_paths):
            return decode

        def normalize_and_decode(data: Any) -> Any:
            if self._is_root_model:
                data = {"root": data}
            elif has_alias_paths and type(data) is dict:
                data = self._resolve_alias_paths(data)
            if not self._raw_input_fields or not self.may_contain_files:
                return decode(data)
            with IdempotentRelocation():
                instance = decode(data)
                instance.__dict__.update(self._relocate_raw_input_fields(instance, instance.model_fields_set))
            return instance

        return normalize_and_decode

    def encoder(self, dialect: Dialect) -> Convert:
        """Return the encoder. Whatever restores an instance has to validate the fields that Pydantic has dumped."""
        encode = super().encoder(dialect)
        if self.optional_names and not dialect.packed:
            encode = unset_fields.wrap_encoder(encode, self.optional_names, self.coerce_to_instance)
        dumped_fields = [field for field in self.fields if field.is_dumped_by_pydantic]
        if not dumped_fields or not self._may_change_any_part:
            return encode
        encode_and_verify = RebuildVerifier(self, dialect, dumped_fields).wrap_encoder(encode)
        if dialect.packed:
            return encode if self.may_change_values else encode_and_verify  # The base class verifies the former.
        return lambda value: (encode_and_verify if is_restoring() else encode)(value)

    def decoder(self, dialect: Dialect) -> Convert:
        decode = super().decoder(dialect)
        if (self.optional_names or self._raw_input_fields) and not dialect.packed:
            decode = unset_fields.wrap_decoder(decode, has_raw_input=bool(self._raw_input_fields))
        if not self._unrestorable_fields or not self._may_change_any_part:
            return decode
        verify_instance = RebuildVerifier(self, dialect, self._unrestorable_fields).verify_instance

        def decode_and_verify(data: Any) -> Any:
            instance = decode(data)
            if is_restoring():
                verify_instance(instance)
            return instance

        return decode_and_verify

    def build_object_schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        if self._has_model_serializer:
            schema: Schema = {}
        elif self._is_root_model:
            schema = self.fields[0].transformer.schema(self.get_field_dialect(dialect), definitions)
        else:
            schema = super().build_object_schema(dialect, definitions)
            for name, field_info in self._model.model_computed_fields.items():
                key = field_info.alias if field_info.alias and self._serializes_by_alias(dialect) else name
                schema["properties"][key] = {"readOnly": True, "default": None}
            if self._extra_mode in ("allow", "forbid"):
                schema["additionalProperties"] = self._extra_mode == "allow"
        description = {"description": inspect.cleandoc(self._model.__doc__)} if self._model.__doc__ else {}
        return schema | {"title": self.name} | description

    @cached_property
    def _may_change_any_part(self) -> bool:
        return any(getattr(part, "may_change_values", False) for part in self.reachable)

    def _serializes_by_alias(self, dialect: Dialect) -> bool:
        return not dialect.packed or bool(self._model.model_config.get("serialize_by_alias"))

    def _build_raw_input_decoder(self, dialect: Dialect) -> Convert:
        """Return a decoder for a model whose validator expects the undecoded data under its original keys."""
        decoder_by_key = {
            key: field.transformer.decoder(self.get_field_dialect(dialect))
            for field in self.fields
            for key in (field.name, *field.aliases)
        }
        # Pydantic does not accept a key that is only a serialization alias.
        name_by_serialization_key = {
            key: field.name
            for key, field in zip(self.get_keys(dialect), self.fields, strict=True)
            if key not in field.aliases[1:]
        }

        def decode(data: Any) -> M:
            if type(data) is dict:
                data = {
                    name_by_serialization_key.get(key, key): decoder_by_key[key](item)
                    if key in decoder_by_key
                    else item
                    for key, item in data.items()
                    if key not in self._computed_keys
                }
            return self._validate_model(data)

        return decode

    def _validate_model(self, data: Any) -> M:
        try:
            instance: M = self._validate_python(data, by_name=True, by_alias=self._validates_by_alias)
        except Exception as error:
            raise wrap_pydantic_error(error, self.name) from error
        return instance

    def _dump_fields(self, value: M, dialect: Dialect, names: set[str] | None) -> Any:
        """Serialize the fields `names` with Pydantic, or the whole model if `names` is None."""
        if self.may_contain_files:
            relocated_values = self._relocate_raw_input_fields(value, vars(value) if names is None else names)
            value = value.model_copy(update=relocated_values)
        return dump_losslessly(
            self._model.model_dump,
            value,
            self.name,
            include=names,
            by_alias=self._serializes_by_alias(dialect),
            round_trip=not self._computed_keys,
        )

    def _relocate_raw_input_fields(self, instance: M, names: Collection[str]) -> dict[str, Any]:
        """Return the values of the fields in `names` that Pydantic converts, with their files relocated."""
        relocate_files = partial(relocate_nested_files, storage=self.engine.storage)
        return {
            field.name: convert_at(self.format_field_path(field), relocate_files, getattr(instance, field.name))
            for field in self._raw_input_fields
            if field.name in names and field.transformer.may_contain_files
        }

    def _validate_excluded_fields(self, value: M) -> None:
        for name, field_info in self._excluded_fields.items():
            default = field_info.get_default(call_default_factory=True, validated_data=vars(value))
            if default is PydanticUndefined or getattr(value, name) != default:
                raise TypeTransformerFailedError(
                    "the field has exclude=True, so a literal would lose its value", format_path_segment(name)
                )

    def _resolve_alias_paths(self, data: dict[Any, Any]) -> dict[Any, Any]:
        """Return `data` with each item that an `AliasPath` selects moved to the name of its field."""
        resolved_items, consumed_keys = {}, set()
        for field in self.fields:
            for alias_path in reversed(field.alias_paths):
                if (item := alias_path.search_dict_for_path(data)) is not PydanticUndefined:
                    resolved_items[field.name] = item
                    consumed_keys.add(alias_path.path[0])
        return {key: item for key, item in data.items() if key not in consumed_keys - self.known_keys} | resolved_items
