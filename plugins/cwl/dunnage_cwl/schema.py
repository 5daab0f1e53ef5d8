"""Match CWL values against CWL types, and derive Python types from those."""

import re
from typing import Any, Literal, NotRequired, TypedDict, Union

from dunnage import Dir, File
from dunnage_cwl.description.model import CwlType, Json, to_list

_PYTHON_TYPES: dict[str, Any] = {
    "null": type(None),
    "boolean": bool,
    "int": int,
    "long": int,
    "float": float,
    "double": float,
    "string": str,
    "File": File,
    "Directory": Dir,
    "Any": Any,
}
_INTEGER_BITS = {"int": 32, "long": 64}


def get_kind(cwl_type: CwlType) -> str:
    """Return the name of a primitive type, or else `array`, `record`, `enum` or `union`."""
    return "union" if isinstance(cwl_type, list) else cwl_type if isinstance(cwl_type, str) else cwl_type["type"]


def is_file_object(value: Any) -> bool:
    """Return whether `value` is a CWL File or Directory."""
    return isinstance(value, dict) and value.get("class") in ("File", "Directory")


def is_optional(cwl_type: CwlType) -> bool:
    return "null" in to_list(cwl_type)


def may_contain_files(cwl_type: CwlType) -> bool:
    if isinstance(cwl_type, dict):
        parts = [*to_list(cwl_type.get("items")), *(field["type"] for field in cwl_type.get("fields", ()))]
        return any(map(may_contain_files, parts))
    return (
        any(map(may_contain_files, cwl_type))
        if isinstance(cwl_type, list)
        else cwl_type in ("File", "Directory", "Any")
    )


def select_type(cwl_type: CwlType, value: Any) -> Any:
    """Return the member of a union that `value` matches, or None. Of several records, it has the most of its keys."""
    members = [member for member in to_list(cwl_type) if matches_type(member, value)]
    if len(members) > 1 and isinstance(value, dict):
        members.sort(key=lambda member: len(value.keys() - _list_field_names(member)))
    return next(iter(members), None)


def select_item_type(cwl_type: CwlType, items: list[Any]) -> Any:
    """Return the type of the items of a list."""
    member = select_type(cwl_type, items)
    return member["items"] if isinstance(member, dict) else "Any"


def select_fields(cwl_type: CwlType, record: Json) -> list[Json]:
    """Return the fields of the record type that `record` matches, or else one of the type Any for each of its keys."""
    if isinstance(member := select_type(cwl_type, record), dict):
        return list(member["fields"])
    return [{"name": key, "type": "Any", "secondaryFiles": []} for key in record]


def _list_field_names(cwl_type: Any) -> list[str]:
    return [field["name"] for field in cwl_type["fields"]] if get_kind(cwl_type) == "record" else []


def matches_type(cwl_type: Any, value: Any) -> bool:
    match kind := get_kind(cwl_type):
        case "union":
            return any(matches_type(member, value) for member in cwl_type)
        case "array":
            return isinstance(value, list) and all(matches_type(cwl_type["items"], item) for item in value)
        case "record":
            is_record = isinstance(value, dict) and not is_file_object(value)
            return is_record and all(matches_type(item["type"], value.get(item["name"])) for item in cwl_type["fields"])
        case "enum":
            return isinstance(value, str) and value in cwl_type["symbols"]
        case "File" | "Directory":
            return isinstance(value, dict) and value.get("class") == kind
        case "int" | "long":
            return type(value) is int and (value + (value < 0)).bit_length() < _INTEGER_BITS[kind]
        case "float" | "double":
            return type(value) in (int, float)
        case "Any":
            return value is not None
    return type(value) is _PYTHON_TYPES[kind]


def format_type(cwl_type: Any) -> str:
    """Return a type as an error message shows it."""
    match kind := get_kind(cwl_type):
        case "union":
            return " or ".join(map(format_type, cwl_type))
        case "array":
            return f"an array of ({format_type(cwl_type['items'])})"
        case "record":
            fields = ", ".join(f"{field['name']}: {format_type(field['type'])}" for field in cwl_type["fields"])
            return f"a record of ({fields})"
        case "enum":
            return f"one of {cwl_type['symbols']}"
        case "int" | "long":
            return f"{kind} ({_INTEGER_BITS[kind]} bits)"
    return kind


def make_python_type(cwl_type: Any, name: str) -> Any:
    """Return the type hint of the parameter `name`. An enum is a `Literal`, and a record is a `TypedDict`."""
    match kind := get_kind(cwl_type):
        case "union":
            members = sorted(cwl_type, key=lambda member: member == "null")
            return Union[*(make_python_type(member, name) for member in members)]
        case "array":
            return list[make_python_type(cwl_type["items"], name)]  # type: ignore[misc]
        case "record":
            class_name = "".join(
                word[:1].upper() + word[1:] for word in re.split(r"[\W_]+", cwl_type.get("name", name))
            )
            return TypedDict(class_name, {field["name"]: _make_field_type(field) for field in cwl_type["fields"]})  # type: ignore[operator]
        case "enum":
            return Literal[*cwl_type["symbols"]]
    return _PYTHON_TYPES[kind]


def _make_field_type(field: Json) -> Any:
    python_type = make_python_type(field["type"], field["name"])
    return NotRequired[python_type] if is_optional(field["type"]) else python_type
