"""Delete one large directory at a time in the background, and wait for that at shutdown."""

import os
import threading

from dunnage._execution.shutdown import add_shutdown_callback
from dunnage._system import scratch
from dunnage._system.threads import start_thread

_lock = threading.Lock()  # It is held while a directory is being deleted.


def remove_in_background(directory: str) -> None:
    """Rename `directory` and delete it in a thread. To prevent a backlog, do nothing while another is being deleted."""
    if _lock.acquire(blocking=False):
        try:
            os.rename(directory, renamed_path := scratch.make_scratch_path())
            start_thread("remover", _remove_and_unlock, renamed_path)
        except OSError, RuntimeError:  # A renamed directory is removed at exit.
            _lock.release()


def _remove_and_unlock(path: str) -> None:
    try:
        scratch.remove_path(path)
    finally:
        _lock.release()


def _wait_for_removal() -> None:
    with _lock:
        return


def _reset_after_fork() -> None:
    global _lock
    _lock = threading.Lock()


add_shutdown_callback(_wait_for_removal)
os.register_at_fork(after_in_child=_reset_after_fork)
