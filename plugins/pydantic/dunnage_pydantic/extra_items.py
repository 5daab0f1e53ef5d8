"""Reject a type whose Pydantic validator would drop a TypedDict's extra items, as it does those of a generic base."""

from collections.abc import Iterator
from typing import Any

from dunnage.errors import TypeTransformerFailedError
from dunnage_records import has_extra_items


def find_truncated_typed_dict(core_schema: Any) -> type | None:
    """Return a TypedDict in `core_schema` that has extra items, which the schema does not allow."""
    for schema in _iter_typed_dict_schemas(core_schema):
        cls: type | None = schema.get("cls")
        if cls and schema.get("extra_behavior") != "allow" and has_extra_items(cls):
            return cls
    return None


def reject_dropped_extra_items(core_schema: Any) -> None:
    if cls := find_truncated_typed_dict(core_schema):
        raise TypeTransformerFailedError(
            f"Pydantic would drop the extra items that {cls.__name__} inherits. "
            f"Repeat extra_items= in the definition of {cls.__name__}."
        )


def _iter_typed_dict_schemas(core_schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(core_schema, dict):
        if core_schema.get("type") == "typed-dict":
            yield core_schema
        core_schema = list(core_schema.values())
    if isinstance(core_schema, list | tuple):
        for child in core_schema:
            yield from _iter_typed_dict_schemas(child)
