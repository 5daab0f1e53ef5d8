"""The functions that read the history of the current `DUNNAGE_HOME` from Python."""

import json
import os
from dataclasses import dataclass
from typing import Any

from dunnage.storage import get_home
from dunnage_history.explanation import Explanation, explain_row
from dunnage_history.files import RecordedFile, decode_files
from dunnage_history.lineage import Lineage, LineageTracer
from dunnage_history.producers import ProducerIndex
from dunnage_history.recorder import flush_sessions
from dunnage_history.store import CallRow, History


@dataclass(frozen=True)
class RecordedCall:
    """A call in the history. The fields that are not listed are those of `dunnage.CallRecord`.

    Attributes:
        status: As in `CallRecord`, or `killed` if its process terminated first.
        seconds: The time from its first attempt to its end, or None if it made none or has not ended.
        queue_seconds: The time for which it waited for resources.
        identity: A digest for each component of its cache key, or None if its task is not cached.
        parents: The ids of the calls whose futures or files it took.
        input_files: The files and directories among its inputs.
        output_files: Those that it returned or published.
    """

    id: str
    run: str
    task: str
    label: str
    status: str
    cached: bool
    inputs: dict[str, Any]
    image: str
    image_id: str | None
    command: str | None
    queued_at: float
    started_at: float | None
    finished_at: float | None
    seconds: float | None
    queue_seconds: float | None
    cpu_seconds: float | None
    peak_memory: int | None
    job_id: str | None
    node: str | None
    error: str | None
    identity: dict[str, str] | None
    parents: list[str]
    input_files: list[RecordedFile]
    output_files: list[RecordedFile]


def list_calls(
    *, task: str | None = None, run: str | None = None, failed: bool = False, limit: int | None = None
) -> list[RecordedCall]:
    """Return the latest `limit` calls that match the filters of `dunnage runs`, oldest first."""
    index = ProducerIndex(history := _open_history())
    run_id = run and history.resolve_run_id(run)
    rows = history.list_calls(failed_only=failed, task_name=task, run_id=run_id, limit=limit)
    return [_convert_row(row, index) for row in rows]


def get_call(call_id: str) -> RecordedCall:
    """Return the call with this id or unique prefix. Raise InputError if there is none."""
    history = _open_history()
    return _convert_row(history.get_call(call_id), ProducerIndex(history))


def explain_call(call_id: str) -> Explanation:
    """Return why a call was no cache hit, as `dunnage explain` does. For a hit, there are no reasons."""
    history = _open_history()
    return explain_row(history, history.get_call(call_id))


def trace_lineage(path: str | os.PathLike[str]) -> Lineage:
    """Return how the file or directory at a path or URI was made. Raise InputError if no recorded call wrote it."""
    location = getattr(path, "location", None) or os.fspath(path)  # A remote File has no `__fspath__`.
    return LineageTracer(_open_history()).trace_location(location)


def _open_history() -> History:
    flush_sessions()
    return History(get_home())


def _convert_row(row: CallRow, index: ProducerIndex) -> RecordedCall:
    fields = {name: getattr(row, name, None) for name in RecordedCall.__dataclass_fields__}
    converted_fields: dict[str, Any] = fields | {
        "cached": bool(row.cached),
        "inputs": json.loads(row.inputs),
        "seconds": row.run_seconds,
        "identity": json.loads(row.identity or "null"),
        "parents": index.list_parent_ids(row),
        "input_files": decode_files(row.input_files),
        "output_files": decode_files(row.output_files),
    }
    return RecordedCall(**converted_fields)
