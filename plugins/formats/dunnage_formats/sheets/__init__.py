"""The sheet reader that `read_sheet` and `dunnage map` share."""

lazy from dunnage_formats.sheets.columns import ColumnMapper, ColumnMapping
lazy from dunnage_formats.sheets.frontend import Frontend
lazy from dunnage_formats.sheets.parameters import InputValue, Parameter, Parameters
lazy from dunnage_formats.sheets.paths import RelativePathResolver, get_base_directory
lazy from dunnage_formats.sheets.raw_rows import RawRow
lazy from dunnage_formats.sheets.result_columns import (
    DIRECTORY_HEADING,
    ERROR_HEADING,
    NEEDS_ESCAPE_PATTERN,
    STATUS_FAILED,
    STATUS_HEADING,
    STATUS_SUCCEEDED,
    merge_columns,
)
lazy from dunnage_formats.sheets.rows import RowReader
lazy from dunnage_formats.sheets.text import JSON_SUFFIXES, parse_json_values, read_text, starts_with_json_object

__all__ = [
    "DIRECTORY_HEADING",
    "ERROR_HEADING",
    "JSON_SUFFIXES",
    "NEEDS_ESCAPE_PATTERN",
    "STATUS_FAILED",
    "STATUS_HEADING",
    "STATUS_SUCCEEDED",
    "ColumnMapper",
    "ColumnMapping",
    "Frontend",
    "InputValue",
    "Parameter",
    "Parameters",
    "RawRow",
    "RelativePathResolver",
    "RowReader",
    "get_base_directory",
    "merge_columns",
    "parse_json_values",
    "read_text",
    "starts_with_json_object",
]
