"""Run each attempt in an Apptainer container on the local host."""

import os
from collections.abc import Callable
from dataclasses import replace

from dunnage import Options, Resources
from dunnage.backends import (
    Command,
    ImageBuilder,
    ImageMonitor,
    ProcessBackend,
    PullProgress,
    Request,
    ResolvedImage,
    Workspace,
)
from dunnage.errors import DefinitionError
from dunnage_apptainer.flags import get_limit_flags
from dunnage_apptainer.launcher import Launcher

_LIMITS_VARIABLE = "DUNNAGE_APPTAINER_LIMITS"
_VISIBLE_GPUS_VARIABLE = "CUDA_VISIBLE_DEVICES"


class ApptainerBackend(ProcessBackend):
    """Runs tasks with Apptainer or Singularity, as the calling user."""

    options = Launcher.options | {"resources"}
    environment = (*Launcher.environment, _LIMITS_VARIABLE)

    def __init__(self) -> None:
        self._launcher = Launcher()
        limits_setting = os.environ.get(_LIMITS_VARIABLE) or "on"
        if limits_setting not in ("on", "off"):
            raise DefinitionError(f"{_LIMITS_VARIABLE} must be on or off, got {limits_setting!r}")
        self._enforces_limits = limits_setting == "on"

    def resolve(self, image: str, options: Options, progress: PullProgress) -> ResolvedImage:
        return self._launcher.resolve_image(image, options, progress)

    def resolve_recipe(self, builder: ImageBuilder, options: Options, monitor: ImageMonitor) -> ResolvedImage:
        return self._launcher.resolve_recipe(builder, options, monitor)

    def command(self, request: Request, workspace: Workspace) -> Command:
        gpu_variables = {}
        if request.options.resources.accelerator:
            gpu_variables[self._launcher.variable_prefix + _VISIBLE_GPUS_VARIABLE] = _get_visible_gpus(request)
        limit_flags = self._probe_limit_flags(request.image, request.options.resources)
        command = self._launcher.prepare_command(request, workspace, limit_flags)
        return replace(command, env={**command.env, **gpu_variables})

    def remove_orphans(self, is_orphan: Callable[[str], bool]) -> int:
        self._launcher.image_resolver.remove_orphans(is_orphan)
        return super().remove_orphans(is_orphan)

    def describe(self) -> str:
        return self._launcher.describe_installation()

    def _probe_limit_flags(self, image: ResolvedImage, resources: Resources) -> list[str]:
        """Return the flags that enforce `resources`. Raise DefinitionError if a container cannot start with them."""
        flags = get_limit_flags(resources) if self._enforces_limits else []
        if flags and (startup_error := self._launcher.prober.find_startup_error(image.reference, flags)):
            raise DefinitionError(
                f"Apptainer cannot apply cpu and memory in the option resources on this host: {startup_error}\n"
                f"Set {_LIMITS_VARIABLE}=off to use them only to limit the number of concurrent calls."
            )
        return flags


def _get_visible_gpus(request: Request) -> str:
    """Return the container's CUDA_VISIBLE_DEVICES.

    If the caller has that variable, as in a cluster scheduler's allocation, `request.gpus` are indices into its value.
    """
    caller_devices = os.environ.get(_VISIBLE_GPUS_VARIABLE)
    devices = [str(index) for index in request.gpus]
    if caller_devices is not None:
        available_devices = caller_devices.split(",") if caller_devices else []
        devices = [available_devices[index] for index in request.gpus if index < len(available_devices)]
    if not devices or len(devices) < len(request.gpus):
        raise DefinitionError(
            f"Apptainer cannot apply gpu={request.options.resources.gpu!r} in the option resources: "
            "this process has too few NVIDIA GPUs"
        )
    return ",".join(devices)
