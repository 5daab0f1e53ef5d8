"""The records of cluster jobs in the home, from which any login node can adopt, list and cancel them."""

import json
import os
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from zlib import crc32

from dunnage._execution.backend import Monitor
from dunnage._execution.request import Request
from dunnage._system.home import get_home
from dunnage._system.owner import current_owner
from dunnage._system.scratch import remove_path
from dunnage_state import hold_lock, try_lock

_RECORD_FILE_NAME = "record.json"
_LOCK_FILE_COUNT = 16  # The kernel searches the locks of one file linearly.

_locked_runs: dict[tuple[Path, str], object] = {}


@dataclass(frozen=True)
class JobRecord:
    """One cluster job. It is written before the job is created, so the job may not exist.

    Attributes:
        key: `Request.job_key`, or a random key if the job is not detached.
        is_detached: Whether the job outlives its process.
        run_id: The run that submitted or last adopted it.
        owner: The `current_owner` of that run.
        task: The task's name.
        label: The call's label.
        created_at: When it was submitted, in seconds since the epoch.
        job_id: The cluster's id for it, or "" until that is known.
        is_collected: Whether a driver has started to read its outputs, and so may have stored its result.
        data: JSON data of the backend.
    """

    key: str
    is_detached: bool
    run_id: str
    owner: str
    task: str
    label: str
    created_at: float
    job_id: str = ""
    is_collected: bool = False
    data: Mapping[str, Any] = field(default_factory=dict)


class JobRegistry:
    """The records of one backend in the current home. Only the holder of a detached job's lock may change its record.

    Attributes:
        has_jobs: Whether this object has created or adopted a record.
    """

    def __init__(self, backend_name: str) -> None:
        self.backend_name = backend_name
        self.has_jobs = False
        self._home = get_home()
        self._root = self._home / "jobs" / backend_name
        self._announced_runs: dict[str, object] = {}

    @classmethod
    def list_registries(cls) -> list[Self]:
        """Return the registry of each backend that has run a job from the current home."""
        return [cls(path.parent.name) for path in sorted(get_home().glob("jobs/*/.locks"))]

    def get_directory(self, key: str) -> str:
        """Return a private directory that exists for as long as the record of `key` does."""
        return f"{self._root}/{key}"

    def list_keys(self) -> list[str]:
        """Return the names of all job directories, including those that have no record."""
        with suppress(FileNotFoundError):
            return [name for name in os.listdir(self._root) if not name.startswith(".")]
        return []

    def list_records(self) -> list[JobRecord]:
        """Return all records, oldest first."""
        return sorted(filter(None, map(self.read_record, self.list_keys())), key=lambda record: record.created_at)

    def read_record(self, key: str) -> JobRecord | None:
        """Return the record of `key`, or None if it is missing or damaged."""
        try:
            return JobRecord(**json.loads(Path(self.get_directory(key), _RECORD_FILE_NAME).read_bytes()))
        except FileNotFoundError, NotADirectoryError, ValueError, TypeError:
            return None

    def create_record(self, request: Request, monitor: Monitor, data: Mapping[str, Any]) -> JobRecord:
        """Record the job that is about to be created for `request`, replacing any record of its key."""
        key = request.job_key or os.urandom(16).hex()
        self._register_run(request, monitor)
        for earlier in self._earlier_records.get((request.task, request.label), ()):
            if earlier.key != key and self.read_record(earlier.key) == earlier and not self.has_driver(earlier):
                monitor.log_message(
                    f"{request.label}: job {earlier.job_id or '(id unknown)'} still exists, and is not adopted because "
                    f"its inputs, command or image differ. To cancel it: dunnage cancel {earlier.run_id}"
                )
        record = JobRecord(
            key,
            bool(request.job_key),
            request.run_id,
            current_owner(),
            request.task,
            request.label,
            time.time(),
            data=data,
        )
        # The lock excludes `remove_incomplete_directories`. The core holds that of a detached job.
        with nullcontext() if record.is_detached else hold_lock(self._get_lock_path(key), key):
            os.makedirs(self.get_directory(key), 0o700, exist_ok=True)
            self.write_record(record)
        return record

    def adopt_record(self, request: Request, monitor: Monitor | None = None) -> JobRecord | None:
        """Transfer the record of `request.job_key` to this run and return it, or return None if there is none."""
        record = self.read_record(request.job_key) if request.job_key else None
        if record is None:
            return None
        self._register_run(request, monitor)
        self.write_record(record := replace(record, run_id=request.run_id, owner=current_owner()))
        return record

    def write_record(self, record: JobRecord) -> None:
        """Replace a record atomically. A detached job's is flushed first, so that it survives a power failure."""
        path = f"{self.get_directory(record.key)}/{_RECORD_FILE_NAME}"
        with open(temporary_path := f"{path}.new", "w") as file:
            json.dump(vars(record) | {"data": dict(record.data)}, file)
            if record.is_detached:
                file.flush()
                os.fdatasync(file.fileno())
        os.replace(temporary_path, path)

    def remove_record(self, key: str) -> None:
        """Delete the record first, so that no process adopts a partly deleted directory."""
        with suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(f"{self.get_directory(key)}/{_RECORD_FILE_NAME}")
        remove_path(self.get_directory(key))

    def try_lock(self, key: str) -> Callable[[], None] | None:
        """Lock `key`, and return a function that unlocks it, or None if it is locked."""
        return try_lock(self._get_lock_path(key), key)

    def has_driver(self, record: JobRecord) -> bool:
        """Return whether a live call, on any machine, is waiting for the job."""
        if not record.is_detached:
            return self.is_run_alive(record.run_id)
        if unlock := self.try_lock(record.key):
            unlock()
        return unlock is None

    def lock_run(self, run_id: str) -> None:
        """Make `is_run_alive` true until this process ends."""
        path = self._ensure_lock_directory() / "runs"
        lock = hold_lock(path, run_id)
        if _locked_runs.setdefault((path, run_id), lock) is lock:
            lock.__enter__()

    def is_run_alive(self, run_id: str) -> bool:
        """Return whether a process on any machine has run a job of this backend as `run_id`, and is still alive."""
        if unlock := try_lock(self._ensure_lock_directory() / "runs", run_id):
            unlock()
        return unlock is None

    def remove_incomplete_directories(self) -> None:
        """Delete the directories without a record that a process left when it was killed."""
        for key in self.list_keys():
            if not self._has_record_file(key) and (unlock := self.try_lock(key)):
                try:
                    if not self._has_record_file(key):
                        self.remove_record(key)
                finally:
                    unlock()

    @cached_property
    def _earlier_records(self) -> dict[tuple[str, str], list[JobRecord]]:
        """The detached jobs that existed before this object created one, by task and label."""
        records: dict[tuple[str, str], list[JobRecord]] = {}
        for record in self.list_records():
            if record.is_detached and record.owner != current_owner():
                records.setdefault((record.task, record.label), []).append(record)
        return records

    def _register_run(self, request: Request, monitor: Monitor | None) -> None:
        """Log once how to cancel the run, which a killed process could not do later."""
        self.has_jobs = True
        self.lock_run(request.run_id)
        token = object()
        if monitor and request.job_key and self._announced_runs.setdefault(request.run_id, token) is token:
            monitor.log_message(
                "Cached calls run as detached jobs: if this program is killed, they go on, and its next run adopts "
                f"them. To cancel them: dunnage cancel {request.run_id}"
            )

    def _has_record_file(self, key: str) -> bool:
        """A record that this release cannot parse may be from a later one, so it counts."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return _RECORD_FILE_NAME in os.listdir(self.get_directory(key))  # NFS caches a failed lookup.
        return False

    def _get_lock_path(self, key: str) -> Path:
        return self._ensure_lock_directory() / str(crc32(key.encode()) % _LOCK_FILE_COUNT)

    def _ensure_lock_directory(self) -> Path:
        if not (directory := self._root / ".locks").is_dir():
            self._home.parent.mkdir(parents=True, exist_ok=True)
            for path in (self._home, self._root.parent, self._root, directory):
                path.mkdir(0o700, exist_ok=True)
        return directory
