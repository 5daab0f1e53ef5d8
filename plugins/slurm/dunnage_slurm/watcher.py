"""One thread that polls all of a process's jobs with a single query, and cancels jobs in batches."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from dunnage.backends import start_thread
from dunnage_slurm.client import CommandFailed, SlurmClient
from dunnage_slurm.jobs import NOT_FOUND, Job, JobAddress, JobStatus

_BURST_SIZE = 10  # After an idle period, this many queries may run at this multiple of the average rate.
_IDLE_INTERVAL_FACTOR = 6
# squeue prints COMPLETING in place of the final state until the site's Epilog has ended, and sacct does not.
MAX_COMPLETING_SECONDS = 2


class QueueSnapshot:
    """The result of one `squeue`, indexed by job id and by address."""

    def __init__(self, statuses: Iterable[JobStatus]) -> None:
        self._by_id: dict[str, JobStatus] = {}
        self._by_address: defaultdict[JobAddress, list[JobStatus]] = defaultdict(list)
        for status in statuses:
            self._by_id[status.id] = status
            self._by_address[status.address].append(status)

    def find_jobs(self, job_id: str, addresses: Iterable[JobAddress]) -> list[JobStatus]:
        """Return the job `job_id`, which a user or a site's plugin may have renamed, and then those at `addresses`."""
        statuses = [self._by_id[job_id]] if job_id in self._by_id else []
        for address in addresses:
            statuses += [status for status in self._by_address.get(address, ()) if status.id != job_id]
        return statuses


class JobWatcher:
    """Updates `Job.status`. Handles detect a command's exit from files, so polling is slow until one reports it.

    Args:
        find_needed_addresses: Returns the jobs with several calls in which a call is still to run.

    Attributes:
        query_error: The error message of the last query, or "" if it succeeded.
    """

    def __init__(
        self, client: SlurmClient, poll_seconds: float, find_needed_addresses: Callable[[], Collection[JobAddress]]
    ) -> None:
        self.query_error = ""
        self._client = client
        self._poll_seconds = poll_seconds
        self._find_needed_addresses = find_needed_addresses
        self._condition = threading.Condition()
        self._jobs: set[Job] = set()
        self._prioritized_jobs: set[Job] = set()
        self._jobs_to_cancel: dict[Job, bool] = {}
        self._is_thread_running = False
        self._last_query_time = 0.0
        self._first_unqueried_time = math.inf
        self._bucket_empty_time = 0.0  # A leaky bucket limits the query rate. Each query adds `poll_seconds` to it.
        self._next_cancel_time = 0.0

    @property
    def has_pending_cancellations(self) -> bool:
        """Whether a requested cancellation has not reached Slurm yet."""
        return bool(self._jobs_to_cancel)

    def watch_job(self, job: Job) -> None:
        """Keep `job.status` up to date until the job has been cancelled or `forget_job` is called."""
        with self._condition:
            self._first_unqueried_time = min(self._first_unqueried_time, time.monotonic())
            self._jobs.add(job)
            self._condition.notify()
            if not self._is_thread_running:
                self._last_query_time = time.monotonic()
                start_thread("slurm", self._run_loop)
                self._is_thread_running = True

    def forget_job(self, job: Job) -> None:
        """Stop watching `job`, unless its cancellation is pending."""
        with self._condition:
            if job not in self._jobs_to_cancel:
                self._jobs.discard(job)
                self._prioritized_jobs.discard(job)

    def prioritize_job(self, job: Job) -> None:
        """Poll as often as the rate limit allows until `job` has ended."""
        with self._condition:
            if job in self._jobs and job not in self._prioritized_jobs and not job.has_ended:
                self._prioritized_jobs.add(job)
                self._condition.notify()

    def cancel_job(self, job: Job, *, keeps_claimant: bool) -> None:
        """Cancel `job` asynchronously, retrying while the controller is unreachable, then set `job.is_cancelled`.

        With `keeps_claimant`, only the duplicates in `job.other_ids` are cancelled.
        """
        with self._condition:
            self._jobs_to_cancel[job] = keeps_claimant
            self._prioritized_jobs.add(job)
            self.watch_job(job)

    def _run_loop(self) -> None:
        while True:
            with self._condition:
                if not self._jobs:
                    self._is_thread_running = False
                    return
                now, wakeup_time = time.monotonic(), self._get_next_query_time()
                if cancellable_jobs := [job for job in self._jobs_to_cancel if job.id or job.has_ended]:
                    wakeup_time = min(wakeup_time, self._next_cancel_time)
                if wakeup_time > now:
                    self._condition.wait(wakeup_time - now)
                    continue
            if cancellable_jobs and now >= self._next_cancel_time:
                self._send_cancellations(cancellable_jobs)
            else:
                self._update_statuses()

    def _get_next_query_time(self) -> float:
        if self._prioritized_jobs:
            delay_seconds = self._poll_seconds / _BURST_SIZE
        else:  # A new job is queried early, to detect a permanent pending reason.
            new_job_delay = max(self._first_unqueried_time - self._last_query_time, 0) + self._poll_seconds
            delay_seconds = min(new_job_delay, _IDLE_INTERVAL_FACTOR * self._poll_seconds)
        return max(self._last_query_time + delay_seconds, self._bucket_empty_time - _BURST_SIZE * self._poll_seconds)

    def _update_statuses(self) -> None:
        """Query Slurm. All these jobs were submitted before the query, so one that is not listed has left the queue."""
        with self._condition:
            claimed_ids = {job: job.claimed_id for job in self._jobs if not job.has_ended}
            self._first_unqueried_time = math.inf
        previous_error = self.query_error
        try:
            snapshot = QueueSnapshot(self._client.query_queue())
        except CommandFailed as error:
            self.query_error = str(error)
            for job in claimed_ids if not previous_error else ():
                job.wakeup.set()
            return
        finally:
            self._last_query_time = time.monotonic()
            self._bucket_empty_time = max(self._bucket_empty_time, self._last_query_time) + self._poll_seconds
        self.query_error = ""
        statuses = {job: _select_status(job, claimed_id, snapshot) for job, claimed_id in claimed_ids.items()}
        unclear_ids = {status.id for job, status in statuses.items() if _needs_accounting(job, status)}
        final_statuses = {
            status.id: status for status in self._client.query_accounting(sorted(unclear_ids)) if status.has_ended
        }
        for job, status in statuses.items():
            if final_status := final_statuses.get(status.id):
                status = status._replace(state=final_status.state, cancelling_uid=final_status.cancelling_uid)
            if status.state == "COMPLETING":
                job.completing_since = job.completing_since or self._last_query_time
            if status != job.status or status.state == "COMPLETING":
                job.status = status
                job.wakeup.set()
        with self._condition:
            self._prioritized_jobs = {job for job in self._prioritized_jobs if not job.has_ended}

    def _send_cancellations(self, jobs: Sequence[Job]) -> None:
        needed_addresses = self._find_needed_addresses() if any(job.is_packed for job in jobs) else ()
        job_ids = {
            job_id
            for job in jobs
            if not any(address in needed_addresses for address in job.addresses)
            for job_id in ([] if job.has_ended or self._jobs_to_cancel[job] else [job.id, job.submitted_id])
            + job.other_ids
            if job_id
        }
        try:
            self._client.cancel_jobs(sorted(job_ids))
        except CommandFailed:
            self._next_cancel_time = time.monotonic() + self._poll_seconds
            return
        for job in jobs:
            with self._condition:
                self._jobs_to_cancel.pop(job, None)
                self.forget_job(job)
            job.is_cancelled = True
            job.wakeup.set()


def _select_status(job: Job, claimed_id: str, snapshot: QueueSnapshot) -> JobStatus:
    """Return the status of the job that has claimed the workspace or else may do so, and update `job.other_ids`."""
    job_id = claimed_id or job.status.id or job.submitted_id
    statuses = snapshot.find_jobs(job_id, job.addresses)
    if claimed_id:
        candidates = [status for status in statuses if status.id == claimed_id]
    else:
        candidates = sorted(statuses, key=lambda status: (status.has_ended, status.state == "PENDING"))
    selected = candidates[0] if candidates else JobStatus(job_id, NOT_FOUND)
    job.other_ids = [status.id for status in statuses if status is not selected and not status.has_ended]
    return selected


def _needs_accounting(job: Job, status: JobStatus) -> bool:
    if status.state == "COMPLETING":
        return time.monotonic() - (job.completing_since or math.inf) >= MAX_COMPLETING_SECONDS / 2
    if status.state == "CANCELLED":  # Only sacct shows whether slurmd cancelled it, after a failed launch.
        return bool(status.node) and not job.claimed_id
    return status.state == NOT_FOUND and bool(status.id)
