"""Run a call again to restore the content of its entry, without mixing the results of two runs."""

import contextvars
import copy
import os
import threading
from collections.abc import Collection
from contextlib import suppress
from typing import Any
lazy from concurrent.futures import Future

from dunnage.hookspecs import ResolvedCall
from dunnage.runtime import add_shutdown_callback, submit_definition
from dunnage_cache.entry import StoredEntry
from dunnage_cache.manifest import Manifest
from dunnage_cache.pins import Pin


class Producer:
    """What is needed to repeat a call. It pins the call's own lazy inputs."""

    def __init__(self, call: ResolvedCall) -> None:
        self._task = copy.copy(call.task)
        self._task.destinations = {}  # The hit has published its outputs, and they must not change.
        self._cwd = call.inputs.cwd
        self._context = contextvars.copy_context()
        self._arguments = dict(call.inputs.values_by_name)
        for name, value in self._arguments.items():
            with suppress(TypeError, copy.Error):  # An object with a lock or an open file cannot be copied.
                self._arguments[name] = copy.deepcopy(value)

    def submit(self) -> Future[Any]:
        return self._context.copy().run(submit_definition, self._task, self._arguments, self._cwd)


class Regeneration:
    """A repeated call. While it runs, an entry with its key is a hit only if all its content exists.

    Attributes:
        manifest: The entry to restore.
        future: Is done when the call has ended.
        result: The entry that the call stored or found, and its pins. It is None if the call had another key.
    """

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.future: Future[None] = Future()
        self.result: tuple[StoredEntry, list[Pin]] | None = None


class Generations:
    """Tracks which results this process has relied on, and which it has replaced by those of a repeated call."""

    def __init__(self) -> None:
        self._uses: set[int] = set()  # hashes of a manifest's ID and an object's path, which take little memory
        self._replacements: dict[str, tuple[StoredEntry, list[Pin]]] = {}  # by manifest ID
        self.reset_after_fork()

    def reset_after_fork(self) -> None:
        self._lock = threading.Lock()
        self._running: dict[str, Regeneration] = {}  # by key

    def end_run(self) -> None:
        self._uses.clear()
        self._replacements.clear()

    def get_running(self, key: str) -> Regeneration | None:
        return self._running.get(key)

    def start_regeneration(self, manifest: Manifest, producer: Producer) -> Regeneration:
        """Repeat the call of `manifest`, unless that is in progress."""
        created = Regeneration(manifest)
        if (regeneration := self._running.setdefault(manifest.key, created)) is not created:
            return regeneration

        def finish(future: Future[Any]) -> None:
            self._running.pop(manifest.key, None)
            try:
                future.result()
            except BaseException as error:
                created.future.set_exception(error)
            else:
                created.future.set_result(None)

        try:
            producer.submit().add_done_callback(finish)
        except BaseException as error:
            self._running.pop(manifest.key, None)
            created.future.set_exception(error)
            raise
        return created

    def get_current(self, entry: StoredEntry) -> StoredEntry:
        """Return `entry`, or the entry that has replaced it."""
        while replacement := self._replacements.get(entry.manifest.id):
            entry = replacement[0]
        return entry

    def mark_used(self, entry: StoredEntry, path: str) -> StoredEntry:
        """Return the current version of `entry`, whose content at `path` cannot be replaced afterwards."""
        with self._lock:
            entry = self.get_current(entry)
            self._uses.update(hash((entry.manifest.id, root)) for root in entry.list_roots(path))
        return entry

    def try_replace(
        self, entry: StoredEntry, result: tuple[StoredEntry, list[Pin]], lazy_paths: Collection[str]
    ) -> bool:
        """Replace `entry` by `result`, if they differ only at `lazy_paths` that have not been used."""
        with self._lock:
            old, new = self.get_current(entry).manifest, result[0].manifest
            if old.id == new.id:
                return True
            used_roots = {root for root in old.objects if hash((old.id, root)) in self._uses}
            if new.id in self._replacements or not _is_compatible(old, new, set(lazy_paths), used_roots):
                return False
            self._replacements[old.id] = result
            self._uses.update(hash((new.id, root)) for root in used_roots)
            return True


def _is_compatible(old: Manifest, new: Manifest, lazy_paths: set[str], used_roots: set[str]) -> bool:
    replaceable_roots = (lazy_paths & old.objects.keys()) - used_roots
    old_names, new_names = ({root: stored.name for root, stored in manifest.objects.items()} for manifest in (old, new))
    changed_roots = {root for root, _ in old_names.items() ^ new_names.items()}
    has_same_layout = old_names.keys() == new_names.keys() and set(old.trees) == set(new.trees)
    has_nested_change = any(old.find_root(path) in changed_roots for path in lazy_paths - old.objects.keys())
    return has_same_layout and changed_roots <= replaceable_roots and not has_nested_change


generations = Generations()
add_shutdown_callback(generations.end_run)
os.register_at_fork(after_in_child=generations.reset_after_fork)
