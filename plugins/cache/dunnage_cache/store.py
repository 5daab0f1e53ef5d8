"""The files of the local cache: a manifest for each entry, and an object for each distinct file or tree.

An entry's manifest is written after its objects. The manifest outlives an object that is evicted.
"""

import errno
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from dunnage.errors import StorageError
from dunnage.storage import current_owner, get_home, is_owner_dead, remove_path
from dunnage_cache.index import Index
from dunnage_cache.manifest import Manifest, StoredObject
from dunnage_cache.pins import create_private_directory, get_pin_table
from dunnage_state import compute_digest
lazy from dunnage_state import is_held, measure_freeable_bytes

_USE_PRECISION_SECONDS = 60  # A hit writes nothing if the entry was used this recently.


class ResultStore:
    """The cache of one home. A manifest's mtime is the last use of its entry."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.root = os.path.realpath(home / "cache")
        self.pins = get_pin_table(f"{self.root}/pins.lock")
        self.index = Index(home / "cache/index.sqlite", self._scan_for_index)
        self._has_removed_orphans = False

    def get_manifest_path(self, key: str) -> str:
        return f"{self.root}/entries/{key[:2]}/{key}.json"

    def get_object_path(self, name: str) -> str:
        return f"{self.root}/objects/{name[:2]}/{name}"

    def read_manifest_file(self, key: str) -> tuple[bytes, float]:
        """Return the content of the manifest of `key`, which is empty if it is missing, and its last use."""
        try:
            descriptor = os.open(self.get_manifest_path(key), os.O_RDONLY)
        except FileNotFoundError, NotADirectoryError:
            return b"", 0
        try:
            status = os.fstat(descriptor)
            return os.read(descriptor, status.st_size), status.st_mtime
        finally:
            os.close(descriptor)

    def read_manifest(self, key: str) -> tuple[Manifest, float] | None:
        """Return the manifest of `key` and the time of its last use, or None if it is missing or damaged."""
        content, used_at = self.read_manifest_file(key)
        return (manifest, used_at) if (manifest := parse_manifest(content, key)) else None

    def mark_used(self, key: str, used_at: float) -> None:
        if time.time() - used_at > _USE_PRECISION_SECONDS:
            with suppress(OSError):  # The order of eviction is no reason to fail a hit.
                os.utime(self.get_manifest_path(key))
                self.index.mark_used(key)

    def write_manifest(self, manifest: Manifest) -> None:
        """Add or replace an entry, and delete the objects that only the replaced entry named."""
        with self.allocate_staging_path() as staged_path:
            Path(staged_path).write_bytes(manifest.to_bytes())
            os.makedirs(os.path.dirname(path := self.get_manifest_path(manifest.key)), exist_ok=True)
            os.replace(staged_path, path)
        for name in self.index.set_references(manifest):
            self.delete_unreferenced_object(name)

    def delete_manifests(self, keys: Iterable[str]) -> None:
        for key in (keys := list(keys)):
            remove_path(self.get_manifest_path(key))
        self.index.remove_references(keys)

    def list_keys(self) -> list[str]:
        return [path.stem for path in Path(self.root).glob("entries/*/*.json")]

    def list_object_names(self) -> list[str]:
        return [
            path.name for path in Path(self.root).glob("objects/[0-9a-f][0-9a-f]/[0-9a-f][0-9a-f][0-9a-f][0-9a-f]*")
        ]

    def has_object(self, name: str) -> bool:
        return os.path.lexists(self.get_object_path(name))

    def verify_object(self, stored: StoredObject) -> bool | None:
        """Return whether the object is intact, or None if it is absent. A large file is read only if it has changed."""
        return verify_path(self.get_object_path(stored.name), stored.digest)

    def add_object(self, stored: StoredObject, staged_path: str) -> bool:
        """Move `staged_path` into the store, and return True, unless the object exists. It must be pinned."""
        if (is_intact := self.verify_object(stored)) is False:
            self.discard_object(stored.name)
        if is_intact:
            return False
        os.makedirs(os.path.dirname(path := self.get_object_path(stored.name)), exist_ok=True)
        try:
            os.rename(staged_path, path)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):  # Another call has just stored the same tree.
                return False
            raise
        return True

    def discard_object(self, name: str) -> None:
        """Delete a damaged object, even if it is pinned."""
        with self.allocate_staging_path() as trash_path:
            self._move_object(name, trash_path)

    def delete_object(
        self, name: str, condition: Callable[[], bool] = lambda: True, *, ignores_caller_pins: bool = False
    ) -> int | None:
        """Delete an object that is not pinned and meets `condition`. Return the bytes freed, or None if it is kept."""
        if not ignores_caller_pins and self.pins.is_pinned(name):
            return None
        with self.allocate_staging_path() as trash_path:
            with self.pins.try_exclude(name, ignores_caller_pins=ignores_caller_pins) as is_excluded:
                if not (is_excluded and condition()) or is_held(self.get_object_path(name)):
                    return None
                self._move_object(name, trash_path)
            return measure_freeable_bytes([trash_path])

    def delete_unreferenced_object(self, name: str) -> int | None:
        return self.delete_object(name, lambda: not self.index.is_referenced(name))

    @contextmanager
    def allocate_staging_path(self) -> Iterator[str]:
        """Yield an unused path on the store's file system, and delete whatever it holds afterwards."""
        if not os.path.isdir(directory := f"{self.root}/staging"):
            create_private_directory(self.root)
            os.makedirs(directory, exist_ok=True)
        if not self._has_removed_orphans:
            self._has_removed_orphans = True
            for orphan in self.list_orphaned_staging_paths():
                remove_path(orphan)
        path = f"{directory}/{current_owner()}-{os.urandom(8).hex()}"
        try:
            yield path
        finally:
            remove_path(path)

    def list_orphaned_staging_paths(self) -> list[str]:
        return [str(path) for path in Path(self.root).glob("staging/*") if is_owner_dead(path.name.rpartition("-")[0])]

    def _move_object(self, name: str, destination: str) -> None:
        """Rename the object, so that a reader finds all of it or nothing. Its row is deleted first."""
        self.index.remove_object(name)
        with suppress(FileNotFoundError):
            os.rename(self.get_object_path(name), destination)

    def _scan_for_index(self) -> Iterator[tuple[Manifest, float, list[StoredObject]]]:
        for manifest, used_at in filter(None, map(self.read_manifest, self.list_keys())):
            yield manifest, used_at, [stored for stored in manifest.objects.values() if self.has_object(stored.name)]


def parse_manifest(content: bytes, key: str) -> Manifest | None:
    """Return the local manifest of `key` in `content`, or None if it is damaged."""
    try:
        manifest = Manifest.from_bytes(content, is_trusted=True)
    except ValueError:
        return None
    return manifest if manifest.key == key else None


def verify_path(path: str, digest: str) -> bool | None:
    """Return whether the file or directory at `path` has `digest`, or None if it does not exist."""
    try:
        return compute_digest(path).digest == digest
    except StorageError:  # The database of digests cannot be used, which says nothing about `path`.
        raise
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
            raise
        if isinstance(error, FileNotFoundError) and error.filename == path and not os.path.islink(path):
            return None  # Another call may have stored it since, which is no damage.
        return False if os.path.lexists(path) else None


def open_store() -> ResultStore:
    """Return the store of the current home."""
    return _open_store(get_home())


_open_store = lru_cache(maxsize=16)(ResultStore)
