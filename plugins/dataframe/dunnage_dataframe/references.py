"""Check the declared columns of a `DataFrame` reference, without loading its rows."""

import os
from typing import Any

import pyarrow as pa

from dunnage import DataFrame, TypeTransformer
from dunnage.errors import StorageError, TypeTransformerFailedError
from dunnage.storage import is_remote, redact_credentials, to_local_path
from dunnage.types import DataFrameTransformer, Relocation, get_relocation
from dunnage.types.literals import Dataset
from dunnage_dataframe.columns import check_columns, list_declared_columns
from dunnage_dataframe.parquet import read_table
lazy from dunnage_dataframe.remote_schemas import read_remote_schema


class DeclaredColumnsTransformer(DataFrameTransformer):
    """Converts `Annotated[DataFrame, {"id": int}]`."""

    def to_json(self, value: Any) -> dict[str, Any]:
        return super().to_json(self._check_value(value))

    def to_literal(self, value: Any) -> Dataset:
        return super().to_literal(self._check_value(value))

    def from_json(self, data: Any) -> Any:
        self._check_data(data)
        return super().from_json(data)

    def from_text(self, text: str) -> Any:
        self._check_data(text)
        return super().from_text(text)

    def _check_value(self, value: Any) -> DataFrame:
        reference = self._coerce_reference(value)
        assert isinstance(reference, DataFrame)
        check_reference(reference, reference.uri or "", self)
        return reference

    def _check_data(self, data: Any) -> None:
        with Relocation():  # The file is only read, so it must not be relocated.
            reference = self.engine.transformer(DataFrame).from_json(data)
        check_reference(reference, get_relocation().get_readable_location(reference), self)


def check_reference(reference: DataFrame, location: str, transformer: TypeTransformer[Any]) -> None:
    """Raise if `location` is a Parquet table without the columns that the type of `transformer` declares."""
    if not list_declared_columns(transformer.python_type) or reference.format not in (None, "", "parquet"):
        return
    try:
        schema = None
        if not is_remote(location) and os.path.exists(path := to_local_path(location)):
            schema = read_table(path, schema_only=True).schema
        elif is_remote(location) and get_relocation().is_call_input:
            schema = read_remote_schema(transformer.engine.storage, location)
        if schema is not None:
            check_columns(schema, transformer.python_type, transformer.engine)
    except StorageError:
        raise
    except (ValueError, OSError, pa.ArrowException) as error:
        uri = redact_credentials(reference.uri or "")
        raise TypeTransformerFailedError(f"cannot use the table {uri}: {error}") from error
