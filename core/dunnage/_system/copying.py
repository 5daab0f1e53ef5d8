"""Read, write and copy a file with as few system calls as its size and its file system allow."""

import errno
import fcntl
import os
import stat
import subprocess
import sys
from contextlib import suppress
lazy import shutil

_CHUNK_BYTES = 1024 * 1024
_MAX_SMALL_FILE_BYTES = 64 * 1024


def read_file(path: str, expected_size: int) -> bytes:
    """Return the content of a regular file. This takes a single read if its size is still `expected_size`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        content = os.read(descriptor, expected_size + 1)
        if len(content) == expected_size:
            return content
        with open(descriptor, "rb", closefd=False) as file:
            return content + file.read()
    finally:
        os.close(descriptor)


def write_all(descriptor: int, content: bytes) -> None:
    """Write all of `content` to `descriptor`, continuing after short writes."""
    while content:
        content = content[os.write(descriptor, content) :]


def clone_file(source: str, destination: str) -> bool:
    """Create `destination` as a copy-on-write clone of `source`. On failure, create nothing and return False."""
    if sys.platform == "darwin":
        return subprocess.run(["/bin/cp", "-c", source, destination], capture_output=True).returncode == 0
    with open(source, "rb") as source_file, open(destination, "xb") as destination_file:
        try:
            fcntl.ioctl(destination_file, fcntl.FICLONE, source_file.fileno())
        except OSError:
            os.unlink(destination)
            return False
    return True


def copy_file(source: str, destination: str, status: os.stat_result, mode: int, *, with_owner: bool = False) -> None:
    """Copy `source`, whose stat result is `status`, and set the metadata of the copy as `copy_metadata` does.

    A sparse file stays sparse, and an existing `destination` keeps its inode.
    """
    if status.st_size > _MAX_SMALL_FILE_BYTES or not stat.S_ISREG(status.st_mode):
        _copy_content(source, destination, status)
        copy_metadata(destination, status, mode, with_owner=with_owner)
        return
    content = read_file(source, status.st_size)
    descriptor = os.open(destination, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
    try:
        write_all(descriptor, content)
        copy_metadata(descriptor, status, mode, with_owner=with_owner)
    finally:
        os.close(descriptor)


def copy_metadata(destination: str | int, status: os.stat_result, mode: int, *, with_owner: bool = False) -> None:
    """Apply `mode` and the timestamps of `status` to a path or descriptor. `with_owner` also attempts a chown."""
    current_status = os.stat(destination)
    if with_owner and (current_status.st_uid != status.st_uid or current_status.st_gid != status.st_gid):
        with suppress(OSError):
            os.chown(destination, status.st_uid, status.st_gid)
    if stat.S_IMODE(current_status.st_mode) != mode:
        os.chmod(destination, mode)
    os.utime(destination, ns=(status.st_atime_ns, status.st_mtime_ns))


def _copy_content(source: str, destination: str, status: os.stat_result) -> None:
    if status.st_blocks * 512 + _CHUNK_BYTES >= status.st_size:
        shutil.copyfile(source, destination)
        return
    with open(source, "rb", buffering=0) as source_file, open(destination, "wb") as destination_file:
        end = 0
        while (start := _seek_data(source_file.fileno(), end)) is not None:
            end = os.lseek(source_file.fileno(), start, os.SEEK_HOLE)
            destination_file.seek(start)
            for offset in range(start, end, _CHUNK_BYTES):
                destination_file.write(os.pread(source_file.fileno(), min(_CHUNK_BYTES, end - offset), offset))
        destination_file.truncate(status.st_size)


def _seek_data(descriptor: int, offset: int) -> int | None:
    try:
        return os.lseek(descriptor, offset, os.SEEK_DATA)
    except OSError as error:
        if error.errno == errno.ENXIO:  # The sparse file has no data after `offset`.
            return None
        raise
