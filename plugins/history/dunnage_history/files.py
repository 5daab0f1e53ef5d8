"""The recorded state of an input or output file, and its comparison with another state."""

import json
import os
import stat
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from dunnage.storage import is_remote, redact_credentials, walk
lazy from dunnage_state import compute_digest

_MAX_REHASHED_BYTES = 64 * 1024 * 1024
_encode_json = json.JSONEncoder(separators=(",", ":")).encode

type FileStatus = Literal["unchanged", "changed", "missing", "lazy", "unchecked"]


class RecordedFile(NamedTuple):
    """A file or directory that a call read or wrote.

    Attributes:
        name: The name of its input or output.
        location: Its URI without credentials, or its path with the symlinks of its directory resolved.
        size: Its size in bytes, if it was a regular file with a local path.
        mtime_ns: Its modification time, under the same condition.
        digest: What identifies its content, if the cache computed that. The history never hashes a file for a record.
        is_lazy: Whether its content was in the result store, so that `location` need not exist.
    """

    name: str
    location: str
    size: int | None = None
    mtime_ns: int | None = None
    digest: str | None = None
    is_lazy: bool = False

    @property
    def base_name(self) -> str:
        """The last segment of `location`."""
        return self.location.rstrip("/").rpartition("/")[2]

    def conflicts_with(self, other: RecordedFile) -> bool:
        """Return whether the two records of one location show that it was written between them."""
        if self.digest and other.digest:
            return self.digest != other.digest
        is_comparable = self.size is not None and other.size is not None
        return is_comparable and (self.size, self.mtime_ns) != (other.size, other.mtime_ns)

    def check_status(self, recorded_at: float) -> FileStatus:
        """Compare this record, which was made at the Unix time `recorded_at`, with the file that is there."""
        if is_remote(self.location):
            return "unchecked"
        try:
            return "changed" if self._has_changed(os.stat(self.location), recorded_at) else "unchanged"
        except FileNotFoundError, NotADirectoryError:
            return "lazy" if self.is_lazy else "missing"
        except OSError:
            return "unchecked"

    def _has_changed(self, status: os.stat_result, recorded_at: float) -> bool:
        if self.size is not None:
            if self.digest and status.st_size == self.size <= _MAX_REHASHED_BYTES:
                return compute_digest(self.location).digest != self.digest
            return (status.st_size, status.st_mtime_ns) != (self.size, self.mtime_ns)
        if self.is_lazy and self.digest:  # The store has memoized the digests of the large files that it copied.
            return compute_digest(self.location).digest != self.digest
        return status.st_mtime > recorded_at or (
            stat.S_ISDIR(status.st_mode)
            and any(entry.stat(follow_symlinks=False).st_mtime > recorded_at for _, entry in walk(self.location))
        )


def record_file(name: str, location: str, digest: str | None, *, is_lazy: bool) -> RecordedFile:
    """Return the current state of `location`. This takes at most one `stat`, and gives a lazy file no path."""
    if is_lazy:
        return RecordedFile(name, _resolve_lazy_location(location), None, None, digest, True)
    if is_remote(location):
        return RecordedFile(name, redact_credentials(location), None, None, digest)
    try:
        if stat.S_ISREG((status := os.stat(location)).st_mode):
            return RecordedFile(name, location, status.st_size, status.st_mtime_ns, digest)
    except OSError:
        pass
    return RecordedFile(name, location, None, None, digest)


def resolve_location(location: str) -> str:
    """Return `location` in the form that records have."""
    if is_remote(location):
        return redact_credentials(location).rstrip("/")
    directory, name = os.path.split(os.path.abspath(location))
    return os.path.join(os.path.realpath(directory), name)


def encode_files(files: Sequence[RecordedFile]) -> str | None:
    """Return the value of a column of files. The order of the fields is part of the database format."""
    return _encode_json(files) if files else None


def decode_files(text: str | None) -> list[RecordedFile]:
    """Parse the result of `encode_files`."""
    return [RecordedFile(*fields) for fields in json.loads(text)] if text else []


def _resolve_lazy_location(location: str) -> str:
    """Resolve the symlinks above a home's `outputs` directory. The store creates none directly below it."""
    home, separator, relative_path = location.partition("/outputs/")
    return f"{_resolve_directory(home + separator)}/{relative_path}" if separator else location


_resolve_directory = lru_cache(maxsize=16)(os.path.realpath)
