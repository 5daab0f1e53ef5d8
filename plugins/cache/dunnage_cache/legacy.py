"""The entries of formats 1 and 2. Each is a directory and a row of the index, until a hit converts it to format 3."""

import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dunnage.hookspecs import LARGE_FILE_BYTES, CachedFiles, ContainerFileSystem, FileMaterializer, Stream
from dunnage.storage import read_file, walk
from dunnage_cache.store import ResultStore
from dunnage_state import get_digest_recorder, measure_freeable_bytes


class LegacyEntry(NamedTuple):
    """A row of the table `results`. A format 1 entry has no `task`."""

    key: str
    created_at: float
    directory_name: str
    manifest_text: str
    task: str | None
    used_at: float

    @property
    def size(self) -> int:
        return sum(max(size, 0) for size in json.loads(self.manifest_text)["sizes"].values())


class LegacyStore:
    def __init__(self, store: ResultStore) -> None:
        self._store = store
        self._root = f"{store.root}/results"

    def get_directory(self, entry: LegacyEntry) -> str:
        return f"{self._root}/{entry.directory_name}"

    def has_entries(self, *, of_format1: bool = False) -> bool:
        return bool(self._store.index.query(f"SELECT 1 FROM results {'WHERE task IS NULL' * of_format1} LIMIT 1"))

    def list_entries(self) -> list[LegacyEntry]:
        """Return all of them, the least recently used first."""
        return [LegacyEntry(*row) for row in self._store.index.query("SELECT * FROM results ORDER BY used")]

    def find_entry(self, keys: Sequence[str], max_age_seconds: float) -> LegacyEntry | None:
        """Return the newest entry that has one of `keys`, unless it has expired."""
        query = "SELECT * FROM results WHERE key IN (SELECT value FROM json_each(?)) ORDER BY created DESC LIMIT 1"
        for entry in map(LegacyEntry._make, self._store.index.query(query, json.dumps(keys))):
            if not max_age_seconds or time.time() - entry.created_at <= max_age_seconds:
                return entry
        return None

    def open_entry(self, entry: LegacyEntry, *, shares_inodes: bool) -> CachedFiles | None:
        """Return the entry's files as a workspace, or None if they are incomplete or changed."""
        directory, manifest = self.get_directory(entry), json.loads(entry.manifest_text)
        names = [
            name for parent, _, name in (path.rpartition("/") for path in manifest["sizes"]) if parent == "outputs"
        ]
        file_system = ContainerFileSystem(directory, manifest["folders"], output_names=names)
        materializer = FileMaterializer(file_system, shares_inodes=shares_inodes)
        sizes, digests = {}, {}
        try:
            for path, item in walk(directory):
                sizes[path] = item.stat().st_size if item.is_file(follow_symlinks=False) else -1
                if sizes[path] >= LARGE_FILE_BYTES:  # It may share its inode with a returned file that was edited.
                    digests[path] = get_digest_recorder(materializer).add_origin(item.path)
            captured = {
                stream: read_file(f"{directory}/{stream.name}", sizes[stream.name])
                for stream in Stream
                if stream.name in sizes
            }
        except FileNotFoundError:
            return None
        is_intact = sizes == manifest["sizes"] and digests == manifest.get("digests", digests)
        return CachedFiles(materializer, captured) if is_intact else None

    def delete_entries(self, entries: Sequence[LegacyEntry]) -> int:
        """Return the bytes freed."""
        rows = [(entry.key, entry.directory_name) for entry in entries]
        self._store.index.write_many("DELETE FROM results WHERE key = ? AND folder = ?", rows)
        return sum(self.delete_directory(self.get_directory(entry)) for entry in entries)

    def delete_directory(self, directory: str) -> int:
        """Rename `directory` before deleting it, so that a reader finds all of it or nothing."""
        with self._store.allocate_staging_path() as trash_path:
            with suppress(FileNotFoundError):
                os.rename(directory, trash_path)
            return measure_freeable_bytes([trash_path])

    def list_orphaned_directories(self) -> list[str]:
        """Return the directories that have no row."""
        names = {name for (name,) in self._store.index.query("SELECT folder FROM results")}
        return [str(path) for path in Path(self._root).glob("*/*") if f"{path.parent.name}/{path.name}" not in names]
