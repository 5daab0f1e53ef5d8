"""Track the unfinished calls of this process, cancel groups of them, and clean up at exit."""

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable

from dunnage._execution.attempt import detach_jobs
from dunnage._execution.connections import close_connections
from dunnage._execution.operations import Operation, unfinished_nodes
from dunnage._execution.record import CallRecord
from dunnage._staging.inputs.remote import trim_downloads

CLEANUP_TIMEOUT_SECONDS = 10

_shutdown_callbacks: list[Callable[[], object]] = []
unfinished_calls: dict[Operation, CallRecord] = {}
os.register_at_fork(after_in_child=unfinished_calls.clear)


def wait_for_cleanup(calls: Iterable[Operation]) -> None:
    """Wait up to `CLEANUP_TIMEOUT_SECONDS` for cancelled calls to remove their containers."""
    end_time = time.monotonic() + CLEANUP_TIMEOUT_SECONDS
    for call in calls if not sys.is_finalizing() else ():  # During finalization, other threads no longer run.
        call.done.wait(end_time - time.monotonic())


def cancel_calls(calls: Collection[Operation]) -> None:
    """Cancel `calls`, and return at once."""
    # Flag all of them first. Each one that is woken or stopped releases resources, which would start a queued one.
    for call in calls:
        call.cancellation.is_requested = True
    for call in calls:
        call.cancel()


def cancel_and_wait(predicate: Callable[[Operation], bool]) -> None:
    # Stop running calls first, so that their containers do not wait for a long queue to be woken.
    records = unfinished_calls.copy()
    calls = sorted(filter(predicate, records), key=lambda call: records[call].status != "running")
    cancel_calls([*calls, *filter(predicate, unfinished_nodes.copy())])
    wait_for_cleanup(calls)


def add_shutdown_callback(callback: Callable[[], object]) -> None:
    """Call `callback` in each `shutdown`, after the unfinished calls have ended, to reset a plugin's state."""
    _shutdown_callbacks.append(callback)


@atexit.register
def shutdown() -> None:
    """Cancel every unfinished call, and remove this process's containers, including warm ones.

    It runs at exit, and then leaves detached jobs running unless Ctrl-C ended the program. Later calls connect again.
    """
    # At exit only daemon threads are alive, unless Ctrl-C interrupted the wait for the others.
    is_exiting = all(thread.daemon or not thread.is_alive() for thread in threading.enumerate())
    if is_exiting and not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        detach_jobs()
    cancel_and_wait(lambda call: True)
    trim_downloads()
    for callback in _shutdown_callbacks:
        callback()
    close_connections()
