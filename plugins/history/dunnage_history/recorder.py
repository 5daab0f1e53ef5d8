"""Track the calls of this process, and pass their rows to the batch writer."""

import atexit
import json
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache

from dunnage import runtime, to_seconds
from dunnage.storage import current_owner, get_home, get_variable
from dunnage_history import settings
from dunnage_history.files import RecordedFile, encode_files
from dunnage_history.provenance import (
    HOST_IMAGE_PREFIX,
    Document,
    Provenance,
    capture_output_files,
    capture_provenance,
    format_expanded_command,
    list_program_arguments,
    read_secret_values,
)
from dunnage_history.store import CallColumns, History
from dunnage_history.writer import BatchWriter
lazy from dunnage import CallRecord
lazy from dunnage.backends import Request
lazy from dunnage.hookspecs import CacheSession, ResolvedCall
lazy from dunnage_history.containers import Fingerprint, get_fingerprint, serialize_request
lazy from dunnage_history.logs import LogFile
lazy from dunnage_history.search import list_search_keys

_FLUSH_TIMEOUT_SECONDS = 1
_EXIT_TIMEOUT_SECONDS = 10
_ROW_OVERHEAD_BYTES = 400
"""The approximate size of a row's small fields and of its index entries."""
_BLOCK_BYTES = 4096
_MAX_OPEN_DATABASES = 8
_MAX_INLINE_PARENTS = 8
_ATTEMPT_COLUMNS = ("started_at", "exit_code", "peak_memory", "cpu_seconds", "job_id", "node")
_encode_json = json.JSONEncoder(separators=(",", ":"), default=str).encode
_open_sessions: list[RecordingSession] = []


class RecordingSession:
    """The history and the writer of the current `DUNNAGE_HOME`, which all calls of this process share."""

    def __init__(self, is_forked: bool) -> None:
        self.owner = current_owner()
        self.history = History(get_home())
        self.writer = BatchWriter(self.history)
        self.empty_log_path = self.history.log_directory.with_name("empty.log")
        # A worker process may exit without running atexit handlers, so each of its calls is saved before it returns.
        multiprocessing = sys.modules.get("multiprocessing")
        self.flushes_every_call = is_forked or bool(multiprocessing and multiprocessing.parent_process())
        self._secret_values: set[bytes] = set()
        self.program_text = ""
        """The program's arguments, as JSON. It is the document of the run."""
        self.redact_program(())
        atexit.register(self._close, os.getpid())

    def redact_program(self, secret_values: tuple[bytes, ...]) -> None:
        """Update `program_text`, so that it contains neither `secret_values` nor those of earlier calls."""
        if not self.program_text or not self._secret_values.issuperset(secret_values):
            self._secret_values.update(secret_values)
            self.program_text = json.dumps({"arguments": list_program_arguments(self._secret_values.copy())})

    def ensure_directories(self) -> None:
        """Create the history's directories if they are missing. The user may delete them at any time."""
        log_directory = self.history.log_directory
        # One system call checks both the log directory and the empty log.
        if not os.access(f"{log_directory}/../{self.empty_log_path.name}", os.F_OK):
            for directory in (self.history.home, log_directory.parent, log_directory):
                directory.mkdir(0o700, parents=True, exist_ok=True)
            self.empty_log_path.touch(0o400)

    def _close(self, owner_pid: int) -> None:
        if owner_pid != os.getpid():  # A forked child inherits atexit handlers, but not the writer's thread.
            return
        # Cancel running calls first, or they would be reported as killed.
        runtime.shutdown()
        self.flushes_every_call = True
        self.writer.close(_EXIT_TIMEOUT_SECONDS)


class CallRecorder:
    """Records one call until it finishes.

    The hooks only retain state. The writer's thread builds the rows, which is several times as fast in a batch.
    """

    _attempt: tuple[Request, list[Fingerprint]] | None = None
    _log_file: LogFile | None = None
    _is_first_log_of_attempt = False
    _resolution: tuple[ResolvedCall, CacheSession | None] | None = None
    _resolved_at: float | None = None
    _may_have_secrets = True
    _provenance: Provenance | None = None
    _output_files: Sequence[RecordedFile] = ()
    _expanded_command: str | None = None

    def __init__(self, session: RecordingSession, record: CallRecord) -> None:
        self._session = session
        self._record = record
        record.log = session.empty_log_path
        session.writer.enqueue_call(record.id, self._build_row)

    def record_resolution(self, call: ResolvedCall, cache_session: CacheSession | None) -> None:
        """Retain `call` and its `cache_session` until the call finishes."""
        self._resolution, self._resolved_at = (call, cache_session), time.time()
        self._may_have_secrets = bool(call.task.options.secrets)
        if self._may_have_secrets:
            self._session.redact_program(read_secret_values(call))

    def record_attempt(self) -> None:
        """Record the request of a new attempt, and the fingerprints of its input files."""
        if request := self._record.request:
            self._attempt = request, [get_fingerprint(source.location) for source in request.sources]
            if self._resolution:
                self._provenance = capture_provenance(*self._resolution, is_hit=False)
                self._expanded_command = format_expanded_command(self._resolution[0], request)
        self._is_first_log_of_attempt = True
        self._session.writer.enqueue_call(self._record.id, self._build_row)

    def append_log(self, text: str, *, is_from_container: bool) -> None:
        """Append the container's output, or a message from Dunnage, to the log."""
        is_first, self._is_first_log_of_attempt = self._is_first_log_of_attempt, False
        # Dunnage's first message in an attempt is the command, which the row contains. Skipping it avoids creating a
        # log file for a call that prints nothing.
        if is_first and not is_from_container:
            return
        try:
            if self._log_file is None:
                self._session.ensure_directories()
                self._log_file = LogFile(self._session.history.get_log_path(self._record.id))
            self._log_file.append_text(text if is_from_container else f"[dunnage] {text}")
            self._record.log = self._log_file.path
        except OSError as error:
            settings.warn_once(f"Logs are not being saved: {error.strerror}")

    def record_outcome(self) -> None:
        """Record the outcome. A failure is saved before it is raised, because the exception may end the process."""
        if self._log_file:
            with suppress(OSError):
                self._log_file.truncate_middle()
        if resolution := self._resolution:
            self._resolution = None  # It pins the call's lazy inputs.
            if resolution[1] or self._provenance is None:  # Only a cache session changes after the attempt's start.
                self._provenance = capture_provenance(*resolution, is_hit=self._record.cached)
            if self._record.output_locations:
                self._output_files = capture_output_files(self._record, self._provenance.entry)
        self._session.writer.enqueue_call(self._record.id, self._build_row)
        if self._record.status == "failed" or self._session.flushes_every_call:
            self._session.writer.flush(_FLUSH_TIMEOUT_SECONDS)

    def _get_image_id(self) -> str | None:
        """Return the image id, without a digest that may cover a secret."""
        image_id = self._record.image_id
        if self._may_have_secrets and image_id and image_id.startswith(HOST_IMAGE_PREFIX):
            return " ".join(image_id.split()[:2])
        return image_id

    def _build_row(self, documents: dict[str, str]) -> CallColumns:
        """Return the columns that apply to the call. A cache hit needs only half of them."""
        record, texts = self._record, self._encode_texts(documents)
        documents[record.run] = self._session.program_text
        size = _ROW_OVERHEAD_BYTES + sum(map(len, filter(None, texts.values())))
        size += len(texts.get("output_files") or "") + 3 * len(texts.get("search_keys") or "")  # their indexes
        row: CallColumns = {
            "id": record.id,
            "run": record.run,
            "owner": self._session.owner,
            "task": _escape_surrogates(record.task),
            "label": record.label,
            "item": record.item,
            "status": record.status,
            "cached": int(record.cached),  # sqlite3 binds a bool more slowly.
            "backend": record.backend,
            "image": record.image,
            "image_id": self._get_image_id(),
            "queued_at": record.queued_at,
            "resolved_at": self._resolved_at,
            "finished_at": record.finished_at,
            "seconds": record.seconds,
            "attempts": record.attempts,
            "updated_at": time.time(),
            "size": size + (max(self._log_file.size, _BLOCK_BYTES) if self._log_file else 0),
            **texts,
        }
        if record.resources.cpu or record.resources.memory:
            row["cpu"], row["memory"] = record.resources.cpu_limit, record.resources.memory_limit
        if self._provenance and (entry := self._provenance.entry):
            row["entry_id"], row["entry_source"], row["entry_created_at"] = entry.id, entry.source, entry.created_at
        if record.attempts:
            row |= {name: getattr(record, name) for name in _ATTEMPT_COLUMNS}
        if self._attempt:
            row["time_limit"] = to_seconds(self._attempt[0].options.timeout.max_runtime)
        return row

    def _encode_texts(self, documents: dict[str, str]) -> dict[str, str | None]:
        """Return the columns of unbounded length that apply to the call."""
        record, provenance = self._record, self._provenance
        texts: dict[str, str | None] = {"inputs": _encode_json(record.inputs)}
        if record.parent_groups:
            texts["parent_groups"] = _encode_json([_encode_group(group, documents) for group in record.parent_groups])
        if record.error:
            texts["error"] = _escape_surrogates(record.error)
        if attempt := self._attempt:
            texts["container"] = _encode_json(serialize_request(*attempt))
            texts["command"] = _escape_surrogates(record.command)
            texts["expanded_command"] = None if record.cached else _escape_surrogates(self._expanded_command)
            texts["leftovers"] = _escape_surrogates(str(record.leftovers)) if record.leftovers else None
        if provenance is None:
            return texts
        texts["definition_id"], documents[provenance.definition.id] = provenance.definition
        if provenance.input_files or self._output_files:
            texts["input_files"] = encode_files(provenance.input_files)
            texts["output_files"] = encode_files(self._output_files)
        if identity := provenance.identity:
            texts["identity"] = _encode_json(identity)
            if not record.cached or attempt:
                keys = None if record.cached else list_search_keys(record.task, identity, provenance.input_files)
                texts["search_keys"] = _encode_json(keys) if keys else None
                texts["miss_reason"] = provenance.miss_reason
        return texts


def start_recording(record: CallRecord, *, is_forked: bool) -> CallRecorder | None:
    """Return a recorder for `record`, or None if the history is disabled or not writable."""
    if session := _get_session(is_forked, get_variable("DUNNAGE_HOME"), get_variable("DUNNAGE_HISTORY")):
        try:
            if not session.writer.has_pending_rows:
                session.ensure_directories()
        except OSError as error:
            settings.warn_once(f"Calls are not being recorded: {error}")
        else:
            return CallRecorder(session, record)
    return None


def flush_sessions() -> None:
    """Save the pending rows of this process, so that it can read its own calls."""
    for session in _open_sessions.copy():
        session.writer.flush(_EXIT_TIMEOUT_SECONDS)


@cache
def _get_session(is_forked: bool, *variable_values: str | None) -> RecordingSession | None:
    """Return the session for the current settings. `variable_values` is only a cache key, so that changes apply."""
    if not settings.is_enabled():
        return None
    # A process that uses many homes, such as a test suite, would otherwise run out of file descriptors.
    if len(_open_sessions) >= _MAX_OPEN_DATABASES:
        _open_sessions.pop(0).history.database.close()
    _open_sessions.append(session := RecordingSession(is_forked))
    return session


def _encode_group(call_ids: tuple[str, ...], documents: dict[str, str]) -> tuple[str, ...] | str:
    """Return `call_ids`, or the id of their document. Each call of a scatter may take the same large gather."""
    if len(call_ids) <= _MAX_INLINE_PARENTS:
        return call_ids
    document_id, documents[document_id] = _create_group_document(call_ids)
    return document_id


_create_group_document = lru_cache(maxsize=16)(Document.create)


def _escape_surrogates(text: str | None) -> str | None:
    """Escape the surrogates that represent a non-UTF-8 file name, which SQLite rejects."""
    return text and text.encode(errors="backslashreplace").decode()


os.register_at_fork(after_in_child=_get_session.cache_clear)
os.register_at_fork(after_in_child=_open_sessions.clear)
