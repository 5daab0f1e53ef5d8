"""A finished container's files, by their paths in the container. No read of an output can escape its directories."""

import os
import posixpath
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from dunnage._system.copying import read_file
from dunnage._system.trees import describe_file_type
from dunnage.errors import OutputError

INPUTS, OUTPUTS = "inputs", "outputs"
_MAX_SYMLINK_COUNT = 40  # as in Linux


class ContainerEntry(NamedTuple):
    """A file or directory of the container.

    Attributes:
        path: Its path in the container, with symlinks resolved.
        local_path: Its path on this machine.
        status: Its `lstat` result.
        link: The relative target of the symlink that `walk` preserves at this entry, if any.
        digest: The SHA-256 of a regular file, if a cache entry has recorded it.
    """

    path: str
    local_path: str
    status: os.stat_result
    link: str = ""
    digest: str = ""

    @property
    def is_dir(self) -> bool:
        """Whether it is a directory."""
        return stat.S_ISDIR(self.status.st_mode)


class RemoteFiles:
    """Fetches a container's files on demand. A backend with a local workspace needs no override."""

    keeps_outputs = False
    """If so, no output is moved out of the workspace, since another process may have to read it after a crash."""

    def fetch_input(self, name: str) -> None:
        """Copy one entry of the input directory into the workspace, because an output links to it."""

    def fetch_files(self, paths: Sequence[str]) -> None:
        """Download the content of files that the backend left as sparse placeholders in the workspace.

        `paths` are container paths, and may have been requested before.
        """

    def upload_files(self, uris: Sequence[tuple[str, str]]) -> bool:
        """Upload files, as pairs of a container path and a URI. Return False to have the core upload them."""
        return False


class ContainerFileSystem:
    """Resolves container paths to local paths.

    Args:
        root: A local directory that contains `inputs` and `outputs`.
        directories: Maps each container directory to one of those two. The declared output directory comes first.
        mount_points: As in `Workspace`.
        output_names: The names in the output directory, if they are already known.

    Attributes:
        accessed: The entries that `find` returned, by the requested path. The cache stores exactly these.
        has_read_inputs: Whether a path has led into the input directory, whose files are the caller's.
    """

    def __init__(
        self,
        root: str,
        directories: Mapping[str, str],
        mount_points: Mapping[int, str] | None = None,
        remote: RemoteFiles | None = None,
        output_names: Iterable[str] | None = None,
    ) -> None:
        self.root = root
        self.directories = directories
        self.output_directory = next(iter(directories))
        self.accessed: dict[str, ContainerEntry] = {}
        self.has_read_inputs = False
        self.remote = remote or RemoteFiles()
        self._mount_points = mount_points or {}
        self._moves: dict[str, str] = {}
        self._output_names = None if output_names is None else sorted(output_names)
        # The local path of each directory whose container path is known to contain no symlink.
        self._real_directories = {directory: f"{root}/{role}" for directory, role in directories.items()}

    def list_names(self, directory: ContainerEntry | None = None) -> list[str]:
        """Return the sorted names in `directory`, by default the output directory."""
        if directory:
            return sorted(os.listdir(directory.local_path))
        if self._output_names is None:
            self._output_names = sorted(os.listdir(f"{self.root}/{OUTPUTS}"))
        return self._output_names

    def stat_entry(self, path: str, local_path: str) -> ContainerEntry:
        """Return the entry at container path `path`, without following a symlink. Raise OSError if there is none."""
        status = os.stat(local_path) if local_path in self._moves else os.lstat(local_path)
        if status.st_ino in self._mount_points and local_path.startswith(f"{self.root}/"):
            local_path = self._mount_points[status.st_ino]
            status = os.lstat(local_path)
        return ContainerEntry(path, local_path, status)

    def read_link(self, entry: ContainerEntry) -> str:
        """Return the target of the symlink `entry`."""
        return os.readlink(entry.local_path)

    def to_absolute_path(self, path: str) -> str:
        """Return an absolute container path. A relative `path` starts at the output directory."""
        return path if path.startswith("/") else f"{self.output_directory}/{path}"

    def to_workspace_path(self, path: str) -> str:
        """Convert a container path to a path relative to `root`, which starts with `inputs` or `outputs`."""
        path = posixpath.normpath(path)
        for directory, role in self.directories.items():
            if f"{path}/".startswith(f"{directory}/"):
                return role + path.removeprefix(directory)
        raise _make_escape_error(path)

    def find(self, path: str) -> ContainerEntry:
        """Resolve `path`, absolute or relative to the output directory, and add it to `accessed`."""
        if (path := self.to_absolute_path(path)) not in self.accessed:
            self.accessed[path] = self.resolve(path)
        return self.accessed[path]

    def resolve(self, path: str) -> ContainerEntry:
        """Resolve an absolute `path` to a regular file or a directory, without adding it to `accessed`."""
        directory, _, name = path.rpartition("/")
        if directory in self._real_directories and name not in ("", ".", ".."):
            entry = self._stat_child(directory, self._real_directories[directory], name)
            if stat.S_ISREG(entry.status.st_mode):
                return entry
        return self._resolve_components(path)

    def lexists(self, path: str) -> bool:
        """Return whether `path` exists, without following a final symlink."""
        directory, name = posixpath.split(path)
        parent = self.resolve(directory)
        try:
            self._stat_child(parent.path, parent.local_path, name)
        except OutputError:
            return False
        return True

    def glob(self, directory: str, pattern: list[str]) -> Iterator[str]:
        """Yield the paths below `directory` that match the components in `pattern`. It follows no symlink."""
        parent, (component, *rest) = self.resolve(directory), pattern
        if component == "**":
            yield from self.glob(directory, rest)
            component, rest = "*", pattern
        for name in self.list_names(parent):
            if fnmatchcase(name, component) and (component.startswith(".") or not name.startswith(".")):
                if not rest:
                    yield f"{directory}/{name}"
                elif self._stat_child(parent.path, parent.local_path, name).is_dir:
                    yield from self.glob(f"{directory}/{name}", rest)

    def fetch_file(self, file: ContainerEntry) -> str:
        """Make the content of `file` available on this machine, and return its local path."""
        self.remote.fetch_files([file.path])
        return file.local_path

    def read_file(self, file: ContainerEntry) -> bytes:
        """Return the content of `file`."""
        return read_file(self.fetch_file(file), file.status.st_size)

    def try_move(self, directory: ContainerEntry, destination: str) -> bool:
        """Rename `directory` out of the workspace if possible, and leave a symlink so that it still resolves."""
        if self.remote.keeps_outputs:
            return False
        try:
            os.rename(directory.local_path, destination)
        except OSError:  # The destination is on another file system.
            return False
        self._moves[directory.local_path] = destination
        os.symlink(os.path.abspath(destination), directory.local_path)
        return True

    def undo_moves(self) -> None:
        """Undo each `try_move`, so that the workspace has all the partial outputs of a failed call."""
        while self._moves:
            local_path, destination = self._moves.popitem()
            with suppress(OSError):
                os.unlink(local_path)
            with suppress(OSError):  # It may have been published before the call failed.
                os.rename(destination, local_path)

    def walk(self, directory: ContainerEntry, *, keep_links: bool) -> Iterator[tuple[str, ContainerEntry]]:
        """Yield the relative path and the entry of each descendant of `directory`, parents first.

        A symlink yields its target. With `keep_links`, one that stays within `directory` is not followed further.
        """
        pending: list[tuple[str, ContainerEntry, tuple[str, ...]]] = [("", directory, (directory.path,))]
        while pending:
            prefix, parent, ancestors = pending.pop()
            for name in self.list_names(parent):
                entry = self._stat_child(parent.path, parent.local_path, name)
                if stat.S_ISREG(entry.status.st_mode):
                    yield prefix + name, entry
                    continue
                if stat.S_ISLNK(entry.status.st_mode):
                    link_path, entry = entry.path, self.resolve(entry.path)
                    if any(f"{ancestor}/".startswith(f"{entry.path}/") for ancestor in ancestors):
                        raise OutputError(f"{link_path} is a loop: it links to a directory that contains it")
                    if keep_links and entry.path.startswith(f"{directory.path}/"):
                        entry = entry._replace(link=posixpath.relpath(entry.path, f"{directory.path}/{prefix}"))
                yield prefix + name, _reject_special_file(entry)
                if entry.is_dir and not entry.link:
                    pending.append((f"{prefix}{name}/", entry, (*ancestors, entry.path)))

    def _resolve_components(self, path: str) -> ContainerEntry:
        # Each resolved prefix with its entry, which is None above the input and output directories.
        stack: list[tuple[str, ContainerEntry | None]] = [("", None)]
        remaining = path.split("/")[::-1]
        symlink_count = 0
        while remaining:
            name = remaining.pop()
            prefix, parent = stack[-1]
            if name == ".." and len(stack) > 1:
                stack.pop()
            elif name in ("", ".", ".."):
                continue
            elif parent is None:
                stack.append((f"{prefix}/{name}", self._stat_root(f"{prefix}/{name}", [*remaining, name])))
            elif not stat.S_ISLNK((entry := self._stat_child(prefix, parent.local_path, name)).status.st_mode):
                stack.append((entry.path, entry))
                if entry.is_dir:
                    self._real_directories[entry.path] = entry.local_path
            elif (symlink_count := symlink_count + 1) > _MAX_SYMLINK_COUNT:
                raise OutputError("it is a loop of links")
            else:
                target = self.read_link(entry)
                remaining += target.split("/")[::-1]
                stack = stack[:1] if target.startswith("/") else stack
        prefix, last_entry = stack[-1]
        if last_entry is None:
            raise _make_escape_error(prefix or "/")
        return _reject_special_file(last_entry)

    def _stat_root(self, path: str, remaining: list[str]) -> ContainerEntry | None:
        """Return the entry of the input or output directory at `path`, or None for an ancestor of one."""
        if path in self.directories:
            return self.stat_entry(path, f"{self.root}/{self.directories[path]}")
        if any(directory.startswith(f"{path}/") for directory in self.directories):
            return None
        raise _make_escape_error("/".join([path, *remaining[-2::-1]]))

    def _stat_child(self, parent: str, local_parent: str, name: str) -> ContainerEntry:
        path, local_path = f"{parent}/{name}", f"{local_parent}/{name}"
        if self.directories.get(parent) == INPUTS:
            self.has_read_inputs = True
            self.remote.fetch_input(name)
        try:
            return self.stat_entry(path, local_path)
        except FileNotFoundError, NotADirectoryError, ValueError:
            raise OutputError(f"it leads to {path}, which does not exist") from None


def _reject_special_file(entry: ContainerEntry) -> ContainerEntry:
    if not (stat.S_ISREG(entry.status.st_mode) or entry.is_dir):
        raise OutputError(f"{entry.path} is {describe_file_type(entry.status.st_mode)}, not a file or a directory")
    return entry


def _make_escape_error(path: str) -> OutputError:
    return OutputError(f"it leads to {path}, outside the container's input and output directories")
