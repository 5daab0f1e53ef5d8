"""Decide, for each field of a model, which conversions Dunnage performs and which it delegates to Pydantic."""

import enum
from dataclasses import dataclass
from typing import Annotated, Any, get_origin

import pydantic
from pydantic import AliasChoices, AliasPath, BaseModel

from dunnage import TypeEngine, TypeTransformer
from dunnage.errors import NoTransformerError, TypeTransformerFailedError
from dunnage.types import ContainerForm, Convert, Definitions, Dialect, Relocation, Schema
from dunnage.types.hints import get_base_type, is_alias, rewrite, unwrap
from dunnage_pydantic.constraints import WrappingTransformer
from dunnage_pydantic.enums import MemberOrValueTransformer, get_enum_members, mark_enums_encoded_by_value
from dunnage_pydantic.metadata import (
    RAW_INPUT_VALIDATORS,
    SERIALIZATION_OPTIONS,
    changes_representation,
    controls_type_matching,
    enables_coercion,
    iter_metadata,
)
from dunnage_pydantic.type_adapter import TypeAdapterTransformer
from dunnage_records import NO_DEFAULT, Field, reject_sidecars


@dataclass(frozen=True)
class ModelField(Field):
    """A field of a Pydantic model.

    Attributes:
        needs_raw_input: Pydantic receives the field's data undecoded, for a validator or for coercion.
        is_dumped_by_pydantic: Pydantic's serializer encodes the field.
        has_function: Its metadata includes a validator or a serializer function.
        alias_paths: The paths into nested data at which the field may be found.
    """

    needs_raw_input: bool = False
    is_dumped_by_pydantic: bool = False
    has_function: bool = False
    alias_paths: tuple[AliasPath, ...] = ()

    @property
    def is_encoded_by_transformer(self) -> bool:
        return not self.is_dumped_by_pydantic


def read_field(
    model: type[BaseModel], name: str, engine: TypeEngine, *, model_needs_raw_input: bool, has_model_serializer: bool
) -> ModelField:
    """Return the field `name` of `model`. The flags describe the validators and serializers of the whole model."""
    field_info, decorators, config = model.model_fields[name], model.__pydantic_decorators__, model.model_config
    all_metadata: list[Any] = []
    hint = _strip_functions(
        Annotated[field_info.annotation, field_info], all_metadata, bool(config.get("use_enum_values"))
    )
    has_serialization_options = any(option in config for option in SERIALIZATION_OPTIONS)
    is_dumped_by_pydantic = (
        has_model_serializer
        or has_serialization_options
        or bool(field_info.exclude_if)
        or any({name, "*"} & set(serializer.info.fields) for serializer in decorators.field_serializers.values())
        or any(
            changes_representation(metadata) and not isinstance(metadata, RAW_INPUT_VALIDATORS)
            for metadata in all_metadata
        )
    )
    validators: list[Any] = [*decorators.field_validators.values(), *decorators.validators.values()]
    has_strict_metadata = any(isinstance(metadata, pydantic.Strict) and metadata.strict for metadata in all_metadata)
    needs_raw_input = (
        model_needs_raw_input
        or is_dumped_by_pydantic
        or any(isinstance(metadata, RAW_INPUT_VALIDATORS) for metadata in all_metadata)
        or (any(map(enables_coercion, (config, *all_metadata))) and not has_strict_metadata)
        or any({name, "*"} & set(validator.info.fields) and validator.info.mode != "after" for validator in validators)
    )
    if is_dumped_by_pydantic:
        reject_sidecars(hint)
    transformer = _select_transformer(mark_enums_encoded_by_value(hint, model, name), engine, is_dumped_by_pydantic)
    if needs_raw_input:
        transformer = _RawInputTransformer(
            transformer,
            is_dumped_by_pydantic=is_dumped_by_pydantic,
            has_serializer=is_dumped_by_pydantic and not has_serialization_options,
            is_strict=bool(config.get("strict") or has_strict_metadata),
        )

    validation_alias = field_info.validation_alias
    aliases = validation_alias.choices if isinstance(validation_alias, AliasChoices) else [validation_alias]
    return ModelField(
        name,
        transformer,
        required=field_info.is_required(),
        default=NO_DEFAULT if field_info.is_required() or field_info.default_factory else field_info.default,
        aliases=(field_info.serialization_alias or name, *(alias for alias in aliases if isinstance(alias, str))),
        needs_raw_input=needs_raw_input,
        is_dumped_by_pydantic=is_dumped_by_pydantic,
        has_function=any(hasattr(metadata, "func") for metadata in all_metadata),
        alias_paths=tuple(alias for alias in aliases if isinstance(alias, AliasPath)),
    )


def _strip_functions(
    hint: Any, all_metadata: list[Any], uses_enum_values: bool, enclosing_aliases: tuple[Any, ...] = ()
) -> Any:
    """Return `hint` with only its constraints as metadata, because the model alone must run the validators.

    All metadata in `hint`, at any depth, is appended to `all_metadata`.
    """

    def strip_part(part: Any) -> Any:
        if is_alias(part) and (alias := get_base_type(part)) not in enclosing_aliases:
            return _strip_functions(unwrap(part), all_metadata, uses_enum_values, (*enclosing_aliases, alias))
        if uses_enum_values and get_enum_members(part):
            return Annotated[part, MemberOrValueTransformer]
        if get_origin(part) is not Annotated:
            return part
        part_metadata = list(iter_metadata(part))
        all_metadata.extend(part_metadata)
        constraints = list(filter(_is_constraint, part_metadata))
        return Annotated[unwrap(part), *constraints] if constraints else unwrap(part)

    return rewrite(hint, strip_part)


def _is_constraint(metadata: Any) -> bool:
    return not (
        changes_representation(metadata)
        or controls_type_matching(metadata)
        or enables_coercion(metadata)
        or isinstance(metadata, pydantic.AfterValidator | pydantic.types.PathType)
    )


def _select_transformer(hint: Any, engine: TypeEngine, is_dumped_by_pydantic: bool) -> TypeTransformer[Any]:
    try:
        return engine.transformer(hint)
    except NoTransformerError as lookup_error:
        if is_dumped_by_pydantic:
            return engine.transformer(Any)
        try:
            return TypeAdapterTransformer(hint, engine)
        except NoTransformerError:
            raise lookup_error from None


class _RawInputTransformer(WrappingTransformer):
    """Passes a field's data to Pydantic undecoded, unless it contains a type that Pydantic cannot decode."""

    def __init__(
        self, inner: TypeTransformer[Any], *, is_dumped_by_pydantic: bool, has_serializer: bool, is_strict: bool
    ) -> None:
        super().__init__(inner.python_type, inner.engine, inner)
        self._is_dumped_by_pydantic = is_dumped_by_pydantic
        self._has_serializer = has_serializer
        self._is_strict = is_strict

    def build_encoder(self, dialect: Dialect) -> Convert:
        if not self._is_dumped_by_pydantic:
            return self.inner.encoder(dialect)

        def validate_value(value: Any) -> None:
            if not self._has_serializer:
                with Relocation():
                    self.inner.to_json(value)

        return validate_value

    def build_decoder(self, dialect: Dialect) -> Convert:
        decode = self.inner.decoder(dialect)

        def try_decode(data: Any) -> Any:
            try:
                return decode(data)
            except TypeTransformerFailedError:
                return data

        must_decode = self._is_strict or any(map(self._needs_dunnage_decoder, self.inner.reachable))
        return try_decode if must_decode else lambda data: data

    def schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        return {} if self._is_dumped_by_pydantic else super().schema(dialect, definitions)

    def _needs_dunnage_decoder(self, part: TypeTransformer[Any]) -> bool:
        if part.form is ContainerForm.FILE:
            return True
        if self._is_dumped_by_pydantic or part.python_type is Any or isinstance(part, TypeAdapterTransformer):
            return False
        return part.form is ContainerForm.BYTES or isinstance(part.python_type, enum.EnumType) or part.parts is None
