"""Build dataclasses from JSON schemas."""

import dataclasses
from typing import Any, NotRequired, TypedDict

from dunnage import TypeEngine
from dunnage.types import Schema, make_packed_type
from dunnage.types.literals import LiteralType
from dunnage_records import DATACLASS_TAG, MODEL_TAG, NO_DEFAULT, PACKED_DATACLASS, GuessedField, SchemaReader

_make_typed_dict: Any = TypedDict


def guess_dataclass(literal_type: LiteralType, engine: TypeEngine) -> Any:
    return _DataclassReader(literal_type, engine).guess_type()


class _DataclassReader(SchemaReader):
    dialect = PACKED_DATACLASS

    def __init__(self, literal_type: LiteralType, engine: TypeEngine) -> None:
        super().__init__(literal_type, engine)
        self._may_contain_models = literal_type.tag == DATACLASS_TAG

    def read_class(self, schema: Schema) -> Any:
        if schema is self.root_schema:
            return super().read_class(schema)
        additional_properties = schema.get("additionalProperties")
        if isinstance(additional_properties, dict):
            return self._read_typed_dict(schema)
        # Only a dataclass's schema is closed. A model encodes some types differently, so it must be rebuilt as a model.
        if self._may_contain_models and additional_properties is not False:
            model_schema = schema | {"$defs": self.root_schema.get("$defs", {})}
            return self.engine.guess_python_type(make_packed_type(model_schema, MODEL_TAG))
        return super().read_class(schema)

    def is_valid_field_name(self, name: str) -> bool:
        return super().is_valid_field_name(name) and name not in ("Config", "mro")

    def declare_class(self, name: str) -> type:
        return type(name, (), {"__module__": __name__})

    def define_class(self, declaration: Any, name: str, fields: list[GuessedField], schema: Schema) -> type:
        fields = sorted(fields, key=lambda field: field.default is not NO_DEFAULT or field.default_factory is not None)
        declaration.__annotations__ = {field.name: field.hint for field in fields}
        declaration.__doc__ = schema.get("description")
        for field in fields:
            options: dict[str, Any] = {"metadata": {"alias": field.key} if field.key != field.name else None}
            if field.default_factory:
                options["default_factory"] = field.default_factory
            elif field.default is not NO_DEFAULT:
                options["default"] = field.default
            setattr(declaration, field.name, dataclasses.field(**options))
        cls: type = dataclasses.dataclass(declaration)
        return cls

    def _read_typed_dict(self, schema: Schema) -> Any:
        """Return a TypedDict for a schema with typed extra items, which a dataclass cannot store."""
        required_keys = schema.get("required", ())
        hints = {
            field.key: field.hint if field.key in required_keys else NotRequired[field.hint]
            for field in self.read_fields(schema)
        }
        extra_item_hint = self.read_schema(schema["additionalProperties"])
        return _make_typed_dict(self.get_class_name(schema), hints, extra_items=extra_item_hint)
