"""The subclass of `Call` that every task uses during a plan."""

import copy
import hashlib
import json
import os
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from dunnage._execution.attempt import Cancellation
from dunnage._execution.backend import Backend, ImageUnavailable, is_lookup_only
from dunnage._execution.call import Call
from dunnage._execution.definition import TaskDefinition
from dunnage._execution.executor import CallExecutor
from dunnage._execution.futures import GraphFuture, TaskFuture
from dunnage._execution.images import ImageResolver
from dunnage._execution.logs import logger
from dunnage._execution.record import Result
from dunnage._execution.request import ResolvedImage
from dunnage._execution.steps import ResolvedCall
from dunnage._staging.inputs.plan import InputPlan
from dunnage._system.scratch import Scratch
from dunnage.errors import DefinitionError, DependencyFailed, ImageError, ResultUnavailable
from dunnage.graphs._arguments import Arguments, get_failure
from dunnage.plan._entries import PlanEntry
from dunnage.plan._executor import PlanExecutor
from dunnage.plan._state import PlanState, PlanStop
from dunnage.storage import LazyContent, Reference
from dunnage.types._leaves import find_futures, iterate_leaves


class _IgnoredCancellation(Cancellation):
    """A map or an event loop cancels its other calls when the script stops. They still belong in the plan."""

    @property
    def is_requested(self) -> bool:
        return False

    @is_requested.setter
    def is_requested(self, value: bool) -> None:
        return


class PlanCall(Call):
    """Takes the steps of a real call up to its first attempt, and adds the outcome to the current plan."""

    def __init__(self, task: TaskDefinition, *args: Any, **kwargs: Any) -> None:
        state = PlanState.current
        if state is None or state.pid != os.getpid():
            message = f"`dunnage plan` cannot list the calls of a child process, which has called task {task.name!r}"
            logger.warning("%s", message)  # The parent may never see the exception.
            raise DefinitionError(message)
        for plugin in task.engine.plugins.loaded:
            plugin.observers.clear()
        super().__init__(task, *args, **kwargs)
        self.cancellation = _IgnoredCancellation()
        self._state = state
        self._definition = self._task  # `_task` becomes a new object if its resources are computed.
        self._entry = PlanEntry(self.record, is_regeneration=kwargs.get("cwd") is not None)
        state.entries.append(self._entry)

    def cancel(self) -> None:
        return

    def _plan_constants(self, snapshot: Arguments, scratch: Scratch) -> InputPlan:
        task, constants = self._task, super()._plan_constants(snapshot, scratch)
        self._entry.list_inputs = partial(_list_lazy_inputs, snapshot.inputs)
        self._entry.signature = _compute_signature(task, constants)
        for destination in task.destinations.values():
            with suppress(KeyError):  # A target names a pending input.
                locations = destination.list_known_locations(destination.resolve_targets(constants))
                self._entry.locations = [*self._entry.locations, *locations]
        return constants

    def _resolve_image(self, resolver: ImageResolver, backend: Backend, start_time: float) -> ResolvedImage:
        try:
            with is_lookup_only.set(True):  # The constant start time makes all the calls of a task share one lookup.
                return super()._resolve_image(_get_resolver(self._definition, backend), backend, 0)
        except ImageError as error:
            if (cause := _find_unavailable_cause(error)) is None:
                raise
            self._entry.reason = f"image: {cause}"
            return ResolvedImage(f"unavailable {self._task.image}")  # No cache entry has this id.

    def _create_executor(self, call: ResolvedCall, cleanup: ExitStack) -> CallExecutor:
        executor = PlanExecutor(call, self._reporter, self.cancellation, cleanup, self._entry, self._state)
        if self._entry.key is None:
            self._entry.signature = _compute_signature(call.task, call.inputs)
        return executor

    def _finish(self, outcome: Result | BaseException) -> None:
        entry = self._entry
        if isinstance(outcome, Result):
            entry.has_result = True
            entry.status, entry.reason = ("cached", "") if outcome.cached else ("run", "a fake replaces the task")
            if entry.has_absent_content:
                entry.lazy_outputs = _list_lazy_contents(outcome.outputs)
        elif isinstance(outcome, DependencyFailed):
            if isinstance(outcome.__cause__, ResultUnavailable):
                outcome = self._state.create_stop(self.record)
        elif not isinstance(outcome, PlanStop):
            entry.status = "invalid"
        if entry.status != "pending":
            entry.list_inputs = None
        super()._finish(outcome)


@cache
def _get_resolver(task: TaskDefinition, backend: Backend) -> ImageResolver:
    """Return a resolver that queries the registry for a cluster, and takes the local image for any other backend."""
    if task.options.pull != "never":
        task = copy.copy(task)
        is_registry_lookup = backend.runs_in_cluster and not task.image.is_recipe  # A base image is on this machine.
        task.options = replace(task.options, pull="always" if is_registry_lookup else "missing")
    return ImageResolver(task, backend)


def _find_unavailable_cause(error: BaseException | None) -> ImageUnavailable | None:
    while error is not None and not isinstance(error, ImageUnavailable):
        error = error.__cause__
    return error


def _compute_signature(task: TaskDefinition, inputs: InputPlan) -> str:
    values = {name: planned.get_key_data() for name, planned in inputs.items()}
    data = [task.name, task.tokens, values, [source.location for source in inputs.sources]]
    return hashlib.sha256(json.dumps(data, default=repr).encode()).hexdigest()


def _list_lazy_contents(value: object) -> list[LazyContent]:
    return [leaf.lazy_content for leaf in iterate_leaves(value) if isinstance(leaf, Reference) and leaf.lazy_content]


def _list_lazy_inputs(arguments: object) -> tuple[list[LazyContent], list[str]]:
    """Return the lazy files among `arguments`, and the ids of the calls behind each derived future with no result."""
    futures: Iterable[Future[Any]] = [future for future in find_futures(arguments) if future.done()]
    results = [future.result() for future in futures if get_failure(future) is None]
    call_ids = [
        call_id
        for future in futures
        if isinstance(future, GraphFuture) and not isinstance(future, TaskFuture) and get_failure(future)
        for call_id in future._operation.get_call_ids()
    ]
    return _list_lazy_contents([arguments, results]), call_ids
