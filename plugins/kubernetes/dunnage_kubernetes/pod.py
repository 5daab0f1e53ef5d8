"""Interpret the status of a pod."""

from collections.abc import Iterator
from dataclasses import dataclass

from dunnage.errors import DefinitionError, ImageError
from dunnage_kubernetes.api import Json

_PULL_ERRORS = ("ErrImagePull", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError", "ImagePullBackOff")
_CREATE_ERRORS = ("CreateContainerConfigError", "CreateContainerError")
_NODE_LOSS_REASONS = ("DeletionByTaintManager", "DeletionByPodGC")
# A node that is shutting down, or that has lost a resource since the pod was scheduled, fails the pod with these.
_NODE_FAILURE_PREFIXES = ("NodeShutdown", "NodeLost", "Terminated", "OutOf", "UnexpectedAdmissionError")


@dataclass(frozen=True)
class Pod:
    """A snapshot of a pod object from the API server."""

    data: Json
    is_deleted: bool = False

    @property
    def name(self) -> str:
        return str(self.data["metadata"]["name"])

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.data["metadata"].get("labels", {}))

    @property
    def node_name(self) -> str | None:
        return self.data["spec"].get("nodeName") or None

    @property
    def has_started(self) -> bool:
        return self.data.get("status", {}).get("phase") not in (None, "Pending")

    @property
    def is_terminating(self) -> bool:
        return self.is_deleted or bool(self.data["metadata"].get("deletionTimestamp"))

    @property
    def is_interrupted(self) -> bool:
        """Whether the cluster has ended the pod. An eviction for exceeding the pod's own `disk` does not count."""
        reason = self.data.get("status", {}).get("reason", "")
        return bool(self._find_condition("DisruptionTarget", "True")) or reason.startswith(_NODE_FAILURE_PREFIXES)

    @property
    def is_node_unresponsive(self) -> bool:
        """The node controller marks the pods of such a node as not ready, and leaves their containers as they were."""
        is_marked = self._find_condition("Ready", "False") and self._find_condition("ContainersReady", "True")
        return bool(is_marked) and not self.data["spec"].get("readinessGates")

    @property
    def has_lost_node(self) -> bool:
        disruption = self._find_condition("DisruptionTarget", "True") or {}
        return disruption.get("reason") in _NODE_LOSS_REASONS or self.is_node_unresponsive

    @property
    def needs_gpu(self) -> bool:
        return any(
            resource.startswith("nvidia.com/") or resource.endswith("/gpu")
            for container in self.data["spec"]["containers"]
            for resource in container.get("resources", {}).get("limits", {})
        )

    def get_container_status(self, container_name: str) -> Json:
        return next((status for status in self._list_container_statuses() if status["name"] == container_name), {})

    def is_running(self, container_name: str) -> bool:
        return "running" in self.get_container_status(container_name).get("state", {})

    def get_termination(self, container_name: str) -> Json | None:
        """Return the container's `terminated` state, or None if it has not terminated."""
        return self.get_container_status(container_name).get("state", {}).get("terminated") or None

    def describe_failure(self) -> str | None:
        """Return why the pod cannot continue, as a phrase that follows "its pod", or None if it can."""
        status = self.data.get("status", {})
        if status.get("reason") == "Evicted":
            return f"was evicted: {status.get('message')}"
        if disruption := self._find_condition("DisruptionTarget", "True"):
            return f"was evicted ({disruption.get('reason')}): {disruption.get('message')}"
        if self.is_terminating:
            return "was deleted"
        if status.get("phase") not in ("Failed", "Succeeded"):
            return None
        if status.get("reason"):
            return f"failed ({status['reason']}): {status.get('message')}"
        container_names = (container_status["name"] for container_status in self._list_container_statuses())
        descriptions = (self.describe_termination(name) for name in container_names if self.get_termination(name))
        return f"has terminated: {'; '.join(descriptions)}"

    def describe_termination(self, container_name: str) -> str:
        state = self.get_termination(container_name) or {}
        summary = f"container {container_name} exited with status {state.get('exitCode')} ({state.get('reason')})"
        return f"{summary}: {state['message'].strip()}" if state.get("message") else summary

    def get_unschedulable_message(self) -> str | None:
        condition = self._find_condition("PodScheduled", "False")
        return condition.get("message") if condition and condition.get("reason") == "Unschedulable" else None

    def is_pull_throttled(self) -> bool:
        """Return whether the kubelet has rate-limited a pull, as when many pods start at once. It retries the pull."""
        return any("QPS exceeded" in state.get("message", "") for _, state in self._iter_waiting_states())

    def check_start_errors(self, *, was_pull_throttled: bool) -> None:
        """Raise if a container is waiting because of a permanent error."""
        for image, state in self._iter_waiting_states():
            reason, message = state.get("reason", ""), state.get("message", "")
            is_throttled = "QPS exceeded" in message or (was_pull_throttled and reason == "ImagePullBackOff")
            if reason in _PULL_ERRORS and not is_throttled:
                raise ImageError(f"the cluster cannot pull {image} ({reason}): {message}")
            if reason in _CREATE_ERRORS and not _is_runtime_timeout(message):
                raise DefinitionError(f"the cluster cannot create a container from {image} ({reason}): {message}")

    def _list_container_statuses(self) -> list[Json]:
        status = self.data.get("status", {})
        return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]

    def _iter_waiting_states(self) -> Iterator[tuple[str, Json]]:
        """Yield the image and the `waiting` state of each waiting container."""
        for status in self._list_container_statuses():
            if "waiting" in status["state"]:
                yield status["image"], status["state"]["waiting"]

    def _find_condition(self, condition_type: str, status: str) -> Json | None:
        for condition in self.data.get("status", {}).get("conditions", ()):
            if (condition["type"], condition["status"]) == (condition_type, status):
                return dict(condition)
        return None


def _is_runtime_timeout(message: str) -> bool:
    """Return whether a container creation error comes from a slow node, and so is transient."""
    return any(fragment in message for fragment in ("timed out", "deadline exceeded", "is reserved"))
