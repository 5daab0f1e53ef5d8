"""A single watch on all pods that match a label selector, which every waiting call shares."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from dunnage.backends import start_thread
from dunnage.errors import BackendUnavailable
from dunnage_kubernetes.api import POLL_INTERVAL_SECONDS, ApiClient, RequestRejectedError, TransientError
from dunnage_kubernetes.labels import JOB_LABEL, SPEC_HASH_LABEL
from dunnage_kubernetes.pod import Pod

type Listener = Callable[[Pod | BackendUnavailable], None]

_WATCH_TIMEOUT_SECONDS = 60  # short, because a silently dropped connection is detected only by this timeout


class PodWatcher:
    """Dispatches pod updates to one listener for each Job. Its thread runs only while there are listeners."""

    def __init__(self, api: ApiClient, label_selector: str) -> None:
        self._api = api
        self._label_selector = label_selector
        self._lock = threading.Lock()
        self._listeners: dict[str, Listener] = {}
        self._pods: dict[str, Pod] = {}
        """By the name of their Job."""
        self._resource_version = ""
        self._is_running = False

    def subscribe(self, job_name: str, listener: Listener) -> None:
        """Register `listener`, which receives the Job's current pod and each later update. It must not block."""
        with self._lock:
            self._listeners[job_name] = listener
            if pod := self._pods.get(job_name):
                listener(pod)
            if not self._is_running:
                self._is_running = True
                start_thread("kubernetes-watch", self._run_watch_loop)

    def unsubscribe(self, job_name: str) -> None:
        with self._lock:
            self._listeners.pop(job_name, None)

    def notify_listener(self, job_name: str, update: Pod | BackendUnavailable) -> None:
        if listener := self._listeners.get(job_name):
            listener(update)

    def has_scheduled_pod(self, spec_hash: str) -> bool:
        """Return whether a pod with `spec_hash` is bound to a node, and so will release capacity when it exits."""
        return any(pod.node_name for pod in self._find_pods(spec_hash))

    def has_started_pod(self, spec_hash: str) -> bool:
        return any(pod.has_started for pod in self._find_pods(spec_hash))

    def _find_pods(self, spec_hash: str) -> Iterator[Pod]:
        """Omit the pods that other processes use or have abandoned, which may hold their capacity for days."""
        return (
            pod
            for job_name, pod in self._pods.copy().items()
            if pod.labels.get(SPEC_HASH_LABEL) == spec_hash and (job_name in self._listeners or pod.is_terminating)
        )

    def _run_watch_loop(self) -> None:
        while True:
            watch_error = None
            try:
                self._api.call_with_retries(self._watch_pods)
            except Exception as error:  # Listeners must be notified of any error, or their calls would hang.
                watch_error = error
            with self._lock:
                if watch_error or not self._listeners:
                    self._is_running, self._resource_version = False, ""
                    self._pods.clear()
                    for listener in self._listeners.values():
                        listener(BackendUnavailable(f"cannot watch pods: {watch_error}"))
                    return
            time.sleep(POLL_INTERVAL_SECONDS)

    def _watch_pods(self) -> None:
        if not self._listeners:
            return
        path, selector = self._api.build_path("pods"), self._label_selector
        if not self._resource_version:
            pod_list = self._api.send_request("GET", path, labelSelector=selector)
            listed_pods = {pod.name: pod for pod in map(Pod, pod_list["items"])}
            deleted_pods = [replace(pod, is_deleted=True) for pod in self._pods.values() if pod.name not in listed_pods]
            for pod in (*deleted_pods, *listed_pods.values()):
                self._dispatch_update(pod)
            self._resource_version = pod_list["metadata"]["resourceVersion"]
        try:
            for event in self._api.watch_events(
                path, _WATCH_TIMEOUT_SECONDS, labelSelector=selector, resourceVersion=self._resource_version
            ):
                if event["type"] == "ERROR":
                    raise self._expire_watch(event["object"].get("message"))
                self._resource_version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._dispatch_update(Pod(event["object"], is_deleted=event["type"] == "DELETED"))
        except RequestRejectedError as error:
            raise self._expire_watch(error) if error.status == 410 else error from None

    def _expire_watch(self, cause: object) -> TransientError:
        """Reset the resource version so that the retry lists the pods again, and return the error to raise."""
        self._resource_version = ""
        return TransientError(f"the watch has expired: {cause}")

    def _dispatch_update(self, pod: Pod) -> None:
        job_name = pod.labels.get(JOB_LABEL, "")
        with self._lock:
            self._pods[job_name] = pod
            if pod.is_deleted:
                del self._pods[job_name]
            self.notify_listener(job_name, pod)
