"""What a job's record says about Slurm, and the queries and cancellations that need only records."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from dunnage.backends import JobRecord, JobRegistry, JobState
from dunnage.errors import BackendUnavailable
from dunnage_slurm.client import SlurmClient
from dunnage_slurm.files import NO_JOB, JobFiles, ScriptState
from dunnage_slurm.jobs import JobAddress, JobStatus
from dunnage_slurm.watcher import QueueSnapshot

CANCEL_TIMEOUT_SECONDS = 8
_POLL_SECONDS = 0.05


class JobData(NamedTuple):
    """The `data` of a `JobRecord`.

    Attributes:
        workspace_root: The directory that the job runs in. No other attempt has the same one.
        flags: The options of `sbatch` that the call asked for.
        is_packed: Whether the job may run other calls too.
        cluster_name: The cluster of a detached job, since several clusters can share a home.
        addresses: Every job that may have been submitted for the workspace.
        mounted_paths: The path that is mounted at each target in the input directory.
        shared_paths: The result of `list_shared_paths`.
        input_version: The result of `compute_version` for those paths.
    """

    workspace_root: str
    flags: Sequence[str]
    is_packed: bool
    cluster_name: str = ""
    addresses: Sequence[JobAddress] = ()
    mounted_paths: Sequence[tuple[str, str]] = ()
    shared_paths: Sequence[str] = ()
    input_version: str = ""

    @classmethod
    def from_record(cls, record: JobRecord) -> Self:
        """Parse `record.data`."""
        data = cls(**record.data)
        return data._replace(flags=tuple(data.flags), addresses=[JobAddress(*address) for address in data.addresses])

    def read_script_state(self) -> ScriptState | None:
        """Return the state of the job's script, or None if the workspace is missing."""
        with suppress(FileNotFoundError):
            return JobFiles(self.workspace_root).read_script_state()
        return None


def check_cluster(record: JobRecord, client: SlurmClient) -> None:
    """Raise BackendUnavailable if the job is on another cluster, since this one would report it as not found."""
    job_cluster = JobData.from_record(record).cluster_name
    if job_cluster and client.cluster_name not in ("", job_cluster):
        raise BackendUnavailable(
            f"{record.label} has the detached job {record.job_id} on the cluster {job_cluster}, and this is "
            f"{client.cluster_name}. Adopt it there, or run `dunnage cancel {record.run_id}` there."
        )


def query_states(records: Sequence[JobRecord], client: SlurmClient) -> dict[str, JobState]:
    """Implement `ClusterBackend.query_jobs`."""
    snapshot = QueueSnapshot(client.query_queue())  # The files are read second, so a job that ends now is not lost.
    states: dict[str, JobState] = {}
    for record in records:
        script_state = JobData.from_record(record).read_script_state()
        if script_state and script_state.has_exited:
            states[record.key] = "finished"
        elif _find_live_jobs(record, script_state, snapshot, client):
            states[record.key] = "running" if script_state and script_state.job_id else "pending"
        else:
            states[record.key] = "lost"
    return states


def cancel_records(records: Sequence[JobRecord], client: SlurmClient, registry: JobRegistry) -> None:
    """Implement `ClusterBackend.cancel_jobs`, and wait until the containers no longer write to their workspaces."""
    script_states = {record.key: JobData.from_record(record).read_script_state() for record in records}
    records = [record for record in records if not ((state := script_states[record.key]) and state.has_finished)]
    if not records:
        return
    running_data = []
    for record in records:
        check_cluster(record, client)
        with suppress(FileNotFoundError):
            if JobFiles((data := JobData.from_record(record)).workspace_root).request_cancellation() != NO_JOB:
                running_data.append((record, data))
    snapshot, needed_addresses = QueueSnapshot(client.query_queue()), find_needed_addresses(registry)
    live_jobs = {record.key: _find_live_jobs(record, script_states[record.key], snapshot, client) for record in records}
    statuses = {status for statuses in live_jobs.values() for status in statuses}
    client.cancel_jobs(sorted(status.id for status in statuses if status.address not in needed_addresses))
    deadline = time.monotonic() + CANCEL_TIMEOUT_SECONDS
    for record, data in running_data:
        while live_jobs[record.key] and time.monotonic() < deadline:
            if (script_state := data.read_script_state()) is None or script_state.has_finished:
                break
            time.sleep(_POLL_SECONDS)


def find_needed_addresses(registry: JobRegistry) -> set[JobAddress]:
    """Return the jobs with several calls that have a call that has neither finished nor been cancelled."""
    addresses: set[JobAddress] = set()
    for data in map(JobData.from_record, registry.list_records()):
        if data.is_packed and not addresses.issuperset(data.addresses):
            with suppress(OSError):
                files = JobFiles(data.workspace_root)
                script_state = files.read_script_state()
                # A cancellation of the job would void an exit that it has not confirmed yet.
                is_settled = script_state.has_finished and (script_state.is_confirmed or script_state.was_stopped)
                if not (is_settled or files.is_cancellation_requested()):
                    addresses.update(data.addresses)
    return addresses


def _find_live_jobs(
    record: JobRecord, script_state: ScriptState | None, snapshot: QueueSnapshot, client: SlurmClient
) -> list[JobStatus]:
    check_cluster(record, client)
    job_id = (script_state.job_id if script_state else "") or record.job_id
    statuses = snapshot.find_jobs(job_id, JobData.from_record(record).addresses)
    return [status for status in statuses if not status.has_ended]
