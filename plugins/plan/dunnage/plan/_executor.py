"""The subclass of `CallExecutor` that reads the cache and the publish targets, and changes neither."""

import contextvars
import copy
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from typing import Any, NoReturn

from dunnage._execution.attempt import Cancellation, Deadline
from dunnage._execution.caching import CachedFiles, ResultCache, get_result_cache
from dunnage._execution.definition import TaskDefinition
from dunnage._execution.executor import CallExecutor
from dunnage._execution.reporting import CallReporter
from dunnage._execution.request import Request
from dunnage._execution.steps import ResolvedCall
from dunnage._staging.outputs.destinations import OutputTransaction
from dunnage._system.home import temporary_root
from dunnage.errors import DunnageError, PluginError
from dunnage.plan._entries import PlanEntry
from dunnage.plan._state import PlanState
from dunnage.storage import Dir, File, LazyContent
from dunnage.types._leaves import iterate_leaves
from dunnage_cache.read_only import ReadOnlyCache, ReadOnlySession, needs_regeneration
lazy from dunnage_history import explain_miss
lazy from dunnage_publish.preview import PreviewTransaction


class PlanExecutor(CallExecutor):
    """Fills in `entry`, and raises `PlanStop` where the real executor would start a container."""

    def __init__(
        self,
        call: ResolvedCall,
        reporter: CallReporter,
        cancellation: Cancellation,
        cleanup: ExitStack,
        entry: PlanEntry,
        state: PlanState,
    ) -> None:
        self._entry = entry
        self._state = state
        if call.task.options.output_dir:  # A hit would write a new directory there.
            call = call._replace(task=_remove_output_dir(call.task))
        super().__init__(call, reporter, cancellation, cleanup)
        self._previews = list(map(_create_preview, self._transactions))
        self._transactions = [*self._previews]
        entry.key = self._cache.key if self._cache else None
        entry.locations = [
            location
            for option, targets in call.targets.items()
            for location in call.task.destinations[option].list_known_locations(targets)
        ]

    def load_cached_outputs(self, *, refresh_key: bool = False) -> dict[str, Any] | None:
        return None if refresh_key else super().load_cached_outputs()  # No call is stored during a plan.

    def try_lock(self) -> bool:
        return True

    def restore_inputs(self) -> list[Future[Any]]:
        """Add the producers of deleted inputs to the plan. They have no result, so this call does not wait for them."""
        if self._entry.key not in self._state.missed_keys:
            if self._entry.key:
                self._state.missed_keys.add(self._entry.key)
            plan_regenerations(source.content for source in self._call.inputs.sources if source.content)
        return []

    def run_attempt(
        self, request: Request, start_by: Deadline | None, end_by: Deadline | None, on_exit: Callable[[], None]
    ) -> NoReturn:
        entry = self._entry
        entry.status = "run"
        if not entry.is_regeneration:
            entry.reason = entry.reason or explain_miss(self._call, self._cache, self._record.label).summary
        raise self._state.create_stop(self._record)

    @staticmethod
    def _get_result_cache(task: TaskDefinition) -> ResultCache | None:
        return _get_read_only_cache(task)

    def _restore_outputs(self, entry: CachedFiles) -> dict[str, Any] | None:
        session = self._cache
        assert isinstance(session, ReadOnlySession)
        # A regeneration inherits the context of `on_read`, and is not cached if that has a `temporary_root`.
        context, on_read = contextvars.copy_context(), entry.on_read
        entry = entry._replace(on_read=lambda outputs: context.run(on_read, outputs))
        with temporary_root.set(self._state.temporary_directory):
            outputs = super()._restore_outputs(entry)
        self._entry.has_absent_content = session.has_absent_content
        outdated = [preview for preview in self._previews if preview.has_changes]
        if outputs is None or not outdated:
            return outputs
        if not all(session.has_content(source) for preview in outdated for source in preview.written_sources):
            return None
        files = [leaf for leaf in iterate_leaves(outputs) if isinstance(leaf, File | Dir)]
        if not all(preview.redirect_files(files, str(self._state.temporary_directory)) for preview in outdated):
            self._entry.status, self._entry.reason = "cached", "its outputs are published again"
            raise self._state.create_stop(self._record)
        return outputs


def plan_regenerations(contents: Iterable[LazyContent]) -> None:
    """Submit the producer of each of `contents` that no cache has any more."""
    for content in contents:
        if needs_regeneration(content):
            with suppress(DunnageError):  # Another process has deleted it since its hit, so the next hit repeats this.
                content.start_restore()


def _create_preview(transaction: OutputTransaction) -> PreviewTransaction:
    if (preview := PreviewTransaction.from_transaction(transaction)) is None:
        raise PluginError(f"`dunnage plan` cannot preview the output destination {type(transaction).__name__}")
    return preview


@cache
def _get_read_only_cache(task: TaskDefinition) -> ResultCache | None:
    if (result_cache := get_result_cache(task)) is None:
        return None
    if (read_only_cache := ReadOnlyCache.from_cache(result_cache)) is None:
        raise PluginError(f"`dunnage plan` cannot query the result cache {type(result_cache).__name__}")
    return read_only_cache


@cache
def _remove_output_dir(task: TaskDefinition) -> TaskDefinition:
    task = copy.copy(task)
    task.options = replace(task.options, output_dir=None)
    return task
