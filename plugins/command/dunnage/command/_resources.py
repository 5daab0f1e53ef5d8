"""Resources that a function computes from a call's inputs."""

import copy
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from dunnage._definition.resources import Resources
from dunnage._execution.commands import compile_command
from dunnage._execution.definition import TaskDefinition
from dunnage._staging.inputs.plan import InputPlan
from dunnage._types.checks import format_value
from dunnage._types.engine import ContainerForm, TypeTransformer
from dunnage._types.relocation import Relocation
from dunnage.command._fields import unwrap_transformer
from dunnage.errors import DefinitionError, InputError, StorageError, suggest_name
from dunnage.storage import Reference, is_remote

_MAX_VARIANT_COUNT = 64


class ResourceFunction:
    """Checks the parameters of `function` against a task's inputs once, and calls it for each call."""

    def __init__(self, function: Callable[..., Resources], transformers: Mapping[str, TypeTransformer[Any]]) -> None:
        self._function = function
        self._get_variant = lru_cache(_MAX_VARIANT_COUNT)(_make_variant)
        self._transformers: dict[str, TypeTransformer[Any]] = {}
        try:
            parameters = inspect.signature(function).parameters
        except ValueError:
            raise DefinitionError(f"resources: cannot read the parameters of {function!r}") from None
        if inspect.iscoroutinefunction(function):
            raise DefinitionError("resources: the function must return Resources, so it cannot be async")
        for name, parameter in parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                self._transformers.update(transformers)
            elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
                raise DefinitionError(f"resources: inputs are passed by name, so {name} cannot be positional-only")
            elif name in transformers:
                self._transformers[name] = transformers[name]
            elif parameter.default is parameter.empty:
                raise DefinitionError(f"resources: there is no input {name!r}. {suggest_name(name, transformers)}")

    def apply_resources(self, task: TaskDefinition, inputs: InputPlan) -> TaskDefinition:
        """Return `task` with the resources for `inputs` as fixed ones, so that its command and cache key use them."""
        return self._get_variant(task, self._compute_resources(inputs))

    def _compute_resources(self, inputs: InputPlan) -> Resources:
        arguments = {
            name: _coerce_value(inputs[name].value, declared, inputs.cwd)
            for name, declared in self._transformers.items()
        }
        try:
            resources = self._function(**arguments)
        except StorageError:
            raise
        except Exception as error:  # It concerns only this call, so a map must continue.
            raise InputError(f"the resources function raised {type(error).__name__}: {error}") from error
        if type(resources) is not Resources:
            raise InputError(f"the resources function must return Resources, got {format_value(resources)}")
        return resources


def _make_variant(task: TaskDefinition, resources: Resources) -> TaskDefinition:
    variant = copy.copy(task)
    variant.options = options = replace(task.options, resources=resources).apply_sandbox()
    options.check_retries()
    if task.command.list_placeholder_names("resources"):
        variant.command = compile_command(task.command.spec._replace(options=options), task.engine.plugins)
    return variant


def _coerce_value(value: Any, declared: TypeTransformer[Any], cwd: str) -> Any:
    """Return a valid `value` as its declared type: a call also takes a path for a File, and a dict for a record."""
    if value is None or isinstance(value, Reference):
        return value
    transformer: Any = unwrap_transformer(unwrap_transformer(declared).variant_for(value))
    if transformer.form is ContainerForm.FILE and isinstance(value, str | os.PathLike):
        path = os.fspath(value)
        with Relocation():
            return transformer.from_text(path if is_remote(path) or path.startswith("~") else os.path.join(cwd, path))
    if hasattr(transformer, "get_keys"):
        return _coerce_record(value, transformer, cwd)
    if transformer.parts and transformer.may_contain_files:
        item_transformer = transformer.parts[-1]
        if type(value) in (list, tuple):
            return type(value)(_coerce_value(item, item_transformer, cwd) for item in value)
        if type(value) is dict:
            return {key: _coerce_value(item, item_transformer, cwd) for key, item in value.items()}
    return value


def _coerce_record(value: Any, record: Any, cwd: str) -> Any:
    transformers = {field.name: field.transformer for field in record.fields}
    if isinstance(value, tuple):
        items = [
            _coerce_value(item, declared, cwd) for item, declared in zip(value, transformers.values(), strict=True)
        ]
        return getattr(record.cls, "_make", tuple)(items)
    if dict in record.classes:
        return {
            key: _coerce_value(item, transformers[key], cwd) if key in transformers else item
            for key, item in value.items()
        }
    instance = record.coerce_to_instance(value) if type(value) is dict else copy.copy(value)
    for name, declared in transformers.items():
        if declared.may_contain_files:
            object.__setattr__(instance, name, _coerce_value(getattr(instance, name), declared, cwd))
    return instance
