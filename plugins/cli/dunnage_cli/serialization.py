"""Read and write task definitions through the installed serializers."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from dunnage import ContainerTask, Encoding, Plugins, TaskSerializer, TypeEngine
from dunnage.errors import DefinitionError, PluginError, suggest_name
from dunnage_cli.streams import reserve_stdout, write

_HOOK_NAME = "dunnage_task_serializers"
_ENCODING_BY_SUFFIX: dict[str, Encoding] = {
    ".json": "json",
    ".yaml": "yaml",
    ".yml": "yaml",
    ".pb": "binary",
    ".bin": "binary",
}


def read_task(path: Path) -> ContainerTask[..., Any]:
    """Load the task at `path` with the first serializer that accepts the file."""
    if (encoding := _ENCODING_BY_SUFFIX.get(path.suffix.lower())) is None:
        suffixes = ", ".join(_ENCODING_BY_SUFFIX)
        raise DefinitionError(f"{path} is not a task file: its suffix must be .py or one of {suffixes}")
    plugins, data, error_messages = TypeEngine.default().plugins, path.read_bytes(), []
    for serializer_name in plugins.list_names(_HOOK_NAME):
        try:
            return _load_serializer(serializer_name, plugins).load(data, encoding)
        except DefinitionError as error:
            error_messages.append(str(error))
    if not error_messages:
        raise PluginError(f"no installed plugin reads {path}. Install dunnage-flyteidl.{plugins.format_load_errors()}")
    raise DefinitionError(f"{path}: {'; '.join(error_messages)}")


def write_task(
    task: ContainerTask[..., Any],
    serializer_name: str,
    encoding: Encoding | None,
    output_path: str | None,
    context: Mapping[str, str],
) -> None:
    """Serialize `task` to `output_path`, or to standard output if that is None."""
    encoding = encoding or _ENCODING_BY_SUFFIX.get(Path(output_path or "").suffix.lower(), "json")
    if encoding == "binary" and not output_path and os.isatty(reserve_stdout()):
        raise click.UsageError("cannot write binary data to a terminal. Add --output FILE, or redirect the output.")
    data = _load_serializer(serializer_name, task.engine.plugins).dump(task, encoding, **context)
    if output_path:
        Path(output_path).write_bytes(data)
    else:
        write(data)


def _load_serializer(name: str, plugins: Plugins) -> TaskSerializer:
    if (factory := plugins.load_by_name(_HOOK_NAME, name)) is None:
        hint = suggest_name(name, plugins.list_names(_HOOK_NAME))
        raise PluginError(f"no installed plugin has the serializer {name!r}. {hint}{plugins.format_load_errors()}")
    serializer: TaskSerializer = factory()
    return serializer
