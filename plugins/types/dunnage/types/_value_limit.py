"""Limit the memory that parsing an output takes, which depends on its values more than on its size.

A value takes up to about 250 bytes while it is parsed and converted, and a Pydantic model about 600.
"""

import os

from dunnage.errors import OutputError

_COLLECTION_WEIGHT = 4  # An object, an array or a row counts as this many values, apart from its items.
_LIMIT_VARIABLE = "DUNNAGE_MAX_OUTPUT_VALUES"
_DEFAULT_LIMIT = 6_000_000
_TEXT_BYTES_PER_VALUE = 50
_CHUNK_LENGTH = 1024 * 1024


def check_value_count(text_bytes: int, value_count: int, collection_count: int = 0) -> None:
    """Raise OutputError if a text of that size in memory, with those values and collections, is over the limit."""
    if value_count + _COLLECTION_WEIGHT * collection_count + text_bytes // _TEXT_BYTES_PER_VALUE > (
        limit := _get_limit()
    ):
        raise OutputError(
            f"it is over the limit of {limit:,} values for a parsed output. Declare a File or a DataFrame, "
            f"or raise {_LIMIT_VARIABLE} and allow 300 bytes of memory for each value"
        )


def check_json_value_count(content: bytes) -> None:
    """Apply `check_value_count` to JSON or TOML, without parsing it."""
    if len(content) * (_COLLECTION_WEIGHT + 2) <= _get_limit():
        return
    text_bytes = len(content) * (4 if b"\xf0" in content else 1)  # One emoji makes Python use 4 bytes per character.
    unescaped = content.replace(b"\\\\", b"").replace(b'\\"', b"")
    separator_count, collection_count, is_in_string = 0, 0, False
    for offset in range(0, len(unescaped), _CHUNK_LENGTH):
        parts = unescaped[offset : offset + _CHUNK_LENGTH].split(b'"')
        syntax = b"".join(parts[is_in_string::2])
        is_in_string ^= len(parts) % 2 == 0
        collection_count += syntax.count(b"[") + syntax.count(b"{")
        separator_count += syntax.count(b",") + syntax.count(b"=")
        check_value_count(text_bytes, separator_count, collection_count)


def _get_limit() -> int:
    text = os.environ.get(_LIMIT_VARIABLE) or str(_DEFAULT_LIMIT)
    if not text.isdecimal():
        raise OutputError(f"{_LIMIT_VARIABLE} must be a number of values, got {text!r}")
    return int(text)
