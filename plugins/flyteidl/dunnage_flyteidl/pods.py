"""Converts pod templates to and from FlyteIDL."""

from typing import Any

from flyteidl2.core import tasks_pb2

from dunnage import PodTemplate
from dunnage.errors import DefinitionError
from dunnage_flyteidl.resources import quantities_from_proto
from dunnage_flyteidl.structs import fill_struct, struct_to_dict

PRIMARY_CONTAINER_KEY = "primary_container_name"


def copy_spec_and_primary_container(pod_template: PodTemplate) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a copy of the pod spec, and the primary container within that copy."""
    spec = pod_template.spec()
    name = pod_template.primary_container_name
    return spec, next(container for container in spec["containers"] if container.get("name") == name)


def container_from_proto(container: tasks_pb2.Container) -> dict[str, Any]:
    """Convert `container` to a Kubernetes container manifest."""
    return {
        "image": container.image,
        "command": list(container.command),
        "args": list(container.args),
        "env": [{"name": pair.key, "value": pair.value} for pair in container.env],
        "resources": quantities_from_proto(container.resources),
    }


def pod_to_proto(pod_template: PodTemplate, container: tasks_pb2.Container) -> tasks_pb2.K8sPod:
    """Return the pod of `pod_template`, with the task's `container` merged into its primary container."""
    spec, primary = copy_spec_and_primary_container(pod_template)
    manifest = container_from_proto(container)
    primary.setdefault("image", manifest["image"])
    primary.update(command=manifest["command"], args=manifest["args"], env=manifest["env"] + primary.get("env", []))
    if container.HasField("resources"):
        resources = primary.setdefault("resources", {})
        for field_name, quantities in manifest["resources"].items():
            resources[field_name] = resources.get(field_name, {}) | quantities
    # Without data_config, a cluster stages no inputs and collects no outputs.
    pod = tasks_pb2.K8sPod(data_config=container.data_config)
    try:
        pod.metadata.CopyFrom(
            tasks_pb2.K8sObjectMetadata(labels=pod_template.labels, annotations=pod_template.annotations)
        )
        fill_struct(pod.pod_spec, spec)
    except (TypeError, ValueError) as error:
        raise DefinitionError(f"pod_template must contain JSON data, and its labels must be strings: {error}") from None
    return pod


def pod_from_proto(template: tasks_pb2.TaskTemplate) -> tuple[dict[str, Any], PodTemplate]:
    """Split a pod into a manifest of the primary container's task settings, and a `PodTemplate` with the rest."""
    pod = template.k8s_pod
    name = pod.primary_container_name or template.config.get(PRIMARY_CONTAINER_KEY) or "primary"
    pod_template = PodTemplate(struct_to_dict(pod.pod_spec, restore_ints=True), name)
    spec, primary = copy_spec_and_primary_container(pod_template)
    manifest: dict[str, Any] = {key: primary.pop(key) for key in ("image", "command", "args") if key in primary}
    manifest["resources"] = primary.get("resources", {})
    variables = primary.pop("env", [])
    manifest["env"] = [variable for variable in variables if "valueFrom" not in variable]
    if cluster_variables := [variable for variable in variables if "valueFrom" in variable]:
        primary["env"] = cluster_variables
    return manifest, PodTemplate(spec, name, dict(pod.metadata.labels), dict(pod.metadata.annotations))
