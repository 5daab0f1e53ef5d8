"""A transaction that makes the decisions of a real one, and writes nothing to its targets."""

import os
import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

from dunnage import Dir, File
from dunnage.hookspecs import ContainerEntry, FileMaterializer, OutputTransaction
from dunnage.storage import LazyContent
from dunnage_publish.claims import Claim, Claims
from dunnage_publish.local import LocalWriter
from dunnage_publish.planner import Planner
from dunnage_publish.publication import Publication
from dunnage_publish.remote import RemoteWriter
from dunnage_publish.transaction import PublishTransaction
from dunnage_publish.writer import TargetWriter

__all__ = ["PreviewTransaction"]

_claims: dict[str, list[Claim]] = {}  # by location


class _PreviewClaims(Claims):
    """Claims that only this process sees. They are never released, since a call that would run keeps its locations."""

    def _load_live_claims(self, locations: Iterable[str]) -> list[tuple[str, Claim]]:
        return [(location, claim) for location in locations for claim in _claims.get(location, ())]

    def _insert_claims(self, locations: Iterable[str], directory: str, holder: str, *, is_published: bool) -> None:
        for location in locations:
            _claims.setdefault(location, [Claim(self._process_id, holder, is_published, self._call)])

    def _delete_claims(self, locations: set[str], holder: str) -> None:
        return


class _PreviewWriter(TargetWriter):
    def ensure_directory(self) -> None:
        return

    def stage(self, locations: Collection[str]) -> dict[str, str]:
        items = self.publication.items
        sources = {location: source for location in locations if (source := items[location].source)}
        return self.compute_source_digests(
            {key: item for key, item in sources.items() if not (item.is_dir or item.link)}
        )


class _LocalPreviewWriter(_PreviewWriter, LocalWriter):
    pass


class _RemotePreviewWriter(_PreviewWriter, RemoteWriter):
    pass


class PreviewTransaction(PublishTransaction):
    """Raises the errors that publishing would raise, and reports what it would write.

    Attributes:
        has_changes: Whether the last read of the outputs would have changed a target.
        written_sources: The regular files that it would have copied.
    """

    local_writer_class = _LocalPreviewWriter
    remote_writer_class = _RemotePreviewWriter
    claims_class = _PreviewClaims

    def __init__(self, original: PublishTransaction) -> None:
        super().__init__(original._outputs, original._call, original._storage, can_overwrite=original._can_overwrite)
        self.has_changes = False
        self.written_sources: list[ContainerEntry] = []
        self._returned_locations: list[str] = []
        self._committed_planners: list[Planner] = []

    @classmethod
    def from_transaction(cls, transaction: OutputTransaction) -> PreviewTransaction | None:
        """Return the preview of an unused `transaction`, or None if that is another plugin's."""
        return cls(transaction) if isinstance(transaction, PublishTransaction) else None

    def stage_file(self, path: str, entry: ContainerEntry, sidecar_name: str | None) -> str | None:
        location = super().stage_file(path, entry, sidecar_name)
        if location and not sidecar_name:
            self._returned_locations.append(location)
        return location

    def commit(self) -> None:
        self._committed_planners = planners = self._planners
        self.has_changes = any(planner.changes.writes or planner.changes.removals for planner in planners)
        self.written_sources = [
            source
            for planner in planners
            for location in planner.changes.writes
            if (source := planner.writer.publication.items[location].source) and not (source.is_dir or source.link)
        ]

    def redirect_files(self, files: Iterable[File | Dir], temporary_directory: str) -> bool:
        """Make the returned `files` read the content that would be published. Return False if that is impossible.

        It is impossible for an object, whose version the store assigns, and for a directory that calls share.
        """
        contents: dict[str, _UnpublishedContent] = {}
        for planner in self._committed_planners:
            publication = planner.writer.publication
            if publication.target.is_remote:
                return False
            group = _UnpublishedGroup(publication, self._get_materializer(), temporary_directory)
            for location, item in publication.items.items():
                if item.source and not item.source.link:
                    digest = None if item.is_dir else planner.get_digest(location)
                    content = _UnpublishedContent(group, location, item.source, digest)
                    contents[content.location] = group.contents[location] = content
        remaining_locations = set(self._returned_locations)
        for file in files:
            if not file.lazy_content and file.path in contents:
                remaining_locations.discard(file.path)
                file.path = contents[file.path]  # type: ignore[assignment]
        return not remaining_locations


class _UnpublishedGroup:
    """The files of one output, which are copied together to a temporary directory when one of them needs a path."""

    def __init__(self, publication: Publication, materializer: FileMaterializer, temporary_directory: str) -> None:
        self.target = publication.target
        self.contents: dict[str, _UnpublishedContent] = {}
        self._roots: Mapping[str, ContainerEntry] = publication.roots
        self._materializer = materializer
        self._temporary_directory = temporary_directory
        self._directory = ""
        self._lock = threading.Lock()

    def create_path(self, location: str) -> str:
        with self._lock:
            if not self._directory:
                directory = tempfile.mkdtemp(dir=self._temporary_directory)
                for root, source in self._roots.items():
                    self._materializer.materialize(source, self._join_path(directory, root), directory)
                self._directory = directory
        return self._join_path(self._directory, location)

    def _join_path(self, directory: str, location: str) -> str:
        return f"{directory}/files{location.removeprefix(self.target.directory)}"


class _UnpublishedContent(LazyContent):
    def __init__(self, group: _UnpublishedGroup, location: str, source: ContainerEntry, digest: str | None) -> None:
        self.location = group.target.to_declared_location(location)
        self.digest = digest
        self._group = group
        self._resolved_location = location
        self._source = source

    @property
    def size(self) -> int:
        return Dir(self.create_path()).size if self._source.is_dir else self._source.status.st_size

    def create_path(self) -> str:
        return self._group.create_path(self._resolved_location)

    def find_sibling(self, name: str) -> LazyContent | None:
        return self._group.contents.get(f"{os.path.dirname(self._resolved_location)}/{name}")

    def start_restore(self) -> None:
        return

    @contextmanager
    def open_source(self) -> Iterator[str]:
        yield self.create_path()
