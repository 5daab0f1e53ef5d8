"""Give every file of an output object a path in the workspace that ends in its basename, next to its secondary files.

A literal is written, and a file that is renamed or elsewhere becomes a symlink, in a new subdirectory of the output
directory. The core then returns, caches and publishes it as it does any file.
"""

import itertools
import os
import posixpath
from typing import Any

from dunnage.errors import OutputError
from dunnage.hookspecs import ContainerFileSystem
from dunnage_cwl.description.model import Json, to_list
from dunnage_cwl.files import is_valid_name
from dunnage_cwl.outputs.collection import get_output_path
from dunnage_cwl.schema import is_file_object


class OutputLayout:
    """Reduces each File and Directory to `class`, `format`, `secondaryFiles` and a `path` relative to the workspace."""

    def __init__(self, file_system: ContainerFileSystem, output_directory: str) -> None:
        self._file_system = file_system
        self._directory = output_directory
        self._root = file_system.resolve(output_directory)
        self._names = file_system.list_names(self._root)  # before any is added
        self._indexes = itertools.count()

    def place_files(self, value: Any) -> Any:
        """Return `value` with each File and Directory in it reduced."""
        if is_file_object(value):
            return self._place_group(value)
        if isinstance(value, dict):
            return {key: self.place_files(item) for key, item in value.items()}
        return list(map(self.place_files, value)) if isinstance(value, list) else value

    def _place_group(self, primary: Json) -> Json:
        members = self._list_group(primary)
        paths = [self._find_path(file) for file in members.values()]
        directory = posixpath.dirname(paths[0] or "")
        if self._directory in paths or paths != [f"{directory}/{name}" for name in members]:
            while (name := f"cwl.{next(self._indexes)}") in self._names:
                continue
            os.mkdir(f"{self._root.local_path}/{name}")
            for member_name, file in members.items():
                self._create_entry(file, f"{self._root.local_path}/{name}/{member_name}")
            directory = f"{self._directory}/{name}"
        placed, *secondary_files = (
            {
                "class": file["class"],
                "path": self._file_system.to_workspace_path(f"{directory}/{name}"),
                "format": str(file.get("format") or ""),
            }
            for name, file in members.items()
        )
        return placed | {"secondaryFiles": secondary_files}

    def _list_group(self, primary: Any) -> dict[str, Json]:
        """Return `primary` and its secondary files at any depth, by basename."""
        if not is_file_object(primary):
            raise OutputError(f"expected a File or a Directory, got {primary!r:.200}")
        name = primary.get("basename") or posixpath.basename(self._find_path(primary) or "literal")
        if not is_valid_name(name):
            raise OutputError(f"{name!r} cannot be a basename")
        members = {name: primary}
        for secondary in to_list(primary.get("secondaryFiles")):
            for name, file in self._list_group(secondary).items():
                if self._find_path(members.setdefault(name, file)) != self._find_path(file):
                    raise OutputError(f"two different secondary files have the basename {name!r}")
        return members

    def _find_path(self, file: Json) -> str | None:
        path = get_output_path(file, self._directory)
        if path and (is_dir := self._file_system.resolve(path).is_dir) != (file["class"] == "Directory"):
            raise OutputError(f"{path} is a {'directory' if is_dir else 'file'}, where a {file['class']} was declared")
        return path

    def _create_entry(self, file: Json, local_path: str) -> None:
        path = self._find_path(file)
        is_new_directory = file["class"] == "Directory" and path in (None, self._directory)
        # Only directories that this object has created are merged. A symlink is never followed.
        if os.path.lexists(local_path) and (
            os.path.islink(local_path) or not (is_new_directory and os.path.isdir(local_path))
        ):
            raise OutputError(f"a listing has the basename {os.path.basename(local_path)!r} twice")
        if is_new_directory:
            os.makedirs(local_path, exist_ok=True)
            for name in self._names if path else ():
                os.symlink(f"{path}/{name}", f"{local_path}/{name}")
            for child in () if path else to_list(file.get("listing")):
                for name, member in self._list_group(child).items():
                    self._create_entry(member, f"{local_path}/{name}")
        elif path:
            os.symlink(path, local_path)
        elif isinstance(file.get("contents"), str):
            with open(local_path, "xb") as stream:
                stream.write(file["contents"].encode())
        else:
            raise OutputError("a File needs one of the fields location, path and contents")
