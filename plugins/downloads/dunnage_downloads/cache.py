"""A cache of local copies of remote inputs, shared by the task calls of a process."""

import atexit
import hashlib
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from weakref import WeakValueDictionary

from dunnage.hookspecs import Download, DownloadCache, Listing, is_versioned
from dunnage.runtime import shutdown
from dunnage.storage import Scratch, Storage, walk

type CancellationCheck = Callable[[], object]
type _DownloadKey = tuple[Storage, str, bool]  # storage, uri, is_dir

_MAX_IDLE_BYTES = 20 * 2**30
_MAX_IDLE_COUNT = 1000
_CANCELLATION_POLL_SECONDS = 0.1


class SharedDownload(Download):
    """A reference-counted local copy. The constructor downloads the file or directory into `scratch`."""

    def __init__(self, key: _DownloadKey, scratch: Scratch, check_cancelled: CancellationCheck) -> None:
        storage, uri, is_dir = self.key = key
        self.scratch = scratch
        self.path = scratch.allocate_file_path()
        self.reference_count = 1
        self._digests: dict[str, str] = {}
        self._start_time = time.monotonic()
        if is_dir:
            self.listing = storage.download_directory(uri, self.path, check_cancelled=check_cancelled)
        else:
            self.listing = [storage.download(uri, self.path, check_cancelled=check_cancelled)], set()
        self._initial_snapshot = self._take_snapshot()
        self.size = sum(size for size, _ in self._initial_snapshot.values())

    def is_valid_for(self, listing: Listing, call_start_time: float) -> bool:
        """Return whether a call that started at `call_start_time`, and then read `listing`, can use this copy."""
        is_current = listing == self.listing if is_versioned(listing) else self._start_time > call_start_time
        with suppress(OSError):  # A command that runs on the host can modify or delete its inputs.
            return is_current and self._take_snapshot() == self._initial_snapshot
        return False

    def compute_digests(self) -> dict[str, str]:
        if not self._digests:
            self._digests = {key: _hash_file(path) for key, path in self._list_files().items()}
        return self._digests

    def _list_files(self) -> dict[str, str]:
        if not os.path.isdir(self.path):
            return {"": self.path}
        return {key: entry.path for key, entry in walk(self.path) if not entry.is_dir()}

    def _take_snapshot(self) -> dict[str, tuple[int, int]]:
        statuses = {key: os.lstat(path) for key, path in self._list_files().items()}
        return {key: (status.st_size, status.st_mtime_ns) for key, status in statuses.items()}


class SharedDownloadCache(DownloadCache):
    """Retains the latest copy of each input while calls use it, and afterwards within a limit on disk space."""

    def __init__(self) -> None:
        self.reset()
        atexit.register(self.remove_all)
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        """Empty the cache without deleting files. A forked child calls this, since its parent owns the copies."""
        self._lock = threading.Lock()
        self._key_locks: WeakValueDictionary[_DownloadKey, threading.Semaphore] = WeakValueDictionary()
        self._scratches: set[Scratch] = set()
        self._latest: dict[_DownloadKey, SharedDownload] = {}
        self._idle: dict[SharedDownload, None] = {}  # least recently used first

    def acquire(
        self, storage: Storage, uri: str, listing: Listing, call_start_time: float, check_cancelled: CancellationCheck
    ) -> SharedDownload:
        key = storage, uri, bool(listing[1])
        with self._lock_key(key, check_cancelled):
            with self._lock:
                if cached_download := self._latest.pop(key, None):
                    cached_download.reference_count += 1
                    self._idle.pop(cached_download, None)
            if cached_download and not cached_download.is_valid_for(listing, call_start_time):
                self.release(cached_download)
                cached_download = None
            download = cached_download or self._create_download(key, check_cancelled)
            with self._lock:
                self._latest[key] = download
            return download

    def release(self, download: Download) -> None:
        """Decrement the reference count of `download`. At zero, it becomes idle, or is deleted if it is outdated."""
        assert isinstance(download, SharedDownload)
        with self._lock:
            download.reference_count -= 1
            if download.reference_count:
                return
            is_latest = self._latest.get(download.key) is download
            if is_latest:
                self._idle[download] = None
        if is_latest:
            self.trim(min(_MAX_IDLE_BYTES, _get_free_bytes(download.path) // 2))
        else:
            self._remove_scratch(download.scratch)

    def trim(self, max_bytes: int = -1) -> None:
        """Evict the least recently used idle copies until the rest fit in `max_bytes`. By default, evict all."""
        evicted = []
        with self._lock:
            idle_bytes = sum(download.size for download in self._idle)
            while self._idle and (idle_bytes > max_bytes or len(self._idle) > _MAX_IDLE_COUNT):
                oldest = next(iter(self._idle))
                del self._idle[oldest], self._latest[oldest.key]
                idle_bytes -= oldest.size
                evicted.append(oldest)
        for download in evicted:
            self._remove_scratch(download.scratch)

    def remove_all(self) -> None:
        """Delete every copy, including those that are still referenced. This runs at exit."""
        shutdown()  # The core's exit handler runs after this one, and no call may continue without its inputs.
        for scratch in self._scratches.copy():
            self._remove_scratch(scratch)

    def _create_download(self, key: _DownloadKey, check_cancelled: CancellationCheck) -> SharedDownload:
        self._scratches.add(scratch := Scratch())
        try:
            return SharedDownload(key, scratch, check_cancelled)
        except BaseException:
            self._remove_scratch(scratch)
            raise

    def _remove_scratch(self, scratch: Scratch) -> None:
        scratch.__exit__()
        self._scratches.discard(scratch)

    @contextmanager
    def _lock_key(self, key: _DownloadKey, check_cancelled: CancellationCheck) -> Iterator[None]:
        """Serialize the downloads of `key`, so that concurrent calls reuse the first one's copy."""
        with self._lock:
            key_lock = self._key_locks.setdefault(key, threading.Semaphore())
        while not key_lock.acquire(timeout=_CANCELLATION_POLL_SECONDS):
            check_cancelled()
        try:
            yield
        finally:
            key_lock.release()


def _get_free_bytes(path: str) -> int:
    return shutil.disk_usage(path).free if os.path.exists(path) else 0


def _hash_file(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
