"""Classify Pydantic's `Annotated` metadata and config options by their effect."""

from collections.abc import Iterator
from typing import Any

import pydantic
from pydantic.fields import FieldInfo

RAW_INPUT_VALIDATORS = (pydantic.BeforeValidator, pydantic.PlainValidator, pydantic.WrapValidator)
SERIALIZERS = (pydantic.PlainSerializer, pydantic.WrapSerializer)
SERIALIZATION_OPTIONS = (
    *("json_encoders", "ser_json_bytes", "ser_json_inf_nan", "ser_json_temporal", "ser_json_timedelta"),
    *("val_json_bytes", "val_temporal_unit"),
)
_COERCION_OPTIONS = ("strict", "coerce_numbers_to_str")
_VALUE_VALIDATORS = (pydantic.AfterValidator, pydantic.types.PathType, pydantic.types.UuidVersion)
_TYPE_MATCHING_METADATA = (
    pydantic.Discriminator,
    pydantic.Tag,
    pydantic.Strict,
    pydantic.InstanceOf,
    pydantic.SerializeAsAny,
    pydantic.SkipValidation,
)


def iter_metadata(hint: Any) -> Iterator[Any]:
    """Yield the metadata of an `Annotated` type, with each `Field(...)` expanded into its constraints."""
    for metadata in getattr(hint, "__metadata__", ()):
        if isinstance(metadata, FieldInfo):
            yield from metadata.metadata
            if metadata.description or metadata.examples:
                yield pydantic.Field(description=metadata.description, examples=metadata.examples)
        else:
            yield metadata


def changes_representation(metadata: Any) -> bool:
    """Return whether `metadata` affects how a value is encoded or decoded, and not only validates or describes it."""
    return (
        hasattr(metadata, "__get_pydantic_core_schema__")
        and not isinstance(metadata, _VALUE_VALIDATORS)
        and not controls_type_matching(metadata)
    )


def controls_type_matching(metadata: Any) -> bool:
    """Return whether `metadata` only controls how a value is matched to its type, which transformers do themselves."""
    return (
        type(metadata) in _TYPE_MATCHING_METADATA
        or metadata is pydantic.SkipValidation
        or hasattr(metadata, "union_mode")
    )


def enables_coercion(settings: Any) -> bool:
    """Return whether `settings`, a metadata object or a config dict, lets "3" be decoded as 3, or 3 as "3"."""
    if not isinstance(settings, dict):
        settings = {name: getattr(settings, name, None) for name in _COERCION_OPTIONS}
    return settings.get("strict") is False or bool(settings.get("coerce_numbers_to_str"))


def has_custom_serialization(dataclass: Any) -> bool:
    """Return whether a Pydantic dataclass has aliases, serializers, or validators of the raw input."""
    decorators, config = dataclass.__pydantic_decorators__, dataclass.__pydantic_config__
    validators = (*decorators.field_validators.values(), *decorators.model_validators.values())
    return bool(
        decorators.field_serializers
        or decorators.model_serializers
        or decorators.computed_fields
        or any(validator.info.mode != "after" for validator in validators)
        or any(option in config for option in (*SERIALIZATION_OPTIONS, "alias_generator"))
        or enables_coercion(config)
        or any(
            field_info.validation_alias
            or field_info.serialization_alias
            or field_info.exclude
            or any(map(enables_coercion, field_info.metadata))
            for field_info in dataclass.__pydantic_fields__.values()
        )
    )
