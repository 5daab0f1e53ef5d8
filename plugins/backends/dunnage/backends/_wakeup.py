"""A reusable event, for `Handle.start` to wait on."""

import threading

from dunnage._execution.events import OneShotEvent
from dunnage._system.timers import Timer


class Wakeup:
    """Any thread calls `set`, and one generator yields `wait()`. A `set` between two waits ends the second at once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_pending = False
        self._event: OneShotEvent | None = None
        self._timer: Timer | None = None

    def set(self) -> None:
        """End the current wait, or else the next one."""
        with self._lock:
            event, self._event = self._event, None
            self._is_pending = event is None or event.is_set
            if self._timer:
                self._timer.cancel()
        if event:
            event.set()

    def wait(self, timeout_seconds: float | None = None) -> OneShotEvent:
        """Return an event that is set by `set`, or after `timeout_seconds`."""
        event = OneShotEvent()
        with self._lock:
            if self._is_pending:
                self._is_pending = False
                event.set()
            else:
                self._event = event
                self._timer = None if timeout_seconds is None else Timer(timeout_seconds, event.set)
        return event
