"""Task inputs whose location is a remote URI."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Self

from dunnage._staging.inputs.sources import Source
from dunnage._system.threads import map_concurrently
from dunnage.errors import InputError, StorageError
from dunnage.plugins import Plugins
from dunnage.storage._locations import is_remote
from dunnage.storage._store import Entry
from dunnage.storage._transfers import CancellationCheck, Storage

Listing = tuple[list[Entry], set[str]]
"""The files and directories of a remote input. A single file has no directories."""

_MAX_CONCURRENT_REQUESTS = 16
_download_caches: dict[str, DownloadCache] = {}


class Download(ABC):
    """A local copy at `path`, of the versions in `listing`."""

    path: str
    listing: Listing

    @abstractmethod
    def compute_digests(self) -> dict[str, str]:
        """Return the SHA-256 of each file, by relative path."""


class DownloadCache(ABC):
    """Makes local copies of remote inputs. One instance serves all the threads of a process."""

    @abstractmethod
    def acquire(
        self, storage: Storage, uri: str, listing: Listing, call_start_time: float, check_cancelled: CancellationCheck
    ) -> Download:
        """Return a cached copy that matches `listing`, or else download one. The caller must `release` it."""

    @abstractmethod
    def release(self, download: Download) -> None:
        """Allow `download` to be evicted, once no other call uses it."""

    @abstractmethod
    def trim(self) -> None:
        """Evict every copy that no call uses."""


class RemoteInputs:
    """A context manager for the remote inputs of one task call. Its methods skip local sources.

    Each input is listed once, and its download fails unless it has that version. So the cache key and every attempt see
    the same content. `check_cancelled` is called during transfers, and raises to cancel them.
    """

    def __init__(self, storage: Storage, check_cancelled: CancellationCheck = lambda: None) -> None:
        self._storage = storage
        self._check_cancelled = check_cancelled
        self._start_time = time.monotonic()
        self.listings: dict[str, Listing] = {}
        self._downloads: dict[str, Download] = {}

    def get_listings(self, sources: Sequence[Source]) -> dict[str, Listing]:
        """Return the listing of each source, by URI. A backend that downloads them itself must use these versions."""
        return _map_remote_sources(sources, self._get_listing)

    def download(self, sources: Sequence[Source]) -> dict[str, str]:
        """Return the path of a local copy of each source, by URI. Other calls may share it, so do not modify it."""
        return _map_remote_sources(sources, lambda source: self._acquire_download(source).path)

    def get_versions(self, sources: Sequence[Source]) -> dict[str, object]:
        """Return JSON data that identifies the content of each source, by URI. After `download`, that of its copy."""
        return _map_remote_sources(sources, self._get_version)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the downloads, so that they may be evicted."""
        while self._downloads:
            _get_download_cache().release(self._downloads.popitem()[1])

    def _get_listing(self, source: Source) -> Listing:
        uri, storage = source.location, self._storage
        if uri not in self.listings:
            self.listings[uri] = storage.list_contents(uri) if source.is_dir else ([storage.require_file(uri)], set())
        return self.listings[uri]

    def _acquire_download(self, source: Source) -> Download:
        uri = source.location
        if uri not in self._downloads:
            listing = self._get_listing(source)
            download = _get_download_cache().acquire(
                self._storage, uri, listing, self._start_time, self._check_cancelled
            )
            self._downloads[uri] = download
            if is_versioned(listing) and download.listing != listing:
                del self.listings[uri]  # List it again, since a server may give other ETags for HEAD and GET.
                if self._get_listing(source) != listing:
                    raise StorageError("it was modified after the call was made. Pass each call its own copy.")
            self.listings[uri] = download.listing
        return self._downloads[uri]

    def _get_version(self, source: Source) -> object:
        files, directories = listing = self._get_listing(source)
        if not is_versioned(listing):
            download = self._acquire_download(source)
            files, directories = download.listing
            if not is_versioned(download.listing):
                return [download.compute_digests(), sorted(directories)]
        # A version may be only a timestamp or a counter, which identifies content only together with its URI.
        return [source.location, files, sorted(directories)] if source.is_dir else [source.location, files[0]]


def is_versioned(listing: Listing) -> bool:
    """Return whether every file in `listing` has a version, so that the versions identify the content."""
    return all(entry.version for entry in listing[0])


def trim_downloads() -> None:
    for cache in _download_caches.copy().values():
        cache.trim()


def _get_download_cache() -> DownloadCache:
    if not _download_caches:
        cls = Plugins.default().load_default("dunnage_download_caches", "a remote input", "dunnage-downloads")
        _download_caches.setdefault("default", cls())  # This is atomic, and calls may race.
    return _download_caches["default"]


def _map_remote_sources[T](sources: Sequence[Source], function: Callable[[Source], T]) -> dict[str, T]:
    def process_source(source: Source) -> T:
        try:
            return function(source)
        except StorageError as error:
            raise InputError(f"input {source.target}: {error}") from error

    remote_sources = {source.location: source for source in sources if is_remote(source.location)}
    results = map_concurrently(process_source, list(remote_sources.values()), _MAX_CONCURRENT_REQUESTS)
    return dict(zip(remote_sources, results, strict=True))
