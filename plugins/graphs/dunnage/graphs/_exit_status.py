"""Change a program's exit status from 0 to 1, without skipping any part of the interpreter's finalization.

An atexit handler can neither read nor set the status. So this module monitors the end of the main module instead.
"""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import CodeType

from dunnage._system.threads import start_thread

POLL_SECONDS = 0.05
_TOOL_IDS = (4, 3)  # `sys.monitoring` reserves the others for debuggers, profilers and the like.


def register_failure_check(has_failed: Callable[[], bool]) -> None:
    """If the main module succeeds, call `has_failed` once all non-daemon threads have ended, and exit 1 if it is true.

    It does nothing in an interactive or embedded interpreter, or in pytest's own process, whose tests set the status.
    """
    is_pytest = "PYTEST_VERSION" in os.environ and "_pytest" in sys.modules  # A subprocess inherits the variable.
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    if frame is None or is_pytest or not sys.orig_argv or sys.flags.inspect or hasattr(sys, "ps1"):
        return
    while frame.f_back:
        frame = frame.f_back
    if frame.f_globals.get("__name__") not in ("__main__", "runpy"):
        return

    def handle_exit(code: CodeType, offset: int, outcome: object) -> None:
        status = outcome.code if isinstance(outcome, SystemExit) else isinstance(outcome, BaseException)
        if status in (None, 0) and sys._getframe(1).f_back is None:
            with suppress(AttributeError, OSError, ValueError):  # Finalization reports a broken stream.
                sys.stdout.flush()
            _join_threads()
            if has_failed():
                raise SystemExit(1)

    monitoring, events = sys.monitoring, sys.monitoring.events
    if tool_id := next((tool_id for tool_id in _TOOL_IDS if monitoring.get_tool(tool_id) is None), None):
        monitoring.use_tool_id(tool_id, "dunnage")
        for event in (events.PY_RETURN, events.PY_UNWIND):
            monitoring.register_callback(tool_id, event, handle_exit)
        monitoring.set_local_events(tool_id, frame.f_code, events.PY_RETURN | events.PY_UNWIND)


def _join_threads() -> None:
    """Wait for all non-daemon threads, as the interpreter does at exit."""
    thread = start_thread("join", threading._shutdown)  # type: ignore[attr-defined]  # `multiprocessing` calls it too.
    while thread.is_alive():
        thread.join(POLL_SECONDS)  # A wait with no timeout misses a SIGINT that arrives just before it blocks.
