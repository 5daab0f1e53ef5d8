"""Delete entries on request, and whatever no entry names."""

import math
import time
from collections.abc import Mapping
from typing import NamedTuple

from dunnage.runtime import PruneResult
from dunnage.storage import remove_path
from dunnage_cache.legacy import LegacyEntry, LegacyStore
from dunnage_cache.store import ResultStore
from dunnage_state import clear_digests, measure_freeable_bytes


class _Entry(NamedTuple):
    key: str
    task: str | None
    used_at: float
    sizes: Mapping[str, int]  # of the objects that exist, by name
    legacy: LegacyEntry | None = None


def prune_store(
    store: ResultStore, max_idle_seconds: float | None, max_size: int | None, task: str | None, dry_run: bool
) -> PruneResult:
    """Delete entries. Concurrent calls only miss, and the files that calls have returned remain usable."""
    legacy_store, orphaned_paths = LegacyStore(store), store.list_orphaned_staging_paths()
    byte_count = measure_freeable_bytes(orphaned_paths)
    indexed_keys, keys = store.index.list_keys(), store.list_keys()  # A manifest is written before its rows.
    entries = [_read_entry(store, key) for key in keys]
    invalid_keys = indexed_keys.union(keys) - {entry.key for entry in entries if entry}
    candidates = [entry for entry in entries if entry] + [
        _Entry(entry.key, entry.task, entry.used_at, {entry.key: entry.size}, entry)
        for entry in legacy_store.list_entries()
    ]
    selected = _select_entries(
        [entry for entry in candidates if task in (None, entry.task)], max_idle_seconds, max_size
    )
    selected_keys = {entry.key for entry in selected}
    retained_names = {name for entry in candidates if entry.key not in selected_keys for name in entry.sizes}
    names = [name for name in store.list_object_names() if name not in retained_names]
    legacy_entries = [entry.legacy for entry in selected if entry.legacy]
    directories = legacy_store.list_orphaned_directories()
    if dry_run:
        paths = [store.get_object_path(name) for name in names if not _is_pinned(store, name)]
        paths += [*directories, *map(legacy_store.get_directory, legacy_entries)]
        return PruneResult(len(selected), byte_count + measure_freeable_bytes(paths))

    for path in orphaned_paths:
        remove_path(path)
    store.delete_manifests(invalid_keys | selected_keys)
    if {entry.key for entry in entries if entry and entry.sizes} - indexed_keys - selected_keys:
        store.index.synchronize()
    byte_count += sum(store.delete_unreferenced_object(name) or 0 for name in names)
    byte_count += legacy_store.delete_entries(legacy_entries) + sum(map(legacy_store.delete_directory, directories))
    if (max_idle_seconds, max_size, task) == (None, None, None):
        clear_digests()
        store.index.remove_missing_objects(store.has_object)
    return PruneResult(len(selected), byte_count)


def _read_entry(store: ResultStore, key: str) -> _Entry | None:
    if (found := store.read_manifest(key)) is None:
        return None
    manifest, used_at = found
    sizes = {stored.name: stored.size for stored in manifest.objects.values() if store.has_object(stored.name)}
    return _Entry(key, manifest.task, used_at, sizes)


def _select_entries(entries: list[_Entry], max_idle_seconds: float | None, max_size: int | None) -> list[_Entry]:
    if max_idle_seconds is None and max_size is None:
        return entries
    oldest_use = -math.inf if max_idle_seconds is None else time.time() - max_idle_seconds
    selected, total_size = [], 0
    counted_names: set[str] = set()
    for entry in sorted(entries, key=lambda entry: entry.used_at, reverse=True):
        total_size += sum(size for name, size in entry.sizes.items() if name not in counted_names)
        counted_names.update(entry.sizes)
        if entry.used_at <= oldest_use or (max_size is not None and total_size > max_size):
            selected.append(entry)
    return selected


def _is_pinned(store: ResultStore, name: str) -> bool:
    with store.pins.try_exclude(name) as is_excluded:
        return not is_excluded
