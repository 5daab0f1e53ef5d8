"""Publish to a disk: stage files in the target's directory, and then only rename them."""

import os
import stat
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache

from dunnage.hookspecs import LARGE_FILE_BYTES, FileMaterializer, WriteErrorWrapper
from dunnage.storage import get_fingerprint, remove_path, walk
from dunnage_publish.index import DIRECTORY, Record, lock_index
from dunnage_publish.processes import STAGING_PREFIX, make_staging_path
from dunnage_publish.publication import Publication
from dunnage_publish.writer import Changes, Existing, TargetWriter, format_link_digest
from dunnage_state import compute_digest, get_digest_recorder, get_stable_fingerprint


class LocalWriter(TargetWriter):
    """Stages in a hidden directory beside the output's location, which is on the same file system."""

    def __init__(
        self, publication: Publication, get_materializer: Callable[[], FileMaterializer], *, is_cached: bool
    ) -> None:
        super().__init__(publication, get_materializer)
        self._is_cached = is_cached
        self._staging_directory = ""

    def exclude_symlinked(self, locations: Collection[str]) -> Collection[str]:
        resolve_path = cache(os.path.realpath)
        return [path for path in locations if resolve_path(parent := os.path.dirname(path)) == parent]

    def ensure_directory(self) -> None:
        os.makedirs(f"{self.publication.target.directory}/", exist_ok=True)

    def inspect(
        self, locations: Collection[str], records: Mapping[str, Record], *, uses_fingerprints: bool = False
    ) -> dict[str, Existing]:
        existing = {}
        for location in locations:
            with suppress(FileNotFoundError, NotADirectoryError):
                existing[location] = _inspect_path(location, records.get(location) if uses_fingerprints else None)
        return existing

    def list_files(self, directory: str) -> list[str]:
        paths = []
        for parent, directory_names, file_names in os.walk(directory):
            directory_names[:] = [name for name in directory_names if not name.startswith(STAGING_PREFIX)]
            paths += [f"{parent}/{name}" for name in file_names]
            paths += [path for name in directory_names if os.path.islink(path := f"{parent}/{name}")]
        return paths

    def stage(self, locations: Collection[str]) -> dict[str, str]:
        items, materializer = self.publication.items, self._get_materializer()
        sources = {location: source for location in locations if (source := items[location].source)}
        files = {location: source for location, source in sources.items() if not (source.is_dir or source.link)}
        materializer.file_system.remote.fetch_files([source.path for source in files.values()])
        recorder, link_group = get_digest_recorder(materializer), f"published {self.publication.output}"
        for source in files.values():
            if self._is_cached and not source.digest and source.status.st_size >= LARGE_FILE_BYTES:
                recorder.add_origin(source.local_path)  # The cache has hashed it.

        self.create_staging_directory()
        is_complete = len(locations) == len(items)
        for location, source in (self.publication.roots if is_complete else files).items():
            materializer.materialize(source, self.get_staged_path(location), link_group, may_move=True)
        for location in locations:
            path = self.get_staged_path(location)
            if items[location].is_dir:
                os.makedirs(path, exist_ok=True)
            elif not is_complete and location not in files:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.symlink(sources[location].link, path)
        recorder.record(self._staging_directory)
        return {location: compute_digest(self.get_staged_path(location)).digest for location in files}

    def inspect_written(self, digests: Mapping[str, str]) -> dict[str, Existing]:
        existing = {}
        for location, digest in digests.items():
            existing[location] = Existing(digest, digest)
            with suppress(FileNotFoundError):
                if stat.S_ISREG((status := os.lstat(location)).st_mode):
                    if status.st_size >= LARGE_FILE_BYTES:  # The rename has invalidated its cached digest.
                        get_digest_recorder(self._get_materializer()).record(location)
                    if status.st_mtime_ns < status.st_ctime_ns:  # so a write in this clock tick changes the mtime
                        existing[location] = Existing(digest, digest, get_fingerprint(status))
        return existing

    def discard(self) -> None:
        if self._staging_directory:
            remove_path(self._staging_directory)

    def create_staging_directory(self) -> str:
        """Return the staging directory, and create it and the target's directory if they are missing."""
        if not self._staging_directory:
            self._staging_directory = make_staging_path(self.publication.target.directory)
            with lock_index():  # `_Renames.detach_directory` must see it, or be finished.
                os.makedirs(self._staging_directory)
        return self._staging_directory

    def get_staged_path(self, location: str) -> str:
        return f"{self._staging_directory}/new{location.removeprefix(self.publication.target.directory)}"


def apply_local_changes(plans: Sequence[tuple[LocalWriter, Changes]]) -> None:
    """Apply the changes of all of a call's outputs. An exception undoes them.

    Every old file is moved out before the first new one is moved in, so a kill never leaves a mix of two versions.
    """
    plans = [(writer, changes) for writer, changes in plans if changes.writes or changes.removals]
    if not plans:
        return
    is_single = sum(len(changes.writes) + len(changes.removals) for _, changes in plans) == 1
    undo_stack = ExitStack()
    all_renames = [_Renames(writer, changes, undo_stack, is_single=is_single) for writer, changes in plans]
    with lock_index(), undo_stack:
        for step in (_Renames.detach_directory, _Renames.move_out, _Renames.move_in, _Renames.attach_directory):
            for renames in all_renames:
                with WriteErrorWrapper(renames.target.text):
                    step(renames)
        undo_stack.pop_all()


class _Renames:
    """The steps that apply the `changes` of one output. Each rename pushes its inverse on `undo_stack`."""

    def __init__(self, writer: LocalWriter, changes: Changes, undo_stack: ExitStack, *, is_single: bool) -> None:
        self.target = writer.publication.target
        self._items = writer.publication.items
        self._writer = writer
        self._changes = changes
        self._undo_stack = undo_stack
        with WriteErrorWrapper(self.target.text):
            self._staging_directory = writer.create_staging_directory()
        self._is_single = is_single
        self._detached_path = ""

    def detach_directory(self) -> None:
        """Move a whole directory into the staging directory while it changes, unless it has another call's files."""
        root, existing = self.target.location, self._changes.existing
        if self._is_single or root not in existing or existing[root].state != DIRECTORY or root in self._changes.writes:
            return
        if self._writer.publication.replaces_directory and all(entry.path in existing for _, entry in walk(root)):
            with suppress(OSError):  # It is a mount point.
                self._rename(root, path := f"{self._staging_directory}/detached")
                self._detached_path = path

    def move_out(self) -> None:
        """Move out the old files, each before its sidecars, and remove the directories that this leaves empty."""
        existing, removals = self._changes.existing, self._changes.removals
        mains = {location: record.main for location, record in removals.items() if location in existing}
        for location in self._changes.writes:
            if location in existing and not self._can_replace(location):
                mains[location] = self._items[location].main
        files = [location for location in mains if existing[location].state != DIRECTORY]
        for index, location in enumerate(sorted(files, key=lambda location: mains[location] != location)):
            with suppress(FileNotFoundError):
                self._rename(self._get_path(location), f"{self._staging_directory}/old-{index}")
        for location in sorted(mains.keys() - set(files), reverse=True):
            with suppress(OSError):  # It contains another call's files.
                os.rmdir(path := self._get_path(location))
                self._undo_stack.callback(os.mkdir, path)

    def move_in(self) -> None:
        """Move in the new files, each after its sidecars. A new directory takes a single rename."""
        items, moved_directories = self._items, set()
        mains = {item.main for location, item in items.items() if item.main != location}
        for location in sorted(self._changes.writes, key=lambda location: location in mains):
            staged_path, path = self._writer.get_staged_path(location), self._get_path(location)
            if location.rpartition("/")[0] in moved_directories:
                moved_directories.add(location)
            elif self._can_replace(location):
                os.replace(staged_path, path)
            elif not items[location].is_dir:
                self._move_file_exclusively(staged_path, path)
            elif not os.path.isdir(path):
                self._rename(staged_path, path)
                moved_directories.add(location)

    def attach_directory(self) -> None:
        if self._detached_path:
            self._rename(self._detached_path, self.target.location)

    def _can_replace(self, location: str) -> bool:
        """Return whether one atomic rename of a file over `location` is the call's only change."""
        if not self._is_single or (existing := self._changes.existing.get(location)) is None:
            return False
        return existing.state != DIRECTORY and not self._items[location].is_dir

    def _get_path(self, location: str) -> str:
        if self._detached_path and location.startswith(f"{self.target.location}/"):
            return self._detached_path + location.removeprefix(self.target.location)
        return location

    def _rename(self, source: str, destination: str) -> None:
        os.rename(source, destination)
        self._undo_stack.callback(os.rename, destination, source)

    def _move_file_exclusively(self, source: str, destination: str) -> None:
        """Raise FileExistsError if a program without this home's lock has just created `destination`."""
        try:
            os.link(source, destination, follow_symlinks=False)
        except OSError:
            if os.path.lexists(destination):
                raise
            self._rename(source, destination)  # The file system has no hard links.
        else:
            self._undo_stack.callback(os.rename, destination, source)
            os.unlink(source)


def _inspect_path(path: str, record: Record | None) -> Existing:
    status, fingerprint = os.lstat(path), ""
    if stat.S_ISDIR(status.st_mode):
        digest = DIRECTORY
    elif stat.S_ISLNK(status.st_mode):
        digest = format_link_digest(os.readlink(path))
    elif record and record.fingerprint == get_fingerprint(status):
        digest, fingerprint = record.digest, record.fingerprint
    else:
        if record and stat.S_ISREG(status.st_mode):
            fingerprint = get_stable_fingerprint(path) or ""
        digest = compute_digest(path).digest
    return Existing(digest, digest, fingerprint, stat.S_ISREG(status.st_mode) and status.st_nlink > 1)
