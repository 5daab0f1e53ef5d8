"""Snapshot the arguments of a background call, and replace the futures among them by their results."""

import copy
import os
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any

from dunnage._execution.events import OneShotEvent
from dunnage._execution.record import CallRecord
from dunnage.errors import DependencyFailed, DunnageError, InputError
from dunnage.types._leaves import IMMUTABLE_TYPES, find_futures, get_fields


class Arguments:
    """A copy of a call's inputs, so that the caller may modify the originals.

    Attributes:
        ready: Is set when every future among them has succeeded, or one has failed.
        inputs: The copies by name, which still contain the futures.
        pending_names: The names of the inputs that contain a future, as an ordered set.
    """

    def __init__(self, record: CallRecord, inputs: Mapping[str, Any]) -> None:
        self.ready = OneShotEvent()
        self._record = record
        self._inherited_parents = record.parent_groups
        self._futures: dict[Future[Any], str] = {}
        self.pending_names: dict[str, None] = {}
        self.inputs = {name: self._copy_input(name, value) for name, value in inputs.items()}
        self._unfinished = set(self._futures)
        self._update_parents()
        for future in self._futures:
            future.add_done_callback(self._on_done)
        if not self._futures:
            self.ready.set()

    def get_values(self) -> dict[str, Any]:
        """Return the inputs, with each future replaced by its result. It can be called once."""
        self._update_parents()  # A future of `then` has learnt which calls its function made.
        for future, name in self._futures.items():
            if future.done() and (failure := get_failure(future)):
                raise self._make_dependency_error(name, failure)
        values = self.inputs | {name: replace_futures(self.inputs[name]) for name in self.pending_names}
        self.inputs, self._futures = {}, {}  # Each future refers to this object, and must not pin the others' files.
        return values

    def _update_parents(self) -> None:
        operations = filter(None, (getattr(future, "_operation", None) for future in self._futures))
        self._record.parent_groups = (*self._inherited_parents, *(operation.get_call_ids() for operation in operations))

    def _copy_input(self, name: str, input_value: Any) -> Any:
        def copy_leaf(value: Any) -> Any:
            if isinstance(value, Future):
                self._futures.setdefault(value, name)
                self.pending_names[name] = None
                return value
            with suppress(TypeError, copy.Error):  # An object with a lock or an open file cannot be copied.
                return copy.copy(value) if isinstance(value, os.PathLike) else copy.deepcopy(value)
            return value

        try:
            return map_leaves(input_value, copy_leaf)
        except RecursionError:
            limit = sys.getrecursionlimit()
            raise InputError(
                f"input {name!r} exceeds the recursion limit ({limit}) or contains a reference cycle"
            ) from None

    def _on_done(self, future: Future[Any]) -> None:
        self._unfinished.discard(future)
        if get_failure(future) or not self._unfinished:  # This retrieves the failure, which the call passes on.
            self.ready.set()

    def _make_dependency_error(self, name: str, failure: BaseException) -> DependencyFailed:
        # Each call in a chain refers directly to the first failure, however long the chain is.
        cause = failure.__cause__ or failure if isinstance(failure, DependencyFailed) else failure
        record = cause.record if isinstance(cause, DunnageError) else None
        reason = str(cause) if isinstance(cause, DunnageError) else repr(cause)
        ending = "was cancelled" if isinstance(cause, CancelledError) else f"failed: {reason}".partition("\n")[0]
        source = record.label if record else "a future"
        error = DependencyFailed(
            f"task {self._record.task!r} did not run, because its input {name!r} needs {source}, which {ending}"
        )
        error.__cause__ = cause
        return error


def map_leaves(value: Any, convert_leaf: Callable[[Any], Any]) -> Any:
    """Copy the lists, dicts, tuples and records with futures in `value`. Pass other objects to `convert_leaf`."""
    cls = type(value)
    if cls in IMMUTABLE_TYPES:
        return value
    if cls is frozendict:
        return frozendict(map_leaves(dict(value), convert_leaf))
    if isinstance(value, dict):
        rebuilt = copy.copy(value)
        if not IMMUTABLE_TYPES.issuperset(map(type, value.values())):
            rebuilt.update({key: map_leaves(item, convert_leaf) for key, item in value.items()})
        return rebuilt
    if cls in (list, tuple) or (isinstance(value, tuple) and hasattr(cls, "_make")):
        items = (
            value
            if IMMUTABLE_TYPES.issuperset(map(type, value))
            else [map_leaves(item, convert_leaf) for item in value]
        )
        return getattr(cls, "_make", cls)(items)
    if (fields := get_fields(value)) and find_futures(fields):
        rebuilt = copy.copy(value)
        for name, item in fields.items():
            if (converted := map_leaves(item, convert_leaf)) is not item:
                object.__setattr__(rebuilt, name, converted)  # The class may be frozen.
        return rebuilt
    return convert_leaf(value)


def replace_futures(value: Any) -> Any:
    return map_leaves(value, lambda leaf: leaf.result() if isinstance(leaf, Future) else leaf)


def get_failure(future: Future[Any]) -> BaseException | None:
    return CancelledError() if future.cancelled() else future.exception()
