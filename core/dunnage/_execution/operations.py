"""What a call has in common with a node of `dunnage.graphs`, such as a pending `then`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextvars import ContextVar
from functools import cache
from typing import Any

from dunnage._execution.attempt import Cancellation
from dunnage._execution.events import OneShotEvent
from dunnage._system.home import temporary_root
from dunnage.plugins import Plugins


class Operation(ABC):
    """The work behind a future.

    Attributes:
        done: Is set when it has ended and cleaned up. `outcome` is then its result or its error.
        position: Its position in the scheduler's queue, which the calls of its `then` function inherit.
    """

    outcome: Any
    position: int

    def __init__(self) -> None:
        self.done = OneShotEvent()
        self.cancellation = Cancellation()
        self.temporary_root = temporary_root.get()

    @property
    def is_cancelled(self) -> bool:
        return isinstance(self.outcome, CancelledError) if self.done.is_set else self.cancellation.is_requested

    @abstractmethod
    def cancel(self) -> None:
        """Request cancellation, and return at once. `done` is set when it has cleaned up."""

    @abstractmethod
    def get_call_ids(self) -> tuple[str, ...]:
        """Return the ids of the calls that its result comes from."""


# It receives each new operation inside a `TaskGroup` or a `then` function.
current_scope: ContextVar[Callable[[Operation], None] | None] = ContextVar("current_scope", default=None)
unfinished_nodes: set[Operation] = set()
unretrieved_failures: dict[Operation, BaseException] = {}


@cache
def load_graphs() -> Any:
    """Return the module that implements maps, derived futures and the wait at exit."""
    return Plugins.default().load_default("dunnage_graphs", "aio, submit or map", "dunnage-graphs")
