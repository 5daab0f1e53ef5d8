"""The futures that `submit`, `then` and `gather` return."""

import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from typing import Any, overload
lazy import asyncio

from dunnage._definition.interface import NativeInterface
from dunnage._execution.call import Call
from dunnage._execution.definition import TaskDefinition
from dunnage._execution.operations import Operation, current_scope, load_graphs, unretrieved_failures
from dunnage._execution.record import CallRecord, Result
from dunnage.errors import InputError, PluginError, ResultUnavailable, suggest_name
lazy from dunnage._execution.logs import logger

type Futures = Future[Any] | Sequence[Future[Any]] | Mapping[Any, Future[Any]]


class _LazyAttribute:
    """Creates an attribute of each instance on first use. Unlike with `cached_property`, all threads get one value."""

    def __init__(self, name: str, make_value: Callable[[], object]) -> None:
        self._name, self._make_value = name, make_value

    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else vars(instance).setdefault(self._name, self._make_value())


class GraphFuture[R](Future[R]):
    """The result of `submit`, `then` or `gather`. It can be awaited, and passed to `submit` as an argument.

    `future[key]` is a future of `result[key]`.
    """

    # This replaces `Future.__init__`. A Condition takes 1.4 KB, nearly half as much as the rest of a waiting call.
    _condition: Any = _LazyAttribute("_condition", threading.Condition)
    _waiters: Any = _LazyAttribute("_waiters", list)
    _done_callbacks: Any = _LazyAttribute("_done_callbacks", list)

    def __init__(self, operation: Operation, pack_result: Callable[[Any], R], declared_type: Any) -> None:
        self._state, self._result, self._exception = "PENDING", None, None
        self._declared_type = declared_type  # A call that takes this future checks it against the input's type.
        self._operation = operation
        self._has_notified = False
        self._pack_result = pack_result
        operation.done.add_callback(self._set_outcome)

    # mypy infers the result of a lambda only if all the overloads that match it agree on its type. So these name
    # exact classes, and `Futures` covers the others through a type variable.
    @overload
    def then[T](self, function: Callable[[R], TaskFuture[T]]) -> GraphFuture[T]: ...
    @overload
    def then[T](self, function: Callable[[R], list[TaskFuture[T]]]) -> GraphFuture[list[T]]: ...
    @overload
    def then[K, T](self, function: Callable[[R], dict[K, TaskFuture[T]]]) -> GraphFuture[dict[K, T]]: ...
    @overload
    def then[T: Futures](self, function: Callable[[R], T]) -> GraphFuture[Any]: ...
    @overload
    def then[T](self, function: Callable[[R], T]) -> GraphFuture[T]: ...
    def then(self, function: Callable[[R], Any]) -> Future[Any]:
        """Return a future of `function(result)`, with each future in what `function` returns replaced by its result."""
        future: Future[Any] = load_graphs().chain_function(self, function)
        return future

    def cancel(self) -> bool:
        """Stop the calls behind it, even running ones, whose containers are removed. Return False if it is done."""
        if not super().cancel():
            return False
        self._operation.cancel()
        with self._condition:
            if not self._has_notified:
                self._has_notified = True
                self.set_running_or_notify_cancel()  # This wakes `wait` and `as_completed`
        return True

    def result(self, timeout: float | None = None) -> R:
        """Wait until it is done, and return its result or raise its error."""
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait until it is done, and return its error, if it failed."""
        while timeout is None and not self.done():
            with suppress(TimeoutError):  # A wait with no timeout could miss a SIGINT, as in `OneShotEvent.wait`.
                super().exception(1)
        error = super().exception(timeout)
        unretrieved_failures.pop(self._operation, None)
        if isinstance(error, ResultUnavailable):
            error.report_retrieval()
        return error

    def __await__(self) -> Generator[Any, None, R]:
        return asyncio.wrap_future(self).__await__()

    @overload
    def __getitem__[T](self: GraphFuture[list[T]], key: int) -> GraphFuture[T]: ...
    @overload
    def __getitem__[K, T](self: GraphFuture[dict[K, T]], key: K) -> GraphFuture[T]: ...
    @overload
    def __getitem__(self, key: Any) -> GraphFuture[Any]: ...
    def __getitem__(self, key: Any) -> Future[Any]:
        future: Future[Any] = load_graphs().select_item(self, key)
        return future

    def __iter__(self) -> Iterator[GraphFuture[Any]]:
        raise TypeError("a future is not iterable, since its length is unknown. Use future.then(lambda items: ...).")

    def _set_outcome(self) -> None:
        outcome = self._operation.outcome
        with suppress(InvalidStateError):  # it was cancelled
            if isinstance(outcome, CancelledError):
                self.cancel()
            elif isinstance(outcome, BaseException):
                self.set_exception(outcome)
            else:
                self.set_result(self._pack_result(outcome))


class TaskFuture[R](GraphFuture[R]):
    """The result of a submitted call.

    `future.bam`, or `future["bam"]`, is a future of that one output. With several outputs, so is `future[0]`.

    Attributes:
        record: The call's record, updated as it progresses.
    """

    def __init__(
        self, call: Call, outputs: Mapping[str, Any], pack_result: Callable[[Result], R], declared_type: Any
    ) -> None:
        self.record: CallRecord = call.record
        self._call = call
        self._outputs = outputs
        self._is_tuple = bool(outputs) and declared_type is not next(iter(outputs.values()))
        super().__init__(call, pack_result, declared_type)

    def running(self) -> bool:
        """Return whether an attempt is in progress."""
        return not self.done() and self.record.status == "running"

    def __iter__(self) -> Iterator[GraphFuture[Any]]:
        return map(self._select_output, self._outputs) if self._is_tuple else super().__iter__()

    def __getattr__(self, output: str) -> TaskFuture[Any]:
        if output.startswith("_"):
            raise AttributeError(output)
        try:
            return self._select_output(output)
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def __repr__(self) -> str:
        return f"<TaskFuture {self.record.label} {self.record.status}>"

    def _select_output(self, name: str) -> TaskFuture[Any]:
        if name not in self._outputs:
            raise KeyError(f"task {self.record.task!r} has no output {name!r}. {suggest_name(name, self._outputs)}")
        return TaskFuture(self._call, {}, lambda result: result.outputs[name], self._outputs[name])


def submit_call[R](call: Call, interface: NativeInterface, pack_result: Callable[[Result], R]) -> TaskFuture[R]:
    try:
        load_graphs().watch_operation(call)
    except PluginError:
        call.cancel()
        call.start()  # Otherwise it would never end, and would delay the exit.
        raise
    future = TaskFuture(call, interface.outputs, pack_result, interface.result_type)
    call.start()
    if call.done.is_set and isinstance(call.outcome, InputError):  # The program may first wait for other calls.
        logger.warning("%s cannot run: %s", call.record.label, call.outcome)
    return future


def submit_definition(task: TaskDefinition, arguments: Mapping[str, Any], cwd: str) -> TaskFuture[Result]:
    """Submit a call of `task` whose relative paths start at `cwd`, as a cache does to produce deleted content again."""
    with current_scope.set(None):  # Cancelling the `TaskGroup` or `then` of the first call does not apply to it.
        return submit_call(Call(task, arguments, cwd=cwd), task.interface, lambda result: result)
