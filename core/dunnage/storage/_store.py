"""The interface that a plugin implements to add a URI scheme."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dunnage.errors import DunnageError, InputError, StorageError
from dunnage.storage._locations import redact_credentials

ProgressCallback = Callable[[int], None]
"""Receives the number of bytes transferred since the last call. It raises if the transfer has been cancelled."""


class Entry(NamedTuple):
    """The metadata of one object in a store.

    Attributes:
        key: Its base name, or in a listing its path relative to the listed directory.
        size: Its size in bytes, or 0 if the store does not report it.
        version: A string that changes whenever the content does, such as an ETag. If it is empty, the cache uses a
            digest of the content instead.
    """

    key: str
    size: int
    version: str


class Store(ABC):
    """Transfers single objects for one URI scheme. Its methods must be thread-safe.

    They may raise any exception. `Storage` adds the URI to the message, and handles directories, unsafe keys, partial
    downloads, concurrency and progress.

    Attributes:
        read_only: If true, the store is rejected as a destination before the task runs.
        has_folders: If false, the store cannot list its objects, so its URIs are rejected as a `Dir`.
    """

    read_only = False
    has_folders = True

    @abstractmethod
    def stat(self, uri: str) -> Entry | None:
        """Return the entry of the object, with its base name as the key, or None if `uri` is missing or a directory."""

    @abstractmethod
    def list(self, uri: str) -> Iterable[Entry]:
        """Return an entry for every object under the directory `uri`, in any order. A missing directory has none.

        A store with real directories lists an empty one as `name/`, and `uri` itself as `/`.
        """

    @abstractmethod
    def download(self, uri: str, path: str, on_progress: ProgressCallback) -> str | None:
        """Write the object to a new local file at `path`, and set that file's modification time to the object's.

        Return the version that was written, or None to make `Storage` get it from `stat` afterwards.
        """

    @abstractmethod
    def upload(self, path: str, uri: str, on_progress: ProgressCallback) -> None:
        """Atomically create or replace the object at `uri` with the file at `path`."""

    @abstractmethod
    def delete(self, uri: str) -> None:
        """Delete the object, if it exists."""

    def read_range(self, uri: str, start: int, end: int) -> bytes | None:
        """Return the object's bytes from `start` up to `end`, or None if the store transfers only whole objects."""
        return None

    def sign(self, uri: str, method: str, expiry_seconds: float) -> str | None:
        """Return a presigned URL that allows the HTTP `method`, or None if the store does not support them."""
        return None


@contextmanager
def wrap_storage_errors(action: str, location: str) -> Iterator[None]:
    """Convert an exception to a StorageError that names `action`, `location` and the cause. Cancellation propagates."""
    try:
        yield
    except Exception as error:
        if isinstance(error, DunnageError) and not isinstance(error, InputError):
            raise
        cause = str(error) or type(error).__name__
        raise StorageError(f"cannot {action} {redact_credentials(location)}: {cause}") from error
