"""Coordinate the log lines and the live summary, which share standard error."""

import sys
import threading
import time

from dunnage_terminal.counts import CallCounter
lazy from dunnage import CallRecord, Progress
lazy from dunnage.backends import start_thread
lazy from dunnage_terminal.summary import LiveSummary

_INITIAL_DELAY_SECONDS = 0.3  # Work that finishes sooner draws nothing, and avoids the cost of importing rich.
_REDRAW_INTERVAL_SECONDS = 0.1


class Screen:
    """Displays the summary from `_INITIAL_DELAY_SECONDS` after a call or a transfer starts until all have finished."""

    def __init__(self) -> None:
        self.reset_state()

    def reset_state(self) -> None:
        self._lock = threading.RLock()
        self._counter = CallCounter()
        self._transfers: list[Progress] = []
        self._summary: LiveSummary | None = None
        self._draw_time: float | None = None  # It is None while nothing is unfinished.
        self._has_thread = False

    def add_call(self, record: CallRecord) -> None:
        with self._lock:
            self._counter.add_call(record)
            self._start_or_stop_drawing()

    def finish_call(self, record: CallRecord) -> None:
        if record in self._counter.unfinished_calls:
            with self._lock:
                self._counter.finish_call(record)
                self._start_or_stop_drawing()

    def update_transfer(self, progress: Progress) -> None:
        with self._lock:
            if progress in self._transfers:
                self._transfers.remove(progress)
            elif not progress.is_over:
                self._transfers.append(progress)
            self._start_or_stop_drawing()

    def write_lines(self, text: str) -> None:
        with self._lock:
            if self._summary:
                self._summary.print_above(text)
            else:
                print(text, end="", file=sys.stderr, flush=True)

    def _start_or_stop_drawing(self) -> None:
        if not (self._counter.unfinished_calls or self._transfers):
            # Erase the summary before the last call returns, so that it cannot overlap a prompt.
            if self._summary:
                self._summary.close()
            self._draw_time = self._summary = None
        elif self._draw_time is None:
            self._draw_time = time.monotonic() + _INITIAL_DELAY_SECONDS
            if not self._has_thread:
                start_thread("terminal", self._draw_until_idle)
                self._has_thread = True

    def _draw_until_idle(self) -> None:
        """Consecutive short calls share this thread, since starting one costs as much as a cache hit."""
        try:
            while (delay_seconds := self._draw_if_due()) is not None:
                time.sleep(delay_seconds)
        except BaseException:
            self._has_thread = False
            raise

    def _draw_if_due(self) -> float | None:
        """Return the time until the next drawing, or None if the thread must exit."""
        with self._lock:
            if self._draw_time is None:
                self._has_thread = False
                return None
            if (remaining_seconds := self._draw_time - time.monotonic()) > 0:
                return remaining_seconds
            self._summary = self._summary or LiveSummary()
            self._summary.draw_tables(self._counter.count_statuses(), self._transfers)
            # Counting is linear in the number of calls. Scale the interval, so that it does not starve them of CPU.
            return _REDRAW_INTERVAL_SECONDS + len(self._counter.unfinished_calls) / 200_000
