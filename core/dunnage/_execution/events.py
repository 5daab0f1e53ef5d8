"""Events with callbacks, so that waiting for one occupies no thread."""

import threading
from collections.abc import Callable, Generator
from contextlib import suppress
lazy import asyncio

from dunnage._system.threads import ThreadPool

type Steps[R] = Generator[tuple[OneShotEvent, ThreadPool], None, R]
"""Yields each event that it waits for, with the pool that resumes it."""

worker_pool = ThreadPool("worker")


class OneShotEvent:
    """Each callback runs once: on the thread that sets the event, or at once if the event is already set."""

    __slots__ = ("_callbacks", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._callbacks: list[Callable[[], None]] = []

    def add_callback(self, callback: Callable[[], None]) -> None:
        """Call `callback` once the event is set."""
        self._callbacks.append(callback)
        if self.is_set:
            self.set()

    def set(self) -> None:
        """Set the event, and run its callbacks."""
        self.is_set = True
        # `list.pop` is atomic, so two threads here never run the same callback.
        while self._callbacks:
            try:
                callback = self._callbacks.pop(0)
            except IndexError:
                return
            callback()

    def wait(self, timeout: float | None = None) -> bool:
        """Block until it is set or `timeout` seconds have passed, and return whether it is set."""
        if not self.is_set:
            lock = threading.Lock()
            lock.acquire()
            self.add_callback(lock.release)
            # A wait with no timeout would miss a SIGINT that arrives just before it blocks, or on another thread.
            while not lock.acquire(timeout=1 if timeout is None else max(timeout, 0)) and timeout is None:
                pass
        return self.is_set

    async def wait_async(self) -> None:
        """Wait until it is set, without blocking the event loop."""
        loop, event = asyncio.get_running_loop(), asyncio.Event()
        self.add_callback(lambda: set_threadsafe(loop, event))
        await event.wait()


def set_threadsafe(loop: asyncio.AbstractEventLoop, event: asyncio.Event) -> None:
    """Set an asyncio event from any thread."""
    with suppress(RuntimeError):  # the loop has closed, so nobody waits
        loop.call_soon_threadsafe(event.set)
