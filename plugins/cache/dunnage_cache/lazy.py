"""The Files and Dirs that a cached call returns, whose content stays in the store until a path is needed."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
lazy from concurrent.futures import Future

from dunnage.errors import OutputError, ResultUnavailable, StorageError
from dunnage.hookspecs import ContainerEntry, FileMaterializer, ResolvedCall, WriteErrorWrapper
from dunnage.storage import LazyContent, remove_path, walk
from dunnage_cache.copies import create_copies, format_directory, join_path, select_directory
from dunnage_cache.entry import StoredEntry
from dunnage_cache.eviction import evictor
from dunnage_cache.manifest import Manifest
from dunnage_cache.pins import Pin, create_private_directory
from dunnage_cache.regeneration import Producer, Regeneration, generations
from dunnage_cache.store import ResultStore, verify_path
from dunnage_state import compute_digest


@dataclass
class _Output:
    """With a `FileName`, `aliases` has the paths under which the file and its sidecars are returned."""

    source: ContainerEntry | None
    is_temporary: bool
    aliases: dict[str, str] = field(default_factory=dict)
    sidecars: list[str] = field(default_factory=list)


class LazyResult:
    """The lazy files of one call. They are read from `materializer` until `attach` provides their entry.

    Attributes:
        outputs: The returned files and directories, with their sidecars, by their paths in the manifest.
        is_incomplete: Whether a converter asked for the path of content that is absent.
    """

    def __init__(
        self,
        store: ResultStore,
        call: ResolvedCall,
        manifest_id: str,
        materializer: FileMaterializer,
        entry: StoredEntry | None = None,
    ) -> None:
        self.store = store
        self.manifest_id = manifest_id
        self.materializer: FileMaterializer | None = materializer
        self.outputs: dict[str, _Output] = {}
        self.is_incomplete = False
        self._task_name = call.task.name
        self.shares_inodes = call.task.options.cache.files == "link"
        self._entry = entry
        self._producer: Producer | None = None
        self._extensions: dict[str, list[str]] = {}
        self._unpinned_files: list[LazyFile] = []

    @cached_property
    def directory(self) -> str:
        return self._format_directory(self.manifest_id)

    @property
    def entry(self) -> StoredEntry | None:
        """The entry that has the content, or None if the files are or will be written directly to `directory`."""
        return self._entry and generations.get_current(self._entry)

    def defer_file(
        self, path: str, source: ContainerEntry, sidecar_name: str | None, is_temporary: bool, alias: str | None
    ) -> LazyFile | None:
        """Return the lazy file, or None if another output has the same file under another name."""
        assert self.materializer
        path = main_path = self.materializer.file_system.to_workspace_path(path)
        main = self.outputs.setdefault(path, _Output(source, is_temporary, {path: alias} if alias else {}))
        if posixpath.dirname(main.aliases.get(main_path, "")) != posixpath.dirname(alias or ""):
            return None
        if sidecar_name:
            main.sidecars.append(path := f"{posixpath.dirname(path)}/{sidecar_name}")
            main.aliases |= {path: alias} if alias else {}
        self.outputs.setdefault(path, _Output(source, is_temporary)).is_temporary &= is_temporary
        self._unpinned_files.append(file := LazyFile(self, path))
        return file

    def list_temporary_roots(self, manifest: Manifest) -> list[str]:
        """Return the paths of the objects that hold only Temporary outputs."""
        roots = [path for path, output in self.outputs.items() if output.is_temporary and path in manifest.objects]
        retained_roots = {
            manifest.find_root(path) for path, output in self.outputs.items() if roots and not output.is_temporary
        }
        return [root for root in roots if root not in retained_roots]

    def attach(self, entry: StoredEntry, producer: Producer | None) -> None:
        """Serve the files from `entry`, whose objects are pinned. `producer` can restore those that are absent."""
        self._entry, self._producer = entry, producer
        self._extensions = _index_extensions(self.outputs)
        for file in self._unpinned_files:
            file.pins = self.pin_paths(
                entry, [file.path, *self.list_sidecars(file.path), *self._list_extensions(file.path)]
            )
        manifest = entry.manifest
        if temporary_roots := set(self.list_temporary_roots(manifest)):
            names = {manifest.objects[root].name for root in temporary_roots}
            names -= {stored.name for root, stored in manifest.objects.items() if root not in temporary_roots}
            for pin in self.store.pins.acquire(names):
                evictor.add_temporary(self.store, pin, manifest.key)
        self._release_sources()

    def order_sidecars(self, entry: StoredEntry) -> None:
        """Tools reject an index that is older than its data, as an object that an earlier call stored can be."""
        for path, output in self.outputs.items():
            for sidecar in output.sidecars if path in entry.manifest.files else ():
                mtime_ns = os.stat(entry.get_local_path(path)).st_mtime_ns
                if os.stat(sidecar_path := entry.get_local_path(sidecar)).st_mtime_ns < mtime_ns:
                    os.utime(sidecar_path, ns=(mtime_ns, mtime_ns))

    def write_all(self) -> None:
        """Write the files to `directory`, since their call is not stored."""
        renamed = [item for output in self.outputs.values() for item in output.aliases.items()]
        self._write_directly(
            sorted({*renamed, *((path, self.get_alias(path)) for path in self.outputs)}), may_move=True
        )
        self._release_sources()

    def discard(self) -> None:
        """Delete what a failed call has written. This does nothing after `attach` or `write_all`."""
        if self.materializer and self.outputs and not self._entry:
            remove_path(self.directory)
        self._release_sources()

    def pin_paths(self, entry: StoredEntry, paths: Sequence[str]) -> list[Pin]:
        return self.store.pins.acquire(
            entry.manifest.objects[root].name for path in paths for root in entry.list_roots(path)
        )

    def create_path(self, path: str) -> str:
        root = self.find_outermost_output(path)
        paths = [*self.list_sidecars(root), *self.list_sidecars(path), root]
        is_renamed = self.get_alias(path) != path
        aliases = {other: self.get_aliases(path).get(other, other) for other in paths}
        if self._entry is None:
            self._write_directly(aliases.items(), may_move=False)
            return join_path(self.directory, self.get_alias(path))
        while entry := self.entry:
            directory, missing_paths = select_directory(entry, self._format_directory(entry.manifest.id), aliases)
            pins = self.pin_paths(entry, missing_paths)
            self.restore_paths(missing_paths)
            if all(generations.mark_used(entry, used_path) is entry for used_path in paths):
                break
        assert entry
        if missing_paths:
            extensions = [other for other in self._list_extensions(root) if other not in paths and not is_renamed]
            pins += self.pin_paths(entry, extensions)
            extensions = [other for other in extensions if self._is_intact(entry, other)]
            create_copies(
                entry,
                directory,
                {other: aliases.get(other, other) for other in (*extensions, *missing_paths)},
                shares_inodes=self.shares_inodes,
            )
        return join_path(directory, self.get_alias(path))

    def get_aliases(self, path: str) -> dict[str, str]:
        return output.aliases if (output := self.outputs.get(path)) else {}

    def get_alias(self, path: str) -> str:
        """Return the path under which the manifest's `path` is returned."""
        return self.get_aliases(path).get(path, path)

    def restore_paths(self, paths: Sequence[str]) -> None:
        """Wait until the content of `paths` is in the store and intact."""
        for path in paths:
            if (entry := self.entry) and not self._is_intact(entry, path) and (future := self.start_restore(path)):
                future.result()

    def start_restore(self, path: str) -> Future[None] | None:
        if (entry := self.entry) is None:
            return None
        if self._producer:  # If a call found damage only in `open_source`, it would hold resources while it waits.
            self._is_intact(entry, path)
        if all(map(entry.ensure_object, entry.list_roots(path))):
            return None
        if self.materializer:
            self.is_incomplete = True
            raise OutputError(f"the content of {path} is no longer in the cache")
        if self._producer is None:
            raise StorageError(
                f"{self._describe_output(path)} was damaged or deleted in {self.store.root} after the call returned. "
                "Call the task again."
            )
        regeneration = generations.start_regeneration(entry.manifest, self._producer)
        restored: Future[None] = Future()

        def finish(_: object) -> None:
            try:
                self._accept_regeneration(entry, path, regeneration)
                restored.set_result(None)
            except BaseException as error:
                restored.set_exception(error)

        regeneration.future.add_done_callback(finish)
        return restored

    def _accept_regeneration(self, entry: StoredEntry, path: str, regeneration: Regeneration) -> None:
        subject = f"{self._describe_output(path)} was deleted from the cache"
        if error := regeneration.future.exception():
            if isinstance(error, ResultUnavailable):
                raise error
            raise StorageError(f"{subject}, and running the task again failed: {error}") from error
        if all(self.store.has_object(entry.manifest.objects[root].name) for root in entry.list_roots(path)):
            return
        if regeneration.result is None:
            raise StorageError(f"{subject}, and its inputs have changed or cannot be cached. Call the task again.")
        if not generations.try_replace(entry, regeneration.result, self.outputs):
            for pin in regeneration.result[1]:
                evictor.record_use(self.store, pin.name, has_succeeded=False)
            raise StorageError(
                f"{subject}, and running the task again gave other content. This program has already used the old "
                "result, and must not mix the two. Run it again, and it uses only the new one."
            )

    def _is_intact(self, entry: StoredEntry, path: str) -> bool:
        """Verify the content of `path`, and delete it if it is damaged."""
        manifest, path, is_intact = entry.manifest, entry.resolve_path(path), True
        for root in entry.list_roots(path):
            part = path if path in manifest.files else root
            if not verify_path(entry.get_local_path(part), manifest.get_digest(part)):
                is_intact = False
                if self.store.has_object(name := manifest.objects[root].name):
                    self.store.discard_object(name)
        return is_intact

    def _write_directly(self, paths: Collection[tuple[str, str]], *, may_move: bool) -> None:
        """Write each `(path, alias)` of `paths`."""
        if self.materializer is None or not paths:
            return
        with WriteErrorWrapper(self.directory):
            create_private_directory(os.path.dirname(self.directory))
            self.materializer.result_directories.append(self.directory)
            for path, alias in paths:
                source = self.outputs[path].source
                assert source
                self.materializer.materialize(source, join_path(self.directory, alias), "returned", may_move=may_move)

    def _release_sources(self) -> None:
        self.materializer = None
        self._unpinned_files.clear()
        for output in self.outputs.values():
            output.source = None

    def find_outermost_output(self, path: str) -> str:
        if self.get_alias(outermost := path) != path:
            return path
        while path := posixpath.dirname(path):
            outermost = path if path in self.outputs and not self.outputs[path].aliases else outermost
        return outermost

    def list_sidecars(self, path: str) -> list[str]:
        return output.sidecars if (output := self.outputs.get(path)) else []

    def _list_extensions(self, path: str) -> list[str]:
        """Return the other outputs whose names extend that of `path`, as `a.bam.bai` does. A tool may look for them."""
        return self._extensions.get(path, [])

    def _format_directory(self, manifest_id: str) -> str:
        return format_directory(self.store, self._task_name, manifest_id, shares_inodes=self.shares_inodes)

    def _describe_output(self, path: str) -> str:
        return f"the output {path.partition('/')[2]} of task {self._task_name!r}"


def _index_extensions(paths: Collection[str]) -> dict[str, list[str]]:
    extensions = defaultdict(list)
    for path in paths:
        prefix = path
        while "." in posixpath.basename(prefix):
            if (prefix := prefix.rpartition(".")[0]) in paths:
                extensions[prefix].append(path)
    return extensions


class LazyFile(LazyContent):
    """The file or directory at `path` of the manifest. `pins` keep its content and that of its sidecars."""

    def __init__(self, result: LazyResult, path: str) -> None:
        self.location = join_path(result.directory, result.get_alias(path))
        self.path = path
        self.pins: list[Pin] = []
        self._result = result

    @property
    def entry(self) -> StoredEntry | None:
        return self._result.entry

    @property
    def size(self) -> int:
        if entry := self._result.entry:
            return entry.get_size(self.path)
        if not os.path.isdir(path := self.create_path()):
            return os.path.getsize(path)
        return sum(item.stat().st_size for _, item in walk(path) if item.is_file(follow_symlinks=False))

    def create_path(self) -> str:
        path = self._result.create_path(self.path)
        self.record_use(has_succeeded=True)
        return path

    def get_digest(self) -> str:
        entry = self._get_mountable_entry()
        return entry.get_digest(self.path) if entry else compute_digest(self.create_path()).digest

    def confirm_use(self, digest: str) -> bool:
        """Record that a hit relies on `digest`. Return False if a repeated call has just replaced that content."""
        if (entry := self._get_mountable_entry()) is None:
            return True
        entry = generations.mark_used(entry, self.path)
        self.record_use(has_succeeded=True)
        return entry.get_digest(self.path) == digest

    def record_use(self, *, has_succeeded: bool) -> None:
        """Record the outcome of a call that has it as an input, which decides when Temporary content is deleted."""
        if entry := self._result.entry:
            for root in (
                root for path in [self.path, *self._result.list_sidecars(self.path)] for root in entry.list_roots(path)
            ):
                evictor.record_use(entry.store, entry.manifest.objects[root].name, has_succeeded=has_succeeded)

    def find_sibling(self, name: str) -> LazyContent | None:
        result, path = self._result, f"{posixpath.dirname(self.path)}/{name}"
        if aliases := result.get_aliases(self.path):
            path = next((other for other, alias in aliases.items() if posixpath.basename(alias) == name), "")
        entry = result.entry
        is_in_returned_directory = entry and result.find_outermost_output(self.path) != self.path
        if path not in result.outputs and not (entry and is_in_returned_directory and path in entry.manifest.files):
            return None
        sibling = LazyFile(result, path)
        sibling.pins = result.pin_paths(entry, [path]) if entry else []
        return sibling

    def start_restore(self) -> Future[None] | None:
        return self._result.start_restore(self.path)

    @contextmanager
    def open_source(self) -> Iterator[str]:
        if self._get_mountable_entry() is None:
            yield os.path.realpath(self.create_path())
            return
        self._result.restore_paths([self.path])
        entry = self._result.entry
        assert entry
        entry, has_succeeded = generations.mark_used(entry, self.path), False
        if not self._result.shares_inodes:  # An earlier run may have had `files="link"`.
            entry.unshare_files(self.path)
        try:
            yield entry.get_local_path(entry.resolve_path(self.path))
            has_succeeded = True
        finally:
            self.record_use(has_succeeded=has_succeeded)
            evictor.delete_consumed()

    def _get_mountable_entry(self) -> StoredEntry | None:
        """Return the entry, unless this is a directory that is not the root of a tree. Its symlinks may leave it."""
        entry = self._result.entry
        if entry and (self.path in entry.manifest.objects or entry.resolve_path(self.path) in entry.manifest.files):
            return entry
        return None
