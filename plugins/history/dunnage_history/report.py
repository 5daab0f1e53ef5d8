"""The implementation of `dunnage report`: a self-contained HTML page, without scripts, for one run."""

import os
import shlex
import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import click
import jinja2

from dunnage import __version__
from dunnage.errors import strip_escapes
from dunnage.storage import get_home
from dunnage_history.formatting import format_duration, format_size, format_timestamp
from dunnage_history.graph import lay_out_graph
from dunnage_history.producers import ProducerIndex
from dunnage_history.store import STATUS_KILLED, CallRow, History
from dunnage_history.timeline import Bar, TimeAxis

_OUTCOMES = ("succeeded", "cached", "failed", STATUS_KILLED, "skipped", "cancelled", "running", "queued")
_MAX_DETAILED_FAILURES = 100
_MAX_TABLE_ROWS = 500
_LOG_HEAD_BYTES = 2000
_LOG_TAIL_BYTES = 8000


class Usage(NamedTuple):
    """The time, CPUs or memory that a task's calls used. A value that was not measured is None.

    Attributes:
        median: The median over the calls.
        maximum: The maximum over the calls.
        limit: The limit of the call with the maximum, if the task set one.
    """

    median: float | None
    maximum: float | None
    limit: float | None


class TaskSummary(NamedTuple):
    """The statistics of one task in a run.

    Attributes:
        name: The task's name.
        outcome_counts: The number of calls by outcome.
        total_seconds: The total duration of its calls that ran.
        saved_seconds: The total duration of the original calls of its cache hits.
        queue: The time for which its calls waited for resources.
        time: The duration of its calls, or for a cache hit that of the original call.
        cpu: The average number of CPUs that each of those calls used.
        memory: The peak memory of those calls.
        example: The slowest of those calls, or else its first call.
        bars: Its bars in the timeline.
    """

    name: str
    outcome_counts: dict[str, int]
    total_seconds: float
    saved_seconds: float
    queue: Usage
    time: Usage
    cpu: Usage
    memory: Usage
    example: CallRow
    bars: list[Bar]


def write_report(run_or_call_id: str | None, output_path: str | None) -> None:
    """Write a run's report to `output_path` and print that path. If it is `-`, write the report to standard output."""
    history = History(get_home())
    run_id = history.resolve_run_id(run_or_call_id)
    html = render_report(history, history.list_calls(run_id=run_id)).encode()
    if output_path == "-":
        sys.stdout.buffer.write(html)
        return
    output_path = output_path or f"dunnage-{run_id}.html"
    with open(output_path, "wb") as file:
        file.write(html)
    click.echo(output_path)


def render_report(history: History, calls: Sequence[CallRow]) -> str:
    """Return the HTML report for `calls`, which belong to one run."""
    axis = TimeAxis(calls, time.time())
    calls_by_task = defaultdict(list)
    for call in calls:
        calls_by_task[call.task].append(call)
    # List the calls that ran first, because earlier releases recorded their dependents as failed.
    failures = sorted((call for call in calls if call.has_failed), key=lambda call: not call.attempts)
    index = ProducerIndex(history)
    origins = {call.id: origin for call in calls if call.cached and (origin := index.find_origin(call))}
    origins = {call_id: origin for call_id, origin in origins.items() if not origin.cached}
    slowest_calls = sorted(calls, key=lambda call: (origins.get(call.id) or call).run_seconds or 0, reverse=True)
    tasks = [_summarize_task(name, task_calls, origins, axis) for name, task_calls in calls_by_task.items()]
    program = history.load_document(calls[0].run)
    return _load_template().render(
        version=__version__,
        calls=calls,
        outcome_counts=_count_outcomes(calls),
        axis=axis,
        tasks=tasks,
        origins=origins,
        program=program and shlex.join(program["arguments"]),
        graph=lay_out_graph(calls, index),
        detailed_failures=[(call, _read_log_excerpt(history, call)) for call in failures[:_MAX_DETAILED_FAILURES]],
        other_failures=failures[_MAX_DETAILED_FAILURES : _MAX_DETAILED_FAILURES + _MAX_TABLE_ROWS],
        failure_count=len(failures),
        table_calls=calls if len(calls) <= _MAX_TABLE_ROWS else slowest_calls[:_MAX_TABLE_ROWS],
    )


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dunnage_history"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: strip_escapes(value) if type(value) is str else value,
    )
    environment.filters.update(
        duration=format_duration,
        size=format_size,
        timestamp=format_timestamp,
        number="{:,}".format,
        percent=lambda fraction: f"{100 * fraction:.2f}%",
    )
    environment.globals.update(format_duration=format_duration, format_size=format_size, format_cpus=_format_cpus)
    return environment.get_template("report.html")


def _format_cpus(count: float) -> str:
    return f"{round(count, 2):g}"


def _summarize_task(name: str, calls: list[CallRow], origins: Mapping[str, CallRow], axis: TimeAxis) -> TaskSummary:
    executed_calls = [call for call in calls if call.attempts and not call.cached]
    original_calls = [origins[call.id] for call in calls if call.id in origins]
    measured_calls = list({call.id: call for call in executed_calls + original_calls}.values())
    return TaskSummary(
        name,
        _count_outcomes(calls),
        sum(call.seconds or 0 for call in executed_calls),
        sum(call.seconds or 0 for call in original_calls),
        _summarize_usage([(call.queue_seconds, None) for call in executed_calls]),
        _summarize_usage([(call.seconds, call.time_limit) for call in measured_calls]),
        _summarize_usage([(call.average_cpus, call.cpu) for call in measured_calls]),
        _summarize_usage([(call.peak_memory, call.memory) for call in measured_calls]),
        max(measured_calls or calls, key=lambda call: call.run_seconds or 0),
        axis.lay_out_bars(calls),
    )


def _count_outcomes(calls: Iterable[CallRow]) -> dict[str, int]:
    counts = Counter(call.outcome for call in calls)
    return {outcome: counts[outcome] for outcome in _OUTCOMES if counts[outcome]}


def _summarize_usage(samples: list[tuple[float | None, float | None]]) -> Usage:
    """Summarize `samples`, which has a `(value, limit)` pair for each call."""
    measured_samples = [(value, limit) for value, limit in samples if value is not None]
    if not measured_samples:
        return Usage(None, None, samples[-1][1] if samples else None)
    maximum, limit = max(measured_samples, key=lambda sample: sample[0])
    return Usage(statistics.median(value for value, _ in measured_samples), maximum, limit)


def _read_log_excerpt(history: History, call: CallRow) -> str:
    try:
        with open(history.get_log_path(call.id), "rb") as file:
            data = file.read(_LOG_HEAD_BYTES + _LOG_TAIL_BYTES)
            if file.read(1):
                file.seek(-_LOG_TAIL_BYTES, os.SEEK_END)
                omission_marker = f"\n[... `dunnage logs {call.id}` shows more ...]\n"
                data = data[:_LOG_HEAD_BYTES] + omission_marker.encode() + file.read()
    except FileNotFoundError:
        return ""
    return data.decode(errors="replace")
