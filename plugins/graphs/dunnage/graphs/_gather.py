"""`gather`."""

import inspect
from collections.abc import Iterable, Mapping
from concurrent.futures import CancelledError, Future
from types import GenericAlias
from typing import Any, overload

from dunnage._execution.futures import GraphFuture
from dunnage._execution.logs import logger
from dunnage.errors import DunnageError, ResultUnavailable
from dunnage.graphs._arguments import get_failure, map_leaves, replace_futures
from dunnage.graphs._exit import list_causes
from dunnage.graphs._nodes import DerivedFuture, Node, get_origin
from dunnage.types._leaves import find_futures


@overload
def gather[K, T](futures: Mapping[K, Future[T]], *, skip_failed: bool = False) -> GraphFuture[dict[K, T]]: ...  # type: ignore[overload-overlap]
@overload
def gather[K](futures: Mapping[K, Any], *, skip_failed: bool = False) -> GraphFuture[dict[K, Any]]: ...  # type: ignore[overload-overlap]
@overload
def gather[T](futures: Iterable[Future[T]], *, skip_failed: bool = False) -> GraphFuture[list[T]]: ...
@overload
def gather(futures: Iterable[Any], *, skip_failed: bool = False) -> GraphFuture[list[Any]]: ...
def gather(futures: Iterable[Any], *, skip_failed: bool = False) -> Future[Any]:
    """Return a future of the list of the results of `futures`, or of a dict if it is a mapping, in the same order.

    An item may also be a plain value, or contain futures as an argument of `submit` may. The first failure is the
    error of the returned future. With `skip_failed`, an item that failed or was cancelled is logged and left out
    instead, unless that applies to every item.
    """
    if isinstance(futures, str | bytes):
        raise TypeError(f"gather takes a list or a dict of futures, got {futures!r}")
    is_mapping = isinstance(futures, Mapping)
    pairs = futures.items() if isinstance(futures, Mapping) else enumerate(futures)
    items = {key: map_leaves(item, _reject_awaitable) for key, item in pairs}
    sources = find_futures(items)
    item_type = _get_common_type(items.values())
    declared_type = GenericAlias(dict, (Any, item_type)) if is_mapping else GenericAlias(list, item_type)
    node = Node(sources)
    future = DerivedFuture[Any](node, declared_type, f"gather({len(items):,} items)")

    def set_result() -> None:
        failures = _find_failures(items) if skip_failed else {}
        _log_skipped(failures)
        if failures and len(failures) == len(items):
            errors = [error for error in failures.values() if not isinstance(error, CancelledError)]
            node.finish(errors[0] if errors else CancelledError())
            return
        successes = {key: item for key, item in items.items() if key not in failures}
        node.origin = get_origin(find_futures(successes))
        node.set_result(replace_futures(successes if is_mapping else list(successes.values())))

    node.wait_for(sources, set_result, fail_fast=not skip_failed)
    return future


def _reject_awaitable(value: Any) -> Any:
    if not isinstance(value, Future) and inspect.isawaitable(value):
        raise TypeError(f"gather takes the futures of `submit`, got {value!r}. Use asyncio.gather for `task.aio`.")
    return value


def _get_common_type(items: Iterable[Any]) -> Any:
    """Return the declared type of `items` if they are futures that all have the same one, or else Any."""
    types = [getattr(item, "_declared_type", Any) if isinstance(item, Future) else Any for item in items]
    return types[0] if types and types.count(types[0]) == len(types) else Any


def _find_failures(items: Mapping[Any, Any]) -> dict[Any, BaseException]:
    """Return the first error of each item that contains a failed future."""
    failures: dict[Any, BaseException] = {}
    for key, item in items.items():
        for future in find_futures(item):
            if isinstance(failure := get_failure(future), ResultUnavailable):
                raise failure  # It has not failed, so it cannot be skipped.
            if failure is not None:
                failures.setdefault(key, failure)
    return failures


def _log_skipped(failures: Mapping[Any, BaseException]) -> None:
    for key, failure in failures.items():
        [cause] = list_causes([failure])
        record = cause.record if isinstance(cause, DunnageError) else None
        summary = f"{record.label} failed: {cause}" if record else repr(cause)
        reason = "it was cancelled" if isinstance(cause, CancelledError) else summary.partition("\n")[0]
        logger.warning("gather skipped item %r: %s", key, reason)
