"""Read the schema of a table in a store, from the footers of its files."""

from functools import lru_cache
from pathlib import Path

import pyarrow as pa

from dunnage.storage import Entry, ProgressCallback, Scratch, Storage, join_location, transfer_all
from dunnage_dataframe.footer import get_footer_length
from dunnage_dataframe.parquet import is_auxiliary_file, read_table

_FIRST_READ_BYTES = 64 << 10
_THREAD_COUNT = 16


def read_remote_schema(storage: Storage, uri: str) -> pa.Schema | None:
    """Return the schema of the file or the directory of parts at `uri`, or None if nothing is there."""
    if entry := storage.stat(uri):
        read_schema = _read_schema if entry.version else _read_schema.__wrapped__
        return read_schema(storage, ((uri, entry._replace(key="")),))
    if not storage.is_directory(uri):
        return None
    entries = [entry for entry in storage.list(uri) if not is_auxiliary_file(entry.key)]
    return _read_schema(storage, tuple((join_location(uri, entry.key), entry) for entry in entries))


@lru_cache(maxsize=32)
def _read_schema(storage: Storage, parts: tuple[tuple[str, Entry], ...]) -> pa.Schema:
    """Each of `parts` is a URI and its entry, whose key is its path in the table."""
    with Scratch() as scratch:
        table_path = scratch.allocate_path()

        def copy_footer(part: tuple[str, Entry], on_progress: ProgressCallback) -> None:
            uri, entry = part
            (path := Path(table_path, entry.key)).parent.mkdir(parents=True, exist_ok=True)
            if (footer := _read_footer(storage, uri, entry.size)) is None:
                storage.download(uri, path)
            else:
                path.write_bytes(footer)

        transfer_all(copy_footer, parts, lambda byte_count: None, _THREAD_COUNT)
        return read_table(table_path, schema_only=True).schema


def _read_footer(storage: Storage, uri: str, size: int) -> bytes | None:
    """Return a suffix of the file that includes its footer, or None if the store cannot read a part of a file."""
    if not size or not (suffix := storage.read_range(uri, max(size - _FIRST_READ_BYTES, 0), size)):
        return None
    length = get_footer_length(suffix[-8:], size)
    return suffix if length <= len(suffix) else storage.read_range(uri, size - length, size)
