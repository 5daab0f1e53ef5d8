"""Delay exit until the submitted calls and the nodes have ended, and report the failures that were never retrieved."""

import os
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from types import MethodType

from dunnage._execution.call import Call
from dunnage._execution.operations import Operation, unfinished_nodes, unretrieved_failures
from dunnage.errors import DependencyFailed, DunnageError
from dunnage.graphs._exit_status import POLL_SECONDS, register_failure_check
lazy from dunnage._execution.logs import logger

_MAX_DISPLAYED_FAILURES = 10


def list_causes(failures: Iterable[BaseException]) -> list[BaseException]:
    """Return the distinct errors among `failures`, with each DependencyFailed replaced by its cause."""
    causes = (error.__cause__ or error if isinstance(error, DependencyFailed) else error for error in failures)
    return list({id(cause): cause for cause in causes}.values())


def log_failures(causes: list[BaseException]) -> None:
    if causes:
        messages = "\n".join(map(_format_failure, causes[:_MAX_DISPLAYED_FAILURES]))
        logger.error("%d submitted calls failed, and their results were never retrieved:\n%s", len(causes), messages)


def _format_failure(error: BaseException) -> str:
    """An error from the user's code, such as a `then` function, needs its traceback."""
    return str(error) if isinstance(error, DunnageError) else "".join(traceback.format_exception(error)).rstrip()


class _ExitHandler:
    def __init__(self) -> None:
        self.reset()
        register_failure_check(lambda: bool(unretrieved_failures))

    def reset(self) -> None:
        unfinished_nodes.clear()
        unretrieved_failures.clear()
        self._unfinished: set[Operation] = set()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def watch_operation(self, operation: Operation) -> None:
        """Call this before creating the future of `operation`, so that a failure is recorded before it is retrieved."""
        self._unfinished.add(operation)
        operation.done.add_callback(MethodType(_on_done, operation))  # A closure is four times as large.
        with self._lock:
            if self._thread is None:
                # Unlike Dunnage's other threads this is not a daemon. The interpreter waits for it before it runs any
                # exit handler, while new threads can still start.
                self._thread = threading.Thread(target=self._wait_at_exit, name="dunnage-exit", daemon=False)
                self._thread.start()

    def record_outcome(self, operation: Operation) -> None:
        error = operation.outcome
        if isinstance(error, Exception) and not (operation.is_cancelled or operation.cancellation.is_requested):
            unretrieved_failures[operation] = error
        # This runs after the callbacks of its futures, which may submit more calls.
        operation.done.add_callback(lambda: self._unfinished.discard(operation))

    def _wait_at_exit(self) -> None:
        threading.main_thread().join()
        # Another thread may still submit a call, or retrieve a failure.
        while (
            sum(not thread.daemon and thread.is_alive() for thread in threading.enumerate()) > 1
            and not _is_interrupted()
        ):
            time.sleep(POLL_SECONDS)
        if (description := self._describe_unfinished()) and not _is_interrupted():
            logger.warning("Waiting for %s to finish. Ctrl-C cancels them.", description)
        while any(not operation.is_cancelled for operation in self._unfinished.copy()):
            if _is_interrupted():
                logger.warning("Interrupted: %s did not finish, and are cancelled.", self._describe_unfinished())
                return
            time.sleep(POLL_SECONDS)
        log_failures(list_causes(unretrieved_failures.copy().values()))

    def _describe_unfinished(self) -> str:
        # One that is done may still be running the callbacks that woke the main thread.
        operations = [item for item in self._unfinished.copy() if not (item.done.is_set or item.is_cancelled)]
        call_count = sum(isinstance(operation, Call) for operation in operations)
        counts = {"submitted calls": call_count, "derived futures": len(operations) - call_count}
        return " and ".join(f"{count} {noun}" for noun, count in counts.items() if count)


def _is_interrupted() -> bool:
    return isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)


_exit_handler = _ExitHandler()
os.register_at_fork(after_in_child=_exit_handler.reset)
watch_operation, _on_done = _exit_handler.watch_operation, _exit_handler.record_outcome
