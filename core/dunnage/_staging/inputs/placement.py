"""Choose where each file of one input appears in the input directory."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from dunnage._staging.inputs.sources import Source, SourceTracker, check_path
from dunnage._staging.inputs.versions import SourceVersion
from dunnage._types.relocation import get_location
from dunnage._types.sidecars import Sidecars, list_renamed_sidecars
from dunnage.errors import InputError
from dunnage.storage import Dir, File, LazyContent, Reference, Storage, is_remote, to_local_path
from dunnage.storage._locations import EMPTY_DIR, get_base_name, get_sibling_location, redact_credentials

_MAX_FILE_NAME_BYTES = 255


class Layout(NamedTuple):
    """The layout of a task's input directory.

    Attributes:
        directory: Its path in the container.
        keeps_names: Files are at `NAME/their-name`, as `file_input_layout="NAMED_DIR"` specifies.
        writable: The inputs that are copies which the command may change.
        by_name: The inputs whose paths are in the command line. Their files are staged under their original names.
        is_mentioned: The command also names the input directory, so those inputs are at their default paths too.
        field_planners: By input, a function from its name and its `PlannedInput` to the `fields` of that.
        encode_input: The `Program.encode_input` of the task, if it has a program.
    """

    directory: str
    keeps_names: bool = False
    writable: tuple[str, ...] = ()
    by_name: frozenset[str] = frozenset()
    is_mentioned: bool = False
    field_planners: Mapping[str, Callable[..., Mapping[str, Any]]] = frozendict()
    encode_input: Callable[[Any, Any], Any] | None = None


class InputFile(NamedTuple):
    """A file, directory or table in an input's value. `location` is an absolute path or a URI."""

    reference: Reference
    location: str
    sidecars: Sidecars | None
    content: LazyContent | None = None

    @classmethod
    def create(cls, reference: Reference, sidecars: Sidecars | None, cwd: str) -> InputFile:
        """Create one, resolving a relative location against `cwd`."""
        if content := reference.lazy_content:
            return cls(reference, content.location, sidecars, content)
        if "\0" in (location := get_location(reference)):
            raise InputError(f"{location!r} is not a path")
        if not is_remote(location):
            is_relative = not location.startswith(("/", "~", EMPTY_DIR)) and "://" not in location
            location = to_local_path(os.path.join(cwd, location) if is_relative else location)
        return cls(reference, location, sidecars)

    @property
    def name(self) -> str:
        name = self.reference.name if isinstance(self.reference, (File, Dir)) else None
        return validate_file_name(
            get_base_name(self.location) or "root" if name in (None, "", ".", "..") else str(name)
        )


class Placement:
    """The sources of one input, by their targets in the input directory."""

    def __init__(self, name: str, layout: Layout, storage: Storage, tracker: SourceTracker) -> None:
        self.sources: dict[str, Source] = {}
        self._name = name
        self._layout = layout
        self._storage = storage
        self._tracker = tracker
        self._directory_indexes: dict[str, int] = {}
        self._is_writable = name in layout.writable
        self._real_directories: dict[str, str] = {}

    def add_at(self, target: str, file: InputFile) -> str:
        """Add `file` and its sidecars at `target`, and return its path in the container."""
        self._add_source(target, file.location, self._is_dir(file), file.content)
        if file.sidecars:
            self._add_sidecars(target, file)
        return f"{self._layout.directory}/{target}"

    def add_by_name(self, file: InputFile) -> str:
        """Add `file` under its original name. Files that share a directory still do, so that a tool finds an index."""
        origin = get_sibling_location(file.location, "")
        if file.name != get_base_name(file.location):  # an overridden name could collide with a sibling's
            origin = f"{file.location}\0{file.name}"
        index = self._directory_indexes.setdefault(origin, len(self._directory_indexes))
        return self.add_at(f"{self._name}.files/{index}/{file.name}", file)

    def _add_sidecars(self, target: str, file: InputFile) -> None:
        directory, slash, name = target.rpartition("/")
        for old_name, new_name, is_required in list_renamed_sidecars(file.sidecars, get_base_name(file.location), name):
            location = get_sibling_location(file.location, old_name)
            content = file.content and file.content.find_sibling(old_name)
            if content or (not file.content and self._exists(location)):
                self._add_source(f"{directory}{slash}{validate_file_name(new_name)}", location, False, content)
            elif is_required:
                display_location = redact_credentials(file.location)
                raise InputError(f"{display_location} has no {old_name} beside it, which {file.sidecars!r} requires")

    def _add_source(self, target: str, location: str, is_dir: bool, content: LazyContent | None) -> None:
        if is_remote(location):
            self._tracker.remote_sources.append(Source(location, target, is_dir))
        elif not content:
            location = self._resolve_path(location, is_dir)
        source = Source(location, target, is_dir, self._is_writable, content)
        if (other := self.sources.setdefault(target, source)) is not source and other != source:
            first, second = map(redact_credentials, (other.location, source.location))
            raise InputError(f"{first} and {second} would both be {self._layout.directory}/{target}")

    def _resolve_path(self, path: str, is_dir: bool) -> str:
        """Return `realpath(path)`. On the call's first use of `path`, validate it and record its version."""
        tracker, follow_links = self._tracker, self._is_writable
        if (key := (path, is_dir, follow_links)) not in tracker.real_paths:
            is_link = check_path(path, is_dir=is_dir, follow_links=follow_links)
            directory, _, name = path.rpartition("/")
            real_path = os.path.realpath(path) if is_link else f"{self._resolve_directory(directory)}/{name}"
            if path not in tracker.scratch_paths:
                version = SourceVersion(self._name, real_path, is_dir=is_dir, follow_links=follow_links)
                tracker.versions.setdefault((real_path, follow_links), version)
            tracker.real_paths[key] = real_path
        return tracker.real_paths[key]

    def _resolve_directory(self, directory: str) -> str:
        """Return `realpath(directory)` with no final slash. It is memoized, since a list's files share ancestors."""
        real_paths = self._real_directories
        if directory not in real_paths:
            path = real = ""
            for name in filter(None, directory.split("/")):
                if (path := f"{path}/{name}") not in real_paths:
                    real_paths[path] = os.path.realpath(path).rstrip("/") if os.path.islink(path) else f"{real}/{name}"
                real = real_paths[path]
            real_paths[directory] = real
        return real_paths[directory]

    def _is_dir(self, file: InputFile) -> bool:
        if isinstance(file.reference, File):
            return False
        if isinstance(file.reference, Dir):
            return True
        # A table is one Parquet file, or a directory of parts.
        return self._storage.stat(file.location) is None if is_remote(file.location) else os.path.isdir(file.location)

    def _exists(self, location: str) -> bool:
        if location not in self._tracker.has_sidecar:
            exists = self._storage.stat(location) is not None if is_remote(location) else os.path.lexists(location)
            self._tracker.has_sidecar[location] = exists
        return self._tracker.has_sidecar[location]


def make_numbered_names(count: int) -> list[str]:
    """Return `count` zero-padded indexes, which a shell's glob sorts in order."""
    width = len(str(count - 1))
    return [str(index).zfill(width) for index in range(count)]


def make_distinct_names(files: list[InputFile]) -> list[str]:
    """Return the names of `files`, with each duplicate prefixed by its index."""
    names: dict[str, None] = {}
    for prefix, file in zip(make_numbered_names(len(files)), files, strict=True):
        name = file.name
        while name in names:
            name = f"{prefix}_{name}"
        names[name] = None
    return list(names)


def validate_file_name(name: str) -> str:
    if name in ("", ".", "..") or "/" in name or "\0" in name or len(name.encode()) > _MAX_FILE_NAME_BYTES:
        raise InputError(f"{name!r} cannot be the name of a file in the container")
    return name
