"""Pins, which prevent every process from deleting an object. A process's pins end when it dies.

A pin is a shared POSIX record lock on one byte of a lock file, and a deletion takes the exclusive lock. The kernel
searches a file's locks linearly, so names share a bounded number of bytes. A collision only delays a deletion.
"""

import fcntl
import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from weakref import WeakValueDictionary

_OFFSET_HEX_DIGITS = 4


class Pin:
    """Keeps the object `name` from deletion for as long as this is referenced."""

    def __init__(self, table: PinTable, name: str) -> None:
        self.name = name
        self._table = table

    def __del__(self) -> None:
        self._table.release(self.name)


class PinTable:
    """The pins of this process in one lock file. Closing a second descriptor of the file would release all of them."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._mutex = threading.Lock()
        self._descriptor: int | None = None
        self._pins: WeakValueDictionary[str, Pin] = WeakValueDictionary()
        self._pin_counts: dict[int, int] = {}  # by offset
        self._released_names: deque[str] = deque()

    def acquire(self, names: Iterable[str]) -> list[Pin]:
        """Pin `names`, whether or not those objects exist."""
        descriptor, pins = None, []
        with self._mutex:
            for name in names:
                if (pin := self._pins.get(name)) is None:
                    descriptor = self._open_file() if descriptor is None else descriptor
                    if not (count := self._pin_counts.get(offset := _get_offset(name), 0)):
                        fcntl.lockf(descriptor, fcntl.LOCK_SH, 1, offset)
                    self._pin_counts[offset] = count + 1
                    pin = self._pins[name] = Pin(self, name)
                pins.append(pin)
        self._process_releases()
        return pins

    def release(self, name: str) -> None:
        """Never block, since the garbage collector may call this on a thread that holds the mutex."""
        self._released_names.append(name)
        self._process_releases()

    def is_pinned(self, name: str) -> bool:
        """Return whether this process has pinned `name`."""
        return name in self._pins

    @contextmanager
    def try_exclude(self, name: str, *, ignores_caller_pins: bool = False) -> Iterator[bool]:
        """Yield whether `name` has no pin. If so, it gets none until the block ends."""
        with self._hold_mutex():
            descriptor, offset = self._open_file(), _get_offset(name)
            is_excluded = (ignores_caller_pins or name not in self._pins) and _try_lock_exclusively(descriptor, offset)
            try:
                yield is_excluded
            finally:
                if is_excluded:
                    fcntl.lockf(descriptor, fcntl.LOCK_SH if offset in self._pin_counts else fcntl.LOCK_UN, 1, offset)

    def restore_after_fork(self) -> None:
        """A child inherits the pins, but not their locks."""
        self._mutex = threading.Lock()
        self._close_file()
        if self._pin_counts:
            with suppress(OSError):
                self._open_file()

    @contextmanager
    def _hold_mutex(self) -> Iterator[None]:
        try:
            with self._mutex:
                try:
                    yield
                finally:
                    if not self._pin_counts:
                        self._close_file()
        finally:
            self._process_releases()

    def _process_releases(self) -> None:
        while self._released_names and self._mutex.acquire(blocking=False):
            try:
                while self._released_names:
                    self._decrement_count(_get_offset(self._released_names.popleft()))
            finally:
                self._mutex.release()

    def _decrement_count(self, offset: int) -> None:
        self._pin_counts[offset] -= 1
        if not self._pin_counts[offset]:
            del self._pin_counts[offset]
            if not self._pin_counts:
                self._close_file()
            elif self._descriptor is not None:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, offset)

    def _open_file(self) -> int:
        """Return the descriptor. If the file was deleted with the cache, create it again and lock it again."""
        if self._descriptor is not None and os.fstat(self._descriptor).st_nlink:
            return self._descriptor
        self._close_file()
        try:
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        except FileNotFoundError:
            create_private_directory(os.path.dirname(self._path))
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        for offset in self._pin_counts:
            fcntl.lockf(self._descriptor, fcntl.LOCK_SH, 1, offset)
        return self._descriptor

    def _close_file(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


def create_private_directory(path: str) -> None:
    """Create a subdirectory of the home, and the home itself, with mode 0700 if they are missing."""
    for directory in (os.path.dirname(path), path):
        os.makedirs(directory, 0o700, exist_ok=True)


def _get_offset(name: str) -> int:
    return int(name[:_OFFSET_HEX_DIGITS], 16)


def _try_lock_exclusively(descriptor: int, offset: int) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
    except BlockingIOError, PermissionError:
        return False
    return True


_tables: WeakValueDictionary[str, PinTable] = WeakValueDictionary()
_tables_lock = threading.Lock()


def get_pin_table(path: str) -> PinTable:
    """Return the one table of the lock file at `path`, which must contain no symlink."""
    with _tables_lock:
        return _tables.setdefault(path, PinTable(path))


def _restore_tables_after_fork() -> None:
    global _tables_lock
    _tables_lock = threading.Lock()
    for table in list(_tables.values()):
        table.restore_after_fork()


os.register_at_fork(after_in_child=_restore_tables_after_fork)
