"""The resources of a container: processors, memory, accelerators, mounts, and a pod on a cluster."""

import math
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from dunnage.errors import DefinitionError

Quantity = str | float

_QUANTITY = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)(m|[kMGTPE]|[KMGTPE]i)?", re.ASCII)
_SCALES = (
    {"": 1, "m": 0.001}
    | {unit: 1000**power for power, unit in enumerate("kMGTPE", 1)}
    | {f"{unit}i": 1024**power for power, unit in enumerate("KMGTPE", 1)}
)


def parse_quantity(name: str, quantity: Quantity) -> float:
    """Return the value of a Kubernetes quantity such as `500m` or `2Gi`."""
    match = _QUANTITY.fullmatch(str(quantity))
    if not match or not float(match[1]):
        raise DefinitionError(f"{name} must be a positive quantity such as 2, '500m' or '2Gi', not {quantity!r}")
    return float(match[1]) * _SCALES[match[2] or ""]


@dataclass(frozen=True)
class GPU:
    """A number of accelerators of one model.

    Attributes:
        device: The model, such as `T4`. An empty name is any model.
        quantity: The number of devices.
        partition: A slice of the device, such as `1g.5gb`, on a cluster that offers those.
    """

    device: str
    quantity: int = 1
    partition: str | None = None

    def __post_init__(self) -> None:
        if type(self.quantity) is not int or self.quantity < 1:
            raise DefinitionError(f"gpu must be a count, 'T4:2' or a GPU, with a count from 1: got {self.quantity!r}")


@dataclass(frozen=True)
class Resources:
    """What a call needs, and may not exceed. Amounts are numbers or Kubernetes quantities, such as `500m` and `2Gi`.

    Attributes:
        cpu: Processors, or `(request, limit)`. A call starts when its request fits. One value is both.
        memory: Memory with swap, in the same forms.
        gpu: A count, a model and a count such as `T4:2`, or a `GPU`.
        disk: Scratch space, which only a cluster applies.
        shm: The size of `/dev/shm`, or `auto`.
    """

    cpu: Quantity | tuple[Quantity, Quantity] | None = None
    memory: Quantity | tuple[Quantity, Quantity] | None = None
    gpu: int | str | GPU | None = None
    disk: Quantity | None = None
    shm: Quantity | None = None

    def __post_init__(self) -> None:
        _ = self.cpu_limit, self.accelerator  # These properties validate their fields.
        sizes = {
            "memory": self.memory_request,
            "disk": _parse_request_and_limit("disk", self.disk)[1],
            "shm": self.shm_bytes,
        }
        for name, size in sizes.items():
            if size is not None and size < 1024:
                raise DefinitionError(f"{name}={getattr(self, name)!r} is under a kilobyte; write '512Mi' or '2Gi'")

    @property
    def cpu_request(self) -> float | None:
        """The processors that must be free for the call to start."""
        return _parse_request_and_limit("cpu", self.cpu)[0]

    @property
    def cpu_limit(self) -> float | None:
        """The maximum number of processors that the call may use."""
        return _parse_request_and_limit("cpu", self.cpu)[1]

    @property
    def memory_request(self) -> int | None:
        """The bytes that must be free for the call to start."""
        request = _parse_request_and_limit("memory", self.memory)[0]
        return None if request is None else int(request)

    @property
    def memory_limit(self) -> int | None:
        """The maximum number of bytes that the call may use."""
        limit = _parse_request_and_limit("memory", self.memory)[1]
        return None if limit is None else int(limit)

    @property
    def template_values(self) -> dict[str, int]:
        """The values of `{{.resources.NAME}}`: the limits rounded down to integers, with `cpu` at least 1."""
        return {"cpu": max(math.floor(self.cpu_limit or 1), 1), "memory_mib": (self.memory_limit or 0) // 2**20}

    def with_more_memory(self, factor: float, max_memory: Quantity | None = None) -> Resources:
        """Return a copy with `memory` multiplied by `factor`, up to `max_memory`, in whole mebibytes."""
        if factor == 1 or not self.memory:
            return self
        max_mib = parse_quantity("max_memory", max_memory) // 2**20 if max_memory else math.inf
        sizes = [(size or 0) / 2**20 for size in _parse_request_and_limit("memory", self.memory)]
        request, limit = (f"{math.ceil(max(size, min(size * factor, max_mib)))}Mi" for size in sizes)
        return replace(self, memory=limit if request == limit else (request, limit))

    @property
    def shm_bytes(self) -> int | None:
        """`shm` in bytes. `auto` is the container's memory limit, or else the machine's memory."""
        if self.shm == "auto":
            return self.memory_limit or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        return None if self.shm is None else int(parse_quantity("shm", self.shm))

    @property
    def accelerator(self) -> GPU | None:
        """`gpu`, normalized to a `GPU`."""
        if isinstance(self.gpu, str):
            device, colon, count = self.gpu.partition(":")
            if not colon and device.isdecimal():
                device, count = "", device
            if not (count or "1").isdecimal():
                raise DefinitionError(f"gpu must be a count, 'T4:2' or a GPU, not {self.gpu!r}")
            return GPU(device, int(count or 1))
        return self.gpu if isinstance(self.gpu, GPU) else GPU("", self.gpu) if self.gpu else None


@dataclass(frozen=True, kw_only=True)
class ComputedResources(Resources):
    """The option `resources` of a task that computes them for each call, with `function`."""

    function: Callable[..., Resources]


def _parse_request_and_limit(
    name: str, value: Quantity | tuple[Quantity, Quantity] | None
) -> tuple[float | None, float | None]:
    """Return the request and the limit."""
    if value is None:
        return None, None
    amounts = [parse_quantity(name, part) for part in (value if isinstance(value, tuple) else (value, value))]
    if len(amounts) != 2 or amounts[0] > amounts[1]:
        raise DefinitionError(f"{name} must be (request, limit), with the request no larger: got {value!r}")
    return amounts[0], amounts[1]


@dataclass(frozen=True)
class Mount:
    """A file or directory of the engine's machine, mounted in the container.

    Attributes:
        source: Its path on that machine.
        target: Its absolute path in the container.
        read_only: Whether it is mounted read-only.
        in_cache_key: Whether its content is in the cache key. Omit only what never changes a result, such as a cache.
    """

    source: str | os.PathLike[str]
    target: str
    read_only: bool = True
    in_cache_key: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", os.path.abspath(os.path.expanduser(self.source)))
        object.__setattr__(self, "target", parse_container_path("a mount's target", self.target))


def parse_container_path(name: str, path: str | os.PathLike[str]) -> str:
    """Validate and normalize an absolute path in a container."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path).startswith("/"):
        raise DefinitionError(f"{name} must be an absolute path in the container, not {path!r}")
    return posixpath.normpath("/" + os.fspath(path).lstrip("/"))


@dataclass(frozen=True)
class PodTemplate:
    """The pod that runs a task on Kubernetes or Flyte.

    Attributes:
        pod_spec: A `V1PodSpec`, or a dict as in a manifest.
        primary_container_name: Which of its containers runs the task.
        labels: Labels to add to the pod.
        annotations: Annotations to add to the pod.
    """

    pod_spec: Any = None
    primary_container_name: str = "primary"
    labels: Mapping[str, str] | None = None
    annotations: Mapping[str, str] | None = None

    def spec(self) -> dict[str, Any]:
        """Return a copy of the pod spec as Kubernetes JSON. It must have the primary container."""
        spec: dict[str, Any] = _to_manifest(self.pod_spec or {"containers": [{"name": self.primary_container_name}]})
        names = [container.get("name") for container in spec.get("containers", ())]
        if self.primary_container_name not in names:
            raise DefinitionError(
                f"pod_template has no primary container {self.primary_container_name!r}; its containers are {names}. "
                "Add one, or set primary_container_name."
            )
        return spec


def _to_manifest(value: Any) -> Any:
    if hasattr(value, "attribute_map"):  # a model of the Kubernetes client
        value = {key: getattr(value, attribute) for attribute, key in value.attribute_map.items()}
    if isinstance(value, Mapping):
        return {key: _to_manifest(item) for key, item in value.items() if item is not None}
    return [_to_manifest(item) for item in value] if isinstance(value, list | tuple) else value
