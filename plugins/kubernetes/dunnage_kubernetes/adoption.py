"""Keep the record of a call's Job in the home, and adopt the Job of an earlier run.

The record is written before each step that it describes. If it does not say that the command may start, the command
has not started, so the Job can be replaced. If it does, the pod has all its inputs, and starting it again is a no-op.
"""

import math
import time
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from dunnage import to_seconds
from dunnage.backends import ABANDONED_JOB_SECONDS, JobRecord, JobRegistry, Monitor, Request
from dunnage_kubernetes.api import CancelCheck
from dunnage_kubernetes.inventory import JobSnapshot, describe_location, fetch_snapshots
from dunnage_kubernetes.job import Job


class JobRecorder:
    """Ties a `Job` to its record.

    The record's `data` has the Job's `server` and `namespace`, and the `spec_hash` and `timeout_seconds` of its call.
    `may_start` and `has_curl` are added once the inputs are in the pod.
    """

    def __init__(self, registry: JobRegistry, request: Request, job: Job) -> None:
        self._registry, self._request, self._job = registry, request, job
        self._record: JobRecord | None = None
        timeouts = map(to_seconds, (request.options.timeout.max_runtime, request.options.timeout.deadline))
        self._timeout_seconds: float = min(filter(None, timeouts), default=0)

    @property
    def has_job(self) -> bool:
        return self._record is not None

    @property
    def may_start(self) -> bool:
        """Whether the Job is detached and has all its inputs, so that its command may have started."""
        return bool(self._record and self._record.data.get("may_start"))

    @property
    def has_curl(self) -> bool:
        return bool(self._record and self._record.data.get("has_curl"))

    @property
    def timeout_seconds(self) -> float:
        """The timeout that the pod enforces itself, which is that of the run that created it. It is 0 for none."""
        return self._record.data["timeout_seconds"] if self._record and self._record.is_detached else 0

    def adopt_job(self, monitor: Monitor, check_cancelled: CancelCheck) -> bool:
        """Adopt an equal call's Job and return True, or else delete any such Job. Raise if its state is unknown."""
        if not (record := self._registry.adopt_record(self._request, monitor)):
            return False
        cluster, settings = self._job.cluster, self._job.cluster.settings
        snapshot = fetch_snapshots(cluster.api, [record.job_id], check_cancelled).get(record.job_id)
        if snapshot and self._is_adoptable(record, snapshot):
            self._record = record
            monitor.log_message(f"{self._request.task}: adopted job {record.job_id}, which is {snapshot.state}")
            self._job.adopt(record.job_id, record.created_at, self._get_lease_seconds())
            return True
        if snapshot:
            cluster.delete_job(record.job_id)
        elif (record.data["server"], record.data["namespace"]) != (settings.server_url, settings.namespace):
            monitor.log_message(
                f"{self._request.task}: job {record.job_id} is not adopted, and may still exist in "
                f"{describe_location(record)}. To cancel it, use `kubectl delete job` there."
            )
        return False

    def create_record(self, monitor: Monitor) -> None:
        settings = self._job.cluster.settings
        data = {"server": settings.server_url, "namespace": settings.namespace, **self._get_call_fields()}
        self._write_record(replace(self._registry.create_record(self._request, monitor, data), job_id=self._job.name))

    def allow_start(self, *, has_curl: bool) -> None:
        """Record that the inputs are complete, and let a detached Job outlive the short lease of one that has none."""
        if (record := self._record) and record.is_detached:
            self._request.check_inputs()
            self._write_record(replace(record, data={**record.data, "may_start": True, "has_curl": has_curl}))
            self._job.set_lease_duration(self._get_lease_seconds())

    def mark_collected(self) -> None:
        if self._record and self._record.is_detached:
            self._write_record(replace(self._record, is_collected=True))

    def delete_job(self, *, confirm_termination: bool) -> bool:
        """Call `Job.delete`, and remove the record. Until the Job is deleted, the record marks it for cleanup."""
        is_confirmed = self._job.delete(self._remove_record, confirm_termination=confirm_termination)
        if (record := self._record) and record.is_detached:
            with suppress(FileNotFoundError):  # The lease thread has just deleted the Job.
                self._write_record(replace(record, is_detached=False))
        return is_confirmed

    def _remove_record(self) -> None:
        record, self._record = self._record, None
        stored_record = record and self._registry.read_record(record.key)
        if stored_record and stored_record.job_id == self._job.name:  # A retry may have replaced it.
            self._registry.remove_record(stored_record.key)

    def _is_adoptable(self, record: JobRecord, snapshot: JobSnapshot) -> bool:
        if snapshot.state == "lost" or not record.is_detached:
            return False
        is_same_call = self._get_call_fields().items() <= record.data.items()
        if not record.data.get("may_start"):  # A pod that has started may have some of its inputs.
            return is_same_call and snapshot.state == "pending"
        if not (termination := snapshot.termination):
            return True
        max_age_seconds = to_seconds(self._request.options.cache.max_age) or math.inf
        if time.time() - datetime.fromisoformat(termination["finishedAt"]).timestamp() > max_age_seconds:
            return False
        return is_same_call or (termination["exitCode"] == 0 and termination.get("reason") != "OOMKilled")

    def _get_call_fields(self) -> dict[str, object]:
        """Return what can change the outcome of a call although it is not in the cache key."""
        return {"spec_hash": self._job.spec_hash, "timeout_seconds": self._timeout_seconds}

    def _get_lease_seconds(self) -> int:
        if not self.may_start:
            return self._job.cluster.settings.lease_seconds
        return ABANDONED_JOB_SECONDS + math.ceil(self.timeout_seconds)

    def _write_record(self, record: JobRecord) -> None:
        self._record = record
        self._registry.write_record(record)
