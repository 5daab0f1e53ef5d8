"""Record how the installed Flyte SDK serializes `tests.flyte.values` and `tests.flyte.tasks`.

Run `python -m tests.flyte.recorded.record_sdk` in the repository's root. It overwrites sdk_values.json and
sdk_tasks.json, runs no task and contacts no server.
"""

import asyncio
import base64
import importlib
import importlib.metadata
import json
import platform
from typing import Literal, get_origin
from unittest import mock

import flyte
import flyte.io
from flyte._deploy import _update_interface_inputs_and_outputs_docstring as add_descriptions
from flyte._internal.runtime.convert import convert_upload_default_inputs
from flyte._internal.runtime.task_serde import get_proto_task
from flyte._internal.runtime.types_serde import transform_native_to_typed_interface
from flyte.extras import ContainerTask
from flyte.models import NativeInterface, SerializationContext
from flyte.types import TypeEngine
from kubernetes.client import V1PodSpec

import dunnage
from tests.flyte import RECORDED_DIRECTORY, serialize_message

DISTRIBUTIONS = ("flyte", "flyteidl2", "protobuf", "pydantic", "mashumaro", "msgpack")


def make_sdk_pod_template(pod_spec, **arguments):
    """Return a `flyte.PodTemplate`, which requires a `V1PodSpec` where Dunnage's also accepts a manifest."""
    return flyte.PodTemplate(V1PodSpec.from_dict(pod_spec), **arguments)


def import_with_sdk_classes(module_name):
    """Import a module of test cases with the SDK's classes substituted for Dunnage's classes of the same names."""
    substitutes = {name: getattr(flyte.io, name) for name in ("DataFrame", "Dir", "File")}
    for name in ("Backoff", "Cache", "Resources", "RetryStrategy", "Secret", "Timeout"):
        substitutes[name] = getattr(flyte, name)
    with mock.patch.multiple(dunnage, PodTemplate=make_sdk_pod_template, **substitutes):
        return importlib.import_module(module_name)


def encode_message(message):
    return base64.b64encode(serialize_message(message)).decode()


def convert_to_parameter_type(python_type):
    """Return the type that the SDK gives a parameter with this annotation. It turns a `Literal` into an enum."""

    def function(parameter: python_type): ...

    return NativeInterface.from_callable(function).inputs["parameter"][0]


def record_value(python_type, value):
    if get_origin(python_type) is Literal:
        python_type = convert_to_parameter_type(python_type)
    literal_type = TypeEngine.to_literal_type(python_type)
    return {
        "type": encode_message(literal_type),
        "literal": encode_message(asyncio.run(TypeEngine.to_literal(value, python_type, literal_type))),
        "pickle": b"PythonPickle" in serialize_message(literal_type),
    }


def record_task(task_arguments, context):
    task = ContainerTask(**task_arguments)
    _environment = flyte.TaskEnvironment.from_task("env", task)  # The task holds only a weak reference to it.
    return encode_message(get_proto_task(task, context))


def record_signature(function):
    native_interface = NativeInterface.from_callable(function)
    typed_interface = transform_native_to_typed_interface(native_interface)
    docstring = native_interface.docstring
    defaults = asyncio.run(convert_upload_default_inputs(native_interface))
    return {
        "bare_interface": encode_message(typed_interface),
        "interface": encode_message(add_descriptions(typed_interface, native_interface)),
        "defaults": [encode_message(parameter) for parameter in defaults],
        "short_description": (docstring and docstring.short_description) or "",
        "long_description": (docstring and docstring.long_description) or "",
    }


def write_recording(file_name, **sections):
    versions = {"python": platform.python_version()} | {
        name: importlib.metadata.version(name) for name in DISTRIBUTIONS
    }
    (RECORDED_DIRECTORY / file_name).write_text(json.dumps({"versions": versions, **sections}, indent=1) + "\n")


def main():
    values = import_with_sdk_classes("tests.flyte.values")
    write_recording("sdk_values.json", values={name: record_value(*case) for name, case in values.CASES.items()})
    tasks = import_with_sdk_classes("tests.flyte.tasks")
    context = SerializationContext(**vars(tasks.CONTEXT))
    write_recording(
        "sdk_tasks.json",
        tasks={name: record_task(arguments, context) for name, arguments in tasks.TASK_ARGUMENTS.items()},
        signatures={name: record_signature(function) for name, function in tasks.SIGNATURES.items()},
    )


if __name__ == "__main__":
    main()
