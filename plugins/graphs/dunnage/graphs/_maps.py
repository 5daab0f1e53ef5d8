"""`map` and `amap`: read the items, keep a window of calls in flight, and yield their results."""

import contextvars
import threading
import time
from collections import OrderedDict, deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
lazy import asyncio

from dunnage._definition.limits import get_current_limits
from dunnage._execution.call import Call, MapContext
from dunnage._execution.connections import connect
from dunnage._execution.definition import TaskDefinition
from dunnage._execution.events import OneShotEvent, set_threadsafe
from dunnage._execution.images import ImageResolver
from dunnage._execution.record import Result
from dunnage._execution.shutdown import cancel_calls, wait_for_cleanup
from dunnage._system.threads import start_thread
from dunnage.errors import DunnageError, InputError, ResultUnavailable

Inputs = Mapping[str, Any]

_READ_AHEAD = 4  # items for each call that may run at once
# While the oldest item is slow the window grows, so that the other workers are not idle.
_SLOW_SECONDS = 0.2
_MAX_WINDOW_SIZE = 10_000
_FAST_HIT_SECONDS = 0.001
_SLOW_HITS_SECONDS = 0.05
_RETRY_FACTOR = 20  # Slow items are prepared sequentially for at most a twentieth of the time.
# Waking the caller for each result would cost more than a fast call, so it collects results for this long.
_GATHER_HITS_SECONDS = 0.001
_GATHER_RUNS_SECONDS = 0.005


class Map:
    """The calls of one map whose results have not been yielded yet.

    Items are read on another thread or task than the caller's, so that a blocking input delays no result.
    """

    def __init__(
        self, task: TaskDefinition, items: object, concurrency: int | None, *, return_exceptions: bool, ordered: bool
    ) -> None:
        if isinstance(items, Mapping | str):
            raise InputError("map takes an iterable with a dict of inputs for each call")
        if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
            raise InputError(f"concurrency must be an int >= 1, got {concurrency!r}")
        self._task = task
        self._substitute = task.find_substitute()
        self._items: Any = items
        self._concurrency = concurrency
        self._return_exceptions = return_exceptions
        self._ordered = ordered
        self._limits = get_current_limits()
        self._context = contextvars.copy_context()
        self._changed = threading.Condition()
        self._on_change: Callable[[], None] = lambda: None
        self._read_count = 0
        self._result_queue: deque[Call] = deque()  # in the order in which they are yielded
        self._active: set[Call] = set()  # unfinished, and admitted to the scheduler
        self._waiting: OrderedDict[Call, OneShotEvent] = OrderedDict()  # unfinished, and waiting for a permit
        self._yielded_count = 0
        self._prepares_inline = False  # The last item was a hit, or has shown that an uncached task's image exists.
        self._gather_seconds = 0.0
        self._is_gathering = False
        self._is_reading = True
        self._is_draining = False  # No later result is yielded, but `dunnage plan` lists every item.
        self._input_error: BaseException | None = None

    def iterate_results(self) -> Generator[Result | DunnageError]:
        self._connect()
        start_thread("map", self._context.run, self._read_items)
        try:
            while True:
                with self._changed:
                    if self._gather_seconds and not self._has_result():
                        self._is_gathering = True
                        self._changed.wait(self._gather_seconds)
                        self._is_gathering = False
                    self._changed.wait_for(self._has_result)
                if (result := self._take_result()) is None:
                    return
                yield result
        finally:
            wait_for_cleanup(self._cancel())

    async def iterate_results_async(self) -> AsyncGenerator[Result | DunnageError]:
        await asyncio.to_thread(self._connect)
        changed = asyncio.Event()
        self._on_change = partial(set_threadsafe, asyncio.get_running_loop(), changed)

        async def wait_until(condition: Callable[[], bool]) -> None:
            while not condition():
                changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_SLOW_SECONDS):
                        await changed.wait()

        async def read() -> None:
            with self._defer_input_errors():
                async for inputs in self._items:
                    await asyncio.to_thread(self._add_item, inputs)  # Validation reads files.
                    await wait_until(self._can_read)
                    if not self._is_reading:
                        return

        reader = asyncio.create_task(read(), context=self._context) if isinstance(self._items, AsyncIterable) else None
        if reader is None:
            start_thread("map", self._context.run, self._read_items)
        try:
            while True:
                await wait_until(self._has_result)
                if (result := self._take_result()) is None:
                    return
                yield result
        finally:
            if reader:
                reader.cancel()
            await asyncio.to_thread(wait_for_cleanup, self._cancel())

    def _connect(self) -> None:
        options, has_concurrency_limit = self._task.options, self._concurrency is not None
        if self._substitute:  # It needs no backend, and a test expects its calls in order.
            self._map_context = MapContext(self._limits, has_concurrency_limit, time.monotonic(), self._substitute)
            self._max_concurrency = 1
            return
        connection = connect(options.backend, self._task.engine.plugins)
        connection.get_resolver(self._task)
        # The map has a separate resolver, so that all its items run one image.
        resolver = ImageResolver(self._task, connection.backend)
        has_fixed_items = isinstance(self._items, list | tuple)
        self._map_context = MapContext(
            self._limits,
            has_concurrency_limit,
            time.monotonic(),
            None,
            connection,
            resolver,
            concurrency=self._concurrency,
            has_fixed_items=has_fixed_items,
        )
        request = connection.scheduler.make_request(
            options.resources, self._limits, has_concurrency_limit=has_concurrency_limit, options=options
        )
        batch_size = self._task.program.batch_size if self._task.program else 1
        self._max_concurrency = (self._concurrency or request.max_concurrency or 1) * batch_size

    def _read_items(self) -> None:
        """Read the items. Each is prepared on this thread, since a thread switch costs more than a cache hit.

        While that is slow, as when they hash large files or query a store, they are prepared concurrently instead.
        """
        slow_seconds = 0.0  # the total duration of the latest consecutive slow items
        inline_from = 0.0
        with self._defer_input_errors():
            for inputs in self._items:
                if self._prepares_inline and (start_time := time.monotonic()) >= inline_from:
                    self._add_item(inputs, prepare_inline=True)
                    seconds = (end_time := time.monotonic()) - start_time
                    slow_seconds = slow_seconds + seconds if seconds > _FAST_HIT_SECONDS else 0
                    if slow_seconds > _SLOW_HITS_SECONDS:  # The cause may be one pause of the process.
                        inline_from, slow_seconds = end_time + _RETRY_FACTOR * slow_seconds, 0
                else:
                    self._add_item(inputs)
                with self._changed:
                    while not self._can_read():
                        self._changed.wait(_SLOW_SECONDS)
                if not self._is_reading:
                    return

    @contextmanager
    def _defer_input_errors(self) -> Iterator[None]:
        """Defer an error of the iterable itself until after the results of the items before it."""
        try:
            yield
        except BaseException as error:
            self._input_error = error if self._is_reading else None
        self._is_reading = False
        self._notify()

    def _add_item(self, inputs: Inputs, *, prepare_inline: bool = False) -> None:
        with self._changed:
            if not self._is_reading:
                return
            permit = OneShotEvent()
            call = Call(self._task, inputs, item=self._read_count, map_context=self._map_context, permit=permit)
            self._read_count += 1
            self._waiting[call] = permit
            if self._ordered:
                self._result_queue.append(call)
            self._grant_permits()
        call.start(prepare_inline=prepare_inline)
        call.done.add_callback(partial(self._on_done, call))

    def _on_done(self, call: Call) -> None:
        with self._changed:
            record = call.record
            self._prepares_inline = record.cached or (bool(record.attempts) and not self._task.options.cache.enabled)
            is_fast_run = record.attempts and (record.seconds or 0) < _GATHER_RUNS_SECONDS
            self._gather_seconds = _GATHER_HITS_SECONDS if record.cached else _GATHER_RUNS_SECONDS if is_fast_run else 0
            self._active.discard(call)
            self._waiting.pop(call, None)
            if not self._ordered:
                self._result_queue.append(call)
            if isinstance(call.outcome, ResultUnavailable):
                self._is_draining = True
            elif self._is_fatal(call):
                self._stop_after(call)
            self._grant_permits()
            if self._is_gathering and (record.cached or self._waiting):
                return  # The workers still have items, and the caller wakes at its timeout.
        self._notify()

    def _grant_permits(self) -> None:
        while self._waiting and len(self._active) < self._max_concurrency:
            call, permit = self._waiting.popitem(last=False)
            self._active.add(call)
            permit.set()

    def _is_fatal(self, call: Call) -> bool:
        is_returned = self._return_exceptions and isinstance(call.outcome, DunnageError)
        return isinstance(call.outcome, BaseException) and not is_returned

    def _stop_after(self, failed: Call) -> None:
        """Cancel the other items, except those that precede the error and running ones that the cache will store."""
        self._is_reading = False
        if isinstance(failed.outcome, CancelledError):  # by an earlier failure, or by a shutdown
            return
        for call in [*self._waiting, *self._active]:
            precedes_error = self._ordered and (call.record.item or 0) < (failed.record.item or 0)
            if not precedes_error and not (self._task.options.cache.enabled and call.record.status == "running"):
                call.cancel()

    def _can_read(self) -> bool:
        """Return whether to read another item, or to stop reading."""
        with self._changed:
            window, unfinished = self._read_count - self._yielded_count, len(self._active) + len(self._waiting)
            if (
                not self._is_reading
                or (unfinished if self._is_draining else window) < _READ_AHEAD * self._max_concurrency
            ):
                return True
            head = self._result_queue[0].record if self._result_queue else None
            is_slow = (
                head and head.started_at and not head.finished_at and time.time() - head.started_at > _SLOW_SECONDS
            )
            return bool(is_slow) and unfinished < 2 * self._max_concurrency and window < _MAX_WINDOW_SIZE

    def _has_result(self) -> bool:
        """Return whether a result, an error or the end of the map is ready."""
        with self._changed:
            is_idle = not (self._is_reading or self._active or self._waiting)
            if not self._result_queue or not self._result_queue[0].done.is_set:
                return is_idle and not self._result_queue
            return is_idle or not self._is_fatal(self._result_queue[0])

    def _take_result(self) -> Result | DunnageError | None:
        """Return the next result, or None at the end."""
        with self._changed:
            call = self._result_queue.popleft() if self._result_queue else None
            self._yielded_count += 1
        self._notify()
        if call is None and self._input_error:
            raise self._input_error
        if call and self._return_exceptions and isinstance(call.outcome, DunnageError):
            return call.outcome
        return call.get_result() if call else None

    def _cancel(self) -> list[Call]:
        with self._changed:
            self._is_reading = False
            calls = [*self._waiting, *self._active]
            cancel_calls(calls)
        self._notify()
        return calls

    def _notify(self) -> None:
        with self._changed:
            self._changed.notify_all()
        self._on_change()
