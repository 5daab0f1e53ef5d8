"""Measure the disk space that deleting files would free."""

import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

_BLOCK_BYTES = 512


def measure_freeable_bytes(paths: Iterable[str | os.PathLike[str]]) -> int:
    """Return the size of the regular files at or below `paths`, except holes and files that are linked elsewhere."""
    byte_count, link_counts = 0, Counter[tuple[int, int]]()
    for status in (status for path in paths for status in _stat_files(os.fspath(path))):
        if status.st_nlink > 1:
            link_counts[inode := (status.st_dev, status.st_ino)] += 1
            if link_counts[inode] != status.st_nlink:
                continue
        byte_count += _get_allocated_size(status)
    return byte_count


def _get_allocated_size(status: os.stat_result) -> int:
    """Return a file's size without its holes."""
    return min(status.st_size, status.st_blocks * _BLOCK_BYTES)


def _stat_files(root: str) -> Iterator[os.stat_result]:
    is_dir = os.path.isdir(root) and not os.path.islink(root)
    for path in (f"{parent}/{name}" for parent, _, names in os.walk(root) for name in names) if is_dir else [root]:
        with suppress(FileNotFoundError):
            if stat.S_ISREG((status := os.lstat(path)).st_mode):
                yield status
