"""Print containers' logs on standard error, and show progress on a terminal, in a notebook or in a log file."""

import os
import sys
from typing import Any, TextIO

from dunnage import hookimpl
from dunnage_terminal.progress_log import ProgressLog
from dunnage_terminal.screen import Screen
from dunnage_terminal.settings import get_progress_mode
lazy from dunnage import CallRecord, Progress
lazy from dunnage.backends import Stream
lazy from dunnage_terminal.notebook.formatters import register_formatters
lazy from dunnage_terminal.notebook.live import NotebookDisplay
lazy from dunnage_terminal.notebook.tracebacks import register_traceback_renderer

_LOG_PREFIX = "[Local Container] "
_RESET_COLORS = "\x1b[0m"

_IMPORT_PID = os.getpid()
_last_stream: tuple[TextIO | None, bool] = None, False
_screen = Screen()
_progress_log = ProgressLog()
os.register_at_fork(after_in_child=_screen.reset_state)
os.register_at_fork(after_in_child=_progress_log.reset_after_fork)


def _integrate_with_ipython() -> NotebookDisplay | None:
    """Register with the running IPython shell, if any. Return a live display if the shell belongs to a kernel."""
    shell: Any = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is None:
        return None
    register_formatters(shell)
    register_traceback_renderer(shell)
    return NotebookDisplay(shell) if hasattr(shell, "kernel") else None


_notebook_display = _integrate_with_ipython()


@hookimpl
def dunnage_call_queued(record: CallRecord) -> None:
    if (mode := get_progress_mode()) == "off":
        return
    if display := _select_live_display():
        display.add_call(record)
    elif not record.is_temporary and (mode == "on" or not _is_pytest_process()):
        _progress_log.add_call(record)


@hookimpl
def dunnage_call_started(record: CallRecord) -> None:
    _progress_log.start_attempt(record)


@hookimpl
def dunnage_call_finished(record: CallRecord) -> None:
    _screen.finish_call(record)
    _progress_log.finish_call(record)
    if _notebook_display:
        _notebook_display.finish_call(record)


@hookimpl
def dunnage_progress(progress: Progress) -> None:
    if progress.is_over:  # Standard error may have been redirected since the transfer started.
        _screen.update_transfer(progress)
    if get_progress_mode() != "off" and (display := _select_live_display()):
        display.update_transfer(progress)


@hookimpl
def dunnage_call_log(record: CallRecord, stream: Stream | None, text: str) -> None:
    if not record.local_logs:
        return
    prefix = _LOG_PREFIX + _format_call_prefix(record)
    # Reset colors after each line, so that an unterminated color does not apply to later output.
    line_ending = f"{_RESET_COLORS}\n" if "\x1b" in text else "\n"
    _screen.write_lines(prefix + text.removesuffix("\n").replace("\n", line_ending + prefix) + line_ending)


def _format_call_prefix(record: CallRecord) -> str:
    """Return the prefix that distinguishes this call's log lines from those of concurrent calls."""
    if not record.label.endswith("()"):
        return f"{record.label}: "
    return "" if record.item is None else f"{record.item}: "


def _select_live_display() -> Screen | NotebookDisplay | None:
    if _notebook_display and os.getpid() == _IMPORT_PID:
        return _notebook_display
    return _screen if _is_terminal(sys.stderr) else None


def _is_terminal(stream: TextIO | None) -> bool:
    """The result for the last stream is memoized, since `isatty` releases the GIL and every call needs it."""
    global _last_stream
    if (last_stream := _last_stream)[0] is not stream:
        last_stream = _last_stream = stream, stream is not None and stream.isatty()
    return last_stream[1]


def _is_pytest_process() -> bool:
    return "_pytest" in sys.modules and "PYTEST_VERSION" in os.environ  # A subprocess inherits only the variable.
