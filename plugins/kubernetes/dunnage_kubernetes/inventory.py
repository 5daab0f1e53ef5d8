"""Query and cancel Jobs by their records, and rebuild the records of Jobs that another home has created."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import batched
from typing import NamedTuple

from dunnage.backends import OWNER_LABEL, JobRecord, JobState
from dunnage.errors import BackendUnavailable
from dunnage_kubernetes.api import ApiClient, CancelCheck, Json
from dunnage_kubernetes.cluster import Cluster
from dunnage_kubernetes.labels import DETACHED_LABEL, JOB_LABEL, PRIMARY_ANNOTATION, RUN_ANNOTATION, TASK_LABEL
from dunnage_kubernetes.manifest import HELPER_CONTAINER
from dunnage_kubernetes.pod import Pod

_NAMES_PER_SELECTOR = 50  # Proxies limit the length of a URL.
_QUERY_RETRY_TIMEOUT_SECONDS = 5


class JobSnapshot(NamedTuple):
    """A Job's state. `termination` is its primary container's `terminated` state, if it is `finished`."""

    state: JobState
    termination: Json | None = None


def fetch_snapshots(
    api: ApiClient,
    job_names: Iterable[str],
    check_cancelled: CancelCheck = lambda: None,
    *,
    namespace: str = "",
    timeout: float | None = None,
) -> dict[str, JobSnapshot]:
    """Return a snapshot of each Job that exists, by name. Raise if the query fails."""
    snapshots = {}
    for names in batched(filter(None, job_names), _NAMES_PER_SELECTOR, strict=False):
        selector = f"{JOB_LABEL} in ({','.join(names)})"
        jobs, pods = (
            api.list_objects(resource, check_cancelled, namespace=namespace, timeout=timeout, labelSelector=selector)
            for resource in ("jobs", "pods")
        )
        pods_by_job = {pod.labels[JOB_LABEL]: pod for pod in map(Pod, pods)}
        for job in jobs:
            snapshots[job["metadata"]["name"]] = _make_snapshot(job, pods_by_job.get(job["metadata"]["name"]))
    return snapshots


def query_states(api: ApiClient, records: Sequence[JobRecord]) -> dict[str, JobState]:
    """Return the state of each record's Job, by key."""
    records_by_namespace = defaultdict(list)
    for record in records:
        records_by_namespace[record.data["namespace"]].append(record)
    states: dict[str, JobState] = {}
    for namespace, group in records_by_namespace.items():
        names = (record.job_id for record in group)
        snapshots = fetch_snapshots(api, names, namespace=namespace, timeout=_QUERY_RETRY_TIMEOUT_SECONDS)
        for record in group:
            if not (snapshot := snapshots.get(record.job_id)):
                _check_server(api, record)
            states[record.key] = snapshot.state if snapshot else "lost"
    return states


def delete_jobs(cluster: Cluster, records: Sequence[JobRecord]) -> None:
    for record in records:
        if record.job_id and not cluster.delete_job(record.job_id, record.data["namespace"]):
            _check_server(cluster.api, record)


def fetch_records(api: ApiClient) -> list[JobRecord]:
    """Return a record for each task's Job in the namespace. Its key is the Job's name."""
    location = {"server": api.settings.server_url, "namespace": api.settings.namespace}
    jobs = api.list_objects("jobs", timeout=_QUERY_RETRY_TIMEOUT_SECONDS, labelSelector=JOB_LABEL)
    return [
        JobRecord(
            key=metadata["name"],
            is_detached=DETACHED_LABEL in metadata["labels"],
            run_id=run_id,
            owner=metadata["labels"].get(OWNER_LABEL, ""),
            task=metadata["labels"][TASK_LABEL],
            label=metadata["labels"][TASK_LABEL],
            created_at=datetime.fromisoformat(metadata["creationTimestamp"]).timestamp(),
            job_id=metadata["name"],
            data=location,
        )
        for metadata in (job["metadata"] for job in jobs)
        if (run_id := metadata.get("annotations", {}).get(RUN_ANNOTATION))
    ]


def describe_location(record: JobRecord) -> str:
    return f"the namespace {record.data['namespace']} at {record.data['server']}"


def _check_server(api: ApiClient, record: JobRecord) -> None:
    """Raise unless the absence of the record's Job from the current cluster shows that it does not exist."""
    if record.job_id and record.data["server"] != api.settings.server_url:
        raise BackendUnavailable(
            f"the Job {record.job_id} was created in {describe_location(record)}, but the current context is "
            f"{api.settings.server_url}. Select its cluster with DUNNAGE_KUBERNETES_CONTEXT."
        )


def _make_snapshot(job: Json, pod: Pod | None) -> JobSnapshot:
    status = job.get("status", {})
    is_ending = any(
        condition["type"] != "Suspended" and condition["status"] == "True" for condition in status.get("conditions", ())
    )
    if is_ending or status.get("failed") or job["metadata"].get("deletionTimestamp"):
        return JobSnapshot("lost")
    if pod is None:
        return JobSnapshot("pending")
    if pod.describe_failure() or pod.get_termination(HELPER_CONTAINER):
        return JobSnapshot("lost")
    if termination := pod.get_termination(job["metadata"]["annotations"].get(PRIMARY_ANNOTATION, "")):
        return JobSnapshot("finished", termination)
    return JobSnapshot("running" if pod.has_started else "pending")
