"""Build Python types from JSON schemas. A schema is only data: nothing in it is executed or imported."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from types import GenericAlias, NoneType
from typing import Any, Literal, Union, get_args
from uuid import UUID

from dunnage import DataFrame, Dir, File, TypeEngine
from dunnage.errors import TypeTransformerFailedError
from dunnage.types import Dialect, Schema, format_value
from dunnage.types.hints import get_base_type, walk
from dunnage.types.literals import EnumType, LiteralType
from dunnage_records.compiling import is_safe_identifier
from dunnage_records.fields import NO_DEFAULT

_CLASS_BY_JSON_TYPE = {"null": NoneType, "boolean": bool, "integer": int, "number": float, "string": str}
_CLASS_BY_FORMAT = {
    "date-time": datetime,
    "date": date,
    "time": time,
    "duration": timedelta,
    "time-delta": timedelta,
    "uuid": UUID,
    "decimal": Decimal,
    "path": Path,
    "base64": bytes,
    "binary": bytes,
}
# The class of each storage reference, and the key of its location.
_REFERENCE_BY_TITLE = {"File": (File, "path"), "Dir": (Dir, "path"), "DataFrame": (DataFrame, "uri")}


@dataclass
class GuessedField:
    """One property of a schema, as a field of the class to create.

    Attributes:
        name: A valid attribute name.
        key: The key in the data.
        hint: The field's type.
        default: Its default, if instances can share that.
        default_factory: Creates its default, if that is mutable.
    """

    name: str
    key: str
    hint: Any
    default: Any = NO_DEFAULT
    default_factory: Callable[[], Any] | None = None


class SchemaReader(ABC):
    """Builds a type from one schema. A subclass creates each class in two steps, so that it can be recursive."""

    dialect: Dialect

    def __init__(self, literal_type: LiteralType, engine: TypeEngine) -> None:
        self.engine = engine
        self.root_schema = literal_type.metadata or {}
        self._hint_by_schema_id: dict[int, Any] = {}  # `root_schema` keeps each schema alive, so no id is reused.
        self._defined_classes: list[Any] = []
        self._pending_classes: list[Any] = []
        self._is_recursive = False

    @abstractmethod
    def declare_class(self, name: str) -> Any:
        """Return a forward declaration, by which the fields of a class refer to that class."""

    @abstractmethod
    def define_class(self, declaration: Any, name: str, fields: list[GuessedField], schema: Schema) -> type:
        """Return the complete class for a result of `declare_class`."""

    def is_valid_field_name(self, name: str) -> bool:
        """Return whether a field of the created class can be called `name`."""
        return is_safe_identifier(name) and not name.startswith("__")

    def guess_type(self) -> Any:
        """Return the type of `root_schema`."""
        try:
            # A recursive class appears both at the root and in $defs, and must become a single class.
            root_body = {key: item for key, item in self.root_schema.items() if key != "$defs"}
            definitions = self.root_schema.get("$defs", {}).values()
            return self.read_schema(next((schema for schema in definitions if schema == root_body), self.root_schema))
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise TypeTransformerFailedError(
                f"cannot build a type from the schema {format_value(self.root_schema)}: {error}"
            ) from error

    def read_schema(self, schema: Schema | bool) -> Any:
        """Return the type of a subschema."""
        if isinstance(schema, bool):
            return Any
        if id(schema) not in self._hint_by_schema_id:
            # A recursive alias refers to itself as Any. `read_class` replaces this entry with a declaration.
            self._hint_by_schema_id[id(schema)] = Any
            self._hint_by_schema_id[id(schema)] = self._read_uncached_schema(schema)
        hint = self._hint_by_schema_id[id(schema)]
        self._is_recursive |= hint in self._pending_classes
        return hint

    def read_class(self, schema: Schema) -> Any:
        """Return the class for an object schema with `properties`."""
        name = self.get_class_name(schema)
        declaration = self._hint_by_schema_id[id(schema)] = self.declare_class(name)
        self._pending_classes.append(declaration)
        fields = self.read_fields(schema)
        cls = self.define_class(self._pending_classes.pop(), name, fields, schema)
        self._defined_classes += [declaration, cls]
        return cls

    def get_class_name(self, schema: Schema) -> str:
        """Return the title of `schema`, with `_` for each character that an identifier cannot contain."""
        return re.sub(r"\W", "_", schema.get("title", "Record"), flags=re.ASCII)

    def read_fields(self, schema: Schema) -> list[GuessedField]:
        """Return the fields in the order of `required`, then by name. Protobuf loses the order of `properties`."""
        properties, required_keys = schema["properties"], schema.get("required", [])
        fields = []
        for index, key in enumerate(dict.fromkeys([*required_keys, *sorted(properties)])):
            name = key if self.is_valid_field_name(key) else f"field_{index}_{re.sub(r'[^A-Za-z0-9]', '_', key)}"
            field = GuessedField(name, key, self.read_schema(properties.get(key, True)))
            if key not in required_keys and isinstance(properties[key], dict):
                self._set_default(field, properties[key].get("default", NO_DEFAULT))
            fields.append(field)
        return fields

    def _read_uncached_schema(self, schema: Schema) -> Any:
        if "$ref" in schema:
            if not schema["$ref"].startswith("#/$defs/"):
                raise ValueError(f"$ref {schema['$ref']!r} is outside the schema's $defs")
            return self.read_schema(self.root_schema["$defs"][schema["$ref"].removeprefix("#/$defs/")])
        if "enum" in schema or "const" in schema:
            return self._read_enum(schema)
        if members := schema.get("anyOf") or schema.get("oneOf"):
            return make_union([self.read_schema(member) for member in members])
        if schema.get("format") in _CLASS_BY_FORMAT:
            return _CLASS_BY_FORMAT[schema["format"]]
        json_types = schema.get("type", [])
        if isinstance(json_types, str):
            json_types = [json_types]
        return make_union([self._read_json_type(json_type, schema) for json_type in json_types])

    def _read_json_type(self, json_type: str, schema: Schema) -> Any:
        if json_type == "array":
            return self._read_array(schema)
        return self._read_object(schema) if json_type == "object" else _CLASS_BY_JSON_TYPE[json_type]

    def _read_array(self, schema: Schema) -> Any:
        if "prefixItems" in schema or schema.get("maxItems") == 0:
            return GenericAlias(tuple, tuple(map(self.read_schema, schema.get("prefixItems", ()))))
        item_hint = self.read_schema(schema.get("items", True))
        is_set = (
            schema.get("uniqueItems")
            and all(part not in self._defined_classes for part in walk(item_hint))
            and get_base_type(item_hint) not in (list, set, Any)
        )
        return GenericAlias(set if is_set else list, item_hint)

    def _read_object(self, schema: Schema) -> Any:
        if "properties" not in schema:
            key_schema = schema.get("x-keys") or schema.get("propertyNames")
            if not key_schema and not isinstance(schema.get("additionalProperties"), dict):
                return dict
            key_hint = self.read_schema(key_schema) if key_schema else str
            return GenericAlias(dict, (key_hint, self.read_schema(schema.get("additionalProperties", True))))
        reference_class, location_key = _REFERENCE_BY_TITLE.get(schema.get("title", ""), (None, ""))
        if reference_class and schema["properties"].keys() - {"name"} == {location_key, "format", "hash"}:
            return reference_class
        return self.read_class(schema)

    def _read_enum(self, schema: Schema) -> Any:
        # A protobuf Struct stores every number as a float.
        is_float = schema.get("type") == "number"
        values: tuple[Any, ...] = tuple(
            int(value) if type(value) is float and value.is_integer() and not is_float else value
            for value in (schema["enum"] if "enum" in schema else [schema["const"]])
        )
        if any(isinstance(value, list | dict) for value in values):
            return Any
        is_definition = any(schema is definition for definition in self.root_schema.get("$defs", {}).values())
        if is_definition and all(type(value) is str for value in values):
            return self.engine.guess_python_type(LiteralType(EnumType(values), {"title": schema.get("title")}))
        return Literal[values]

    def _set_default(self, field: GuessedField, default_data: Any) -> None:
        """Set the default of `field`. A schema omits default factories, so a collection defaults to an empty one.

        Any other field that had a default factory becomes required.
        """
        if default_data is NO_DEFAULT or default_data in ([], {}):
            if (cls := get_base_type(field.hint)) in (list, dict, set):
                field.default_factory = cls
                return
        elif default_data is None and NoneType in get_args(field.hint):
            field.default = None
            return
        # The engine must not build a transformer for an incomplete class.
        created_classes = (*self._defined_classes, *self._pending_classes)
        if self._is_recursive and any(part in created_classes for part in walk(field.hint)):
            return
        try:
            default = self.engine.transformer(field.hint).decoder(self.dialect)(default_data)
        except TypeTransformerFailedError:
            return
        if default is not NO_DEFAULT and default.__hash__:
            field.default = default
        elif default is not NO_DEFAULT:
            field.default_factory = lambda: deepcopy(default)


def make_union(hints: list[Any]) -> Any:
    """Return the union of `hints`, or `Any` if there are none."""
    return Union[tuple(hints)] if hints else Any  # noqa: UP007
