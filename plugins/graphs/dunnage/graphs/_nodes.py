"""The operation behind a derived future: one that `then`, `gather` or indexing returns.

Each step of a node runs in a thread pool and never in the callback of its source, so a long chain does not recurse.
"""

import threading
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import CancelledError, Future
from functools import partial
from operator import itemgetter
from typing import Any

from dunnage._execution.call import sequence_numbers
from dunnage._execution.futures import GraphFuture, TaskFuture
from dunnage._execution.operations import Operation, unfinished_nodes
from dunnage._execution.shutdown import cancel_calls
from dunnage.errors import ResultUnavailable
from dunnage.graphs._arguments import get_failure
from dunnage.graphs._exit import watch_operation
from dunnage.graphs._origins import Origin
from dunnage.graphs._pool import ElasticPool
from dunnage.graphs._scopes import FunctionMembers, Scope

_MAX_LABEL_LENGTH = 60

_node_pool = ElasticPool("graph")


class Node(Operation):
    """Waits for futures without a thread. Its `outcome` is an error, or a tuple whose only item is its result.

    Attributes:
        origin: The calls that its result comes from, as far as they are known.
        members: The operations that its `then` function has created, once that has started.
        parent_function: The members of the `then` function that created it, if one did.
    """

    def __init__(self, sources: Collection[Future[Any]]) -> None:
        super().__init__()
        scope = Scope.get_current()
        self.origin = get_origin(sources)
        self.members: FunctionMembers | None = None
        self.parent_function = scope.function
        self._sources = sources
        self._waiter: _Waiter | None = None
        self._lock = threading.Lock()
        self._has_ended = False
        positions = (operation.position for operation in list_operations(sources))
        self.position = min(positions, default=next(sequence_numbers))
        watch_operation(self)
        unfinished_nodes.add(self)
        scope(self)

    def get_call_ids(self) -> tuple[str, ...]:
        return self.origin.call_ids

    def wait_for(self, sources: Collection[Future[Any]], step: Callable[[], None], *, fail_fast: bool = True) -> None:
        """Call `step` when all of `sources` are done. With `fail_fast`, the first failure ends this node instead."""

        def resume(failure: BaseException | None) -> None:
            if self.cancellation.is_requested:
                self.cancel()
            elif failure is not None:
                self.finish(failure)
            else:
                try:
                    step()
                except (Exception, ResultUnavailable) as error:
                    self.finish(error)
                except BaseException as cause:  # It would end the pool's thread, or the event loop of an `await`.
                    wrapper = RuntimeError(f"the function of `then` raised {cause!r}")
                    wrapper.__cause__ = cause
                    self.finish(wrapper)

        if self.cancellation.is_requested:
            self.cancel()
            return
        self._sources = sources
        self._waiter = _Waiter(sources, resume, fail_fast=fail_fast)

    def set_result(self, result: Any) -> None:
        self.finish((result,))

    def finish(self, outcome: tuple[Any] | BaseException) -> None:
        with self._lock:
            if self._has_ended:
                return
            self._has_ended = True
        if self._waiter:
            self._waiter.cancel()
        self.outcome = outcome
        self._sources, self._waiter = (), None
        unfinished_nodes.discard(self)
        self.done.set()

    def cancel(self) -> None:
        """Cancel it and the operations that its function has created, but not its sources."""
        if not self._has_ended:
            self.cancellation.is_requested = True
            cancel_calls(_mark_cancelled(self._list_dependencies(include_sources=False), include_sources=False)[0])
            self.finish(CancelledError())

    def cancel_sources(self) -> None:
        """Cancel every future that it waits for, transitively."""
        if self._has_ended:
            return
        self.cancellation.is_requested = True
        operations, futures = _mark_cancelled(self._list_dependencies(include_sources=True), include_sources=True)
        cancel_calls(operations)
        for future in futures:
            future.cancel()

    def _list_dependencies(self, *, include_sources: bool) -> list[Operation | Future[Any]]:
        members = self.members.mark_cancelled() if self.members else ()
        return [*members, *(self._sources if include_sources else ())]


class DerivedFuture[R](GraphFuture[R]):
    def __init__(self, node: Node, declared_type: Any, label: str) -> None:
        self._node = node
        self._label = label if len(label) <= _MAX_LABEL_LENGTH else f"…{label[-_MAX_LABEL_LENGTH:]}"
        super().__init__(node, itemgetter(0), declared_type)

    def cancel(self) -> bool:
        self._node.cancel_sources()
        return super().cancel()

    def __repr__(self) -> str:
        status = "cancelled" if self.cancelled() else "done" if self.done() else "pending"
        return f"<GraphFuture {self._label} {status}>"


class _Waiter:
    """Submits `resume` to the pool once, when all of `futures` are done or, with `fail_fast`, one has failed.

    A future references its callbacks for ever, so this drops `resume` after use.
    """

    def __init__(
        self, futures: Collection[Future[Any]], resume: Callable[[BaseException | None], None], *, fail_fast: bool
    ) -> None:
        self._resume: Callable[[BaseException | None], None] | None = resume
        self._fail_fast = fail_fast
        self._lock = threading.Lock()
        self._pending_count = len(futures) + 1
        for future in futures:
            # This retrieves the failure, which the node passes on.
            future.add_done_callback(lambda future: self._count_down(get_failure(future)))
        self._count_down(None)

    def cancel(self) -> None:
        self._resume = None

    def _count_down(self, failure: BaseException | None) -> None:
        failure = failure if self._fail_fast else None
        with self._lock:
            self._pending_count -= 1
            if self._pending_count and failure is None:
                return
            resume, self._resume = self._resume, None
        if resume:
            _node_pool.submit(partial(resume, failure))


def list_operations(futures: Iterable[Future[Any]]) -> list[Operation]:
    return [future._operation for future in futures if isinstance(future, GraphFuture)]


def get_origin(futures: Iterable[Future[Any]]) -> Origin:
    return Origin.merge(
        operation.origin if isinstance(operation, Node) else operation.get_call_ids()[0]
        for operation in list_operations(futures)
    )


def get_label(future: GraphFuture[Any]) -> str:
    """Return a short name of `future` that contains no input, and so no secret."""
    return f"{future.record.task}(…)" if isinstance(future, TaskFuture) else str(vars(future)["_label"])


def _mark_cancelled(
    stack: list[Operation | Future[Any]], *, include_sources: bool
) -> tuple[list[Operation], list[Future[Any]]]:
    """Request the cancellation of the items of `stack` and of their dependencies. Return those that were pending."""
    operations: list[Operation] = []
    futures: list[Future[Any]] = []
    while stack:
        item = stack.pop()
        if isinstance(item, Future):
            stack += list_operations([item])
            if not isinstance(item, DerivedFuture):
                futures.append(item)
        elif not (item.done.is_set or item.cancellation.is_requested):
            item.cancellation.is_requested = True
            operations.append(item)
            if isinstance(item, Node):
                stack += item._list_dependencies(include_sources=include_sources)
    return operations, futures
