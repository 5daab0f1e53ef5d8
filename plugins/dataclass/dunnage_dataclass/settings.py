"""Read the mashumaro and dataclasses-json settings of a dataclass.

Each setting that affects the data is either applied or rejected, never ignored.
"""

import dataclasses
from collections.abc import Callable, Mapping
from types import NoneType
from typing import Any, Literal, get_args, get_origin

lazy from mashumaro.config import BaseConfig

from dunnage.errors import TypeTransformerFailedError
from dunnage.types.hints import get_field_hints, is_union, unwrap, walk

_SUPPORTED_OPTIONS = {
    *("aliases", "dialect", "discriminator", "forbid_extra_keys", "omit_default", "omit_none"),
    *("serialization_strategy", "serialize_by_alias", "sort_keys"),
}
_OPTIONS_WITHOUT_EFFECT_ON_DATA = {
    *("allow_deserialization_not_by_alias", "allow_postponed_evaluation", "code_generation_options", "debug"),
    *("json_schema", "lazy_compilation", "no_copy_collections"),
}
_UNION_HINT = "Declare the union of the classes instead, and give each a Literal field as its tag."


class SerializationSettings:
    """The serialization settings of one dataclass.

    Attributes:
        mashumaro_options: The options that its Config, the Config's bases and its dialect set, by name.
        forbids_extra_keys: Whether an unknown key is rejected, or None if the class does not specify it.
        discriminator_tags: The discriminator field of each base class, with this class's value for it.
    """

    def __init__(self, cls: Any) -> None:
        self._dataclasses_json_config: Mapping[str, Any] = getattr(cls, "dataclass_json_config", None) or {}
        self.mashumaro_options = _read_mashumaro_options(cls)
        self.forbids_extra_keys: bool | None = self.mashumaro_options.get("forbid_extra_keys")
        if undefined := self._dataclasses_json_config.get("undefined"):
            if undefined.name == "INCLUDE":
                raise TypeTransformerFailedError(f"{cls.__name__} sets Undefined.INCLUDE, which is not supported")
            self.forbids_extra_keys = undefined.name == "RAISE"
        self.discriminator_tags: dict[str, tuple[str, ...]] = {}
        for base in cls.__mro__:
            if discriminator := getattr(vars(base).get("Config"), "discriminator", None):
                if base is cls or discriminator.variant_tagger_fn:
                    raise TypeTransformerFailedError(
                        f"{base.__name__} has a discriminator, which selects one of its subclasses. {_UNION_HINT}"
                    )
                if isinstance(tag := getattr(cls, discriminator.field or "", None), str):
                    self.discriminator_tags[discriminator.field] = (tag,)

    def get_dataclasses_json_option(self, field: dataclasses.Field[Any], name: str) -> Callable[[Any], Any] | None:
        """Return the `letter_case`, `encoder`, `decoder` or `exclude` function of `field`, as `name` selects."""
        options = {**self._dataclasses_json_config, **field.metadata.get("dataclasses_json", {})}
        function: Callable[[Any], Any] | None = options.get(name)
        return function


def validate_discriminators(hint: Any) -> None:
    """Raise for a mashumaro `Discriminator` in `hint`, unless each class has the discriminator as a Literal field."""
    for part in walk(hint):
        for metadata in getattr(part, "__metadata__", ()):
            if type(metadata).__name__ == "Discriminator" and type(metadata).__module__.startswith("mashumaro."):
                members = get_args(unwrap(part)) if is_union(unwrap(part)) else (unwrap(part),)
                classes = [member for member in members if member is not NoneType]
                if (
                    metadata.include_subtypes
                    or metadata.variant_tagger_fn
                    or not all(_is_tagged(cls, metadata.field) for cls in classes)
                ):
                    raise TypeTransformerFailedError(f"this Discriminator is not supported. {_UNION_HINT}")


def _is_tagged(cls: Any, field_name: str | None) -> bool:
    return dataclasses.is_dataclass(cls) and (
        field_name is None or get_origin(get_field_hints(cls).get(field_name)) is Literal
    )


def _read_mashumaro_options(cls: Any) -> dict[str, Any]:
    if not isinstance(config := getattr(cls, "Config", None), type):
        return {}
    options = _read_explicit_options(config)
    if dialect := options.get("dialect"):
        strategies = {**options.get("serialization_strategy", {}), **dialect.serialization_strategy}
        options |= _read_explicit_options(dialect) | {"serialization_strategy": strategies}
    for name in sorted(options.keys() - _SUPPORTED_OPTIONS - _OPTIONS_WITHOUT_EFFECT_ON_DATA):
        if hasattr(BaseConfig, name) and options[name]:
            raise TypeTransformerFailedError(f"{cls.__name__} sets mashumaro's {name}, which is not supported")
    return options


def _read_explicit_options(config: type) -> dict[str, Any]:
    """Return the options that `config` and its bases set. mashumaro's base classes contain only defaults."""
    user_classes = [base for base in reversed(config.__mro__[:-1]) if not base.__module__.startswith("mashumaro.")]
    return {name: getattr(config, name) for base in user_classes for name in vars(base) if not name.startswith("_")}
