"""Bound the number of submitted calls that are prepared but have not started, as a map bounds its read-ahead.

A prepared call holds its input plan, its cache session and its place in the scheduler. The others hold their arguments.
"""

import heapq
import os
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field

from dunnage._execution.call import Call
from dunnage._execution.events import OneShotEvent

MAX_PREPARED_CALLS = 1000
MAX_PREPARED_CACHED_CALLS = 10_000  # A cache hit behind that many misses waits for one of them to start.


@dataclass
class _Queue:
    """The calls of one task under one set of limits. Those of other tasks may fit resources that these do not."""

    key: Hashable
    max_prepared_count: int
    prepared_count: int = 0
    waiting: list[tuple[int, int, Call, OneShotEvent]] = field(default_factory=list)


class _Backlog:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._queues_by_key: dict[Hashable, _Queue] = {}
        self._queues_by_prepared_call: dict[Call, _Queue] = {}

    def admit_call(self, call: Call, key: Hashable, admitted: OneShotEvent, *, is_cached: bool) -> bool:
        """Return True if `call` may be prepared now. Otherwise set `admitted` when it may."""
        with self._lock:
            if (queue := self._queues_by_key.get(key)) is None:
                queue = _Queue(key, MAX_PREPARED_CACHED_CALLS if is_cached else MAX_PREPARED_CALLS)
                self._queues_by_key[key] = queue
            if queue.prepared_count == queue.max_prepared_count:
                heapq.heappush(queue.waiting, (call.position, call.sequence_number, call, admitted))
                return False
            queue.prepared_count += 1
            self._queues_by_prepared_call[call] = queue
            return True

    def release_call(self, call: Call) -> None:
        """Admit the next call in place of `call`, if that was admitted and has not been released."""
        with self._lock:
            if (queue := self._queues_by_prepared_call.pop(call, None)) is None:
                return
            while queue.waiting and queue.waiting[0][2].cancellation.is_requested:
                heapq.heappop(queue.waiting)
            if not queue.waiting:
                queue.prepared_count -= 1
                if not queue.prepared_count:
                    del self._queues_by_key[queue.key]
                return
            *_, next_call, admitted = heapq.heappop(queue.waiting)
            self._queues_by_prepared_call[next_call] = queue
        admitted.set()


backlog = _Backlog()
os.register_at_fork(after_in_child=backlog.reset)
