"""Pydantic models as Dunnage inputs and outputs."""

import sys
from typing import Annotated, Any, get_origin

from dunnage import Offer, hookimpl
from dunnage.plugins import Priority
lazy from dunnage_pydantic.extra_items import find_truncated_typed_dict
lazy from dunnage_pydantic.metadata import has_custom_serialization
lazy from dunnage_records import MODEL_TAG


def _is_model(hint: Any) -> bool:
    # No model exists before Pydantic is imported, so this check need not import it.
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and isinstance(hint, type) and issubclass(hint, pydantic.BaseModel)


def _has_pydantic_metadata(hint: Any) -> bool:
    return get_origin(hint) is Annotated and any(
        type(metadata).__module__.startswith(("pydantic", "annotated_types")) or _has_core_schema(metadata)
        for metadata in hint.__metadata__
    )


def _has_core_schema(value: Any) -> bool:
    return hasattr(value, "__get_pydantic_core_schema__")


def _is_pydantic_type(hint: Any) -> bool:
    cls = get_origin(hint) or hint
    return isinstance(cls, type) and _has_core_schema(cls)


def _is_customized_dataclass(hint: Any) -> bool:
    """Return whether `hint` is a Pydantic dataclass with settings that the dataclass plugin would not apply."""
    cls = get_origin(hint) or hint
    if not isinstance(cls, type) or not hasattr(cls, "__dataclass_fields__") or "__pydantic_fields__" not in vars(cls):
        return False
    return has_custom_serialization(cls) or find_truncated_typed_dict(vars(cls)["__pydantic_core_schema__"]) is not None


def _has_model_schema(literal_type: Any) -> bool:
    return bool(literal_type.metadata) and literal_type.tag in (MODEL_TAG, "Typed Tuple", "NamedTuple", "TypedDict")


@hookimpl
def dunnage_transformers() -> list[Offer]:
    return [
        Offer(_is_model, "dunnage_pydantic.transformer:PydanticTransformer", Priority.FAMILY),
        Offer(_has_pydantic_metadata, "dunnage_pydantic.constraints:make_annotated_transformer", Priority.FAMILY),
        Offer(_is_customized_dataclass, "dunnage_pydantic.type_adapter:TypeAdapterTransformer", Priority.FAMILY),
        Offer(_is_pydantic_type, "dunnage_pydantic.type_adapter:TypeAdapterTransformer", Priority.PROTOCOL),
    ]


@hookimpl
def dunnage_type_guessers() -> list[Offer]:
    return [Offer(_has_model_schema, "dunnage_pydantic.guessing:guess_model", Priority.FAMILY)]
