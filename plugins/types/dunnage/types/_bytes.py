"""The transformer of `bytes`."""

import base64
from typing import Any

from dunnage._types.checks import Convert, make_mismatch_error
from dunnage._types.engine import ContainerForm, Dialect
from dunnage._types.schemas import Definitions, Schema
from dunnage.errors import TypeTransformerFailedError
from dunnage.types._dialect_transformer import DialectTransformer
from dunnage.types.literals import Binary, LiteralType, LiteralValue, Simple


class BytesTransformer(DialectTransformer[bytes]):
    """Encodes bytes as base64 in JSON. If the dialect prefers text: as UTF-8 text, else as `{"base64": ...}`."""

    form = ContainerForm.BYTES

    def build_encoder(self, dialect: Dialect) -> Convert:
        def encode(value: Any) -> Any:
            value = _validate_bytes(value)
            if not dialect.prefers_text:
                return value if dialect.packed else base64.b64encode(value).decode()
            try:
                return value.decode()
            except UnicodeDecodeError:
                return value if dialect.packed else {"base64": base64.b64encode(value).decode()}

        return encode

    def build_decoder(self, dialect: Dialect) -> Convert:
        def decode(data: Any) -> bytes:
            if type(data) is dict and data.keys() == {"base64"}:
                return _decode_base64(data["base64"])
            if type(data) is str:
                return self.from_text(data) if dialect.prefers_text else _decode_base64(data)
            return _validate_bytes(data)

        return decode

    def schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        if not dialect.prefers_text:
            return {"type": "string", "format": "base64"}
        return {"type": "string" if dialect.packed else ["string", "object"], "format": "binary"}

    def to_text(self, value: bytes) -> str:
        try:
            return _validate_bytes(value).decode()
        except UnicodeDecodeError:
            raise make_mismatch_error("bytes that are UTF-8 text", value) from None

    def from_text(self, text: str) -> bytes:
        try:
            return text.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            raise make_mismatch_error("valid Unicode", text) from None

    def get_literal_type(self) -> LiteralType:
        return LiteralType(Simple.BINARY)

    def to_literal(self, value: bytes) -> Binary:
        return Binary(_validate_bytes(value), "bytes")

    def to_python_value(self, literal: LiteralValue) -> bytes:
        if not isinstance(literal, Binary):
            raise make_mismatch_error("a binary literal", literal)
        if not literal.tag and literal.value.startswith((b"\x80\x04", b"\x80\x05")) and literal.value.endswith(b"."):
            raise TypeTransformerFailedError(
                "expected bytes, got a serialized Python object, which Flyte's SDK writes for bytes"
            )
        return literal.value


def _validate_bytes(value: Any) -> bytes:
    if not isinstance(value, bytes | bytearray):
        raise make_mismatch_error("bytes", value)
    return bytes(value)


def _decode_base64(text: Any) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except AttributeError, TypeError, ValueError:
        raise make_mismatch_error("base64", text) from None
