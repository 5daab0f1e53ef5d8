"""Read a sheet as a list of records."""

import logging
import os
from collections.abc import Collection, Mapping
from typing import Any

from dunnage import REQUIRED, Dir, File, TypeEngine
from dunnage.errors import DefinitionError, InputError, TypeTransformerFailedError
from dunnage.storage import EMPTY_DIR, Reference, is_remote, to_local_path
from dunnage.types import Relocation, get_location, wrap_user_error
from dunnage_formats.sheets.columns import ColumnMapper, ColumnMapping
from dunnage_formats.sheets.frontend import Frontend, format_count
from dunnage_formats.sheets.parameters import InputValue, Parameter, Parameters
from dunnage_formats.sheets.paths import get_base_directory
from dunnage_formats.sheets.raw_rows import RawRow
from dunnage_formats.sheets.rows import CellError, RowReader, make_cell_error
from dunnage_records import RecordTransformer

logger = logging.getLogger("dunnage")


def read_sheet[T](
    path: str | os.PathLike[str] | File,
    record_type: type[T],
    *,
    columns: Mapping[str, str] = frozendict(),
    ignored_columns: Collection[str] = (),
    section: str | None = None,
    engine: TypeEngine | None = None,
) -> list[T]:
    """Return a `record_type` for each row of a CSV, TSV or JSON Lines file, by the rules of `dunnage map`.

    Args:
        path: A local file. The relative paths in it start at its directory.
        record_type: A NamedTuple, a dataclass, a Pydantic model or a TypedDict.
        columns: The heading of each field whose column has another name.
        ignored_columns: The headings of columns that must not be read, even if they resemble a field.
        section: The `[Section]` to read, in a file that has several.
        engine: Converts the cells. By default it is the default engine.

    Raises:
        InputError: The file or some of its rows are invalid. The message names each line and column.
    """
    record = (engine or TypeEngine.default()).transformer(record_type)
    if not isinstance(record, RecordTransformer):
        raise DefinitionError(
            "read_sheet takes a NamedTuple, a TypedDict, or a dataclass or a Pydantic model that has no serializer "
            f"for the whole class, got {record.name}"
        )
    parameters = Parameters(
        Parameter(field.name, field.transformer, REQUIRED if field.required else field.default, "field", field.aliases)
        for field in record.fields
    )
    ignored_headings = [ignored_columns] if isinstance(ignored_columns, str) else ignored_columns
    mapper = ColumnMapper(parameters, (), columns.items(), ignored_headings, _PythonFrontend())
    local_path = to_local_path(os.fspath(path))
    rows = _RecordReader(record, mapper, get_base_directory(local_path)).read_rows(local_path, section)
    records = [row for row in rows if row is not None]
    if failed_count := len(rows) - len(records):
        logger.warning("%s: skipping %s that failed in a previous map", local_path, format_count(failed_count, "row"))
    return records


class _PythonFrontend(Frontend):
    noun = "field"
    value_sources = "column"
    section_option = "section=NAME"

    def notify(self, message: str) -> None:
        logger.info("read_sheet: %s", message)

    def format_column_option(self, name: str | None = None, heading: str | None = None) -> str:
        return f"columns={{{name or 'FIELD'!r}: {heading or 'HEADING'!r}}}"

    def format_ignore_option(self, heading: str) -> str:
        return f"ignored_columns={[heading]}"


class _RecordReader[T](RowReader[T | None]):
    def __init__(self, record: RecordTransformer[T], mapper: ColumnMapper, base_directory: str) -> None:
        super().__init__(mapper, base_directory, {})
        self._record = record

    def build_row(self, raw_row: RawRow, mapping: ColumnMapping, values: dict[str, InputValue]) -> T:
        with _ExistenceCheck():
            for heading, parameter in mapping.inputs.items():
                if parameter.transformer.may_contain_files and parameter.name in values:
                    try:
                        parameter.transformer.to_json(values[parameter.name].value)
                    except TypeTransformerFailedError as error:
                        raise make_cell_error(heading, f"field {error.prepend_path(parameter.name)}") from None
        field_values: dict[str, Any] = {name: values[name].value for name in self.mapper.parameters if name in values}
        try:
            return self._record.build(field_values)
        except Exception as error:  # A validator or a `__post_init__` may raise anything.
            raise InputError(str(wrap_user_error(error, self._record.name))) from error

    def build_failed_row(self, raw_row: RawRow) -> None:
        return None

    def format_row_error(self, raw_row: RawRow, error: InputError) -> str:
        column = f", column {error.heading!r}" if isinstance(error, CellError) else ""
        return f"{raw_row.position}{column}: {error}"


class _ExistenceCheck(Relocation):
    """Inside its `with` block, converting a local File or Dir that does not exist is an error."""

    def move(self, reference: Reference) -> str:
        location = get_location(reference)
        if isinstance(reference, File | Dir) and not is_remote(location) and location != EMPTY_DIR:
            if not os.path.exists(path := to_local_path(location)):
                raise TypeTransformerFailedError(f"{path} does not exist")
            if os.path.isdir(path) != isinstance(reference, Dir):
                raise TypeTransformerFailedError(
                    f"{path} is not a {'directory' if isinstance(reference, Dir) else 'file'}"
                )
        return location
