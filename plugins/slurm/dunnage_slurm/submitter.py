"""One thread that submits calls with equal flags together, as a job array."""

import math
import re
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import batched, islice

from dunnage.backends import Request, Wakeup, map_concurrently, start_thread
from dunnage.errors import BackendUnavailable, DefinitionError
from dunnage_slurm.client import CommandFailed, SlurmClient
from dunnage_slurm.jobs import JobAddress, make_job_name
from dunnage_slurm.script import format_batch_script
from dunnage_slurm.settings import MAX_CALLS_PER_SUBMISSION, Settings, get_sbatch_flags

_QUEUE_FULL_ERROR = re.compile(r"(Max|Grp)SubmitJob|temporarily (un|dis)|job queue full|Rate limit exceeded")
_ARRAY_SIZE_ERROR = re.compile(r"Invalid job array specification")
_NOT_SENT_ERROR = re.compile(r"Unable to contact slurm controller \(connect|Connection refused|standby mode")
_POSSIBLY_SENT_ERROR = re.compile(
    r"Unable to contact slurm controller|Socket timed out|Zero Bytes were transmitted|Communication \w+ failure"
    r"|Message (send|receive) failure|Connection reset|Unexpected (message|missing socket)|Transport endpoint"
)
_DEFAULT_MAX_ARRAY_SIZE = 1000  # Slurm's default. A lower MaxArraySize is found by halving.
_QUIET_SECONDS, _MAX_GATHER_SECONDS = 0.1, 2.0
# At a concurrency limit, calls arrive one by one as earlier ones end. While many are in Slurm, later ones wait until
# they outnumber those, or for a time that grows with the number of calls so far.
_MIN_ACTIVE_COUNT, _WAITING_FACTOR = 10, 3
_DELAY_SECONDS_PER_CALL, _MAX_DELAY_POLL_COUNT = 0.2, 6
_RECORD_THREAD_COUNT = 8


@dataclass(eq=False)
class Submission:
    """The request to submit one call. The submitter sets `wakeup` when it changes an attribute.

    Attributes:
        request: The call's request.
        workspace_root: The directory with its `run` script.
        save_address: Records the job's address. It is called before `sbatch`, and the process may die after it.
        wakeup: Wakes the call's handle.
        is_done: Whether the submitter has finished with it.
        is_withdrawn: Whether the call no longer needs a job.
        address: The address of a job that may exist, or None.
        job_id: That job's id, or "" if `sbatch` printed none.
        delay_reason: Why the last `sbatch` did not succeed.
        error: Why it cannot be submitted.
        sequence_number: The number of equal calls that were submitted before it.
        position: The number of calls that precede it in its job.
        started_calls: The calls of its job that have started or been withdrawn. They all share this list.
    """

    request: Request
    workspace_root: str
    save_address: Callable[[JobAddress], None]
    wakeup: Wakeup
    is_done: bool = False
    is_withdrawn: bool = False
    address: JobAddress | None = None
    job_id: str = ""
    delay_reason: str = ""
    error: Exception | None = None
    sequence_number: int = 0
    position: int = 0
    started_calls: list[Submission] = field(default_factory=list)


@dataclass(eq=False)
class _Group:
    """The calls that can share an array. `active` has those in Slurm, and `backlog` those that have not started."""

    calls_per_job: int
    waiting: dict[Submission, None] = field(default_factory=dict)
    active: set[Submission] = field(default_factory=set)
    backlog: set[Submission] = field(default_factory=set)
    submitted_count: int = 0
    first_arrival_time: float = 0
    gathered_time: float = 0
    max_job_count: int = _DEFAULT_MAX_ARRAY_SIZE  # It is lowered while a submit limit is reached.
    delay_reason: str = ""


class JobSubmitter:
    """Gathers calls for a short time, and retries while a submit limit is reached or the controller is unreachable."""

    def __init__(self, client: SlurmClient, settings: Settings) -> None:
        self._client = client
        self._settings = settings
        self._condition = threading.Condition()
        self._groups: dict[Hashable, _Group] = {}
        self._waiting_groups: dict[_Group, None] = {}
        self._group_by_submission: dict[Submission, _Group] = {}
        self._max_array_size = _DEFAULT_MAX_ARRAY_SIZE
        self._retry_time = 0.0  # All delayed groups share it, so that their number does not multiply the retries.
        self._is_thread_running = False

    def add_submission(self, submission: Submission) -> None:
        """Queue `submission`, and return at once. `remove_submission` must follow."""
        request, now = submission.request, time.monotonic()
        calls_per_job = request.backend_options.get("calls_per_job", 1)
        timeout = request.options.timeout.max_runtime if calls_per_job > 1 else None
        key = request.task, bool(request.job_key), calls_per_job, timeout, get_sbatch_flags(request, self._settings)
        with self._condition:
            group = self._group_by_submission[submission] = self._groups.setdefault(key, _Group(calls_per_job))
            if not group.waiting:
                group.first_arrival_time = now
            group.gathered_time = now if request.is_only_call else now + _QUIET_SECONDS
            group.waiting[submission] = self._waiting_groups[group] = None
            submission.delay_reason = group.delay_reason
            self._condition.notify()
            if not self._is_thread_running:
                start_thread("sbatch", self._run_loop)
                self._is_thread_running = True

    def mark_started(self, submission: Submission) -> None:
        """Report that a job has claimed the call's workspace."""
        with self._condition:
            if (group := self._group_by_submission.get(submission)) and submission in group.backlog:
                group.backlog.remove(submission)
                submission.started_calls.append(submission)

    def remove_submission(self, submission: Submission) -> None:
        """Report that the call has ended or was stopped. Unless `sbatch` is running, `is_done` is true afterwards."""
        with self._condition:
            self.mark_started(submission)
            submission.is_withdrawn = True
            if group := self._group_by_submission.pop(submission, None):
                group.active.discard(submission)
                if submission in group.waiting:
                    del group.waiting[submission]
                    submission.is_done = True
                self._condition.notify()

    def count_earlier_calls(self, submission: Submission) -> int:
        """Estimate how many equal calls will start before this one."""
        group = self._group_by_submission.get(submission)
        if group is None or submission.started_calls:  # Its job is running.
            return max(submission.position - len(submission.started_calls), 0)
        return max(submission.sequence_number - (group.submitted_count - len(group.backlog)), 0)

    def _run_loop(self) -> None:
        while True:
            with self._condition:
                self._waiting_groups = {group: None for group in self._waiting_groups if group.waiting}
                if not self._waiting_groups:
                    self._is_thread_running = False
                    return
                group = min(self._waiting_groups, key=self._get_due_time)
                if (delay_seconds := self._get_due_time(group) - time.monotonic()) > 0:
                    self._condition.wait(delay_seconds)
                    continue
                submissions = list(islice(group.waiting, self._get_max_call_count(group)))
                for submission in submissions:
                    del group.waiting[submission]
                self._waiting_groups[group] = self._waiting_groups.pop(group)  # Delayed groups take turns.
            try:
                is_done = self._submit_calls(group, submissions)
            except Exception as error:  # The calls would otherwise wait for ever.
                is_done = True
                for submission in submissions:
                    submission.error = type(error)(*error.args)
            self._finish_submissions(group, submissions, is_done=is_done)

    def _get_max_call_count(self, group: _Group) -> int:
        max_job_count = min(group.max_job_count, self._max_array_size, MAX_CALLS_PER_SUBMISSION // group.calls_per_job)
        return max_job_count * group.calls_per_job

    def _get_due_time(self, group: _Group) -> float:
        if group.delay_reason:
            return self._retry_time
        if len(group.waiting) >= self._get_max_call_count(group):
            return 0
        if len(group.active) >= _MIN_ACTIVE_COUNT and len(group.waiting) < _WAITING_FACTOR * len(group.active):
            max_delay_seconds = _MAX_DELAY_POLL_COUNT * self._settings.poll_seconds
            return group.first_arrival_time + min(group.submitted_count * _DELAY_SECONDS_PER_CALL, max_delay_seconds)
        return min(group.gathered_time, group.first_arrival_time + _MAX_GATHER_SECONDS)

    def _submit_calls(self, group: _Group, submissions: Sequence[Submission]) -> bool:
        """Run `sbatch` once. Return False if it certainly created no job, and should be repeated."""
        request, jobs = submissions[0].request, list(batched(submissions, group.calls_per_job, strict=False))
        name = make_job_name(request.task, is_detached=bool(request.job_key))
        addresses = {
            submission: JobAddress(name, str(index) if len(jobs) > 1 else "")
            for index, job in enumerate(jobs)
            for submission in job
        }
        map_concurrently(lambda item: item.save_address(addresses[item]), submissions, _RECORD_THREAD_COUNT)
        flags = [*get_sbatch_flags(request, self._settings, len(jobs[0]))]
        flags += [f"--array=0-{len(jobs) - 1}"] if len(jobs) > 1 else []
        roots = [[submission.workspace_root for submission in job] for job in jobs]
        script = format_batch_script(roots, is_packed=group.calls_per_job > 1)

        def is_withdrawn() -> bool:
            return all(submission.is_withdrawn for submission in submissions)

        try:
            job_id = self._client.submit_job(name, flags, script, is_withdrawn)
        except CommandFailed as error:
            if not self._handle_failure(group, len(jobs), str(error), was_killed=is_withdrawn()):
                return False
            job_id = ""
        else:
            group.delay_reason = ""
            group.max_job_count = min(2 * group.max_job_count, _DEFAULT_MAX_ARRAY_SIZE)
        for job in jobs:
            for position, submission in enumerate(job):
                submission.position, submission.started_calls = position, job[0].started_calls
        for submission, address in addresses.items():
            submission.address = address
            submission.job_id = job_id and "_".join(filter(None, [job_id, address.array_index]))
        return True

    def _handle_failure(self, group: _Group, job_count: int, message: str, *, was_killed: bool) -> bool:
        """Prepare the next `sbatch`, and return whether this one may have created its jobs. Raise if it is final."""
        is_unsent = bool(_NOT_SENT_ERROR.search(message))
        # sbatch retries internally while the queue is full, so its last request may have had no response.
        if was_killed or (_POSSIBLY_SENT_ERROR.search(message) and not is_unsent):
            self._delay_group(group, "" if was_killed else f"Slurm's controller is not responding ({message})")
            return True
        if is_unsent:
            if not self._client.has_reached_controller:
                raise BackendUnavailable(f"Slurm's controller is not responding ({message})")
            self._delay_group(group, f"Slurm's controller is not responding ({message})")
        elif _QUEUE_FULL_ERROR.search(message):
            group.max_job_count = math.ceil(job_count / 2)
            if job_count == 1:
                self._delay_group(group, f"Slurm is temporarily not accepting jobs ({message})")
        elif job_count > 1 and _ARRAY_SIZE_ERROR.search(message):
            self._max_array_size = job_count // 2
        elif job_count > 1:  # A site's plugin may reject arrays with any message.
            group.max_job_count = 1
        else:
            raise DefinitionError(f"Slurm rejected the job: {message}")
        return False

    def _delay_group(self, group: _Group, reason: str) -> None:
        group.delay_reason = reason
        self._retry_time = time.monotonic() + self._settings.poll_seconds

    def _finish_submissions(self, group: _Group, submissions: Sequence[Submission], *, is_done: bool) -> None:
        with self._condition:
            for submission in submissions:
                submission.is_done = is_done or submission.is_withdrawn
                if is_done and not submission.is_withdrawn:
                    submission.sequence_number = group.submitted_count
                    group.submitted_count += 1
                    group.active.add(submission)
                    group.backlog.add(submission)
            group.waiting = {item: None for item in submissions if not item.is_done} | group.waiting
            self._waiting_groups[group] = None
            changed_submissions = [
                submission
                for submission in {**dict.fromkeys(submissions), **group.waiting}
                if submission.is_done or group.delay_reason not in ("", submission.delay_reason)
            ]
        for submission in changed_submissions:
            submission.delay_reason = group.delay_reason
            submission.wakeup.set()
