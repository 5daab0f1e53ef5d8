"""Converts Dunnage values and tasks to and from FlyteIDL."""

lazy from dunnage_flyteidl.cluster import ClusterWarning, cluster_differences
lazy from dunnage_flyteidl.from_flyte import task_from_proto
lazy from dunnage_flyteidl.literal_maps import inputs_from_proto, inputs_to_proto, outputs_to_proto
lazy from dunnage_flyteidl.literal_types import type_from_proto, type_to_proto
lazy from dunnage_flyteidl.literals import literal_from_proto, literal_to_proto
lazy from dunnage_flyteidl.sdk import to_flyte_task
lazy from dunnage_flyteidl.to_flyte import (
    SerializationContext,
    container_args,
    data_loading_config,
    get_proto_task,
    get_task_spec,
)

__all__ = [
    "ClusterWarning",
    "SerializationContext",
    "cluster_differences",
    "container_args",
    "data_loading_config",
    "get_proto_task",
    "get_task_spec",
    "inputs_from_proto",
    "inputs_to_proto",
    "literal_from_proto",
    "literal_to_proto",
    "outputs_to_proto",
    "task_from_proto",
    "to_flyte_task",
    "type_from_proto",
    "type_to_proto",
]
