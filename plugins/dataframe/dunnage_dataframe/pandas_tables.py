"""The transformer for pandas DataFrames. Field metadata preserves what Arrow's own conversion loses."""

import json
import math
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dunnage_dataframe.tables import TableTransformer, describe_type_change, describe_value_change

_OBJECTS_KEY = b"dunnage:objects"
"""Marks a column of dtype object. The value is the `str` of the column's missing-value marker."""
_CATEGORIES_KEY = b"dunnage:categories"
"""Holds a column's categories, which Parquet preserves only if they are strings and the column has rows."""
_FREQUENCY_KEY = b"dunnage:frequency"
_MISSING_VALUES = {b"None": None, b"nan": math.nan, b"<NA>": pd.NA}


class PandasTransformer(TableTransformer):
    table_class = pd.DataFrame

    def to_arrow(self, table: pd.DataFrame) -> pa.Table:
        arrow_table = pa.Table.from_pandas(table)
        fields = list(arrow_table.schema)
        for position, (_, column) in enumerate(table.items()):
            if metadata := _make_field_metadata(column):
                fields[position] = fields[position].with_metadata(metadata)
        if frequency := getattr(table.index, "freqstr", None):
            fields[-1] = fields[-1].with_metadata({_FREQUENCY_KEY: frequency})
        return pa.table(arrow_table.columns, schema=pa.schema(fields, arrow_table.schema.metadata))

    def from_arrow(self, table: pa.Table) -> pd.DataFrame:
        frame = table.to_pandas()
        pandas_metadata = table.schema.pandas_metadata or {}
        index_names = pandas_metadata.get("index_columns", ())
        columns = [pair for pair in zip(table.schema, table.columns, strict=True) if pair[0].name not in index_names]
        for position, (field, column) in enumerate(columns):
            if (restored_column := _restore_column(field, column, frame.iloc[:, position])) is not None:
                frame.isetitem(position, restored_column)
        for field in table.schema:
            if field.name in index_names and (frequency := (field.metadata or {}).get(_FREQUENCY_KEY)):
                with suppress(ValueError, AttributeError):  # A tool may have dropped rows and kept the metadata.
                    frame.index.freq = frequency.decode()
        # pandas 3 reads labels that were objects as its own string type.
        index_levels = [entry for entry in pandas_metadata.get("columns", ()) if entry.get("field_name") in index_names]
        for axis, levels in (("index", index_levels), ("columns", pandas_metadata.get("column_indexes", ()))):
            labels = getattr(frame, axis)
            if isinstance(labels.dtype, pd.StringDtype) and [level["numpy_type"] for level in levels] == ["object"]:
                setattr(frame, axis, labels.astype(object))
        return frame

    def find_difference(self, table: pd.DataFrame, restored: pd.DataFrame) -> str | None:
        for axis in ("index", "columns"):
            labels, restored_labels = getattr(table, axis), getattr(restored, axis)
            try:
                pd.testing.assert_index_equal(labels, restored_labels, exact="equiv" if len(labels) else False)
            except AssertionError:
                return f"its {axis} {labels[:3]!r} would be read back as {restored_labels[:3]!r}"
        if getattr(table.index, "freq", None) != getattr(restored.index, "freq", None):
            return f"the frequency of its index, {table.index.freq!r}, would be lost"
        if table.attrs != restored.attrs:
            return "its attrs would change when read back"
        for (name, column), (_, restored_column) in zip(table.items(), restored.items(), strict=True):
            if column.dtype != restored_column.dtype:
                return describe_type_change(name, repr(column.dtype), repr(restored_column.dtype))
            if not _are_columns_equal(column, restored_column):
                return describe_value_change(name)
        return None


def _make_field_metadata(column: pd.Series) -> dict[bytes, str]:
    if column.dtype == object and not any(isinstance(cell, np.ndarray) for cell in column.dropna().iloc[:1]):
        return {_OBJECTS_KEY: str(next(iter(column[column.isna()]), None))}
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.cat.categories
        if column.empty or categories.dtype.kind in "iufb":
            return {_CATEGORIES_KEY: json.dumps([categories.tolist(), str(categories.dtype), column.cat.ordered])}
    return {}


def _restore_column(field: pa.Field, column: pa.ChunkedArray, converted: pd.Series) -> pd.Series | None:
    """Return the original column if Arrow's conversion, `converted`, differs from it, and otherwise None."""
    metadata = field.metadata or {}
    if metadata.get(_OBJECTS_KEY) in _MISSING_VALUES:
        cells = [_MISSING_VALUES[metadata[_OBJECTS_KEY]] if cell is None else cell for cell in column.to_pylist()]
        return pd.Series(cells, converted.index, object)
    if _CATEGORIES_KEY in metadata:
        values, dtype, ordered = json.loads(metadata[_CATEGORIES_KEY])
        cells, categories = column.to_pylist(), pd.Index(values, dtype)
        if set(cells) <= {None, *values}:  # A tool may have added values and kept the metadata.
            codes = categories.get_indexer(pd.Index(cells, object))
            return pd.Series(pd.Categorical.from_codes(codes, categories, ordered), converted.index)
    if pa.types.is_integer(field.type) and converted.dtype.kind == "f":
        # Arrow converts integers with nulls to floats, which lose precision for large values.
        return pd.Series(column.to_pylist(), converted.index, str(field.type).title().replace("Ui", "UI"))
    return None


def _are_columns_equal(column: pd.Series, restored_column: pd.Series) -> bool:
    if column.dtype == object:
        return all(_are_cells_equal(*pair) for pair in zip(column, restored_column, strict=False))
    return bool(column.equals(restored_column))


def _are_cells_equal(cell: Any, restored: Any) -> bool:
    """Return whether the cells are equal in both type and value. pandas compares only the values of objects."""
    if cell is restored:
        return True
    if isinstance(cell, float) and isinstance(restored, float) and math.isnan(cell) and math.isnan(restored):
        return True
    if type(cell) is not type(restored):
        return False
    if isinstance(cell, dict):
        return cell.keys() == restored.keys() and all(
            _are_cells_equal(item, restored[key]) for key, item in cell.items()
        )
    if isinstance(cell, np.ndarray):
        if cell.dtype != restored.dtype:
            return False
        if cell.dtype.kind != "O":
            return np.array_equal(cell, restored, equal_nan=cell.dtype.kind in "fmM")
    if isinstance(cell, list | np.ndarray):
        return len(cell) == len(restored) and all(_are_cells_equal(*pair) for pair in zip(cell, restored, strict=False))
    return bool(cell == restored) and getattr(cell, "tzinfo", None) == getattr(restored, "tzinfo", None)
