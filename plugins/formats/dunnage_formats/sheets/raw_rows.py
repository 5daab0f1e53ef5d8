"""Split a sheet or a JSON Lines file into rows whose cells are not yet converted to a task's inputs."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from dunnage.errors import InputError
from dunnage.types import format_value
from dunnage_formats.sheets.columns import ColumnMapper
from dunnage_formats.sheets.layout import ParameterLookup, Sheet, parse_sheet
from dunnage_formats.sheets.parameters import AMBIGUOUS_NUMBER_PATTERN
from dunnage_formats.sheets.result_columns import (
    DIRECTORY_HEADING,
    ERROR_HEADING,
    STATUS_HEADING,
    STATUS_SUCCEEDED,
    merge_columns,
    unescape_cell,
)
from dunnage_formats.sheets.text import JSON_SUFFIXES, parse_json_values, starts_with_json_object

_DECIMAL_PATTERN = re.compile(r"[+-]?\d*\.\d+")
_RESULT_KEYS = {"inputs", "columns", "folder", "outputs", "error"}
_UNKNOWN_ERROR = "unknown error"


@dataclass
class RawRow:
    """One row of a sheet or a JSON file.

    Attributes:
        position: Its line number, and item number in a JSON array, formatted for error messages.
        cells: Its values by heading. In a sheet they are strings, or None for an empty cell.
        is_from_sheet: Whether the file is CSV or TSV.
        parse_error: Why the row is malformed, if it is.
        ambiguous_number_headings: The columns in which a point may be a thousands separator.
        output_headings: The output columns, if the row is a result of a previous map. Otherwise None.
        upstream_error: The error of the previous map, if it failed on this row.
        sheet_directory: The directory of the sheet that the previous map read, unless that was its working directory.
    """

    position: str
    cells: dict[str, Any] = field(default_factory=dict)
    is_from_sheet: bool = False
    parse_error: str | None = None
    ambiguous_number_headings: frozenset[str] = frozenset()
    output_headings: tuple[str, ...] | None = None
    upstream_error: str | None = None
    sheet_directory: str | None = None


def parse_raw_rows(path: str, text: str, mapper: ColumnMapper, section: str | None) -> list[RawRow]:
    """Split `text` into rows. The suffix of `path` is a hint for its format."""
    suffix = Path(path).suffix.lower()
    if suffix in JSON_SUFFIXES or starts_with_json_object(text):
        return list(_parse_json_rows(text, mapper))
    sheet = parse_sheet(text, mapper.find_parameter, "\t" if suffix == ".tsv" else ",", section, mapper.frontend)
    if sheet is None:
        first_line = format_value(text.lstrip().partition("\n")[0])
        raise InputError(
            f"no header names the {mapper.frontend.noun}s ({', '.join(mapper.parameters)}), separated by commas, tabs "
            f"or semicolons. The first line is {first_line}. "
            f"For other headings, add {mapper.frontend.format_column_option()}."
        )
    return list(_parse_sheet_rows(sheet, mapper))


def _parse_json_rows(text: str, mapper: ColumnMapper) -> Iterator[RawRow]:
    for line_number, value in parse_json_values(text):
        for item_number, row in enumerate(value if isinstance(value, list) else [value], 1):
            position = f"line {line_number}" if row is value else f"line {line_number}, item {item_number}"
            if not isinstance(row, dict):
                message = f"expected an object with the {mapper.frontend.noun}s by name, got {format_value(row)}"
                yield RawRow(position, parse_error=message)
            elif _is_map_result(row) and not all(map(mapper.find_parameter, row)):
                outputs = row.get("outputs", {})
                has_succeeded = "outputs" in row and "error" not in row
                yield RawRow(
                    position,
                    merge_columns(row.get("columns", {}), row["inputs"], outputs),
                    output_headings=tuple(outputs),
                    upstream_error=None if has_succeeded else row["error"] or _UNKNOWN_ERROR,
                    sheet_directory=row.get("folder"),
                )
            else:
                yield RawRow(position, row)


def _is_map_result(row: Mapping[str, Any]) -> bool:
    return (
        row.keys() <= _RESULT_KEYS
        and "inputs" in row
        and ("outputs" in row or "error" in row)
        and all(isinstance(value, str if key in ("error", "folder") else dict) for key, value in row.items())
    )


def _parse_sheet_rows(sheet: Sheet, mapper: ColumnMapper) -> Iterator[RawRow]:
    headings = _make_unique_headings(sheet, mapper.find_parameter)
    ambiguous_number_headings = frozenset(
        heading for index, heading in enumerate(headings) if _may_use_thousands_separator(sheet, index)
    )
    output_headings = None
    if STATUS_HEADING in headings:
        output_headings = tuple(
            heading
            for heading in headings[headings.index(STATUS_HEADING) + 1 :]
            if heading not in ("", ERROR_HEADING, DIRECTORY_HEADING)
        )
    else:  # Validate the header even if the sheet has no rows.
        mapper.map_headings(tuple(filter(None, headings)), None)
    for record in sheet.records:
        cells = {heading: cell or None for heading, cell in zip_longest(headings, record.cells) if heading}
        row = RawRow(
            f"line {record.line_number}",
            cells,
            is_from_sheet=True,
            parse_error=sheet.find_record_error(record),
            ambiguous_number_headings=ambiguous_number_headings,
            output_headings=output_headings,
        )
        if output_headings is not None:
            row.cells = cells = {heading: cell and unescape_cell(cell) for heading, cell in cells.items()}
            error, row.sheet_directory = cells.pop(ERROR_HEADING, None), cells.pop(DIRECTORY_HEADING, None)
            if cells.pop(STATUS_HEADING) != STATUS_SUCCEEDED:
                row.upstream_error = error or _UNKNOWN_ERROR
        yield row


def _make_unique_headings(sheet: Sheet, find_parameter: ParameterLookup) -> list[str]:
    """Return a unique heading for each non-empty column, including an unnamed one such as the index of pandas."""
    headings: list[str] = []
    used_headings = set()
    header = map(unescape_cell, sheet.header) if STATUS_HEADING in sheet.header else sheet.header
    for index, heading in enumerate(header):
        if heading in used_headings and find_parameter(heading):
            raise InputError(f"duplicate column {heading!r}")
        if heading in used_headings or (not heading and any(sheet.iterate_column(index))):
            heading = f"{heading} column {index + 1}".lstrip()
        if heading:
            used_headings.add(heading)
        headings.append(heading)
    return headings


def _may_use_thousands_separator(sheet: Sheet, column_index: int) -> bool:
    """Return whether a point in the column may be a thousands separator.

    Spreadsheets separate cells with semicolons in the locales where 1.234 means 1234. A cell such as 0.5 proves that
    the column uses decimal points.
    """
    decimals = filter(_DECIMAL_PATTERN.fullmatch, sheet.iterate_column(column_index))
    return sheet.separator == ";" and all(map(AMBIGUOUS_NUMBER_PATTERN.fullmatch, decimals))
