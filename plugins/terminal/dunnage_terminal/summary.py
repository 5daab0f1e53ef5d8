"""The live summary, drawn by rich."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence

from rich.console import Console, Group
from rich.filesize import decimal
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from dunnage.errors import strip_escapes
lazy from dunnage import Progress

_STATUS_STYLES = {
    "queued": "dim",
    "running": "cyan",
    "cached": "blue",
    "succeeded": "green",
    "failed": "red",
    "skipped": "yellow",
}
_STATUS_HEADINGS = {"succeeded": "done"}
_MAX_DISPLAYED_ROWS = 12
_BAR_WIDTH = 20


class LiveSummary:
    """A row for each task and each transfer, at the bottom of the terminal. `close` erases it."""

    def __init__(self) -> None:
        self._console = Console(file=sys.stderr, soft_wrap=True)  # The terminal wraps long lines itself.
        # Redirect the program's stdout above the summary only if stdout is already a terminal.
        is_stdout_terminal = sys.stdout is not None and sys.stdout.isatty()
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=is_stdout_terminal)
        self._live.start()
        self._console.show_cursor()  # `Live` hides the cursor, and a killed process could not restore it.
        self._task_names: dict[str, None] = {}  # An ordered set, so that rows keep their positions.

    def draw_tables(self, status_counts: Mapping[str, Counter[str]], transfers: Sequence[Progress]) -> None:
        self._task_names |= dict.fromkeys(status_counts)
        task_names = list(self._task_names)
        if len(task_names) > _MAX_DISPLAYED_ROWS:
            task_names = sorted(task_names, key=lambda name: not status_counts[name]["running"])[:_MAX_DISPLAYED_ROWS]
        tables = [_build_task_table({name: status_counts[name] for name in task_names})] if task_names else []
        self._live.update(Group(*tables, _build_transfer_table(transfers[:_MAX_DISPLAYED_ROWS])), refresh=True)

    def print_above(self, text: str) -> None:
        self._console.print(Segments([Segment(text)]), end="", crop=False)

    def close(self) -> None:
        self._live.stop()


def _build_task_table(status_counts: Mapping[str, Counter[str]]) -> Table:
    table = Table("task", "", box=None, header_style="bold")
    for status in _STATUS_STYLES:
        table.add_column(_STATUS_HEADINGS.get(status, status), justify="right")
    for task_name, counts in status_counts.items():
        bar = ProgressBar(counts.total(), counts.total() - counts["queued"] - counts["running"], _BAR_WIDTH)
        cells = [
            Text(f"{counts[status]:,}", style if counts[status] else "dim") for status, style in _STATUS_STYLES.items()
        ]
        table.add_row(_make_literal_text(task_name), bar, *cells)
    return table


def _build_transfer_table(transfers: Sequence[Progress]) -> Table:
    table = Table(box=None, show_header=False)
    for transfer in transfers:
        sizes = "/".join(map(decimal, [transfer.done, transfer.total] if transfer.total else [transfer.done]))
        bar = ProgressBar(transfer.total, transfer.done, _BAR_WIDTH)
        table.add_row(_make_literal_text(transfer.title), bar, sizes)
    return table


def _make_literal_text(text: str) -> Text:
    """Wrap `text`, so that rich does not parse it as markup."""
    return Text(strip_escapes(text), no_wrap=True, overflow="ellipsis")
