"""The base class of backends whose jobs can outlive the process that submitted them."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Literal

from dunnage._execution.backend import Backend
from dunnage._execution.caching import ResultCache
from dunnage._execution.logs import logger
from dunnage.backends._job_registry import JobRecord, JobRegistry
from dunnage.plugins import Plugins
from dunnage_state import remove_expired_holds

type JobState = Literal["pending", "running", "finished", "lost"]

ABANDONED_JOB_SECONDS = 7 * 24 * 3600
_MAX_LISTED_LABELS = 3


class ClusterBackend(Backend):
    """Runs each attempt as a job, and detaches those of cached calls.

    Attributes:
        jobs: The records of its jobs. A handle creates or adopts one in `start`, and removes it in `close`.
    """

    detaches_jobs = True

    def __init__(self, name: str) -> None:
        self.jobs = JobRegistry(name)

    def list_records(self) -> list[JobRecord]:
        """Return the jobs that `dunnage status`, `cancel` and `clean` know. A backend may add those of other homes."""
        return self.jobs.list_records()

    @abstractmethod
    def query_jobs(self, records: Sequence[JobRecord]) -> dict[str, JobState]:
        """Return each job's state by key, which is `lost` if it has left no result. Raise if the query fails."""

    @abstractmethod
    def cancel_jobs(self, records: Sequence[JobRecord]) -> None:
        """Stop the jobs and delete them from the cluster, or raise. A job that does not exist is no error."""

    def try_lock_job(self, job_key: str) -> Callable[[], None] | None:
        return self.jobs.try_lock(job_key)

    def remove_orphans(self, is_orphan: Callable[[str], bool]) -> int:
        """Remove the jobs of the matching owners that are not detached, and those whose results are stored."""
        self._remove_stored_jobs(self.jobs.list_records())
        return self.remove_jobs(
            [record for record in self.jobs.list_records() if not record.is_detached and is_orphan(record.owner)]
        )

    def remove_jobs(self, records: Sequence[JobRecord]) -> int:
        """Cancel and delete those of `records` that are unchanged and unlocked, and return their number."""
        with ExitStack() as locks:
            locked_records = []
            for record in records:
                if unlock := self.jobs.try_lock(record.key):
                    locks.callback(unlock)
                    if self.jobs.read_record(record.key) in (record, None):  # It has none if it is from another home.
                        locked_records.append(record)
            if locked_records:
                self.cancel_jobs(locked_records)
            for record in locked_records:
                self.jobs.remove_record(record.key)
        return len(locked_records)

    def close(self) -> None:
        """Remove the jobs whose results are stored, and log those that remain if this backend has run any."""
        with suppress(OSError):
            self._remove_stored_jobs(self.jobs.list_records())
            remove_expired_holds()
            if self.jobs.has_jobs:
                self._log_remaining_jobs()

    def _remove_stored_jobs(self, records: Sequence[JobRecord]) -> None:
        """A driver that was killed after storing a result leaves its job, and a cache hit does not look for it."""
        self.jobs.remove_incomplete_directories()
        if collected_records := [record for record in records if record.is_detached and record.is_collected]:
            cache: ResultCache = Plugins.default().load_default("dunnage_result_caches", "detach", "dunnage-cache")()
            self.remove_jobs([record for record in collected_records if cache.has_entry(record.key)])

    def _log_remaining_jobs(self) -> None:
        labels_by_run: defaultdict[str, list[str]] = defaultdict(list)
        for record in self.jobs.list_records():
            if record.is_detached and not self.jobs.has_driver(record):
                labels_by_run[record.run_id].append(record.label)
        for run_id, labels in labels_by_run.items():
            logger.warning(
                "Run %s has left detached jobs on %s (%d): %s%s. An equal call adopts its job. To cancel them: %s",
                run_id,
                self.jobs.backend_name,
                len(labels),
                ", ".join(labels[:_MAX_LISTED_LABELS]),
                ", …" if len(labels) > _MAX_LISTED_LABELS else "",
                f"dunnage cancel {run_id}",
            )
