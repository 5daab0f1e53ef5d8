"""Describe a task, or a call that has not run, as JSON data."""

import inspect
import os
import re
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Annotated, Any, get_args, get_origin

from dunnage import ContainerTask, FileName, Flag, Glob, Sidecars, get_stream
from dunnage.errors import NoTransformerError
from dunnage.storage import redact_credentials
from dunnage.types.hints import expand, get_type_arguments, get_type_name, is_union, rewrite, walk
from dunnage_cli.encoding import encode_default
from dunnage_cli.loader import Target, Task
from dunnage_cli.parameters import build_parameters


def describe_task(task: Task) -> dict[str, Any]:
    """Return the output of `dunnage inspect`. Secrets are listed by name, and their values are not read."""
    options = {name: value for name, value in task.options.get_non_defaults().items() if name != "engine"}
    origins = {name: ["code"] for name in ("image", *options)}
    if task.configuration:
        origins = dict(task.configuration.origins)
    if not task.options.backend and (backend := os.environ.get("DUNNAGE_BACKEND")):
        options["backend"], origins["backend"] = backend, ["DUNNAGE_BACKEND"]
    return {
        "name": task.name,
        "description": task.interface.docstring and task.interface.docstring.short_description,
        "image": str(task.image),
        **({"script": _dedent_script(task)} if task.script else {}),
        "command": _remove_strict_mode(task).container_args(),
        "inputs": describe_inputs(task),
        "outputs": describe_outputs(task),
        "options": _encode_option(options),
        "origins": origins,
    }


def describe_inputs(task: Target) -> dict[str, dict[str, Any]]:
    """Return the type, description, schema and default of each input."""
    descriptions = task.interface.docstring.input_descriptions if task.interface.docstring else {}
    inputs = {}
    tokens = task.container_args() if isinstance(task, ContainerTask) else []
    placeholders = set(re.findall(r"\{\{\s*(\S+?)\s*\}\}", " ".join(tokens)))
    for name, parameter in build_parameters(task).items():
        python_type, _ = task.interface.inputs[name]
        inputs[name] = _describe_declaration(task, python_type, descriptions.get(name))
        flags = _find_metadata(python_type, Flag)
        if flags or f".flags.{name}" in placeholders:
            flag = flags[0] if flags else Flag()
            inputs[name] |= {"flag": flag.format_flag(name)} | ({} if flag.join is None else {"join": flag.join})
        inputs[name]["required"] = parameter.is_required
        if not parameter.is_required:
            inputs[name]["default"] = encode_default(task, parameter)
    return inputs


def describe_outputs(task: Target) -> dict[str, dict[str, Any]]:
    """Return the type, description and schema of each output."""
    descriptions = task.interface.docstring.output_descriptions if task.interface.docstring else {}
    single_output_description = descriptions.get(None) if len(task.interface.outputs) == 1 else None
    return {
        name: _describe_declaration(task, python_type, descriptions.get(name, single_output_description))
        for name, python_type in task.interface.outputs.items()
    }


def describe_call(task: Task, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the output of `--dry-run`. Secrets are listed by name, and their values are not read."""
    request, options = _remove_strict_mode(task).preview(inputs), task.options
    mounts = [
        (redact_credentials(source.location), f"{options.input_data_dir}/{source.target}", not source.writable)
        for source in request.sources
    ]
    mounts += [(str(mount.source), mount.target, mount.read_only) for mount in options.mounts]
    return {
        "image": str(task.image),
        "command": request.argv,
        "environment": {**options.env_vars, **request.variables},
        "secrets": [target for secret in options.secrets for target in (secret.variable, secret.path) if target],
        "mounts": [dict(zip(("source", "target", "read_only"), mount, strict=True)) for mount in mounts],
        "files": [f"{options.input_data_dir}/{path}" for path, content in request.files.items() if content is not None],
        "outputs": [
            f"{options.output_data_dir}/{next((glob.pattern for glob in _find_metadata(python_type, Glob)), name)}"
            for name, python_type in task.interface.outputs.items()
            if not get_stream(python_type)
        ],
        **({"publish": dict(targets)} if (targets := request.options.plugin_options.get("publish")) else {}),
    }


def _dedent_script(task: Task) -> str:
    return textwrap.dedent(task.script or "").lstrip("\n")


@cache
def _remove_strict_mode(task: Task) -> Task:
    """Return a copy of `task` that runs its script without the generated strict-mode code, which is unreadable."""
    if not task.script:
        return task
    # A new task would apply dunnage.toml again, over the command's flags. `override` keeps the options as they are.
    template = task.override()
    template.arguments, template.script = [_dedent_script(task), *task.arguments[1:]], None
    return template.override()


def _describe_declaration(task: Target, python_type: Any, description: str | None) -> dict[str, Any]:
    stream = get_stream(python_type)
    declaration: dict[str, Any] = {"type": stream.name.title() if stream else _format_type(python_type)}
    if description:
        declaration["description"] = description
    if patterns := [pattern for sidecars in _find_metadata(python_type, Sidecars) for pattern in sidecars.patterns]:
        declaration["sidecars"] = patterns
    for glob in _find_metadata(python_type, Glob):
        declaration["glob"] = glob.pattern
    for file_name in _find_metadata(python_type, FileName):
        declaration["file_name"] = file_name.template
    with suppress(NoTransformerError):  # An output's class may have a converter and no transformer.
        declaration["schema"] = task.engine.transformer(python_type).json_schema()
    return declaration


def _find_metadata[T](python_type: Any, metadata_class: type[T]) -> list[T]:
    """Return the instances of `metadata_class` in the `Annotated` metadata of `python_type`, at any depth."""
    metadata = (item for hint in walk(expand(python_type)) for item in getattr(hint, "__metadata__", ()))
    return [item for item in metadata if isinstance(item, metadata_class)]


def _format_type(python_type: Any) -> str:
    """Return the unqualified name of `python_type`, without the metadata that is reported in separate fields."""
    stripped_type = rewrite(python_type, _strip_reported_metadata)
    members = get_type_arguments(stripped_type) if is_union(stripped_type) else [stripped_type]
    return _strip_module_names(" | ".join(map(get_type_name, members)))


def _strip_reported_metadata(hint: Any) -> Any:
    if get_origin(hint) is not Annotated:
        return hint
    inner_type, *metadata = get_args(hint)
    remaining_metadata = [item for item in metadata if not isinstance(item, FileName | Flag | Glob | Sidecars)]
    return Annotated[inner_type, *remaining_metadata] if remaining_metadata else inner_type


def _strip_module_names(type_name: str) -> str:
    return re.sub(r"('[^']*')|(?:[A-Za-z_]\w*\.)+", r"\1", type_name)


def _encode_option(value: Any) -> Any:
    if is_dataclass(value):
        value = {field.name: item for field in fields(value) if (item := getattr(value, field.name)) != field.default}
    if inspect.isfunction(value):
        return f"{value.__name__}({', '.join(inspect.signature(value).parameters)})"
    if isinstance(value, Mapping):
        return {str(key): _encode_option(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_encode_option, value)]
    return value if isinstance(value, int | float | None) else redact_credentials(str(value))
