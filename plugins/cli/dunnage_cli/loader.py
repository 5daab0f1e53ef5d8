"""Load the task or the function that a TASK argument refers to."""

import importlib
import importlib.util
import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any
lazy from importlib.metadata import entry_points

from dunnage.errors import DefinitionError, DunnageError, PluginError, suggest_name
from dunnage_cli.streams import reserve_stdout
lazy from dunnage import ContainerTask
lazy from dunnage_cli.functions import PipelineFunction
lazy from dunnage_cli.serialization import read_task

type Task = ContainerTask[..., Any]
type Target = Task | PipelineFunction

LOADERS_GROUP = "dunnage.task_loaders"
"""The entry point group of functions from a path or a URL to a task. Each is named by a file suffix, with no dot."""
_SUFFIX = re.compile(r"\.(\w+)(?:#[^#]*)?$")


def load_task(reference: str) -> Task:
    """Load the task at `reference`, which is `FILE.py:NAME`, `MODULE:NAME` or the path of a file.

    This redirects `print` to standard error for the rest of the process, because the task's module may print. Use
    `emit` or `write` for results.
    """
    if not isinstance(target := load_target(reference), ContainerTask):
        raise DefinitionError(f"{reference} is a plain function, not a task. Only `dunnage run` takes a function.")
    return target


def load_target(reference: str) -> Target:
    """Like `load_task`, but NAME may also be a plain function."""
    reserve_stdout()
    if load_file := _find_loader(reference):
        return load_file(reference)
    source, _, name = reference.rpartition(":")
    if not source or os.path.isfile(reference):
        source, name = reference, ""
    if source.endswith(".py") or name:
        return _select_target(_import_source(source), source, name)
    return read_task(_require_path(source))


def _find_loader(reference: str) -> Callable[[str], Task] | None:
    """Return the plugin's function for the suffix of `reference`, which `#FRAGMENT` may follow."""
    match = _SUFFIX.search(reference)
    if not match or match[1] == "py":
        return None
    for entry_point in entry_points(group=LOADERS_GROUP, name=match[1].lower()):
        try:
            load_file: Callable[[str], Task] = entry_point.load()
        except Exception as error:
            raise PluginError(
                f"the loader of .{match[1]} files failed to load: {type(error).__name__}: {error}"
            ) from error
        return load_file
    return None


def _require_path(source: str) -> Path:
    if not os.path.exists(source):
        raise DefinitionError(f"{source} does not exist. Specify a task as FILE.py:NAME or MODULE:NAME.")
    return Path(source)


def _import_source(source: str) -> ModuleType:
    """Import `source`, which is a module name or the path of a Python file."""
    path = _require_path(source).resolve() if source.endswith(".py") else None
    try:
        if path:
            return _import_file(path)
        sys.path.insert(0, os.getcwd())
        return importlib.import_module(source)
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        position = f"{source}, line {frames[-1].lineno}" if frames else source
        reason = error if isinstance(error, DunnageError) else f"{type(error).__name__}: {error}"
        raise DefinitionError(f"{position}: {reason}") from error


def _import_file(path: Path) -> ModuleType:
    """Execute `path` under the module name that `import` would use, because cache keys include a class's module."""
    import_root, name_parts = path.parent, [path.stem]
    while (import_root / "__init__.py").exists() and import_root.name.isidentifier():
        import_root, name_parts = import_root.parent, [import_root.name, *name_parts]
    sys.path[:0] = map(str, dict.fromkeys([import_root, path.parent]))
    module_name = ".".join(name_parts)
    if module_name in sys.modules or module_name in sys.stdlib_module_names:
        module_name += "_"
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    # Bypass the bytecode cache, which can miss an edit that is made within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _select_target(module: ModuleType, source: str, name: str) -> Target:
    """Return the task or function `name` of `module`, or its only task if `name` is empty."""
    tasks = {key: value for key, value in vars(module).items() if isinstance(value, ContainerTask)}
    if name in tasks:
        return tasks[name]
    if name:
        functions = {key: value for key, value in vars(module).items() if _is_function(value)}
        if name in functions:
            return PipelineFunction(functions[name], name)
        local_names = [key for key, value in functions.items() if value.__module__ == module.__name__]
        raise DefinitionError(f"{source} has no task {name!r}. {suggest_name(name, [*tasks, *local_names])}")
    if not tasks:
        raise DefinitionError(f"{source} defines no task")
    if len(tasks) > 1:
        raise DefinitionError(f"{source} has the tasks {', '.join(tasks)}. Specify one, as in {source}:{min(tasks)}.")
    return tasks.popitem()[1]


def _is_function(value: object) -> bool:
    """A decorator such as `functools.cache` returns an object that only wraps a function."""
    wrapped = inspect.getattr_static(value, "__wrapped__", None)
    return inspect.isfunction(value) or (inspect.isfunction(wrapped) and not isinstance(value, ContainerTask))
