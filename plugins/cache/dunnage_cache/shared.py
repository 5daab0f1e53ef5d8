"""The cache that DUNNAGE_SHARED_CACHE names, which users and machines share with no database and no lock.

    v3/entries/<key[:2]>/<key>.json     a manifest, which is written after its files
    v3/files/<digest[:2]>/<digest>      a file's content, by SHA-256

Each object is replaced atomically, and any of them may be deleted or damaged at any time, which causes a miss.
"""

import logging
import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from dunnage.storage import Scratch, transfer_all
from dunnage_cache.manifest import FileRecord, Manifest
from dunnage_cache.secondary import SecondaryCache
from dunnage_cache.shared_locations import OversizedObjectError, SharedLocation

_ENTRIES, _FILES = "v3/entries", "v3/files"
_MAX_MANIFEST_BYTES = 64 * 1024 * 1024
_MAX_PATH_BYTES = 3072
_MAX_NAME_BYTES = 255
_MAX_CLOCK_SKEW_SECONDS = 3600
_UPLOAD_THREAD_COUNT = 16
_SLOW_FAILURE_SECONDS = 1
_SUSPENSION_SECONDS = 300

logger = logging.getLogger("dunnage")


class _InvalidManifestError(Exception):
    """A manifest is damaged, or does not describe the call that its name stands for."""


class _CircuitBreaker:
    """Converts failures to one warning. After a slow failure, it suspends requests, so that not every call waits."""

    def __init__(self, warning: str) -> None:
        self._warning = warning
        self._log_level = logging.WARNING
        self._resume_time = -math.inf

    @property
    def is_suspended(self) -> bool:
        return time.monotonic() < self._resume_time

    @contextmanager
    def suppress_errors(self) -> Iterator[None]:
        start_time = time.monotonic()
        try:
            yield
        except Exception as error:
            if time.monotonic() - start_time >= _SLOW_FAILURE_SECONDS:
                self._resume_time = time.monotonic() + _SUSPENSION_SECONDS
            log_level, self._log_level = self._log_level, logging.INFO
            logger.log(log_level, "%s: %s", self._warning, str(error) or type(error).__name__)


class SharedCache(SecondaryCache):
    def __init__(self, location: SharedLocation, *, is_writable: bool) -> None:
        self._location = location
        self._is_writable = is_writable
        self._is_location_checked = False
        self._fetched_digests: set[str] = set()
        self._reported_names: set[str] = set()
        self._description = f"the shared cache {location.description} (DUNNAGE_SHARED_CACHE)"
        self._read_breaker = _CircuitBreaker(f"calls may run again, because {self._description} cannot be read")
        self._write_breaker = _CircuitBreaker(f"results are not shared, because {self._description} cannot be written")

    def load_manifest(self, key: str) -> Manifest | None:
        if self._read_breaker.is_suspended:
            return None
        with self._read_breaker.suppress_errors(), Scratch() as scratch:
            try:
                if self._location.download(_get_entry_name(key), path := scratch.allocate_path(), _MAX_MANIFEST_BYTES):
                    self._is_location_checked = True
                    return _parse_manifest(Path(path).read_bytes(), key)
            except (OversizedObjectError, _InvalidManifestError) as error:
                self._report_invalid_object(_get_entry_name(key), error)
            else:
                self._check_location()
        return None

    def fetch_file(self, record: FileRecord, destination: str) -> bool:
        if not record.size:
            Path(destination).touch(0o600)
            return True
        if self._read_breaker.is_suspended:
            return False
        self._fetched_digests.add(record.digest)
        with self._read_breaker.suppress_errors():
            try:
                return self._location.download(_get_file_name(record.digest), destination, record.size)
            except OversizedObjectError as error:
                self._report_invalid_object(_get_file_name(record.digest), error)
        return False

    def save(self, manifest: Manifest, paths: Mapping[str, str]) -> None:
        if not self._is_writable or self._write_breaker.is_suspended or self._read_breaker.is_suspended:
            return
        if len(content := manifest.to_bytes()) > _MAX_MANIFEST_BYTES:
            logger.warning("the result of task %r has too many files for %s", manifest.task, self._description)
            return
        temporary_roots = set(manifest.temporary)
        digests = {
            record.digest for path, record in manifest.files.items() if manifest.find_root(path) not in temporary_roots
        }
        with self._write_breaker.suppress_errors(), Scratch() as scratch:
            transfer_all(
                lambda digest, on_progress: self._upload_file(digest, paths[digest]),
                list(digests),
                lambda byte_count: None,
                _UPLOAD_THREAD_COUNT,
            )
            Path(path := scratch.allocate_path()).write_bytes(content)
            self._location.upload(path, _get_entry_name(manifest.key))

    def _upload_file(self, digest: str, path: str) -> None:
        """Skip content that is present, unless this process fetched it: the call may have run because it is damaged."""
        name, size = _get_file_name(digest), os.path.getsize(path)
        if size and (digest in self._fetched_digests or self._location.get_size(name) != size):
            self._location.upload(path, name)
            self._fetched_digests.discard(digest)

    def _report_invalid_object(self, name: str, error: Exception) -> None:
        if name not in self._reported_names:
            self._reported_names.add(name)
            logger.warning("ignoring %s in %s: %s", name, self._description, error)

    def _check_location(self) -> None:
        """At the first miss, distinguish a mistyped location from a missing entry."""
        if self._is_location_checked:
            return
        self._is_location_checked = True
        if not self._location.has_objects(_ENTRIES) and not self._is_writable:
            logger.warning(
                "%s has no entries. Check its name, or set DUNNAGE_SHARED_CACHE_MODE=read-write to fill it.",
                self._description,
            )


def _parse_manifest(content: bytes, key: str) -> Manifest:
    try:
        manifest = Manifest.from_bytes(content)
        _check_limits(manifest)
    except (ValueError, OverflowError) as error:
        raise _InvalidManifestError(str(error)) from error
    if manifest.key != key:
        raise _InvalidManifestError(f"it has the key {manifest.key}")
    return manifest


def _check_limits(manifest: Manifest) -> None:
    """Raise ValueError if a well-formed manifest has a value that the file system or the index would reject."""
    if not all(isinstance(paths, list | tuple) for paths in (manifest.directories, manifest.trees, manifest.temporary)):
        raise ValueError("directories, trees and temporary must be lists")
    for path in map(os.fsencode, [*manifest.files, *manifest.directories, *manifest.symlinks]):
        if len(path) > _MAX_PATH_BYTES or len(os.path.basename(path)) > _MAX_NAME_BYTES:
            raise ValueError(f"a path is longer than {_MAX_PATH_BYTES} bytes, or a name than {_MAX_NAME_BYTES}")
    if sum(record.size for record in manifest.files.values()) >= 2**63:
        raise ValueError("the total size of its files is not below 2**63 bytes")
    if manifest.created_at > time.time() + _MAX_CLOCK_SKEW_SECONDS:  # It would outlast any `max_age`.
        raise ValueError("created_at is in the future")
    manifest.task.encode()  # This raises for a lone surrogate.


def _get_entry_name(key: str) -> str:
    return f"{_ENTRIES}/{key[:2]}/{key}.json"


def _get_file_name(digest: str) -> str:
    return f"{_FILES}/{digest[:2]}/{digest}"
