"""Parses each format of a serialized task into Flyte 2's `TaskSpec`.

A `TaskTemplate` has the same wire format in Flyte 1 and 2. In a `TaskSpec`, only the first field, the template, does.
"""

from contextlib import suppress
from typing import Any

from flyteidl2.core.tasks_pb2 import TaskTemplate
from flyteidl2.task.task_definition_pb2 import TaskSpec
from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet
from google.protobuf.wrappers_pb2 import BytesValue

from dunnage.errors import DefinitionError

RAW_CONTAINER = "raw-container"


def convert_to_spec(message: Message | bytes) -> TaskSpec:
    if isinstance(message, TaskSpec):
        return message
    if isinstance(message, TaskTemplate):
        return TaskSpec(task_template=message)
    if isinstance(message, bytes):
        return _parse_bytes(message)
    if isinstance(message, Message) and message.DESCRIPTOR.name in ("TaskSpec", "TaskTemplate"):
        return _parse_bytes(message.SerializeToString())
    raise DefinitionError(f"expected a TaskTemplate, a TaskSpec or the bytes of either, got {type(message).__name__}")


def parse_spec_document(data: Any) -> TaskSpec:
    """Parse a task from the JSON representation of its message."""
    if isinstance(data, dict) and "template" in data:  # flytekit 1
        data = data["template"]
    if not isinstance(data, dict):
        raise DefinitionError(f"a serialized task must be a mapping, got {type(data).__name__}")
    if "taskTemplate" not in data and "task_template" not in data:
        data = {"taskTemplate": _convert_variable_maps(data)}
    try:
        spec = json_format.ParseDict(data, TaskSpec())
    except (json_format.ParseError, TypeError) as error:
        raise DefinitionError(f"the data is not a TaskTemplate or a TaskSpec: {str(error).splitlines()[0]}") from None
    return spec


def _convert_variable_maps(template: Any) -> Any:
    """Convert Flyte 1's maps of variables in `template` to Flyte 2's lists, in place, and return `template`."""
    for direction in ("inputs", "outputs"):
        with suppress(AttributeError, KeyError, TypeError):  # ParseDict reports a malformed template.
            variable_map = template["interface"][direction]
            variable_map["variables"] = [
                {"key": key, "value": value} for key, value in variable_map["variables"].items()
            ]
    return template


def _parse_bytes(data: bytes) -> TaskSpec:
    """Parse `data` as each message type and return the first valid task, since the wire format omits the type."""
    candidates = []
    for parse in (_parse_spec, _parse_template, _parse_flytekit_spec):
        with suppress(DecodeError):
            candidates.append(parse(data))
    for spec in candidates:
        template = spec.task_template
        if template.type == RAW_CONTAINER or (template.type and template.id.resource_type):
            return spec
    raise DefinitionError("the data is malformed, or is not a FlyteIDL TaskTemplate or TaskSpec")


def _parse_spec(data: bytes) -> TaskSpec:
    return TaskSpec.FromString(data)


def _parse_template(data: bytes) -> TaskSpec:
    return TaskSpec(task_template=TaskTemplate.FromString(data))


def _parse_flytekit_spec(data: bytes) -> TaskSpec:
    # Both messages have a length-delimited field 1, so the wrapper's value is the serialized template.
    wrapper = BytesValue.FromString(data)
    other_fields = UnknownFieldSet(wrapper)
    if any(other_fields[index].field_number > 2 for index in range(len(other_fields))):
        raise DecodeError("flytekit 1 writes only a template and a description")
    return _parse_template(wrapper.value)
