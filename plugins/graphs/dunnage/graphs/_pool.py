"""A thread pool for functions that may block on each other's results."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from dunnage._system.threads import ThreadPool
from dunnage._system.timers import Timer

_STALL_SECONDS = 0.01


class ElasticPool(ThreadPool):
    """Uses one thread, and adds one whenever no queued function has started for `_STALL_SECONDS`.

    A fixed size could deadlock, and a thread for each queued function would not scale.
    """

    _has_timer: bool

    def submit(self, function: Callable[[], None]) -> None:
        with self._lock:
            self._queue.append(function)
            if self._worker_count:
                self._schedule_stall_check()
                return
            self._worker_count += 1
        super().submit(self._drain_queue)

    def _drain_queue(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._worker_count -= 1
                    return
                function = self._queue.popleft()
                self._has_progressed = True
            function()
            del function

    def _schedule_stall_check(self) -> None:
        if self._queue and not self._has_timer:
            self._has_progressed = False
            with suppress(RuntimeError):  # No thread can start during interpreter shutdown.
                Timer(_STALL_SECONDS, self._check_stall)
                self._has_timer = True

    def _check_stall(self) -> None:
        with self._lock:
            is_stalled = bool(self._queue) and not self._has_progressed
            self._worker_count += is_stalled
            self._has_timer = False
            self._schedule_stall_check()
        if is_stalled:
            super().submit(self._drain_queue)

    def _reset(self) -> None:
        super()._reset()
        self._lock = threading.Lock()
        self._queue: deque[Callable[[], None]] = deque()
        self._worker_count = 0
        self._has_timer = self._has_progressed = False
