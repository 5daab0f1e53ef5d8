"""The API of backend plugins: a `Backend` turns a `Request` into a `Handle`, whose `run` returns an `Outcome`."""

lazy from dunnage._definition.redactor import Redactor
lazy from dunnage._definition.secrets import SECRETS_DIRECTORY
lazy from dunnage._definition.streams import Stream
lazy from dunnage._execution.backend import (
    Backend,
    Handle,
    ImageBuilder,
    ImageMonitor,
    Monitor,
    PullProgress,
    check_image_step,
    is_lookup_only,
)
lazy from dunnage._execution.events import OneShotEvent
lazy from dunnage._execution.request import Capacity, Outcome, Request, ResolvedImage
lazy from dunnage._staging.inputs.remote import RemoteInputs
lazy from dunnage._staging.inputs.sources import Source
lazy from dunnage._system.owner import OWNER_LABEL, current_owner, is_owner_dead
lazy from dunnage._system.threads import map_concurrently, start_thread
lazy from dunnage._system.timers import Timer
lazy from dunnage.backends._batching import Batcher, BatchScheduler
lazy from dunnage.backends._cluster import ABANDONED_JOB_SECONDS, ClusterBackend, JobState
lazy from dunnage.backends._disk import DiskMonitor, list_writable_mounts
lazy from dunnage.backends._job_registry import JobRecord, JobRegistry
lazy from dunnage.backends._mounts import Bind, plan_mounts
lazy from dunnage.backends._output_limit import OutputLimit, get_directory_sizes
lazy from dunnage.backends._portable_id import compute_portable_id
lazy from dunnage.backends._process import Command, ProcessBackend
lazy from dunnage.backends._sources import get_size_within
lazy from dunnage.backends._wakeup import Wakeup
lazy from dunnage.backends._workspace import Workspace

__all__ = [
    "ABANDONED_JOB_SECONDS",
    "OWNER_LABEL",
    "SECRETS_DIRECTORY",
    "Backend",
    "BatchScheduler",
    "Batcher",
    "Bind",
    "Capacity",
    "ClusterBackend",
    "Command",
    "DiskMonitor",
    "Handle",
    "ImageBuilder",
    "ImageMonitor",
    "JobRecord",
    "JobRegistry",
    "JobState",
    "Monitor",
    "OneShotEvent",
    "Outcome",
    "OutputLimit",
    "ProcessBackend",
    "PullProgress",
    "Redactor",
    "RemoteInputs",
    "Request",
    "ResolvedImage",
    "Source",
    "Stream",
    "Timer",
    "Wakeup",
    "Workspace",
    "check_image_step",
    "compute_portable_id",
    "current_owner",
    "get_directory_sizes",
    "get_size_within",
    "is_lookup_only",
    "is_owner_dead",
    "list_writable_mounts",
    "map_concurrently",
    "plan_mounts",
    "start_thread",
]
