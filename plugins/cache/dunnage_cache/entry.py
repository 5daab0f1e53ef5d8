"""Read an entry's files from the store, and fetch those that only a secondary cache has."""

import hashlib
import os
import stat
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from dunnage.errors import OutputError
from dunnage.hookspecs import LARGE_FILE_BYTES, ContainerEntry, ContainerFileSystem, FileMaterializer, RemoteFiles
from dunnage_cache.manifest import FileRecord, Manifest
from dunnage_cache.store import ResultStore
from dunnage_state import ContentDigest, store_digest
lazy from dunnage.storage import transfer_all
lazy from dunnage_cache.secondary import SecondaryCache
lazy from dunnage_state import hold_lock

_FETCH_THREAD_COUNT = 16

_DIRECTORY_RECORD = FileRecord("", 0, 0o755, 0, 0)


class StoredEntry:
    """A manifest, and the places that have its content. The caller pins the objects that it uses."""

    def __init__(self, store: ResultStore, manifest: Manifest, secondary: SecondaryCache | None) -> None:
        self.store = store
        self.manifest = manifest
        self.secondary = secondary

    @cached_property
    def children(self) -> dict[str, list[str]]:
        """The sorted names in each directory, by its path."""
        manifest = self.manifest
        children: dict[str, list[str]] = {directory: [] for directory in manifest.directories}
        for path in sorted([*manifest.files, *manifest.directories, *manifest.symlinks]):
            parent, _, name = path.rpartition("/")
            if parent:
                children[parent].append(name)
        return children

    def resolve_path(self, path: str) -> str:
        """Return `path` with its symlinks resolved."""
        if not self.manifest.symlinks:
            return path
        file_system = EntryFileSystem(self)
        return file_system.to_workspace_path(file_system.resolve_entry_path(path).path)

    def get_digest(self, path: str) -> str:
        return self.manifest.get_digest(self.resolve_path(path))

    def get_size(self, path: str) -> int:
        return sum(self.manifest.files[file].size for file in self.list_files(path))

    def list_files(self, path: str) -> list[str]:
        """Return the regular files at or below `path`."""
        files = self.manifest.files
        if (path := self.resolve_path(path)) in files:
            return [path]
        return [descendant for descendant in self.manifest.list_descendants(path) if descendant in files]

    def get_local_path(self, path: str) -> str:
        """Return the path in the store of a file, or of a directory in a tree. It may not exist."""
        root = self.manifest.find_root(path)
        return self.store.get_object_path(self.manifest.objects[root].name) + path[len(root) :]

    def list_roots(self, path: str) -> list[str]:
        """Return the paths of the objects that hold the file or directory at `path`."""
        objects = self.manifest.objects
        if (root := self.manifest.find_root(path)) in objects:
            return [root]
        return [root for root in objects if root.startswith(f"{path}/")]

    def unshare_files(self, path: str) -> None:
        """Replace by a copy each large file at or below `path` that has a hard link outside its object."""
        files = self.manifest.files
        large_paths = [file for file in self.list_files(path) if files[file].size >= LARGE_FILE_BYTES]
        members = self.list_files(self.manifest.find_root(path)) if large_paths else ()
        link_counts = Counter(files[file].inode for file in members)
        for file in large_paths:
            if os.stat(local_path := self.get_local_path(file)).st_nlink > link_counts[files[file].inode]:
                with self.store.allocate_staging_path() as staged_path:
                    materializer = FileMaterializer(file_system := EntryFileSystem(self), is_cached=True)
                    materializer.materialize(file_system.resolve_entry_path(file), staged_path, file)
                    os.replace(staged_path, local_path)

    def ensure_object(self, root: str) -> bool:
        """Return whether the object at `root` exists, after fetching it from the secondary cache if necessary."""
        stored = self.manifest.objects[root]
        if self.store.has_object(stored.name):
            return True
        if self.secondary is None:
            return False
        # Concurrent calls that need the same object wait for one download.
        with self.store.allocate_staging_path() as staged_path, hold_lock(f"{self.store.root}/fetch.lock", stored.name):
            if self.store.has_object(stored.name):
                return True
            if not self._fetch_object(self.secondary, root, staged_path):
                return False
            is_added = self.store.add_object(stored, staged_path)
        self.store.index.add_objects([stored])
        for path in [root, *self.manifest.tree_members.get(root, ())] if is_added else ():
            if record := self.manifest.files.get(path):
                store_digest(os.stat(self.get_local_path(path)), ContentDigest(record.digest, record.digest))
        return True

    def _fetch_object(self, secondary: SecondaryCache, root: str, staged_path: str) -> bool:
        manifest, paths_by_inode = self.manifest, defaultdict(list)
        for path in [root, *manifest.tree_members.get(root, ())]:
            destination = staged_path + path[len(root) :]
            if path in manifest.files:
                paths_by_inode[manifest.files[path]].append(destination)
            elif path in manifest.symlinks:
                os.symlink(manifest.symlinks[path], destination)
            else:
                os.mkdir(destination)
        failed_records: list[FileRecord] = []

        def fetch_record(record: FileRecord, on_progress: object) -> None:
            first_path, *link_paths = paths_by_inode[record]
            if failed_records or not _fetch_file(secondary, record, first_path):
                failed_records.append(record)
                return
            for link_path in link_paths:
                os.link(first_path, link_path)

        transfer_all(fetch_record, list(paths_by_inode), lambda byte_count: None, _FETCH_THREAD_COUNT)
        return not failed_records


def _fetch_file(secondary: SecondaryCache, record: FileRecord, destination: str) -> bool:
    if not secondary.fetch_file(record, destination):
        return False
    with open(destination, "rb", buffering=0) as file:
        is_intact = hashlib.file_digest(file, "sha256").hexdigest() == record.digest and file.tell() == record.size
    os.chmod(destination, record.mode)
    os.utime(destination, ns=(record.mtime_ns, record.mtime_ns))
    return is_intact


class EntryFiles(RemoteFiles):
    """Makes content available when it is read.

    Attributes:
        is_incomplete: Whether some content was absent. A converter may have caught that error.
    """

    def __init__(self, entry: StoredEntry) -> None:
        self.is_incomplete = False
        self._entry = entry

    def fetch_files(self, paths: Sequence[str]) -> None:
        manifest = self._entry.manifest
        resolver = ContainerFileSystem("", manifest.data_directories)
        for root in {manifest.find_root(resolver.to_workspace_path(path)) for path in paths}:
            if not self._entry.ensure_object(root):
                self.is_incomplete = True
                raise OutputError(f"the content of {root} is no longer in the cache")


class EntryFileSystem(ContainerFileSystem):
    """Presents an entry as the workspace that it was stored from. Only reading a file needs its content."""

    def __init__(self, entry: StoredEntry, *, is_complete: bool = False) -> None:
        """`is_complete` means that all its objects exist and are pinned."""
        remote = None if is_complete else EntryFiles(entry)
        super().__init__(entry.store.root, entry.manifest.data_directories, remote=remote)
        self._entry = entry

    def resolve_entry_path(self, entry_path: str) -> ContainerEntry:
        """Resolve a path of the manifest."""
        role, slash, rest = entry_path.partition("/")
        directory = next(directory for directory, its_role in self.directories.items() if its_role == role)
        return self.resolve(directory + slash + rest)

    def list_names(self, directory: ContainerEntry | None = None) -> list[str]:
        return self._entry.children[self.to_workspace_path(directory.path) if directory else "outputs"]

    def read_link(self, entry: ContainerEntry) -> str:
        return self._entry.manifest.symlinks[self.to_workspace_path(entry.path)]

    def stat_entry(self, path: str, local_path: str) -> ContainerEntry:
        manifest, entry_path = self._entry.manifest, self.to_workspace_path(path)
        if record := manifest.files.get(entry_path):
            local_path, block_count = self._entry.get_local_path(entry_path), 0
            if record.size >= LARGE_FILE_BYTES:  # With few blocks, a copy looks for holes, which is slower.
                with suppress(FileNotFoundError):
                    block_count = os.stat(local_path).st_blocks
            status = _make_status(stat.S_IFREG, record, block_count)
            return ContainerEntry(path, local_path, status, digest=record.digest)
        if entry_path not in manifest.symlinks and entry_path not in self._entry.children:
            raise FileNotFoundError(path)
        file_type = stat.S_IFLNK if entry_path in manifest.symlinks else stat.S_IFDIR
        return ContainerEntry(path, local_path, _make_status(file_type, _DIRECTORY_RECORD, 0))


def _make_status(file_type: int, record: FileRecord, block_count: int) -> os.stat_result:
    """Return a stat result on device 0, which no real file has."""
    seconds, nanoseconds = record.mtime_ns // 10**9, record.mtime_ns
    values = file_type | record.mode, record.inode, 0, 1, os.geteuid(), os.getegid(), record.size, *[seconds] * 3
    times = {"st_atime_ns": nanoseconds, "st_mtime_ns": nanoseconds, "st_ctime_ns": nanoseconds}
    return os.stat_result(values, {"st_blocks": block_count, **times})
