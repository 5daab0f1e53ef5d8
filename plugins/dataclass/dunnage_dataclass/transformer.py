"""Convert dataclasses in mashumaro's format and with its options, but validate every field."""

import base64
import dataclasses
import inspect
import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from dunnage import TypeEngine, TypeTransformer
from dunnage.errors import NoTransformerError, TypeTransformerFailedError
from dunnage.types import Convert, Dialect, call_user_code, convert_at, format_path_segment, is_restoring
from dunnage.types.hints import get_base_type, walk
from dunnage.types.literals import LiteralValue
from dunnage_dataclass.settings import SerializationSettings, validate_discriminators
from dunnage_records import NO_DEFAULT, Field, RecordTransformer
lazy from dunnage_dataclass.dataclasses_json_adapter import DataclassesJsonTransformer
lazy from dunnage_dataclass.mashumaro_adapter import MashumaroTransformer
lazy from dunnage_records import restore_instance

_CONVERSION_OPTIONS = ("serialize", "deserialize", "serialization_strategy")


class DataclassTransformer[T](RecordTransformer[T]):
    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        cls = get_base_type(python_type)
        self._settings = SerializationSettings(cls)
        self._has_json_mixin = any(base.__name__ == "DataClassJSONMixin" for base in cls.__mro__)
        self._dataclass_fields = [
            field for field in dataclasses.fields(cls) if field.metadata.get("serialize") != "omit"
        ]
        super().__init__(python_type, engine)
        if len(set(keys := self.get_keys(Dialect()))) < len(keys):
            raise TypeTransformerFailedError(f"two fields of {self.name} have the same key: {', '.join(keys)}")

        parameters = inspect.signature(cls).parameters
        field_names = [field.name for field in self.fields]
        self._non_init_field_names = [name for name in field_names if name not in parameters]
        # A required InitVar is not stored, so __init__ cannot be called again. The fields already reflect its effect.
        self._bypasses_init = any(
            name not in field_names and parameter.default is parameter.empty for name, parameter in parameters.items()
        )
        has_generated_init = getattr(getattr(cls.__init__, "__code__", None), "co_filename", "") == "<string>"
        self.may_change_values = not self._bypasses_init and (hasattr(cls, "__post_init__") or not has_generated_init)
        self.accepts_positional_arguments = (
            not self.may_change_values
            and list(parameters) == field_names
            and all(parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in parameters.values())
        )

    def read_fields(self) -> list[Field]:
        return [
            Field(
                field.name,
                convert_at(
                    format_path_segment(field.name), partial(self._select_transformer, field), self.hints[field.name]
                ),
                required=field.init and not _has_default(field),
                default=NO_DEFAULT if field.default is dataclasses.MISSING else field.default,
                aliases=(*self._get_dataclasses_json_aliases(field), *self._get_mashumaro_aliases(field)),
            )
            for field in self._dataclass_fields
        ]

    def build(self, values: dict[str, Any]) -> T:
        if self.may_change_values and is_restoring():
            return restore_instance(self._build_instance, values, list(values))
        return self._build_instance(values)

    def _build_instance(self, values: dict[str, Any]) -> T:
        if self._bypasses_init:
            instance: T = object.__new__(self.cls)
            defaults = {
                field.name: _make_default(field) for field in self._dataclass_fields if field.name not in values
            }
            attributes = defaults | values
        else:
            attributes = {name: values.pop(name) for name in self._non_init_field_names if name in values}
            instance = self.cls(**values)
        for name, value in attributes.items():
            object.__setattr__(instance, name, value)
        return instance

    def get_keys(self, dialect: Dialect) -> list[str]:
        """Return each field's key. A literal has no dataclasses-json aliases, which the Flyte SDK does not support."""
        serializes_by_alias = self._settings.mashumaro_options.get("serialize_by_alias", True)
        keys = []
        for field in self._dataclass_fields:
            aliases = [] if dialect.packed else self._get_dataclasses_json_aliases(field)
            if serializes_by_alias:
                aliases += self._get_mashumaro_aliases(field)
            keys.append(aliases[0] if aliases else field.name)
        return keys

    def discriminators(self) -> Mapping[str, tuple[str, ...]]:
        return {**self._settings.discriminator_tags, **super().discriminators()}

    def handle_unknown_keys(self, unknown_items: dict[Any, Any], values: dict[str, Any]) -> None:
        if self._settings.forbids_extra_keys is None:
            super().handle_unknown_keys(unknown_items, values)
        elif self._settings.forbids_extra_keys:
            self.reject_unknown_keys(unknown_items)

    def build_encoder(self, dialect: Dialect) -> Convert:
        encode = super().build_encoder(dialect)
        omission_rules = [
            (key, field.name, should_omit)
            for key, field in zip(self.get_keys(dialect), self._dataclass_fields, strict=True)
            for should_omit in self._make_omission_predicates(field, dialect)
        ]
        sorts_keys = self._settings.mashumaro_options.get("sort_keys")
        pre_hook, post_hook = self._get_hook("__pre_serialize__"), self._get_hook("__post_serialize__")
        if not (omission_rules or sorts_keys or pre_hook or post_hook):
            return encode

        def encode_with_settings(value: Any) -> Any:
            value = value if type(value) is self.cls else self.coerce_to_instance(value)
            value = call_user_code(pre_hook, value, self.name) if pre_hook else value
            data = dict(sorted(encode(value).items())) if sorts_keys else encode(value)
            for key, field_name, should_omit in omission_rules:
                if call_user_code(should_omit, getattr(value, field_name), self.name):
                    data.pop(key, None)
            return call_user_code(partial(post_hook, value), data, self.name) if post_hook else data

        return encode_with_settings

    def build_decoder(self, dialect: Dialect) -> Convert:
        decode = super().build_decoder(dialect)
        pre_hook, post_hook = self._get_hook("__pre_deserialize__"), self._get_hook("__post_deserialize__")
        if not pre_hook and not post_hook:
            return decode

        def decode_with_hooks(data: Any) -> Any:
            value = decode(call_user_code(pre_hook, data, self.name) if pre_hook else data)
            return call_user_code(post_hook, value, self.name) if post_hook else value

        return decode_with_hooks

    def to_literal(self, value: T) -> LiteralValue:
        if not self._has_json_mixin:
            return super().to_literal(value)
        # The SDK serializes a DataClassJSONMixin to JSON first, so its keys are strings and its bytes are base64.
        text = json.dumps(
            self.encoder(self.payload_dialect)(value), default=lambda content: base64.encodebytes(content).decode()
        )
        return self.engine.packer.pack(json.loads(text))

    def _get_hook(self, name: str) -> Callable[..., Any] | None:
        """Return the mashumaro hook `name` if the class overrides it. mashumaro's mixins define each hook as a stub."""
        hook = getattr(self.cls, name, None)
        return None if hook is None or hook.__module__.startswith("mashumaro.") else hook

    def _get_mashumaro_aliases(self, field: dataclasses.Field[Any]) -> list[str]:
        annotated_metadata = getattr(self.hints[field.name], "__metadata__", ())
        declarations = [
            field.metadata.get("alias"),
            *(metadata.name for metadata in annotated_metadata if type(metadata).__name__ == "Alias"),
            self._settings.mashumaro_options.get("aliases", {}).get(field.name),
        ]
        return [
            alias
            for declaration in filter(None, declarations)
            for alias in ([declaration] if isinstance(declaration, str) else declaration)
        ]

    def _get_dataclasses_json_aliases(self, field: dataclasses.Field[Any]) -> list[str]:
        convert_case = self._settings.get_dataclasses_json_option(field, "letter_case")
        return [convert_case(field.name)] if convert_case else []

    def _make_omission_predicates(self, field: dataclasses.Field[Any], dialect: Dialect) -> list[Convert]:
        """Return predicates that are true of a value to omit. A literal omits only values that decoding restores."""
        options, predicates = self._settings.mashumaro_options, list[Convert]()
        if options.get("omit_none") and (field.default is None or not dialect.packed):
            predicates.append(lambda value: value is None)
        if options.get("omit_default") and _has_default(field):
            default = _make_default(field)
            is_constant = default == _make_default(field)  # A factory such as uuid4 would decode to another value.
            predicates.append(lambda value: is_constant and type(value) is type(default) and value == default)
        if (exclude := self._settings.get_dataclasses_json_option(field, "exclude")) and not dialect.packed:
            predicates.append(exclude)
        return predicates

    def _select_transformer(self, field: dataclasses.Field[Any], hint: Any) -> TypeTransformer[Any]:
        validate_discriminators(hint)
        encode, decode = (self._settings.get_dataclasses_json_option(field, name) for name in ("encoder", "decoder"))
        if encode or decode:
            return DataclassesJsonTransformer(hint, self.engine, encode, decode)
        options = {name: field.metadata[name] for name in _CONVERSION_OPTIONS if field.metadata.get(name) is not None}
        strategies = self._settings.mashumaro_options.get("serialization_strategy", {})
        has_custom_conversion = options or any(
            strategy_type in (part, get_base_type(part)) for part in walk(hint) for strategy_type in strategies
        )
        lookup_error = None
        if not has_custom_conversion:
            try:
                return self.engine.transformer(hint)
            except NoTransformerError as error:
                lookup_error = error
        try:
            return MashumaroTransformer(
                hint, self.engine, options, strategies, verifies_round_trip=not has_custom_conversion
            )
        except NoTransformerError as error:
            raise lookup_error or error from None


def _has_default(field: dataclasses.Field[Any]) -> bool:
    return field.default is not dataclasses.MISSING or field.default_factory is not dataclasses.MISSING


def _make_default(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    if field.default is dataclasses.MISSING:
        raise ValueError(f"{field.name} is missing")
    return field.default
