"""Convert all the rows of a file to values, or report the invalid ones."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache
from typing import Any

from dunnage.errors import InputError
from dunnage.storage import is_remote
from dunnage.types import format_value
from dunnage_formats.sheets.columns import ColumnMapper, ColumnMapping
from dunnage_formats.sheets.frontend import Frontend, format_count
from dunnage_formats.sheets.parameters import (
    AMBIGUOUS_NUMBER_PATTERN,
    InputValue,
    Parameter,
    make_ambiguous_number_error,
)
from dunnage_formats.sheets.paths import RelativePathResolver
from dunnage_formats.sheets.raw_rows import RawRow, parse_raw_rows
from dunnage_formats.sheets.text import read_text

_MAX_DISPLAYED_ERRORS = 10
_PROGRESS_MESSAGE_ROW_COUNT = 10_000
_NULL_MARKERS = {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "none", "null", "nil", "no_file", "false", "-", "--", "."}


class _ColumnMappingError(InputError):
    """An error that applies to the entire file, and is reported once instead of for each row."""


class CellError(InputError):
    """An invalid value in the column `heading`."""

    heading: str


class RowReader[R](ABC):
    """Converts each row of a file to an `R`.

    Args:
        mapper: Maps the file's headings to parameters.
        base_directory: Where its relative paths start.
        json_defaults: The defaults, as JSON data, that the inputs of a previous map must not override.
    """

    def __init__(self, mapper: ColumnMapper, base_directory: str, json_defaults: Mapping[str, Any]) -> None:
        self.mapper = mapper
        self.json_defaults = json_defaults
        self._sheet_resolver = RelativePathResolver(base_directory)
        # A previous map's results contain paths from its sheet and from its flags, and may be saved in any directory.
        self._get_result_resolver = cache(
            lambda sheet_directory: RelativePathResolver(sheet_directory or base_directory, base_directory, "")
        )

    @abstractmethod
    def build_row(self, raw_row: RawRow, mapping: ColumnMapping, values: dict[str, InputValue]) -> R:
        """Return the result for a row whose cells have these `values`, or raise InputError."""

    @abstractmethod
    def build_failed_row(self, raw_row: RawRow) -> R:
        """Return the result for a row on which a previous map failed."""

    def format_row_error(self, raw_row: RawRow, error: InputError) -> str:
        """Return the line that reports an invalid row."""
        return f"{raw_row.position}: {error}"

    def read_rows(self, path: str, section: str | None, consequence: str = "") -> list[R]:
        """Return the rows of `path`, or raise an InputError that has `consequence` and lists the invalid ones."""
        text, notify = read_text(path), self.mapper.frontend.notify
        rows, row_errors = [], []
        try:
            raw_rows = parse_raw_rows(path, text, self.mapper, section)
            if len(raw_rows) > _PROGRESS_MESSAGE_ROW_COUNT:
                notify(f"Validating {len(raw_rows):,} rows.")
            for raw_row in raw_rows:
                try:
                    rows.append(self._convert_row(raw_row))
                except _ColumnMappingError as error:
                    raise InputError(f"{raw_row.position}: {error}") from None
                except InputError as error:
                    row_errors.append(self.format_row_error(raw_row, error))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if row_errors:
            lines = [f"{path} has {format_count(len(row_errors), 'invalid row')}{consequence}."]
            lines += row_errors[:_MAX_DISPLAYED_ERRORS]
            if len(row_errors) > _MAX_DISPLAYED_ERRORS:
                lines.append(f"and {len(row_errors) - _MAX_DISPLAYED_ERRORS:,} more")
            raise InputError("\n  ".join(lines))
        if not rows:
            notify(f"{path} has no rows.")
        return rows

    def _convert_row(self, raw_row: RawRow) -> R:
        if raw_row.parse_error:
            raise InputError(raw_row.parse_error)
        if raw_row.upstream_error is not None:
            return self.build_failed_row(raw_row)
        try:
            mapping = self.mapper.map_headings(tuple(raw_row.cells), raw_row.output_headings)
        except InputError as error:
            raise _ColumnMappingError(str(error)) from None
        return self.build_row(raw_row, mapping, self._parse_cells(raw_row, mapping))

    def _parse_cells(self, raw_row: RawRow, mapping: ColumnMapping) -> dict[str, InputValue]:
        is_map_result, frontend = raw_row.output_headings is not None, self.mapper.frontend
        resolver = self._get_result_resolver(raw_row.sheet_directory) if is_map_result else self._sheet_resolver
        _reject_unmapped_file_columns(raw_row, mapping, resolver, frontend)
        values = {}
        with resolver:
            for heading, parameter in mapping.inputs.items():
                try:
                    input_value = _parse_cell(raw_row, heading, parameter, resolver)
                except InputError as error:
                    raise make_cell_error(heading, str(error)) from None
                if input_value is None:
                    continue
                json_value = input_value.json_value
                is_inherited = heading in mapping.inherited_headings
                if is_inherited and json_value != self.json_defaults.get(parameter.name, json_value):
                    raise _ColumnMappingError(
                        f"the previous map's value {format_value(json_value)} for {heading!r} would override the "
                        f"default of input {parameter.name}. {frontend.format_column_hint(parameter.name, heading)}"
                    )
                values[parameter.name] = input_value
        return values


def make_cell_error(heading: str, message: str) -> CellError:
    """Return the error for a cell in the column `heading`."""
    error = CellError(message)
    error.heading = heading
    return error


def _reject_unmapped_file_columns(
    raw_row: RawRow, mapping: ColumnMapping, resolver: RelativePathResolver, frontend: Frontend
) -> None:
    """Reject a passthrough column that contains files while a file input is unmapped.

    Otherwise a column `fastq_2` and an optional input `r2` would silently turn paired-end reads into single-end reads.
    """
    if not mapping.unmapped_file_inputs:
        return
    input_name = mapping.unmapped_file_inputs[0]
    for heading in mapping.candidate_headings:
        if _is_file_cell(raw_row.cells[heading], resolver):
            raise _ColumnMappingError(
                f"column {heading!r} contains files but matches no {frontend.noun}. "
                f"It may be intended for {input_name}. {frontend.format_column_hint(input_name, heading)}"
            )


def _is_file_cell(cell: Any, resolver: RelativePathResolver) -> bool:
    if isinstance(cell, list) and cell:
        cell = cell[0]
    if not isinstance(cell, str) or cell in _NULL_MARKERS:
        return False
    if cell.startswith('["'):
        cell = cell[2:].partition('"')[0]
    return is_remote(cell) or (("/" in cell or "." in cell) and bool(resolver.find_existing_paths(cell)))


def _parse_cell(
    raw_row: RawRow, heading: str, parameter: Parameter, resolver: RelativePathResolver
) -> InputValue | None:
    """Return the value of the cell under `heading`, or None if `parameter` keeps its default."""
    cell = raw_row.cells[heading]
    if not raw_row.is_from_sheet or (cell is None and heading in (raw_row.output_headings or ())):
        return parameter.parse_data(cell)
    if cell is None:
        if parameter.is_required and not parameter.is_optional:
            raise InputError(f"{parameter.noun} {parameter.name} has no default, and its cell is empty")
        return InputValue(None, None) if parameter.is_required else None
    if (
        heading in raw_row.ambiguous_number_headings
        and float in parameter.types
        and AMBIGUOUS_NUMBER_PATTERN.fullmatch(cell)
    ):
        raise make_ambiguous_number_error(parameter, cell)
    if parameter.is_optional and cell.casefold() in _NULL_MARKERS:
        if parameter.takes_files:
            if any(os.path.isdir(path) == parameter.takes_directory for path in resolver.find_existing_paths(cell)):
                raise InputError(
                    f"{parameter.noun} {parameter.name}: {cell!r} is both a null marker and an existing path. "
                    f"Write ./{cell} for the path, or leave the cell empty for None."
                )
            return InputValue(None, None)
        if (parameter.is_required or parameter.default is None) and not parameter.can_parse(cell):
            return InputValue(None, None)
    return parameter.parse_text(cell)
