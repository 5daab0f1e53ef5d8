"""The SQLite index, which accounts for the objects: their sizes, their last use, and the entries that name them.

No hit depends on it. If it is corrupt or missing, it is rebuilt from the manifests.
"""

import json
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dunnage_cache.manifest import Manifest, StoredObject
from dunnage_state import CorruptDatabaseError, Database

logger = logging.getLogger("dunnage")

# A small object frees little space, and is often an output that a hit must parse. So those are evicted last.
_IS_SMALL = "size < 65536"
_MIGRATIONS = (
    """CREATE TABLE results (key TEXT PRIMARY KEY, created REAL, folder TEXT, manifest TEXT) WITHOUT ROWID;
    CREATE TABLE digests (file TEXT PRIMARY KEY, fingerprint TEXT, digest TEXT) WITHOUT ROWID""",
    # A row with no task is still under its format 1 key. Those digests could miss an edit through a memory map.
    """ALTER TABLE results ADD COLUMN task TEXT;
    ALTER TABLE results ADD COLUMN used REAL;
    UPDATE results SET used = created;
    CREATE INDEX by_task ON results (task);
    DROP TABLE digests""",
    # `results` keeps the entries of formats 1 and 2, until a hit converts each.
    f"""CREATE TABLE objects (name TEXT PRIMARY KEY, size INTEGER, used REAL) WITHOUT ROWID;
    CREATE INDEX by_use ON objects ({_IS_SMALL}, used);
    CREATE TABLE refs (key TEXT, name TEXT, is_temporary INTEGER, PRIMARY KEY (key, name)) WITHOUT ROWID;
    CREATE INDEX by_name ON refs (name, is_temporary);
    CREATE TABLE summary (size INTEGER, is_complete INTEGER);
    INSERT INTO summary VALUES (0, FALSE);
    CREATE TRIGGER on_insert AFTER INSERT ON objects BEGIN UPDATE summary SET size = size + NEW.size; END;
    CREATE TRIGGER on_delete AFTER DELETE ON objects BEGIN UPDATE summary SET size = size - OLD.size; END""",
)
_INSERT_OBJECT = "INSERT INTO objects VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET used = max(used, excluded.used)"
_INSERT_REFERENCE = "REPLACE INTO refs VALUES (?, ?, ?)"
_PAGE_SIZE = 256

type ScanEntries = Callable[[], Iterable[tuple[Manifest, float, Sequence[StoredObject]]]]
"""Yields each entry's manifest, its last use, and those of its objects that exist."""


class Index:
    def __init__(self, path: Path, scan_entries: ScanEntries) -> None:
        self._database = Database(path, _MIGRATIONS)
        self._scan_entries = scan_entries

    def query(self, statement: str, *parameters: object) -> list[Any]:
        return self._run_operation(lambda: self._database.query(statement, *parameters))

    def write_many(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            self._run_operation(lambda: self._database.write_many(statement, rows))

    def add_objects(self, objects: Iterable[StoredObject]) -> None:
        self.write_many(_INSERT_OBJECT, _format_objects(objects, time.time()))

    def set_references(self, manifest: Manifest) -> list[str]:
        """Record the objects that `manifest` names. Return those that only the entry which it replaces named."""
        rows = _format_references(manifest)
        old_names = {name for (name,) in self.query("SELECT name FROM refs WHERE key = ?", manifest.key)}
        self.write_many(_INSERT_REFERENCE, rows)
        dropped_names = list(old_names - {name for _, name, _ in rows})
        self.write_many("DELETE FROM refs WHERE key = ? AND name = ?", [(manifest.key, name) for name in dropped_names])
        return dropped_names

    def remove_references(self, keys: Iterable[str]) -> None:
        self.write_many("DELETE FROM refs WHERE key = ?", [(key,) for key in keys])

    def list_keys(self) -> set[str]:
        return {key for (key,) in self.query("SELECT DISTINCT key FROM refs")}

    def mark_used(self, key: str) -> None:
        self.query("UPDATE objects SET used = ? WHERE name IN (SELECT name FROM refs WHERE key = ?)", time.time(), key)

    def has_object(self, name: str) -> bool:
        return bool(self.query("SELECT 1 FROM objects WHERE name = ?", name))

    def remove_object(self, name: str) -> None:
        self.query("DELETE FROM objects WHERE name = ?", name)

    def remove_missing_objects(self, exists: Callable[[str], bool]) -> None:
        missing_names = [name for (name,) in self.query("SELECT name FROM objects") if not exists(name)]
        self.query("DELETE FROM objects WHERE name IN (SELECT value FROM json_each(?))", json.dumps(missing_names))

    def is_referenced(self, name: str) -> bool:
        return bool(self.query("SELECT 1 FROM refs WHERE name = ? LIMIT 1", name))

    def is_retained_by_other_entry(self, name: str, key: str) -> bool:
        """Return whether an entry other than `key` has the object as an output that is not Temporary."""
        return bool(
            self.query("SELECT 1 FROM refs WHERE name = ? AND is_temporary = 0 AND key != ? LIMIT 1", name, key)
        )

    def get_total_size(self) -> int:
        return int(self.query("SELECT size FROM summary")[0][0])

    def iterate_by_use(self) -> Iterator[tuple[str, int]]:
        """Yield the name and the size of each object, in the order of eviction."""
        query = (
            f"SELECT used, name, size FROM objects WHERE ({_IS_SMALL}) = ? AND (used, name) > (?, ?) "
            f"ORDER BY used, name LIMIT {_PAGE_SIZE}"
        )
        for is_small in (False, True):
            position = (0.0, "")
            while rows := self.query(query, is_small, *position):
                yield from ((name, size) for _, name, size in rows)
                position = rows[-1][:2]

    def synchronize(self) -> None:
        """Add the rows that are missing, as after a process was killed before it wrote them."""
        self._run_operation(self._insert_scanned_rows)

    def _run_operation[T](self, operation: Callable[[], T]) -> T:
        try:
            self._ensure_complete()
            return operation()
        except CorruptDatabaseError:
            logger.warning("the cache's index %s is corrupt, so it is set aside and rebuilt", self._database.path)
            self._database.set_aside()
            self._ensure_complete()
            return operation()

    def _ensure_complete(self) -> None:
        if self._database.query("SELECT is_complete FROM summary") != [(True,)]:
            self._insert_scanned_rows()
            self._database.query("UPDATE summary SET is_complete = TRUE")

    def _insert_scanned_rows(self) -> None:
        object_rows, reference_rows = [], []
        for manifest, used_at, objects in self._scan_entries():
            object_rows += _format_objects(objects, used_at)
            reference_rows += _format_references(manifest)
        self._database.write_many(_INSERT_OBJECT, object_rows)
        self._database.write_many(_INSERT_REFERENCE, reference_rows)


def _format_objects(objects: Iterable[StoredObject], used_at: float) -> list[tuple[str, int, float]]:
    return [(stored.name, stored.size, used_at) for stored in objects]


def _format_references(manifest: Manifest) -> list[tuple[str, str, bool]]:
    temporary_paths = set(manifest.temporary)
    retained_names = {stored.name for path, stored in manifest.objects.items() if path not in temporary_paths}
    return [
        (manifest.key, name, name not in retained_names)
        for name in {stored.name for stored in manifest.objects.values()}
    ]
