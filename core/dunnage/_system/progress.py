"""The progress of an image pull or a transfer, for a plugin to display."""

import threading
from typing import Self

from dunnage.plugins import Plugins


class Progress:
    """A thread-safe byte counter and context manager. It notifies the plugins on entry and on exit.

    Attributes:
        title: A description of the operation.
        total: The expected byte count, or None if it is unknown.
        done: The number of bytes transferred so far.
        is_over: Whether the `with` block has exited.
    """

    def __init__(self, title: str, total: int | None = None, plugins: Plugins | None = None) -> None:
        self.title = title
        self.total = total
        self.done = 0
        self.is_over = False
        self._plugins = plugins or Plugins.default()
        self._lock = threading.Lock()

    def advance(self, amount: int) -> None:
        """Add `amount` bytes to `done`."""
        with self._lock:
            self.done += amount

    def __enter__(self) -> Self:
        self._plugins.notify("dunnage_progress", progress=self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.is_over = True
        self._plugins.notify("dunnage_progress", progress=self)
