"""The SQLite index of published files, and the lock that guards it."""

import itertools
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from dunnage.storage import ensure_private_directory
from dunnage_state import Database, hold_lock, open_home_database

DIRECTORY = "directory"
"""The digest and the state of every directory. Each of its files has a record of its own."""

_MIGRATIONS = (
    "CREATE TABLE published (location BLOB PRIMARY KEY, main BLOB, digest TEXT, state TEXT) WITHOUT ROWID;"
    "CREATE INDEX by_main ON published (main)",
    # A row of `published` may describe a whole directory. `dunnage_publish.format1` converts it on first use.
    """CREATE TABLE records (
        location BLOB PRIMARY KEY, main BLOB, target BLOB, owner TEXT, version TEXT, digest TEXT, state TEXT,
        previous_state TEXT, fingerprint TEXT, source TEXT, recorded_at_ns INTEGER
    );
    CREATE INDEX records_by_main ON records (main);
    CREATE INDEX records_by_target ON records (target, owner);
    CREATE TABLE claims (
        location BLOB, directory BLOB, process TEXT, holder TEXT, is_published INTEGER,
        label BLOB, call_id TEXT, version TEXT, cache_key TEXT,
        PRIMARY KEY (location, process, holder)
    ) WITHOUT ROWID;
    CREATE TABLE processes (process TEXT PRIMARY KEY) WITHOUT ROWID""",
)
_MAX_QUERY_PARAMETERS = 500
_thread_lock = threading.Lock()


class Record(NamedTuple):
    """One published file, symlink or directory.

    Attributes:
        location: Its URI, or its path with the symlinks above its target resolved.
        main: The location of the file whose sidecar it is, or else its own.
        target: The target that it was published to. That of a shared directory ends in a slash.
        owner: The `CallId.arguments` and the output that it came from.
        version: The `CallId.version` of that call.
        digest: The digest of its content.
        state: What `TargetWriter.inspect` reported after it was written.
        previous_state: While it is being written, the state of what it replaces, or "" if that is nothing. Both states
            count as published, so a kill at any step loses no ownership.
        fingerprint: Its local fingerprint, if every later write changes that.
        source: The cache key, size and mtime of the file that it was copied from.
        recorded_at_ns: When `source` was recorded. A cached file that matches it, and has no later ctime, has `digest`.
    """

    location: str
    main: str
    target: str
    owner: str
    version: str
    digest: str
    state: str
    previous_state: str | None = None
    fingerprint: str = ""
    source: str = ""
    recorded_at_ns: int = 0


def open_index() -> Database:
    return open_home_database("published/index.sqlite", _MIGRATIONS)


def get_lock_path() -> str:
    return f"{ensure_private_directory('published')}/publish.lock"


@contextmanager
def lock_index() -> Iterator[None]:
    """Exclude every other thread and process of this home. The block must not copy, hash or transfer a file."""
    with _thread_lock, hold_lock(get_lock_path()):  # Threads wait on `_thread_lock`, because `hold_lock` polls.
        yield


def select_rows(table: str, column: str, locations: Iterable[str]) -> Iterator[Any]:
    """Yield the rows of `table` whose `column` is one of `locations`."""
    for batch in itertools.batched(map(os.fsencode, locations), _MAX_QUERY_PARAMETERS, strict=False):
        yield from open_index().query(f"SELECT * FROM {table} WHERE {column} IN ({','.join('?' * len(batch))})", *batch)


def load_records(locations: Iterable[str]) -> dict[str, Record]:
    return _decode_records(select_rows("records", "location", locations))


def load_sidecar_records(mains: Iterable[str]) -> dict[str, Record]:
    records = _decode_records(select_rows("records", "main", mains))
    return {location: record for location, record in records.items() if record.main != location}


def load_target_records(target: str, owner: str | None = None) -> dict[str, Record]:
    """Return the records of what was published to `target`: by `owner`, or by any call if that is None."""
    if owner is None:
        return _decode_records(select_rows("records", "target", [target]))
    query = "SELECT * FROM records WHERE target = ? AND owner = ?"
    return _decode_records(open_index().query(query, os.fsencode(target), owner))


def save_records(records: Iterable[Record]) -> None:
    if rows := [(*map(os.fsencode, record[:3]), *record[3:]) for record in records]:
        open_index().write_many(f"REPLACE INTO records VALUES ({','.join('?' * len(Record._fields))})", rows)


def renew_records(records: Iterable[Record]) -> None:
    """Set `recorded_at_ns` to the current time in each of `records` that still has its source."""
    if rows := [(time.time_ns(), os.fsencode(record.location), record.source) for record in records if record.source]:
        open_index().write_many("UPDATE records SET recorded_at_ns = ? WHERE location = ? AND source = ?", rows)


def delete_records(locations: Iterable[str]) -> None:
    if rows := [(os.fsencode(location),) for location in locations]:
        open_index().write_many("DELETE FROM records WHERE location = ?", rows)


def _decode_records(rows: Iterable[Any]) -> dict[str, Record]:
    records = (Record._make((*map(os.fsdecode, row[:3]), *row[3:])) for row in rows)
    return {record.location: record for record in records}


def _reset_after_fork() -> None:
    global _thread_lock
    _thread_lock = threading.Lock()


os.register_at_fork(after_in_child=_reset_after_fork)
