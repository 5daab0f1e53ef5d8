"""Mirror a pod's files in the local workspace: first as sparse placeholders, then with their content on demand."""

import os
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dunnage.errors import OutputError
from dunnage_kubernetes import scripts
from dunnage_kubernetes.api import TransientError
from dunnage_kubernetes.helper import HelperContainer

_MAX_PREFETCH_FILE_BYTES = 256 * 1024
_MAX_PREFETCH_TOTAL_BYTES = 16 * 1024 * 1024
_MAX_PREFETCH_FILE_COUNT = 5000


class Entry(NamedTuple):
    """A file, directory or symlink in the pod. `path` is relative to both `scripts.DATA_DIR` and the workspace."""

    path: str
    mode: int
    size: int
    block_count: int
    mtime: int
    inode: int
    link_target: str


def parse_listing(listing: bytes) -> list[Entry]:
    """Parse the output of `scripts.LIST_ENTRIES`."""
    records, *link_fields, end_marker = [*os.fsdecode(listing).split("\0"), *[""] * (b"\0" not in listing)]
    if end_marker != "end" or len(link_fields) % 2:
        raise TransientError("the listing of the pod's files was truncated")
    link_targets = dict(zip(link_fields[::2], link_fields[1::2], strict=True))
    rows = (record.split(" ", 5) for record in records.split("//\n")[:-1])
    return [
        Entry(path, int(mode, 16), int(size), int(block_count), int(mtime), int(inode), link_targets.get(path, ""))
        for mode, size, block_count, mtime, inode, path in rows
    ]


class FileMirror:
    """Preserves sparse files and hard links, and fetches the content of each inode once."""

    def __init__(self, helper: HelperContainer, root: str) -> None:
        self.files: dict[str, Entry] = {}
        self._helper = helper
        self._root = root
        self._local_paths_by_inode: dict[int, str] = {}
        self._unfetched_by_inode: dict[int, Entry] = {}
        self._directories = {"inputs", "outputs"}

    def add_entries(self, entries: Iterable[Entry]) -> None:
        """Create placeholders. A directory must precede its children, so no path can escape through a symlink."""
        for entry in entries:
            parent, _, name = entry.path.rpartition("/")
            if entry.path in self._directories:
                continue
            if parent not in self._directories or name in ("", ".", ".."):
                raise OutputError(f"the pod lists {entry.path!r}, which is not in a listed input or output directory")
            self._create_placeholder(entry, f"{self._root}/{entry.path}")

    def fetch_contents(self, paths: Iterable[str], *, prefetch: bool) -> None:
        """Fetch the content of `paths`. With `prefetch`, also fetch other small files, to save round trips."""
        inodes = {self.files[path].inode for path in paths if path in self.files} & self._unfetched_by_inode.keys()
        if inodes and prefetch:
            inodes |= {entry.inode for entry in self._select_prefetch_entries()}
        if inodes:
            self._helper.call_with_retries(
                lambda: self._download_files([self._unfetched_by_inode[inode] for inode in inodes])
            )

    def _create_placeholder(self, entry: Entry, local_path: str) -> None:
        if stat.S_ISDIR(entry.mode):
            os.mkdir(local_path)
            self._directories.add(entry.path)
        elif stat.S_ISLNK(entry.mode):
            os.symlink(entry.link_target, local_path)
        elif stat.S_ISREG(entry.mode):
            self.files[entry.path] = entry
            if (first_path := self._local_paths_by_inode.setdefault(entry.inode, local_path)) != local_path:
                os.link(first_path, local_path)
                return
            with open(local_path, "xb") as file:
                file.truncate(entry.size)
            os.chmod(local_path, entry.mode & 0o777 | 0o600)
            os.utime(local_path, (entry.mtime, entry.mtime))
            if entry.size:
                self._unfetched_by_inode[entry.inode] = entry
        else:
            os.mkfifo(local_path)  # represents any special file, all of which are invalid as outputs

    def _select_prefetch_entries(self) -> Iterator[Entry]:
        total_bytes = file_count = 0
        for entry in self._unfetched_by_inode.values():
            # A file that is not world-readable could fail the entire request.
            if entry.size <= _MAX_PREFETCH_FILE_BYTES and entry.mode & stat.S_IROTH:
                total_bytes, file_count = total_bytes + entry.size, file_count + 1
                if total_bytes > _MAX_PREFETCH_TOTAL_BYTES or file_count > _MAX_PREFETCH_FILE_COUNT:
                    return
                yield entry

    def _download_files(self, entries: list[Entry]) -> None:
        """Download `entries` as one concatenated stream. Mark them as fetched only if the total size matches."""
        encoded_paths = b"".join(os.fsencode(entry.path) + b"\0" for entry in entries)
        chunks = self._helper.stream_stdout("read the outputs", scripts.READ_FILES, stdin=[encoded_paths])
        buffer = memoryview(b"")
        for entry in entries:
            with open(local_path := f"{self._root}/{entry.path}", "r+b") as file:
                while remaining_bytes := entry.size - file.tell():
                    if not (buffer := buffer or memoryview(next(chunks, b""))):
                        raise TransientError(f"the download of {entry.path} from the pod was truncated")
                    data, buffer = buffer[:remaining_bytes], buffer[remaining_bytes:]
                    if entry.block_count * 512 < entry.size and bytes(data) == bytes(len(data)):
                        file.seek(len(data), os.SEEK_CUR)
                    else:
                        file.write(data)
            os.utime(local_path, (entry.mtime, entry.mtime))
        if buffer or any(chunks):
            raise OutputError("its files grew while they were being read from the pod")
        for entry in entries:
            del self._unfetched_by_inode[entry.inode]
