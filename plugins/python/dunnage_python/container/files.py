"""Resolve the paths of a call's input files, and put the files of its result in its output directory."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from .result_errors import ResultError


class Directories(Protocol):
    """The input and output directories of one call: where they are, and the paths that the task declares."""

    @property
    def inputs(self) -> str: ...

    @property
    def outputs(self) -> str: ...

    @property
    def declared_inputs(self) -> str: ...

    @property
    def declared_outputs(self) -> str: ...

    @property
    def scratch(self) -> str | None:
        """The body's working directory, if that is deleted after the call."""


class FileContext:
    """The files of one call.

    Attributes:
        output_name: The output that is being encoded.
        target: The relative path of the next file, if the container contract prescribes it.
    """

    def __init__(self, directories: Directories) -> None:
        self.output_name = ""
        self.target: str | None = None
        self._directories = directories
        self._file_count = 0

    def resolve_input(self, path: str) -> str:
        prefix = self._directories.declared_inputs
        return self._directories.inputs + path[len(prefix) :] if path.startswith(f"{prefix}/") else path

    def create_directory(self, relative_path: str) -> None:
        os.makedirs(f"{self._directories.outputs}/{relative_path}", exist_ok=True)

    def allocate_path(self, name: str) -> tuple[str, str]:
        """Return an unused path for a file called `name`, and the declared path by which a result refers to it."""
        relative_path, self.target = self.target, None
        if relative_path is None:
            relative_path = f"{self.output_name}.files/{self._file_count}/{name}"
            self._file_count += 1
        self.create_directory(os.path.dirname(relative_path))
        return f"{self._directories.outputs}/{relative_path}", f"{self._directories.declared_outputs}/{relative_path}"

    def add_output(self, source: str, name: str, *, is_dir: bool, sidecars: Sequence[tuple[int, str]] = ()) -> str:
        """Copy `source` to the output directory, and return its declared path.

        Each of `sidecars` is the number of extensions to remove from the file's name, and the suffix to append.
        """
        if not (os.path.isdir if is_dir else os.path.isfile)(source):
            problem = f"is not a {'directory' if is_dir else 'file'}" if os.path.exists(source) else "does not exist"
            raise ResultError(f"{source} {problem}")
        path, declared_path = self.allocate_path(name)
        if is_dir:
            if f"{os.path.realpath(path)}/".startswith(os.path.join(os.path.realpath(source), "")):
                raise ResultError(f"{source} contains the output directory. Return a subdirectory.")
            shutil.copytree(source, path, copy_function=self._link_or_copy)
        else:
            self._link_or_copy(source, path)
        for extension_count, suffix in sidecars:
            sidecar = _remove_extensions(source, extension_count) + suffix
            if sidecar != source and os.path.isfile(sidecar):
                self._link_or_copy(sidecar, _remove_extensions(path, extension_count) + suffix)
        return declared_path

    def _link_or_copy(self, source: str, destination: str) -> None:
        """Hard-link a file in the scratch directory. Any other file is copied, since it may be modified later."""
        if os.path.lexists(destination):  # Two sidecar patterns can give the same name.
            return
        source, scratch = os.path.realpath(source), self._directories.scratch
        if scratch and source.startswith(f"{os.path.realpath(scratch)}/") and os.stat(source).st_nlink == 1:
            with suppress(OSError):
                os.link(source, destination)
                return
        shutil.copy(source, destination)


def validate_file_name(name: str) -> str:
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        raise ResultError(f"{name!r} cannot be the name of a file")
    return name


def _remove_extensions(path: str, count: int) -> str:
    directory, name = os.path.split(path)
    for _ in range(count):
        name = name.rpartition(".")[0] or name
    return os.path.join(directory, name)
