"""The "flyte" task serializer."""

import json
from dataclasses import fields
from typing import Any

import yaml
from google.protobuf.json_format import MessageToDict

from dunnage import ContainerTask, Encoding, TaskSerializer
from dunnage.errors import DefinitionError, suggest_name
from dunnage_flyteidl.from_flyte import task_from_proto
from dunnage_flyteidl.specs import parse_spec_document
from dunnage_flyteidl.to_flyte import SerializationContext, get_task_spec


class FlyteSerializer(TaskSerializer):
    """Writes a `TaskSpec`, and reads a `TaskSpec` or `TaskTemplate` from Flyte 2 or flytekit 1."""

    def dump(self, task: ContainerTask[..., Any], encoding: Encoding, **context: str) -> bytes:
        """Serialize `task` as a `TaskSpec`. `context` accepts the fields of a `SerializationContext`."""
        field_names = [field.name for field in fields(SerializationContext)]
        for name in context.keys() - field_names:
            raise DefinitionError(f"SerializationContext has no field {name!r}. {suggest_name(name, field_names)}")
        spec = get_task_spec(task, SerializationContext(**context))
        if encoding == "binary":
            data: bytes = spec.SerializeToString(deterministic=True)
            return data
        if encoding == "yaml":
            return yaml.safe_dump(MessageToDict(spec), allow_unicode=True).encode()
        return f"{json.dumps(MessageToDict(spec), indent=2, sort_keys=True, ensure_ascii=False)}\n".encode()

    def load(self, data: bytes, encoding: Encoding) -> ContainerTask[..., Any]:
        """Create a task from a serialized `TaskSpec` or `TaskTemplate`."""
        if encoding == "binary":
            return task_from_proto(data)
        try:
            document = yaml.safe_load(data) if encoding == "yaml" else json.loads(data)
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            raise DefinitionError(f"the task is not valid {encoding.upper()}: {error}") from None
        return task_from_proto(parse_spec_document(document))
