"""Run items in a worker or in a new container. After a crash, bisect them until those that cause it fail alone."""

from collections.abc import Sequence

from dunnage.backends import Backend, Outcome
from dunnage.errors import ContainerFailed, InputError, JobInterrupted, OutputError
from dunnage_python.container.protocol import ItemResult
from dunnage_python.execution.application import MARKER_TOKEN, Application
from dunnage_python.execution.cold import Ending, Steps, run_in_new_container
from dunnage_python.execution.item_group import ItemGroup
from dunnage_python.execution.items import ItemHandle, ItemOutcome
from dunnage_python.execution.warm import run_in_worker


class Launcher:
    """Runs the items of one application on one backend. `waits_for_worker` is as in `run_in_worker`."""

    def __init__(
        self, backend: Backend, application: Application, *, uses_workers: bool, waits_for_worker: bool
    ) -> None:
        self._backend = backend
        self._application = application
        self._uses_workers = uses_workers
        self._waits_for_worker = waits_for_worker

    def run_item(self, item: ItemHandle) -> None:
        """Run `item` on this thread."""
        for event in self.run_items([item]):
            event.wait()

    def run_items(self, items: Sequence[ItemHandle]) -> Steps[None]:
        """Finish each of `items`, with an outcome or an error unless it has been stopped."""
        try:
            if running_items := [item for item in items if not item.is_stopped]:
                yield from self._run_or_bisect(running_items)
        finally:
            for item in items:
                item.finish()

    def _run_or_bisect(self, items: Sequence[ItemHandle]) -> Steps[None]:
        group = ItemGroup(items, MARKER_TOKEN if self._application.is_batched else None)
        try:
            outcome, report = yield from self._run_group(group)
        except Exception as error:
            outcomes: Sequence[ItemOutcome | Exception] = [error] * len(items)
            may_concern_one = _may_concern_one_item(error, group)
        else:
            results = report.results if report else [None] * len(items)
            outcomes = [_make_item_outcome(outcome, result, len(items)) for result in results]
            may_concern_one = report is None and group.has_loaded
        if may_concern_one and len(items) > 1:
            group.ended()
            yield from self.run_items(items[: len(items) // 2])
            yield from self.run_items(items[len(items) // 2 :])
            return
        for item, item_outcome in zip(items, outcomes, strict=True):
            item.set_outcome(item_outcome)

    def _run_group(self, group: ItemGroup) -> Steps[Ending]:
        backend, application = self._backend, self._application
        try:
            if self._uses_workers and (ending := run_in_worker(group, backend, application, self._waits_for_worker)):
                return ending
            return (yield from run_in_new_container(group, backend, application))
        finally:
            group.flush_logs()


def _may_concern_one_item(error: Exception, group: ItemGroup) -> bool:
    """An item's input may have been deleted, also by the end of its own call, or its outputs may exceed a limit."""
    if isinstance(error, ContainerFailed):
        return not isinstance(error, JobInterrupted) and any(item.is_stopped for item in group.items)
    return isinstance(error, InputError | OutputError | OSError)


def _make_item_outcome(outcome: Outcome, result: ItemResult | None, item_count: int) -> ItemOutcome:
    has_raised = bool(result and result.failure and result.failure.kind != "result")
    return ItemOutcome(
        exit_code=1 if has_raised else outcome.exit_code,
        oom_killed=outcome.oom_killed,
        peak_memory=outcome.peak_memory,
        disk_was_full=outcome.disk_was_full,
        cpu_seconds=outcome.cpu_seconds and outcome.cpu_seconds / item_count,
        result=result,
    )
