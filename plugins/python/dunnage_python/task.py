"""A Python function as a task: the decorator, and the class that ships the function's current code with each call."""

import inspect
import pkgutil
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self, Unpack, overload
lazy import asyncio

from dunnage import ContainerTask, Image, NativeInterface, Stderr, Stdout, TypeEngine
from dunnage.errors import DefinitionError, OutputError
from dunnage.hookspecs import OptionArguments, TaskDefinition
from dunnage_python.batch_interface import build_item_interface
from dunnage_python.shipping import Shipment, Shipper
lazy from dunnage_python.container.batch_results import BatchResultError, split_batch_result
lazy from dunnage_python.execution.program import derive_definition

_definition_lock = threading.Lock()


class PythonTask[**P, R](ContainerTask[P, R]):
    """A task that runs a Python function in its image. `python_task` creates it."""

    task_type = "python-function"
    _shipper: Shipper
    _is_batched: bool
    _function: Callable[..., Any] | str  # In an unpickled task it is the reference of the original task.
    _current: tuple[Shipment, TaskDefinition] | None = None

    def local(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run the function in this process, as for a debugger. No option applies, and no value is converted."""
        function, arguments = self._get_function(), self.interface.convert_to_kwargs(*args, **kwargs)
        self.interface.check_complete(arguments)
        result: Any = function(**{name: [value] if self._is_batched else value for name, value in arguments.items()})
        if isinstance(result, Coroutine):
            result = asyncio.run(result)
        if self._is_batched and self.interface.outputs:
            try:
                [result] = split_batch_result(result, 1)
            except BatchResultError as error:
                raise OutputError(f"task {self.name!r}: {error}") from None
        outputs: R = result
        return outputs

    def override(
        self,
        *,
        name: str | None = None,
        image: str | Image | None = None,
        batch_size: int | None = None,
        **options: Unpack[OptionArguments],
    ) -> Self:
        """Return a copy with some options changed. None restores an option's default, and keeps `batch_size`."""
        task = super().override(name=name, image=image, **_add_batch_size(options, batch_size))
        task._set_function(self._function, self._shipper, self._is_batched)
        return task

    def get_definition(self) -> TaskDefinition:
        """Return the definition that runs the function with the current values of all that it refers to."""
        shipment = self._shipper.ship()
        if (current := self._current) is None or current[0] is not shipment:
            with _definition_lock:
                if (current := self._current) is None or current[0] != shipment:
                    definition = derive_definition(super().get_definition(), shipment, is_batched=self._is_batched)
                else:
                    definition = current[1]
                current = self._current = shipment, definition
        return current[1]

    def __getstate__(self) -> tuple[Any, ...]:
        function = self._function
        reference = function if isinstance(function, str) else f"{function.__module__}:{function.__qualname__}"
        return super().__getstate__(), reference, self._shipper, self._is_batched

    def __setstate__(self, parts: tuple[Any, ...]) -> None:
        super().__setstate__(parts[0])
        self._set_function(*parts[1:])

    def __repr__(self) -> str:
        return f"<PythonTask {self.name}{self.__signature__} on {self.image}>"

    def _set_function(self, function: Callable[..., Any] | str, shipper: Shipper, is_batched: bool) -> None:
        if not is_batched and self.options.plugin_options.get("batch_size"):
            raise DefinitionError(
                f"{self.name}: batch_size changes what the function takes and returns, so set it in @python_task"
            )
        self._function, self._shipper, self._is_batched = function, shipper, is_batched
        if not isinstance(function, str):
            self.__wrapped__ = function

    def _get_function(self) -> Callable[..., Any]:
        if not isinstance(self._function, str):
            return self._function
        try:
            original = pkgutil.resolve_name(self._function)
        except (ImportError, AttributeError, ValueError) as error:
            message = f"{self.name}: an unpickled task can run `local` only if {self._function} can be imported"
            raise DefinitionError(message) from error
        function: Callable[..., Any] = original.__wrapped__ if isinstance(original, PythonTask) else original
        return function


class _CallableByName[**P, R](Protocol):
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __call__(self, **kwargs: Any) -> R: ...


class BatchedTask[**P, R](PythonTask[P, R]):
    """A `PythonTask` with a `batch_size`. Its function takes and returns lists, and a call passes one item of each."""

    if TYPE_CHECKING:  # `P` has the types of the items, but cannot have the names of the parameters.
        __call__: _CallableByName[P, R]
        local: _CallableByName[P, R]
        aio: _CallableByName[P, Coroutine[Any, Any, R]]


class _Decorator(Protocol):
    @overload
    def __call__[**P, R](self, function: Callable[P, Coroutine[Any, Any, R]], /) -> PythonTask[P, R]: ...
    @overload
    def __call__[**P, R](self, function: Callable[P, R], /) -> PythonTask[P, R]: ...


type _Results[R] = Sequence[R] | Awaitable[Sequence[R]]


class _BatchDecorator(Protocol):
    @overload
    def __call__[A, R](self, function: Callable[[list[A]], _Results[R]], /) -> BatchedTask[[A], R]: ...
    @overload
    def __call__[A, B, R](self, function: Callable[[list[A], list[B]], _Results[R]], /) -> BatchedTask[[A, B], R]: ...
    @overload
    def __call__[A, B, C, R](
        self, function: Callable[[list[A], list[B], list[C]], _Results[R]], /
    ) -> BatchedTask[[A, B, C], R]: ...
    @overload
    def __call__[R](self, function: Callable[..., _Results[R]], /) -> BatchedTask[..., R]: ...
    @overload
    def __call__(self, function: Callable[..., Awaitable[None] | None], /) -> BatchedTask[..., None]: ...


@overload
def python_task(
    *, image: str | Image, name: str | None = None, batch_size: None = None, **options: Unpack[OptionArguments]
) -> _Decorator: ...
@overload
def python_task(
    *, image: str | Image, name: str | None = None, batch_size: int, **options: Unpack[OptionArguments]
) -> _BatchDecorator: ...
def python_task(
    *, image: str | Image, name: str | None = None, batch_size: int | None = None, **options: Unpack[OptionArguments]
) -> Any:
    """Make a task that runs a function's body in `image`, which needs a `python3` of 3.10 or later.

    With `reuse=True`, one Python process serves call after call. With `batch_size`, the function takes a list for each
    parameter and returns a list, while a call passes one item of each and gets one result.
    """
    is_batched = batch_size is not None

    def decorate(function: Callable[..., Any]) -> PythonTask[..., Any]:
        _check_function(function, is_batched)
        interface = build_item_interface(function) if is_batched else NativeInterface.from_callable(function)
        if any(hint in (Stdout, Stderr) for hint in interface.outputs.values()):
            raise DefinitionError(
                f"{function.__name__}: a Python task returns its outputs, so declare str, not a stream"
            )
        shipper = Shipper(function, interface, options.get("engine") or TypeEngine.default())
        task: PythonTask[..., Any] = (BatchedTask if is_batched else PythonTask).from_interface(
            name or function.__name__, image, ["python3"], shipper.interface, **_add_batch_size(options, batch_size)
        )
        task.__module__, task.__qualname__ = function.__module__, name or function.__qualname__
        task._set_function(function, shipper, is_batched)
        return task

    return decorate


def _add_batch_size(options: OptionArguments, batch_size: int | None) -> Any:
    return options if batch_size is None else {**options, "batch_size": batch_size}


def _check_function(function: Callable[..., Any], is_batched: bool) -> None:
    if isinstance(function, ContainerTask | type) or not inspect.isfunction(inspect.unwrap(function)):
        raise DefinitionError(f"@python_task decorates a function that is defined with `def`, not {function!r}")
    name = function.__name__
    if inspect.isasyncgenfunction(function) or (inspect.isgeneratorfunction(function) and not is_batched):
        raise DefinitionError(f"{name}: a Python task cannot be a generator. Return a list instead.")
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise DefinitionError(f"{name}: inputs are passed by name, so {parameter.name!r} cannot be positional-only")
