"""Write results to standard output, and all other text to standard error."""

import json
import os
import re
import sys
from functools import cache
from typing import Any

from dunnage.errors import strip_escapes


@cache
def reserve_stdout() -> int:
    """Return a duplicate of the stdout file descriptor for results, and redirect stdout to stderr."""
    result_descriptor = os.dup(1)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return result_descriptor


def write(data: bytes) -> None:
    """Write `data` to standard output unbuffered, so that a reader receives each result immediately."""
    remaining = memoryview(data)
    while remaining:
        remaining = remaining[os.write(reserve_stdout(), remaining) :]


def write_line(line: str) -> None:
    """Write `line` and a newline to standard output."""
    if _are_streams_on_same_terminal():  # The live summary intercepts sys.stderr, and redraws itself below the line.
        _write_stderr_line(line)
    else:
        write(f"{line}\n".encode(errors="backslashreplace"))


def emit(data: Any) -> None:
    """Print `data`, a command's only result, as JSON. It is indented if standard output is a terminal."""
    write_line(json_text(data, 2 if os.isatty(reserve_stdout()) else None))


def tell(message: str) -> None:
    """Print `message` on standard error, without terminal escape sequences."""
    _write_stderr_line(strip_escapes(message))


def json_text(data: Any, indent: int | None = None) -> str:
    """Return `data` as strict JSON, with all control characters escaped."""
    try:
        text = json.dumps(data, ensure_ascii=False, allow_nan=False, indent=indent)
    except ValueError:  # JSON has no NaN or Infinity, so they become strings.
        return json_text(json.loads(json.dumps(data), parse_constant=str), indent)
    # JSON allows unescaped DEL and C1 controls. Surrogates come from file names that are not UTF-8.
    return re.sub(r"[\x7f-\x9f\ud800-\udfff]", lambda match: f"\\u{ord(match[0]):04x}", text)


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`, such as `1 row` or `1,200 rows`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _write_stderr_line(line: str) -> None:
    sys.stderr.write(f"{line}\n")
    sys.stderr.flush()


@cache
def _are_streams_on_same_terminal() -> bool:
    return os.isatty(2) and os.path.sameopenfile(reserve_stdout(), 2)
