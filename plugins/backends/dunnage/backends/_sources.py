"""Measure and copy the files and directories that a caller passes as inputs."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from dunnage._staging.inputs.sources import Source
from dunnage._system.copying import clone_file, copy_file, copy_metadata
from dunnage._system.trees import stat_entry, walk

_MIN_CLONE_BYTES = 4 * 1024 * 1024


def walk_source(source: Source) -> Iterator[tuple[str, str, os.stat_result]]:
    """Yield `(relative_path, path, stat_result)` for the source itself, as "", and then for its descendants."""
    yield "", source.location, os.stat(source.location)
    if source.is_dir:
        for relative_path, entry in walk(source.location, follow_links=source.writable):
            yield relative_path, entry.path, stat_entry(entry, follow_links=source.writable)


def get_size_within(source: Source, max_bytes: int, max_entries: int) -> int | None:
    """Return the total size in bytes, or None as soon as `max_bytes` or `max_entries` is exceeded."""
    if not source.is_dir:
        return size if (size := os.stat(source.location).st_size) <= max_bytes else None
    size = 0
    for entry_count, (_, _, status) in enumerate(walk_source(source), 1):
        size += status.st_size
        if size > max_bytes or entry_count > max_entries:
            return None
    return size


def is_readable_by_all(source: Source) -> bool:
    """Return whether every entry is world-readable."""
    return all(_is_world_readable(status) for _, _, status in walk_source(source))


def copy_source(source: Source, destination: str, *, for_any_user: bool = False) -> None:
    """Copy the source, preserving modes, timestamps, hard links, sparseness and, if permitted, ownership.

    `destination` may exist, as a file or an empty directory. `for_any_user` is as in `get_copy_mode`.
    """
    if not source.is_dir and stat.S_ISREG((status := os.stat(source.location)).st_mode):
        _copy_file(source, source.location, destination, status, for_any_user)
        return
    # List the entries before copying, since the source directory may contain `destination`.
    entries = [(f"{destination}/{name}".rstrip("/"), path, status) for name, path, status in walk_source(source)]
    paths_by_inode: dict[tuple[int, int], str] = {}
    pending_metadata = []
    for copy_path, path, status in entries:
        if stat.S_ISLNK(status.st_mode):
            _copy_symlink(source, path, copy_path, status)
        elif stat.S_ISDIR(status.st_mode):
            os.makedirs(copy_path, exist_ok=True)
            pending_metadata.append((copy_path, status))
        elif not stat.S_ISREG(status.st_mode):
            os.mkfifo(copy_path)  # Every special file is copied as a FIFO.
            pending_metadata.append((copy_path, status))
        elif link_target := find_earlier_link(paths_by_inode, copy_path, status):
            os.link(link_target, copy_path)
        else:
            _copy_file(source, path, copy_path, status, for_any_user)
    # Set a directory's metadata after its contents: it may be read-only, and writing in it updates its mtime.
    for copy_path, status in reversed(pending_metadata):
        mode = get_copy_mode(source, status, for_any_user=for_any_user)
        copy_metadata(copy_path, status, mode, with_owner=not source.writable)


def get_copy_mode(source: Source, status: os.stat_result, *, for_any_user: bool) -> int:
    """Return the mode in `status`, plus the bits that the command needs to read a copy or, if `writable`, write it.

    `for_any_user` means that the command runs as neither root nor the owner of the copy.
    """
    is_dir = stat.S_ISDIR(status.st_mode)
    # The copy may have another owner, so a file never keeps its setuid and setgid bits.
    mode = stat.S_IMODE(status.st_mode) & (0o7777 if is_dir else 0o777)
    if for_any_user and (source.writable or not _is_world_readable(status)):
        mode |= 0o555 if is_dir or mode & 0o100 else 0o444
    return mode | (0o222 if for_any_user else 0o200) if source.writable else mode


def _copy_file(source: Source, path: str, destination: str, status: os.stat_result, for_any_user: bool) -> None:
    mode = get_copy_mode(source, status, for_any_user=for_any_user)
    if status.st_size < _MIN_CLONE_BYTES or os.path.exists(destination) or not clone_file(path, destination):
        copy_file(path, destination, status, mode, with_owner=not source.writable)
    else:
        copy_metadata(destination, status, mode, with_owner=not source.writable)


def _copy_symlink(source: Source, path: str, destination: str, status: os.stat_result) -> None:
    os.symlink(os.readlink(path), destination)
    if not source.writable:
        with suppress(OSError):
            os.lchown(destination, status.st_uid, status.st_gid)
    os.utime(destination, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)


def find_earlier_link(paths_by_inode: dict[tuple[int, int], str], path: str, status: os.stat_result) -> str | None:
    """Return the earlier hard link to the inode of `status` in `paths_by_inode`, or record `path` and return None."""
    first_path = paths_by_inode.setdefault((status.st_dev, status.st_ino), path) if status.st_nlink > 1 else path
    return None if first_path == path else first_path


def _is_world_readable(status: os.stat_result) -> bool:
    required_bits = 0o005 if stat.S_ISDIR(status.st_mode) else 0o004
    return status.st_mode & required_bits == required_bits
