"""Collect the operations that are created inside a `TaskGroup` or a `then` function."""

import threading
from dataclasses import dataclass
from typing import Self

from dunnage._execution.call import Call
from dunnage._execution.events import OneShotEvent
from dunnage._execution.operations import Operation, current_scope, unretrieved_failures
from dunnage.errors import ResultUnavailable
from dunnage.graphs._origins import Origin


class Members:
    """The unfinished operations of one group or function.

    Attributes:
        is_cancelled: Whether each new member is cancelled.
    """

    def __init__(self) -> None:
        self.is_cancelled = False
        self._lock = threading.Lock()
        self._unfinished: dict[Operation, None] = {}

    def add_operation(self, operation: Operation) -> None:
        with self._lock:
            self._unfinished[operation] = None
            if self.is_cancelled:
                operation.cancellation.is_requested = True
        # The inner callback runs after those of its futures, which may submit more calls.
        operation.done.add_callback(lambda: operation.done.add_callback(lambda: self._remove_operation(operation)))

    def mark_cancelled(self) -> list[Operation]:
        """Set `is_cancelled`, and return the existing members, which the caller must cancel."""
        with self._lock:
            self.is_cancelled = True
            return list(self._unfinished)

    def _remove_operation(self, operation: Operation) -> None:
        with self._lock:
            del self._unfinished[operation]


class GroupMembers(Members):
    """The members of a `TaskGroup`.

    Attributes:
        drained: Is set when the group is closed and its last member has ended.
        unavailable: The error of the first member that has no result under `dunnage plan`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.drained = OneShotEvent()
        self.unavailable: ResultUnavailable | None = None
        self._is_closed = False
        self._failed: list[Operation] = []

    def add_operation(self, operation: Operation) -> None:
        if not self.drained.is_set:  # A copy of the context, as in an asyncio task, may outlive the block.
            super().add_operation(operation)

    def close(self) -> None:
        self._is_closed = True
        self._check_drained()

    def retrieve_failures(self) -> list[BaseException]:
        """Return the errors of the members that nothing has retrieved, oldest first."""
        errors = [unretrieved_failures.pop(operation, None) for operation in self._failed]
        self._failed.clear()
        return [error for error in errors if error is not None]

    def _remove_operation(self, operation: Operation) -> None:
        if isinstance(operation.outcome, ResultUnavailable):
            self.unavailable = self.unavailable or operation.outcome
        if operation in unretrieved_failures:
            self._failed.append(operation)
        super()._remove_operation(operation)
        self._check_drained()

    def _check_drained(self) -> None:
        if self._is_closed and not self._unfinished:
            self.drained.set()


class FunctionMembers(Members):
    """The members of a `then` function.

    Attributes:
        position: The queue position that its calls inherit.
        origin: The parents of its calls.
        call_ids: The ids of all its calls, including finished ones.
    """

    def __init__(self, position: int, origin: Origin) -> None:
        super().__init__()
        self.position = position
        self.origin = origin
        self.call_ids: list[str] = []

    def add_operation(self, operation: Operation) -> None:
        operation.position = self.position
        if isinstance(operation, Call):
            operation.record.parent_groups = (self.origin.call_ids,)
            self.call_ids.append(operation.record.id)
        super().add_operation(operation)


@dataclass(frozen=True)
class Scope:
    """The value of `current_scope`: every enclosing group, and the innermost `then` function."""

    groups: tuple[GroupMembers, ...] = ()
    function: FunctionMembers | None = None

    @classmethod
    def get_current(cls) -> Self:
        scope = current_scope.get()
        return scope if isinstance(scope, cls) else cls()

    def __call__(self, operation: Operation) -> None:
        for members in self.groups:
            members.add_operation(operation)
        if self.function:
            self.function.add_operation(operation)
