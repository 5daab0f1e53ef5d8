"""Decide how a call ended, from Slurm's status of its job and the events of its script."""

from dunnage.backends import Outcome
from dunnage.errors import BackendUnavailable, ContainerFailed, DunnageError, JobInterrupted, StorageError
from dunnage.storage import get_home
from dunnage_slurm.files import ScriptState
from dunnage_slurm.jobs import NOT_FOUND, JobStatus, describe_job, make_state_error

SIGKILL_EXIT_CODE = 137


def is_self_contained(script_state: ScriptState) -> bool:
    """Return whether the events decide the outcome, whatever the final state of the job will be."""
    return script_state.has_exited and script_state.is_confirmed and script_state.oom_kill_count is not None


def is_out_of_memory(status: JobStatus, script_state: ScriptState, *, is_packed: bool) -> bool:
    """Return whether a process of this call was killed for lack of memory. Slurm's state covers all calls of a job."""
    if is_packed and script_state.oom_kill_count is not None:
        return script_state.oom_kill_count > 0
    return status.state == "OUT_OF_MEMORY" or status.reason == "OutOfMemory" or bool(script_state.oom_kill_count)


def make_termination_error(task_name: str, status: JobStatus, script_state: ScriptState) -> DunnageError | None:
    """Return the error for a call that was running when Slurm terminated its job."""
    return None if script_state.has_exited and script_state.is_confirmed else make_state_error(task_name, status)


def make_unstarted_error(task_name: str, status: JobStatus, script_state: ScriptState) -> DunnageError:
    """Return the error for a call whose job has ended without claiming its workspace."""
    # When the Prolog or the launch fails, slurmd cancels a job that it may not requeue, as root.
    was_killed_by_node = status.state == "CANCELLED" and status.node and status.cancelling_uid in ("", "0")
    if (was_killed_by_node or status.reason == "JobLaunchFailure") and not script_state.was_allocated:
        return JobInterrupted(
            f"task {task_name!r} could not be launched on node {status.node}, whose Prolog may have failed "
            f"({describe_job(status)})"
        )
    # Slurm keeps no record of a pending element of an array that is cancelled.
    state_error = make_state_error(task_name, status._replace(state=status.state.replace(NOT_FOUND, "CANCELLED")))
    return state_error or BackendUnavailable(
        f"the job of task {task_name!r} wrote nothing in {get_home()}. DUNNAGE_HOME must be on a file system "
        f"that the nodes share, at the same path ({describe_job(status)})"
    )


def make_outcome(
    task_name: str, status: JobStatus, script_state: ScriptState, *, is_packed: bool
) -> Outcome | DunnageError:
    """Return the outcome of a call whose job Slurm did not terminate, or the reason why it has none."""
    exit_code = script_state.exit_code if script_state.has_exited else None
    oom_killed = is_out_of_memory(status, script_state, is_packed=is_packed)
    if oom_killed:
        exit_code = exit_code or SIGKILL_EXIT_CODE
    elif script_state.has_input_mismatch:
        return StorageError(
            f"task {task_name!r} did not run: an input file is missing or different on its node. Inputs must be "
            f"on a file system that the nodes share, and must not change while the job is pending "
            f"({describe_job(status)})"
        )
    if exit_code is None or (status.state == "FAILED" and not exit_code and not is_packed):
        return ContainerFailed(f"the job of task {task_name!r} ended without an exit status ({describe_job(status)})")
    return Outcome(
        exit_code,
        oom_killed=oom_killed,
        peak_memory=script_state.peak_memory,
        cpu_seconds=script_state.cpu_seconds,
        disk_was_full=script_state.disk_was_full,
    )
