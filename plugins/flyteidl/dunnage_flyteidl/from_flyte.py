"""Creates a task from a FlyteIDL message."""

from typing import Any

from flyteidl2.core import tasks_pb2
from flyteidl2.task.task_definition_pb2 import TaskSpec
from google.protobuf.message import Message

from dunnage import ContainerTask, TypeEngine
from dunnage.errors import DefinitionError, DunnageError
from dunnage_flyteidl.cluster import find_local_differences, warn_about_differences
from dunnage_flyteidl.interfaces import interface_from_proto
from dunnage_flyteidl.pods import container_from_proto, pod_from_proto
from dunnage_flyteidl.policies import policies_from_proto, security_from_proto
from dunnage_flyteidl.resources import resources_from_proto
from dunnage_flyteidl.specs import RAW_CONTAINER, convert_to_spec


def task_from_proto(message: Message | bytes, **options: Any) -> ContainerTask[..., Any]:
    """Create a task from a raw-container `TaskTemplate` or `TaskSpec`, or from the bytes of either.

    `options` override those in the message. A `ClusterWarning` lists what a local run would do differently.
    """
    spec = convert_to_spec(message)
    template = spec.task_template
    if template.type != RAW_CONTAINER:
        raise DefinitionError(
            f"task {template.id.name!r} has type {template.type!r}; only {RAW_CONTAINER!r} is supported"
        )
    try:
        task = _build_task(spec, options)
    except DunnageError:
        raise
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        # A pod spec has no schema, and an enum field may contain an undefined number.
        raise DefinitionError(f"task {template.id.name!r} is malformed: {type(error).__name__}: {error}") from error
    warn_about_differences(task, find_local_differences(task))
    return task


def _build_task(spec: TaskSpec, overrides: dict[str, Any]) -> ContainerTask[..., Any]:
    template = spec.task_template
    options = policies_from_proto(template) | security_from_proto(template.security_context)
    match template.WhichOneof("target"):
        case "container":
            container = container_from_proto(template.container)
            options |= _get_staging_options(template.container.data_config)
        case "k8s_pod":
            container, options["pod_template"] = pod_from_proto(template)
            options |= _get_staging_options(template.k8s_pod.data_config)
        case _:
            raise DefinitionError(f"task {template.id.name!r} has no container")
    options["env_vars"] = {variable["name"]: variable.get("value", "") for variable in container.get("env", ())}
    options["resources"] = resources_from_proto(container.get("resources", {}), template.extended_resources)
    command, arguments = container.get("command", []), container.get("args", [])
    if command:
        options["entrypoint"] = ()  # FlyteIDL's command replaces the image's ENTRYPOINT.
    else:
        command, arguments = arguments, []
    interface = interface_from_proto(spec, overrides.get("engine") or TypeEngine.default())
    name, image = template.id.name or spec.short_name, container.get("image", "")
    return ContainerTask.from_interface(name, image, command, interface, arguments, **(options | overrides))


def _get_staging_options(config: tasks_pb2.DataLoadingConfig) -> dict[str, Any]:
    if not config.enabled:
        return {}
    return {
        # flytekit 1 may omit the directories, in which case a cluster uses these defaults.
        "input_data_dir": config.input_path or "/var/flyte/inputs",
        "output_data_dir": config.output_path or "/var/flyte/outputs",
        "metadata_format": config.LiteralMapFormat.Name(config.format),
        "file_input_layout": config.FileInputLayout.Name(config.file_input_layout),
    }
