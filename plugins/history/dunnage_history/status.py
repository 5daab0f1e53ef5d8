"""The implementation of `dunnage status`. SQLite does the counting, so that a large run loads only a few rows."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import click

from dunnage.backends import JobRegistry
from dunnage.errors import InputError, strip_escapes
from dunnage.storage import get_home, is_owner_dead
from dunnage_cli import count_jobs, json_text
from dunnage_history.formatting import format_duration, format_timestamp
from dunnage_history.store import STATUS_KILLED, UNFINISHED_STATUSES, CallRow, History

_COMMON_OUTCOMES = ("queued", "running", "cached", "succeeded", "failed")
_OUTCOMES = (*_COMMON_OUTCOMES, "skipped", "cancelled", STATUS_KILLED)
_MAX_LISTED_CALLS = 10
_MAX_JSON_CALLS = 100
_MAX_LINE_LENGTH = 300

_COUNT_QUERY = """
SELECT task, status, cached, count(*), min(queued_at), max(updated_at) FROM calls WHERE run = ?
GROUP BY task, status, cached ORDER BY min(queued_at)
"""
_STARTED_QUERY = "SELECT 1 FROM calls WHERE run = ? AND backend = ? AND started_at NOT NULL LIMIT 1"
_LIST_QUERY = "SELECT id FROM calls WHERE run = ? AND status = ? ORDER BY coalesce(started_at, queued_at) LIMIT ?"


@dataclass(frozen=True)
class RunStatus:
    """The progress of one run.

    Attributes:
        state: `running`, `killed`, `finished`, or `idle` if no call is unfinished but the process may be alive.
        task_counts: The number of calls, by task name and outcome.
        running_calls: The calls that have been running longest, or that were running when the process was killed.
        failed_calls: The earliest failed calls.
    """

    run_id: str
    state: str
    started_at: float
    updated_at: float
    task_counts: dict[str, Counter[str]]
    running_calls: list[CallRow]
    failed_calls: list[CallRow]

    @property
    def total_counts(self) -> Counter[str]:
        """The number of calls of all tasks, by outcome."""
        return sum(self.task_counts.values(), Counter[str]())


def print_status(run_or_call_id: str | None, backend_names: Sequence[str] = (), *, as_json: bool) -> None:
    """Print the status of the run that `run_or_call_id` identifies, or of the latest run if it is None."""
    history = History(get_home())
    call_limit = _MAX_JSON_CALLS if as_json else _MAX_LISTED_CALLS
    job_counts = count_jobs(backend_names)
    try:
        status = _read_status(history, history.resolve_run_id(run_or_call_id), call_limit)
    except InputError:
        if not job_counts or (run_or_call_id and run_or_call_id not in job_counts):
            raise
        status = None  # The jobs are from another home, or the history is disabled.
    if as_json:
        click.echo(json_text((_encode_status(status) if status else {}) | ({"jobs": job_counts} if job_counts else {})))
    else:
        click.echo("\n\n".join(filter(None, [_format_status(status) if status else "", _format_jobs(job_counts)])))


def _has_left_cluster(history: History, run_id: str) -> bool:
    """Return whether the run has released the lock that it takes with its first cluster job, on any login node."""
    return any(
        history.database.query(_STARTED_QUERY, run_id, registry.backend_name) and not registry.is_run_alive(run_id)
        for registry in JobRegistry.list_registries()
    )


def _read_status(history: History, run_id: str, call_limit: int) -> RunStatus:
    def list_calls(status: str) -> list[CallRow]:
        if status not in stored_statuses:
            return []
        rows = history.database.query(_LIST_QUERY, run_id, status, call_limit)
        return [history.get_call(call_id) for (call_id,) in rows]

    # Check liveness first: a process that exits normally after the count would otherwise appear killed.
    (latest_call,) = history.list_calls(run_id=run_id, limit=1)
    has_exited = is_owner_dead(latest_call.owner) or _has_left_cluster(history, run_id)
    groups = history.database.query(_COUNT_QUERY, run_id)
    task_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for task, status, is_cached, count, _, _ in groups:
        is_killed = has_exited and status in UNFINISHED_STATUSES
        task_counts[task][STATUS_KILLED if is_killed else "cached" if is_cached else status] += count
    stored_statuses = {status for _, status, *_ in groups}
    if stored_statuses.intersection(UNFINISHED_STATUSES):
        state = STATUS_KILLED if has_exited else "running"
    else:
        state = "finished" if has_exited else "idle"
    return RunStatus(
        run_id=run_id,
        state=state,
        started_at=min(queued_at for *_, queued_at, _ in groups),
        updated_at=max(updated_at for *_, updated_at in groups),
        task_counts=task_counts,
        running_calls=list_calls("running"),
        failed_calls=list_calls("failed"),
    )


def _encode_status(status: RunStatus) -> dict[str, Any]:
    return {
        "run": status.run_id,
        "state": status.state,
        "started_at": _encode_timestamp(status.started_at),
        "updated_at": _encode_timestamp(status.updated_at),
        "counts": _encode_counts(status.total_counts),
        "tasks": {task: _encode_counts(counts) for task, counts in status.task_counts.items()},
        "running": [_encode_call(call) for call in status.running_calls],
        "failed": [_encode_call(call) | {"error": call.failure_reason} for call in status.failed_calls],
    }


def _encode_counts(counts: Counter[str]) -> dict[str, int]:
    return {outcome: counts[outcome] for outcome in _OUTCOMES}


def _encode_call(call: CallRow) -> dict[str, Any]:
    started_at = call.started_at and _encode_timestamp(call.started_at)
    return {"id": call.id, "task": call.task, "label": call.label, "attempts": call.attempts, "started_at": started_at}


def _encode_timestamp(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).astimezone().isoformat()


def _format_status(status: RunStatus) -> str:
    totals, is_running = status.total_counts, status.state == "running"
    finished_count = totals.total() - totals["queued"] - totals["running"] - totals[STATUS_KILLED]
    duration = format_duration((time.time() if is_running else status.updated_at) - status.started_at)
    lines = [
        f"Run {status.run_id}: {status.state}. {finished_count:,} of {totals.total():,} calls ended "
        f"in {duration}, since {format_timestamp(status.started_at)}.",
        "",
        *_format_table(status),
    ]
    if status.running_calls:
        lines += ["", "Running:" if is_running else "Running when the process was killed:"]
        for call in status.running_calls:
            elapsed = (
                f", for {format_duration(time.time() - call.started_at)}" if is_running and call.started_at else ""
            )
            lines.append(f"  {call.id}  {_get_first_line(call.label)}{elapsed}")
        lines += _format_omitted_count(totals["running"] - _MAX_LISTED_CALLS, f"--run {status.run_id}")
    if status.failed_calls:
        lines += ["", "Failed:"]
        for call in status.failed_calls:
            lines += [f"  {call.id}  {_get_first_line(call.label)}", f"    {_get_first_line(call.failure_reason)}"]
        lines += _format_omitted_count(totals["failed"] - _MAX_LISTED_CALLS, f"--failed --run {status.run_id}")
    return "\n".join(lines)


def _format_jobs(job_counts: Mapping[str, Counter[str]]) -> str:
    lines = [
        f"  run {run_id}: {', '.join(f'{count:,} {state}' for state, count in sorted(counts.items()))}"
        for run_id, counts in job_counts.items()
    ]
    return "\n".join(["Cluster jobs, which `dunnage cancel RUN` cancels:", *lines]) if lines else ""


def _format_table(status: RunStatus) -> list[str]:
    totals = status.total_counts
    outcomes = [outcome for outcome in _OUTCOMES if outcome in _COMMON_OUTCOMES or totals[outcome]]
    rows = [["TASK", *map(str.upper, outcomes)]]
    for task, counts in status.task_counts.items():
        rows.append([_get_first_line(task), *(f"{counts[outcome]:,}" for outcome in outcomes)])
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(name_width), *map(str.rjust, cells, widths, strict=True)]) for name, *cells in rows]


def _format_omitted_count(omitted_count: int, filters: str) -> list[str]:
    return [f"  and {omitted_count:,} more: dunnage runs {filters}"] if omitted_count > 0 else []


def _get_first_line(text: str) -> str:
    return strip_escapes(text).partition("\n")[0][:_MAX_LINE_LENGTH]
