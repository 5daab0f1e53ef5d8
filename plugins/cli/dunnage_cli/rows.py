"""Read and validate all the rows of a map before any of them runs."""

import os
import shlex
from collections.abc import Collection, Mapping

from dunnage.types import format_value
from dunnage_cli.encoding import encode_default
from dunnage_cli.loader import Task
from dunnage_cli.map_results import Row
from dunnage_cli.streams import format_count, tell
from dunnage_formats.sheets import (
    ColumnMapper,
    ColumnMapping,
    Frontend,
    InputValue,
    Parameters,
    RawRow,
    RowReader,
    get_base_directory,
)


class _CommandLineFrontend(Frontend):
    noun = "input"
    value_sources = "column or flag"
    section_option = "--section"

    def notify(self, message: str) -> None:
        tell(message)

    def format_column_option(self, name: str | None = None, heading: str | None = None) -> str:
        return f"--column {shlex.quote(f'{name or "INPUT"}={heading or "HEADING"}')}"

    def format_ignore_option(self, heading: str) -> str:
        return f"--ignore-column {shlex.quote(heading)}"


def build_mapper(
    parameters: Parameters,
    shared_names: Collection[str],
    column_options: Collection[str],
    ignored_headings: Collection[str],
) -> ColumnMapper:
    """Return the mapper for the `INPUT=HEADING` values of `--column`, and the values of `--ignore-column`."""
    options = (option.partition("=") for option in column_options)
    explicit_headings = [(name, heading or name) for name, _, heading in options]
    return ColumnMapper(parameters, shared_names, explicit_headings, ignored_headings, _CommandLineFrontend())


def read_rows(
    task: Task, path: str, shared_inputs: Mapping[str, InputValue], mapper: ColumnMapper, section: str | None = None
) -> list[Row]:
    """Return the rows of the file at `path`, or raise an InputError that lists the invalid ones.

    `shared_inputs` apply to all rows.
    """
    reader = _CallReader(task, get_base_directory(path), shared_inputs, mapper)
    rows = reader.read_rows(path, section, ", so nothing was run")
    if headings := list(dict.fromkeys(heading for row in rows for heading in row.passthrough_cells)):
        tell(f"These columns match no input, and are copied to the results: {format_value(headings)[1:-1]}.")
    if failed_count := sum(row.upstream_error is not None for row in rows):
        tell(f"Skipping {format_count(failed_count, 'row')} that failed in a previous map.")
    return rows


class _CallReader(RowReader[Row]):
    """Converts the rows of a file in `base_directory` to the inputs of `task`."""

    def __init__(
        self, task: Task, base_directory: str, shared_inputs: Mapping[str, InputValue], mapper: ColumnMapper
    ) -> None:
        json_defaults = {
            name: encode_default(task, parameter)
            for name, parameter in mapper.parameters.items()
            if not parameter.is_required
        }
        super().__init__(mapper, base_directory, json_defaults)
        self._task = task
        self._shared_inputs = shared_inputs
        is_working_directory = os.path.realpath(base_directory) == os.getcwd()
        self._sheet_directory = None if is_working_directory else os.path.abspath(base_directory)

    def build_row(self, raw_row: RawRow, mapping: ColumnMapping, values: dict[str, InputValue]) -> Row:
        inputs = {**self._shared_inputs, **values}
        arguments = {name: input_value.value for name, input_value in inputs.items()}
        self._task.preview(arguments)
        json_inputs = {
            name: inputs[name].json_value if name in inputs else self.json_defaults[name]
            for name in self.mapper.parameters
        }
        empty_value = "" if raw_row.is_from_sheet else None
        passthrough_cells = {
            heading: empty_value if raw_row.cells[heading] is None else raw_row.cells[heading]
            for heading in mapping.passthrough_headings
        }
        return Row(arguments, json_inputs, passthrough_cells, raw_row.sheet_directory or self._sheet_directory)

    def build_failed_row(self, raw_row: RawRow) -> Row:
        cells = {heading: cell for heading, cell in raw_row.cells.items() if cell is not None}
        json_inputs = {heading: cells.pop(heading) for heading in list(cells) if heading in self.mapper.parameters}
        return Row({}, json_inputs, cells, raw_row.sheet_directory or self._sheet_directory, raw_row.upstream_error)
