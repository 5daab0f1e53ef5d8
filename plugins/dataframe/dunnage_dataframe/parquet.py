"""Read one Parquet file, or a directory of parts, as one Arrow table."""

import os
import re
from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from dunnage.storage import walk_files
from dunnage_dataframe.footer import read_stored_schema

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read_table(path: str, *, schema_only: bool = False) -> pa.Table:
    """Return the table at `path`. With `schema_only`, it has no rows and only footers are read."""
    return _read_directory(path, schema_only) if os.path.isdir(path) else _read_file(path, schema_only)


def _read_file(path: str, schema_only: bool) -> pa.Table:
    schema = read_stored_schema(path)
    with pq.ParquetFile(path) as file:
        table = file.schema_arrow.empty_table() if schema_only else file.read()
    if schema is not None and schema.names == table.column_names:
        # A type that Parquet lacks, such as a timestamp in seconds, is stored as a similar type. Cast it back.
        for index, field in enumerate(schema):
            if field.type != table.field(index).type:
                with suppress(pa.ArrowException):
                    table = table.set_column(index, field, table.column(index).cast(field.type))
    return table


def _read_directory(directory: str, schema_only: bool) -> pa.Table:
    paths = {key: path for key, path in walk_files(directory) if not is_auxiliary_file(key)}
    keys = sorted(paths, key=_make_sort_key)
    if not keys:
        raise ValueError("the directory contains no Parquet part")
    parts = []
    for key in keys:
        try:
            parts.append(_read_file(paths[key], schema_only))
        except ValueError as error:
            raise ValueError(f"part {key}: {error}") from error
        if sorted(parts[-1].column_names) != sorted(parts[0].column_names):
            raise ValueError(f"parts {keys[0]} and {key} have different columns")
    table = pa.concat_tables(parts, promote_options="default")
    for name, values in _parse_partitions(keys).items():
        if name not in table.column_names:
            chunks = [pa.repeat(value, len(part)) for value, part in zip(values, parts, strict=True)]
            table = table.append_column(name, pa.chunked_array(chunks))
    return table


def _parse_partitions(keys: list[str]) -> dict[str, pa.Array]:
    """Return the partition columns in directory names such as `year=2024`, with one value per part."""
    partitions = [dict(name.split("=", 1) for name in key.split("/")[:-1] if "=" in name) for key in keys]
    if any(partition.keys() != partitions[0].keys() for partition in partitions):
        raise ValueError("its parts are not all partitioned by the same columns")
    columns = {}
    for name in partitions[0]:
        values = [None if partition[name] == _NULL_PARTITION else unquote(partition[name]) for partition in partitions]
        # A value with leading zeros, such as 007, must remain a string.
        is_integer = all(value is None or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) for value in values)
        columns[unquote(name)] = pa.array(values, pa.string()).cast(pa.int64() if is_integer else pa.string())
    return columns


def is_auxiliary_file(key: str) -> bool:
    """Return whether `key` is a non-data file, such as `_SUCCESS`, `_metadata` or `.part-0.crc`."""
    return any(name.startswith(("_", ".")) and "=" not in name for name in key.split("/"))


def _make_sort_key(key: str) -> list[str | int]:
    """Return a natural sort key, which orders `part.2` before `part.10`."""
    return [int(token) if index % 2 else token for index, token in enumerate(re.split(r"([0-9]+)", key))]
