"""Publish to an object store, which has no rename: each object appears whole, but they arrive one by one."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from dunnage.errors import DunnageError, StorageError
from dunnage.hookspecs import FileMaterializer
from dunnage.storage import DIRECTORY_MARKER, Entry, Scratch, Storage, redact_credentials, transfer_all
from dunnage_publish.index import DIRECTORY, Record
from dunnage_publish.publication import Publication
from dunnage_publish.writer import Changes, Existing, TargetWriter
from dunnage_state import compute_digest

_REQUEST_THREAD_COUNT = 16


class RemoteWriter(TargetWriter):
    """Uploads straight from the workspace or the cache entry."""

    def __init__(
        self, publication: Publication, get_materializer: Callable[[], FileMaterializer], storage: Storage
    ) -> None:
        super().__init__(publication, get_materializer)
        self._storage = storage
        self._store = storage.get_store(publication.target.text)
        self._root = publication.target.location
        self._root_states: dict[str, str] | None = None  # the listing of a whole directory, by location
        self._is_incomplete = False

    def ensure_directory(self) -> None:
        if not self._storage.is_directory(directory := self.publication.target.directory):
            self._upload_text(f"{directory}/{DIRECTORY_MARKER}", "")

    def inspect(
        self, locations: Collection[str], records: Mapping[str, Record], *, uses_fingerprints: bool = False
    ) -> dict[str, Existing]:
        return {
            location: Existing(state, self._find_digest(location, state, records.get(location)))
            for location, state in self._fetch_states(locations).items()
        }

    def list_files(self, directory: str) -> list[str]:
        states = self._list_root() if directory == self._root else self._list_states(directory)
        return [location for location, state in states.items() if state != DIRECTORY]

    def stage(self, locations: Collection[str]) -> dict[str, str]:
        items = self.publication.items
        files = {location: source for location in locations if (source := items[location].source) and not source.is_dir}
        return self.compute_source_digests(files)

    def inspect_written(self, digests: Mapping[str, str]) -> dict[str, Existing]:
        self._root_states = None
        states = self._fetch_states([location for location, digest in digests.items() if digest != DIRECTORY])
        return {location: Existing(states.get(location, digest), digest) for location, digest in digests.items()}

    def discard(self) -> None:
        """Nothing is staged."""

    def apply_changes(self, changes: Changes) -> None:
        """Delete and upload objects, in an order that never leaves a file beside an index of another version."""
        items, existing = self.publication.items, changes.existing
        marker = f"{self._root}/{DIRECTORY_MARKER}"
        has_many_changes = len(changes.writes) + len(changes.removals) > 1
        uses_marker = self.publication.replaces_directory and (has_many_changes or self._is_incomplete)
        if uses_marker:
            self._upload_text(marker, "This directory is being published, or publishing was interrupted.\n")

        # An overwrite is atomic and needs no permission to delete, so it is used wherever it cannot mix versions.
        sidecars = {location for location, item in items.items() if item.main != location}
        replaced = [location for location in changes.writes if location in existing]
        is_mixable = not uses_marker and len(set(replaced) - sidecars) > 1
        deleted = {
            location
            for location in replaced
            if is_mixable or (has_many_changes and location in sidecars) or items[location].is_dir
        }
        deleted |= changes.removals.keys() & existing.keys()
        self._delete_objects(
            f"{location}/{DIRECTORY_MARKER}" if existing[location].state == DIRECTORY else location
            for location in deleted
        )

        parents = {location.rpartition("/")[0] for location in items}
        files = {
            location: source.local_path
            for location in changes.writes
            if (source := items[location].source) and not source.is_dir
        }
        # Sidecars are uploaded second, since tools reject an index that is older than its data.
        for locations in filter(None, (files.keys() - sidecars, files.keys() & sidecars)):
            self._storage.upload([(files[location], location) for location in locations])
        for location in set(changes.writes) - files.keys() - parents:
            self._upload_text(f"{location}/{DIRECTORY_MARKER}", "")
        if uses_marker:
            self._mark_complete(marker, is_empty=self._root not in parents)

    def _mark_complete(self, marker: str, *, is_empty: bool) -> None:
        try:
            if not is_empty:
                self._delete_objects([marker])
                return
        except StorageError:  # Credentials often permit writing but not deleting.
            pass
        self._upload_text(marker, "")

    def _fetch_states(self, locations: Collection[str]) -> dict[str, str]:
        states = {}
        if self.publication.replaces_directory or self._root_states is not None:  # One listing replaces many requests.
            listing = self._list_root()
            states = {location: listing[location] for location in locations if location in listing}
            locations = [
                location
                for location in locations
                if location not in states and not location.startswith(f"{self._root}/")
            ]

        def fetch_state(location: str, _: object) -> None:
            if entry := self._storage.stat(location):
                states[location] = format_object_state(entry)
            elif self._storage.is_directory(location):
                states[location] = DIRECTORY

        transfer_all(fetch_state, list(locations), lambda byte_count: None, _REQUEST_THREAD_COUNT)
        return states

    def _list_root(self) -> dict[str, str]:
        if self._root_states is None:
            self._root_states = self._list_states(self._root)
        return self._root_states

    def _list_states(self, directory: str) -> dict[str, str]:
        """Unlike `Storage.list`, this accepts a directory that is missing or incomplete."""
        states: dict[str, str] = {}
        with _wrap_store_errors("list", directory):
            for entry in self._store.list(directory):
                parent, _, name = (location := f"{directory}/{entry.key.lstrip('/')}").rpartition("/")
                if name not in ("", DIRECTORY_MARKER):
                    states.setdefault(location, format_object_state(entry))
                elif parent == self._root and entry.size:
                    self._is_incomplete = True
                while len(parent) >= len(directory) and states.get(parent) != DIRECTORY:
                    states[parent] = DIRECTORY
                    parent = parent.rpartition("/")[0]
        return states

    def _find_digest(self, location: str, state: str, record: Record | None) -> str | None:
        if state == DIRECTORY:
            return DIRECTORY
        if record is None or state == record.state:
            return record and record.digest
        if record.previous_state in (None, state):
            return None
        # A process was killed between an upload and its record. An object has no mode, so only its bytes count.
        with Scratch() as scratch:
            self._storage.download(location, path := scratch.allocate_path())
            is_equal = compute_digest(path).digest.partition(" ")[2] == record.digest.partition(" ")[2]
        return record.digest if is_equal else None

    def _upload_text(self, location: str, text: str) -> None:
        with Scratch() as scratch:
            Path(path := scratch.allocate_path()).write_text(text)
            self._storage.upload([(path, location)])

    def _delete_objects(self, locations: Iterable[str]) -> None:
        def delete_object(location: str, _: object) -> None:
            with _wrap_store_errors("delete", location):
                self._store.delete(location)

        transfer_all(delete_object, list(locations), lambda byte_count: None, _REQUEST_THREAD_COUNT)


def format_object_state(entry: Entry) -> str:
    return f"{entry.size} {entry.version.strip('"')}"  # A service may quote the version in only some responses.


@contextmanager
def _wrap_store_errors(action: str, location: str) -> Iterator[None]:
    try:
        yield
    except DunnageError:
        raise
    except Exception as error:  # A store may raise anything.
        raise StorageError(f"cannot {action} {redact_credentials(location)}: {error}") from error
