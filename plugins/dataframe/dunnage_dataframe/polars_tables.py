"""The transformer for polars DataFrames."""

import polars as pl
import pyarrow as pa

from dunnage_dataframe.tables import TableTransformer, describe_type_change, describe_value_change


class PolarsTransformer(TableTransformer):
    table_class = pl.DataFrame

    def to_arrow(self, table: pl.DataFrame) -> pa.Table:
        for name, dtype in table.schema.items():
            if dtype == pl.Object:  # Arrow would receive the objects' addresses.
                raise ValueError(f"column {name!r} contains Python objects")
        return table.to_arrow()

    def from_arrow(self, table: pa.Table) -> pl.DataFrame:
        return pl.DataFrame(table)

    def find_difference(self, table: pl.DataFrame, restored: pl.DataFrame) -> str | None:
        if (table.columns, table.height) != (restored.columns, restored.height):
            return (
                f"its {table.height} rows of {table.columns} would be read back as "
                f"{restored.height} rows of {restored.columns}"
            )
        for column, restored_column in zip(table, restored, strict=True):
            if column.dtype != restored_column.dtype:
                return describe_type_change(column.name, column.dtype, restored_column.dtype)
            if not column.equals(restored_column):
                return describe_value_change(column.name)
        return None
