"""Read and write the objects of a shared cache, in a directory or in a store. Nothing here takes a lock."""

import os
import stat
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial

from dunnage.storage import Storage, join_location, redact_credentials

_CHUNK_BYTES = 1 << 20
_TEMPORARY_DIRECTORY = "tmp"
_MAX_TEMPORARY_AGE_SECONDS = 24 * 60 * 60


class OversizedObjectError(Exception):
    """An object is larger than the caller's `max_size`."""

    def __init__(self, max_size: int) -> None:
        super().__init__(f"it is larger than {max_size:,} bytes")


class SharedLocation(ABC):
    """A set of objects whose names are relative paths. Any method may raise any exception.

    Attributes:
        description: The location for messages, without credentials.
    """

    description: str

    @abstractmethod
    def has_objects(self, prefix: str) -> bool:
        """Return whether an object was written under the directory `prefix`. Raise if the location does not exist."""

    @abstractmethod
    def get_size(self, name: str) -> int | None:
        """Return the size of an object, or None if it is missing."""

    @abstractmethod
    def download(self, name: str, path: str, max_size: int) -> bool:
        """Copy an object to the new file `path`. Return False if it is missing. Raise OversizedObjectError early."""

    @abstractmethod
    def upload(self, path: str, name: str) -> None:
        """Atomically create or replace an object."""


class StoreLocation(SharedLocation):
    """A prefix in an object store."""

    def __init__(self, uri: str, storage: Storage) -> None:
        self.description = redact_credentials(uri)
        self._store = storage.get_store(uri)
        self._get_uri = partial(join_location, uri)

    def has_objects(self, prefix: str) -> bool:
        return not self._store.has_folders or any(True for _ in self._store.list(self._get_uri(prefix)))

    def get_size(self, name: str) -> int | None:
        entry = self._store.stat(self._get_uri(name))
        return None if entry is None else entry.size

    def download(self, name: str, path: str, max_size: int) -> bool:
        def check_size(byte_count: int) -> None:
            if os.path.exists(path) and os.path.getsize(path) > max_size:
                raise OversizedObjectError(max_size)

        try:
            self._store.download(self._get_uri(name), path, check_size)
        except FileNotFoundError:
            return False
        except OversizedObjectError:
            raise
        except Exception:
            if self.get_size(name) is None:  # A store may report a missing object with any exception.
                return False
            raise
        check_size(0)
        return True

    def upload(self, path: str, name: str) -> None:
        self._store.upload(path, self._get_uri(name), lambda byte_count: None)


class DirectoryLocation(SharedLocation):
    """A directory that several users write. What they create gets its group and its mode, regardless of their umask."""

    def __init__(self, root: str) -> None:
        self.description = self._root = root
        self._has_removed_stale_files = False

    def has_objects(self, prefix: str) -> bool:
        with os.scandir(self._root) as entries:
            return any(entry.name == prefix.partition("/")[0] for entry in entries)

    def get_size(self, name: str) -> int | None:
        path = f"{self._root}/{name}"
        with suppress(FileNotFoundError):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK):
                return status.st_size
        return None

    def download(self, name: str, path: str, max_size: int) -> bool:
        try:
            descriptor = os.open(f"{self._root}/{name}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except FileNotFoundError:
            return False
        try:
            if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                raise OSError(f"{name} is not a regular file")
            if status.st_size > max_size:
                raise OversizedObjectError(max_size)
            _copy_content(descriptor, path, status.st_size)
        finally:
            os.close(descriptor)
        return True

    def upload(self, path: str, name: str) -> None:
        root_status = os.stat(self._root)
        self._ensure_directory(_TEMPORARY_DIRECTORY, root_status)
        self._remove_stale_files()
        temporary_path = f"{self._root}/{_TEMPORARY_DIRECTORY}/{os.urandom(12).hex()}"
        try:
            with open(path, "rb", buffering=0) as source:
                _copy_content(source.fileno(), temporary_path, os.fstat(source.fileno()).st_size)
            _set_permissions(temporary_path, root_status.st_gid, root_status.st_mode & 0o644)
            try:
                os.replace(temporary_path, f"{self._root}/{name}")
            except FileNotFoundError:
                self._ensure_directory(os.path.dirname(name), root_status)
                os.replace(temporary_path, f"{self._root}/{name}")
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary_path)

    def _ensure_directory(self, name: str, root_status: os.stat_result) -> None:
        """Create a directory and its parents. Each is renamed into position, so it never has the mode of the umask."""
        if not name or os.path.isdir(path := f"{self._root}/{name}"):
            return
        self._ensure_directory(os.path.dirname(name), root_status)
        os.mkdir(temporary_path := f"{path}.{os.urandom(8).hex()}")
        try:
            _set_permissions(temporary_path, root_status.st_gid, stat.S_IMODE(root_status.st_mode))
            # A rename would replace an empty directory that another process is about to use.
            os.close(os.open(f"{temporary_path}/.keep", os.O_CREAT | os.O_WRONLY, 0o444))
            os.rename(temporary_path, path)
        except OSError:
            with suppress(FileNotFoundError):
                os.unlink(f"{temporary_path}/.keep")
            os.rmdir(temporary_path)
            if not os.path.isdir(path):
                raise

    def _remove_stale_files(self) -> None:
        """Delete the partial uploads of killed processes, once."""
        if self._has_removed_stale_files:
            return
        self._has_removed_stale_files = True
        directory = f"{self._root}/{_TEMPORARY_DIRECTORY}"
        for name in os.listdir(directory):
            with suppress(OSError):
                age_seconds = time.time() - os.lstat(f"{directory}/{name}").st_mtime
                if name != ".keep" and age_seconds > _MAX_TEMPORARY_AGE_SECONDS:
                    os.unlink(f"{directory}/{name}")


def _set_permissions(path: str, group_id: int, mode: int) -> None:
    """Set what the caller may set. It may be outside the group, and some file systems have no owners or modes."""
    with suppress(PermissionError):
        if os.stat(path).st_gid != group_id:
            os.chown(path, -1, group_id)
    with suppress(PermissionError):
        os.chmod(path, mode)


def _copy_content(descriptor: int, destination: str, size: int) -> None:
    """Copy up to `size` bytes to a new private file. Chunks of zeros become holes, so a sparse file stays sparse."""
    with open(destination, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        while chunk := os.read(descriptor, min(size - file.tell(), _CHUNK_BYTES)):
            if not chunk[0] and chunk == bytes(len(chunk)):
                file.seek(len(chunk), os.SEEK_CUR)
            else:
                file.write(chunk)
        file.truncate()
