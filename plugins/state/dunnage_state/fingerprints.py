"""Determine whether a file's fingerprint can be trusted to change with every write."""

import errno
import os
import time
from contextlib import suppress
from functools import cache

from dunnage.storage import get_fingerprint

# The type is "" on a system that does not report it, such as macOS.
_LOCAL_FILE_SYSTEMS = {"", "bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}


def get_seconds_until_stable(status: os.stat_result) -> float:
    """Return the time until the file system's clock passes ctime. Until then, a write may keep the same fingerprint."""
    resolution_seconds = 0.02 if status.st_ctime_ns % 1_000_000_000 else 2.0
    return max(status.st_ctime + resolution_seconds - time.time(), 0)


def get_stable_fingerprint(path: str) -> str | None:
    """Return the fingerprint of `path` if every later write will change it, else None. Call this before reading it.

    A write through a shared memory map updates the timestamps only when it dirties a clean page, so the file is
    flushed first. An in-memory file system never cleans a page.
    """
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        status = os.fstat(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EROFS):  # A read-only file system has nothing to flush.
            return None
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    if get_seconds_until_stable(status) or is_in_memory(status):
        return None
    return get_fingerprint(status)


def refresh_status(path: str, status: os.stat_result) -> os.stat_result:
    """Return a current stat result. NFS caches attributes for up to a minute, and revalidates them on `open`."""
    if is_local(status):
        return status
    with open(path, "rb", buffering=0) as file:
        return os.fstat(file.fileno())


def is_local(status: os.stat_result) -> bool:
    """Return whether the file is on a type of file system that no other machine writes to."""
    return _get_file_system_type(status.st_dev) in _LOCAL_FILE_SYSTEMS


def is_in_memory(status: os.stat_result) -> bool:
    return _get_file_system_type(status.st_dev) in ("tmpfs", "ramfs")


@cache
def _get_file_system_type(device: int) -> str:
    """Return the file system type of `device`, such as `ext4`, or "" if the system does not report it."""
    with suppress(FileNotFoundError), open("/proc/self/mountinfo", errors="replace") as mounts:
        for line in mounts:
            if line.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return line.partition(" - ")[2].split()[0]
    return ""
