"""Converts protobuf's `Struct` to and from a dict."""

from typing import Any

from google.protobuf.struct_pb2 import Struct, Value


def struct_to_dict(struct: Struct, *, restore_ints: bool = False) -> dict[str, Any]:
    """Convert `struct` to a dict that is sorted by key, since a protobuf map is unordered.

    Unlike `MessageToDict`, this accepts infinities and NaN. A `Struct` stores every number as a float, and
    `restore_ints` converts those with no fractional part to int.
    """

    def convert_struct(message: Struct) -> dict[str, Any]:
        return {key: convert_value(message.fields[key]) for key in sorted(message.fields)}

    def convert_value(value: Value) -> Any:
        match value.WhichOneof("kind"):
            case "number_value":
                number = value.number_value
                return int(number) if restore_ints and number.is_integer() else number
            case "string_value":
                return value.string_value
            case "bool_value":
                return value.bool_value
            case "struct_value":
                return convert_struct(value.struct_value)
            case "list_value":
                return [convert_value(item) for item in value.list_value.values]
        return None

    return convert_struct(struct)


def fill_struct(struct: Struct, fields: dict[str, Any]) -> None:
    struct.SetInParent()  # Mark the struct as present even if `fields` is empty.
    struct.update(fields)
