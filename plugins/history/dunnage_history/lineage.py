"""Walk from a file back to the raw inputs, through cache hits to the calls that ran."""

import os
from collections import deque
from dataclasses import dataclass, field
from typing import Literal

from dunnage.errors import InputError
from dunnage.storage import is_remote, to_local_path
from dunnage_history.files import FileStatus, RecordedFile, decode_files, resolve_location
from dunnage_history.producers import Producer, ProducerIndex
from dunnage_history.store import CallRow, History

type MissingRecordReason = Literal["expired", "shared", "legacy"]


@dataclass(frozen=True)
class LineageFile:
    """A file or directory in a lineage.

    Attributes:
        name: The name of the input that it was. That of the traced file is the name of its output.
        location: Its path or URI.
        status: How it compares with what the call read, or for the traced file with what the call wrote: `unchanged`,
            `changed`, `missing`, `lazy` if it has no path, or `unchecked` if it is remote or inaccessible.
        producer_ids: The step that wrote it, or those that published into it.
        is_raw: Whether it is a raw input. If it has no producer and is not raw, its producer is not recorded.
        was_modified_before_use: Whether it was modified between its producer and the call that read it.
    """

    name: str
    location: str
    status: FileStatus
    producer_ids: list[str]
    is_raw: bool = False
    was_modified_before_use: bool = False


@dataclass
class LineageStep:
    """A call that ran, or else a cache hit whose original call is not recorded.

    Attributes:
        id: The call's id.
        task: Its task's name.
        label: Its label.
        command: The script or command, as its author wrote it.
        expanded_command: The same with the values of its placeholders, unless the call is a hit.
        image: The image, as the task names it.
        image_id: The id that the backend gave the image.
        backend: The name of the backend.
        finished_at: When the result was computed, as a Unix timestamp.
        missing_record_reason: Why the call that ran is not recorded: its record has `expired` or was never written,
            it stored the result in the `shared` cache from another home, or in a `legacy` format.
        cache_hit_ids: The hits through which its result was used.
        files: Its input files.
        parent_ids: The steps whose files or futures it took.
        missing_parent_ids: The calls whose futures it took, and that are not recorded.
    """

    id: str
    task: str
    label: str
    command: str | None
    expanded_command: str | None
    image: str
    image_id: str | None
    backend: str | None
    finished_at: float | None
    missing_record_reason: MissingRecordReason | None
    cache_hit_ids: list[str] = field(default_factory=list)
    files: list[LineageFile] = field(default_factory=list)
    parent_ids: list[str] = field(default_factory=list)
    missing_parent_ids: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Lineage:
    """How a file was made.

    Attributes:
        file: The traced file.
        steps: Every call that it depends on, by id, starting with its producer.
    """

    file: LineageFile
    steps: dict[str, LineageStep]

    @property
    def raw_inputs(self) -> list[str]:
        """The locations of the input files that no recorded call wrote."""
        return list({file.location: None for step in self.steps.values() for file in step.files if file.is_raw})


class LineageTracer:
    """Builds one lineage, breadth first, and visits each call once."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._index = ProducerIndex(history)
        self._steps: dict[str, LineageStep] = {}
        self._step_ids: dict[str, str] = {}  # by the id of a call or a hit
        self._unvisited_calls: deque[CallRow] = deque()
        self._statuses: dict[RecordedFile, FileStatus] = {}

    def trace_location(self, location: str) -> Lineage:
        """Return the lineage of the path or URI `location`. Raise InputError if no recorded call wrote it."""
        location, producers = self._find_root(location)
        statuses = [self._check_output(location, producer) for producer in producers]
        status = max(statuses, key=lambda status: status != "unchanged")
        root = LineageFile(producers[0].output.name, location, status, self._add_producers(producers))
        while self._unvisited_calls:
            self._visit_call(self._unvisited_calls.popleft())
        return Lineage(root, self._steps)

    def _find_root(self, location: str) -> tuple[str, list[Producer]]:
        path = location if is_remote(location) else to_local_path(location)
        for candidate in [resolve_location(path), *([] if is_remote(path) else [os.path.realpath(path)])]:
            if producers := self._index.find_producers(RecordedFile("", candidate)):
                return candidate, producers
        if not is_remote(path) and not os.path.lexists(path):
            raise InputError(f"{path} does not exist, and no recorded call returned or published it")
        raise InputError(
            f"no recorded call returned or published {resolve_location(path)}. It may be a raw input or a copy, or "
            f"its record has expired (DUNNAGE_HISTORY_DAYS) or is in another home than {self._history.home}."
        )

    def _check_output(self, location: str, producer: Producer) -> FileStatus:
        """Compare the file at `location` with what `producer` wrote."""
        call, output = producer
        written_at = (call.entry_created_at if output.is_lazy else call.finished_at) or 0
        if output.location.startswith(f"{location}/"):
            return output.check_status(written_at)
        if output.location.count("/") == location.count("/"):
            return output._replace(location=location).check_status(written_at)
        return RecordedFile(output.name, location, is_lazy=output.is_lazy).check_status(written_at)

    def _add_producers(self, producers: list[Producer]) -> list[str]:
        return list(dict.fromkeys(self._add_call(producer.call) for producer in producers))

    def _add_call(self, call: CallRow) -> str:
        """Return the id of the step that stands for `call`, and create it if necessary."""
        if call.id not in self._step_ids:
            origin = self._index.find_origin(call) if call.cached else call
            step_call = origin if origin and not origin.cached else call
            if step_call.id not in self._steps:
                self._steps[step_call.id] = self._create_step(step_call, origin)
                self._unvisited_calls.append(step_call)
            if call.cached:
                self._steps[step_call.id].cache_hit_ids.append(call.id)
            self._step_ids[call.id] = step_call.id
        return self._step_ids[call.id]

    def _create_step(self, call: CallRow, origin: CallRow | None) -> LineageStep:
        reason: MissingRecordReason | None = None
        command = call.command
        if call.cached:
            source = origin and origin.entry_source
            reason = "shared" if source == "shared" else "legacy" if source == "legacy" else "expired"
            # With a `version_override`, the hit's own command need not be the one that ran.
            if '"command"' in (call.identity or ""):
                command = (self._history.load_document(call.definition_id) or {}).get("command")
        finished_at = call.entry_created_at if call.cached else call.finished_at
        execution = command, call.expanded_command, call.image, call.image_id, call.backend
        return LineageStep(call.id, call.task, call.label, *execution, finished_at, reason)

    def _visit_call(self, call: CallRow) -> None:
        step = self._steps[call.id]
        step.files = [self._trace_input(call, file) for file in decode_files(call.input_files)]
        parent_ids = [step_id for file in step.files for step_id in file.producer_ids]
        for parent_id in self._index.list_future_parent_ids(call):
            if (parent := self._index.load_call(parent_id)) is None:
                step.missing_parent_ids.append(parent_id)
            elif parent.status == "succeeded":  # `gather` may have skipped a failed one.
                parent_ids.append(self._add_call(parent))
        step.parent_ids = list(dict.fromkeys(parent_ids))

    def _trace_input(self, call: CallRow, file: RecordedFile) -> LineageFile:
        read_at = call.resolved_at or call.queued_at
        producers = self._index.find_producers(file, read_at)
        status = self._statuses.get(file) or file.check_status(read_at)
        if file.size is not None or file.is_lazy:  # The status of any other file depends on `read_at`.
            self._statuses[file] = status
        was_modified = any(self._was_modified(file, status, producer) for producer in producers)
        is_raw = not producers and not self._index.is_returned_file(file)
        return LineageFile(file.name, file.location, status, self._add_producers(producers), is_raw, was_modified)

    def _was_modified(self, file: RecordedFile, status: FileStatus, producer: Producer) -> bool:
        output = producer.output
        if output.location == file.location and (output.size is not None or (output.digest and file.digest)):
            return file.conflicts_with(output)
        return not file.is_lazy and status == "unchanged" and self._check_output(file.location, producer) == "changed"
