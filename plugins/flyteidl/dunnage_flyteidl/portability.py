"""Renders a task's command line for a cluster, which substitutes only `{{.inputs.NAME}}`, and validates the task."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from dunnage import ContainerTask, Dir, FileName, Glob, Resources
from dunnage.command import find_placeholders, substitute_placeholders
from dunnage.errors import DefinitionError, NoTransformerError
from dunnage.types.hints import expand, walk
from dunnage.types.literals import BlobType

_SHELLS = ("sh", "ash", "dash", "bash")


class CommandLine(NamedTuple):
    """A task's command line, after substitution of each placeholder whose value is known before the call."""

    entrypoint: list[str]
    command: list[str]
    arguments: list[str]


def check_portability(task: ContainerTask[..., Any]) -> None:
    """Raise `DefinitionError` if `task` cannot be serialized without changing its meaning."""
    if errors := find_portability_errors(task):
        raise DefinitionError("\n- ".join([f"task {task.name!r} cannot run on a Flyte cluster:", *errors]))


def find_portability_errors(task: ContainerTask[..., Any]) -> list[str]:
    """Return a message for each placeholder, annotation and option that prevents the serialization of `task`."""
    if task.task_type != ContainerTask.task_type:
        return [f"it is a {task.task_type} task, whose command Dunnage builds for each call; use a container_task"]
    placeholder_errors = [
        f"{{{{.{kind}.{name}}}}} {error}"
        for kind, name in find_dunnage_placeholders(task)
        if (error := _find_placeholder_error(task, kind, name))
    ]
    return [*placeholder_errors, *_find_annotation_errors(task), *_find_option_errors(task)]


def find_dunnage_placeholders(task: ContainerTask[..., Any]) -> list[tuple[str, str]]:
    """Return the kind and name of each distinct placeholder that a cluster does not support."""
    placeholders = find_placeholders([*(task.options.entrypoint or ()), *task.container_args()])
    keys = dict.fromkeys((placeholder.kind, placeholder.name) for placeholder in placeholders)
    return [(kind, name) for kind, name in keys if kind != "inputs" or name not in task.interface.inputs]


def render_command_line(task: ContainerTask[..., Any]) -> CommandLine:
    """Return the command line for a cluster. A placeholder that `find_portability_errors` reports is left unchanged."""
    substitutions = {
        (kind, name): _get_substitution(task, kind, name)
        for kind, name in find_dunnage_placeholders(task)
        if not _find_placeholder_error(task, kind, name)
    }
    tokens = [substitute_placeholders(token, substitutions) for token in task.container_args()]
    output_directories = [
        path for (kind, name), path in substitutions.items() if kind == "outputs" and _is_directory_output(task, name)
    ]
    if output_directories:
        tokens[2] = f"mkdir -p {' '.join(output_directories)} || exit; {tokens[2]}"
    entrypoint = [substitute_placeholders(token, substitutions) for token in task.options.entrypoint or ()]
    return CommandLine(entrypoint, tokens[: len(task.command)], tokens[len(task.command) :])


def _get_substitution(task: ContainerTask[..., Any], kind: str, name: str) -> str:
    options = task.options
    if kind == "resources":
        return str(options.resources.template_values[name])
    return f"{options.output_data_dir if kind == 'outputs' else options.input_data_dir}/{name}"


def _find_placeholder_error(task: ContainerTask[..., Any], kind: str, name: str) -> str | None:
    """Return the reason why a placeholder cannot be substituted before the call, or None if it can."""
    path = _get_substitution(task, kind, name)
    if kind not in ("outputs", "resources") and name not in task.interface.inputs:
        return "selects a field, and a cluster substitutes only a complete input; make the field a separate input"
    if kind in ("args", "flags"):
        return f"depends on the input's value, and a cluster substitutes only {{{{.inputs.{name}}}}}"
    if not re.fullmatch(r"[\w./-]+", path):
        return f"would need quoting on a cluster: use only letters, digits and _.-/ in {path}"
    if kind == "paths":
        blob_type = task.engine.to_literal_type(task.interface.get_input_types()[name]).kind
        if not isinstance(blob_type, BlobType):
            return f"is known before the call only for a single File or Dir that is not optional; read {path}"
        if task.options.file_input_layout == "NAMED_DIR" and not blob_type.multipart:
            return f"ends in a name that is unknown before the call under NAMED_DIR; write {path}/* in a script"
    if kind == "outputs" and _is_directory_output(task, name) and not _is_shell_script(task.container_args()):
        return f"is a directory that a cluster does not create; use a script, or write {path} if the tool creates it"
    return None


def _is_directory_output(task: ContainerTask[..., Any], output_name: str) -> bool:
    """Return whether the output's type contains `Dir`, the only directory output that a cluster collects."""
    hints = walk(expand(task.interface.outputs[output_name]))
    return any(isinstance(hint, type) and issubclass(hint, Dir) for hint in hints)


def _is_shell_script(tokens: list[str]) -> bool:
    return len(tokens) > 2 and tokens[0].rpartition("/")[2] in _SHELLS and tokens[1] == "-c"


def _find_annotation_errors(task: ContainerTask[..., Any]) -> Iterator[str]:
    for role, python_types in (("input", task.interface.get_input_types()), ("output", task.interface.outputs)):
        for name, python_type in python_types.items():
            metadata = [item for hint in walk(expand(python_type)) for item in getattr(hint, "__metadata__", ())]
            if role == "output" and any(isinstance(item, Glob) for item in metadata):
                yield f"output {name!r} has a Glob, and a cluster collects only {task.options.output_data_dir}/{name}"
            elif any(isinstance(item, FileName) for item in metadata):
                yield f"output {name!r} has a FileName, which a cluster does not apply"
            elif _has_sidecars(task, python_type):
                yield f"{role} {name!r} has Sidecars, which a cluster does not transfer; use a Dir, or separate Files"


def _has_sidecars(task: ContainerTask[..., Any], python_type: Any) -> bool:
    try:
        transformers = task.engine.transformer(python_type).reachable
        return any(getattr(transformer, "sidecars", None) for transformer in transformers)
    except NoTransformerError:  # An output type may have a converter and no transformer.
        return False


def _find_option_errors(task: ContainerTask[..., Any]) -> Iterator[str]:
    if task.options.plugin_options.get("publish"):
        yield "option 'publish' has no effect on a cluster; pass task.override(publish=None)"
    if type(task.options.resources) is not Resources:
        yield "option 'resources' is a function, which a cluster cannot call; pass task.override(resources=Resources())"
    if task.script is not None and not task.interface.outputs and task.options.entrypoint is None:
        yield (
            "a script with no outputs succeeds on a cluster even if the image's ENTRYPOINT does not run it; "
            "declare an output, or pass task.override(entrypoint=[])"
        )
    if task.options.sandbox:
        yield "option 'sandbox' has no effect on a cluster; pass task.override(sandbox=None)"
