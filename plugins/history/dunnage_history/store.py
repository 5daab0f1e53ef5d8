"""The history's directory: a SQLite database of calls, and their logs."""

import json
import time
from collections.abc import Mapping, Sequence
from itertools import batched, chain
from pathlib import Path
from typing import Any, NamedTuple

from dunnage.backends import is_owner_dead
from dunnage.errors import InputError
from dunnage_history.schema import MIGRATIONS
from dunnage_state import Database

UNFINISHED_STATUSES = ("queued", "running")
DOCUMENT_RENEWAL_SECONDS = 2
"""The maximum time by which a document's `updated_at` precedes that of a call that refers to it."""
STATUS_KILLED = "killed"
"""The status of an unfinished call whose process has terminated. It is computed on read, and never stored."""

# The sections that `DunnageError.__str__` appends. Stored errors keep the wording of the release that wrote them.
_ERROR_SECTION_PREFIXES = ("\nThe call was ", "\nIts last log lines:")


class CallRow(NamedTuple):
    """A row of the `calls` table. Most fields are those of `dunnage.CallRecord`, with times as Unix timestamps.

    Attributes:
        owner: The `current_owner()` of the process that made the call.
        cpu: The number of CPUs that the task requested.
        memory: The bytes of memory that the task requested.
        time_limit: The timeout of one attempt, in seconds.
        updated_at: When this row was last written.
        size: The approximate size of the row and the log, in bytes.
        inputs: The inputs, as JSON.
        container: The configuration from which `dunnage shell` recreates the container, as JSON.
        resolved_at: When it had its inputs and its image, and could be queued for resources.
        definition_id: The id of the document of its `Provenance.definition`.
        identity: The digest of each component of its cache key, as JSON.
        search_keys: The keys under which `dunnage explain` finds it, as JSON. A cache hit has none.
        miss_reason: Why the entry that it found was no hit.
        entry_id: The id of the cache entry that it hit or stored. The next two fields describe that entry.
        parent_groups: For each future that it took, a list of call ids or the id of a document of one, as JSON.
        input_files: Its `RecordedFile` inputs, as JSON.
        output_files: Its `RecordedFile` outputs, as JSON.
        expanded_command: Its command with the values of its placeholders.
    """

    id: str
    run: str
    owner: str
    task: str
    label: str
    item: int | None
    status: str
    cached: bool
    backend: str | None
    image: str
    image_id: str | None
    cpu: float | None
    memory: int | None
    time_limit: float | None
    queued_at: float
    started_at: float | None
    finished_at: float | None
    seconds: float | None
    attempts: int
    exit_code: int | None
    peak_memory: int | None
    error: str | None
    leftovers: str | None
    updated_at: float
    size: int
    inputs: str
    command: str | None
    container: str | None
    cpu_seconds: float | None = None
    resolved_at: float | None = None
    definition_id: str | None = None
    identity: str | None = None
    search_keys: str | None = None
    miss_reason: str | None = None
    entry_id: str | None = None
    entry_source: str | None = None
    entry_created_at: float | None = None
    parent_groups: str | None = None
    input_files: str | None = None
    output_files: str | None = None
    expanded_command: str | None = None
    job_id: str | None = None
    node: str | None = None

    @property
    def queue_seconds(self) -> float | None:
        """The time for which it waited for resources, or None if it never started."""
        return max(self.started_at - self.resolved_at, 0) if self.started_at and self.resolved_at else None

    @property
    def average_cpus(self) -> float | None:
        """Its CPU time divided by its duration. It is None after a retry, since `seconds` covers all attempts."""
        is_measured = self.cpu_seconds is not None and self.attempts == 1
        return (self.cpu_seconds or 0) / self.seconds if is_measured and self.seconds else None

    @property
    def outcome(self) -> str:
        """The status, or `cached` for a cache hit."""
        return "cached" if self.cached else self.status

    @property
    def run_seconds(self) -> float | None:
        """The duration of the call, or None if it never started, in which case `seconds` is its time in the queue."""
        return self.seconds if self.attempts else None

    @property
    def has_failed(self) -> bool:
        """Whether the call failed, or its process was killed."""
        return self.status in ("failed", STATUS_KILLED)

    @property
    def failure_reason(self) -> str:
        """Why the call failed, without the sections of `error` that duplicate the other fields and the log."""
        if self.status == STATUS_KILLED:
            return "The Python process terminated before the call finished."
        reason = self.error or ""
        for prefix in _ERROR_SECTION_PREFIXES:
            reason = reason.partition(prefix)[0]
        return reason


type CallColumns = dict[str, Any]
"""Values of some fields of a `CallRow`, by name. The other fields are None."""

_CONSTANT_COLUMNS = ("id", "run", "owner", "task")
_MAX_ROWS_PER_STATEMENT = 128
_COLUMNS_WITHOUT_CONTAINER = ", ".join("NULL" if name == "container" else name for name in CallRow._fields)


class History:
    """The recorded calls of one `DUNNAGE_HOME`."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.log_directory = home / "history" / "logs"
        self.database = Database(home / "history" / "calls.sqlite", MIGRATIONS)

    def get_log_path(self, call_id: str) -> Path:
        """Return the path of a call's log. The file does not exist if the call printed nothing."""
        return self.log_directory / f"{call_id}.log"

    def save_calls(self, calls: Sequence[CallColumns]) -> None:
        """Insert or update `calls` in one transaction. A call has every column that an earlier save of it had."""
        # This thread must reacquire the GIL after each statement, so one statement inserts many rows. The row count is
        # a power of two, because each distinct statement is compiled and cached. The last row is repeated as padding.
        batch_size = min(_MAX_ROWS_PER_STATEMENT, 1 << (len(calls) - 1).bit_length())
        columns = sorted(set[str]().union(*calls))
        rows = [*calls, *[calls[-1]] * (-len(calls) % batch_size)]
        placeholders = ", ".join([f"({', '.join('?' * len(columns))})"] * batch_size)
        assignments = ", ".join(f"{name} = excluded.{name}" for name in columns if name not in _CONSTANT_COLUMNS)
        self.database.write_many(
            f"INSERT INTO calls ({', '.join(columns)}) VALUES {placeholders} ON CONFLICT (id) DO UPDATE SET "
            f"{assignments} WHERE (updated_at, status) != (excluded.updated_at, excluded.status)",  # It skips padding.
            [
                [*chain.from_iterable(map(row.get, columns) for row in batch)]
                for batch in batched(rows, batch_size, strict=True)
            ],
        )

    def save_documents(self, texts: Mapping[str, str]) -> None:
        """Insert or update the JSON `texts`, by id."""
        rows = [(document_id, time.time(), text) for document_id, text in texts.items()]
        self.database.write_many("REPLACE INTO documents VALUES (?, ?, ?)", rows)

    def load_document(self, document_id: str | None) -> Any:
        """Return the parsed document with this id, or None if there is none."""
        rows = self.query_rows("SELECT text FROM documents WHERE id = ?", document_id) if document_id else []
        return json.loads(rows[0][0]) if rows else None

    def select_calls(self, clauses: str, *parameters: object) -> list[CallRow]:
        """Return the calls that match `clauses`, the SQL after WHERE, without their `container` field."""
        return self._query_calls(f"SELECT {_COLUMNS_WITHOUT_CONTAINER} FROM calls WHERE {clauses}", *parameters)

    def list_calls(
        self,
        *,
        failed_only: bool = False,
        task_name: str | None = None,
        run_id: str | None = None,
        limit: int | None = None,
    ) -> list[CallRow]:
        """Return the latest `limit` calls that match the filters, oldest first, without their `container` field."""
        filters = {"task = ?": task_name, "run = ?": run_id}
        conditions = [condition for condition, value in filters.items() if value is not None]
        parameters = [value for value in filters.values() if value is not None]
        if failed_only:
            owners = self.query_rows("SELECT DISTINCT owner FROM calls WHERE status IN (?, ?)", *UNFINISHED_STATUSES)
            parameters += [*UNFINISHED_STATUSES, json.dumps([owner for (owner,) in owners if is_owner_dead(owner)])]
            conditions.append("(status = 'failed' OR status IN (?, ?) AND owner IN (SELECT value FROM json_each(?)))")
        where_clause = " AND ".join(conditions) or "1"
        return self.select_calls(f"{where_clause} ORDER BY rowid DESC LIMIT ?", *parameters, limit or -1)[::-1]

    def get_call(self, id_prefix: str) -> CallRow:
        """Return the call whose id equals `id_prefix`, or the only one whose id starts with it."""
        matches = self._query_calls(
            "SELECT * FROM calls WHERE id >= ?1 AND id < ?1 || char(1114111) ORDER BY id LIMIT 2", id_prefix
        )
        if not matches:
            raise InputError(f"no call has the id {id_prefix!r}. `dunnage runs` lists the recorded calls.")
        if len(matches) > 1 and matches[0].id != id_prefix:
            raise InputError(
                f"the id prefix {id_prefix!r} is ambiguous: it matches {matches[0].id} and {matches[1].id}"
            )
        return matches[0]

    def resolve_run_id(self, run_or_call_id: str | None) -> str:
        """Return the id of the run that `run_or_call_id` identifies, or of the latest run if it is None."""
        if run_or_call_id is None:
            if latest_calls := self.list_calls(limit=1):
                return latest_calls[0].run
            raise InputError(f"no calls are recorded in {self.home}")
        return run_or_call_id if self.list_calls(run_id=run_or_call_id, limit=1) else self.get_call(run_or_call_id).run

    def _query_calls(self, statement: str, *parameters: object) -> list[CallRow]:
        """Return the selected calls, with `STATUS_KILLED` for each unfinished call whose process has terminated."""
        calls = [CallRow._make(row) for row in self.query_rows(statement, *parameters)]
        dead_owners = set(filter(is_owner_dead, {call.owner for call in calls if call.status in UNFINISHED_STATUSES}))
        return [
            call._replace(status=STATUS_KILLED)
            if call.status in UNFINISHED_STATUSES and call.owner in dead_owners
            else call
            for call in calls
        ]

    def query_rows(self, statement: str, *parameters: object) -> list[Any]:
        """Execute `statement` and return its rows. This creates no database."""
        return self.database.query(statement, *parameters) if self.database.path.exists() else []
