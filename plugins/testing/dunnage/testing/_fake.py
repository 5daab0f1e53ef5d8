"""Substitute a function for a task's container."""

import inspect
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any
lazy import asyncio

from dunnage._execution.record import CallRecord
from dunnage._execution.steps import PlannedCall
from dunnage._staging.inputs.plan import ScratchRelocation
from dunnage._types.engine import TypeTransformer
from dunnage._types.relocation import Relocation
from dunnage.errors import NoTransformerError, OutputError, TypeTransformerFailedError
from dunnage.runtime import substitute_task
from dunnage.task import ContainerTask
from dunnage.testing._fake_publish import begin_transactions, publish_outputs


@contextmanager
def fake(task: ContainerTask[..., Any], function: Callable[..., Any]) -> Iterator[list[dict[str, Any]]]:
    """Within the block, every way of calling the task or an override of it calls `function`, and needs no engine.

    The function, which may be async, takes the inputs by name, with their defaults, and returns what the task would.
    Both are converted to the task's types, and `publish` and `retries` apply. The block yields a list, to which each
    attempt appends the inputs as the caller passed them.
    """
    calls: list[dict[str, Any]] = []

    def run_attempt(call: PlannedCall, record: CallRecord) -> dict[str, Any]:
        with begin_transactions(call, record.label) as transactions:
            call.inputs.tracker.check_unchanged()
            record.status, record.started_at = "running", record.started_at or time.time()
            record.attempts += 1
            calls.append(dict(call.inputs.values_by_name))
            result = function(**_convert_inputs(call))
            if inspect.isawaitable(result):
                result = asyncio.run(_await_result(result))
            call.inputs.tracker.check_unchanged()
            return publish_outputs(call, _validate_outputs(task, result), transactions)

    with substitute_task(task, run_attempt):
        yield calls


async def _await_result(result: Awaitable[Any]) -> Any:
    return await result


def _convert_inputs(call: PlannedCall) -> dict[str, Any]:
    """Return each input as a value of its declared type, so that a path becomes a File."""
    with ScratchRelocation(call.inputs.scratch, set()):
        return {
            name: _convert_input(transformer, call.inputs.values_by_name[name])
            for name, transformer in call.task.transformers.items()
        }


def _convert_input(transformer: TypeTransformer[Any], value: Any) -> Any:
    if transformer.python_type is Any:
        return value
    variant = transformer.variant_for(value)
    try:
        return variant.from_json(variant.to_json(value))
    except TypeTransformerFailedError:  # The value is valid, and an input's type need not be decodable.
        return value


def _validate_outputs(task: ContainerTask[..., Any], result: Any) -> dict[str, Any]:
    declared = task.interface.outputs
    if task.interface.output_tuple or len(declared) > 1:
        values = result
    else:
        values = () if result is None and not declared else (result,)
    if not isinstance(values, tuple) or len(values) != len(declared):
        raise OutputError(f"the fake of task {task.name!r} returned {result!r}, and the outputs are {list(declared)}")
    return {name: _convert_output(task, name, value) for name, value in zip(declared, values, strict=True)}


def _convert_output(task: ContainerTask[..., Any], name: str, value: Any) -> Any:
    """Return `value` as a container's output would be converted, so that a path becomes a File."""
    try:
        transformer = task.engine.transformer(task.interface.outputs[name])
    except NoTransformerError:  # The class is constructed from text, or by a converter.
        return value
    try:
        with Relocation():
            variant = transformer.variant_for(value)
            return variant.from_json(variant.to_json(value))
    except TypeTransformerFailedError as error:
        raise OutputError(
            f"the fake of task {task.name!r} returned a wrong output {error.prepend_path(name)}"
        ) from None
