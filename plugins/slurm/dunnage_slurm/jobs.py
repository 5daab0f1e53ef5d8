"""Job names, and the mapping from Slurm's job states and pending reasons to errors."""

import os
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from dunnage.backends import Wakeup, current_owner
from dunnage.errors import BackendUnavailable, DefinitionError, DunnageError, JobInterrupted, TaskTimeout

NOT_FOUND = "NOT_FOUND"  # Not a Slurm state: neither the controller nor the accounting database has the job.

_ERROR_BY_STATE: dict[str, tuple[type[DunnageError], str]] = {
    "TIMEOUT": (TaskTimeout, "reached the time limit of its job"),
    "DEADLINE": (TaskTimeout, "could not finish by the deadline of its job"),
    "NODE_FAIL": (JobInterrupted, "was terminated by a node failure"),
    "BOOT_FAIL": (JobInterrupted, "was allocated a node that failed to boot"),
    "PREEMPTED": (JobInterrupted, "was preempted by another job"),
    # This class is not retried, so a retry cannot override a manual `scancel`.
    "CANCELLED": (BackendUnavailable, "was cancelled from outside Dunnage"),
}
# Any other state, such as one that a later Slurm release adds, means that the job has not ended.
FINAL_STATES = frozenset({*_ERROR_BY_STATE, "COMPLETED", "FAILED", "OUT_OF_MEMORY", NOT_FOUND})

# These are per-job limits, so the job stays pending when other jobs end. PartitionNodeLimit and InvalidAccount are
# omitted, since Slurm also reports them while nodes are down and while it loads its accounts. For a partition's list
# of accounts or QOS, squeue prints a sentence in place of the reason's name.
_PERMANENT_PENDING_REASON = re.compile(
    r"PartitionTimeLimit|PartitionConfig|BadConstraints|MaxMemPerLimit|DependencyNeverSatisfied|InvalidQOS"
    r"|(QOS|Account)NotAllowed|QOSMin\w+|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?"
    r"|Job's.(QOS|account).not.(permitted|known).*"
)
_JOB_NAME = re.compile(r"[\w.-]*@dunnage\.([\w.]+)-[0-9a-f]+", re.ASCII)
_DETACHED_OWNER = "detached"  # It is not the id of any process, so no such job is an orphan.


class JobAddress(NamedTuple):
    """Identifies a job before Slurm has given it an id.

    Attributes:
        name: The name of its submission, which is unique.
        array_index: Its index in a job array, or "".
    """

    name: str
    array_index: str


class JobStatus(NamedTuple):
    """One row of the output of `squeue` or `sacct`. The id of an array's element is `ARRAY_INDEX`."""

    id: str
    state: str
    reason: str = ""
    partitions: str = ""
    node: str = ""
    name: str = ""
    cancelling_uid: str = ""

    @property
    def address(self) -> JobAddress:
        """The address that the job was submitted with, unless it has been renamed."""
        return JobAddress(self.name, self.id.partition("_")[2])

    @property
    def has_ended(self) -> bool:
        """Whether the state is final."""
        return self.state in FINAL_STATES


@dataclass(eq=False)
class Job:
    """The Slurm job of one call, shared by the call's handle and the watcher.

    `sbatch` can fail and still submit, so several jobs may exist for the call. Only the one that claims its workspace
    runs the command.

    Attributes:
        addresses: Every job that may have been submitted for the call.
        wakeup: Is set when another attribute changes.
        is_packed: Whether the job may run other calls too.
        submitted_id: The id that `sbatch` printed, or "" if that is unknown.
        claimed_id: The id of the job that has claimed the workspace, or "".
        status: The last status from Slurm. Its state is "" until the first query.
        other_ids: The unfinished jobs at `addresses`, other than the one in `status`.
        completing_since: The monotonic time of the first query that found it in the state COMPLETING.
        is_cancelled: Whether a requested cancellation has succeeded.
    """

    addresses: list[JobAddress]
    wakeup: Wakeup
    is_packed: bool
    submitted_id: str = ""
    claimed_id: str = ""
    status: JobStatus = JobStatus("", "")  # noqa: RUF009
    other_ids: list[str] = field(default_factory=list)
    completing_since: float | None = None
    is_cancelled: bool = False

    @property
    def id(self) -> str:
        """The id of the job that runs the call, or is expected to. It is "" if none is known."""
        return self.claimed_id or self.status.id or self.submitted_id

    @property
    def has_ended(self) -> bool:
        """Whether Slurm has reported a final state for that job."""
        return self.status.has_ended and self.status.id == self.id


def make_job_name(task_name: str, *, is_detached: bool) -> str:
    """Return a unique job name that starts with `task_name`, since `squeue` truncates names by default."""
    owner = _DETACHED_OWNER if is_detached else current_owner()
    return f"{re.sub(r'[^A-Za-z0-9_.-]', '_', task_name)[:60]}@dunnage.{owner}-{os.urandom(6).hex()}"


def parse_job_owner(job_name: str) -> str | None:
    """Return the owner id of the process that a job is tied to, or None if it is detached or is not Dunnage's."""
    match = _JOB_NAME.fullmatch(job_name)
    return match[1] if match and match[1] != _DETACHED_OWNER else None


def describe_job(status: JobStatus) -> str:
    """Return the job's id and state, for an error message."""
    return f"Slurm job {status.id}: {'not found' if status.state == NOT_FOUND else status.state}"


def make_state_error(task_name: str, status: JobStatus) -> DunnageError | None:
    """Return the error for a job that Slurm terminated, or None for any other state."""
    if status.state not in _ERROR_BY_STATE:
        return None
    error_class, description = _ERROR_BY_STATE[status.state]
    return error_class(f"task {task_name!r} {description} ({describe_job(status)})")


def check_pending_reason(task_name: str, status: JobStatus) -> None:
    """Raise DefinitionError if Slurm will never start a pending job."""
    # For a job with several partitions, Slurm reports the reason for only one of them.
    if "," not in status.partitions and _PERMANENT_PENDING_REASON.fullmatch(status.reason):
        raise DefinitionError(
            f"task {task_name!r} can never start with these options (Slurm job {status.id}: {status.reason})"
        )
