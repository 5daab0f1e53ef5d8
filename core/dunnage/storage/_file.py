"""A reference to one file."""

import io
import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from typing import IO, Any, Self
lazy import asyncio
lazy import hashlib
lazy import shutil

from dunnage.errors import StorageError
from dunnage.storage import _locations as locations
from dunnage.storage._reference import AnyPath, PathReference
from dunnage.storage._transfers import Storage
lazy from dunnage.storage._atomic import write_file_atomically
lazy from dunnage.storage._streams import AsyncStream, open_async_stream, open_stream

HashMethod = str | Callable[[], Any] | None


@dataclass(init=False, repr=False)
class File[Content = Any](PathReference[Content]):
    """A file on this machine or in a store, as an input or an output of a task.

    Attributes:
        path: A local path or a URI.
        name: Its name, by default the last component of `path`.
        format: A free-form description of its format, such as "csv".
        hash: A hash that is included in its Flyte literal, for use by Flyte's cache.
    """

    @classmethod
    def from_local_sync(
        cls, local_path: AnyPath, remote_destination: str | None = None, hash_method: HashMethod = None
    ) -> Self:
        """Upload a file to `remote_destination`, or without one, when it is converted to a literal.

        `hash_method` is the hash itself, or a constructor such as `hashlib.sha256`.
        """
        path = locations.to_local_path(os.fspath(local_path))
        if not os.path.isfile(path):
            raise StorageError(f"{path} is not a file" if os.path.exists(path) else f"{path} does not exist")
        if callable(hash_method):
            with open(path, "rb") as stream:
                hash_method = hashlib.file_digest(stream, hash_method).hexdigest()
        if remote_destination is None:
            return cls(path, hash=hash_method)
        if remote_destination.endswith("/"):
            remote_destination = locations.join_location(remote_destination, os.path.basename(path))
        Storage.default().upload([(path, remote_destination)])
        return cls(remote_destination, hash=hash_method)

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "data") -> Self:
        """Write `data` to a new local file, as `from_stream` does."""
        return cls.from_stream(io.BytesIO(data), name)

    @classmethod
    def from_stream(cls, stream: IO[bytes], name: str = "data") -> Self:
        """Copy the rest of a binary stream to a new local file, which `temporary_outputs` removes.

        Only the last path component of `name` is used, so it may be untrusted, such as a name from an upload form.
        """
        path = locations.make_local_path(locations.sanitize_name(name))
        with write_file_atomically(path) as temporary_path, open(temporary_path, "wb") as file:
            shutil.copyfileobj(stream, file)
        return cls(path)

    @classmethod
    def from_existing_remote(cls, remote_path: str, file_cache_key: str | None = None) -> Self:
        """Return a reference to an existing file in a store, without any I/O."""
        return cls(remote_path, hash=file_cache_key)

    @classmethod
    def new_remote(cls, file_name: str | None = None, hash_method: str | None = None) -> Self:
        """Return an unused location in DUNNAGE_STORAGE, or in the local output directory if that is unset."""
        return cls(locations.make_location(file_name or "data"), hash=hash_method)

    @classmethod
    def named_remote(cls, name: str) -> Self:
        """Return the location with the key `name` in DUNNAGE_STORAGE, which is the same on every call."""
        store = locations.get_configured_store()
        if store is None:
            raise StorageError(f"named_remote({name!r}) requires a store: set DUNNAGE_STORAGE")
        return cls(locations.join_location(store, locations.validate_key(name, store)))

    @property
    def size(self) -> int:
        """Its size in bytes."""
        return (self.lazy_content or self.storage.require_file(self.path)).size

    def exists_sync(self) -> bool:
        """Return whether the file exists. Invalid credentials raise StorageError."""
        return self.storage.stat(self.path) is not None

    def open_sync(self, mode: str = "rb", **options: Any) -> AbstractContextManager[IO[Any]]:
        """Open the file like the built-in `open`, for a `with` block. `encoding` defaults to UTF-8."""
        return open_stream(self.storage, self.path, mode, options)

    def read_bytes(self) -> bytes:
        """Return the content of the local or remote file."""
        with self.open_sync() as stream:
            return bytes(stream.read())

    def read_text(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        """Return the content as text, with universal newlines as in `Path.read_text`."""
        with self.open_sync("r", encoding=encoding, errors=errors) as stream:
            return str(stream.read())

    def download_sync(self, local_path: AnyPath | None = None) -> str:
        """Copy to `local_path`, a file or directory, and return the path. Without one, a local file is not copied."""
        name = locations.get_base_name(self.path)
        if local_path is None:
            if not locations.is_remote(self.path) and self.exists_sync():
                return os.fspath(self)
            local_path = locations.make_local_path(name)
        destination = locations.to_local_path(os.fspath(local_path))
        if os.path.isdir(destination) or os.fspath(local_path).endswith("/"):
            destination = locations.join_location(destination, locations.validate_key(name, destination))
        self.storage.download(self.path, destination)
        return destination

    @classmethod
    async def from_local(
        cls, local_path: AnyPath, remote_destination: str | None = None, hash_method: HashMethod = None
    ) -> Self:
        """The async form of `from_local_sync`."""
        return await asyncio.to_thread(cls.from_local_sync, local_path, remote_destination, hash_method)

    async def exists(self) -> bool:
        """The async form of `exists_sync`."""
        return await asyncio.to_thread(self.exists_sync)

    def open(self, mode: str = "rb", **options: Any) -> AbstractAsyncContextManager[AsyncStream]:
        """The async form of `open_sync`, for an `async with` block."""
        return open_async_stream(self.open_sync(mode, **options))

    async def download(self, local_path: AnyPath | None = None) -> str:
        """The async form of `download_sync`."""
        return await asyncio.to_thread(self.download_sync, local_path)
