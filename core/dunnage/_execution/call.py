"""The state machine of one call: wait for its arguments, query the cache, wait for resources, run, and retry.

That sequence is a generator, which yields wherever it must wait. A waiting call therefore occupies no thread, and a
thread pool resumes it when its event is set.
"""

import contextvars
import itertools
import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple
lazy import asyncio

from dunnage._definition.limits import Limits, get_current_limits
from dunnage._definition.resources import Resources
from dunnage._execution.attempt import Deadline, get_earliest, make_timeout_error
from dunnage._execution.backend import Backend
from dunnage._execution.connections import Connection, connect
from dunnage._execution.definition import Substitute, TaskDefinition
from dunnage._execution.events import OneShotEvent, Steps, worker_pool
from dunnage._execution.executor import CallExecutor
from dunnage._execution.images import ImageResolver
from dunnage._execution.operations import Operation, current_scope, load_graphs
from dunnage._execution.record import Result
from dunnage._execution.reporting import CallReporter
from dunnage._execution.request import ResolvedImage
from dunnage._execution.scheduler import Scheduler
from dunnage._execution.shutdown import CLEANUP_TIMEOUT_SECONDS, unfinished_calls, wait_for_cleanup
from dunnage._execution.steps import PlannedCall, ResolvedCall, plan_call, plan_constants, resolve_call
from dunnage._staging.inputs.plan import InputPlan
from dunnage._staging.inputs.remote import RemoteInputs
from dunnage._system.adaptive_pool import AdaptivePool
from dunnage._system.scratch import Scratch
from dunnage._system.threads import ThreadPool
from dunnage._system.timers import Timer
from dunnage.errors import DunnageError, JobInterrupted

CALL_CLASS_VARIABLE = "_DUNNAGE_CALL_CLASS"  # It passes `Call.subclass` on to child processes.
_GRACE_SECONDS = 5
_MAX_POLL_SECONDS = 1

# Validating inputs and querying the cache use a separate pool, so a hit never waits for a running container.
_preparer_pool = AdaptivePool("preparer", 16, min_count=25, interval_seconds=0.03)
_inherited_class_name = os.environ.get(CALL_CLASS_VARIABLE)
sequence_numbers = itertools.count()


class MapContext(NamedTuple):
    """The state that the items of one map share."""

    limits: Limits
    has_concurrency_limit: bool
    start_time: float
    substitute: Substitute | None
    connection: Connection | None = None
    resolver: ImageResolver | None = None
    concurrency: int | None = None
    has_fixed_items: bool = False  # No code of the caller runs between items, so remote inputs are listed concurrently.


class Call(Operation):
    """One call of a task. Creating it notifies the plugins, and `start` or `run` begins its execution.

    Args:
        map_context: The context of its map, if it is an item of one.
        permit: Is set when its map admits it to the scheduler.
        cwd: Where its relative paths start, by default the current directory.
    """

    subclass: ClassVar[type[Call] | None] = None  # If it is set, every call is of this class, as in `dunnage plan`.
    outcome: Result | BaseException
    _steps: Steps[Any]
    _backlog: Any = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Call:
        return super().__new__(cls.subclass or (resolve_name(_inherited_class_name) if _inherited_class_name else cls))

    def __init__(
        self,
        task: TaskDefinition,
        arguments: Mapping[str, Any],
        *,
        item: int | None = None,
        map_context: MapContext | None = None,
        permit: OneShotEvent | None = None,
        cwd: str | None = None,
    ) -> None:
        super().__init__()
        self._task = task = task.temporary_variant if self.temporary_root else task
        self._map_context = map_context
        # A call that is made inside a `fake` block must not run the real command after the block has ended.
        self._substitute = map_context.substitute if map_context else task.find_substitute()
        self._permit = permit
        self.position = self.sequence_number = next(sequence_numbers)
        self._limits = map_context.limits if map_context else get_current_limits()
        self._cwd = cwd or _get_cwd()
        self._context = contextvars.copy_context()
        self._reporter = CallReporter(task, arguments, item)
        self.record = self._reporter.record
        self.record.is_temporary |= self._substitute is not None
        self._arguments = arguments
        self._pool: ThreadPool | None = None
        self._resumed = OneShotEvent()
        self._deadline: Deadline | None = None
        self._watchdog: Timer | None = None
        self._finish_token = True
        if scope := current_scope.get():
            scope(self)
        unfinished_calls[self] = self.record
        task.engine.plugins.notify("dunnage_call_queued", record=self.record)

    def start(self, *, validate_inline: bool = True, prepare_inline: bool = False) -> None:
        """Copy the arguments, and continue in the background.

        Args:
            validate_inline: Validate the arguments and record the versions of their files before returning.
            prepare_inline: Query the cache on this thread too.
        """
        self._pool = _preparer_pool if prepare_inline else None
        self._steps = self._execute(in_background=True, validate_inline=validate_inline)
        self._advance()
        if self.done.is_set and isinstance(self.outcome, KeyboardInterrupt | SystemExit):
            raise self.outcome

    def run(self) -> Result:
        """Wait for the result. Another thread runs the container, so Ctrl-C cannot interrupt an engine request."""
        try:
            self._steps = self._execute(in_background=False)
            self._advance()
            self.done.wait()
        except BaseException:
            self.cancel()
            wait_for_cleanup([self])
            raise
        return self.get_result()

    async def run_async(self) -> Result:
        """Wait for the result without blocking the event loop."""
        self.start(validate_inline=False)
        try:
            await self.done.wait_async()
        except asyncio.CancelledError:
            self.cancel()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.done.wait_async(), CLEANUP_TIMEOUT_SECONDS)
            raise
        return self.get_result()

    def get_result(self) -> Result:
        if isinstance(self.outcome, BaseException):
            raise self.outcome
        return self.outcome

    def get_call_ids(self) -> tuple[str, ...]:
        return (self.record.id,)

    def cancel(self) -> None:
        self.cancellation.request()
        self._resumed.set()

    def _execute(self, *, in_background: bool, validate_inline: bool = False) -> Steps[Any]:
        task, arguments = self._task, self._arguments
        del self._arguments
        start_time = self._map_context.start_time if self._map_context else time.monotonic()
        with Scratch() as scratch:
            planned = constants = None
            if in_background and isinstance(arguments, Mapping):  # `plan_call` rejects anything else
                arguments, planned, constants = yield from self._accept_arguments(arguments, scratch, validate_inline)
                if not self._enter_backlog():
                    if not constants.sources:  # Otherwise the plan has the versions of the files.
                        planned = constants = None
                    yield self._resumed, _preparer_pool
                yield from self._switch_thread(_preparer_pool)
            if task.options.timeout.deadline:
                self._start_deadline()
                yield from self._switch_thread(_preparer_pool)  # An unresponsive engine must not block the caller.
            planned = planned or plan_call(task, arguments, self._cwd, scratch, constants)
            self._task, self.record.resources = planned.task, planned.task.options.resources  # They may be computed.
            self.record.inputs = planned.inputs.describe(self._reporter.redactor)
            if self._substitute:
                return (yield from self._run_with_retries(partial(self._run_substitute, self._substitute, planned)))
            with ExitStack() as cleanup:
                return (yield from self._run_on_backend(task, planned, cleanup, start_time))

    def _accept_arguments(
        self, arguments: Mapping[str, Any], scratch: Scratch, validate_inline: bool
    ) -> Steps[tuple[Mapping[str, Any], PlannedCall | None, InputPlan]]:
        """Copy and validate `arguments`, and wait for their futures. Return their values, and as much as is planned."""
        task, map_context, snapshot = self._task, self._map_context, load_graphs().Arguments(self.record, arguments)
        if not validate_inline:
            yield from self._switch_thread(_preparer_pool)
        planned = None if snapshot.pending_names else plan_call(task, snapshot.inputs, self._cwd, scratch)
        constants = planned.inputs if planned else self._plan_constants(snapshot, scratch)
        tracker = constants.tracker
        if tracker.remote_sources and not (self._substitute or (map_context and map_context.has_fixed_items)):
            tracker.remote_listings = RemoteInputs(task.engine.storage).get_listings(tracker.remote_sources)
        if validate_inline and (seconds := tracker.get_seconds_until_stable()) > 0:
            # Until then, the caller could overwrite a file and restore it without changing its mtime.
            yield from self._sleep(seconds, _preparer_pool)
        if not planned:
            yield from self._wait(snapshot.ready, _preparer_pool)
        self._reporter.apply_label(task, arguments := snapshot.get_values())
        return arguments, planned, constants

    def _enter_backlog(self) -> bool:
        """Return whether the call may be prepared now. If not, `_resumed` is set when it may, or is cancelled."""
        options = self._task.options
        if self._map_context or options.timeout.deadline or options.timeout.max_queued_time:
            return True
        self._backlog, self._resumed = load_graphs().backlog, OneShotEvent()
        key, is_cached = (self._task, self._limits), options.cache.enabled
        return self._backlog.admit_call(self, key, self._resumed, is_cached=is_cached) or self.is_cancelled

    def _leave_backlog(self) -> None:
        if self._backlog:
            self._backlog.release_call(self)

    def _run_on_backend(
        self, task: TaskDefinition, planned: PlannedCall, cleanup: ExitStack, start_time: float
    ) -> Steps[Any]:
        map_context = self._map_context
        connection = map_context.connection if map_context else None
        if connection is None or connection.is_closed:
            connection = connect(task.options.backend, task.engine.plugins)
        resolver = (map_context and map_context.resolver) or connection.get_resolver(task)
        self.record.backend = connection.name
        image = resolver.pinned_image or self._resolve_image(resolver, connection.backend, start_time)
        self.record.image_id = image.id
        resolved = resolve_call(planned, connection.name, connection.backend, image)
        if resolved.secrets:
            self._reporter.redactor.add(resolved.secrets.values())

        executor = self._create_executor(resolved, cleanup)
        if (outputs := executor.load_cached_outputs()) is not None:
            return outputs
        if resolver.pinned_image:
            executor.replace_image(self._resolve_image(resolver, connection.backend, start_time))
        executor.check_destinations()
        if self._permit and not self._permit.is_set:
            # The deadline of an item that its map has only read ahead starts when the item is admitted.
            self._stop_watchdog()
            yield from self._wait(self._permit, worker_pool)
            self._start_deadline()
        for future in executor.restore_inputs():  # Their producers need resources, so this call holds none yet.
            self._leave_backlog()
            future.add_done_callback(partial(lambda event, _: event.set(), restored := OneShotEvent()))
            yield from self._wait(restored, worker_pool, describe_wait=lambda: "an input was being regenerated")
            future.result()
        scheduler = connection.scheduler
        if task.program:
            concurrency = map_context.concurrency if map_context else None
            executor.backend, scheduler = task.program.route_call(resolved, scheduler, concurrency)
        return (yield from self._run_with_retries(partial(self._run_attempt, executor, scheduler)))

    def _plan_constants(self, snapshot: Any, scratch: Scratch) -> InputPlan:
        return plan_constants(self._task, snapshot.inputs, snapshot.pending_names, self._cwd, scratch)

    def _resolve_image(self, resolver: ImageResolver, backend: Backend, start_time: float) -> ResolvedImage:
        return resolver.resolve(start_time, self.cancellation.check, self._reporter.log_message)

    def _create_executor(self, call: ResolvedCall, cleanup: ExitStack) -> CallExecutor:
        return CallExecutor(call, self._reporter, self.cancellation, cleanup)

    def _run_with_retries(self, run_attempt: Callable[[Resources, int], Steps[Any]]) -> Steps[Any]:
        retries, resources = self._task.options.retries, self._task.options.resources
        retry = interruption_count = 0
        while True:
            try:
                return (yield from run_attempt(resources, retry))
            except DunnageError as error:
                if isinstance(error, JobInterrupted) and interruption_count < retries.max_interruptions:
                    interruption_count += 1
                    self._reporter.log_message(f"{str(error).splitlines()[0]}; resubmission {interruption_count}")
                    continue
                delay_seconds = retries.backoff.delay(retry) if retries.backoff else 0
                is_too_late = self._deadline and self._deadline.remaining <= delay_seconds
                if retry == retries.count or not retries.should_retry(error) or is_too_late:
                    raise
                resources = resources.with_more_memory(retries.memory_factor, retries.max_memory)
                suffix = f", with memory={resources.memory!r}" if retries.memory_factor != 1 else ""
                self._reporter.log_message(
                    f"{str(error).splitlines()[0]}; retry {retry + 1} of {retries.count}{suffix}"
                )
            retry += 1
            self.record.status = "queued"
            yield from self._sleep(delay_seconds)

    def _run_substitute(
        self, substitute: Substitute, planned: PlannedCall, resources: Resources, retry: int
    ) -> Steps[Any]:
        self._leave_backlog()
        yield from self._wait(self._permit, worker_pool) if self._permit else self._switch_thread(worker_pool)
        self.record.resources = resources
        return substitute(planned, self.record)

    def _run_attempt(
        self, executor: CallExecutor, scheduler: Scheduler, resources: Resources, retry: int
    ) -> Steps[Any]:
        if self._pool is None:
            yield from self._switch_thread(worker_pool)
        start_by = Deadline.after(self._task.options.timeout.max_queued_time, "max_queued_time")
        has_limit = bool(self._map_context and self._map_context.has_concurrency_limit)
        resource_request = scheduler.make_request(
            resources, self._limits, has_concurrency_limit=has_limit, options=self._task.options
        )
        for poll_count in itertools.count(1):
            entry = scheduler.enqueue(resource_request, self.position, self.sequence_number)
            try:
                if entry.is_exclusive:
                    excess = resource_request.describe_excess()
                    self._task.warn_once(f"task {self._task.name!r} {excess}, so each call runs alone")
                yield from self._wait(entry.granted, worker_pool, start_by, partial(scheduler.describe_wait, entry))
                self._leave_backlog()
                if executor.try_lock():
                    # An equal call may have been stored while this one waited.
                    if (outputs := executor.load_cached_outputs(refresh_key=True)) is not None:
                        return outputs
                    self._start_watchdog()
                    request = executor.build_request(
                        resources, retry, entry.gpus, is_only_call=len(unfinished_calls) == 1
                    )
                    return (yield from executor.run_attempt(request, start_by, self._deadline, self._stop_watchdog))
            finally:
                scheduler.release(entry)
            if poll_count == 1:
                self._reporter.log_message(f"{self._task.name} is waiting: an equal call is running")
            yield from self._sleep(min(0.02 * poll_count, _MAX_POLL_SECONDS))

    def _wait(
        self,
        event: OneShotEvent,
        pool: ThreadPool,
        deadline: Deadline | None = None,
        describe_wait: Callable[[], str] | None = None,
    ) -> Steps[Any]:
        """Resume on a thread of `pool` once `event` is set, or raise if the call is cancelled.

        A wait that has `describe_wait`, for the error message, also raises at `deadline` or at the call's deadline.
        """
        self.cancellation.check()
        if event.is_set and pool is self._pool:
            return
        deadline = get_earliest(deadline, self._deadline) if describe_wait else None
        resumed = self._resumed = OneShotEvent()
        event.add_callback(resumed.set)
        timer = Timer(deadline.remaining, resumed.set) if deadline else None
        if self.cancellation.is_requested:  # `cancel` ran just now, and set the previous `_resumed`
            resumed.set()
        yield resumed, pool
        if timer:
            timer.cancel()
        self.cancellation.check()
        if deadline and describe_wait and not event.is_set:
            raise make_timeout_error(self._task.name, deadline, describe_wait())

    def _switch_thread(self, pool: ThreadPool) -> Steps[Any]:
        event = OneShotEvent()
        event.set()
        yield from self._wait(event, pool)

    def _sleep(self, seconds: float, pool: ThreadPool = worker_pool) -> Steps[Any]:
        elapsed = OneShotEvent()
        Timer(seconds, elapsed.set)
        yield from self._wait(elapsed, pool, describe_wait=lambda: "it was waiting to try again")

    def _advance(self) -> None:
        """Run the steps up to the next wait, or to the end."""
        try:
            event, self._pool = self._context.run(next, self._steps)
        except StopIteration as end:
            self._finish(Result(end.value, self.record.cached, self.record))
        except BaseException as error:
            self._finish(error)
        else:
            event.add_callback(self._resume)

    def _resume(self) -> None:
        (self._pool or worker_pool).submit(self._advance)

    def _start_deadline(self) -> None:
        self._deadline = Deadline.after(self._task.options.timeout.deadline, "deadline")
        self._start_watchdog()

    def _start_watchdog(self) -> None:
        """Fail the call `_GRACE_SECONDS` after its deadline, even if its thread is blocked in an engine request."""
        self._stop_watchdog()
        if deadline := self._deadline:
            error = make_timeout_error(self._task.name, deadline)
            self._watchdog = Timer(
                deadline.remaining + _GRACE_SECONDS, lambda: worker_pool.submit(lambda: self._finish(error))
            )

    def _stop_watchdog(self) -> None:
        if self._watchdog:
            self._watchdog.cancel()

    def _finish(self, outcome: Result | BaseException) -> None:
        try:
            del self._finish_token  # This is atomic, and the watchdog may race the call's thread.
        except AttributeError:
            return
        self._stop_watchdog()
        self._leave_backlog()
        self.outcome = self._reporter.finish(outcome)
        unfinished_calls.pop(self, None)
        self.done.set()


def _get_cwd() -> str:
    with suppress(FileNotFoundError):  # It was deleted, and absolute paths still work.
        return sys.intern(os.getcwd())
    return ""
