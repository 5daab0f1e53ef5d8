"""Pool reusable containers: store the idle ones, and decide when to start another.

Starting a container takes as long as many short calls, so short calls finish sooner if they queue for a few containers.
"""

import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

from dunnage._system.threads import start_thread

_MAX_IDLE_COUNT = 64
_EXPIRY_CHECK_SECONDS = 1.0


class Reusable(Protocol):
    def is_usable(self) -> bool:
        """Return whether the container can serve a call."""

    def has_expired(self, idle_seconds: float) -> bool:
        """Return whether the container should be removed after `idle_seconds` in the pool."""

    def remove(self) -> None: ...


class _IdleEntry[T: Reusable](NamedTuple):
    idle_since: float
    container: T


class IdlePool[T: Reusable]:
    """Stores idle containers until a call takes them, and removes those that expire."""

    def __init__(self) -> None:
        self._entries: list[_IdleEntry[T]] = []
        self._condition = threading.Condition()
        self._has_expiry_thread = False

    def pop_matching(self, predicate: Callable[[T], bool]) -> T | None:
        """Return the most recently used container that satisfies `predicate`, so that the others can expire."""
        while True:
            with self._condition:
                match = next((entry for entry in reversed(self._entries) if predicate(entry.container)), None)
                if match is None:
                    break
                self._entries.remove(match)
            if match.container.is_usable():
                return match.container
            match.container.remove()
        self._remove_expired()
        return None

    def add(self, container: T) -> None:
        """Store `container`. If the pool is full, remove the one that has been idle longest."""
        with self._condition:
            self._entries.append(_IdleEntry(time.monotonic(), container))
            evicted_entry = self._entries.pop(0) if len(self._entries) > _MAX_IDLE_COUNT else None
            if not self._has_expiry_thread:
                start_thread("idle-containers", self._run_expiry_loop)
                self._has_expiry_thread = True
        if evicted_entry:
            evicted_entry.container.remove()

    def pop_all(self) -> list[T]:
        """Return all the containers, which the caller must remove."""
        with self._condition:
            entries, self._entries = self._entries, []
            self._condition.notify()
        return [entry.container for entry in entries]

    def _run_expiry_loop(self) -> None:
        while True:
            with self._condition:
                if not self._entries:
                    self._has_expiry_thread = False
                    return
                self._condition.wait(_EXPIRY_CHECK_SECONDS)
            self._remove_expired()

    def _remove_expired(self) -> None:
        for entry in self._entries.copy():
            if entry.container.has_expired(time.monotonic() - entry.idle_since):
                with self._condition:
                    if entry not in self._entries:
                        continue
                    self._entries.remove(entry)
                entry.container.remove()


class PoolScaler:
    """Decides whether a call that finds no idle container starts one or waits for a busy one.

    One instance covers a group of calls that can use the same containers.

    Args:
        stall_timeout: If no call has started for this many seconds, the running calls are slow, and no call waits.
        max_total_wait: When the waits of all calls add up to this many seconds, the load is sustained, and one more
            container is started.
        initial_size: The number of containers that are started without waiting.
    """

    def __init__(self, stall_timeout: float, max_total_wait: float, initial_size: int = 1) -> None:
        self._stall_timeout = stall_timeout
        self._max_total_wait = max_total_wait
        self._initial_size = initial_size
        self._condition = threading.Condition()
        self._active_count = 0
        # Infinite until a call starts: the first container's startup time does not indicate the duration of calls.
        self._last_start_time = math.inf
        self._total_wait = 0.0

    @property
    def has_slow_calls(self) -> bool:
        """Whether `acquire` stopped waiting because of `stall_timeout`."""
        return self._active_count > self._initial_size and self._is_stalled()

    def acquire[T](self, pop_idle: Callable[[], T | None], is_stopped: Callable[[], bool]) -> T | None:
        """Return an idle container, or None if the caller should start one. In both cases it must call `release`."""
        with self._condition:
            if not self._active_count:
                self._last_start_time = math.inf
            while (container := pop_idle()) is None:
                should_grow = self._is_stalled() or self._total_wait >= self._max_total_wait
                if should_grow or self._active_count < self._initial_size or is_stopped():
                    self._total_wait = 0.0
                    break
                wait_start_time = time.monotonic()
                self._condition.wait(min(self._stall_timeout / 4, 1))
                if self._last_start_time < math.inf:
                    self._total_wait += time.monotonic() - wait_start_time
            self._active_count += 1
            return container

    def record_call_start(self, setup_seconds: float = 0) -> None:
        """Record that a container has started to serve a call, or is expected to within `setup_seconds`."""
        self._last_start_time = time.monotonic() + setup_seconds

    def release(self) -> None:
        """Record that a call has returned its container to the pool, removed it, or not obtained one."""
        with self._condition:
            self._active_count -= 1
            self._condition.notify()

    def _is_stalled(self) -> bool:
        return time.monotonic() - self._last_start_time >= self._stall_timeout
