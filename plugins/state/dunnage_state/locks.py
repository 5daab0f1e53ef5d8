"""Exclusive locks that hold across threads, processes and machines, and are released when their process dies.

Each key is one byte of a lock file under a POSIX record lock. Unlike `flock`, a record lock is not inherited by a
forked child, and any number of them share one descriptor. It does not exclude the threads of its own process, and
closing any descriptor of the file releases all of them, so this module tracks the locks that the process holds.
Other code must not open a lock file, nor delete one that is in use: its replacement has no locks.
"""

import fcntl
import itertools
import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple
lazy import hashlib

_MAX_POLL_SECONDS = 0.05


class _LockFile(NamedTuple):
    file_id: tuple[int, int]  # device and inode
    descriptor: int
    tokens: dict[int, object]  # Maps each locked offset to a token that identifies its holder.


_mutex = threading.Lock()
_open_files: dict[tuple[int, int], _LockFile] = {}


def try_lock(path: str | os.PathLike[str], key: str = "") -> Callable[[], None] | None:
    """Lock `key` in the file at `path`, and return an idempotent function that unlocks it, or None if it is locked.

    Raises OSError if the file cannot be opened or its file system does not support locks.
    """
    offset = int.from_bytes(hashlib.sha256(os.fsencode(key)).digest()[:7])
    with _mutex:
        file = _open_lock_file(path)
        try:
            if offset in file.tokens:
                return None
            fcntl.lockf(file.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
            token = file.tokens[offset] = object()
        except BlockingIOError, PermissionError:
            return None
        finally:
            _close_if_unused(file)

    def unlock() -> None:
        with _mutex:
            if file.tokens.get(offset) is token:  # False on a second call, and in a forked child.
                del file.tokens[offset]
                try:
                    fcntl.lockf(file.descriptor, fcntl.LOCK_UN, 1, offset)
                finally:
                    _close_if_unused(file)

    return unlock


@contextmanager
def hold_lock(
    path: str | os.PathLike[str], key: str = "", on_wait: Callable[[], object] = lambda: None
) -> Iterator[None]:
    """Wait for `try_lock` to succeed, and hold the lock inside the block. `on_wait` may raise to stop waiting."""
    poll_counter = itertools.count(1)
    while not (unlock := try_lock(path, key)):
        on_wait()
        time.sleep(min(0.001 * next(poll_counter), _MAX_POLL_SECONDS))
    try:
        yield
    finally:
        unlock()


def _open_lock_file(path: str | os.PathLike[str]) -> _LockFile:
    try:
        status = os.lstat(path)
        if file := _open_files.get((status.st_dev, status.st_ino)):
            return file
        # With `fs.protected_regular`, Linux rejects O_CREAT on another user's file in a sticky directory.
        descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    except FileNotFoundError:
        descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_CREAT, 0o666)
    status = os.fstat(descriptor)
    # Locking needs write permission, so only the directory's mode restricts access. A hard link may be to any file.
    if stat.S_IMODE(status.st_mode) != 0o666 and status.st_nlink == 1:
        with suppress(OSError):  # Another user owns the file, or the file system has no modes.
            os.fchmod(descriptor, 0o666)
    file_id = status.st_dev, status.st_ino
    return _open_files.setdefault(file_id, _LockFile(file_id, descriptor, {}))


def _close_if_unused(file: _LockFile) -> None:
    if not file.tokens:
        os.close(_open_files.pop(file.file_id).descriptor)


def _reset_after_fork() -> None:
    global _mutex
    _mutex = threading.Lock()
    for file in list(_open_files.values()):
        file.tokens.clear()
        _close_if_unused(file)


os.register_at_fork(after_in_child=_reset_after_fork)
