"""The files of one output, by the locations that they are published to."""

import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dunnage import Sidecars
from dunnage.hookspecs import ContainerEntry, FileMaterializer
from dunnage.storage import is_remote


class NamedFileTarget(str):
    """A target that ends in a slash, followed by the `FileName` of its file. The directory is still shared."""


class Target:
    """A rendered target of `publish`.

    Attributes:
        text: The path or URI as the user wrote it.
        is_shared: Whether it ends in a slash, so that many calls publish into it.
        directory: The directory that receives the output, with symlinks resolved and without a final slash.
        location: `text` with that directory.
        file_name: The name of the file in a shared directory, or "" if the command chooses it.
    """

    def __init__(self, text: str) -> None:
        self.file_name = text.rpartition("/")[2] if isinstance(text, NamedFileTarget) else ""
        self.text = text = text.removesuffix(self.file_name)
        self.is_remote = is_remote(text)
        self._declared_directory, _, name = text.rpartition("/")
        self.is_shared = not name
        self.directory = self._declared_directory
        if not self.is_remote:
            self.directory = os.path.realpath(f"{self.directory}/").rstrip("/")
        self.location = f"{self.directory}/{name}"

    def to_declared_location(self, location: str) -> str:
        """Convert a location in `directory` to the form that `text` has."""
        return self._declared_directory + location.removeprefix(self.directory)


class Item(NamedTuple):
    """A file, symlink or directory to publish.

    Attributes:
        source: Its entry in the container, or None for a directory that groups the matches of a Glob.
        main: The location of the file whose sidecar it is, or else its own.
    """

    source: ContainerEntry | None
    main: str

    @property
    def is_dir(self) -> bool:
        return self.source is None or (self.source.is_dir and not self.source.link)


class Publication:
    """Collects what one output puts at `target`. It writes nothing. An absent output has no items.

    Attributes:
        items: Everything that it publishes, by location. A directory precedes its contents.
        roots: The entries whose trees contain all the files of `items`, by location.
    """

    def __init__(self, output: str, target: Target, sidecars: Sequence[Sidecars]) -> None:
        self.output = output
        self.target = target
        self.items: dict[str, Item] = {}
        self.roots: dict[str, ContainerEntry] = {}
        self._sidecars = sidecars
        self._locations: dict[str, str] = {}  # of the output's files or directory, by container path
        self._converted_files: set[str] = set()

    @property
    def replaces_directory(self) -> bool:
        """Whether the output is a directory that becomes the target, instead of merging into it."""
        return (item := self.items.get(self.target.location)) is not None and item.is_dir

    def add_output(self, paths: str | Mapping[str, str], materializer: FileMaterializer) -> None:
        """Add the output at the container path `paths`, or a Glob's matches by name."""
        root, find = self.target.location.rstrip("/"), materializer.file_system.find
        if not isinstance(paths, str):
            self._locations = {path: f"{root}/{name}" for name, path in paths.items()}
            for directory in [root, *(parent for name in paths for parent in _list_parents(root, name))]:
                self.items[directory] = Item(None, directory)
        elif self.target.is_shared and not find(paths).is_dir:
            self._locations = {paths: f"{root}/{self.target.file_name or posixpath.basename(paths)}"}
        else:
            self._locations = {paths: root}
        for path, location in self._locations.items():
            self._add_tree(find(path), location, None, materializer)
        self.items.pop(self.target.directory, None)  # A shared directory belongs to no call.

    def add_file(
        self, path: str, entry: ContainerEntry, sidecar_name: str | None, materializer: FileMaterializer
    ) -> str | None:
        """Add the file at container path `path`, or its sidecar. Return None if the caller needs its own copy."""
        root = path
        while root not in self._locations:
            if root == posixpath.dirname(root):
                return None
            root = posixpath.dirname(root)
        location = main = self._locations[root] + path.removeprefix(root)
        if location == self.target.directory:  # That directory has other samples' files too.
            return None
        directory = main.rpartition("/")[0]
        # A path below a symlink in the output is published at the symlink's target.
        if directory == self.target.directory or (directory in self.items and self.items[directory].is_dir):
            if sidecar_name:
                self._add_tree(entry, location := f"{directory}/{sidecar_name}", main, materializer)
            elif not entry.is_dir:
                self._converted_files.add(main)
        return self.target.to_declared_location(location)

    def list_owned_locations(self) -> list[str]:
        """Return the target if the output is a whole directory. Otherwise return its files, since it may share one."""
        if self.replaces_directory:
            return [self.target.location]
        return [location for location, item in self.items.items() if not item.is_dir]

    def list_absent_sidecars(self, main: str) -> list[str]:
        """Return the locations of the optional sidecars that `main` declares and does not have."""
        if main not in self._converted_files:
            return []
        directory, _, name = main.rpartition("/")
        names = [sidecar_name for sidecars in self._sidecars for sidecar_name, _ in sidecars.list_names(name)]
        return [location for name in names if (location := f"{directory}/{name}") not in self.items]

    def _add_tree(self, root: ContainerEntry, location: str, main: str | None, materializer: FileMaterializer) -> None:
        if location not in self.items or self.items[location].source is None:
            self.roots[location] = root
        for path, entry in materializer.list_entries(root, location, keep_links=not self.target.is_remote).items():
            if (item := self.items.get(path)) is None or item.source is None:
                self.items[path] = Item(entry, main or path)
            elif main:
                self.items[path] = item._replace(main=main)


def _list_parents(root: str, relative_path: str) -> Iterator[str]:
    names = relative_path.split("/")
    return ("/".join([root, *names[:depth]]) for depth in range(1, len(names)))
