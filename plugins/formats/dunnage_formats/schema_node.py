"""Parse unquoted text by its declared type. In a table or in YAML, `007` may be a string or a number."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import NoneType
from typing import Any

from dunnage import TypeEngine
from dunnage.errors import TypeTransformerFailedError
from dunnage.types import Schema, parse_json

_CLASS_BY_JSON_TYPE: dict[str, type] = {"integer": int, "number": float, "boolean": bool}
_JSON_TYPE_BY_CLASS = {int: "integer", float: "number", bool: "boolean", str: "string", NoneType: "null"}
_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[+-]?[0-9]+)?", re.IGNORECASE)
_ANY_INDEX = sentinel("_ANY_INDEX")
_ANY_KEY = sentinel("_ANY_KEY")


class SchemaNode:
    """The values that a JSON schema allows at one path in the data.

    Attributes:
        alternatives: The schemas of which one must match, with unions and references expanded.
        json_types: Their JSON types. "any" means that no type is declared.
        enum_strings: The strings that an enum or a `Literal` allows.
        accepts_any_string: Whether every string is a valid value.
    """

    def __init__(self, schemas: Iterable[Any], root_schema: Schema, engine: TypeEngine) -> None:
        self._root_schema, self._engine = root_schema, engine
        self.alternatives = list(self._expand_schemas(schemas))
        self.json_types = {json_type for schema in self.alternatives for json_type in _get_json_types(schema)} or {
            "any"
        }
        self.enum_strings = {
            choice for schema in self.alternatives for choice in schema.get("enum", ()) if isinstance(choice, str)
        }
        string_schemas = [
            schema for schema in self.alternatives if "string" in _get_json_types(schema) and "enum" not in schema
        ]
        self.accepts_any_string = "any" in self.json_types or any("format" not in schema for schema in string_schemas)
        self._accepts_strings = "any" in self.json_types or bool(string_schemas)
        scalar_classes = [cls for json_type, cls in _CLASS_BY_JSON_TYPE.items() if json_type in self.json_types]
        if self.enum_strings and not scalar_classes:  # An enum member is also decoded from its value.
            scalar_classes = [int, float]
        self._parsers = [engine.transformer(cls).from_text for cls in scalar_classes]
        self._children: dict[object, SchemaNode] = {}

    def parse_scalar(self, text: str) -> Any:
        """Return the JSON data for `text`. Invalid text is returned unchanged, for the transformer to reject."""
        if text in self.enum_strings:
            return text
        if self._accepts_strings:
            # If a string is valid, only a number or a boolean in JSON syntax is parsed as another type.
            if (self._parsers or "any" in self.json_types) and _JSON_SCALAR.fullmatch(text):
                data = parse_json(text.lower(), all_digits=False)
                json_type = "number" if isinstance(data, float) else _JSON_TYPE_BY_CLASS[type(data)]
                if not self.json_types.isdisjoint(
                    {"any", json_type, "number" if json_type == "integer" else json_type}
                ):
                    return data
            return text
        for parse in self._parsers:
            with suppress(TypeTransformerFailedError):
                return parse(text)
        return text

    def get_child(self, key: str | int) -> SchemaNode:
        """Return the node for a key of an object, or for an index of an array."""
        is_declared = any(
            key in schema.get("properties", ()) if isinstance(key, str) else key < len(schema.get("prefixItems", ()))
            for schema in self.alternatives
        )
        cache_key = key if is_declared else _ANY_INDEX if isinstance(key, int) else _ANY_KEY
        if cache_key not in self._children:
            child_schemas = [_get_child_schema(schema, key) for schema in self.alternatives]
            self._children[cache_key] = SchemaNode(child_schemas, self._root_schema, self._engine)
        return self._children[cache_key]

    def _expand_schemas(self, schemas: Iterable[Any]) -> Iterator[Schema]:
        for schema in schemas:
            if not isinstance(schema, dict):  # As in `additionalProperties: false`.
                continue
            if "$ref" in schema:
                name = schema["$ref"].rpartition("/")[2]
                yield from self._expand_schemas([self._root_schema.get("$defs", {}).get(name)])
            elif members := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
                yield from self._expand_schemas(members)
            else:
                yield {"enum": [schema["const"]]} if "const" in schema else schema


def _get_json_types(schema: Schema) -> list[str]:
    if "enum" in schema:
        return [_JSON_TYPE_BY_CLASS.get(type(choice), "array") for choice in schema["enum"]]
    json_type = schema.get("type", "any")
    return json_type if isinstance(json_type, list) else [json_type]


def _get_child_schema(schema: Schema, key: str | int) -> Any:
    if isinstance(key, str):
        return schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    return schema["prefixItems"][key] if key < len(schema.get("prefixItems", ())) else schema.get("items")
