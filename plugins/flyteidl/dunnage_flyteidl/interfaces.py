"""Converts a task's signature to and from FlyteIDL: types, defaults and documentation."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from flyteidl2.core import interface_pb2
from flyteidl2.task import common_pb2, task_definition_pb2

from dunnage import REQUIRED, Docstring, NativeInterface, TypeEngine
from dunnage.errors import DefinitionError, TypeTransformerFailedError
from dunnage_flyteidl.literal_types import type_from_proto, type_to_proto
from dunnage_flyteidl.literals import literal_from_proto, literal_to_proto


def interface_to_proto(interface: NativeInterface, engine: TypeEngine) -> interface_pb2.TypedInterface:
    def build_variable_map(python_types: Mapping[str, Any], role: str) -> interface_pb2.VariableMap:
        message = interface_pb2.VariableMap()
        for name in sorted(python_types):
            with _wrap_type_errors(f"{role} {name!r}"):
                message.variables.add(key=name, value=_build_variable(python_types[name], engine))
        return message

    return interface_pb2.TypedInterface(
        inputs=build_variable_map(interface.get_input_types(), "input"),
        outputs=build_variable_map(interface.outputs, "output"),
    )


def defaults_to_proto(interface: NativeInterface, engine: TypeEngine) -> Iterator[common_pb2.NamedParameter]:
    for name, (python_type, default) in interface.inputs.items():
        if default is REQUIRED:
            continue
        with _wrap_type_errors(f"the default of {name!r}"):
            is_remote = default is interface.has_default
            literal = interface.remote_defaults[name] if is_remote else engine.to_literal(default, python_type)
            variable = _build_variable(python_type, engine)
            parameter = interface_pb2.Parameter(var=variable, default=literal_to_proto(literal))
        yield common_pb2.NamedParameter(name=name, parameter=parameter)


def add_documentation(spec: task_definition_pb2.TaskSpec, docstring: Docstring) -> None:
    """Copy the descriptions in `docstring` to `spec`, truncated to the maximum lengths that a cluster accepts."""
    spec.documentation.short_description = (docstring.short_description or "")[:255]
    spec.documentation.long_description = (docstring.long_description or "")[:2048]
    for entry in spec.task_template.interface.inputs.variables:
        entry.value.description = docstring.input_descriptions.get(entry.key, "")
    for entry in spec.task_template.interface.outputs.variables:
        entry.value.description = docstring.output_descriptions.get(entry.key, "")


def interface_from_proto(spec: task_definition_pb2.TaskSpec, engine: TypeEngine) -> NativeInterface:
    def guess_python_types(variable_map: interface_pb2.VariableMap, role: str) -> dict[str, Any]:
        python_types = {}
        for entry in sorted(variable_map.variables, key=lambda entry: _get_sort_key(entry.key)):
            with _wrap_type_errors(f"{role} {entry.key!r}"):
                python_types[entry.key] = engine.guess_python_type(type_from_proto(entry.value.type))
        return python_types

    typed_interface = spec.task_template.interface
    input_types = guess_python_types(typed_interface.inputs, "input")
    defaults = {}
    for entry in spec.default_inputs:
        if entry.parameter.HasField("default"):
            if entry.name not in input_types:
                raise DefinitionError(f"the task has a default for {entry.name!r}, which is not an input")
            with _wrap_type_errors(f"the default of {entry.name!r}"):
                defaults[entry.name] = literal_from_proto(entry.parameter.default)
    inputs = {
        name: (python_type, NativeInterface.has_default if name in defaults else REQUIRED)
        for name, python_type in input_types.items()
    }
    interface = NativeInterface.from_types(inputs, guess_python_types(typed_interface.outputs, "output"), defaults)
    return replace(interface, docstring=_build_docstring(spec))


def _get_sort_key(variable_name: str) -> tuple[int, str]:
    """Return a key that sorts `o2` before `o10`, unlike Flyte's lexicographic order."""
    return (len(variable_name) if re.fullmatch(r"o\d+", variable_name) else 0), variable_name


def _build_docstring(spec: task_definition_pb2.TaskSpec) -> Docstring | None:
    typed_interface = spec.task_template.interface
    sections = [spec.documentation.short_description, spec.documentation.long_description]
    for heading, variable_map in (("Parameters", typed_interface.inputs), ("Returns", typed_interface.outputs)):
        entries = [
            f"{entry.key} : object\n{textwrap.indent(entry.value.description, '    ')}"
            for entry in variable_map.variables
            if entry.value.description not in ("", entry.key)  # flytekit 1 uses the name as the default description.
        ]
        if entries:
            sections.append("\n".join([heading, "-" * len(heading), *entries]))
    text = "\n\n".join(filter(None, sections))
    return Docstring(text) if text else None


def _build_variable(python_type: Any, engine: TypeEngine) -> interface_pb2.Variable:
    return interface_pb2.Variable(type=type_to_proto(engine.to_literal_type(python_type)))


@contextmanager
def _wrap_type_errors(message_prefix: str) -> Iterator[None]:
    try:
        yield
    except TypeTransformerFailedError as error:
        raise DefinitionError(f"{message_prefix}: {error}") from error
