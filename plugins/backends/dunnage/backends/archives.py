"""Stream tar archives, in constant memory, to and from a container that shares no directory with this machine."""

import io
import os
import stat
import tarfile
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager

from dunnage._staging.inputs.sources import Source
from dunnage.backends._sources import find_earlier_link, get_copy_mode, walk_source
from dunnage.errors import BackendUnavailable, InputError

__all__ = ["get_entry_sizes", "pack", "unpack"]

_CHUNK_BYTES = 1024 * 1024
_ZERO_CHUNK = bytes(256 * 1024)
_END_OF_ARCHIVE = bytes(2 * tarfile.BLOCKSIZE)
_NANOSECONDS_PER_SECOND = 10**9


def pack(
    files: Mapping[str, bytes | None],
    sources: Iterable[Source],
    *,
    for_any_user: bool = True,
    directories_archive: str = "",
) -> Iterator[bytes]:
    """Yield the chunks of a tar archive in which root owns every entry.

    Args:
        files: Generated files and directories, in the format of `Request.files`.
        sources: Local sources. Their modes, modification times and hard links are preserved.
        for_any_user: Add permissions to the entries that another user could not read.
        directories_archive: The modes and times of directories are set at the end of the archive. BusyBox's tar creates
            links after that. For such a tar, this names a nested archive that sets them, to be extracted afterwards.
    """
    buffer = bytearray()
    for chunk in _serialize_entries(files, sources, for_any_user, directories_archive):
        buffer += chunk
        if len(buffer) >= _CHUNK_BYTES:
            yield bytes(buffer)
            buffer.clear()
    yield bytes(buffer) + _END_OF_ARCHIVE


def unpack(archive: Iterable[bytes], destination: str) -> None:
    """Extract an `archive` of a container's files into `destination`, with `tarfile.data_filter`.

    That filter rejects special files, and symlinks that point outside `destination`. Both must reach the code that
    reads outputs, which resolves paths as the container would. So symlinks are created last, when nothing can be
    written through them, and each special file becomes a FIFO.
    """
    deferred_entries: list[tuple[str, str | None]] = []

    def filter_member(member: tarfile.TarInfo, directory: str) -> tarfile.TarInfo | None:
        if not (member.issym() or member.isdev()):
            return tarfile.data_filter(member, directory)
        validated_name = tarfile.data_filter(tarfile.TarInfo(member.name), directory).name
        deferred_entries.append((f"{directory}/{validated_name}", member.linkname if member.issym() else None))
        return None

    with _open_archive(archive) as tar:
        tar.extractall(destination, filter=filter_member)
    for path, _ in deferred_entries:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    for path, link_target in deferred_entries:
        if link_target is None:
            os.mkfifo(path)
        else:
            os.symlink(link_target, path)


def get_entry_sizes(archive: Iterable[bytes]) -> Generator[int]:
    """Yield the size of each entry of `archive` before its content is read, for use with `OutputLimit`."""
    with _open_archive(archive) as tar:
        for entry in tar:
            yield entry.size


@contextmanager
def _open_archive(archive: Iterable[bytes]) -> Iterator[tarfile.TarFile]:
    chunks = iter(archive)
    try:
        with _SparseTarFile.open(fileobj=_ChunkReader(chunks), mode="r|", bufsize=64 * 1024) as tar:
            yield tar
        # tarfile accepts a stream that is truncated between two entries. Exhaust the iterator so that it can raise.
        for _ in chunks:
            pass
    except tarfile.TarError as error:
        raise BackendUnavailable(f"the archive of the container's files is invalid: {error}") from error


class _SparseTarFile(tarfile.TarFile):
    """Extracts long runs of zeros as holes, because engines send a sparse file at its apparent size."""

    def makefile(
        self, tarinfo: tarfile.TarInfo, targetpath: str | bytes | os.PathLike[str] | os.PathLike[bytes]
    ) -> None:
        content = self.extractfile(tarinfo)
        assert content
        with content, open(targetpath, "wb") as file:
            while chunk := content.read(len(_ZERO_CHUNK)):
                if chunk == _ZERO_CHUNK:
                    file.seek(len(chunk), os.SEEK_CUR)
                else:
                    file.write(chunk)
            file.truncate()


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._current_chunk = io.BytesIO()

    def read(self, size: int = -1) -> bytes:
        if data := self._current_chunk.read(size):
            return data
        self._current_chunk = io.BytesIO(next(self._chunks, b""))
        return self._current_chunk.read(size)


def _serialize_entries(
    files: Mapping[str, bytes | None], sources: Iterable[Source], for_any_user: bool, nested_archive_name: str
) -> Iterator[bytes]:
    now_ns = int(time.time()) * _NANOSECONDS_PER_SECOND
    for name, content in files.items():
        if content is None:
            yield _make_header(name, tarfile.DIRTYPE, 0o777, now_ns)
        else:
            yield _make_header(name, tarfile.REGTYPE, 0o644, now_ns, size=len(content))
            yield content
            yield _make_padding(len(content))
    directory_headers: list[bytes] = []
    for source in sources:
        yield from _serialize_source(source, for_any_user, directory_headers)
    trailer = b"".join(reversed(directory_headers))
    if nested_archive_name:
        trailer += _END_OF_ARCHIVE
        yield _make_header(nested_archive_name, tarfile.REGTYPE, 0o644, now_ns, size=len(trailer))
    yield trailer


def _serialize_source(source: Source, for_any_user: bool, directory_headers: list[bytes]) -> Iterator[bytes]:
    """Yield the entries of `source` with writable directories, and append their final modes to `directory_headers`."""
    names_by_inode: dict[tuple[int, int], str] = {}
    for relative_path, path, status in walk_source(source):
        name = f"{source.target}/{relative_path}".rstrip("/")
        mode, mtime_ns = get_copy_mode(source, status, for_any_user=for_any_user), status.st_mtime_ns
        if stat.S_ISDIR(status.st_mode):
            yield _make_header(name, tarfile.DIRTYPE, mode | 0o700, mtime_ns)
            directory_headers.append(_make_header(name, tarfile.DIRTYPE, mode, mtime_ns))
        elif stat.S_ISLNK(status.st_mode):
            yield _make_header(name, tarfile.SYMTYPE, 0o777, mtime_ns, link_target=os.readlink(path))
        elif not stat.S_ISREG(status.st_mode):
            yield _make_header(name, tarfile.FIFOTYPE, mode, mtime_ns)
        elif link_target := find_earlier_link(names_by_inode, name, status):
            yield _make_header(name, tarfile.LNKTYPE, mode, mtime_ns, link_target=link_target)
        else:
            yield _make_header(name, tarfile.REGTYPE, mode, mtime_ns, size=status.st_size)
            yield from _serialize_content(path, status.st_size)


def _serialize_content(path: str, size: int) -> Iterator[bytes]:
    remaining_bytes = size
    with open(path, "rb") as file:
        while remaining_bytes and (chunk := file.read(min(remaining_bytes, _CHUNK_BYTES))):
            remaining_bytes -= len(chunk)
            yield chunk
    if remaining_bytes:
        raise InputError(f"{path} was truncated during the transfer: expected {size} bytes")
    yield _make_padding(size)


def _make_header(
    name: str, entry_type: bytes, mode: int, mtime_ns: int, *, size: int = 0, link_target: str = ""
) -> bytes:
    entry = tarfile.TarInfo(name)
    entry.type, entry.mode, entry.size, entry.linkname = entry_type, mode, size, link_target
    entry.mtime, nanoseconds = divmod(mtime_ns, _NANOSECONDS_PER_SECOND)
    if nanoseconds and mtime_ns > 0:
        entry.pax_headers = {"mtime": f"{entry.mtime}.{nanoseconds:09}"}
    return entry.tobuf()


def _make_padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)
