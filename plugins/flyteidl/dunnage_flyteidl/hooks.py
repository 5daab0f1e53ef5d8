"""The hook implementations of the FlyteIDL plugin."""

from typing import Any

from dunnage import Offer, hookimpl


def _is_protobuf_message(python_type: Any) -> bool:
    return isinstance(python_type, type) and any(
        base.__module__ == "google.protobuf.message" for base in python_type.__mro__
    )


@hookimpl
def dunnage_transformers() -> list[Offer]:
    return [Offer(_is_protobuf_message, "dunnage_flyteidl.messages:ProtobufTransformer")]


@hookimpl
def dunnage_input_formats() -> list[Offer]:
    return [
        Offer("YAML", "dunnage_flyteidl.yaml_inputs:write_yaml"),
        Offer("PROTO", "dunnage_flyteidl.literal_maps:write_proto"),
    ]


@hookimpl
def dunnage_task_serializers() -> list[Offer]:
    return [Offer("flyte", "dunnage_flyteidl.serializer:FlyteSerializer")]
