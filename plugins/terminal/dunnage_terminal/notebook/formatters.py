"""HTML for files, directories and futures. Rendering never waits for a call, queries a store or copies a file."""

import base64
import codecs
import os
import reprlib
from concurrent.futures import Future
from contextlib import suppress
from html import escape
from itertools import islice
from typing import Any

lazy from rich.filesize import decimal

from dunnage import Dir, File, GraphFuture, TaskFuture
from dunnage.errors import strip_escapes
from dunnage.storage import is_remote, redact_credentials
from dunnage_terminal.counts import format_seconds, get_status

_MAX_PREVIEW_BYTES = 2000
_MAX_PREVIEW_LINES = 10
_MAX_IMAGE_BYTES = 1_000_000
_MAX_ERROR_LENGTH = 4000
_IMAGE_TYPES = {b"\x89PNG\r\n": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}
_RESULT_REPR = reprlib.Repr(maxstring=200, maxother=400)


def register_formatters(shell: Any) -> None:
    """Register the HTML formatters with the IPython `shell`."""
    formatter = shell.display_formatter.formatters["text/html"]
    formatter.for_type(File, render_reference)
    formatter.for_type(Dir, render_reference)
    formatter.for_type(GraphFuture, render_future)


def render_reference(reference: File | Dir) -> str:
    """Return the name and location of `reference`, and a preview if it has a local path."""
    heading = f"<b>{type(reference).__name__}</b> {_render_code(reference.name or '')}"
    # Opening lazy content could copy it, download it, or rerun the call that produced it.
    if content := reference.lazy_content:
        return f"<div>{heading} in the result cache, {decimal(content.size)}</div>"
    heading += f" at {_render_code(redact_credentials(reference.path))}"
    if is_remote(reference.path):
        return f"<div>{heading}</div>"
    with suppress(OSError, ValueError):
        if os.path.isdir(reference):
            return f"<div>{heading}</div>{_render_entries(os.fspath(reference))}"
        if os.path.isfile(reference):  # Opening a FIFO would block.
            byte_count = os.path.getsize(reference)
            return f"<div>{heading}, {decimal(byte_count)}</div>{_render_content(os.fspath(reference), byte_count)}"
    return f"<div>{heading}</div>"


def render_future(future: GraphFuture[Any]) -> str:
    """Return the current state of `future`, with its result or error. A failure does not count as retrieved."""
    has_outcome = future.done() and not future.cancelled()
    error = Future.exception(future) if has_outcome else None
    if isinstance(future, TaskFuture):
        record = future.record
        duration = f" after {format_seconds(record.seconds)}" if record.attempts and record.seconds else ""
        state = f"{_render_code(record.label)} {get_status(record)}{duration}"
    else:
        state = "failed" if error else "succeeded" if has_outcome else "cancelled" if future.cancelled() else "pending"
    heading = f"<div><b>Future</b> {state}</div>"
    if error:
        return heading + _render_block(f"{type(error).__name__}: {error}"[:_MAX_ERROR_LENGTH])
    if not has_outcome:
        return heading
    result = future.result()
    is_reference = isinstance(result, File | Dir)
    return heading + (render_reference(result) if is_reference else _render_block(_RESULT_REPR.repr(result)))


def _render_entries(path: str) -> str:
    with os.scandir(path) as entries:
        names = [entry.name + "/" * entry.is_dir() for entry in islice(entries, _MAX_PREVIEW_LINES + 1)]
    return _render_lines(sorted(names), is_truncated=False)


def _render_content(path: str, byte_count: int) -> str:
    with open(path, "rb") as file:
        head = file.read(_MAX_PREVIEW_BYTES)
        for signature, media_type in _IMAGE_TYPES.items():
            if head.startswith(signature) and byte_count <= _MAX_IMAGE_BYTES:
                data = base64.b64encode(head + file.read(_MAX_IMAGE_BYTES)).decode()
                return f'<img src="data:{media_type};base64,{data}" style="max-width: 100%">'
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(head)  # It omits a truncated last character.
    except UnicodeDecodeError:
        return ""
    return "" if "\0" in text else _render_lines(text.splitlines(), is_truncated=byte_count > len(head))


def _render_lines(lines: list[str], *, is_truncated: bool) -> str:
    ellipsis = ["…"] if is_truncated or len(lines) > _MAX_PREVIEW_LINES else []
    return _render_block("\n".join(lines[:_MAX_PREVIEW_LINES] + ellipsis))


def _render_block(text: str) -> str:
    return f"<pre>{_escape_text(text)}</pre>"


def _render_code(text: str) -> str:
    return f"<code>{_escape_text(text)}</code>"


def _escape_text(text: str) -> str:
    """Escape HTML, and the surrogates of a file name that is not UTF-8, which a notebook cannot store."""
    return escape(strip_escapes(text).encode(errors="backslashreplace").decode())
