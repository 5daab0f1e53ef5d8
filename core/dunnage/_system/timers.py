"""Call a function after a delay. All timers share one thread, so a waiting task call does not occupy a thread."""

import heapq
import os
import threading
import time
from collections.abc import Callable

from dunnage._system.threads import start_thread


class Timer:
    """Calls `callback` after `delay_seconds`, unless it is cancelled first. `callback` must neither block nor raise."""

    def __init__(self, delay_seconds: float, callback: Callable[[], None]) -> None:
        self.deadline = time.monotonic() + delay_seconds
        self.callback: Callable[[], None] | None = callback
        _timer_queue.add_timer(self)

    def cancel(self) -> None:
        """Prevent the callback, unless it has started."""
        self.callback = None

    def __lt__(self, other: Timer) -> bool:
        return self.deadline < other.deadline


class _TimerQueue:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._condition = threading.Condition()
        self._heap: list[Timer] = []
        self._compaction_threshold = 0
        self._thread: threading.Thread | None = None

    def add_timer(self, timer: Timer) -> None:
        with self._condition:
            # Most timers are cancelled long before their deadline, and would accumulate.
            if len(self._heap) > self._compaction_threshold:
                self._heap = sorted(queued_timer for queued_timer in self._heap if queued_timer.callback)
                self._compaction_threshold = 2 * len(self._heap) + 64
            heapq.heappush(self._heap, timer)
            self._thread = self._thread or start_thread("timers", self._run_timers)
            if self._heap[0] is timer:
                self._condition.notify()

    def _run_timers(self) -> None:
        while True:
            with self._condition:
                while (timeout := self._heap[0].deadline - time.monotonic() if self._heap else 3600) > 0:
                    self._condition.wait(timeout)
                callback = heapq.heappop(self._heap).callback
            if callback:
                callback()
            del callback


_timer_queue = _TimerQueue()
os.register_at_fork(after_in_child=_timer_queue.reset)
