"""A thread pool for functions that are usually fast and occasionally slow.

Threads that make many short system calls contend for the GIL, so one thread serves cache hits faster than many do. An
image pull or the hashing of a large file must not block the queue behind it, though.
"""

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from dunnage._system.threads import ThreadPool
from dunnage._system.timers import Timer

_SCALED_UP_SECONDS = 0.5
_BUSY_INTERVAL_FACTOR = 5


class AdaptivePool(ThreadPool):
    """Uses one thread while that starts `min_count` functions in each `interval_seconds`, and otherwise up to `size`.

    It returns to one thread `_SCALED_UP_SECONDS` after scaling up, since the slow functions may have ended.
    """

    _worker_count: int
    _timer: Timer | None

    def __init__(self, name: str, size: int, min_count: int, interval_seconds: float) -> None:
        super().__init__(name, size)
        self._min_count = min_count
        self._interval_seconds = interval_seconds

    def submit(self, function: Callable[[], None]) -> None:
        with self._lock:
            self._queue.append(function)
            if self._worker_count and not self._is_scaled_up():
                self._schedule_throughput_check()
                return
            self._worker_count += 1
        super().submit(self._drain_queue)

    def _drain_queue(self) -> None:
        for completed_count in itertools.count():
            with self._lock:
                is_surplus = completed_count and self._worker_count > 1 and not self._is_scaled_up()
                if is_surplus or not self._queue:
                    self._worker_count -= 1
                    self._schedule_throughput_check()
                    return
                function = self._queue.popleft()
                self._started_count += 1
            function()
            del function

    def _is_scaled_up(self) -> bool:
        return time.monotonic() < self._scaled_up_until

    def _schedule_throughput_check(self) -> None:
        if self._queue and self._timer is None:
            self._started_count = 0
            self._start_timer(self._interval_seconds, time.process_time())

    def _start_timer(self, seconds: float, initial_cpu_seconds: float) -> None:
        with suppress(RuntimeError):  # No thread can start during interpreter shutdown.
            self._timer = Timer(seconds, lambda: self._check_throughput(initial_cpu_seconds))

    def _check_throughput(self, initial_cpu_seconds: float) -> None:
        with self._lock:
            self._timer = None
            if not self._queue or self._started_count >= self._min_count:
                self._schedule_throughput_check()
                return
            if time.process_time() - initial_cpu_seconds > self._interval_seconds / 2:
                # Threads help a busy process only if its functions are long, as hashing is, so extend the interval.
                self._start_timer(_BUSY_INTERVAL_FACTOR * self._interval_seconds, math.inf)
                return
            added_count = int(min(len(self._queue), self._size))
            self._scaled_up_until = time.monotonic() + _SCALED_UP_SECONDS
            self._worker_count += added_count
        for _ in range(added_count):
            super().submit(self._drain_queue)

    def _reset(self) -> None:
        super()._reset()
        self._lock = threading.Lock()
        self._queue: deque[Callable[[], None]] = deque()
        self._worker_count = self._started_count = 0
        self._scaled_up_until = 0.0
        self._timer = None
