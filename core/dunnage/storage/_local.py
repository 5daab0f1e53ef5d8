"""The store for the local file system."""

import os
from collections.abc import Iterator
from contextlib import suppress

from dunnage._system.copying import copy_file
from dunnage._system.trees import get_fingerprint
from dunnage.storage._atomic import write_file_atomically
from dunnage.storage._listings import walk_tree
from dunnage.storage._locations import to_local_path
from dunnage.storage._store import Entry, ProgressCallback, Store


class LocalStore(Store):
    """Handles local paths and file:// URIs."""

    def stat(self, uri: str) -> Entry | None:
        path = to_local_path(uri)
        return _make_entry(os.path.basename(path), path) if os.path.isfile(path) else None

    def list(self, uri: str) -> Iterator[Entry]:
        if os.path.isdir(directory := to_local_path(uri)):
            for key, path in walk_tree(directory):
                yield _make_entry(key, path)

    def download(self, uri: str, path: str, on_progress: ProgressCallback) -> None:
        _copy_with_progress(to_local_path(uri), path, on_progress)

    def upload(self, path: str, uri: str, on_progress: ProgressCallback) -> None:
        with write_file_atomically(to_local_path(uri)) as temporary_path:
            _copy_with_progress(path, temporary_path, on_progress)

    def delete(self, uri: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(to_local_path(uri))


def _copy_with_progress(source: str, destination: str, on_progress: ProgressCallback) -> None:
    status = os.stat(source)
    # The copy may have another owner, so the setuid and setgid bits are cleared.
    copy_file(source, destination, status, status.st_mode & 0o777)
    on_progress(status.st_size)


def _make_entry(key: str, path: str) -> Entry:
    status = os.stat(path)
    return Entry(key, status.st_size, get_fingerprint(status))
