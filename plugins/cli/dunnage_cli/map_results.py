"""The result formats of `dunnage map`, JSON Lines and CSV. Both are valid input for another map."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dunnage_cli.streams import json_text, write_line
from dunnage_formats.sheets import (
    DIRECTORY_HEADING,
    ERROR_HEADING,
    NEEDS_ESCAPE_PATTERN,
    STATUS_FAILED,
    STATUS_HEADING,
    STATUS_SUCCEEDED,
    merge_columns,
)

_UNPRINTABLE_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_NUMBER_PATTERN = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")


class Row(NamedTuple):
    """One validated row of a map.

    Attributes:
        arguments: The arguments of its call.
        json_inputs: All its inputs as JSON data, including defaults.
        passthrough_cells: Its cells that map to no input, by heading.
        sheet_directory: The directory of its sheet, unless that is the working directory.
        upstream_error: The error of a previous map that failed on it. Such a row is not run.
    """

    arguments: dict[str, Any]
    json_inputs: dict[str, Any]
    passthrough_cells: dict[str, Any]
    sheet_directory: str | None = None
    upstream_error: str | None = None


def write_json_row(row: Row, **result_fields: Any) -> None:
    """Print `row` and `result_fields`, such as `outputs` or `error`, as a line of JSON."""
    optional_fields = {"columns": row.passthrough_cells, "folder": row.sheet_directory}
    non_empty_fields = {key: value for key, value in optional_fields.items() if value}
    write_line(json_text({"inputs": row.json_inputs, **non_empty_fields, **result_fields}))


class CsvWriter:
    """Prints results as CSV: the passthrough columns, the inputs, the status, the outputs and the error.

    The constructor prints the header.
    """

    def __init__(self, rows: Sequence[Row], input_names: Iterable[str], output_names: Iterable[str]) -> None:
        self._passthrough_headings = dict.fromkeys(heading for row in rows for heading in row.passthrough_cells)
        self._input_names = dict.fromkeys(input_names)
        self._output_names = dict.fromkeys(output_names)
        self._has_directory_column = any(row.sheet_directory for row in rows)
        headings = list(merge_columns(self._passthrough_headings, self._input_names, self._output_names))
        headings.insert(len(headings) - len(self._output_names), STATUS_HEADING)
        headings.append(ERROR_HEADING)
        if self._has_directory_column:
            headings.append(DIRECTORY_HEADING)
        _write_csv_line(headings)

    def write_row(self, row: Row, outputs: Mapping[str, Any] | None = None, error: str | None = None) -> None:
        """Print `row` with its `outputs`, or with its `error`."""
        source_values = [
            *map(row.passthrough_cells.get, self._passthrough_headings),
            *map(row.json_inputs.get, self._input_names),
        ]
        values = [
            *(None if value == "" else value for value in source_values),
            STATUS_FAILED if outputs is None else STATUS_SUCCEEDED,
            *map((outputs or {}).get, self._output_names),
            error,
        ]
        if self._has_directory_column:
            values.append(row.sheet_directory)
        _write_csv_line(values)


def _escape_cell(value: Any) -> Any:
    """Return `value` as a CSV cell that a spreadsheet does not evaluate.

    Text that could be a formula gets an apostrophe prefix. Empty or unprintable text becomes an apostrophe and a JSON
    string.
    """
    if value is None or type(value) is int or (type(value) is float and _NUMBER_PATTERN.fullmatch(repr(value))):
        return value
    if not isinstance(value, str):
        text = json_text(value)
        return _escape_cell(json.loads(text)) if text.startswith('"') else text  # NaN and the infinities are strings.
    if not value or _UNPRINTABLE_PATTERN.search(value):
        return f"'{json_text(value)}"
    return f"'{value}" if NEEDS_ESCAPE_PATTERN.match(value) and not _NUMBER_PATTERN.fullmatch(value) else value


def _write_csv_line(values: Iterable[Any]) -> None:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC, lineterminator="").writerow(map(_escape_cell, values))
    write_line(line.getvalue())
