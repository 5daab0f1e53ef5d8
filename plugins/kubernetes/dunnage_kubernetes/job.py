"""The life cycle of one Job and its single pod, from creation or adoption to deletion."""

import time
from collections.abc import Callable, Iterator

from dunnage.backends import OneShotEvent, Wakeup
from dunnage.errors import BackendUnavailable, ContainerFailed, DefinitionError, JobInterrupted
from dunnage_kubernetes.api import POLL_INTERVAL_SECONDS, CancelCheck, Json, RequestRejectedError
from dunnage_kubernetes.cluster import Cluster, Lease
from dunnage_kubernetes.labels import SPEC_HASH_LABEL
from dunnage_kubernetes.manifest import GRACE_PERIOD_SECONDS, HELPER_CONTAINER, JobBuilder
from dunnage_kubernetes.pending import QUOTA_TIMEOUT_SECONDS, PendingReason, diagnose_missing_pod, diagnose_pending_pod
from dunnage_kubernetes.pod import Pod

_INITIAL_DIAGNOSIS_INTERVAL_SECONDS = 3.0
_MAX_DIAGNOSIS_INTERVAL_SECONDS = 60
_INITIAL_QUOTA_RETRY_SECONDS = 0.2
_MAX_QUOTA_RETRY_SECONDS = 10
_QUOTA_RESYNC_SECONDS = 6 * 60  # If the quota controller misses a deletion, it counts again after five minutes.
_FORCED_DELETION_SECONDS = GRACE_PERIOD_SECONDS + 3  # the kubelet must observe the deletion, then allows at least 2 s
_TERMINATION_TIMEOUT_SECONDS = 30
_SIGTERM_EXIT_CODE = 143
_CAPACITY_HINT = " To wait for capacity, set Timeout(max_queued_time=...)."


class Job:
    """Error messages begin with `description`. `check_cancelled` is called on every wakeup.

    The generators yield the events that they wait for, so that a pending Job occupies no thread.
    """

    def __init__(self, cluster: Cluster, builder: JobBuilder, description: str, check_cancelled: CancelCheck) -> None:
        self.cluster = cluster
        self.primary_name = builder.primary["name"]
        self.wakeup = Wakeup()
        self.was_cancelled = False
        """Whether `delete` found that another client had deleted the Job."""
        self._manifest = builder.build_manifest(cluster.settings.lease_seconds)
        self.name: str = self._manifest["metadata"]["name"]
        self.spec_hash: str = self._manifest["metadata"]["labels"][SPEC_HASH_LABEL]
        self._is_detached = builder.is_detached
        self._watcher = cluster.get_watcher(is_detached=builder.is_detached)
        self._has_queue_timeout = builder.has_queue_timeout
        self._description = description
        self._check_cancelled = check_cancelled
        self._lease: Lease | None = None
        """It is None unless the Job may exist."""
        self._pod: Pod | None = None
        self._error: BackendUnavailable | None = None
        self._was_pull_throttled = False

    @property
    def pod(self) -> Pod:
        assert self._pod
        return self._pod

    def create(self, report_pending: Callable[[str], None]) -> Iterator[OneShotEvent]:
        """Create the Job. A quota on Jobs is waited for while this process has Jobs that it may count."""
        self._watcher.subscribe(self.name, self._handle_update)
        start_time, delay_seconds, has_reported = time.monotonic(), _INITIAL_QUOTA_RETRY_SECONDS, False
        while quota_error := self._try_create():
            now, message = time.monotonic(), f"its Job was rejected: {quota_error}"
            if now - start_time > QUOTA_TIMEOUT_SECONDS:
                may_be_counted = self.cluster.has_jobs or now - self.cluster.last_deletion_time < _QUOTA_RESYNC_SECONDS
                if not (may_be_counted or self._has_queue_timeout):
                    raise BackendUnavailable(f"{self._description} cannot start: {message}.{_CAPACITY_HINT}")
            if now - start_time > QUOTA_TIMEOUT_SECONDS / 10 and not has_reported:
                report_pending(message)
                has_reported = True
            yield self.wakeup.wait(delay_seconds)
            self.check_alive()
            delay_seconds = min(delay_seconds * 1.5, _MAX_QUOTA_RETRY_SECONDS)

    def adopt(self, name: str, creation_time: float, lease_seconds: int) -> None:
        """Use the existing Job `name` instead of creating one, and renew its lease."""
        self.name = name
        self._watcher.subscribe(name, self._handle_update)
        self._lease = Lease(name, self._is_detached, lease_seconds, creation_time, time.time())
        self.cluster.add_lease(self._lease)
        self.set_lease_duration(lease_seconds)

    def set_lease_duration(self, seconds: int) -> None:
        lease = self._lease
        assert lease
        lease.duration_seconds, annotations = seconds, self._manifest["metadata"]["annotations"]
        try:
            self.cluster.api.call_with_retries(lambda: self.cluster.renew_lease(lease, annotations), self.check_alive)
        except RequestRejectedError as error:
            raise self._make_deletion_error() if error.status == 404 else error from None

    def wait_until_ready(
        self, is_ready: Callable[[Pod], object], report_pending: Callable[[str], None]
    ) -> Iterator[OneShotEvent]:
        """Wait until the pod satisfies `is_ready`. Raise if a pending reason exceeds its timeout.

        `report_pending` receives the message of each new pending reason.
        """
        blocked_since = time.monotonic()
        interval, reported_message = _INITIAL_DIAGNOSIS_INTERVAL_SECONDS, ""
        next_diagnosis_time, has_retried_pod = blocked_since + interval, False
        while not self._is_pod_ready(is_ready):
            self.check_alive()
            if time.monotonic() >= next_diagnosis_time:
                interval = min(interval * 1.5, _MAX_DIAGNOSIS_INTERVAL_SECONDS)
                # If a pod with the same spec runs, this one is probably just queued. That saves a map many requests.
                is_queued = interval < _MAX_DIAGNOSIS_INTERVAL_SECONDS and self._watcher.has_started_pod(self.spec_hash)
                reason = None if is_queued else self._fetch_pending_reason()
                next_diagnosis_time = time.monotonic() + interval
                if reason and not reason.is_expected and reason.message != reported_message:
                    report_pending(reported_message := reason.message)
                if reason is None or (reason.needs_capacity and self._may_wait_for_capacity()):
                    blocked_since, has_retried_pod = next_diagnosis_time, False
                elif (deadline := blocked_since + reason.timeout_seconds) > time.monotonic():
                    next_diagnosis_time = min(next_diagnosis_time, deadline)
                elif self._pod is None and reason.needs_capacity and not has_retried_pod:
                    # The Job controller backs off for up to a minute after a rejected pod, but retries on any update.
                    self.set_lease_duration(self.cluster.settings.lease_seconds)
                    next_diagnosis_time = time.monotonic() + _INITIAL_DIAGNOSIS_INTERVAL_SECONDS
                    has_retried_pod = True
                else:
                    hint = _CAPACITY_HINT if reason.needs_capacity else ""
                    raise reason.error_class(f"{self._description} cannot start: {reason.message.rstrip('.')}.{hint}")
            yield self.wakeup.wait(next_diagnosis_time - time.monotonic())

    def wait_for_termination(self) -> Json:
        """Block until the node reports the primary container's `terminated` state, and return that state."""
        while not (termination := self.pod.get_termination(self.primary_name)):
            self.check_alive()
            self.wakeup.wait().wait(POLL_INTERVAL_SECONDS)
        return termination

    def check_alive(self) -> None:
        """Raise if the call was cancelled, or if the pod or its helper container has failed."""
        self._check_cancelled()
        if self._error:
            raise self._error
        if pod := self._pod:
            if failure := pod.describe_failure():
                raise self.make_pod_error(f"{failure}{self._get_lease_hint()}", is_interruption=pod.is_interrupted)
            # SIGTERM to the helper indicates an eviction, whose cause arrives in a later status update.
            if (termination := pod.get_termination(HELPER_CONTAINER)) and termination["exitCode"] != _SIGTERM_EXIT_CODE:
                detail = pod.describe_termination(HELPER_CONTAINER)
                raise ContainerFailed(f"{self._description} did not finish: in its pod, {detail}")

    def make_pod_error(self, failure: str, *, is_interruption: bool) -> ContainerFailed:
        """Return the error for `failure`, a phrase that follows "its pod"."""
        if is_interruption:
            self.cluster.interrupted_spec_hashes.add(self.spec_hash)
        error_class = JobInterrupted if is_interruption else ContainerFailed
        return error_class(f"{self._description} did not finish: its pod {self.pod.name} {failure}")

    def delete(self, on_deleted: Callable[[], None] = lambda: None, *, confirm_termination: bool = False) -> bool:
        """Delete the Job. Return False if `confirm_termination` is set and the primary container may still run.

        `on_deleted` is called once the Job does not exist, which during an outage is after this method has returned.
        """
        try:
            if self._lease:
                has_existed = self.cluster.release_job(self._lease, on_deleted)
                self.was_cancelled = not (has_existed or self._lease.is_expired)
            else:
                on_deleted()
            return not confirm_termination or self._confirm_termination()
        finally:
            self._watcher.unsubscribe(self.name)

    def detach(self) -> None:
        """Leave the Job in the cluster until its lease expires."""
        self.cluster.discard_lease(self.name)
        self._watcher.unsubscribe(self.name)

    def _try_create(self) -> RequestRejectedError | None:
        """Send the manifest, and return the error if a quota rejects it."""
        api, now = self.cluster.api, time.time()
        lease = self._lease = Lease(self.name, self._is_detached, self.cluster.settings.lease_seconds, now, now)
        try:
            api.call_with_retries(
                lambda: api.send_request("POST", api.build_path("jobs"), self._manifest, fieldValidation="Strict"),
                self.check_alive,
            )
        except RequestRejectedError as error:
            if error.reason != "AlreadyExists":  # otherwise an earlier request succeeded, but its response was lost
                self._lease = None
                if error.status == 403 and ("exceeded quota" in str(error) or "unknown for quota" in str(error)):
                    return error
                error_class = DefinitionError if error.status in (400, 422) else BackendUnavailable
                raise error_class(f"{self._description} cannot start: its Job was rejected: {error}") from None
        self.cluster.add_lease(lease)
        return None

    def _handle_update(self, update: Pod | BackendUnavailable) -> None:
        if not isinstance(update, Pod):
            self._error = update
        elif self._pod is None or self._pod.name == update.name:  # a replacement pod never receives the command
            self._pod = update
            self._was_pull_throttled |= update.is_pull_throttled()
        self.wakeup.set()

    def _is_pod_ready(self, is_ready: Callable[[Pod], object]) -> bool:
        if pod := self._pod:
            pod.check_start_errors(was_pull_throttled=self._was_pull_throttled)
        return bool(pod and is_ready(pod))

    def _fetch_pending_reason(self) -> PendingReason | None:
        """Diagnose a pod that is slow to start. Some causes appear only in events, so this lists them."""
        pod, api = self._pod, self.cluster.api
        event_selector = f"involvedObject.name={pod.name if pod else self.name}"
        events = api.list_objects("events", self._check_cancelled, fieldSelector=event_selector)
        if pod:
            return diagnose_pending_pod(pod, events)
        if not (jobs := api.list_objects("jobs", self._check_cancelled, fieldSelector=f"metadata.name={self.name}")):
            raise self._make_deletion_error()
        return diagnose_missing_pod(jobs[0], events)

    def _make_deletion_error(self) -> ContainerFailed:
        return ContainerFailed(f"{self._description} did not finish: its Job {self.name} was deleted")

    def _may_wait_for_capacity(self) -> bool:
        was_interrupted = self.spec_hash in self.cluster.interrupted_spec_hashes
        return self._has_queue_timeout or was_interrupted or self._watcher.has_scheduled_pod(self.spec_hash)

    def _get_lease_hint(self) -> str:
        if not (self._lease and self._lease.is_expired):
            return ""
        return ", after this process did not renew the Job's lease within DUNNAGE_KUBERNETES_LEASE_SECONDS"

    def _confirm_termination(self) -> bool:
        """The node of a pod may have failed. It then never reports, and Kubernetes too treats the pod as terminated."""
        deadline = time.monotonic() + _TERMINATION_TIMEOUT_SECONDS
        while not (self.pod.get_termination(self.primary_name) or self.pod.has_lost_node):
            if self.pod.is_deleted:  # a forced deletion, after which the node reports no status
                time.sleep(_FORCED_DELETION_SECONDS)
                return True
            if self._error or time.monotonic() > deadline:
                return False
            self.wakeup.wait().wait(POLL_INTERVAL_SECONDS)
        return True
