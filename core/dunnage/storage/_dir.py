"""A reference to a directory."""

import os
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any, Self
lazy import asyncio

from dunnage.errors import StorageError
from dunnage.storage import _locations as locations
from dunnage.storage._file import File
from dunnage.storage._reference import AnyPath, PathReference
from dunnage.storage._transfers import Storage


@dataclass(init=False, repr=False)
class Dir[Content = Any](PathReference[Content]):
    """A directory on this machine or in a store, as an input or an output of a task.

    Attributes:
        path: A local path or a URI.
        name: Its name, by default the last component of `path`.
        format: A free-form description of its format, such as "csv".
        hash: A hash that is included in its Flyte literal, for use by Flyte's cache.
    """

    @classmethod
    def from_local_sync(
        cls, local_path: AnyPath, remote_destination: str | None = None, dir_cache_key: str | None = None
    ) -> Self:
        """Upload a directory to `remote_destination`, or without one, when it is converted to a literal."""
        path = locations.to_local_path(os.fspath(local_path))
        if not os.path.isdir(path):
            raise StorageError(f"{path} is not a directory" if os.path.exists(path) else f"{path} does not exist")
        if remote_destination is not None:
            Storage.default().upload_directory(path, remote_destination)
        return cls(remote_destination or path, hash=dir_cache_key)

    @classmethod
    def from_existing_remote(cls, remote_path: str, dir_cache_key: str | None = None) -> Self:
        """Return a reference to an existing directory in a store, without any I/O."""
        return cls(remote_path, hash=dir_cache_key)

    @classmethod
    def new_remote(cls, dir_name: str | None = None, hash: str | None = None) -> Self:
        """Return an unused location in DUNNAGE_STORAGE, or in the local output directory if that is unset."""
        return cls(locations.make_location(dir_name or "data"), hash=hash)

    @classmethod
    def empty(cls) -> Self:
        """Return a reference to an empty directory, which needs no store."""
        return cls(locations.EMPTY_DIR)

    @property
    def is_empty(self) -> bool:
        """Whether this is `Dir.empty()`. No store is queried."""
        return self.path == locations.EMPTY_DIR

    @property
    def size(self) -> int:
        """The total size of its files in bytes."""
        content = self.lazy_content
        return content.size if content else sum(entry.size for entry in self.storage.list(self.path))

    def exists_sync(self) -> bool:
        """Return whether the directory exists. Invalid credentials raise StorageError."""
        return self.storage.is_directory(self.path)

    def walk_sync(self, recursive: bool = True, max_depth: int | None = None) -> Iterator[File[Content]]:
        """Yield the files, sorted by path. Direct children are at depth 1."""
        depth_limit = max_depth if recursive else 1
        for entry in self.storage.list(self.path):
            if depth_limit is None or entry.key.count("/") < depth_limit:
                yield File(locations.join_location(self.path, entry.key)).bind(self.storage)

    def list_files_sync(self) -> list[File[Content]]:
        """Return the files that are direct children of the directory."""
        return list(self.walk_sync(recursive=False))

    def get_file_sync(self, file_name: str) -> File[Content] | None:
        """Return the file at the relative path `file_name`, or None if it does not exist."""
        file: File[Content] = File(locations.join_location(self.path, locations.validate_key(file_name, self.path)))
        return file if file.bind(self.storage).exists_sync() else None

    def download_sync(self, local_path: AnyPath | None = None) -> str:
        """Copy the contents into `local_path`, and return the path. Without one, a local directory is not copied."""
        if local_path is None:
            if not locations.is_remote(self.path) and os.path.isdir(self):
                return os.fspath(self)
            local_path = locations.make_local_path(locations.get_base_name(self.path))
        destination = locations.to_local_path(os.fspath(local_path))
        self.storage.download_directory(self.path, destination)
        return destination

    @classmethod
    async def from_local(
        cls, local_path: AnyPath, remote_destination: str | None = None, dir_cache_key: str | None = None
    ) -> Self:
        """The async form of `from_local_sync`."""
        return await asyncio.to_thread(cls.from_local_sync, local_path, remote_destination, dir_cache_key)

    async def exists(self) -> bool:
        """The async form of `exists_sync`."""
        return await asyncio.to_thread(self.exists_sync)

    async def walk(self, recursive: bool = True, max_depth: int | None = None) -> AsyncIterator[File[Content]]:
        """The async form of `walk_sync`."""
        for file in await asyncio.to_thread(lambda: list(self.walk_sync(recursive, max_depth))):
            yield file

    async def list_files(self) -> list[File[Content]]:
        """The async form of `list_files_sync`."""
        return await asyncio.to_thread(self.list_files_sync)

    async def get_file(self, file_name: str) -> File[Content] | None:
        """The async form of `get_file_sync`."""
        return await asyncio.to_thread(self.get_file_sync, file_name)

    async def download(self, local_path: AnyPath | None = None) -> str:
        """The async form of `download_sync`."""
        return await asyncio.to_thread(self.download_sync, local_path)
