"""Follow one job through the files in its workspace, and through the watcher for its state in Slurm."""

import time
from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import replace

from dunnage.backends import DiskMonitor, Monitor, OneShotEvent, Outcome, Workspace
from dunnage.errors import BackendUnavailable, DunnageError, OutputError
from dunnage_slurm.files import NO_JOB, JobFiles, ScriptState
from dunnage_slurm.jobs import Job, check_pending_reason
from dunnage_slurm.outcomes import (
    is_out_of_memory,
    is_self_contained,
    make_outcome,
    make_termination_error,
    make_unstarted_error,
)
from dunnage_slurm.watcher import MAX_COMPLETING_SECONDS, JobWatcher

type Waits[R] = Generator[OneShotEvent, None, R]

_MIN_POLL_SECONDS, _MAX_POLL_SECONDS, _MAX_PENDING_POLL_SECONDS = 0.05, 5.0, 60.0
_POLL_FRACTION_OF_ELAPSED_TIME = 0.1
_POLL_SECONDS_PER_EARLIER_CALL = 0.1
_LEASE_INTERVAL_SECONDS = 3600


class Stopped(Exception):
    """Unwinds a wait after `Handle.stop`."""


class JobFollower:
    """Forwards a job's logs and progress to `monitor` until the call has an outcome.

    Args:
        wait: Suspends the call for at most the given seconds, and raises `Stopped` if the handle was stopped.
        count_earlier_calls: Estimates how many calls will start before this one.
        on_claim: Is called once a job has claimed the workspace.

    Attributes:
        was_alive: Whether a query has found the job unfinished.
        script_state: The last state that was read.
    """

    def __init__(
        self,
        task_name: str,
        job: Job,
        workspace: Workspace,
        monitor: Monitor,
        watcher: JobWatcher,
        file_wait_seconds: float,
        wait: Callable[[float], Waits[None]],
        count_earlier_calls: Callable[[], int],
        on_claim: Callable[[], None],
    ) -> None:
        self.was_alive = False
        self._task_name = task_name
        self._job = job
        self._files = JobFiles(workspace.root)
        self._disk_monitor = DiskMonitor(workspace)
        self._monitor = monitor
        self._watcher = watcher
        self._file_wait_seconds = file_wait_seconds
        self._wait = wait
        self._count_earlier_calls = count_earlier_calls
        self._on_claim = on_claim
        self._phase_start_time = time.monotonic()
        self.script_state = self._files.read_script_state()

    def follow_job(self) -> Waits[Outcome | DunnageError]:
        """Return the call's outcome or its error. If `job.claimed_id` is then "", the command has never started."""
        job, task_name = self._job, self._task_name
        with ExitStack() as stack:
            yield from self._wait_for_end(stack)
        status = job.status
        if self._files.is_cancellation_requested():
            return BackendUnavailable(f"task {task_name!r} was cancelled by `dunnage cancel` (Slurm job {job.id})")
        if not job.claimed_id:
            return make_unstarted_error(task_name, status, self.script_state)
        if error := make_termination_error(task_name, status, self.script_state):
            return error
        incomplete_file = None
        if not is_out_of_memory(status, self.script_state, is_packed=job.is_packed):
            incomplete_file = yield from self._wait_for_files()
        outcome = make_outcome(task_name, status, self.script_state, is_packed=job.is_packed)
        if isinstance(outcome, DunnageError):
            return outcome
        if incomplete_file and not outcome.exit_code:
            return OutputError(
                f"task {task_name!r} wrote {incomplete_file} on its node, but it is missing or incomplete on this host "
                f"after {self._file_wait_seconds:g} s. DUNNAGE_SLURM_FILE_WAIT_SECONDS sets that timeout."
            )
        return replace(outcome, disk_was_full=outcome.disk_was_full or self._disk_monitor.was_full)

    def forward_remaining_logs(self, is_stopped: Callable[[], bool]) -> None:
        """Forward the logs up to their ends, once the job no longer writes to them."""
        while self._files.forward_logs(self._monitor, logs_are_complete=True) and not is_stopped():
            pass

    def _wait_for_end(self, stack: ExitStack) -> Waits[None]:
        job, monitor = self._job, self._monitor
        has_started = has_ended = False
        lease_time = time.monotonic()
        while True:
            status = job.status  # It is read first, so that the events are at least as recent.
            script_state = self._read_script_state()
            self.was_alive |= bool(status.state) and not status.has_ended and not script_state.has_finished
            if script_state.has_started and not has_started:
                has_started, self._phase_start_time = True, time.monotonic()
                monitor.started()
                stack.enter_context(self._disk_monitor)
            if script_state.has_finished and not has_ended:
                has_ended, self._phase_start_time = True, time.monotonic()
                monitor.ended()
            if status is job.status and self._has_outcome(script_state):
                monitor.ended()
                return
            if has_ended or status.has_ended:
                self._watcher.prioritize_job(job)
            if time.monotonic() - lease_time > _LEASE_INTERVAL_SECONDS:
                lease_time = time.monotonic()
                self._files.renew_lease()
            has_more_logs = bool(job.claimed_id) and self._files.forward_logs(monitor)
            self._report_delay(is_running=has_started and not has_ended)
            yield from self._wait(0 if has_more_logs else self._get_poll_seconds())

    def _read_script_state(self) -> ScriptState:
        job = self._job
        self.script_state = script_state = self._files.read_script_state()
        if script_state.job_id and not job.claimed_id:
            job.claimed_id = script_state.job_id
            self._on_claim()
        if job.id:
            self._monitor.assigned(job.id, script_state.node or job.status.node)
        return script_state

    def _has_outcome(self, script_state: ScriptState) -> bool:
        """Slurm's final state is needed, since only it reveals that the command exited because of Slurm's SIGTERM."""
        job = self._job
        if is_self_contained(script_state) or (script_state.was_stopped and self._files.is_cancellation_requested()):
            return True
        if job.has_ended and not job.claimed_id and (claimant := self._files.claim_workspace()) != NO_JOB:
            job.claimed_id = claimant  # Its event has not propagated yet.
            self._on_claim()
        is_stuck = time.monotonic() - (job.completing_since or time.monotonic()) > MAX_COMPLETING_SECONDS
        return job.has_ended or (is_stuck and script_state.has_exited and job.status.id == job.id)

    def _report_delay(self, *, is_running: bool) -> None:
        status, query_error = self._job.status, self._watcher.query_error
        if is_running and status.state != "COMPLETING":
            return
        if query_error:
            self._monitor.waiting(f"Slurm's controller is not responding ({query_error})")
        elif status.state == "PENDING" and status.reason != "None" and not self._job.claimed_id:
            check_pending_reason(self._task_name, status)
            self._monitor.waiting(f"Slurm job {status.id} is pending ({status.reason})")
        elif time.monotonic() - (self._job.completing_since or time.monotonic()) > MAX_COMPLETING_SECONDS:
            self._monitor.waiting(f"Slurm job {status.id} is completing, and its final state is not known yet")

    def _wait_for_files(self) -> Waits[str | None]:
        """Wait for the job's files to propagate. Return the file that timed out, if any."""
        incomplete_file: str | None = "events"
        self._phase_start_time = last_progress_time = time.monotonic()
        while True:
            script_state, previous_file = self._read_script_state(), incomplete_file
            if script_state.has_finished and not (incomplete_file := self._files.find_incomplete_file(script_state)):
                return None
            if incomplete_file != previous_file:
                last_progress_time = time.monotonic()
            if time.monotonic() - last_progress_time > self._file_wait_seconds:
                return incomplete_file
            self._monitor.waiting(f"its job has ended, and {incomplete_file} has not yet propagated to this host")
            yield from self._wait(self._get_poll_seconds())

    def _get_poll_seconds(self) -> float:
        """The interval grows with the elapsed time and with the queue, so only imminent events are polled often."""
        seconds = min((time.monotonic() - self._phase_start_time) * _POLL_FRACTION_OF_ELAPSED_TIME, _MAX_POLL_SECONDS)
        is_next = self._job.status.state == "RUNNING" and not self._job.is_packed
        earlier_call_count = 0 if is_next else self._count_earlier_calls()
        queue_seconds = min(earlier_call_count * _POLL_SECONDS_PER_EARLIER_CALL, _MAX_PENDING_POLL_SECONDS)
        return max(seconds, queue_seconds, _MIN_POLL_SECONDS)
