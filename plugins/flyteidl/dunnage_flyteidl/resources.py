"""Converts resources and accelerators to and from FlyteIDL."""

from collections.abc import Mapping

from flyteidl2.core import tasks_pb2

from dunnage import GPU, Resources
from dunnage.errors import DefinitionError

type Quantities = dict[str, str]
"""A mapping from Kubernetes resource name to quantity."""

_TESLA_MODELS = ("A100", "H100", "K80", "M60", "P4", "P100", "T4", "T4g", "V100")
_OTHER_NVIDIA_MODELS = (
    "A2",
    "A10",
    "A10G",
    "A100G",
    "B200",
    "B300",
    "GB10",
    "H200",
    "L4",
    "L4_VWS",
    "L40s",
    "RTX_PRO_4500",
    "RTX_PRO_6000",
)
_DEVICES_BY_MODEL = (
    {model: f"nvidia-tesla-{model.lower()}" for model in _TESLA_MODELS}
    | {model: f"nvidia-{model.lower().replace('_', '-')}" for model in _OTHER_NVIDIA_MODELS}
    | {"A100_80G": "nvidia-a100-80gb", "V5E": "tpu-v5-lite-podslice", "V5P": "tpu-v5p-slice", "V6E": "tpu-v6e-slice"}
)
_MODELS_BY_DEVICE = {device: model for model, device in _DEVICES_BY_MODEL.items()}
_DEVICE_PREFIXES_BY_CLASS = {
    "GOOGLE_TPU": ("tpu-",),
    "AMAZON_NEURON": ("Inf", "Trn"),
    "AMD_GPU": ("MI",),
    "HABANA_GAUDI": ("Gaudi",),
}


def get_requests_and_limits(resources: Resources) -> tuple[Quantities, Quantities]:
    """Split `resources` into requests and limits. On a cluster, a single value is a request with no limit."""
    gpu = resources.accelerator
    values = {
        "cpu": resources.cpu,
        "memory": resources.memory,
        "gpu": gpu.quantity if gpu else None,
        "ephemeral-storage": resources.disk,
    }
    requests = {name: str(value[0] if isinstance(value, tuple) else value) for name, value in values.items() if value}
    limits = {name: str(value[1]) for name, value in values.items() if isinstance(value, tuple)}
    return requests, limits


def resources_to_proto(resources: Resources) -> tasks_pb2.Resources | None:
    requests, limits = (
        [
            tasks_pb2.Resources.ResourceEntry(name=name.upper().replace("-", "_"), value=value)
            for name, value in quantities.items()
        ]
        for quantities in get_requests_and_limits(resources)
    )
    return tasks_pb2.Resources(requests=requests, limits=limits) if requests else None


def quantities_from_proto(message: tasks_pb2.Resources) -> dict[str, Quantities]:
    """Convert `message` to the `resources` field of a Kubernetes container manifest."""
    get_name = tasks_pb2.Resources.ResourceName.Name
    return {
        field_name: {get_name(entry.name).lower().replace("_", "-"): entry.value for entry in entries}
        for field_name, entries in (("requests", message.requests), ("limits", message.limits))
    }


def get_device_class(gpu: GPU) -> str:
    device = _DEVICES_BY_MODEL.get(gpu.device, gpu.device)
    matches = (name for name, prefixes in _DEVICE_PREFIXES_BY_CLASS.items() if device.startswith(prefixes))
    return next(matches, "NVIDIA_GPU")


def extended_resources_to_proto(resources: Resources) -> tasks_pb2.ExtendedResources | None:
    accelerator = shared_memory = None
    if (gpu := resources.accelerator) and gpu.device:
        accelerator = tasks_pb2.GPUAccelerator(
            device=_DEVICES_BY_MODEL.get(gpu.device, gpu.device),
            partition_size=gpu.partition,
            device_class=get_device_class(gpu),
        )
    if resources.shm is not None:
        size_limit = "" if resources.shm == "auto" else str(resources.shm)
        shared_memory = tasks_pb2.SharedMemory(mount_path="/dev/shm", mount_name="flyte-shm", size_limit=size_limit)
    if accelerator is None and shared_memory is None:
        return None
    return tasks_pb2.ExtendedResources(gpu_accelerator=accelerator, shared_memory=shared_memory)


def resources_from_proto(quantities: Mapping[str, Quantities], extended: tasks_pb2.ExtendedResources) -> Resources:
    # In Flyte, a quantity of zero means unset.
    requests, limits = (
        {name: str(value) for name, value in quantities.get(field_name, {}).items() if str(value) not in ("", "0")}
        for field_name in ("requests", "limits")
    )
    maximums = requests | limits

    def get_request_or_range(name: str) -> str | tuple[str, str] | None:
        return (requests.get(name, limits[name]), limits[name]) if name in limits else requests.get(name)

    gpu = None
    if gpu_count := maximums.get("gpu") or maximums.get("nvidia.com/gpu"):
        if not gpu_count.isdecimal():
            raise DefinitionError(f"the GPU count must be an integer, got {gpu_count!r}")
        accelerator = extended.gpu_accelerator
        model = _MODELS_BY_DEVICE.get(accelerator.device, accelerator.device)
        gpu = GPU(model, int(gpu_count), accelerator.partition_size or None)
    shm = (extended.shared_memory.size_limit or "auto") if extended.HasField("shared_memory") else None
    cpu, memory = get_request_or_range("cpu"), get_request_or_range("memory")
    return Resources(cpu, memory, gpu, maximums.get("ephemeral-storage"), shm)
