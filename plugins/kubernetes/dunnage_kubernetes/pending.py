"""Diagnose why a pod has not started, and decide how long to wait for it."""

import math
from typing import NamedTuple

from dunnage.errors import BackendUnavailable, DefinitionError, DunnageError
from dunnage_kubernetes.api import Json
from dunnage_kubernetes.pod import Pod

QUOTA_TIMEOUT_SECONDS = 5  # time for the previous call's pod or Job to be deleted

_SCHEDULING_TIMEOUT_SECONDS = 15  # an autoscaler scans for unschedulable pods every 10 s
_GPU_SCHEDULING_TIMEOUT_SECONDS = 60  # Cluster Autoscaler ignores a GPU pod for its first 30 s
_WEBHOOK_TIMEOUT_SECONDS = 60
_SCALE_UP_TIMEOUT_SECONDS = 15 * 60
_STARTUP_STEP_TIMEOUT_SECONDS = 5 * 60
_SCALE_UP_EVENTS = ("TriggeredScaleUp", "Nominated")  # from Cluster Autoscaler and Karpenter


class PendingReason(NamedTuple):
    """A condition that prevents a pod from starting.

    Attributes:
        message: The description for the user.
        timeout_seconds: How long the condition may last before the call fails.
        needs_capacity: Whether the condition clears when other pods terminate.
        is_expected: Whether every pod passes through this state. It is then reported only on timeout.
        error_class: The exception to raise on timeout.
    """

    message: str
    timeout_seconds: float
    needs_capacity: bool = False
    is_expected: bool = False
    error_class: type[DunnageError] = BackendUnavailable


def diagnose_missing_pod(job: Json, events: list[Json]) -> PendingReason:
    if job.get("status", {}).get("failed"):
        return PendingReason("its pod was deleted", QUOTA_TIMEOUT_SECONDS)
    if error_message := _get_latest_message(events, "FailedCreate"):
        is_quota_exceeded = "exceeded quota" in error_message
        if "Internal error" in error_message:
            timeout = _WEBHOOK_TIMEOUT_SECONDS
        else:
            timeout = QUOTA_TIMEOUT_SECONDS if is_quota_exceeded else 0
        return PendingReason(f"its pod was rejected: {error_message}", timeout, needs_capacity=is_quota_exceeded)
    if job["spec"].get("suspend"):
        return PendingReason("its Job is suspended, for example by a queue controller", math.inf)
    return PendingReason("its Job has no pod", _STARTUP_STEP_TIMEOUT_SECONDS, needs_capacity=True, is_expected=True)


def diagnose_pending_pod(pod: Pod, events: list[Json]) -> PendingReason | None:
    if error_message := pod.get_unschedulable_message():
        if pod.data["status"].get("nominatedNodeName") or _get_latest_message(events, *_SCALE_UP_EVENTS):
            timeout = _SCALE_UP_TIMEOUT_SECONDS
        else:
            timeout = _GPU_SCHEDULING_TIMEOUT_SECONDS if pod.needs_gpu else _SCHEDULING_TIMEOUT_SECONDS
        return PendingReason(f"its pod cannot be scheduled: {error_message}", timeout, needs_capacity=True)
    if not pod.node_name and not pod.data["spec"].get("schedulingGates"):
        return PendingReason(
            "no scheduler has processed its pod", _STARTUP_STEP_TIMEOUT_SECONDS, needs_capacity=True, is_expected=True
        )
    # Events remain after their cause is resolved, so ignore these once the node has started to pull images.
    if pod.node_name and not any(event.get("reason") in ("Pulling", "Pulled") for event in events):
        error_message = _get_latest_message(events, "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
        if error_message.endswith('" not found') or "non-existent" in error_message:
            return PendingReason(
                f"its pod references a missing object: {error_message}", 0, error_class=DefinitionError
            )
        if error_message:
            return PendingReason(f"its node cannot set up the pod: {error_message}", _STARTUP_STEP_TIMEOUT_SECONDS)
    return None


def _get_latest_message(events: list[Json], *reasons: str) -> str:
    matching_events = [event for event in events if event.get("reason") in reasons]
    if not matching_events:
        return ""
    return str(max(matching_events, key=lambda event: event.get("lastTimestamp") or "").get("message", ""))
