"""Convert plain data to and from MessagePack literals, with a library that a plugin provides."""

from functools import cached_property
from typing import Any

from dunnage._types.checks import format_path_segment, format_value, make_mismatch_error
from dunnage._types.literals import MESSAGEPACK, Binary, LiteralType, LiteralValue, Simple, Struct
from dunnage.errors import PluginError, TypeTransformerFailedError
from dunnage.plugins import Plugins


def make_packed_type(schema: dict[str, Any] | None = None, tag: str = "") -> LiteralType:
    """Return the literal type of a value that is packed as MessagePack."""
    annotations = {"cache-key-metadata": {"serialization-format": MESSAGEPACK}}
    return LiteralType(Simple.STRUCT, schema or None, annotations, tag)


class Packer:
    """Packs and unpacks data with the library that the `dunnage_packers` hook offers."""

    def __init__(self, plugins: Plugins) -> None:
        self._plugins = plugins

    def pack(self, data: Any) -> Binary:
        """Convert plain `data` to a binary literal."""
        library = self._library
        try:
            return Binary(library.packb(data), MESSAGEPACK)
        except (OverflowError, TypeError, ValueError) as error:
            raise self._make_pack_error(data, error) from None

    def unpack(self, literal: LiteralValue) -> Any:
        """Return the data of a binary literal, or of the generic struct that Flyte's console sends instead."""
        if isinstance(literal, Struct):
            return literal.fields
        if not isinstance(literal, Binary) or literal.tag != MESSAGEPACK:
            raise make_mismatch_error("a MessagePack literal", literal)
        library = self._library
        try:
            return library.unpackb(literal.value, strict_map_key=False)
        except (TypeError, ValueError) as error:
            raise TypeTransformerFailedError(f"the literal is not valid MessagePack: {error!r}") from None

    @cached_property
    def _library(self) -> Any:
        if library := self._plugins.load_by_name("dunnage_packers", MESSAGEPACK):
            return library
        raise PluginError(f"MessagePack literals need dunnage-records.{self._plugins.format_load_errors()}")

    def _make_pack_error(self, data: Any, error: Exception) -> TypeTransformerFailedError:
        """Locate the part of `data` that cannot be packed. Checking each int in advance would slow every value."""
        path = ""
        while isinstance(data, dict | list) and len(path) < 1000:
            members = data.items() if isinstance(data, dict) else enumerate(data)
            if not (invalid_member := next((member for member in members if not self._can_pack(member[1])), None)):
                break
            key, data = invalid_member
            path += format_path_segment(key)
        reason = "it needs more than 64 bits" if isinstance(error, OverflowError) else error
        return TypeTransformerFailedError(f"a literal cannot represent {format_value(data)}: {reason}", path)

    def _can_pack(self, data: Any) -> bool:
        try:
            self._library.packb(data)
        except OverflowError, TypeError, ValueError:
            return False
        return True
