"""The transformer for protobuf messages."""

from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message

from dunnage import TypeTransformer
from dunnage.errors import TypeTransformerFailedError
from dunnage.types.literals import Binary, LiteralType, LiteralValue, Simple, Struct
lazy from dunnage import TypeEngine


class ProtobufTransformer(TypeTransformer[Message]):
    """Converts a message through protobuf's JSON mapping. Its literal is a struct, or a list for a `ListValue`."""

    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        super().__init__(python_type, engine)
        self.tag = "Protobuf-Transformer"

    def to_json(self, value: Message) -> Any:
        if not isinstance(value, self.python_type):
            raise TypeTransformerFailedError(f"expected {self.python_type.__name__}, got {type(value).__name__}")
        known_fields = self.python_type()
        known_fields.CopyFrom(value)
        known_fields.DiscardUnknownFields()
        if known_fields.ByteSize() != value.ByteSize():
            raise TypeTransformerFailedError(
                f"the message has fields that {self.python_type.__name__} does not define, and they would be lost"
            )
        try:
            return _sort_keys(json_format.MessageToDict(value))
        except (json_format.Error, TypeError, ValueError) as error:
            raise TypeTransformerFailedError(str(error)) from None

    def from_json(self, data: Any) -> Message:
        try:
            message: Message = json_format.ParseDict(data, self.python_type())
        except (json_format.Error, TypeError, ValueError) as error:
            raise TypeTransformerFailedError(str(error).splitlines()[0]) from None
        return message

    def get_literal_type(self) -> LiteralType:
        return LiteralType(Simple.STRUCT, {"pb_type": f"{self.python_type.__module__}.{self.python_type.__name__}"})

    def to_literal(self, value: Message) -> LiteralValue:
        return _json_to_literal(self.to_json(value))

    def to_python_value(self, literal: LiteralValue) -> Message:
        # The type that is guessed from this literal type is dict, which is serialized as MessagePack.
        data = self.engine.packer.unpack(literal) if isinstance(literal, Binary) else _literal_to_json(literal)
        return self.from_json(data)


def _sort_keys(data: Any) -> Any:
    """Sort dict keys recursively, so that equal messages give equal JSON although protobuf maps are unordered."""
    if isinstance(data, dict):
        return {key: _sort_keys(data[key]) for key in sorted(data)}
    return [_sort_keys(item) for item in data] if isinstance(data, list) else data


def _json_to_literal(data: Any) -> LiteralValue:
    if isinstance(data, list):
        return [_json_to_literal(item) for item in data]
    # Every number of a Struct or a ListValue is a float, but protobuf's JSON omits a fractional part of zero.
    return Struct(data) if isinstance(data, dict) else float(data) if type(data) is int else data


def _literal_to_json(literal: LiteralValue) -> Any:
    if isinstance(literal, list):
        return [_literal_to_json(item) for item in literal]
    return literal.fields if isinstance(literal, Struct) else literal
