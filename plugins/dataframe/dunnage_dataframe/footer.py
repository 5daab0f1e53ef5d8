"""Read the Arrow schema in a Parquet footer without executing code from it.

When Arrow opens a file, it passes the metadata of each extension type to the class that is registered under that
name, and some libraries' classes unpickle it. So Arrow first parses a copy in which those keys are renamed.
"""

import base64
import os
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

_MAGIC = b"PAR1"
_SCHEMA_KEY, _RENAMED_SCHEMA_KEY = b"ARROW:schema", b"ARROW_schema"
_EXTENSION_KEY, _RENAMED_EXTENSION_KEY = b"ARROW:extension:name", b"ARROW_extension_name"
_ALLOWED_EXTENSIONS = frozenset(
    {
        b"arrow.bool8",
        b"arrow.fixed_shape_tensor",
        b"arrow.json",
        b"arrow.opaque",
        b"arrow.uuid",
        b"pandas.interval",
        b"pandas.period",
    }
)


def read_stored_schema(path: str) -> pa.Schema | None:
    """Return the Arrow schema that the writer stored, if any. Raise ValueError if the file is unsafe to open."""
    footer = _read_footer(path)
    if footer.count(_SCHEMA_KEY) > 1 or _RENAMED_SCHEMA_KEY in footer:
        raise ValueError("its footer contains more than one Arrow schema")
    file_metadata = pq.read_metadata(pa.BufferReader(_MAGIC + footer.replace(_SCHEMA_KEY, _RENAMED_SCHEMA_KEY)))
    encoded_schema = (file_metadata.metadata or {}).get(_RENAMED_SCHEMA_KEY)
    if encoded_schema is None:
        return None
    message = base64.b64decode(encoded_schema, validate=True)
    fields = pa.ipc.read_schema(pa.py_buffer(message.replace(_EXTENSION_KEY, _RENAMED_EXTENSION_KEY)))
    if _RENAMED_EXTENSION_KEY in message:
        raise ValueError("its schema contains the reserved key ARROW_extension_name")
    for field in _walk_fields(fields):
        name = (field.metadata or {}).get(_RENAMED_EXTENSION_KEY)
        if name is not None and name not in _ALLOWED_EXTENSIONS:
            raise ValueError(
                f"column {field.name!r} has the extension type {name.decode(errors='replace')!r}, which may run code "
                "when it is read. If you trust the file, declare it as a dunnage.DataFrame and open it yourself."
            )
    return pa.ipc.read_schema(pa.py_buffer(message))


def get_footer_length(trailer: bytes, file_size: int) -> int:
    """Return the length of the footer of a file whose last 8 bytes are `trailer`. The length includes those."""
    length = int.from_bytes(trailer[:4], "little") + 8
    if trailer[4:] != _MAGIC or length > file_size:
        raise ValueError("it is not a Parquet file, or it is truncated")
    return length


def _read_footer(path: str) -> bytes:
    """Return the metadata at the end of the file, with the length and the magic number that follow it."""
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 8, 0))
        file.seek(size - get_footer_length(file.read(), size))
        return file.read()


def _walk_fields(fields: Iterable[pa.Field]) -> Iterator[pa.Field]:
    for field in fields:
        yield field
        value_type = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        yield from _walk_fields(value_type.field(index) for index in range(value_type.num_fields))
