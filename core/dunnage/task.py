"""A container image as a typed function."""

import inspect
import os
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Callable,
    Coroutine,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import aclosing, closing, contextmanager, nullcontext
from functools import cached_property
from typing import Any, Literal, Self, Unpack, overload

from dunnage._definition.functions import check_function, instance_property, make_stub_function, read_script
from dunnage.errors import DefinitionError, DunnageError
lazy from dunnage._definition.images import Image
lazy from dunnage._definition.interface import REQUIRED, NativeInterface
lazy from dunnage._definition.options import OptionArguments, Options
lazy from dunnage._execution.caching import get_result_cache
lazy from dunnage._execution.call import Call
lazy from dunnage._execution.commands import load_compiler
lazy from dunnage._execution.definition import Substitute, TaskDefinition, active_substitutes
lazy from dunnage._execution.futures import TaskFuture, submit_call
lazy from dunnage._execution.operations import load_graphs
lazy from dunnage._execution.record import Result
lazy from dunnage._execution.request import Request
lazy from dunnage._execution.steps import preview_request
lazy from dunnage._types.portable import make_portable

__all__ = ["ContainerTask", "container_task"]

type Inputs = Mapping[str, Any]
_NOT_LOADED = sentinel("_NOT_LOADED")


class ContainerTask[**P, R]:
    """Runs `command` and `arguments` in `image`, with typed inputs and outputs.

    Each input appears at `/var/inputs/NAME`, and as `{{.inputs.NAME}}` in the command. Each output is read
    from `/var/outputs/NAME`. A call returns None, the one output, or a named tuple of several.

    Attributes:
        name: Its name in errors, logs and the history.
        image: The image that it runs.
        command: The start of its command line.
        arguments: The rest of its command line.
        script: The script that the command line runs, as it was written, if it has one.
        interface: Its inputs and outputs.
        options: Its options.
        engine: The type engine that converts its values.
        configuration: Its settings from `dunnage.toml`, or None if there is no such file.
    """

    task_type = "raw-container"

    def __init__(
        self: ContainerTask[..., Any],
        name: str,
        image: str | Image,
        command: Sequence[str],
        inputs: Mapping[str, Any] | None = None,
        arguments: Sequence[str] | None = None,
        outputs: Mapping[str, Any] | None = None,
        **options: Unpack[OptionArguments],
    ) -> None:
        for role, declared in (("inputs", inputs), ("outputs", outputs)):
            if not isinstance(declared, Mapping | None):
                raise DefinitionError(f"{role} must be a dict from names to types, not {declared!r}")
        interface = NativeInterface(
            {key: (python_type, REQUIRED) for key, python_type in (inputs or {}).items()}, dict(outputs or {})
        )
        self._define(name, image, command, interface, arguments, options)

    @classmethod
    def from_interface(
        cls,
        name: str,
        image: str | Image,
        command: Sequence[str],
        interface: NativeInterface,
        arguments: Sequence[str] | None = None,
        **options: Unpack[OptionArguments],
    ) -> Self:
        """Create a task whose inputs may have defaults and descriptions."""
        task = cls.__new__(cls)
        task._define(name, image, command, interface, arguments, options)
        return task

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._pack_result(self.run(self.interface.convert_to_kwargs(*args, **kwargs)))

    @cached_property
    def aio(self) -> Callable[P, Coroutine[Any, Any, R]]:
        """Call the task without blocking the event loop. Cancelling it removes the container."""

        async def aio(*args: P.args, **kwargs: P.kwargs) -> R:
            inputs = self.interface.convert_to_kwargs(*args, **kwargs)
            return self._pack_result(await Call(self._definition, inputs).run_async())

        # Web frameworks and workflow tools read these, so each task has a separate function.
        for attribute in ("__name__", "__qualname__", "__module__", "__doc__", "__signature__", "__wrapped__"):
            setattr(aio, attribute, getattr(self, attribute))
        return aio

    async def execute(self, /, **inputs: Any) -> tuple[Any, ...]:
        """Like `aio`, but always return a tuple of the outputs in their declared order."""
        return tuple((await Call(self._definition, inputs).run_async()).outputs.values())

    def submit(self, /, *args: Any, **kwargs: Any) -> TaskFuture[R]:
        """Make the call in the background, and return its future at once.

        An argument may be a future, at any depth of a container or record. The call starts when those have succeeded.
        If another argument is invalid, or a future has the wrong type, the returned future has already failed.
        """
        inputs = self.interface.convert_to_kwargs(*args, **kwargs)
        self.interface.check_complete(inputs)
        return submit_call(Call(self._definition, inputs), self.interface, self._pack_result)

    def run(self, inputs: Inputs) -> Result:
        """Call the task with `inputs` by name, and return the outputs by name with the call's record."""
        return Call(self._definition, inputs).run()

    def preview(self, inputs: Inputs) -> Request:
        """Validate `inputs`, and return what would run. No backend is queried, so the image's ENTRYPOINT is unknown."""
        return preview_request(self._definition, inputs)

    def list_known_locations(self, request: Request) -> list[str]:
        """Return the paths and URIs that the call of `request`, from `preview`, is known to publish to."""
        targets, destinations = request.options.plugin_options, self._definition.destinations
        return [path for name in destinations for path in destinations[name].list_known_locations(targets[name])]

    @overload
    def map(
        self,
        items: Iterable[Inputs],
        *,
        concurrency: int | None = None,
        return_exceptions: Literal[False] = False,
        ordered: bool = True,
    ) -> Generator[R]: ...
    @overload
    def map(
        self,
        items: Iterable[Inputs],
        *,
        concurrency: int | None = None,
        return_exceptions: bool,
        ordered: bool = True,
    ) -> Generator[R | DunnageError]: ...
    def map(
        self,
        items: Iterable[Inputs],
        *,
        concurrency: int | None = None,
        return_exceptions: bool = False,
        ordered: bool = True,
    ) -> Generator[R | DunnageError]:
        """Make one call for each dict of inputs, `concurrency` at a time. It is lazy.

        Results come in input order or, with `ordered=False`, as they finish. The first error stops the later items,
        unless `return_exceptions` yields each error as its item's result.
        """
        return self._pack_results(
            self.run_many(items, concurrency=concurrency, return_exceptions=return_exceptions, ordered=ordered)
        )

    @overload
    def amap(
        self,
        items: Iterable[Inputs] | AsyncIterable[Inputs],
        *,
        concurrency: int | None = None,
        return_exceptions: Literal[False] = False,
        ordered: bool = True,
    ) -> AsyncGenerator[R]: ...
    @overload
    def amap(
        self,
        items: Iterable[Inputs] | AsyncIterable[Inputs],
        *,
        concurrency: int | None = None,
        return_exceptions: bool,
        ordered: bool = True,
    ) -> AsyncGenerator[R | DunnageError]: ...
    def amap(
        self,
        items: Iterable[Inputs] | AsyncIterable[Inputs],
        *,
        concurrency: int | None = None,
        return_exceptions: bool = False,
        ordered: bool = True,
    ) -> AsyncGenerator[R | DunnageError]:
        """`map` for `async for`."""
        calls = load_graphs().Map(
            self._definition, items, concurrency, return_exceptions=return_exceptions, ordered=ordered
        )
        return self._pack_results_async(calls.iterate_results_async())

    def run_many(
        self,
        items: Iterable[Inputs],
        *,
        concurrency: int | None = None,
        return_exceptions: bool = False,
        ordered: bool = True,
    ) -> Generator[Result | DunnageError]:
        """`map` with results as `run` returns them."""
        calls = load_graphs().Map(
            self._definition, items, concurrency, return_exceptions=return_exceptions, ordered=ordered
        )
        results: Generator[Result | DunnageError] = calls.iterate_results()
        return results

    def override(
        self, *, name: str | None = None, image: str | Image | None = None, **options: Unpack[OptionArguments]
    ) -> Self:
        """Return a copy with some options changed. None restores an option's default."""
        task = type(self).__new__(type(self))
        merged: Any = {**self.options.get_non_defaults(), **options}
        task._define(
            name or self.name,
            image or self.image,
            self.command,
            self.interface,
            self.arguments,
            merged,
            self.script,
            self,
            self.configuration and self.configuration.override(name or self.name, image, options, self.engine.plugins),
        )
        task.__module__, task.__qualname__ = self.__module__, name or self.__qualname__
        return task

    def select_variant(self) -> ContainerTask[..., Any]:
        """Return the task that makes this one's calls. `dunnage run` replaces it, to apply its flags to every task."""
        return self

    def get_definition(self) -> TaskDefinition:
        """Return the definition for a call that is made now. A subclass may derive another one from it."""
        return self._own_definition

    def container_args(self, context: object = None) -> list[str]:
        """Return the command and its arguments, with templates unexpanded."""
        return [*self.command, *self.arguments]

    @property
    def _definition(self) -> TaskDefinition:
        return self.select_variant().get_definition()

    @instance_property
    def __signature__(self) -> inspect.Signature:
        return self.interface.signature()

    @instance_property
    def __wrapped__(self) -> Callable[..., Any]:
        """The decorated function. Any other task has a stub, since some tools identify a function by its source."""
        return make_stub_function(f"{self!r} {self.script or self.container_args()} {self.options.get_non_defaults()}")

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        # A descriptor makes help() treat a task as a function, and print its signature.
        return self

    def __getstate__(self) -> tuple[Any, ...]:
        types = [*self.interface.get_input_types().values(), *self.interface.outputs.values()]
        options = {**self.options.get_non_defaults(), "engine": make_portable(self.engine, types)}
        parts = self.name, self.image, self.command, self.interface, self.arguments, options, self.script
        return *parts, self.configuration

    def __setstate__(self, parts: tuple[Any, ...]) -> None:
        name, image, command, interface, arguments, options, script = parts[:7]
        configuration = parts[7] if parts[7:] else None  # The pickles of earlier releases have none.
        options["engine"] = options["engine"] and options["engine"].restore()
        self._define(name, image, command, interface, arguments, options, script, None, configuration)

    def __repr__(self) -> str:
        return f"<ContainerTask {self.name}{self.__signature__} on {self.image}>"

    def _define(
        self,
        name: str,
        image: str | Image,
        command: Sequence[str],
        interface: NativeInterface,
        arguments: Sequence[str] | None,
        options: OptionArguments,
        script: str | None = None,
        parent: ContainerTask[..., Any] | None = None,
        configuration: Any = _NOT_LOADED,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise DefinitionError(f"a task needs a name, not {name!r}")
        engine_option: Any = {"engine": options.get("engine")}
        if configuration is _NOT_LOADED:
            plugins = Options.parse(engine_option).plugins
            load_configuration = plugins.load_by_name("dunnage_configurations", "config")
            configuration = load_configuration and load_configuration(name, image, options, plugins)
        if configuration:
            image, options = configuration.image, configuration.options | engine_option
        self.configuration = configuration
        self.name = self.__name__ = self.__qualname__ = name
        self.script = script
        self.image = (
            image if isinstance(image, Image) else Image.from_debian_base() if image == "auto" else Image(image)
        )
        self.command = _parse_tokens("command", command)
        self.arguments = _parse_tokens("arguments", arguments or ())
        self.interface = interface
        self.__doc__ = interface.docstring.text if interface.docstring else None
        parent_definition = parent._own_definition if parent else None
        with configuration.annotate_errors() if configuration else nullcontext():
            self.options = Options.parse(options)
            self._own_definition: TaskDefinition = TaskDefinition(
                name, self.image, self.container_args(), interface, self.options, script, parent_definition
            )
        self.engine = self._own_definition.engine
        get_result_cache(self._own_definition)  # Report a missing plugin now, not at the first call.

    def _pack_result(self, result: Result) -> R:
        outputs: R = self.interface.pack_outputs(result.outputs)
        return outputs

    def _pack_results(self, results: Generator[Result | DunnageError]) -> Generator[R | DunnageError]:
        with closing(results):
            for result in results:
                yield result if isinstance(result, DunnageError) else self._pack_result(result)

    async def _pack_results_async(
        self, results: AsyncGenerator[Result | DunnageError]
    ) -> AsyncGenerator[R | DunnageError]:
        async with aclosing(results):
            async for result in results:
                yield result if isinstance(result, DunnageError) else self._pack_result(result)


def container_task[**P, R](
    *,
    image: str | Image,
    script: str | os.PathLike[str] | None = None,
    command: Sequence[str] | None = None,
    arguments: Sequence[str] | None = None,
    name: str | None = None,
    **options: Unpack[OptionArguments],
) -> Callable[[Callable[P, R]], ContainerTask[P, R]]:
    """Make a task from a function's signature, defaults and docstring. Its body is never run.

    `script` is a shell script, which fails when one of its commands does, or a script with a `#!` line, or the Path of
    either. `command` runs exactly as it is written. The outputs are `o0`, `o1` and so on, or the fields of a
    NamedTuple.
    """
    if (script is None) == (command is None):
        raise DefinitionError("give either script= or command=")
    text = None if script is None else read_script(script)
    if text is not None:
        compiler = load_compiler(Options.parse({"engine": options.get("engine")}).plugins)
        *command, script_token = compiler.compile_script(text)
        arguments = [script_token, *_parse_tokens("arguments", arguments or ())]

    def decorate(function: Callable[P, R]) -> ContainerTask[P, R]:
        check_function(function)
        task: ContainerTask[P, R] = ContainerTask.__new__(ContainerTask)
        interface = NativeInterface.from_callable(function)
        task._define(name or function.__name__, image, command or (), interface, arguments, options, text)
        task.__module__, task.__qualname__ = function.__module__, name or function.__qualname__
        task.__wrapped__ = function
        return task

    return decorate


@contextmanager
def substitute_task(task: ContainerTask[..., Any], function: Substitute) -> Iterator[None]:
    """Inside the block, `task` and its overrides call `function` instead of a backend, as `fake` requires."""
    definition, substitutes = task._own_definition, active_substitutes.get()
    previous, substitutes[definition] = substitutes.get(definition), function
    try:
        yield
    finally:
        substitutes.pop(definition, None)
        if previous:
            substitutes[definition] = previous


def _parse_tokens(role: str, tokens: Sequence[str]) -> list[str]:
    if (
        isinstance(tokens, str)
        or not isinstance(tokens, Sequence)
        or not all(isinstance(token, str) for token in tokens)
    ):
        raise DefinitionError(f"{role} must be a list of str, such as ['sh', '-c', 'a | b'], not {tokens!r}")
    return list(tokens)
