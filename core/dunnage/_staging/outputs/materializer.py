"""Create the caller's files from those of a container or a cache entry, copying as little as is safe."""

import os
import stat
import sys
from collections.abc import Collection, Iterable

from dunnage._staging.outputs.file_system import OUTPUTS, ContainerEntry, ContainerFileSystem
from dunnage._system.copying import clone_file, copy_file, copy_metadata
from dunnage._system.threads import COPY_THREAD_COUNT, map_in_batches

LARGE_FILE_BYTES = 1024 * 1024
"""The minimum size of a file that is shared with the cache instead of copied."""

type Inode = tuple[int, int]


class FileMaterializer:
    """Creates files from one `file_system`: a workspace that is about to be deleted, or a cache entry.

    The first use of a workspace's file takes it by a hard link, or its whole directory by a rename. For later uses,
    and from the cache, a large file is cloned or else, with `shares_inodes`, hard-linked read-only. Others are copied.

    Attributes:
        origins: The source of each large file that it created, by that file's inode and mtime.
        result_directories: The local directories of the files that the call returns, other than published ones.
    """

    def __init__(
        self, file_system: ContainerFileSystem, *, is_cached: bool = False, shares_inodes: bool = False
    ) -> None:
        self.file_system = file_system
        self.origins: dict[tuple[Inode, int], ContainerEntry] = {}
        self.result_directories: list[str] = []
        self._is_cached = is_cached
        self._shares_inodes = shares_inodes
        # A command on the host can replace its output directory with a symlink to one of the caller's.
        self._owns_outputs = not is_cached and not os.path.islink(f"{file_system.root}/{OUTPUTS}")
        self._link_sources: dict[Inode, str] = {}  # for a source file, a path with its content that may be linked to
        self._taken_inodes: set[Inode] = set()
        self._first_copies: dict[tuple[Inode, str], tuple[str, str]] = {}
        self._directories: set[str] = set()

    def ensure_directory(self, path: str) -> None:
        """Create a directory and its parents, unless this object has already done so."""
        if path not in self._directories:
            try:
                os.mkdir(path)
            except OSError:
                os.makedirs(path, exist_ok=True)
            self._directories.add(path)

    def list_entries(self, root: ContainerEntry, destination: str, *, keep_links: bool) -> dict[str, ContainerEntry]:
        """Return `root` and its descendants, by the paths that they would have under `destination`."""
        if not root.is_dir:
            return {destination: root}
        descendants = self.file_system.walk(root, keep_links=keep_links)
        return {destination: root} | {f"{destination}/{relative}": entry for relative, entry in descendants}

    def materialize(self, root: ContainerEntry, destination: str, link_group: str, *, may_move: bool = False) -> None:
        """Create the file or tree `root` at `destination`, with no symlink that leaves it. Existing paths are skipped.

        Args:
            link_group: Files that are hard links of each other remain so within one group.
            may_move: Whether `destination` exists for as long as `file_system` is read.
        """
        entries = self.list_entries(root, destination, keep_links=True)
        self.file_system.remote.fetch_files(
            [entry.path for entry in entries.values() if not (entry.is_dir or entry.link)]
        )
        self.ensure_directory(destination.rpartition("/")[0])
        is_new = not os.path.lexists(destination)
        if may_move and is_new and root.is_dir and self._try_move(root, destination, entries.values()):
            return

        def materialize_file(path: str) -> None:
            self._materialize_file(entries[path], path, link_group)

        independent: dict[Inode, str] = {}  # Small files that have no hard link can be created in any order.
        for path, entry in entries.items():
            if not is_new and os.path.lexists(path):
                continue
            if entry.link:
                os.symlink(entry.link, path)
            elif entry.is_dir:
                os.mkdir(path)
            elif _is_small_and_single(entry.status) and _get_inode(entry.status) not in independent:
                independent[_get_inode(entry.status)] = path
            else:
                materialize_file(path)
        map_in_batches(materialize_file, list(independent.values()), COPY_THREAD_COUNT)

    def _materialize_file(self, entry: ContainerEntry, destination: str, link_group: str) -> None:
        origin, is_large = _get_inode(entry.status), entry.status.st_size >= LARGE_FILE_BYTES
        first_path, first_copy = self._first_copies.setdefault((origin, link_group), (entry.path, destination))
        if first_path == entry.path or not _try_link(first_copy, destination):
            self._create_file(entry, destination, is_large)
        if is_large:
            status = os.lstat(destination)
            self.origins[_get_inode(status), status.st_mtime_ns] = entry

    def _create_file(self, entry: ContainerEntry, destination: str, is_large: bool) -> None:
        origin, status = _get_inode(entry.status), entry.status
        mode = _get_output_mode(status)
        link_source = entry.local_path if self._is_cached else self._link_sources.get(origin)
        if self._can_take(entry) and _adopt_files([entry]) and _try_link(entry.local_path, destination):
            self._taken_inodes.add(origin)
            self._link_sources[origin] = entry.local_path
        elif is_large and clone_file(entry.local_path, destination):
            copy_metadata(destination, status, mode)
        elif is_large and self._shares_inodes and link_source and _try_link(link_source, destination):
            os.chmod(destination, mode & 0o555)
        else:
            copy_file(entry.local_path, destination, status, mode)
            self._link_sources.setdefault(origin, destination)

    def _can_take(self, entry: ContainerEntry) -> bool:
        """Return whether `entry` is in a workspace's output directory, and has not been linked or moved yet."""
        is_output = self._owns_outputs and entry.local_path.startswith(f"{self.file_system.root}/{OUTPUTS}/")
        return is_output and _get_inode(entry.status) not in self._taken_inodes

    def _try_move(self, root: ContainerEntry, destination: str, entries: Collection[ContainerEntry]) -> bool:
        """Take a directory by one rename, if the result equals that of materializing each of its entries."""
        if not self._can_take(root):
            return False
        prefix = f"{root.local_path}/"
        inodes = {_get_inode(entry.status) for entry in entries}
        has_links = any(entry.link or not entry.local_path.startswith(prefix) for entry in entries if entry is not root)
        files = [entry for entry in entries if stat.S_ISREG(entry.status.st_mode)]
        if has_links or not self._taken_inodes.isdisjoint(inodes) or not _adopt_files(files):
            return False
        os.mkdir(destination)
        is_adopted = _adopt_directories([entry for entry in entries if entry.is_dir], destination)
        os.rmdir(destination)
        if not (is_adopted and self.file_system.try_move(root, destination)):
            return False
        self._taken_inodes |= inodes
        for entry in files:
            if entry.status.st_size >= LARGE_FILE_BYTES:
                self._link_sources[origin := _get_inode(entry.status)] = entry.local_path
                self.origins[origin, os.lstat(entry.local_path).st_mtime_ns] = entry
        return True


def _try_link(source: str, destination: str) -> bool:
    try:
        os.link(source, destination)
    except OSError:  # another file system, another user's file, or too many links
        return False
    return True


def _is_small_and_single(status: os.stat_result) -> bool:
    return status.st_size < LARGE_FILE_BYTES and status.st_nlink == 1


def _get_inode(status: os.stat_result) -> Inode:
    return status.st_dev, status.st_ino


def _get_output_mode(status: os.stat_result) -> int:
    """Return the mode of a file that the caller receives. It is never setuid or world-writable."""
    return status.st_mode & 0o775 | 0o600


def _adopt_files(files: Iterable[ContainerEntry]) -> bool:
    """Set the owner and the mode that copies would have. Return False if one of `files` must be copied."""
    uid = os.geteuid()
    try:
        for _, local_path, status, *_ in files:
            # A file with a second link may be one of the caller's, which a command on the host has linked to.
            if status.st_nlink > 1:
                return False
            if status.st_uid != uid:
                os.chown(local_path, uid, os.getegid())
            if (mode := _get_output_mode(status)) != stat.S_IMODE(status.st_mode):
                os.chmod(local_path, mode)
    except OSError:
        return False
    return True


def _adopt_directories(directories: Iterable[ContainerEntry], new_directory: str) -> bool:
    """Set the owner, mode and times of `new_directory`. Return False if `directories` would still differ from it."""
    expected = os.stat(new_directory)
    try:
        for _, local_path, status, *_ in directories:
            if _may_have_attributes(local_path) or _may_have_attributes(new_directory):
                return False
            if (status.st_uid, status.st_gid) != (expected.st_uid, expected.st_gid):
                os.chown(local_path, expected.st_uid, expected.st_gid)
            os.chmod(local_path, stat.S_IMODE(expected.st_mode))
            os.utime(local_path)
    except OSError:
        return False
    return True


def _may_have_attributes(directory: str) -> bool:
    """Return whether `directory` may have an ACL or a security label, which new files in it inherit."""
    return sys.platform != "linux" or bool(os.listxattr(directory))
