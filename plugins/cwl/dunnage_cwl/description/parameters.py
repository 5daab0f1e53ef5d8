"""Normalize the parameters of a valid tree, and their types."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urldefrag

from ruamel.yaml.comments import CommentedMap

from dunnage.errors import suggest_name
from dunnage_cwl.description.documents import join_url, make_field_error, to_plain_data
from dunnage_cwl.description.model import CwlType, Json, to_list

_PRIMITIVE_TYPES = ("null", "boolean", "int", "long", "float", "double", "string", "File", "Directory", "Any")
_STREAM_TYPES = ("stdin", "stdout", "stderr")
_COPIED_FIELDS = ("label", "doc", "default", "format", "loadContents", "loadListing", "inputBinding", "outputBinding")


def iterate_objects(parent: Any, field: str, key_field: str, value_field: str = "") -> Iterator[Any]:
    """Yield the objects of a field that is either a list of them, or a map from their `key_field`.

    In a map, a value that is not an object is the `value_field` of one.
    """
    if not isinstance(collection := parent.get(field), dict | list | None):
        raise make_field_error(parent, field, f"expected a list or a map, got {collection!r}")
    if not isinstance(collection, dict):
        for item in to_list(collection):
            if not isinstance(item, dict) or not isinstance(item.get(key_field), str):
                raise make_field_error(parent, field, f"each item must be an object with the field {key_field!r}")
            yield item
        return
    lines = collection.lc  # type: ignore[attr-defined]
    for key, value in collection.items():
        node: Any = CommentedMap(value if isinstance(value, dict) else {value_field: value} if value_field else {})
        position = lines.data.get(key, [lines.line, lines.col] * 2)
        source: Any = value if isinstance(value, dict) else collection
        node[key_field] = str(key)
        node.lc.filename, node.lc.url = source.lc.filename, source.lc.url
        node.lc.line, node.lc.col = position[:2]
        node.lc.data = dict.fromkeys(node, position) | ((source.lc.data or {}) if source is value else {})
        yield node


def get_short_name(identifier: str) -> str:
    """Return `b` for an identifier such as `#main/a/b`, as a packed document has them."""
    return identifier.rpartition("#")[2].rpartition("/")[2]


class ParameterNormalizer:
    """Expands the shorthands of types, and replaces each type name by its definition."""

    def __init__(self) -> None:
        self._named_types: dict[str, CwlType] = {}  # by name, and also by URL with the name as its fragment

    def normalize_parameters(self, parent: Any, field: str, key_field: str) -> list[Json]:
        """Return the inputs or outputs of a tool, or the fields of a record."""
        parameters: dict[str, Json] = {}
        for node in iterate_objects(parent, field, key_field, "type"):
            if (name := get_short_name(node[key_field])) in parameters:
                raise make_field_error(node, key_field, f"{field} has {name!r} twice")
            is_stream = field != "fields" and node.get("type") in _STREAM_TYPES
            parameters[name] = {
                "name": name,
                "type": str(node["type"]) if is_stream else self.normalize_type(node.get("type"), node, "type"),
                "secondaryFiles": list(map(_normalize_secondary_file, to_list(node.get("secondaryFiles")))),
                **{key: to_plain_data(node[key]) for key in _COPIED_FIELDS if node.get(key) is not None},
            }
        return list(parameters.values())

    def normalize_type(self, declared: Any, parent: Any, field: str) -> CwlType:
        """Return the type `declared`, which is in `parent[field]`, and register it if it has a name."""
        if isinstance(declared, list):
            members = [self.normalize_type("null" if item is None else item, parent, field) for item in declared]
            return [item for member in members for item in to_list(member)]
        if isinstance(declared, dict):
            return self._normalize_schema(declared)
        if not isinstance(declared, str):
            raise make_field_error(parent, field, "a type is required")
        if declared.endswith("?"):
            return self.normalize_type(["null", declared[:-1]], parent, field)
        if declared.endswith("[]"):
            return {"type": "array", "items": self.normalize_type(declared[:-2], parent, field)}
        if declared in _PRIMITIVE_TYPES:
            return str(declared)
        for key in (_qualify_name(declared, parent), get_short_name(declared)):
            if key in self._named_types:
                return self._named_types[key]
        hint = suggest_name(declared, [*_PRIMITIVE_TYPES, *(key for key in self._named_types if "#" not in key)])
        raise make_field_error(parent, field, f"there is no type {declared!r}. {hint}")

    def _normalize_schema(self, node: Any) -> Json:
        schema: Json = {"type": str(node.get("type"))}
        match schema["type"]:
            case "array":
                schema["items"] = self.normalize_type(node.get("items"), node, "items")
            case "record":
                schema["fields"] = self.normalize_parameters(node, "fields", "name")
            case "enum" if node.get("symbols"):
                schema["symbols"] = list(map(_normalize_symbol, map(str, node["symbols"])))
            case _:
                raise make_field_error(node, "type", "expected an array, a record, or an enum with symbols")
        schema |= {
            key: to_plain_data(node[key]) for key in ("inputBinding", "outputBinding") if node.get(key) is not None
        }
        if name := node.get("name"):
            schema["name"] = get_short_name(name)
            self._named_types[schema["name"]] = self._named_types[_qualify_name(name, node)] = schema
        return schema


def _qualify_name(name: str, node: Any) -> str:
    document = urldefrag(join_url(node.lc.url, name)).url if "#" in name else node.lc.url
    return f"{document}#{get_short_name(name)}"


def _normalize_symbol(symbol: str) -> str:
    is_identifier = "/" in symbol.partition("#")[2] and (symbol.startswith("#") or "://" in symbol)
    return get_short_name(symbol) if is_identifier else symbol


def _normalize_secondary_file(node: Any) -> Json:
    pattern, required = (node["pattern"], node.get("required")) if isinstance(node, dict) else (node, None)
    if pattern.endswith("?"):
        pattern, required = pattern[:-1], False
    return {"pattern": str(pattern), "required": to_plain_data(required)}
