"""Record which containers are sent a signal. The daemon keeps only its last 256 events, so a query may be too late."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

from dunnage.backends import OWNER_LABEL, current_owner, start_thread
from dunnage.errors import BackendUnavailable


class KillListener:
    """Follows the `kill` events of this process's containers, in a thread that starts with the first container."""

    def __init__(self, use_client: Callable[[], AbstractContextManager[Any]]) -> None:
        self._use_client = use_client
        self._signalled_by_name: dict[str, bool] = {}
        self._lock = threading.Lock()
        self._is_listening = self._is_closed = False
        self._events: Any = None

    def add_container(self, name: str) -> None:
        """Record the signals to the container `name` from now on. A stream that has ended is opened again."""
        self._signalled_by_name[name] = False
        with self._lock:
            if not self._is_listening:
                self._is_listening = True
                start_thread("docker-events", self._read_events)

    def discard_container(self, name: str) -> None:
        with self._lock:
            self._signalled_by_name.pop(name, None)

    def was_signalled(self, name: str) -> bool:
        return self._signalled_by_name.get(name, False)

    def close(self) -> None:
        self._is_closed = True
        if self._events:
            with suppress(OSError, AttributeError):  # docker-py raises the latter if the stream has ended.
                self._events.close()

    def _read_events(self) -> None:
        filters = {"type": "container", "event": "kill", "label": f"{OWNER_LABEL}={current_owner()}"}
        # A socket proxy may forbid this endpoint. `since` replays the events before the stream was open.
        with suppress(BackendUnavailable), self._use_client() as client:
            self._events = client.events(since=1, filters=filters, decode=True)
            if self._is_closed:
                self.close()
            for event in self._events:
                with self._lock:
                    if (name := event["Actor"]["Attributes"]["name"]) in self._signalled_by_name:
                        self._signalled_by_name[name] = True
        self._is_listening = False
