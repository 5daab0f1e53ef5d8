"""Converts a call's inputs and outputs to and from a FlyteIDL `LiteralMap`, as in `inputs.pb` and `outputs.pb`."""

from collections.abc import Callable, Mapping
from typing import Any

from flyteidl2.core.literals_pb2 import LiteralMap
from google.protobuf.message import DecodeError, Message

from dunnage.errors import DunnageError, InputError, OutputError, TypeTransformerFailedError, suggest_name
from dunnage_flyteidl.literals import literal_from_proto, literal_to_proto
lazy from dunnage import AllInputs, ContainerTask

_ERROR_CLASSES: dict[str, type[DunnageError]] = {"input": InputError, "output": OutputError}


def inputs_from_proto(task: ContainerTask[..., Any], message: Message | bytes) -> dict[str, Any]:
    """Return keyword arguments for `task` from a `LiteralMap`, from Flyte 2's `Inputs`, or from the bytes of either."""
    try:
        # Both messages have the same wire format as flytekit 1's LiteralMap.
        literal_map = LiteralMap.FromString(message if isinstance(message, bytes) else message.SerializeToString())
    except DecodeError:
        raise InputError("the inputs are malformed, or are not a LiteralMap") from None
    input_types = task.interface.get_input_types()
    _check_names(literal_map.literals, input_types, "input")
    return _convert_values(
        dict(sorted(literal_map.literals.items())),
        lambda name, literal: task.engine.to_python_value(literal_from_proto(literal), input_types[name]),
        "input",
    )


def inputs_to_proto(task: ContainerTask[..., Any], inputs: Mapping[str, Any]) -> LiteralMap:
    """Convert `inputs`, a mapping from input name to value, to a `LiteralMap`. Defaults are not added."""
    return _build_literal_map(task, inputs, task.interface.get_input_types(), "input")


def outputs_to_proto(task: ContainerTask[..., Any], outputs: Mapping[str, Any]) -> LiteralMap:
    """Convert `outputs`, a mapping such as `task.run(inputs).outputs`, to a `LiteralMap`."""
    return _build_literal_map(task, outputs, task.interface.outputs, "output")


def write_proto(inputs: AllInputs) -> tuple[str, bytes]:
    """Return the file name and content for `metadata_format="PROTO"`."""
    literals = _convert_values(inputs.literals(), lambda name, literal: literal_to_proto(literal), "input")
    return "inputs.pb", LiteralMap(literals=literals).SerializeToString(deterministic=True)


def _build_literal_map(
    task: ContainerTask[..., Any], values: Mapping[str, Any], python_types: Mapping[str, Any], role: str
) -> LiteralMap:
    _check_names(values, python_types, role)
    literals = _convert_values(
        values, lambda name, value: literal_to_proto(task.engine.to_literal(value, python_types[name])), role
    )
    return LiteralMap(literals=literals)


def _check_names(values: Mapping[str, Any], python_types: Mapping[str, Any], role: str) -> None:
    if not isinstance(values, Mapping):
        raise _ERROR_CLASSES[role](f"{role}s must be a mapping from name to value, got {type(values).__name__}")
    for name in set(values).difference(python_types):
        raise _ERROR_CLASSES[role](f"the task has no {role} {name!r}. {suggest_name(name, python_types)}")


def _convert_values(values: Mapping[str, Any], convert_value: Callable[[str, Any], Any], role: str) -> dict[str, Any]:
    converted_values = {}
    for name, value in values.items():
        try:
            converted_values[name] = convert_value(name, value)
        except TypeTransformerFailedError as error:
            raise _ERROR_CLASSES[role](f"{role} {error.prepend_path(name)}") from None
    return converted_values
