"""Detect a change to a call's local input files, in time that does not depend on their sizes.

A version consists of names, sizes, mtimes and samples of the content. Where the samples do not cover a file, it also
has the inode and the ctime. A new ctime means a write, unless a new mode, owner or link count accounts for it.
"""

import os
import stat
import time
from contextlib import suppress
lazy import hashlib

from dunnage._system.home import get_home
from dunnage._system.trees import stat_entry, walk
from dunnage.errors import InputError

_SAMPLE_BYTES = 16 * 1024  # at each end of a file
_MAX_SAMPLED_ENTRIES = 100

type _State = tuple[int, ...]
"""A hash of the content, the ctime, and a hash of the metadata. That of a directory is the sum of its entries'."""


class SourceVersion:
    """The state of the file or directory `path` of input `input_name`, at the time of this object's creation.

    Attributes:
        stable_time: The time after which any write changes a ctime. File systems use a coarse clock.
        status: The stat result of a file. A directory lacks this attribute.
        digest: The SHA-256 of a file that the samples cover.
    """

    status: os.stat_result
    digest: str | None = None

    def __init__(self, input_name: str, path: str, *, is_dir: bool, follow_links: bool) -> None:
        self.path, self._input_name, self._is_dir, self._follow_links = path, input_name, is_dir, follow_links
        self.stable_time = 0.0
        try:
            if not is_dir:
                self.status, self.digest, self._state = self._sample_file(path)
            else:
                self._state = self._read_directory()
        except OSError as error:
            raise InputError(f"{error.filename or path} cannot be read: {error.strerror}") from None
        if self._state[1] and (seconds := self.stable_time - time.time()) > 0:
            time.sleep(seconds)  # Otherwise the caller's next write could keep the size, the times and the samples.

    def check_unchanged(self, *, trusts_ctime: bool = False) -> None:
        """Raise InputError if it has changed. `trusts_ctime` is for a cache hit whose key was built from `digest`."""
        with suppress(OSError):
            if trusts_ctime and self.digest and os.stat(self.path).st_ctime_ns == self.status.st_ctime_ns:
                return
            content, ctime, metadata = self._read_directory() if self._is_dir else self._sample_file(self.path)[2]
            if content == self._state[0] and (ctime == self._state[1] or metadata != self._state[2]):
                return
        raise InputError(
            f"input {self._input_name}: {self.path} was modified or removed after the call was made. "
            "Leave it unchanged until the call has ended, or pass each call its own copy."
        )

    def _read_directory(self) -> _State:
        # The home may be inside the directory, and every call writes to it.
        entries = dict(walk(self.path, follow_links=self._follow_links, excluded_path=os.path.realpath(get_home())))
        states = [self._read_entry(entry, len(entries) <= _MAX_SAMPLED_ENTRIES) for entry in entries.values()]
        return tuple(map(sum, zip((0, 0, 0), *states, strict=True)))

    def _read_entry(self, entry: os.DirEntry[str], is_sampled: bool) -> _State:
        status = stat_entry(entry, follow_links=self._follow_links)
        if not stat.S_ISREG(status.st_mode):
            target = os.readlink(entry.path) if stat.S_ISLNK(status.st_mode) else stat.S_IFMT(status.st_mode)
            return hash((entry.path, target)), 0, 0
        if is_sampled:
            with suppress(PermissionError):  # The container's user may be able to read it.
                return self._sample_file(entry.path)[2]
        return self._build_state(entry.path, status, None, is_complete=False)

    def _sample_file(self, path: str) -> tuple[os.stat_result, str | None, _State]:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # NFS revalidates its cached attributes on `open`.
        try:
            status = os.fstat(descriptor)
            sample = os.read(descriptor, _SAMPLE_BYTES)
            if status.st_size > _SAMPLE_BYTES:
                sample += os.pread(descriptor, _SAMPLE_BYTES, max(status.st_size - _SAMPLE_BYTES, _SAMPLE_BYTES))
        finally:
            os.close(descriptor)
        digest = hashlib.sha256(sample).hexdigest() if len(sample) == status.st_size else None
        return status, digest, self._build_state(path, status, digest or sample, is_complete=bool(digest))

    def _build_state(self, path: str, status: os.stat_result, sample: object, *, is_complete: bool) -> _State:
        resolution_seconds = 0.02 if status.st_ctime_ns % 1_000_000_000 else 2.0
        if status.st_ctime < time.time() + resolution_seconds:  # A file server's clock may be ahead.
            self.stable_time = max(self.stable_time, status.st_ctime + resolution_seconds)
        content = path, status.st_size, status.st_mtime_ns, sample
        if is_complete:
            return hash(content), 0, 0
        inode = os.major(status.st_dev) and status.st_ino  # A file system with no disk may renumber its inodes.
        metadata = path, status.st_mode, status.st_uid, status.st_gid, status.st_nlink
        return hash((content, inode)), status.st_ctime_ns, hash(metadata)
