"""Construct a model instance without Pydantic's validator, if that would only repeat Dunnage's validation.

The model's core schema decides. A schema type or key that is not listed here requires the validator.
"""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import SchemaValidator

from dunnage_records import make_inline_converter

_MODEL_SLOTS = ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
_SCALAR_SCHEMA_TYPES = ("none", "bool", "int", "float", "str", "literal")
_ALLOWED_SCHEMA_TYPES = {
    *_SCALAR_SCHEMA_TYPES,
    *("nullable", "list", "dict", "union", "default", "model", "model-fields", "model-field"),
}
_ALLOWED_SCHEMA_KEYS = {
    *("type", "ref", "metadata", "cls", "model_name", "computed_fields", "expected", "frozen"),
    *("default", "default_factory", "default_factory_takes_data", "validation_alias", "serialization_alias"),
}
_ALLOWED_CONFIG_KEYS = {"title"}


def make_direct_builder[M: BaseModel](model: type[M]) -> Callable[[dict[str, Any]], M] | None:
    """Return a function from the validated values of all fields to an instance, or None if the validator must run."""
    has_pydantic_plugin = type(model.__pydantic_validator__) is not SchemaValidator
    if (
        has_pydantic_plugin
        or tuple(BaseModel.__slots__) != _MODEL_SLOTS
        or not _can_skip_validation(model.__pydantic_core_schema__)
    ):
        return None
    set_dict, set_fields_set, set_extra, set_private = (vars(BaseModel)[slot].__set__ for slot in _MODEL_SLOTS)
    template = """
        instance = {new}({model})
        {set_dict}(instance, {value})
        {set_fields_set}(instance, {copy_field_names}())
        {set_extra}(instance, None)
        {set_private}(instance, None)
        {value} = instance
    """
    return make_inline_converter(
        template,
        new=model.__new__,
        model=model,
        copy_field_names=set(model.model_fields).copy,
        set_dict=set_dict,
        set_fields_set=set_fields_set,
        set_extra=set_extra,
        set_private=set_private,
    )


def _can_skip_validation(schema: Mapping[str, Any]) -> bool:
    return schema["type"] in _ALLOWED_SCHEMA_TYPES and all(
        _is_allowed_item(key, value) for key, value in schema.items()
    )


def _is_allowed_item(key: str, value: Any) -> bool:
    match key:
        case "schema" | "items_schema" | "keys_schema" | "values_schema":
            return _can_skip_validation(value)
        case "fields":
            return all(map(_can_skip_validation, value.values()))
        case "choices":  # For a list or a dict, Pydantic could select another member of the union.
            return all(
                type(choice) is dict
                and choice["type"] in (*_SCALAR_SCHEMA_TYPES, "model")
                and _can_skip_validation(choice)
                for choice in value
            )
        case "config":
            return _ALLOWED_CONFIG_KEYS.issuperset(value)
        case "custom_init" | "root_model":
            return not value
    return key in _ALLOWED_SCHEMA_KEYS
