"""The implementation of `dunnage runs` and `dunnage logs`."""

import json
import os
import sys
import time
from datetime import datetime
from typing import Any

import click

from dunnage.errors import strip_escapes
from dunnage.storage import get_home
from dunnage_cli import json_text, tell
from dunnage_history.files import decode_files
from dunnage_history.formatting import format_duration, format_size, format_timestamp
from dunnage_history.producers import ProducerIndex
from dunnage_history.store import STATUS_KILLED, CallRow, History

_DEFAULT_LIMIT = 20
_MAX_LINE_LENGTH = 300
_OUTCOME_COLORS = {"succeeded": "green", "cached": "cyan", "failed": "red", STATUS_KILLED: "red", "running": "yellow"}
_INTERNAL_FIELDS: tuple[str, ...] = (
    "owner",
    "updated_at",
    "size",
    "container",
    "resolved_at",
    "definition_id",
    "search_keys",
)
_INTERNAL_FIELDS += ("miss_reason", "entry_id", "entry_source", "entry_created_at", "parent_groups")


def print_calls(
    *, failed_only: bool, task_name: str | None, run_or_call_id: str | None, limit: int | None, as_json: bool
) -> None:
    """Print the latest calls that match the filters, as a table or as JSON Lines."""
    history = History(get_home())
    limit = limit or (None if as_json else _DEFAULT_LIMIT)
    run_id = run_or_call_id and history.resolve_run_id(run_or_call_id)
    calls = history.list_calls(failed_only=failed_only, task_name=task_name, run_id=run_id, limit=limit and limit + 1)
    if limit and len(calls) > limit:
        tell(f"These are the last {limit:,} calls. For more, use --limit.")
        del calls[0]
    if as_json:
        log_names = set(os.listdir(history.log_directory)) if history.log_directory.is_dir() else set()
        index = ProducerIndex(history)
        for call in calls:
            log_path = f"{history.log_directory}/{call.id}.log" if f"{call.id}.log" in log_names else None
            sys.stdout.buffer.write(f"{json_text(_encode_call(call, index) | {'log': log_path})}\n".encode())
        sys.stdout.flush()
    elif calls:
        click.echo(_format_table(calls))
    else:
        tell("No recorded call matches the filters." if failed_only or task_name else "No calls are recorded.")


def print_log(call_id: str) -> None:
    """Print a call's log to standard output, and its outcome to standard error."""
    history = History(get_home())
    call = history.get_call(call_id)
    try:
        click.echo(history.get_log_path(call.id).read_text("utf-8", "replace"), nl=False)
    except FileNotFoundError:
        tell("The call was a cache hit, so nothing ran." if call.cached else "The log is empty.")
    tell(f"{call.label}: {call.outcome}")
    if call.has_failed or call.status == "skipped":
        tell(call.failure_reason)
    if call.leftovers and os.path.exists(call.leftovers) and call.leftovers not in call.failure_reason:
        tell(f"Partial outputs: {call.leftovers}")


def _encode_call(call: CallRow, index: ProducerIndex) -> dict[str, Any]:
    data = call._asdict()
    for name in _INTERNAL_FIELDS:
        del data[name]
    for name in ("queued_at", "started_at", "finished_at"):
        data[name] = data[name] and datetime.fromtimestamp(data[name]).astimezone().isoformat()
    data["resources"] = {"cpu": data.pop("cpu"), "memory": data.pop("memory")}
    for name in ("input_files", "output_files"):
        data[name] = [file._asdict() for file in decode_files(data[name])]
    data["identity"] = json.loads(call.identity or "null")
    data["parents"], data["queue_seconds"] = index.list_parent_ids(call), call.queue_seconds
    return data | {"cached": bool(call.cached), "inputs": json.loads(call.inputs)}


def _format_table(calls: list[CallRow]) -> str:
    rows = [["ID", "WHEN", "STATUS", "TIME", "MEMORY", "CALL"], *map(_format_cells, calls)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for call, (call_id, start_time, outcome, duration, memory, label) in zip([None, *calls], rows, strict=True):
        colored_outcome = click.style(outcome.ljust(widths[2]), fg=_OUTCOME_COLORS.get(outcome))
        usage = f"{duration:>{widths[3]}}  {memory:>{widths[4]}}"
        lines.append(f"{call_id:<{widths[0]}}  {start_time:<{widths[1]}}  {colored_outcome}  {usage}  {label}")
        if call and call.has_failed:
            lines.append(click.style(" " * (widths[0] + 2) + _get_first_line(call.failure_reason), dim=True))
    return "\n".join(lines)


def _format_cells(call: CallRow) -> list[str]:
    seconds = time.time() - call.started_at if call.status == "running" and call.started_at else call.run_seconds
    return [
        call.id,
        format_timestamp(call.started_at or call.queued_at),
        call.outcome,
        format_duration(seconds),
        format_size(call.peak_memory),
        _get_first_line(call.label),
    ]


def _get_first_line(text: str) -> str:
    return strip_escapes(text).partition("\n")[0][:_MAX_LINE_LENGTH]
