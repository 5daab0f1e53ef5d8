"""Open a local or remote file."""

import os
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager
from typing import IO, Any
lazy import asyncio

from dunnage._system.scratch import Scratch
from dunnage.errors import StorageError
from dunnage.storage._locations import is_remote, to_local_path
from dunnage.storage._transfers import Storage


@contextmanager
def open_stream(storage: Storage, location: str, mode: str, options: dict[str, Any]) -> Iterator[IO[Any]]:
    """Open `location`. A remote file is opened as a local copy, which is uploaded only if the block succeeds."""
    if "b" not in mode:
        options = {"encoding": "utf-8", **options}
    if not is_remote(location):
        path = to_local_path(location)
        if "r" not in mode:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, mode, **options) as stream:
            yield stream
        return
    is_write_mode = "r" not in mode or "+" in mode
    if is_write_mode:
        storage.check_writable(location)
    with Scratch() as scratch:
        local_path = scratch.allocate_file_path()
        if "x" in mode and storage.stat(location):
            raise StorageError(f"{location} already exists")
        if "r" in mode or ("a" in mode and storage.stat(location)):
            storage.download(location, local_path)
        with open(local_path, mode, **options) as stream:
            yield stream
        if is_write_mode:
            storage.upload([(local_path, location)])


class AsyncStream:
    """A file object whose methods are coroutines, so that they do not block the event loop."""

    def __init__(self, stream: IO[Any]) -> None:
        self._stream = stream

    async def read(self, size: int = -1) -> Any:
        return await asyncio.to_thread(self._stream.read, size)

    async def readline(self) -> Any:
        return await asyncio.to_thread(self._stream.readline)

    async def readlines(self) -> list[Any]:
        return await asyncio.to_thread(self._stream.readlines)

    async def write(self, data: Any) -> int:
        return await asyncio.to_thread(self._stream.write, data)

    async def writelines(self, lines: Iterable[Any]) -> None:
        await asyncio.to_thread(self._stream.writelines, lines)

    async def flush(self) -> None:
        await asyncio.to_thread(self._stream.flush)

    async def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return await asyncio.to_thread(self._stream.seek, offset, whence)

    async def tell(self) -> int:
        return self._stream.tell()

    async def __aiter__(self) -> AsyncIterator[Any]:
        while line := await self.readline():
            yield line


@asynccontextmanager
async def open_async_stream(stream_context: AbstractContextManager[IO[Any]]) -> AsyncIterator[AsyncStream]:
    with ExitStack() as stack:
        yield AsyncStream(await asyncio.to_thread(lambda: stack.enter_context(stream_context)))
        await asyncio.to_thread(stack.pop_all().close)
