"""`TaskGroup`."""

from dataclasses import replace
from typing import Self
lazy import asyncio

from dunnage._execution.operations import Operation, current_scope
from dunnage._execution.shutdown import cancel_calls, wait_for_cleanup
from dunnage.errors import ResultUnavailable
from dunnage.graphs._exit import list_causes, log_failures
from dunnage.graphs._scopes import GroupMembers, Scope


class TaskGroup:
    """A `with` or `async with` block that waits at its end for the calls and `then` functions created inside it.

    It then raises the first failure that nothing has retrieved, and logs the others. An exception in the block, or
    while it waits, cancels the calls. The block covers only the current thread or asyncio task.
    """

    def __init__(self) -> None:
        self._members = GroupMembers()
        self._outer_scope: Scope | None = None

    def __enter__(self) -> Self:
        if self._outer_scope:
            raise RuntimeError("this TaskGroup has already been entered. Create a new one for each block.")
        self._outer_scope = scope = Scope.get_current()
        current_scope.set(replace(scope, groups=(*scope.groups, self._members)))
        return self

    def __exit__(self, exception_type: object, exception: BaseException | None, traceback: object) -> None:
        current_scope.set(self._outer_scope)
        if isinstance(exception, ResultUnavailable):  # The other members still belong in the plan.
            return
        if exception is not None:
            self._clean_up(self._cancel_members())
            return
        try:
            self._members.close()
            self._members.drained.wait()
        except BaseException:
            self._clean_up(self._cancel_members())
            raise
        self._raise_first_failure()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, exception_type: object, exception: BaseException | None, traceback: object) -> None:
        current_scope.set(self._outer_scope)
        if isinstance(exception, ResultUnavailable):  # The other members still belong in the plan.
            return
        if exception is not None:
            await asyncio.to_thread(self._clean_up, self._cancel_members())
            return
        try:
            self._members.close()
            await self._members.drained.wait_async()
        except asyncio.CancelledError:
            await asyncio.to_thread(self._clean_up, self._cancel_members())
            raise
        self._raise_first_failure()

    def _cancel_members(self) -> list[Operation]:
        operations = self._members.mark_cancelled()
        cancel_calls(operations)
        self._members.close()
        return operations

    def _clean_up(self, cancelled: list[Operation]) -> None:
        wait_for_cleanup(cancelled)
        log_failures(list_causes(self._members.retrieve_failures()))

    def _raise_first_failure(self) -> None:
        if failures := self._members.retrieve_failures():
            log_failures(list_causes(failures)[1:])
            raise failures[0]
        if self._members.unavailable:  # The code after the block may read what the calls publish.
            raise self._members.unavailable
