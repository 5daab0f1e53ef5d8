"""The columns and the escapes in the results of `dunnage map`, which are also a valid sheet."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from dunnage_formats.sheets.parameters import normalize_name

STATUS_HEADING = "dunnage_status"
ERROR_HEADING = "dunnage_error"
DIRECTORY_HEADING = "dunnage_folder"
STATUS_SUCCEEDED = "succeeded"
STATUS_FAILED = "failed"

# Some spreadsheets also interpret the full-width forms of these characters as the start of a formula.
NEEDS_ESCAPE_PATTERN = re.compile(r"'|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\n]")


def merge_columns(*groups: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `groups` of values by heading. On a collision, the heading in the earlier group gains a suffix."""
    merged: dict[str, Any] = {}
    for group in reversed(groups):
        used_names, renamed_group = set(map(normalize_name, merged)), {}
        for heading, value in group.items():
            while normalize_name(heading) in used_names or heading in renamed_group:
                heading += " (earlier)"
            renamed_group[heading] = value
        merged = renamed_group | merged
    return merged


def unescape_cell(cell: str) -> str:
    """Return the original text of a `cell` that `dunnage map` wrote."""
    if cell.startswith("'\""):
        with suppress(ValueError):
            return str(json.loads(cell[1:]))
    return cell[1:] if cell.startswith("'") and NEEDS_ESCAPE_PATTERN.match(cell, 1) else cell
