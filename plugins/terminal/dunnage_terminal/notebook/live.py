"""A live table of calls in the output of a notebook's cell."""

import os
import threading
import time
from collections import Counter
from collections.abc import Mapping
from html import escape
from typing import Any

lazy from rich.filesize import decimal

from dunnage import CallRecord, Progress
from dunnage.backends import start_thread
from dunnage_terminal.counts import STATUSES, CallCounter, format_counts

_REDRAW_INTERVAL_SECONDS = 0.5  # Work that finishes sooner displays nothing.


class NotebookDisplay:
    """Updates one output in place. A cell that starts while no call is unfinished gets a new output."""

    def __init__(self, shell: Any) -> None:
        self._publisher = shell.display_pub
        self._lock = threading.RLock()
        self._counter = CallCounter()
        self._transfers: list[Progress] = []
        self._displayed_data: dict[str, str] | None = None
        self._display_id = ""
        self._has_thread = False
        shell.events.register("pre_run_cell", self._reset_if_idle)
        shell.events.register("post_run_cell", self._draw_output)

    def add_call(self, record: CallRecord) -> None:
        with self._lock:
            self._counter.add_call(record)
            self._start_drawing()

    def finish_call(self, record: CallRecord) -> None:
        if record in self._counter.unfinished_calls:
            with self._lock:
                self._counter.finish_call(record)

    def update_transfer(self, progress: Progress) -> None:
        with self._lock:
            self._transfers = [transfer for transfer in (*self._transfers, progress) if not transfer.is_over]
            self._start_drawing()

    def _is_busy(self) -> bool:
        return bool(self._counter.unfinished_calls or self._transfers)

    def _start_drawing(self) -> None:
        if not self._has_thread:
            start_thread("notebook", self._draw_until_idle)
            self._has_thread = True

    def _draw_until_idle(self) -> None:
        while True:
            time.sleep(_REDRAW_INTERVAL_SECONDS)
            with self._lock:
                self._draw_output()
                if not self._is_busy():
                    self._has_thread = False
                    return

    def _reset_if_idle(self, cell_info: object) -> None:
        with self._lock:
            if not self._is_busy():
                self._draw_output()
                self._counter, self._displayed_data = CallCounter(), None

    def _draw_output(self, cell_result: object = None) -> None:
        with self._lock:
            is_update = self._displayed_data is not None
            if not is_update and not self._is_busy():
                return
            status_counts = self._counter.count_statuses()
            data = {
                "text/html": _render_calls(status_counts) + "".join(map(_render_transfer, self._transfers)),
                "text/plain": "\n".join(f"{task}: {format_counts(counts)}" for task, counts in status_counts.items()),
            }
            if data != self._displayed_data:
                self._display_id = self._display_id if is_update else os.urandom(8).hex()
                self._publisher.publish(data, transient={"display_id": self._display_id}, update=is_update)
                self._displayed_data = data


def _render_calls(status_counts: Mapping[str, Counter[str]]) -> str:
    rows = []
    for task, counts in status_counts.items():
        finished_count = counts.total() - counts["queued"] - counts["running"]
        bar = f'<progress value="{finished_count}" max="{counts.total()}"></progress>'
        cells = "".join(f"<td>{counts[status]:,}</td>" for status in STATUSES)
        rows.append(f"<tr><th>{escape(task)}</th><td>{bar}</td>{cells}</tr>")
    headings = "".join(f"<th>{heading}</th>" for heading in ("task", "", *STATUSES))
    return f"<table><thead><tr>{headings}</tr></thead><tbody>{''.join(rows)}</tbody></table>" if rows else ""


def _render_transfer(transfer: Progress) -> str:
    attributes = f' value="{transfer.done}" max="{transfer.total}"' if transfer.total else ""
    return f"<div>{escape(transfer.title)} <progress{attributes}></progress> {decimal(transfer.done)}</div>"
