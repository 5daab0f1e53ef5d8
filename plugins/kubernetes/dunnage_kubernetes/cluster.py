"""The state that all Jobs of one backend share: the API clients, the pod watchers and the leases."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from dunnage.backends import OWNER_LABEL, current_owner, map_concurrently, start_thread
from dunnage.errors import BackendUnavailable
from dunnage_kubernetes.api import ApiClient, Json, RequestRejectedError
from dunnage_kubernetes.labels import DETACHED_LABEL
from dunnage_kubernetes.pod_exec import ExecClient
from dunnage_kubernetes.settings import Settings
from dunnage_kubernetes.watch import PodWatcher

MAX_CONCURRENT_REQUESTS = 8

_RENEWALS_PER_LEASE = 5
_LEASE_MARGIN_SECONDS = 2  # covers clock skew, and the rounding of a Job's start time down to a second
_DELETE_RETRY_TIMEOUT_SECONDS = 5

logger = logging.getLogger("dunnage")


@dataclass
class Lease:
    """A Job's `activeDeadlineSeconds`. Times are wall-clock, because that clock advances during a system suspend.

    Attributes:
        on_deleted: Is set once the Job is released, and is called once it is deleted.
    """

    job_name: str
    is_detached: bool
    duration_seconds: int
    creation_time: float
    renewal_time: float
    on_deleted: Callable[[], None] | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def age_seconds(self) -> float:
        return time.time() - self.renewal_time

    @property
    def is_expired(self) -> bool:
        return self.age_seconds > self.duration_seconds - _LEASE_MARGIN_SECONDS


class Cluster:
    """A background thread renews the lease of each Job that is in use, and retries failed deletions."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.version = ""
        self.api = ApiClient(settings)
        self.exec_client = ExecClient(self.api)
        self.last_deletion_time = -math.inf
        """The monotonic time at which this object last deleted a Job."""
        self.interrupted_spec_hashes: set[str] = set()
        """The pod specs that the cluster has preempted or evicted, and so is known to be able to run."""
        self._attached_watcher = PodWatcher(self.api, f"{OWNER_LABEL}={current_owner()}")
        self._detached_watcher = PodWatcher(self.api, DETACHED_LABEL)
        self._leases: dict[str, Lease] = {}
        self._closed = threading.Event()
        start_thread("kubernetes-leases", self._run_lease_loop)

    @property
    def is_gke(self) -> bool:
        return "-gke" in self.version

    @property
    def has_jobs(self) -> bool:
        return bool(self._leases)

    def get_watcher(self, *, is_detached: bool) -> PodWatcher:
        return self._detached_watcher if is_detached else self._attached_watcher

    def add_lease(self, lease: Lease) -> None:
        self._leases[lease.job_name] = lease

    def discard_lease(self, job_name: str) -> None:
        self._leases.pop(job_name, None)

    def renew_lease(self, lease: Lease, annotations: Json | None = None) -> None:
        """Move the Job's deadline to `lease.duration_seconds` from now, and add `annotations` to the Job."""
        patch: Json = {"metadata": {"annotations": annotations}} if annotations else {}
        with lease.lock:  # A renewal with the previous duration must not arrive last.
            request_time = time.time()
            deadline_seconds = math.ceil(max(request_time - lease.creation_time, 0)) + lease.duration_seconds
            patch["spec"] = {"activeDeadlineSeconds": deadline_seconds}
            self.api.send_request("PATCH", self.api.build_path("jobs", lease.job_name), patch)
        if not lease.is_expired:
            lease.renewal_time = request_time

    def release_job(self, lease: Lease, on_deleted: Callable[[], None]) -> bool:
        """Stop renewing `lease` and delete its Job, or have the lease thread retry. Return False if it was missing."""
        lease.on_deleted = on_deleted
        self.add_lease(lease)
        try:
            return self.delete_job(lease.job_name)
        except BackendUnavailable as error:
            logger.warning("the Job %s is not yet deleted: %s", lease.job_name, error)
            return True

    def delete_job(self, job_name: str, namespace: str = "") -> bool:
        """Delete a Job, by default from the backend's namespace, and return whether it existed."""
        path, body = self.api.build_path("jobs", job_name, namespace), {"propagationPolicy": "Background"}
        try:
            self.api.call_with_retries(
                lambda: self.api.send_request("DELETE", path, body), timeout=_DELETE_RETRY_TIMEOUT_SECONDS
            )
            self.last_deletion_time, has_existed = time.monotonic(), True
        except RequestRejectedError as error:
            if error.status != 404:
                raise
            has_existed = False
        if (lease := self._leases.pop(job_name, None)) and lease.on_deleted:
            lease.on_deleted()
        return has_existed

    def close(self) -> None:
        self._closed.set()
        for lease in self._leases.copy().values():  # sequentially: no thread can start during interpreter shutdown
            if lease.on_deleted or not lease.is_detached:
                self.delete_job(lease.job_name)
        self.api.close()

    def _run_lease_loop(self) -> None:
        with suppress(RuntimeError):  # no thread can start during interpreter shutdown
            while not self._closed.wait(self.settings.lease_seconds / _RENEWALS_PER_LEASE):
                due_leases = [
                    lease
                    for lease in self._leases.copy().values()
                    if lease.on_deleted or lease.age_seconds > self.settings.lease_seconds / _RENEWALS_PER_LEASE / 2
                ]
                map_concurrently(self._renew_or_delete_job, due_leases, MAX_CONCURRENT_REQUESTS)

    def _renew_or_delete_job(self, lease: Lease) -> None:
        def renew_if_in_use() -> None:
            if lease.job_name in self._leases and not lease.on_deleted:
                self.renew_lease(lease)

        try:
            self.api.call_with_retries(renew_if_in_use)
            if lease.job_name in self._leases and lease.on_deleted:
                self.delete_job(lease.job_name)
        except BackendUnavailable as error:
            if not (isinstance(error, RequestRejectedError) and error.status == 404):
                renewal_error = BackendUnavailable(f"cannot extend the deadline of the Job {lease.job_name}: {error}")
                self.get_watcher(is_detached=lease.is_detached).notify_listener(lease.job_name, renewal_error)
