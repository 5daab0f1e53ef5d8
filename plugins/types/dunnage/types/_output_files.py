"""Relocate the files that an output's value refers to."""

import posixpath
from functools import partial
from typing import cast

from dunnage._staging.outputs.file_system import ContainerEntry
from dunnage._staging.outputs.writer import OutputWriter
from dunnage._system.scratch import Scratch
from dunnage._types.relocation import Relocation, get_location
from dunnage._types.sidecars import Sidecars, list_renamed_sidecars
from dunnage.errors import OutputError, TypeTransformerFailedError
from dunnage.storage import Dir, File, LazyContent, Reference


class OutputFiles(Relocation):
    """Replaces each container path in a value by the location of a file that the caller owns.

    Attributes:
        extensions: For a path, the suffixes of the files whose names extend its name: `.bai` for `o0.bam.bai`.
    """

    def __init__(self, writer: OutputWriter, scratch: Scratch) -> None:
        self.file_system = writer.materializer.file_system
        self.extensions: dict[str, list[str]] = {}
        self.locations: list[str] = []  # of the output that is being read
        self.writer = writer
        self._scratch = scratch

    def relocate[R: Reference](self, reference: R, sidecars: Sidecars | None, *, is_temporary: bool = False) -> R:
        if not isinstance(reference, (File, Dir)):
            return super().relocate(reference, sidecars)
        return cast(R, reference.at(self._write(reference, sidecars, is_temporary)))

    def move(self, reference: Reference) -> str:
        return self.move_with_sidecars(reference, None)

    def move_with_sidecars(self, reference: Reference, sidecars: Sidecars | None) -> str:
        location = self._write(reference, sidecars, False)
        return location if isinstance(location, str) else location.create_path()

    def _write(self, reference: Reference, sidecars: Sidecars | None, is_temporary: bool) -> str | LazyContent:
        path, entry = self._find_entry(reference)
        may_defer = ".." not in path.split("/")  # A cache cannot reproduce the symlinks that such a path depends on.
        write = partial(self.writer.write, path, may_defer=may_defer, is_temporary=is_temporary)
        location = write(entry, None)
        self.locations.append(location if isinstance(location, str) else location.location)
        if not sidecars and not self.extensions.get(path):
            return location
        directory, name = posixpath.split(path)
        final_name = posixpath.basename(self.locations[-1])
        extensions = [(name + suffix, final_name + suffix, True) for suffix in self.extensions.get(path, ())]
        for old_name, new_name, is_required in list_renamed_sidecars(sidecars, name, final_name) + extensions:
            if self.file_system.lexists(sidecar_path := f"{directory}/{old_name}"):
                write(self.file_system.find(sidecar_path), (old_name, new_name))
                self.locations.append(f"{posixpath.dirname(self.locations[-1])}/{new_name}")
            elif is_required:
                raise OutputError(f"{path} has no {old_name} beside it, which {sidecars!r} requires")
        return location

    def get_readable_location(self, reference: Reference) -> str:
        return self.get_readable_path(self._find_entry(reference)[1])

    def get_readable_path(self, entry: ContainerEntry) -> str:
        """Return a local path of `entry` that is valid until all the outputs have been read."""
        if not entry.is_dir:
            return self.file_system.fetch_file(entry)
        # The directory's symlinks must not be followed on this machine.
        self.writer.materializer.materialize(entry, directory := self._scratch.allocate_path(), directory)
        return directory

    def _find_entry(self, reference: Reference) -> tuple[str, ContainerEntry]:
        if "://" in (location := get_location(reference)):
            raise OutputError(f"it names {location}, where a path in the container belongs")
        entry = self.file_system.find(path := self.file_system.to_absolute_path(location))
        if isinstance(reference, (File, Dir)):
            check_file_type(entry, is_dir=isinstance(reference, Dir))
        return path, entry


def check_file_type(entry: ContainerEntry, *, is_dir: bool) -> None:
    if entry.is_dir != is_dir:
        actual, declared = ("a directory", "a file") if entry.is_dir else ("a file", "a directory")
        # This error class makes a union try its next member.
        raise TypeTransformerFailedError(f"{entry.path} is {actual}, where {declared} was declared")
