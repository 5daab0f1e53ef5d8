"""The messages between the caller and the container. Both sides import this module."""

import json
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

ITEMS_FILE = "items"
REPORT_FILE = ".dunnage-report"
WORK_DIRECTORY = "working-directory"
REQUEST_FIFO, REPORT_FIFO, STDOUT_FIFO, STDERR_FIFO = FIFO_NAMES = (".requests", ".reports", ".stdout", ".stderr")
READY_LINE = b"dunnage worker ready\n"
MARKER_START = b"\x01"
MARKER_DIGIT_COUNT = 8

FRAME_HEADER = struct.Struct("<QI")
"""The size of the rest of the frame, and the number of its parts. The size of each part follows, and then the parts."""


class Settings(NamedTuple):
    """The last command-line argument of the container's process, as a JSON array.

    Attributes:
        mode: `call` runs one call, `batch` runs the items in the input directory, and `serve` reads them from a FIFO.
        inputs: The actual input directory.
        outputs: The actual output directory.
        declared_inputs: The input directory that the paths in `inputs.json` start with.
        declared_outputs: The output directory that the paths in an output must start with.
        is_batched: Whether the function takes and returns lists.
        has_workdir: Whether the task sets its working directory.
        has_own_cgroup: Whether `/sys/fs/cgroup` describes this container alone.
        log_level: The level of the caller's root logger.
        marker_token: The token in the markers that attribute a batch's output to its items.
    """

    mode: str
    inputs: str
    outputs: str
    declared_inputs: str
    declared_outputs: str
    is_batched: bool
    has_workdir: bool
    has_own_cgroup: bool
    log_level: int
    marker_token: str


class Failure(NamedTuple):
    """Why an item has no outputs.

    Attributes:
        kind: `exception` from the function, `loading` for one before it could be called, or `result` for a bad value.
        summary: The type and the text of the exception, or the description of the bad value.
        traceback: The formatted traceback.
        python_version: The container's version, such as `3.10`.
        missing_module: The module that an ImportError names.
        is_syntax_error: Whether the shipped source could not be compiled.
    """

    kind: str
    summary: str
    traceback: str = ""
    python_version: str = ""
    missing_module: str = ""
    is_syntax_error: bool = False


class ItemResult(NamedTuple):
    """The result of one call.

    Attributes:
        contents: The content of each output that is not a file in its output directory, by name.
        has_files: Whether its output directory exists.
        failure: Set if it has no outputs.
    """

    contents: dict[str, bytes]
    has_files: bool = False
    failure: Failure | None = None


class Report(NamedTuple):
    """The results of one request, and its usage of resources where the worker measures it."""

    results: list[ItemResult]
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    oom_killed: bool = False


def pack_frame(parts: Sequence[bytes]) -> bytes:
    sizes = struct.pack(f"<{len(parts)}Q", *map(len, parts))
    return b"".join([FRAME_HEADER.pack(len(sizes) + sum(map(len, parts)), len(parts)), sizes, *parts])


def get_frame_size(prefix: bytes | bytearray) -> int:
    """Return the size of the frame that starts with `prefix`, or that of its header if `prefix` is shorter."""
    return FRAME_HEADER.size + (FRAME_HEADER.unpack_from(prefix)[0] if len(prefix) >= FRAME_HEADER.size else 0)


def unpack_frame(frame: bytes) -> list[bytes]:
    """Return the parts of `frame`. Raises ValueError if it is truncated or malformed."""
    try:
        _, part_count = FRAME_HEADER.unpack_from(frame)
        sizes = struct.unpack_from(f"<{part_count}Q", frame, FRAME_HEADER.size)
    except struct.error as error:
        raise ValueError(f"the frame's header is invalid: {error}") from None
    parts, offset = [], FRAME_HEADER.size + 8 * part_count
    for size in sizes:
        parts.append(frame[offset : offset + size])
        offset += size
    if offset != len(frame):
        raise ValueError(f"the frame has {len(frame)} bytes, and its header declares {offset}")
    return parts


def pack_report(report: Report) -> bytes:
    results = [(list(result.contents), result.has_files, result.failure) for result in report.results]
    contents = [content for result in report.results for content in result.contents.values()]
    return pack_frame([json.dumps([results, *report[1:]]).encode(), *contents])


def unpack_report(frame: bytes, item_count: int) -> Report:
    """Raises ValueError unless `frame` is a report on `item_count` items. A container may have written anything."""
    header, *parts = unpack_frame(frame)
    contents = iter(parts)
    try:
        items, cpu_seconds, peak_memory, oom_killed = json.loads(header.decode())
        results = [
            ItemResult({_check_name(name): next(contents) for name in names}, bool(has_files), _parse_failure(failure))
            for names, has_files, failure in items
        ]
        report = Report(results, cpu_seconds and float(cpu_seconds), peak_memory and int(peak_memory), bool(oom_killed))
    except (TypeError, StopIteration, RecursionError, OverflowError) as error:
        raise ValueError(f"the report is malformed: {error!r}") from None
    if len(results) != item_count:
        raise ValueError(f"the report has {len(results)} results for {item_count} items")
    return report


def format_marker(token: str, item_index: int) -> bytes:
    """Return the bytes that precede the output of a run whose first item has `item_index`."""
    return MARKER_START + f"{token}{item_index:0{MARKER_DIGIT_COUNT}}\n".encode()


def _check_name(name: Any) -> str:
    if not isinstance(name, str) or name in ("", ".", "..") or "/" in name or "\0" in name:
        raise ValueError(f"{name!r} is not the name of an output")
    return name


def _parse_failure(fields: Any) -> Failure | None:
    if fields is None:
        return None
    kind, summary, traceback, python_version, missing_module = map(str, fields[:-1])
    return Failure(kind, summary, traceback, python_version, missing_module, bool(fields[-1]))
