"""Adapts a Dunnage task to the Flyte SDK's `TaskTemplate`."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, cast

import flyte
from flyte.extend import TaskTemplate
from flyte.models import NativeInterface, SerializationContext
from flyteidl2.core.tasks_pb2 import DataLoadingConfig

from dunnage import ContainerTask, Options, to_seconds
from dunnage.runtime import registry_uri
from dunnage_flyteidl.policies import compute_cache_version, to_timedelta
from dunnage_flyteidl.resources import get_device_class, get_requests_and_limits
from dunnage_flyteidl.sdk_values import TaskTypeTransformer, convert_from_sdk, convert_to_sdk
from dunnage_flyteidl.to_flyte import container_args, data_loading_config

_SDK_DEVICE_CLASSES = {"NVIDIA_GPU": "GPU", "GOOGLE_TPU": "TPU", "AMAZON_NEURON": "NEURON"}


@dataclass(kw_only=True)
class FlyteTask(TaskTemplate[..., Any, Any]):
    """A task of the Flyte SDK that a cluster runs as a raw container, and that Dunnage runs in the SDK's local mode.

    Attributes:
        task: The wrapped Dunnage task.
    """

    task: ContainerTask[..., Any]

    @property
    def environment(self) -> flyte.TaskEnvironment:
        """The task's environment, for `flyte.deploy` and for `depends_on` in a calling task's environment."""
        environment = self.parent_env() if self.parent_env else None
        if environment is None:
            raise AttributeError(f"task {self.name!r} lost its environment when it was pickled")
        return environment

    def container_args(self, serialize_context: SerializationContext) -> list[str]:
        """Return the container's arguments. The SDK's serializer calls this."""
        return container_args(self.task)

    def data_loading_config(self, sctx: SerializationContext) -> DataLoadingConfig:
        """Return the settings for staging inputs and collecting outputs. The SDK's serializer calls this."""
        return data_loading_config(self.task)

    async def execute(self, /, **inputs: Any) -> tuple[Any, ...]:
        """Run the container for a local run of the SDK."""
        # The SDK performs the retries, and its `override` method may have changed `env_vars`.
        task = self.task.override(retries=0, env_vars=self.env_vars)
        return await task.execute(**convert_from_sdk(inputs))

    async def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the container for a call that is made outside any run of the SDK."""
        task = self.task.override(env_vars=self.env_vars)
        inputs = convert_from_sdk(task.interface.convert_to_kwargs(*args, **kwargs))
        outputs = convert_to_sdk(list(await task.execute(**inputs)))
        return tuple(outputs) if len(outputs) > 1 else next(iter(outputs), None)


def build_flyte_task(task: ContainerTask[..., Any], environment_name: str) -> FlyteTask:
    options = task.options
    flyte_task = FlyteTask(
        task=task,
        name=task.name,
        task_type=task.task_type,
        image=flyte.Image.from_base(registry_uri(task.image, options)),
        interface=_build_sdk_interface(task),
        resources=_build_sdk_resources(options),
        cache=_build_sdk_cache(task),
        retries=flyte.RetryStrategy(options.retries.count, _build_sdk_backoff(options)),
        timeout=flyte.Timeout(**{name: to_timedelta(limit) for name, limit in vars(options.timeout).items()}),
        env_vars=dict(options.env_vars),
        secrets=[
            flyte.Secret(secret.key, secret.group, Path(secret.mount) if secret.mount else None, secret.variable)
            for secret in options.secrets
        ]
        or None,
        service_account=options.service_account,
        interruptible=options.interruptible,
        pod_template=options.pod_template if isinstance(options.pod_template, str) else None,
    )
    flyte.TaskEnvironment.from_task(environment_name, flyte_task)
    return flyte_task


def _build_sdk_interface(task: ContainerTask[..., Any]) -> NativeInterface:
    interface = task.interface
    inputs: dict[str, Any] = {}
    for name, (python_type, default) in interface.inputs.items():
        if default is interface.has_default:
            default = task.engine.to_python_value(interface.remote_defaults[name], python_type)
        # The SDK applies a default of None only if NoneType is among the annotation's arguments.
        extra_metadata = (NoneType,) if default is None else ()
        inputs[name] = (Annotated[python_type, TaskTypeTransformer(task, python_type), *extra_metadata], default)
    outputs: dict[str, Any] = {
        name: Annotated[python_type, TaskTypeTransformer(task, python_type)]
        for name, python_type in interface.outputs.items()
    }
    # Dunnage's Docstring has the same attributes as the SDK's.
    return NativeInterface(inputs, outputs, cast(Any, interface.docstring))


def _build_sdk_backoff(options: Options) -> flyte.Backoff | None:
    if (backoff := options.retries.backoff) is None:
        return None
    return flyte.Backoff(timedelta(seconds=to_seconds(backoff.base)), backoff.factor, to_timedelta(backoff.cap))


def _build_sdk_resources(options: Options) -> flyte.Resources:
    requests, limits = get_requests_and_limits(options.resources)
    quantities: dict[str, Any] = requests | {name: (requests[name], limit) for name, limit in limits.items()}
    device: Any = None
    if gpu := options.resources.accelerator:
        device_class: Any = _SDK_DEVICE_CLASSES.get(get_device_class(gpu), get_device_class(gpu))
        device = flyte.Device(gpu.quantity, device_class, gpu.device, gpu.partition) if gpu.device else gpu.quantity
    shm = None if options.resources.shm is None else str(options.resources.shm)
    return flyte.Resources(
        quantities.get("cpu"), quantities.get("memory"), device, quantities.get("ephemeral-storage"), shm
    )


def _build_sdk_cache(task: ContainerTask[..., Any]) -> flyte.Cache:
    """Return the SDK's cache settings for `task`.

    "override" gives the same message as "auto", and leaves local caching to Dunnage, which hashes file contents.
    """
    cache = task.options.cache
    return flyte.Cache(
        "override" if cache.enabled else "disable",
        version_override=compute_cache_version(task) if cache.enabled else None,
        serialize=cache.serialize,
        ignored_inputs=tuple(cache.ignored_inputs),
        max_age=to_timedelta(cache.max_age),
    )
