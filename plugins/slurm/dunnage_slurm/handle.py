"""Run one attempt in a batch job, or adopt the job of an earlier process."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from dunnage import to_seconds
from dunnage.backends import Handle, JobRecord, JobRegistry, Monitor, OneShotEvent, Outcome, Request, Wakeup, Workspace
from dunnage.errors import BackendUnavailable, ContainerFailed, DunnageError, StorageError
from dunnage_apptainer.launcher import Launcher
from dunnage_slurm.client import SlurmClient
from dunnage_slurm.files import NO_JOB, JobFiles
from dunnage_slurm.follower import JobFollower, Stopped, Waits
from dunnage_slurm.inputs import compute_version, list_shared_paths, retain_sources
from dunnage_slurm.jobs import NOT_FOUND, Job, JobAddress
from dunnage_slurm.outcomes import SIGKILL_EXIT_CODE
from dunnage_slurm.records import CANCEL_TIMEOUT_SECONDS, JobData, check_cluster
from dunnage_slurm.script import write_run_script
from dunnage_slurm.settings import Settings, get_sbatch_flags
from dunnage_slurm.submitter import JobSubmitter, Submission
from dunnage_slurm.watcher import JobWatcher

_CANCEL_POLL_SECONDS = 0.1
_MIN_ADOPTED_QUEUE_LENGTH = 20  # The position of an adopted call in the queue is unknown.


class ClusterContext(NamedTuple):
    """The objects that all handles of a backend share."""

    settings: Settings
    launcher: Launcher
    client: SlurmClient
    submitter: JobSubmitter
    watcher: JobWatcher
    registry: JobRegistry


class SlurmHandle(Handle):
    """Does all its waiting in `start`, so that neither a pending nor a running job occupies a thread.

    The record of a job is written before the job is submitted, and the script's claim of the workspace lets only one
    job run the command. So the process may die at any point, and the next one may always submit the workspace again.
    """

    def __init__(self, request: Request, context: ClusterContext) -> None:
        self.workspace: Workspace = Workspace(request.scratch)
        self.keeps_outputs = bool(request.job_key)
        self._request = request
        self._context = context
        self._calls_per_job: int = request.backend_options.get("calls_per_job", 1)
        self._wakeup = Wakeup()
        self._is_stopped = self._has_left_job = False
        self._record: JobRecord | None = None  # `close` removes it.
        self._job: Job | None = None
        self._submission: Submission | None = None
        self._follower: JobFollower | None = None
        self._result: Outcome | Exception = Outcome(SIGKILL_EXIT_CODE)

    def start(self, monitor: Monitor) -> Iterator[OneShotEvent]:
        self._monitor = monitor
        try:
            result = yield from self._adopt_job()
            self._result = result or (yield from self._run_new_job())
        except Stopped:
            pass
        except Exception as error:
            is_file_error = isinstance(error, OSError) and not isinstance(error, DunnageError)
            message = f"task {self._request.task!r} cannot use its work directory: {error}"
            self._result = StorageError(message) if is_file_error else error
        yield from self._release_job()

    def run(self, monitor: Monitor) -> Outcome:
        if self._follower and not self._is_detaching():
            with suppress(FileNotFoundError):
                self._follower.forward_remaining_logs(lambda: self._is_stopped)
        if isinstance(self._result, Exception):
            raise self._result
        if self._record and self._record.is_detached and not self._is_stopped:
            self._update_record(is_collected=True)
        return self._result

    def stop(self) -> None:
        self._is_stopped = True
        self._wakeup.set()

    def close(self) -> None:
        if self._record and not self._is_detaching():
            self._context.registry.remove_record(self._record.key)
        if not self._request.job_key:
            self.workspace.remove()

    def _is_detaching(self) -> bool:
        """Return whether to leave the job for a later process. There is none until it has an address."""
        has_job = self._record is not None and bool(self._record.data["addresses"])
        return self._has_left_job or (has_job and bool(self._request.job_key) and self._monitor.is_detaching)

    def _adopt_job(self) -> Waits[Outcome | DunnageError | None]:
        """Follow the job that an earlier process submitted. Return None if there is none, or it must be replaced."""
        request, context = self._request, self._context
        if not request.job_key or (record := context.registry.read_record(request.job_key)) is None:
            return None
        check_cluster(record, context.client)
        data = JobData.from_record(record)
        self._record = context.registry.adopt_record(request, self._monitor)
        self.workspace = Workspace(data.workspace_root)
        if not data.addresses:
            return None
        self._job = job = Job(list(data.addresses), self._wakeup, data.is_packed, record.job_id)
        has_other_flags = data.flags != get_sbatch_flags(request, context.settings)
        if not (reason := self._find_obstacle(record, data, has_other_flags=has_other_flags)):
            self._monitor.log_message(f"{request.task}: adopted Slurm job {record.job_id or data.addresses[-1].name}")
            self._restore_mount_points(data)
            JobFiles(data.workspace_root).renew_lease()
            context.watcher.watch_job(job)
            result = yield from self._follow_job(is_adopted=True)
            reason = self._find_stale_failure(result, has_other_flags=has_other_flags and self._job is job)
            if not reason:
                return result
        self._monitor.log_message(f"{request.task}: Slurm job {job.id or '(id unknown)'} is replaced, since {reason}")
        yield from self._release_job()
        if self._is_stopped:
            raise Stopped
        if self._record is None:
            raise BackendUnavailable(f"Slurm job {job.id} of task {request.task!r} could not be cancelled")
        return None

    def _find_obstacle(self, record: JobRecord, data: JobData, *, has_other_flags: bool) -> str:
        """Return why the job of `record` cannot give this call's result, or ""."""
        files, script_state = JobFiles(data.workspace_root), data.read_script_state()
        if script_state is None:
            return "its work directory is missing"
        if not record.is_detached or files.is_cancellation_requested():
            return "it was cancelled"
        if compute_version(data.shared_paths) != data.input_version:
            return "an input was written after the job was submitted"
        if has_other_flags and not script_state.job_id and files.claim_workspace() == NO_JOB:
            return "it has not started, and its resources or options have changed"
        max_age_seconds = to_seconds(self._request.options.cache.max_age)
        if script_state.has_finished and 0 < max_age_seconds < time.time() - files.get_last_event_time():
            return "its result is older than max_age"
        if record.is_collected and files.find_incomplete_file(script_state):
            return "some of its outputs have been removed"
        return ""

    def _find_stale_failure(self, result: Outcome | DunnageError, *, has_other_flags: bool) -> str:
        """Return why the failure of an adopted job does not count as a failed attempt of this call, or ""."""
        assert self._follower
        if isinstance(result, Outcome) and not result.exit_code:
            return ""
        is_cancelled = isinstance(result, BackendUnavailable)
        if is_cancelled and self._follower.was_alive:  # Somebody wants it to stop now.
            return ""
        if has_other_flags:
            return "it has failed, and its resources or options have changed"
        if self._follower.script_state.has_input_mismatch:
            return "its inputs had changed when it started"
        is_lost = type(result) is ContainerFailed and not self._follower.was_alive
        return "it ended without a result" if is_cancelled or is_lost else ""

    def _restore_mount_points(self, data: JobData) -> None:
        for target, path in data.mounted_paths:
            with suppress(FileNotFoundError):
                self.workspace.mount_points[os.lstat(f"{self.workspace.inputs}/{target}").st_ino] = path

    def _run_new_job(self) -> Waits[Outcome | DunnageError]:
        self._create_workspace()
        yield from self._submit_job([])
        return (yield from self._follow_job(is_adopted=False))

    def _create_workspace(self) -> None:
        request, context, key = self._request, self._context, self._request.job_key
        data = JobData(request.scratch, get_sbatch_flags(request, context.settings), self._calls_per_job > 1)
        if key:
            context.registry.remove_record(key)
            root = f"{context.registry.get_directory(key)}/{os.urandom(4).hex()}"
            data = data._replace(workspace_root=root, cluster_name=context.client.cluster_name)
        self._record = context.registry.create_record(request, self._monitor, data._asdict())
        self._follower, self.workspace = None, Workspace(data.workspace_root)
        (workspace := self.workspace).create()
        JobFiles(workspace.root).create_empty_files()
        request = retain_sources(request, workspace) if key else request
        command = context.launcher.prepare_command(request, workspace)
        has_time_limit = any(flag.startswith("--time=") for flag in data.flags)
        write_run_script(request, workspace, command, context.settings.file_wait_seconds, has_time_limit=has_time_limit)
        if key:
            paths, shared_paths = set(workspace.mount_points.values()), list_shared_paths(request, workspace)
            data = data._replace(
                mounted_paths=[(item.target, item.location) for item in request.sources if item.location in paths],
                shared_paths=shared_paths,
                input_version=compute_version(shared_paths),
            )
            self._record = replace(self._record, data=data._asdict())  # It is written with the job's address.
            request.check_inputs()

    def _submit_job(self, earlier_addresses: list[JobAddress]) -> Waits[None]:
        """Submit the workspace, and make the watcher follow each job that may exist for it."""

        def save_address(address: JobAddress) -> None:
            assert self._record
            self._update_record(job_id="", data={**self._record.data, "addresses": [*earlier_addresses, address]})

        self._submission = submission = Submission(self._request, self.workspace.root, save_address, self._wakeup)
        self._job = Job(earlier_addresses, self._wakeup, self._calls_per_job > 1)
        self._context.submitter.add_submission(submission)
        try:
            while not submission.is_done:
                if submission.delay_reason:
                    self._monitor.waiting(submission.delay_reason)
                yield from self._wait(None)
        except Stopped:
            self._context.submitter.remove_submission(submission)
            while not submission.is_done:  # `sbatch` is running.
                yield self._wakeup.wait()
            raise
        finally:
            if submission.address:
                self._job.addresses, self._job.submitted_id = (
                    [*earlier_addresses, submission.address],
                    submission.job_id,
                )
                self._update_record(job_id=submission.job_id)
        if submission.error:
            raise submission.error
        self._context.watcher.watch_job(self._job)
        if not submission.job_id:
            self._monitor.waiting(submission.delay_reason or "sbatch printed no job id")

    def _follow_job(self, *, is_adopted: bool) -> Waits[Outcome | DunnageError]:
        """Wait for the call's result, and submit the workspace again if its job ends without having run it."""
        context, skipped_count = self._context, 0
        while True:
            assert self._job
            job, submission = self._job, self._submission
            self._follower = follower = JobFollower(
                self._request.task,
                job,
                self.workspace,
                self._monitor,
                context.watcher,
                context.settings.file_wait_seconds,
                self._wait,
                self._count_earlier_calls,
                self._report_claim,
            )
            result = yield from follower.follow_job()
            files = JobFiles(self.workspace.root)
            if job.claimed_id or files.is_cancellation_requested():
                return result
            is_unsubmitted = job.status.state == NOT_FOUND and not job.id
            # An earlier call of the same job may have used up its time, or been running when it was preempted.
            is_skipped = follower.script_state.was_allocated and job.status.state != "CANCELLED"
            skipped_count += is_skipped
            has_ended_unobserved = is_adopted and submission is None and not follower.was_alive
            if not (is_unsubmitted or has_ended_unobserved or (is_skipped and skipped_count <= self._calls_per_job)):
                return result
            context.watcher.forget_job(job)
            self._release_submission()
            files.release_claim()
            yield from self._submit_job(job.addresses if is_unsubmitted else [])

    def _count_earlier_calls(self) -> int:
        if self._job is None or self._job.claimed_id:
            return 0
        if self._submission:
            return self._context.submitter.count_earlier_calls(self._submission)
        return max(int(self._job.addresses[-1].array_index or 0), _MIN_ADOPTED_QUEUE_LENGTH)

    def _report_claim(self) -> None:
        if self._submission:
            self._context.submitter.mark_started(self._submission)

    def _release_submission(self) -> None:
        if self._submission:
            self._context.submitter.remove_submission(self._submission)

    def _release_job(self) -> Waits[None]:
        """Stop watching the job. Unless it is left for a later process, cancel what may still run."""
        self._release_submission()
        job, self._job, self._submission = self._job, None, None
        if job is None or not job.addresses:
            return
        has_finished = job.has_ended or bool(self._follower and self._follower.script_state.has_exited)
        self._has_left_job = self._is_stopped and self._is_detaching()
        if not self._has_left_job and (not has_finished or (job.other_ids and not job.is_packed)):
            yield from self._cancel_job(job, has_finished=has_finished)
        self._context.watcher.forget_job(job)

    def _cancel_job(self, job: Job, *, has_finished: bool) -> Waits[None]:
        """Cancel `job` and wait for its container to exit, so that it does not write to a workspace being removed."""
        files, deadline = JobFiles(self.workspace.root), time.monotonic() + CANCEL_TIMEOUT_SECONDS
        is_running = False
        with suppress(OSError):
            if not has_finished and (claimant := files.request_cancellation()) != NO_JOB:
                job.claimed_id, is_running = claimant, True
        self._context.watcher.cancel_job(job, keeps_claimant=has_finished)
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            try:
                is_running = is_running and not (job.has_ended or files.read_script_state().has_finished)
            except OSError:
                is_running = False
            if job.is_cancelled and not is_running:
                return
            yield self._wakeup.wait(_CANCEL_POLL_SECONDS if is_running else remaining_seconds)
        if not (job.is_cancelled or has_finished):  # The record stays, for the reaper or `dunnage clean`.
            with suppress(OSError):
                self._update_record(is_detached=False)
            self._record = None

    def _wait(self, timeout_seconds: float | None) -> Waits[None]:
        if not self._is_stopped:
            yield self._wakeup.wait(timeout_seconds)
        if self._is_stopped:
            raise Stopped

    def _update_record(self, **changes: Any) -> None:
        assert self._record
        self._record = replace(self._record, **changes)
        self._context.registry.write_record(self._record)
