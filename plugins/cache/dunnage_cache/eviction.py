"""Delete the content of Temporary outputs, and the least recently used content beyond DUNNAGE_CACHE_MAX_SIZE."""

import atexit
import logging
import os
import re
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from dunnage.errors import DefinitionError
from dunnage.runtime import add_shutdown_callback
from dunnage.storage import get_variable
from dunnage_cache.pins import Pin
from dunnage_cache.store import ResultStore
lazy from dunnage_cache.legacy import LegacyStore

logger = logging.getLogger("dunnage")

_MAX_SIZE_VARIABLE = "DUNNAGE_CACHE_MAX_SIZE"
_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?) ?(?:b|([kmgtp])(i?)b?)")
_MAX_PINNED_COUNT_WITHOUT_DELAY = 100
_DELAY_FACTOR = 20


def read_max_size() -> int | None:
    """Return DUNNAGE_CACHE_MAX_SIZE in bytes, or None if it is unset."""
    if not (text := (get_variable(_MAX_SIZE_VARIABLE) or "").strip()) or text == "0":
        return 0 if text else None
    if not (match := _SIZE.fullmatch(text.lower())):
        raise DefinitionError(f"{_MAX_SIZE_VARIABLE} must be a size with a unit, such as 200GB or 16Gi, not {text!r}")
    exponent = "kmgtp".index(match[2]) + 1 if match[2] else 0
    return round(float(match[1]) * int((1024 if match[3] else 1000) ** exponent))


@dataclass
class _TemporaryObject:
    store: ResultStore
    name: str
    key: str
    is_consumed: bool = False
    is_retained: bool = False


class Evictor:
    """Deletes content at the end of calls, and at exit. A pinned object is never deleted.

    Attributes:
        has_failed_calls: Whether a call has failed or been cancelled, so that the next run has work to resume.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._temporary_objects: dict[tuple[str, str], _TemporaryObject] = {}  # by the store's root and the name
        self._unpinned: deque[tuple[str, str]] = deque()
        self._limits: dict[ResultStore, int] = {}
        self._legacy_sizes: dict[ResultStore, int] = {}
        self._next_pass_at = 0.0
        self._is_exiting = False
        self.has_failed_calls = False

    def add_temporary(self, store: ResultStore, pin: Pin, key: str) -> None:
        """Delete the object of `pin` once it has been consumed and is no longer pinned, or else at exit."""
        self._temporary_objects.setdefault(identifier := (store.root, pin.name), _TemporaryObject(store, pin.name, key))
        weakref.finalize(pin, self._unpinned.append, identifier).atexit = False

    def record_use(self, store: ResultStore, name: str, *, has_succeeded: bool) -> None:
        """Record that a call had the object as its input. After a failure it is kept for the next run."""
        if temporary := self._temporary_objects.get((store.root, name)):
            temporary.is_consumed = True
            temporary.is_retained |= not has_succeeded

    def set_limit(self, store: ResultStore, max_size: int | None) -> None:
        if max_size is None:
            self._limits.pop(store, None)
        else:
            self._limits[store] = max_size

    def delete_consumed(self) -> None:
        while self._unpinned:
            with _log_failure(), self._lock:
                temporary = self._temporary_objects.get(self._unpinned.popleft()) if self._unpinned else None
                if temporary and temporary.is_consumed and not temporary.is_retained:
                    self._delete_temporary(temporary)

    def enforce_limit(self, store: ResultStore) -> None:
        if store in self._limits and time.monotonic() >= self._next_pass_at:
            with _log_failure(), self._lock:
                self._trim_store(store, self._limits.get(store))

    def finish(self) -> None:
        """Delete all that is due by the end of the program."""
        is_unfinished = self.has_failed_calls or (self._is_exiting and hasattr(sys, "last_exc"))
        self.has_failed_calls = False
        with self._lock:
            for identifier, temporary in list(self._temporary_objects.items()):
                if temporary.is_retained or (is_unfinished and not temporary.is_consumed):
                    del self._temporary_objects[identifier]
                    continue
                with _log_failure():
                    self._delete_temporary(temporary)
            for store, max_size in list(self._limits.items()):
                with _log_failure():
                    self._trim_store(store, max_size)
            self._limits.clear()
            self._legacy_sizes.clear()

    def mark_exiting(self) -> None:
        """Make `finish` ignore the pins of this process, whose Files end with it."""
        self._is_exiting = True

    def _delete_temporary(self, temporary: _TemporaryObject) -> None:
        store, name = temporary.store, temporary.name
        if store.has_object(name):
            store.delete_object(
                name,
                lambda: not store.index.is_retained_by_other_entry(name, temporary.key),
                ignores_caller_pins=self._is_exiting,
            )
        if not store.pins.is_pinned(name):
            del self._temporary_objects[store.root, name]

    def _trim_store(self, store: ResultStore, max_size: int | None) -> None:
        if max_size is None or not os.path.isdir(store.root):
            return
        start_time, pinned_count = time.monotonic(), 0
        excess = store.index.get_total_size() - max_size
        excess += self._trim_legacy_entries(store, -excess)
        for name, size in store.index.iterate_by_use() if excess > 0 else ():
            if store.delete_object(name, ignores_caller_pins=self._is_exiting) is None:
                pinned_count += 1
            elif (excess := excess - size) <= 0:
                break
        if pinned_count > _MAX_PINNED_COUNT_WITHOUT_DELAY:  # A pass for each call would take quadratic time.
            self._next_pass_at = time.monotonic() + (time.monotonic() - start_time) * _DELAY_FACTOR

    def _trim_legacy_entries(self, store: ResultStore, max_size: int) -> int:
        """Entries of older formats were used before all others. Return the size of those that remain."""
        size = self._legacy_sizes.get(store)
        if size is None or size > max(max_size, 0):
            legacy_store = LegacyStore(store)
            entries = deque(legacy_store.list_entries())
            size = sum(entry.size for entry in entries)
            while entries and size > max_size:
                size -= (entry := entries.popleft()).size
                legacy_store.delete_entries([entry])
            self._legacy_sizes[store] = size
        return size


@contextmanager
def _log_failure() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        logger.warning("the cache could not delete content: %s", error)


evictor = Evictor()
add_shutdown_callback(evictor.finish)
atexit.register(evictor.mark_exiting)  # Exit handlers run in reverse, so this precedes the core's shutdown.
os.register_at_fork(after_in_child=evictor.reset)
