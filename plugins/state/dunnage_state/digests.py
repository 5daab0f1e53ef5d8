"""Content digests of local files and directories. The digest of a large file is cached until the file changes."""

import hashlib
import os
import stat
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from dunnage.storage import get_fingerprint, read_file, stat_entry, walk
from dunnage_state.database import CorruptDatabaseError, open_home_database
from dunnage_state.fingerprints import get_seconds_until_stable, get_stable_fingerprint, is_in_memory, refresh_status

_MIN_CACHED_BYTES = 32 * 1024  # Hashing a smaller file is as fast as a database lookup.
_MIN_BYTES_TO_AWAIT_STABILITY = 64 * 1024 * 1024
_SCHEMA = ("CREATE TABLE digests (file TEXT PRIMARY KEY, fingerprint TEXT, digest TEXT, version TEXT) WITHOUT ROWID",)


class ContentDigest(NamedTuple):
    """Identifies the content of a file or directory.

    Attributes:
        digest: Equal for equal content. It covers the entry names in a directory, and which files are executable.
        version: Changes with every write, even if the bytes stay the same.
    """

    digest: str
    version: str


def compute_digest(path: str, *, follow_links: bool = False) -> ContentDigest:
    """Return the digest of the file or directory at `path`."""
    status = os.stat(path)
    if not stat.S_ISDIR(status.st_mode):
        return _compute_entry_digest(path, status)
    digests, version_hash = [], hashlib.sha256(get_fingerprint(status).encode())
    for relative_path, entry in sorted(walk(path, follow_links=follow_links), key=lambda pair: pair[0]):
        digest, version = _compute_entry_digest(entry.path, stat_entry(entry, follow_links=follow_links))
        digests.append((relative_path, digest))
        version_hash.update(version.encode())
    return ContentDigest(combine_digests(digests), version_hash.hexdigest())


def combine_digests(digests: Iterable[tuple[str, str]]) -> str:
    """Return the digest of a directory, from the relative path and the `format_digest` of each descendant."""
    content_hash = hashlib.sha256()
    for relative_path, digest in sorted(digests):
        content_hash.update(os.fsencode(f"{relative_path}\0{digest}\0"))
    return f"folder {content_hash.hexdigest()}"


def format_digest(mode: int, content: str = "") -> str:
    """Return the digest of a directory entry. `content` is a regular file's SHA-256, or a symlink's target."""
    if stat.S_ISREG(mode):
        return f"{'program' if mode & 0o111 else 'file'} {content}"
    return f"link {content}" if stat.S_ISLNK(mode) else f"kind {stat.S_IFMT(mode)}"


def compute_file_digest(path: str, status: os.stat_result) -> ContentDigest:
    """Return the digest of a regular file's bytes, regardless of its mode."""
    status = refresh_status(path, status)
    fingerprint = get_fingerprint(status)
    if status.st_size < _MIN_CACHED_BYTES:
        return hash_file(path, status)
    query = "SELECT digest, version FROM digests WHERE file = ? AND fingerprint = ?"
    for row in _query_database(query, _format_file_id(status), fingerprint):
        return ContentDigest(*row)
    if status.st_size >= _MIN_BYTES_TO_AWAIT_STABILITY:
        time.sleep(min(get_seconds_until_stable(status), 2))
    is_stable = get_stable_fingerprint(path) == fingerprint
    content = hash_file(path, status)
    if is_stable and get_fingerprint(os.stat(path)) == fingerprint:
        store_digest(status, content)
    return content


def hash_file(path: str, status: os.stat_result) -> ContentDigest:
    """Hash the file at `path`, bypassing the digest cache."""
    if status.st_size < _MIN_CACHED_BYTES:
        return ContentDigest(hashlib.sha256(read_file(path, status.st_size)).hexdigest(), get_fingerprint(status))
    with open(path, "rb", buffering=0) as file:
        return ContentDigest(hashlib.file_digest(file, "sha256").hexdigest(), get_fingerprint(status))


def store_digest(status: os.stat_result, content: ContentDigest) -> None:
    """Cache `content` under the inode of `status`. Precondition: any later write changes the fingerprint."""
    if status.st_size >= _MIN_CACHED_BYTES and not is_in_memory(status):
        statement = "REPLACE INTO digests VALUES (?, ?, ?, ?)"
        _query_database(statement, _format_file_id(status), get_fingerprint(status), *content)


def clear_digests() -> None:
    """Delete every cached digest."""
    _query_database("DELETE FROM digests")


def _compute_entry_digest(path: str, status: os.stat_result) -> ContentDigest:
    if stat.S_ISREG(status.st_mode):
        digest, version = compute_file_digest(path, status)
        return ContentDigest(format_digest(status.st_mode, digest), version)
    target = os.readlink(path) if stat.S_ISLNK(status.st_mode) else ""
    return ContentDigest(format_digest(status.st_mode, target), get_fingerprint(status))


def _format_file_id(status: os.stat_result) -> str:
    return f"{status.st_dev}:{status.st_ino}"


def _query_database(statement: str, *parameters: object) -> list[Any]:
    database = open_home_database("cache/digests.sqlite", _SCHEMA)
    try:
        return database.query(statement, *parameters)
    except CorruptDatabaseError:  # Every digest can be computed again.
        database.set_aside()
        return database.query(statement, *parameters)
