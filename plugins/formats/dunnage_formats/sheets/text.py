"""Read a text file, and the JSON values in it."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dunnage.errors import InputError
from dunnage.types import parse_json

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
# Allowed between JSON values: whitespace, comment lines and Markdown code fences.
_IGNORED_TEXT_PATTERN = re.compile(r"(?:\s+|(?:#|//|```)[^\r\n]*)*")


def read_text(path: str) -> str:
    """Return the text of the UTF-8 file at `path`, or of standard input if `path` is `-`."""
    try:
        text = (sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()).decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line_number}: invalid UTF-8. Save the file as UTF-8, or from a spreadsheet as 'CSV UTF-8'."
        ) from None
    if not text.strip():
        raise InputError(f"{path} is empty")
    if "\0" in text:
        line_number = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}, line {line_number}: unexpected NUL character. Save the file as UTF-8 text.")
    return text


def parse_json_values(text: str) -> Iterator[tuple[int, Any]]:
    """Yield `(line_number, value)` for each top-level JSON value in `text`."""
    decoder = json.JSONDecoder(object_pairs_hook=_build_object, parse_float=_parse_finite_float)
    line_number, start, end = 1, 0, 0
    while (next_start := _skip_ignored_text(text, end)) < len(text):
        line_number += text.count("\n", start, next_start)
        start = next_start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            excerpt = text[max(error.pos - 30, error.pos - error.colno + 1) : error.pos + 30].partition("\n")[0]
            raise InputError(f"line {error.lineno}: invalid JSON: {error.msg}, near {excerpt!r}") from None
        except RecursionError:
            raise InputError(f"line {line_number}: the JSON value is nested too deeply") from None
        except ValueError as error:
            raise InputError(f"line {line_number}: {error}") from None
        yield line_number, value


def starts_with_json_object(text: str) -> bool:
    """Return whether `text` starts with `{`, after any whitespace and comments."""
    return text.startswith("{", _skip_ignored_text(text, 0))


def _skip_ignored_text(text: str, position: int) -> int:
    match = _IGNORED_TEXT_PATTERN.match(text, position)
    return match.end() if match else position


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a dict, and reject a duplicate key."""
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise InputError(f"duplicate key {key!r}")
        mapping[key] = value
    return mapping


def _parse_finite_float(text: str) -> float:
    number: float = parse_json(text)  # Preserves the digits, for conversion to Decimal or int.
    if abs(number) > sys.float_info.max:
        raise InputError(f"{text} is too large for a float")
    return number
