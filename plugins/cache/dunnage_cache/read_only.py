"""Lookups that add, delete and renew no entry. Content that a converter reads may still be fetched into the store."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

from dunnage.errors import DunnageError
from dunnage.hookspecs import CachedFiles, ContainerEntry, FileMaterializer, ResultCache, Stream
from dunnage.storage import LazyContent, get_home
from dunnage_cache.entry import StoredEntry
from dunnage_cache.lazy import LazyFile
from dunnage_cache.manifest import Manifest
from dunnage_cache.session import LocalCacheSession, LocalResultCache
from dunnage_cache.store import ResultStore

__all__ = ["ReadOnlyCache", "ReadOnlySession", "needs_regeneration"]


class _ReadOnlyStore(ResultStore):
    def mark_used(self, key: str, used_at: float) -> None:
        return

    def write_manifest(self, manifest: Manifest) -> None:
        return

    def delete_manifests(self, keys: Iterable[str]) -> None:
        return

    def discard_object(self, name: str) -> None:
        return

    def delete_object(
        self, name: str, condition: Callable[[], bool] = lambda: True, *, ignores_caller_pins: bool = False
    ) -> int | None:
        return None


_open_store = lru_cache(maxsize=16)(_ReadOnlyStore)


class ReadOnlySession(LocalCacheSession):
    """A session that finds what a real one would.

    Attributes:
        has_absent_content: Whether the entry that it found lacks the content of an output in the local store.
    """

    has_absent_content = False

    def has_content(self, source: ContainerEntry) -> bool:
        """Return whether a file of the entry that it found can be read, without fetching it."""
        if self._entry is None or self._materializer is None or os.path.lexists(source.local_path):
            return True
        return _is_obtainable(self._entry, self._materializer.file_system.to_workspace_path(source.path))

    def defer_file(self, source: FileMaterializer, *args: Any, **kwargs: Any) -> LazyContent | None:
        """Defer no file of an entry in an older format, since that would require its conversion."""
        is_legacy = source is not self._materializer
        return None if is_legacy else super().defer_file(source, *args, **kwargs)

    def store(
        self, materializer: FileMaterializer, captured: Mapping[Stream, bytes | bytearray], outputs: Mapping[str, Any]
    ) -> None:
        raise DunnageError("a read-only cache session cannot store a result")

    def _open_store(self) -> ResultStore:
        return _open_store(get_home())

    def _verify_objects(self, manifest: Manifest) -> list[str] | None:
        absent_roots = super()._verify_objects(manifest)
        self.has_absent_content = bool(absent_roots)
        return absent_roots

    def _load_legacy_entry(self) -> CachedFiles | None:
        if (files := super()._load_legacy_entry()) is None:
            return None
        # Without `is_cached`, a materializer may move the files out of the entry.
        return CachedFiles(FileMaterializer(files.materializer.file_system, is_cached=True), files.captured)


class ReadOnlyCache(LocalResultCache):
    """The cache of one task, with read-only sessions."""

    @classmethod
    def from_cache(cls, cache: ResultCache) -> ReadOnlyCache | None:
        """Return the read-only equivalent of `cache`, or None if that is another plugin's."""
        return cls() if type(cache) is LocalResultCache else None

    def _get_session_class(self) -> type[LocalCacheSession]:
        return ReadOnlySession


def needs_regeneration(content: LazyContent) -> bool:
    """Return whether neither the local nor the secondary cache has `content`, so that its producer must run again."""
    return (
        isinstance(content, LazyFile) and content.entry is not None and not _is_obtainable(content.entry, content.path)
    )


def _is_obtainable(entry: StoredEntry, path: str) -> bool:
    objects = entry.manifest.objects
    absent_roots = [root for root in entry.list_roots(path) if not entry.store.has_object(objects[root].name)]
    if not absent_roots:
        return True
    shared = entry.secondary.load_manifest(entry.manifest.key) if entry.secondary else None
    return shared is not None and all(
        root not in shared.temporary and shared.objects.get(root) == objects[root] for root in absent_roots
    )
