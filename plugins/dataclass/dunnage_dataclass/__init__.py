"""Dataclasses as Dunnage inputs and outputs."""

from typing import Any, get_origin

from dunnage import Offer, hookimpl
from dunnage.plugins import Priority


def _is_dataclass(hint: Any) -> bool:
    cls = get_origin(hint) or hint
    return isinstance(cls, type) and hasattr(cls, "__dataclass_fields__")


def _is_serializable_type(hint: Any) -> bool:
    ancestors = getattr(get_origin(hint) or hint, "__mro__", ())
    return any(cls.__module__ == "mashumaro.types" and cls.__name__.endswith("SerializableType") for cls in ancestors)


def _has_class_schema(literal_type: Any) -> bool:
    return not {"properties", "$ref"}.isdisjoint(literal_type.metadata or ())


@hookimpl
def dunnage_transformers() -> list[Offer]:
    return [
        Offer(_is_dataclass, "dunnage_dataclass.transformer:DataclassTransformer", Priority.STRUCTURE),
        Offer(_is_serializable_type, "dunnage_dataclass.mashumaro_adapter:MashumaroTransformer", Priority.FAMILY),
    ]


@hookimpl
def dunnage_type_guessers() -> list[Offer]:
    return [Offer(_has_class_schema, "dunnage_dataclass.guessing:guess_dataclass", Priority.STRUCTURE)]
