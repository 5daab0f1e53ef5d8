"""Convert between a store's flat list of objects and a tree of files and directories."""

import os
from collections.abc import Iterable

from dunnage._system.trees import describe_file_type, walk
from dunnage.errors import StorageError
from dunnage.storage._locations import join_location, validate_key
from dunnage.storage._store import Entry, wrap_storage_errors

DIRECTORY_MARKER = ".dunnage-folder"
"""An empty object with this name marks its directory as existing. A non-empty one marks it as incomplete."""

_HADOOP_MARKER_SUFFIX = "_$folder$"


def split_listing(entries: Iterable[Entry], uri: str) -> tuple[list[Entry], set[str]]:
    """Split the listing of `uri` into its sorted files and the relative keys of its directories."""
    files = []
    directories = {""}
    for entry in sorted(entries):
        if entry.key == "/":
            continue
        is_hadoop_marker = entry.key.endswith(_HADOOP_MARKER_SUFFIX) and not entry.size
        key = entry.key.removesuffix(_HADOOP_MARKER_SUFFIX) + "/" if is_hadoop_marker else entry.key
        validate_key(key.removesuffix("/"), uri)
        directory, _, name = key.rpartition("/")
        if name == DIRECTORY_MARKER and entry.size:
            raise StorageError(
                f"{join_location(uri, directory)} is incomplete: its upload was interrupted, or is still running"
            )
        if name not in ("", DIRECTORY_MARKER):
            files.append(entry)
        while directory not in directories:
            directories.add(directory)
            directory = directory.rpartition("/")[0]
    if conflicting_key := next((entry.key for entry in files if entry.size and entry.key in directories), None):
        raise StorageError(f"{join_location(uri, conflicting_key)} is both a file and a directory")
    # Spark marks a directory with an empty object of the same name.
    return [entry for entry in files if entry.key not in directories], directories


def walk_files(directory: str | os.PathLike[str]) -> list[tuple[str, str]]:
    """Return `(relative_key, path)` for each file under `directory`, sorted by key. Symlinks are followed."""
    return [(key, path) for key, path in walk_tree(directory) if not key.endswith("/")]


def walk_tree(directory: str | os.PathLike[str]) -> list[tuple[str, str]]:
    """Return what `walk_files` does, plus each empty directory as `name/`. An empty `directory` has the key `/`."""
    root = os.fspath(directory)
    leaves = {"/": root}
    with wrap_storage_errors("read the directory", root):
        for key, entry in walk(root, follow_links=True):
            leaves.pop(key.rpartition("/")[0] + "/", None)  # The parent directory is not empty.
            path = os.path.join(root, key)
            if entry.is_dir():
                leaves[f"{key}/"] = path
            elif entry.is_file():
                leaves[key] = path
            else:
                file_type = describe_file_type(entry.stat().st_mode) if os.path.exists(path) else "a dangling symlink"
                raise StorageError(f"{path} is {file_type}, not a file or a directory")
    return sorted(leaves.items())
