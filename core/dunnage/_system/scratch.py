"""Temporary paths in the work directory, named after the process that owns them."""

import itertools
import os
import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Self

from dunnage._system.home import ensure_private_directory, get_home
from dunnage._system.owner import current_owner
from dunnage._system.threads import BATCH_SIZE, map_in_batches

_REMOVAL_THREAD_COUNT = 32  # Deleting a file often blocks on the disk or on a file server.
_path_counter = itertools.count()


def make_scratch_path() -> str:
    """Return an unused path in the private work directory, without creating it."""
    return f"{ensure_private_directory('work')}/{current_owner()}-{next(_path_counter)}"


class Scratch:
    """A context manager that allocates unused paths, and removes whatever exists at them on exit."""

    def __init__(self) -> None:
        self._paths: list[str] = []

    def allocate_path(self) -> str:
        """Return an unused path in the private work directory."""
        path = make_scratch_path()
        self._paths.append(path)
        return path

    def allocate_file_path(self) -> str:
        """Return an unused path with a constant base name, for a file whose name may be visible."""
        os.mkdir(directory := self.allocate_path())
        return f"{directory}/data"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        for path in self._paths:
            remove_path(path)


def remove_path(path: str) -> bool:
    """Delete a file, symlink or directory tree as far as permissions allow. Return whether `path` no longer exists."""
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass
    except OSError:
        if os.path.isdir(path) and not os.path.islink(path):
            try:
                _remove_tree(path, None, _REMOVAL_THREAD_COUNT)
            except OSError, RuntimeError:
                # A directory is read-only, the tree exceeds the recursion limit, or no thread can start at shutdown.
                for command in (["chmod", "-R", "u+rwX", path], ["rm", "-rf", path]):
                    with suppress(OSError):  # If descriptors are exhausted, the directory is removed at exit.
                        subprocess.run(command, stderr=subprocess.DEVNULL, check=False)
        return not os.path.lexists(path)
    return True


def _remove_tree(name: str, parent_descriptor: int | None, thread_count: int) -> None:
    """Delete a tree through descriptors, so that no symlink is followed even if one replaces a directory meanwhile."""
    descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent_descriptor)
    try:
        with os.scandir(descriptor) as listing:
            entries = sorted(listing, key=os.DirEntry.inode)  # Inode order is on-disk order.
        subtree_thread_count = thread_count if len(entries) <= BATCH_SIZE else 1
        map_in_batches(partial(_remove_entry, descriptor, subtree_thread_count), entries, thread_count)
    finally:
        os.close(descriptor)
    os.rmdir(name, dir_fd=parent_descriptor)


def _remove_entry(parent_descriptor: int, thread_count: int, entry: os.DirEntry[str]) -> None:
    if entry.is_dir(follow_symlinks=False):
        _remove_tree(entry.name, parent_descriptor, thread_count)
    else:
        os.unlink(entry.name, dir_fd=parent_descriptor)


def remove_orphans(is_orphan: Callable[[str], bool]) -> int:
    """Delete the scratch paths whose owner ID satisfies `is_orphan`, and return their count."""
    orphans = [path for path in (get_home() / "work").glob("*-*") if is_orphan(path.name.rpartition("-")[0])]
    for path in orphans:
        remove_path(str(path))
    return len(orphans)
