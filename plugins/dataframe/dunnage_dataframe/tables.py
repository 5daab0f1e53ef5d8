"""The base transformer for in-memory tables, which are serialized as references to Parquet files."""

import os
from abc import abstractmethod
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Annotated, Any, ClassVar, get_args, get_origin
from weakref import WeakKeyDictionary

import pyarrow as pa
import pyarrow.parquet as pq

from dunnage import DataFrame, TypeEngine, TypeTransformer
from dunnage.errors import DunnageError, TypeTransformerFailedError
from dunnage.storage import Scratch, is_remote, redact_credentials, to_local_path
from dunnage.types import ContainerForm, DataFrameTransformer, Relocation, UploadRelocation, get_relocation
from dunnage.types.literals import LiteralType, LiteralValue
from dunnage_dataframe.columns import check_columns
from dunnage_dataframe.parquet import read_table
from dunnage_dataframe.references import check_reference


class TableTransformer(TypeTransformer[Any]):
    """The base class for each table library. A table that would not round-trip exactly is rejected on writing.

    A Python task ships `read_table` and the abstract methods to its container, so they must not use `self`, and their
    syntax must be valid in Python 3.10.
    """

    form = ContainerForm.FILE
    read_table = staticmethod(read_table)
    table_class: ClassVar[type]

    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        super().__init__(python_type, engine)
        metadata = get_args(python_type)[1:] if get_origin(python_type) is Annotated else ()
        reference_type = Annotated[DataFrame, *metadata] if metadata else DataFrame
        self._reference_transformer = DataFrameTransformer(reference_type, engine)
        self._tables_by_upload: WeakKeyDictionary[Relocation, dict[int, tuple[Any, DataFrame]]] = WeakKeyDictionary()

    @property
    def name(self) -> str:
        return self._reference_transformer.name

    @property
    def classes(self) -> Collection[type]:
        return (self.table_class,)

    @abstractmethod
    def to_arrow(self, table: Any) -> pa.Table: ...

    @abstractmethod
    def from_arrow(self, table: pa.Table) -> Any: ...

    @abstractmethod
    def find_difference(self, table: Any, restored: Any) -> str | None:
        """Describe how `restored`, which was read back from Parquet, differs from `table`. Return None if equal."""

    def to_json(self, value: Any) -> Any:
        return self._reference_transformer.to_json(self.to_reference(value))

    def from_json(self, data: Any) -> Any:
        return self._load_table(self._reference_transformer.from_json, data)

    def to_text(self, value: Any) -> str:
        return self._reference_transformer.to_text(self.to_reference(value))

    def from_text(self, text: str) -> Any:
        return self._load_table(self._reference_transformer.from_text, text)

    def json_schema(self) -> dict[str, Any]:
        return self._reference_transformer.json_schema()

    def get_literal_type(self) -> LiteralType:
        tag = f"{self.table_class.__module__}.{self.table_class.__name__}"
        return replace(self._reference_transformer.get_literal_type(), tag=tag)

    def to_literal(self, value: Any) -> LiteralValue:
        return self._reference_transformer.to_literal(self.to_reference(value))

    def to_python_value(self, literal: LiteralValue) -> Any:
        return self._load_table(self._reference_transformer.to_python_value, literal)

    def to_reference(self, value: Any) -> DataFrame:
        if isinstance(value, DataFrame):
            check_reference(value, value.uri or "", self)
            return value
        if type(value) is not self.table_class:
            expected_name, actual_name = _format_class_name(self.table_class), _format_class_name(type(value))
            raise TypeTransformerFailedError(f"expected {expected_name}, got {actual_name}")
        relocation = get_relocation()
        is_upload = isinstance(relocation, UploadRelocation)
        written_tables = self._tables_by_upload.setdefault(relocation, {}) if is_upload else {}
        if id(value) not in written_tables:
            # The entry keeps `value` alive, so that its id is not reused.
            written_tables[id(value)] = value, self._write_table(value, relocation.scratch_path())
        return written_tables[id(value)][1]

    def _write_table(self, value: Any, path: str) -> DataFrame:
        try:
            pq.write_table(self._validate_columns(self.to_arrow(value)), path)
            if difference := self.find_difference(value, self.from_arrow(read_table(path))):
                raise ValueError(difference)
        except Exception as error:
            if os.path.exists(path):
                os.unlink(path)
            raise TypeTransformerFailedError(f"this table cannot be stored exactly as Parquet: {error}") from error
        return DataFrame(path, "parquet")

    def _load_table(self, parse: Callable[[Any], DataFrame], source: Any) -> Any:
        with Relocation():  # The file is only read, so it must not be relocated.
            reference = parse(source)
        location = get_relocation().get_readable_location(reference)
        try:
            if not is_remote(location):
                table = read_table(to_local_path(location))
            else:
                storage = self.engine.storage
                with Scratch() as scratch:
                    download = storage.download if storage.stat(location) else storage.download_directory
                    download(location, local_path := scratch.allocate_path())
                    table = read_table(local_path)
            return self.from_arrow(self._validate_columns(table))
        except Exception as error:
            if isinstance(error, DunnageError) and is_remote(location):
                raise
            uri = redact_credentials(reference.uri or "")
            raise TypeTransformerFailedError(f"cannot read the table {uri}: {error}") from error

    def _validate_columns(self, table: pa.Table) -> pa.Table:
        check_columns(table.schema, self.python_type, self.engine)
        return table


class ArrowTransformer(TableTransformer):
    table_class = pa.Table

    def to_arrow(self, table: pa.Table) -> pa.Table:
        return table

    def from_arrow(self, table: pa.Table) -> pa.Table:
        return table

    def find_difference(self, table: pa.Table, restored: pa.Table) -> str | None:
        if table.shape != restored.shape:
            return f"its shape {table.shape} would be read back as {restored.shape}"
        for index, (field, restored_field) in enumerate(zip(table.schema, restored.schema, strict=True)):
            if field != restored_field:
                return describe_type_change(field.name, field.type, restored_field.type)
            if pa.types.is_dictionary(field.type) and field.type.ordered and table[index] != restored[index]:
                return describe_value_change(field.name)
        return None


def describe_type_change(column: object, original_type: object, restored_type: object) -> str:
    return f"column {column!r} of type {original_type} would be read back as {restored_type}"


def describe_value_change(column: object) -> str:
    return f"the values of column {column!r} would change when read back"


def _format_class_name(cls: type) -> str:
    return f"{cls.__module__.partition('.')[0]}.{cls.__name__}".removeprefix("builtins.")
