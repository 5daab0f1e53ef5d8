"""The record and the result of a call."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from dunnage._definition.resources import Resources
from dunnage._execution.request import Request


@dataclass(eq=False, slots=True, weakref_slot=True)
class CallRecord:
    """The metadata of one call, updated as it progresses. Secrets are redacted in every field except `request`.

    Attributes:
        id: The name of the call in `dunnage logs` and `dunnage shell`.
        run: An id that all the calls of one process share.
        task: The task's name.
        label: The task and a summary of its arguments: `align(sample='s1', r1=s1.fq)`, or its `label`: `align(s1)`.
        inputs: The inputs as JSON data, with files at the caller's paths. A long value is truncated.
        image: The image, as the task names it.
        resources: What its last attempt requested.
        local_logs: Whether its logs are displayed.
        is_temporary: It was made inside `temporary_outputs` or `fake`, so a plugin must persist nothing about it.
        item: Its index in a map.
        parent_groups: `parents`, as one tuple for each future. Calls that take the same future share that tuple.
        status: Its current state. It is `skipped` if a future among its arguments failed or was cancelled.
        cached: Whether it was a cache hit.
        backend: The name of the backend.
        image_id: The id that the backend gave the image.
        command: What runs: the script as its author wrote it, or else the command line.
        queued_at: When it was made, in seconds since the epoch.
        started_at: When its first attempt began, or None if it made none.
        finished_at: When it ended.
        attempts: The number of attempts that have started.
        exit_code: The exit status of the last attempt.
        peak_memory: The peak memory of the last attempt in bytes, or None if the backend cannot measure it.
        cpu_seconds: The CPU time of all the last attempt's processes, or None if the backend cannot measure it.
        error: Why it failed.
        log: Its log file, if a plugin writes one. The history plugin does.
        leftovers: The directory with the partial outputs of a failed call, if it wrote any.
        output_locations: The paths or URIs of its returned and published files, by output. A lazy one may not exist.
        job_id: The cluster's id for the job of the last attempt, or None on a backend that has no jobs.
        node: The cluster node that ran the last attempt.
        request: The request of the last attempt. It is cleared when the call has finished.
    """

    id: str
    run: str
    task: str
    label: str
    inputs: dict[str, Any]
    image: str
    resources: Resources
    queued_at: float
    local_logs: bool = True
    is_temporary: bool = False
    item: int | None = None
    parent_groups: tuple[tuple[str, ...], ...] = ()
    status: Literal["queued", "running", "succeeded", "failed", "skipped", "cancelled"] = "queued"
    cached: bool = False
    backend: str | None = None
    image_id: str | None = None
    command: str | None = None
    started_at: float | None = None
    finished_at: float | None = None
    attempts: int = 0
    exit_code: int | None = None
    peak_memory: int | None = None
    error: str | None = None
    log: Path | None = None
    leftovers: Path | None = None
    request: Request | None = field(default=None, repr=False)
    cpu_seconds: float | None = None
    output_locations: dict[str, list[str]] = field(default_factory=dict)
    job_id: str | None = None
    node: str | None = None

    @property
    def seconds(self) -> float | None:
        """The time from its first attempt, or else from its creation, to its end. It is None until it has ended."""
        return self.finished_at and self.finished_at - (self.started_at or self.queued_at)

    @property
    def parents(self) -> tuple[str, ...]:
        """The ids of the calls whose futures it took, or whose `then` made it. It is final once it has its inputs."""
        return tuple(dict.fromkeys(call_id for group in self.parent_groups for call_id in group))

    def __repr__(self) -> str:
        return f"<CallRecord {self.id} {self.label} {'cached' if self.cached else self.status}>"


@dataclass(frozen=True)
class Result:
    """The return value of `task.run`.

    Attributes:
        outputs: The outputs by name, in their declared order.
        cached: Whether it was a cache hit.
        record: The call's record.
    """

    outputs: dict[str, Any]
    cached: bool
    record: CallRecord = field(compare=False)
