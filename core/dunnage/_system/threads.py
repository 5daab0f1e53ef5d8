"""Every thread that Dunnage starts is created here, as a daemon thread, so that none blocks interpreter shutdown."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence

BATCH_SIZE = 250
COPY_THREAD_COUNT = 2  # The kernel serializes file creation in a directory, so more threads would only block.
_IDLE_TIMEOUT_SECONDS = 2


def start_thread(name: str, target: Callable[..., object], *arguments: object) -> threading.Thread:
    """Call `target(*arguments)` in a new daemon thread named `dunnage-{name}`."""
    thread = threading.Thread(target=target, args=arguments, name=f"dunnage-{name}", daemon=True)
    thread.start()
    return thread


def map_concurrently[T, R](
    function: Callable[[T], R], items: Sequence[T], thread_count: int, stop_event: threading.Event | None = None
) -> list[R]:
    """Call `function` on each of `items` in up to `thread_count` threads, and return the results in order.

    After an exception or an interrupt, no further item is started and `stop_event` is set, so that running calls can
    return early. The first exception is raised after they have returned.
    """
    if len(items) < 2:
        return [function(item) for item in items]
    stop_event = stop_event or threading.Event()
    results: dict[int, R] = {}
    errors: list[BaseException] = []
    pending_indexes = iter(range(len(items)))

    def process_items() -> None:
        for index in pending_indexes:
            if stop_event.is_set():
                return
            try:
                results[index] = function(items[index])
            except BaseException as error:
                errors.append(error)
                stop_event.set()

    threads = []
    try:
        for _ in range(min(thread_count, len(items))):
            threads.append(start_thread("batch", process_items))
        for thread in threads:
            thread.join()
    except BaseException as error:
        errors.insert(0, error)
        stop_event.set()
        for thread in threads:
            thread.join()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]


def map_in_batches[T, R](function: Callable[[T], R], items: Sequence[T], thread_count: int) -> list[R]:
    """Map like `map_concurrently`, for calls that take microseconds. A single batch runs in the calling thread."""
    if thread_count == 1 or len(items) <= BATCH_SIZE:
        return list(map(function, items))
    batches = [items[start : start + BATCH_SIZE] for start in range(0, len(items), BATCH_SIZE)]
    batch_results = map_concurrently(lambda batch: list(map(function, batch)), batches, thread_count)
    return [result for results in batch_results for result in results]


class ThreadPool:
    """Runs functions in up to `size` threads, which start on demand and exit after an idle timeout."""

    def __init__(self, name: str, size: float = math.inf) -> None:
        self._name = name
        self._size = size
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def submit(self, function: Callable[[], None]) -> None:
        with self._condition:
            self._pending.append(function)
            self._condition.notify()
            if len(self._pending) <= self._idle_count or self._thread_count >= self._size:
                return
            self._thread_count += 1
        try:
            start_thread(self._name, self._run_worker, _IDLE_TIMEOUT_SECONDS)
        except RuntimeError:  # No thread can start during interpreter shutdown.
            self._run_worker(0)

    def _run_worker(self, idle_timeout: float) -> None:
        while True:
            with self._condition:
                self._idle_count += 1
                self._condition.wait_for(lambda: self._pending, idle_timeout)
                self._idle_count -= 1
                if not self._pending:
                    self._thread_count -= 1
                    return
                function = self._pending.popleft()
            function()
            del function  # Otherwise an idle thread would keep a reference to the last call.

    def _reset(self) -> None:
        self._condition = threading.Condition()
        self._pending: deque[Callable[[], None]] = deque()
        self._thread_count = self._idle_count = 0
