"""Delegate a type to Pydantic's `TypeAdapter`, and repair or reject the values that it would silently lose."""

import math
import re
from collections.abc import Callable
from typing import Any

import pydantic
from pydantic import TypeAdapter, ValidationError

from dunnage import TypeEngine, TypeTransformer
from dunnage.errors import NoTransformerError, TypeTransformerFailedError
from dunnage.types import (
    ContainerForm,
    Schema,
    format_path_segment,
    format_value,
    make_mismatch_error,
    make_unwrapped_transformer,
    wrap_user_error,
)
from dunnage.types.hints import get_base_type, get_type_name, walk
from dunnage.types.literals import LiteralType, LiteralValue
from dunnage_pydantic.extra_items import reject_dropped_extra_items
from dunnage_pydantic.metadata import SERIALIZERS, iter_metadata
from dunnage_records import reject_sidecars, relocate_nested_files

_SECRET_CLASSES = (pydantic.Secret, pydantic.SecretStr, pydantic.SecretBytes)
_SECRET_MESSAGE = (
    "a secret is never written: it would be stored and displayed as plaintext. Use the task's `secrets` option instead."
)


class TypeAdapterTransformer(TypeTransformer[Any]):
    """Converts a type for which Pydantic defines the representation, such as a URL."""

    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        super().__init__(python_type, engine)
        reject_sidecars(python_type)
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(python_type)
            self._schema = self._adapter.json_schema(mode="serialization")
        except pydantic.PydanticUserError as error:
            raise NoTransformerError(
                f"pydantic cannot convert {get_type_name(python_type)}: {error.message}"
            ) from error
        reject_dropped_extra_items(self._adapter.core_schema)
        has_serializer = any(isinstance(metadata, SERIALIZERS) for metadata in iter_metadata(python_type))
        self._is_secret = not has_serializer and any(
            isinstance(cls := get_base_type(part), type) and issubclass(cls, _SECRET_CLASSES)
            for part in walk(python_type)
        )
        self.form = ContainerForm.TEXT if self._schema.get("type") == "string" else ContainerForm.JSON

    def to_json(self, value: Any) -> Any:
        if self._is_secret and value is not None:
            raise TypeTransformerFailedError(_SECRET_MESSAGE)
        value = relocate_nested_files(value, self.engine.storage)
        return dump_losslessly(self._adapter.dump_python, value, self.name, round_trip=True, by_alias=True)

    def from_json(self, data: Any) -> Any:
        try:
            value = self._adapter.validate_python(data, strict=False)
        except Exception as error:
            if self._is_secret:
                raise make_mismatch_error("a secret", type(data)) from None
            raise wrap_pydantic_error(error, self.name) from None
        return relocate_nested_files(value, self.engine.storage)

    def json_schema(self) -> Schema:
        return {} if "$defs" in self._schema else self._schema


class AnnotatedAdapterTransformer(TypeAdapterTransformer):
    """Converts an `Annotated` type whose metadata changes its JSON. Its literals are those of the unannotated type."""

    def get_literal_type(self) -> LiteralType:
        return self._unwrapped_transformer.get_literal_type()

    def to_literal(self, value: Any) -> LiteralValue:
        return self._unwrapped_transformer.to_literal(value)

    def to_python_value(self, literal: LiteralValue) -> Any:
        return self._unwrapped_transformer.to_python_value(literal)

    @property
    def _unwrapped_transformer(self) -> TypeTransformer[Any]:
        return make_unwrapped_transformer(self.python_type, self.engine)


def wrap_pydantic_error(error: Exception, type_name: str) -> Exception:
    """Return the Dunnage error for an exception from Pydantic or from a validator that it called."""
    if not isinstance(error, ValidationError):
        return wrap_user_error(error, type_name)
    details = error.errors(include_url=False)[0]
    suffix = "" if details["type"] == "missing" else f", got {format_value(details['input'])}"
    return TypeTransformerFailedError(f"{details['msg']}{suffix}", "".join(map(format_path_segment, details["loc"])))


def dump_losslessly(dump: Callable[..., Any], value: Any, type_name: str, **options: Any) -> Any:
    """Return the JSON data from the Pydantic serializer `dump`. Raise if it replaced a secret with asterisks."""
    try:
        data = dump(value, mode="json", warnings="error", **options)
    except Exception as error:
        raise wrap_pydantic_error(error, type_name) from error
    data_repr = repr(data)
    if "*" * 10 in data_repr and "Secret" in repr(value):
        raise TypeTransformerFailedError(_SECRET_MESSAGE)
    if "None" in data_repr and re.search(r"\b(nan|inf)\b", repr(value)):
        return _restore_non_finite_floats(data, dump(value, mode="python", warnings=False, **options))
    return data


def _restore_non_finite_floats(json_data: Any, python_data: Any) -> Any:
    """Return `json_data` with each NaN and infinity of `python_data`, which Pydantic's JSON mode turns into None."""
    if isinstance(json_data, dict) and isinstance(python_data, dict | frozendict):
        values = map(_restore_non_finite_floats, json_data.values(), python_data.values(), strict=False)
        return dict(zip(json_data, values, strict=True))
    if isinstance(json_data, list) and isinstance(python_data, list | tuple):
        return list(map(_restore_non_finite_floats, json_data, python_data, strict=False))
    is_lost = json_data is None and isinstance(python_data, float) and not math.isfinite(python_data)
    return python_data if is_lost else json_data
