"""The cases in which a model represents an enum member by its value, and not by its name."""

import enum
from collections.abc import Collection
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from dunnage import TypeEngine
from dunnage.types import Convert, Definitions, Dialect, Schema
from dunnage.types.hints import get_type_arguments, unwrap, walk
from dunnage_pydantic.constraints import WrappingTransformer
from dunnage_records import FlyteDialect


def mark_enums_encoded_by_value(hint: Any, model: type[BaseModel], field_name: str) -> Any:
    """Return a field's `hint`, annotated wherever the Flyte SDK does not detect an enum and so encodes its value.

    The SDK looks up each key in the class's annotations. It therefore detects no enum behind a type variable or a
    field alias, and none at all if it cannot evaluate the annotations.
    """
    alias = model.model_fields[field_name].serialization_alias
    if model.model_config.get("serialize_by_alias") and alias not in (None, field_name):
        return Annotated[hint, _EnumValueTransformer]
    declared_hints = _evaluate_annotations(model)
    if declared_hints is None:
        return Annotated[hint, _EnumValueTransformer]
    return _mark_type_variables(hint, declared_hints.get(field_name))


@lru_cache(maxsize=32)  # Evaluation is slow, and this is called for each field of a model.
def _evaluate_annotations(model: type[BaseModel]) -> dict[str, Any] | None:
    try:
        return get_type_hints(model)
    except Exception:
        return None


def _mark_type_variables(hint: Any, declared_hint: Any) -> Any:
    """Return `hint`, annotated at each position where `declared_hint` has a type variable."""
    if not any(isinstance(part, TypeVar) for part in walk(declared_hint)):
        return hint
    if get_origin(hint) is Annotated:
        return Annotated[_mark_type_variables(unwrap(hint), declared_hint), *hint.__metadata__]
    origin = get_origin(declared_hint)
    arguments, declared_arguments = get_type_arguments(hint), get_type_arguments(declared_hint)
    if origin in (list, dict, Union) and len(arguments) == len(declared_arguments):
        return origin[tuple(map(_mark_type_variables, arguments, declared_arguments, strict=True))]
    return Annotated[hint, _EnumValueTransformer]


class _EnumValueTransformer(WrappingTransformer):
    """In a literal, encodes each enum member inside the type as its value."""

    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        super().__init__(python_type, engine, engine.transformer(python_type))
        self.passthrough_classes = self.inner.passthrough_classes

    def build_encoder(self, dialect: Dialect) -> Convert:
        return self.inner.encoder(FlyteDialect.from_dialect(dialect).with_enum_values())

    def build_decoder(self, dialect: Dialect) -> Convert:
        return self.inner.decoder(FlyteDialect.from_dialect(dialect).with_enum_values())

    def schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        return self.inner.schema(FlyteDialect.from_dialect(dialect).with_enum_values(), definitions)


class MemberOrValueTransformer(WrappingTransformer):
    """Accepts an enum member or its value. A model with `use_enum_values` stores the value."""

    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        super().__init__(python_type, engine, engine.transformer(python_type))
        self._members = get_enum_members(python_type)

    @property
    def classes(self) -> Collection[type]:
        return {*self.inner.classes, *(type(member.value) for member in self._members)}

    def preprocess_value(self, value: Any) -> Any:
        return next((member for member in self._members if member.value == value), value)


def get_enum_members(hint: Any) -> list[enum.Enum]:
    """Return the enum members that `hint` allows, if it is an enum or a `Literal`."""
    choices = hint if isinstance(hint, enum.EnumType) else get_args(hint) if get_origin(hint) is Literal else ()
    return [choice for choice in choices if isinstance(choice, enum.Enum)]
