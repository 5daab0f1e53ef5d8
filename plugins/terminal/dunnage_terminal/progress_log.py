"""Report progress as timestamped lines, for a standard error that is a file or a pipe."""

import logging
import sys
import threading
import time
from collections import Counter
from contextlib import suppress

from dunnage_terminal.counts import CallCounter, format_counts, format_seconds
from dunnage_terminal.settings import get_progress_mode
lazy from dunnage import CallRecord, runtime
lazy from dunnage.backends import start_thread
lazy from dunnage.errors import strip_escapes

_INITIAL_DELAY_SECONDS = 2
_POLL_SECONDS = 0.5
_MAX_LISTED_CALLS = 20
"""For each task, this many calls have their own lines, and so do this many further failures."""
_MIN_INTERVAL_SECONDS = 5
_MAX_INTERVAL_SECONDS = 300
_INTERVAL_FRACTION_OF_RUNTIME = 0.1
_MAX_LINE_LENGTH = 400


class ProgressLog:
    """Prints a line for each state change of a task's first calls, periodic counts for the rest, and a final summary.

    Lines are buffered until there have been unfinished calls for `_INITIAL_DELAY_SECONDS` in total, so a quick program
    prints nothing. A cache hit is only counted, and starts no thread.
    """

    def __init__(self) -> None:
        self._has_shutdown_callback = False
        self.reset_after_fork()

    def reset_after_fork(self) -> None:
        self._lock = threading.RLock()
        self._has_thread = False
        self._reset_counts()

    def add_call(self, record: CallRecord) -> None:
        with self._lock:
            if not self._counter.unfinished_calls:
                self._busy_since = time.monotonic()
            if self._start_time is None:
                self._begin_run(record)
            self._counter.add_call(record)

    def start_attempt(self, record: CallRecord) -> None:
        with self._lock:
            if record not in self._counter.unfinished_calls:
                return
            if record.attempts == 1 and self._claim_line(record.task, "started"):
                self._listed_calls.add(record)
            if record in self._listed_calls:
                self._add_call_line(record, "started", f", attempt {record.attempts}" if record.attempts > 1 else "")
            else:
                self._changed_tasks[record.task] = None
            self._print_due_lines()
            if not self._has_thread:
                with suppress(RuntimeError):  # No thread can start during interpreter shutdown.
                    start_thread("progress", self._poll_until_idle)
                    self._has_thread = True

    def finish_call(self, record: CallRecord) -> None:
        if record not in self._counter.unfinished_calls:
            return
        with self._lock:
            self._counter.finish_call(record)
            if not self._counter.unfinished_calls:
                self._busy_seconds += time.monotonic() - self._busy_since
            if record in self._listed_calls or (record.status == "failed" and self._claim_line(record.task, "failed")):
                self._listed_calls.discard(record)
                duration = f" after {format_seconds(record.seconds or 0)}" if record.attempts else ""
                reason = f": {record.error.partition('\n')[0]}" if record.error else ""
                self._add_call_line(record, record.status, duration + reason)
            else:
                self._changed_tasks[record.task] = None
            self._print_due_lines()

    def _reset_counts(self) -> None:
        self._counter = CallCounter()
        self._listed_calls: set[CallRecord] = set()
        self._line_counts: Counter[tuple[str, str]] = Counter()
        self._changed_tasks: dict[str, None] = {}  # An ordered set of the tasks with changes that no line reports.
        self._pending_lines: list[tuple[float, str]] = []
        self._start_time: float | None = None
        self._busy_seconds = self._busy_since = self._next_count_time = self._delay_seconds = 0.0
        self._run_id = ""

    def _begin_run(self, record: CallRecord) -> None:
        self._start_time, self._run_id = time.monotonic(), record.run
        self._delay_seconds = 0 if get_progress_mode() == "on" else _INITIAL_DELAY_SECONDS
        self._next_count_time = self._start_time + _MIN_INTERVAL_SECONDS
        if not self._has_shutdown_callback:
            self._has_shutdown_callback = True
            runtime.add_shutdown_callback(self._print_summary)

    def _claim_line(self, task_name: str, event: str) -> bool:
        """Count an `event` of the task, and return whether it is within `_MAX_LISTED_CALLS`."""
        self._line_counts[task_name, event] += 1
        return self._line_counts[task_name, event] <= _MAX_LISTED_CALLS

    def _add_call_line(self, record: CallRecord, event: str, suffix: str) -> None:
        self._pending_lines.append((time.time(), f"{event:<9} {record.id} {record.label}{suffix}"))

    def _poll_until_idle(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            with self._lock:
                self._print_due_lines()
                if not self._counter.unfinished_calls:
                    self._has_thread = False
                    return

    def _print_due_lines(self) -> None:
        now = time.monotonic()
        busy_seconds = self._busy_seconds + (now - self._busy_since if self._counter.unfinished_calls else 0)
        if self._start_time is None or busy_seconds < self._delay_seconds:
            return
        if self._changed_tasks and now >= self._next_count_time:
            interval_seconds = max((now - self._start_time) * _INTERVAL_FRACTION_OF_RUNTIME, _MIN_INTERVAL_SECONDS)
            self._next_count_time = now + min(interval_seconds, _MAX_INTERVAL_SECONDS)
            status_counts = self._counter.count_statuses()
            self._pending_lines += [
                (time.time(), f"progress  {task}: {format_counts(status_counts[task])}") for task in self._changed_tasks
            ]
            self._changed_tasks.clear()
        self._flush_lines()

    def _print_summary(self) -> None:
        """Print the final counts, unless the run was too short to be reported or had only one call."""
        with self._lock:
            status_counts = self._counter.count_statuses()
            totals = sum(status_counts.values(), Counter[str]())
            if self._start_time and self._busy_seconds >= self._delay_seconds and totals.total() > 1:
                duration = format_seconds(time.monotonic() - self._start_time)
                lines = [f"summary   {task}: {format_counts(counts)}" for task, counts in status_counts.items()]
                lines.append(f"finished  run {self._run_id} after {duration}: {format_counts(totals)}")
                self._pending_lines += [(time.time(), line) for line in lines]
                self._flush_lines()
            self._reset_counts()

    def _flush_lines(self) -> None:
        lines, self._pending_lines = self._pending_lines, []
        for timestamp, line in lines:
            _write_line(timestamp, strip_escapes(line).replace("\n", " ")[:_MAX_LINE_LENGTH])


def _write_line(timestamp: float, line: str) -> None:
    logger = logging.getLogger("dunnage.progress")
    # A program that configures logging determines the format of its standard error.
    if logger.hasHandlers() and get_progress_mode() != "on":
        logger.info("%s", line)
    elif sys.stderr is not None:
        with suppress(OSError, ValueError):  # The stream is closed, or its reader has exited.
            sys.stderr.write(f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(timestamp))} [dunnage] {line}\n")
            sys.stderr.flush()
