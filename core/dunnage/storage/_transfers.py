"""Transfer files and directories to and from any store."""

import builtins
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import NamedTuple

from dunnage._system.scratch import Scratch
from dunnage._system.threads import map_concurrently
from dunnage.errors import StorageError
from dunnage.plugins import Plugins
from dunnage.storage._locations import (
    get_base_name,
    get_scheme,
    is_remote,
    join_location,
    redact_credentials,
    to_local_path,
)
from dunnage.storage._store import Entry, ProgressCallback, Store, wrap_storage_errors
lazy from dunnage._system.progress import Progress
lazy from dunnage.storage._atomic import write_directory_atomically, write_file_atomically
lazy from dunnage.storage._listings import DIRECTORY_MARKER, split_listing, walk_tree

CancellationCheck = Callable[[], object]
"""A function that is called during a transfer, and raises to cancel it."""

_TRANSFER_THREAD_COUNT = 16


class _Upload(NamedTuple):
    path: str
    uri: str
    size: int | None  # None for an empty directory


class Storage:
    """Reads and writes files and directories in any store. A local path is accepted wherever a URI is.

    It looks up the store for each URI scheme in `plugins`. Every failure raises StorageError.
    """

    def __init__(self, plugins: Plugins) -> None:
        self._plugins = plugins
        self._stores: dict[str, Store] = {}

    @staticmethod
    def default() -> Storage:
        """Return the storage of the default plugins, which tasks and files use unless they are bound to another."""
        return _get_shared_storage(Plugins.default())

    def __reduce__(self) -> tuple[Callable[[], Storage], tuple[()]]:
        """Unpickle as the default storage of the receiving process, because connections cannot be pickled."""
        return Storage.default, ()

    def __deepcopy__(self, memo: object) -> Storage:
        return self

    def get_store(self, uri: str) -> Store:
        """Return the store for the scheme of `uri`."""
        scheme = get_scheme(uri)
        if scheme not in self._stores:
            factory = self._plugins.load_by_name("dunnage_stores", scheme)
            if factory is None:
                raise StorageError(
                    f"cannot access {redact_credentials(uri)}: no installed plugin supports {scheme}://, only "
                    f"{', '.join(self._plugins.list_names('dunnage_stores'))}. "
                    "s3, gs and az require the package dunnage-objectstore, and http and https require dunnage-http."
                    f"{self._plugins.format_load_errors()}"
                )
            with wrap_storage_errors("access", uri):
                self._stores.setdefault(scheme, factory())
        return self._stores[scheme]

    def check_writable(self, uri: str) -> None:
        """Raise StorageError if the store of `uri` is unknown or read-only. This makes no request."""
        if self.get_store(uri).read_only:
            raise StorageError(f"cannot write to {redact_credentials(uri)}: {get_scheme(uri)}:// is read-only")

    def stat(self, uri: str) -> Entry | None:
        """Return the entry of the object at `uri`, or None if it is missing or is a directory."""
        with wrap_storage_errors("read", uri):
            entry = self.get_store(uri).stat(uri)
        # An empty object may be a directory marker. Credentials that cannot list could not read the directory anyway.
        with suppress(StorageError):
            if entry and not entry.size and self.is_directory(uri):
                return None
        return entry

    def require_file(self, uri: str) -> Entry:
        """Return the result of `stat`, but raise StorageError if `uri` is missing or is a directory."""
        if entry := self.stat(uri):
            return entry
        reason = "is a directory, not a file" if self.is_directory(uri) else "does not exist"
        raise StorageError(f"{redact_credentials(uri)} {reason}")

    def is_directory(self, uri: str) -> bool:
        """Return whether a directory exists at `uri`."""
        with wrap_storage_errors("list", uri):
            return any(True for _ in self.get_store(uri).list(uri))

    def list(self, uri: str) -> builtins.list[Entry]:
        """Return the files at any depth under `uri`, sorted by relative key. A missing directory is an error."""
        return self.list_contents(uri)[0]

    def list_contents(self, uri: str) -> tuple[builtins.list[Entry], set[str]]:
        """Return the result of `list` and the relative keys of all directories, even empty ones. `uri` itself is ""."""
        store = self.get_store(uri)
        with wrap_storage_errors("list", uri):
            if not store.has_folders:
                raise ValueError(f"{get_scheme(uri)}:// does not support directories. Pass each file separately.")
            entries = list(store.list(uri))
        if not entries:
            reason = "is a file, not a directory" if self.stat(uri) else "does not exist"
            raise StorageError(f"{redact_credentials(uri)} {reason}")
        return split_listing(entries, uri)

    def download(
        self, uri: str, path: str | os.PathLike[str], *, check_cancelled: CancellationCheck = lambda: None
    ) -> Entry:
        """Atomically copy the object at `uri` to the local file `path`. Return the entry of the downloaded version."""
        entry = self.require_file(uri)
        with (
            wrap_storage_errors("download", uri),
            write_file_atomically(to_local_path(os.fspath(path))) as temporary_path,
            self._track_progress(f"Downloading {entry.key}", entry.size, check_cancelled) as on_progress,
        ):
            return self._download_object(entry, uri, temporary_path, on_progress)

    def download_directory(
        self, uri: str, path: str | os.PathLike[str], *, check_cancelled: CancellationCheck = lambda: None
    ) -> tuple[builtins.list[Entry], set[str]]:
        """Copy the contents of `uri` into the local directory `path`, where no file appears until all are downloaded.

        Return the downloaded versions, in the format of `list_contents`.
        """
        files, directories = self.list_contents(uri)
        total_bytes = sum(entry.size for entry in files)

        def download_file(index: int, on_progress: ProgressCallback) -> None:
            entry = files[index]
            file_uri = join_location(uri, entry.key)
            files[index] = self._download_object(entry, file_uri, f"{temporary_path}/{entry.key}", on_progress)

        with (
            wrap_storage_errors("download", uri),
            write_directory_atomically(to_local_path(os.fspath(path))) as temporary_path,
            self._track_progress(f"Downloading {get_base_name(uri)}", total_bytes, check_cancelled) as on_progress,
        ):
            for directory in directories:
                os.makedirs(f"{temporary_path}/{directory}", exist_ok=True)
            transfer_all(download_file, range(len(files)), on_progress, _TRANSFER_THREAD_COUNT)
        return files, directories

    def upload(self, pairs: Iterable[tuple[str | os.PathLike[str], str]]) -> None:
        """Upload each `(path, uri)` of `pairs`, concurrently. A directory is uploaded recursively.

        Each object appears atomically. For a directory that may be read during the upload, use `upload_directory`.
        """
        self._run_uploads([upload for path, uri in pairs for upload in self._plan_uploads(path, uri)])

    def upload_directory(self, path: str | os.PathLike[str], uri: str) -> None:
        """Copy the contents of the local directory `path` into `uri`, which cannot be read until all are uploaded."""
        if not os.path.isdir(source := to_local_path(os.fspath(path))):
            raise StorageError(f"cannot upload {source}: it is not a directory")
        if not is_remote(uri):  # Any program may read a local directory, and would ignore a marker.
            self.download_directory(source, uri)
            return
        uploads = self._plan_uploads(source, uri)
        if len(uploads) == 1:
            self._run_uploads(uploads)
            return
        self._write_marker(uri, b"This folder is being uploaded, or its upload was interrupted.\n")
        self._run_uploads(uploads)
        try:
            self.get_store(uri).delete(join_location(uri, DIRECTORY_MARKER))
        except Exception:  # Credentials often permit writing but not deleting.
            self._write_marker(uri, b"")

    def read_range(self, uri: str, start: int, end: int) -> bytes | None:
        """Return the object's bytes from `start` up to `end`, or None if its store transfers only whole objects."""
        with wrap_storage_errors("read", uri):
            return self.get_store(uri).read_range(uri, start, end)

    def sign(self, uri: str, method: str, expiry_seconds: float) -> str | None:
        """Return a presigned URL for the HTTP `method`, or None if the store does not support them."""
        with wrap_storage_errors("sign", uri):
            return self.get_store(uri).sign(uri, method, expiry_seconds)

    def _download_object(self, entry: Entry, uri: str, path: str, on_progress: ProgressCallback) -> Entry:
        store = self.get_store(uri)
        with wrap_storage_errors("download", uri):
            version = store.download(uri, path, on_progress)
            if version is None:
                # If the object changed during the download, the downloaded version is unknown.
                current_entry = store.stat(uri)
                version = entry.version if current_entry and current_entry.version == entry.version else ""
            if version.strip('"') != entry.version.strip('"'):  # A service may quote it in only some responses.
                return entry._replace(version=version)
            if version and (size := os.path.getsize(path)) < entry.size:
                raise OSError(f"the store sent only {size:,} of {entry.size:,} bytes")
        return entry

    def _plan_uploads(self, location: str | os.PathLike[str], uri: str) -> builtins.list[_Upload]:
        source = to_local_path(os.fspath(location))
        self.check_writable(uri)
        with wrap_storage_errors("upload", source):
            if os.path.isdir(source):
                return [
                    _Upload(
                        path, join_location(uri, key.rstrip("/")), None if key.endswith("/") else os.path.getsize(path)
                    )
                    for key, path in walk_tree(source)
                ]
            size = os.path.getsize(source)
            if not os.path.isfile(source):
                raise ValueError("it is a pipe, socket or device")
            return [_Upload(source, uri, size)]

    def _run_uploads(self, uploads: builtins.list[_Upload]) -> None:
        with self._track_progress("Uploading", sum(upload.size or 0 for upload in uploads)) as on_progress:
            transfer_all(self._run_upload, uploads, on_progress, _TRANSFER_THREAD_COUNT)

    def _run_upload(self, upload: _Upload, on_progress: ProgressCallback) -> None:
        path, uri, size = upload
        with wrap_storage_errors(f"upload {path} to", uri):
            if size is not None:
                self.get_store(uri).upload(path, uri, on_progress)
            elif is_remote(uri):
                self._write_marker(uri, b"")
            else:
                os.makedirs(to_local_path(uri), exist_ok=True)

    def _write_marker(self, uri: str, content: bytes) -> None:
        with wrap_storage_errors("upload to", uri), Scratch() as scratch:
            with open(path := scratch.allocate_path(), "wb") as marker:
                marker.write(content)
            self.get_store(uri).upload(path, join_location(uri, DIRECTORY_MARKER), lambda byte_count: None)

    @contextmanager
    def _track_progress(
        self, title: str, total_bytes: int, check_cancelled: CancellationCheck = lambda: None
    ) -> Iterator[ProgressCallback]:
        with Progress(title, total_bytes, self._plugins) as progress:

            def report_progress(byte_count: int) -> None:
                check_cancelled()
                progress.advance(byte_count)

            yield report_progress


_get_shared_storage = lru_cache(maxsize=1)(Storage)


def transfer_all[T](
    transfer: Callable[[T, ProgressCallback], None],
    items: Sequence[T],
    on_progress: ProgressCallback,
    thread_count: int,
) -> None:
    """Call `transfer(item, callback)` for each item concurrently. After a failure, `callback` raises in the others."""
    stop_event = threading.Event()

    def report_progress(byte_count: int) -> None:
        if stop_event.is_set():
            raise StorageError("the transfer was cancelled")
        on_progress(byte_count)

    map_concurrently(lambda item: transfer(item, report_progress), items, thread_count, stop_event)
