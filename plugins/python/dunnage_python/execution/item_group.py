"""The items that one container runs together, and the monitor that passes its events and its output on to them."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from dunnage.backends import Monitor, Stream
from dunnage_python.container.protocol import MARKER_DIGIT_COUNT, MARKER_START, format_marker
from dunnage_python.execution.items import ItemHandle


class ItemGroup:
    """A `Monitor` for several items. The container is stopped when all of them are.

    The output of a batch goes to the log of its first item. When the container runs a part of the batch again, it
    prints a marker with the index of that part's first item. A marker affects only the logs and the timeout.

    Attributes:
        has_loaded: Whether the container has printed a marker, and so has loaded the program.
    """

    is_detaching = False

    def __init__(self, items: Sequence[ItemHandle], marker_token: str | None) -> None:
        self.items = items
        self.has_loaded = False
        self._marker_token = marker_token
        self._lock = threading.Lock()
        self._stop_container: Callable[[], None] | None = None
        self._partial_markers: dict[Stream, bytes] = {}
        self._log_owners: dict[Stream, ItemHandle] = {}
        self._items_with_output: dict[ItemHandle, None] = {}  # an ordered set
        self._remaining_restart_count = 2 * len(items) - 2  # the number of parts in a complete bisection
        for item in items:
            item.on_stop = self._stop_if_abandoned

    def is_stopped(self) -> bool:
        return all(item.is_stopped for item in self.items)

    @contextmanager
    def stop_with(self, stop_container: Callable[[], None]) -> Iterator[None]:
        """Call `stop_container` if the last item is stopped before the block ends, and never afterwards."""
        self._stop_container = stop_container
        try:
            self._stop_if_abandoned()
            yield
        finally:
            with self._lock:
                self._stop_container = None

    def flush_logs(self) -> None:
        """Forward the remaining output, and tell the items that have none where that of their batch is."""
        for stream, remainder in self._partial_markers.items():
            self._forward_output(stream, remainder)
        if len(self.items) > 1 and (owner := next(iter(self._items_with_output), None)):
            for item in self.items:
                if item not in self._items_with_output and not item.is_stopped:
                    item.monitor.log_message(f"The output of its batch is in the log of {owner.request.label}")

    def assigned(self, job_id: str, node: str = "") -> None:
        for monitor in self._list_monitors():
            monitor.assigned(job_id, node)

    def log_message(self, message: str) -> None:
        for monitor in self._list_monitors()[:1]:
            monitor.log_message(message)

    def started(self) -> None:
        for monitor in self._list_monitors():
            monitor.started()

    def ended(self) -> None:
        for monitor in self._list_monitors():
            monitor.ended()

    def waiting(self, reason: str) -> None:
        for monitor in self._list_monitors():
            monitor.waiting(reason)

    def add_secrets(self, secrets: Iterable[bytes]) -> None:
        values = list(secrets)
        for monitor in self._list_monitors():
            monitor.add_secrets(values)

    def log(self, stream: Stream, chunk: bytes) -> None:
        if self._marker_token is None:
            self._forward_output(stream, chunk)
            return
        prefix = MARKER_START + self._marker_token.encode()
        data = self._partial_markers.get(stream, b"") + chunk
        *parts, last_text = re.split(rb"%b(\d{%d})\n" % (prefix, MARKER_DIGIT_COUNT), data)
        for text, index in zip(parts[::2], parts[1::2], strict=True):
            self._forward_output(stream, text)
            self._apply_marker(stream, min(int(index), len(self.items) - 1))
        end = last_text.rfind(MARKER_START, 1 - len(format_marker(self._marker_token, 0)))
        if end < 0 or not prefix.startswith(last_text[end : end + len(prefix)]):
            end = len(last_text)
        self._partial_markers[stream] = last_text[end:]
        self._forward_output(stream, last_text[:end])

    def _apply_marker(self, stream: Stream, item_index: int) -> None:
        self._log_owners[stream] = self.items[item_index]
        if stream is Stream.STDOUT and self.has_loaded and self._remaining_restart_count:
            self._remaining_restart_count -= 1
            self.started()  # Each part has the whole timeout.
        self.has_loaded |= stream is Stream.STDOUT

    def _forward_output(self, stream: Stream, text: bytes) -> None:
        if not text:
            return
        candidates = (self._log_owners.get(stream, self.items[0]), *self.items)
        if owner := next((item for item in candidates if not item.is_stopped), None):
            self._items_with_output[owner] = None
            owner.monitor.log(stream, text)

    def _list_monitors(self) -> list[Monitor]:
        return [item.monitor for item in self.items if not item.is_stopped]

    def _stop_if_abandoned(self) -> bool:
        with self._lock:
            if self._stop_container is None or not self.is_stopped():
                return False
            self._stop_container()
            return True
