"""The steps from a call's arguments to its request. Each returns a frozen value, and writes only scratch files."""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from dunnage._definition.interface import NativeInterface
from dunnage._definition.options import Options
from dunnage._definition.resources import ComputedResources
from dunnage._definition.secrets import Secret
from dunnage._execution.backend import Backend
from dunnage._execution.definition import TaskDefinition
from dunnage._execution.request import Request, ResolvedImage
from dunnage._staging.inputs.plan import AllInputs, InputPlan, PlannedInput, wrap_input_errors
from dunnage._staging.outputs.destinations import check_destination
from dunnage._system.scratch import Scratch
from dunnage.errors import InputError


class PlannedCall(NamedTuple):
    """A call with validated inputs. `targets` has the locations of its outputs, by destination and output."""

    task: TaskDefinition
    inputs: InputPlan
    targets: Mapping[str, Mapping[str, str]]


class ResolvedCall(NamedTuple):
    """Everything that determines the result of a call.

    Attributes:
        task: Its task.
        inputs: Its validated inputs.
        targets: The locations of its outputs, by destination and then by output.
        backend: The backend that would run it.
        backend_options: That backend's entry in the task's `backend_options`.
        image: Its image.
        secrets: The value of each secret. It is empty for a backend that runs in a cluster.
    """

    task: TaskDefinition
    inputs: InputPlan
    targets: Mapping[str, Mapping[str, str]]
    backend: Backend
    backend_options: Mapping[str, Any]
    image: ResolvedImage
    secrets: Mapping[Secret, bytes]

    def __repr__(self) -> str:
        return f"<ResolvedCall {self.task.name}>"  # The default would print the secrets.


def plan_constants(
    task: TaskDefinition, arguments: Mapping[str, Any], pending_names: Collection[str], cwd: str, scratch: Scratch
) -> InputPlan:
    """Do all of `plan_call` that needs no result of a future. The inputs in `pending_names` contain futures."""
    values = {name: value for name, value in _bind_arguments(task, arguments).items() if name not in pending_names}
    inputs = InputPlan(values, task.transformers, task.layout, cwd, scratch)
    for name in pending_names:
        with wrap_input_errors(name):
            for transformer, constant in task.converters.check_futures(task.transformers[name], arguments[name]):
                PlannedInput(name, constant, transformer, inputs)  # This validates it, and tracks its files.
    if task.options.output_dir:
        check_destination("output_dir", task.options.output_dir, task.engine.storage)
    task.command.check_inputs(inputs)
    for destination in task.destinations.values():
        with suppress(KeyError):  # A target names a pending input.
            destination.resolve_targets(inputs)
    return inputs


def plan_call(
    task: TaskDefinition, arguments: Mapping[str, Any], cwd: str, scratch: Scratch, constants: InputPlan | None = None
) -> PlannedCall:
    """Validate `arguments`, and plan the input directory and the targets. Relative paths start at `cwd`."""
    inputs = InputPlan(_bind_arguments(task, arguments), task.transformers, task.layout, cwd, scratch, constants)
    if isinstance(task.options.resources, ComputedResources):
        task = task.command.apply_resources(task, inputs)
    task = task.bind_inputs(inputs)
    task.command.check_inputs(inputs)
    if task.options.output_dir:
        check_destination("output_dir", task.options.output_dir, task.engine.storage)
    targets = {option: destination.resolve_targets(inputs) for option, destination in task.destinations.items()}
    return PlannedCall(task, inputs, frozendict(targets))


def resolve_call(planned: PlannedCall, backend_name: str, backend: Backend, image: ResolvedImage) -> ResolvedCall:
    """Combine a planned call with its backend, its image and the values of its secrets."""
    planned.task.command.check_inputs(planned.inputs, image.entrypoint)
    options = planned.task.options
    secrets = {} if backend.runs_in_cluster else {secret: secret.read() for secret in options.secrets}
    backend_options = options.backend_options.get(backend_name, frozendict())
    image = backend.resolve_inputs(image, planned.task.tokens, options, planned.inputs)
    return ResolvedCall(*planned, backend, backend_options, image, frozendict(secrets))


def build_request(
    task: TaskDefinition,
    inputs: InputPlan,
    image: ResolvedImage,
    options: Options,
    data_directories: tuple[str, str] | None = None,
    **fields: Any,
) -> Request:
    """Render an attempt with these `options` and `fields`. `data_directories` replace the declared directories."""
    rewrite = None
    if data_directories:
        input_directory, output_directory = data_directories
        rewrite = _make_path_rewriter(
            {options.input_data_dir: input_directory, options.output_data_dir: output_directory}
        )
        options = replace(
            options,
            input_data_dir=input_directory,
            output_data_dir=output_directory,
            workdir=options.workdir and rewrite(options.workdir),
            env_vars=frozendict({name: rewrite(value) for name, value in options.env_vars.items()}),
        )
        inputs = inputs.with_directory(input_directory)

    argv, variables = task.command.render(inputs, options, image.entrypoint, rewrite)
    entrypoint_length = len(image.entrypoint if options.entrypoint is None else options.entrypoint)
    all_inputs = AllInputs(
        {name: planned.data for name, planned in inputs.items()},
        lambda: {name: planned.to_literal() for name, planned in inputs.items()},
    )
    files = {path: content for planned in inputs.values() for path, content in planned.files.items()}
    files.update([task.write_all_inputs(all_inputs)])
    request = Request(
        task=task.name,
        image=image,
        options=options,
        entrypoint=None if options.entrypoint is None else argv[:entrypoint_length],
        arguments=argv[entrypoint_length:],
        variables=variables,
        files=files,
        sources=inputs.sources,
        storage=task.engine.storage,
        output_directories=task.output_reader.directories,
        check_script=task.program.check_outcome if task.program else None,
        **fields,
    )
    return task.finish_request(request, inputs)


def preview_request(task: TaskDefinition, arguments: Mapping[str, Any]) -> Request:
    """Return the request that a call would make. Each destination's option has the call's resolved targets."""
    with Scratch() as scratch:
        planned = plan_call(task, arguments, "", scratch)
        task = planned.task
        options = replace(task.options, plugin_options=frozendict({**task.options.plugin_options, **planned.targets}))
        return build_request(task, planned.inputs, ResolvedImage(str(task.image)), options, scratch="")


def _bind_arguments(task: TaskDefinition, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return a value for every input, with the defaults filled in."""
    if not isinstance(arguments, (dict, Mapping)):
        raise InputError(f"expected a dict of inputs by name, got {type(arguments).__name__}")
    if arguments.keys() != task.interface.inputs.keys():
        task.interface.check_names(arguments)
        task.interface.check_complete(arguments)
    values = {name: arguments.get(name, default) for name, (_, default) in task.interface.inputs.items()}
    for name, literal in task.interface.remote_defaults.items():
        if values.get(name) is NativeInterface.has_default:
            values[name] = task.transformers[name].to_python_value(literal)
    return values


def _make_path_rewriter(replacements: Mapping[str, str]) -> Callable[[str], str]:
    """Return a function that replaces complete directory paths in text, as in `>/var/outputs/x` or `-o/var/outputs`."""
    pattern = re.compile(rf"(?:(?<![\w.])|(?<=-[A-Za-z]))(?:{'|'.join(map(re.escape, replacements))})(?![\w.-])")
    return lambda text: pattern.sub(lambda match: replacements[match[0]], text)
