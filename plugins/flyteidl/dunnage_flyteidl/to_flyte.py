"""Converts a task to a FlyteIDL message."""

from dataclasses import dataclass
from typing import Any

from flyteidl2.core import identifier_pb2, literals_pb2, tasks_pb2
from flyteidl2.task import task_definition_pb2

from dunnage import ContainerTask, PodTemplate
from dunnage.command import add_launcher
from dunnage.errors import DefinitionError
from dunnage.runtime import registry_uri
from dunnage_flyteidl.cluster import cluster_differences, warn_about_differences
from dunnage_flyteidl.interfaces import add_documentation, defaults_to_proto, interface_to_proto
from dunnage_flyteidl.pods import PRIMARY_CONTAINER_KEY, pod_to_proto
from dunnage_flyteidl.policies import metadata_to_proto, security_to_proto
from dunnage_flyteidl.portability import check_portability, render_command_line
from dunnage_flyteidl.resources import extended_resources_to_proto, resources_to_proto

# The interface is sorted by name, so the SDK binds a registered task's positional arguments by this `config` entry.
_INPUT_ORDER_KEY = "input_order"


@dataclass(frozen=True)
class SerializationContext:
    """The version and scope under which a task is registered.

    Attributes:
        version: The version of the task.
        project: The project that the task belongs to.
        domain: The project's domain, such as `development`.
        org: The organization, on a cluster that has several.
    """

    version: str = ""
    project: str | None = None
    domain: str | None = None
    org: str | None = None


def get_proto_task(
    task: ContainerTask[..., Any], context: SerializationContext | None = None
) -> tasks_pb2.TaskTemplate:
    """Convert `task` to a raw-container `TaskTemplate`. A `ClusterWarning` lists what a cluster does differently."""
    template = _build_template(task, context or SerializationContext())
    warn_about_differences(task, cluster_differences(task))
    return template


def get_task_spec(
    task: ContainerTask[..., Any], context: SerializationContext | None = None
) -> task_definition_pb2.TaskSpec:
    """Convert `task` to a `TaskSpec`: the template from `get_proto_task`, with defaults and documentation."""
    spec = task_definition_pb2.TaskSpec(
        task_template=_build_template(task, context or SerializationContext()),
        default_inputs=defaults_to_proto(task.interface, task.engine),
        short_name=task.name[:63],
    )
    if task.interface.docstring:
        add_documentation(spec, task.interface.docstring)
    warn_about_differences(task, cluster_differences(task))
    return spec


def container_args(task: ContainerTask[..., Any]) -> list[str]:
    """Return the container's `args`: the command and arguments, in which only `{{.inputs.x}}` is unsubstituted."""
    return _get_command_and_args(task)[1]


def data_loading_config(task: ContainerTask[..., Any]) -> tasks_pb2.DataLoadingConfig:
    """Return the settings with which a cluster stages the task's inputs and collects its outputs."""
    options = task.options
    formats = tasks_pb2.DataLoadingConfig.LiteralMapFormat.keys()
    if options.metadata_format not in formats:
        raise DefinitionError(f"FlyteIDL has no metadata_format {options.metadata_format!r}: use {', '.join(formats)}")
    return tasks_pb2.DataLoadingConfig(
        enabled=True,
        input_path=options.input_data_dir,
        output_path=options.output_data_dir,
        format=options.metadata_format,
        file_input_layout=options.file_input_layout,
    )


def _build_template(task: ContainerTask[..., Any], context: SerializationContext) -> tasks_pb2.TaskTemplate:
    options = task.options
    command, args = _get_command_and_args(task)
    template = tasks_pb2.TaskTemplate(
        id=identifier_pb2.Identifier(
            resource_type="TASK",
            org=context.org,
            project=context.project,
            domain=context.domain,
            name=task.name,
            version=context.version,
        ),
        type=task.task_type,
        metadata=metadata_to_proto(task),
        interface=interface_to_proto(task.interface, task.engine),
        config={_INPUT_ORDER_KEY: ",".join(task.interface.inputs)},
        security_context=security_to_proto(options),
        extended_resources=extended_resources_to_proto(options.resources),
    )
    container = tasks_pb2.Container(
        image=registry_uri(task.image, options),
        command=command,
        args=args,
        env=[literals_pb2.KeyValuePair(key=key, value=value) for key, value in options.env_vars.items()],
        resources=resources_to_proto(options.resources),
        data_config=data_loading_config(task),
    )
    if isinstance(options.pod_template, PodTemplate):
        template.k8s_pod.CopyFrom(pod_to_proto(options.pod_template, container))
        template.config[PRIMARY_CONTAINER_KEY] = options.pod_template.primary_container_name
    else:
        template.container.CopyFrom(container)
    return template


def _get_command_and_args(task: ContainerTask[..., Any]) -> tuple[list[str], list[str]]:
    """Return the container's `command` and `args`. A non-empty `command` replaces the image's ENTRYPOINT."""
    check_portability(task)
    entrypoint, command, arguments = render_command_line(task)
    if task.script is not None:
        # A cluster fails a task that writes this file, even if the ENTRYPOINT hides the script's exit status.
        error_path = f"{task.options.output_data_dir}/_ERROR" if task.interface.outputs else "/dev/null"
        command = add_launcher(task.script, command, "/dev/null", error_path)
    if task.options.entrypoint == ():
        return (command, arguments) if command else (arguments, [])
    return entrypoint, [*command, *arguments]
