"""Publish the outputs of one call."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import NamedTuple

from dunnage import Sidecars
from dunnage.errors import InputError
from dunnage.hookspecs import ContainerEntry, FileMaterializer, OutputTransaction, WriteErrorWrapper
from dunnage.storage import Storage
from dunnage_publish.claims import CallId, Claims
from dunnage_publish.format1 import convert_rows
from dunnage_publish.index import Record, get_lock_path, renew_records
from dunnage_publish.local import LocalWriter, apply_local_changes
from dunnage_publish.planner import Planner
from dunnage_publish.publication import Publication, Target
from dunnage_publish.remote import RemoteWriter
from dunnage_publish.writer import TargetWriter
from dunnage_state import get_digest_recorder, hold_lock


class PublishedOutput(NamedTuple):
    """An output with its target, and what its declaration says before the run.

    Attributes:
        known_locations: The locations that it is known to write.
    """

    target: Target
    known_locations: Sequence[str]
    sidecars: Sequence[Sidecars]
    may_be_directory: bool


class PublishTransaction(OutputTransaction):
    """Publishes `outputs`, by name. Staging only collects their files, so that `prepare` can skip the intact ones."""

    local_writer_class = LocalWriter
    remote_writer_class = RemoteWriter
    claims_class = Claims

    def __init__(
        self, outputs: Mapping[str, PublishedOutput], call: CallId, storage: Storage, *, can_overwrite: bool
    ) -> None:
        self._outputs = outputs
        self._call = call
        self._storage = storage
        self._can_overwrite = can_overwrite
        self._claims = self.claims_class(call)
        self._publications: dict[str, Publication] = {}
        self._current_publication: Publication | None = None
        self._planners: list[Planner] = []
        self._materializer: FileMaterializer | None = None
        self._saved_records: list[Record] = []
        self._cleanup = ExitStack()

    def check_writable(self) -> None:
        for name, output in self._outputs.items():
            if output.known_locations:
                with WriteErrorWrapper(output.target.text):
                    self._claims.reserve(output.known_locations, output.target.directory)
                    planner = self._make_planner(Publication(name, output.target, output.sidecars))
                    with self._lock_equal_calls():
                        planner.check_before_run(output.known_locations, may_be_directory=output.may_be_directory)

    @contextmanager
    def stage_output(self, name: str, paths: str | Mapping[str, str], materializer: FileMaterializer) -> Iterator[None]:
        if (output := self._outputs.get(name)) is None:
            yield
            return
        if not self._publications:
            # `materializer` may hard-link a file to the cache's. One that treats its source as cached never does.
            is_cached = self._call.cache_key is not None
            self._materializer = (
                FileMaterializer(materializer.file_system, is_cached=True) if is_cached else materializer
            )
        self._publications[name] = publication = Publication(name, output.target, output.sidecars)
        publication.add_output(paths, self._get_materializer())
        self._current_publication = publication
        try:
            yield
        finally:
            self._current_publication = None

    def stage_file(self, path: str, entry: ContainerEntry, sidecar_name: str | None) -> str | None:
        if self._current_publication is None:
            return None
        return self._current_publication.add_file(path, entry, sidecar_name, self._get_materializer())

    def prepare(self) -> None:
        self._cleanup.enter_context(self._lock_equal_calls())
        self._cleanup.callback(self._claims.rollback)
        for name, output in self._outputs.items():
            with WriteErrorWrapper(output.target.text):
                publication = self._publications.get(name) or Publication(name, output.target, output.sidecars)
                self._planners.append(planner := self._make_planner(publication))
                self._cleanup.callback(planner.writer.discard)
        check_distinct(
            {planner.writer.publication.output: planner.list_claimed_locations() for planner in self._planners}
        )
        call_locations = {location for publication in self._publications.values() for location in publication.items}
        for planner in self._planners:
            with WriteErrorWrapper(planner.writer.publication.target.text):
                planner.plan(call_locations)

    def commit(self) -> None:
        # Uploads come first: they are more likely to fail, and may read a directory that a local target has staged.
        local_planners = {}
        for planner in self._planners:
            if isinstance(writer := planner.writer, RemoteWriter):
                planner.record_intent()
                writer.apply_changes(planner.changes)
                self._saved_records += planner.record_result()
            elif isinstance(writer, LocalWriter):
                local_planners[writer] = planner
        for planner in local_planners.values():
            planner.record_intent()
        try:
            apply_local_changes([(writer, planner.changes) for writer, planner in local_planners.items()])
        except Exception:
            for planner in local_planners.values():
                planner.restore_records()
            raise
        for planner in local_planners.values():
            self._saved_records += planner.record_result()
        for publication in self._publications.values():
            self._claims.commit(publication.items)
        self.committed_locations = {name: item.list_owned_locations() for name, item in self._publications.items()}

    def reset(self) -> None:
        self._publications, self._planners = {}, []
        self._cleanup.close()

    def close(self) -> None:
        self._claims.close()
        renew_records(self._saved_records)  # Deleting the workspace has changed the ctime of the cache's hard links.
        if self._materializer and self._materializer.origins:
            get_digest_recorder(self._materializer).finish()

    @contextmanager
    def _lock_equal_calls(self) -> Iterator[None]:
        """Wait for the calls that `Claims` lets share a location with this one, in any process."""
        path, cache_key = get_lock_path(), self._call.cache_key
        with (
            hold_lock(path, f"call {self._call.arguments}"),
            hold_lock(path, f"call {cache_key}") if cache_key else nullcontext(),
        ):
            yield

    def _make_planner(self, publication: Publication) -> Planner:
        convert_rows(publication.target, can_overwrite=self._can_overwrite)
        writer: TargetWriter
        if publication.target.is_remote:
            writer = self.remote_writer_class(publication, self._get_materializer, self._storage)
        else:
            is_cached = self._call.cache_key is not None
            writer = self.local_writer_class(publication, self._get_materializer, is_cached=is_cached)
        return Planner(writer, self._call, self._claims, can_overwrite=self._can_overwrite)

    def _get_materializer(self) -> FileMaterializer:
        assert self._materializer is not None, "no output has been staged"
        return self._materializer


def check_distinct(locations_by_output: Mapping[str, Sequence[str]]) -> None:
    """Raise InputError if two outputs of a call have a location in common."""
    outputs: dict[str, str] = {}
    for output, locations in locations_by_output.items():
        for location in locations:
            if (other_output := outputs.setdefault(location, output)) != output:
                raise InputError(f"outputs {other_output} and {output} would both be published to {location}")
