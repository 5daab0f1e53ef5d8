"""`future.then`."""

import contextvars
import inspect
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from dunnage._definition.limits import active_limits
from dunnage._execution.definition import active_substitutes
from dunnage._execution.futures import GraphFuture
from dunnage._execution.operations import current_scope
from dunnage.errors import ResultUnavailable
from dunnage.graphs._arguments import replace_futures
from dunnage.graphs._nodes import DerivedFuture, Node, get_label, get_origin, list_operations
from dunnage.graphs._origins import Origin
from dunnage.graphs._scopes import FunctionMembers, Scope
from dunnage.types._leaves import find_futures

_ASYNC_MESSAGE = "the function of `then` cannot be async. Return `task.submit(...)` instead of awaiting a call."


def chain_function(source: GraphFuture[Any], function: Callable[[Any], Any]) -> GraphFuture[Any]:
    if not callable(function):
        raise TypeError(f"`then` takes a function of the future's result, got {function!r}")
    if inspect.iscoroutinefunction(function):
        raise TypeError(_ASYNC_MESSAGE)
    context = _capture_context()
    node = Node([source])
    future = DerivedFuture[Any](node, Any, f"{get_label(source)}.then(…)")
    node.done.add_callback(lambda: _report_if_skipped(node, function))
    node.wait_for([source], lambda: context.run(_run_function, node, source, function))
    return future


def _report_if_skipped(node: Node, function: Callable[[Any], Any]) -> None:
    if node.members is None and isinstance(node.outcome, ResultUnavailable):
        node.outcome.report_skipped(function, node.get_call_ids())


def _capture_context() -> contextvars.Context:
    """Copy the context, with the `limits` and `fake` blocks that are active, since they may end before it is used."""
    context = contextvars.copy_context()
    context.run(active_limits.set, active_limits.get().copy())
    context.run(active_substitutes.set, active_substitutes.get().copy())
    return context


def _run_function(node: Node, source: GraphFuture[Any], function: Callable[[Any], Any]) -> None:
    node.origin = get_origin([source])
    node.members = members = FunctionMembers(source._operation.position, node.origin)
    if node.cancellation.is_requested:  # A concurrent `cancel` may have found no `members`.
        node.cancel()
        return
    current_scope.set(replace(Scope.get_current(), function=members))
    value = function(source.result())
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError(_ASYNC_MESSAGE)
    futures = find_futures(value)
    if inspect.isgenerator(value) or (isinstance(value, set | frozenset) and find_futures(list(value))):
        raise TypeError(f"the function of `then` returned a {type(value).__name__}. Return a list instead.")

    def set_result() -> None:
        node.origin = _get_result_origin(members, futures)
        node.set_result(replace_futures(value) if futures else value)

    if futures:
        node.origin = _get_result_origin(members, futures)  # A call that is skipped lists these as its parents.
        node.wait_for(futures, set_result)
    else:
        set_result()


def _get_result_origin(members: FunctionMembers, futures: list[Future[Any]]) -> Origin:
    """Return the nearest calls that the result of a function depends on, given the `futures` that it returned."""
    own_call_ids = set(members.call_ids)
    # What the function has created descends from its source, which therefore need not be listed.
    if own_call_ids and any(
        operation.parent_function is members
        if isinstance(operation, Node)
        else operation.get_call_ids()[0] in own_call_ids
        for operation in list_operations(futures)
    ):
        return get_origin(futures)
    origin = Origin(members.call_ids) if members.call_ids else members.origin
    return Origin.merge([origin, get_origin(futures)]) if futures else origin
