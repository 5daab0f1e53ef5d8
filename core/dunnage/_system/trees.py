"""Walk local directory trees, and describe their files."""

import os
import stat
from collections.abc import Iterator

from dunnage.errors import InputError

_MAX_SYMLINK_COUNT = 40  # as in Linux


def walk(
    directory: str, *, follow_links: bool = False, excluded_path: str = ""
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield `(relative_path, entry)` for everything under `directory`. A directory precedes its contents."""
    pending = [("", directory, frozenset([directory]))]
    while pending:
        prefix, path, ancestors = pending.pop()
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.path == excluded_path:
                    continue
                yield prefix + entry.name, entry
                if entry.is_dir(follow_symlinks=follow_links):
                    real_path = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
                    if real_path in ancestors:
                        raise InputError(f"{entry.path} is part of a symlink loop")
                    pending.append((f"{prefix}{entry.name}/", real_path, ancestors | {real_path}))


def stat_entry(entry: os.DirEntry[str], *, follow_links: bool) -> os.stat_result:
    """Return the stat result of `entry`. A dangling symlink is never followed."""
    return entry.stat(follow_symlinks=follow_links and os.path.exists(entry.path))


def is_escaping_symlink(path: str, directory: str) -> bool:
    """Return whether resolving the symlink `path` leaves `directory` at any step, even if it then returns to it."""
    resolved: list[str] = []
    remaining, symlink_count = os.path.relpath(path, directory).split("/")[::-1], 0
    while remaining and symlink_count <= _MAX_SYMLINK_COUNT:  # A loop dangles in the container too.
        if (name := remaining.pop()) == "..":
            if not resolved:
                return True
            resolved.pop()
        elif name not in ("", ".") and os.path.islink(link_path := os.path.join(directory, *resolved, name)):
            if os.path.isabs(target := os.readlink(link_path)):
                return True
            remaining += target.split("/")[::-1]
            symlink_count += 1
        elif name not in ("", "."):
            resolved.append(name)
    return False


def describe_file_type(mode: int) -> str:
    names = {stat.S_IFREG: "a file", stat.S_IFDIR: "a directory", stat.S_IFIFO: "a FIFO", stat.S_IFSOCK: "a socket"}
    return names.get(stat.S_IFMT(mode), "a device")


def get_fingerprint(status: os.stat_result) -> str:
    """Return a string that changes on every write to a stable file. It includes ctime, which no program can reset."""
    return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
