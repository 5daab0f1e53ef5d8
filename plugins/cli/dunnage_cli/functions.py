"""A plain function as the target of `dunnage run`."""

import copy
import inspect
import os
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from dataclasses import fields, is_dataclass, replace
from functools import partial
from operator import is_
from typing import Any, get_args, get_origin
lazy import asyncio

from dunnage import NativeInterface, Options, TypeEngine
from dunnage.errors import DefinitionError, InputError, NoTransformerError, OutputError
from dunnage.storage import Reference, is_remote, to_local_path
from dunnage.types import get_location
from dunnage.types.hints import rewrite


class PipelineFunction:
    """A function that runs in this process. It has the attributes of a task that flags and results depend on."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise DefinitionError(f"{name} is a generator function. Return a list instead.")
        self.name = name
        self.engine = TypeEngine.default()
        self.options = Options()
        self._function = function
        self._signature = inspect.signature(function)
        interface = NativeInterface.from_callable(function)
        outputs = {output: rewrite(hint, _unwrap_future_type) for output, hint in interface.outputs.items()}
        self.interface = replace(interface, outputs=outputs)
        for parameter, hint in interface.get_input_types().items():
            try:
                self.engine.transformer(hint)
            except NoTransformerError as error:
                raise DefinitionError(f"{name}: input {parameter}: {error}") from error

    def call(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Call the function, wait for the futures in its result, and return its outputs by name."""
        self.interface.check_complete(inputs)
        for name, value in inputs.items():
            _map_matches(value, lambda item: isinstance(item, Reference), partial(_check_exists, name))
        arguments = inspect.BoundArguments(self._signature, dict(inputs))
        arguments.apply_defaults()
        result = self._function(*arguments.args, **arguments.kwargs)
        if inspect.isawaitable(result) and not isinstance(result, Future):
            result = asyncio.run(_await_result(result))
        return self._split_outputs(_resolve_futures(result))

    def _split_outputs(self, result: Any) -> dict[str, Any]:
        names = list(self.interface.outputs)
        if not names:  # The function has no return annotation, or a wrong one.
            return {} if result is None else {"o0": result}
        if len(names) == 1 and not self.interface.output_tuple:
            return {names[0]: result}
        if not isinstance(result, tuple) or len(result) != len(names):
            actual = f"{len(result)} values" if isinstance(result, tuple) else type(result).__name__
            raise OutputError(f"{self.name} must return a tuple of {len(names)} values, got {actual}")
        return dict(zip(names, result, strict=True))


def _unwrap_future_type(hint: Any) -> Any:
    origin = get_origin(hint) or hint
    return next(iter(get_args(hint)), Any) if isinstance(origin, type) and issubclass(origin, Future) else hint


async def _await_result(awaitable: Awaitable[Any]) -> Any:
    """Wait for the result's futures before the event loop closes, since that cancels its unfinished tasks."""
    result = await awaitable
    futures: list[Any] = []
    _map_matches(result, asyncio.isfuture, futures.append)
    for future in futures:
        await future
    return result


def _resolve_futures(value: Any) -> Any:
    return _map_matches(value, _is_future, lambda future: _resolve_futures(future.result()))


def _is_future(value: Any) -> bool:
    # `asyncio.isfuture` checks the same attribute, but would import asyncio.
    return isinstance(value, Future) or hasattr(type(value), "_asyncio_future_blocking")


def _check_exists(input_name: str, reference: Reference) -> Reference:
    location = get_location(reference)
    if not is_remote(location) and not os.path.exists(os.path.expanduser(to_local_path(location))):
        raise InputError(f"input {input_name}: {location} does not exist")
    return reference


def _map_matches(value: Any, matches: Callable[[Any], bool], convert: Callable[[Any], Any]) -> Any:
    """Return `value` with `convert(item)` for each matching item in its collections, dataclasses and models."""
    cls = type(value)
    if matches(value):
        return convert(value)
    if isinstance(value, dict | frozendict):
        mapping = {key: _map_matches(item, matches, convert) for key, item in value.items()}
        return value if all(map(is_, mapping.values(), value.values(), strict=True)) else mapping
    if cls in (list, tuple, set, frozenset) or (isinstance(value, tuple) and hasattr(cls, "_make")):
        items = [_map_matches(item, matches, convert) for item in value]
        return value if all(map(is_, items, value, strict=True)) else getattr(cls, "_make", cls)(items)
    names = [field.name for field in fields(value)] if is_dataclass(cls) else getattr(cls, "__pydantic_fields__", ())
    result = value
    for name in names:
        if (item := _map_matches(original := getattr(value, name), matches, convert)) is not original:
            result = copy.copy(value) if result is value else result
            object.__setattr__(result, name, item)
    return result
