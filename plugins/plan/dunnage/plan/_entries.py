"""What the plan records about each call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from dunnage._execution.record import CallRecord
from dunnage.storage import LazyContent

type Status = Literal["cached", "run", "pending", "invalid"]


@dataclass(eq=False, slots=True)
class PlanEntry:
    """One call. Its status is provisional until `reconcile_entries` has compared it with the other calls.

    Attributes:
        key: Its cache key, if it has one and its inputs exist.
        signature: With no key, a digest of its task and of the arguments that are known.
        locations: The paths and URIs that it is known to publish to, if it does not run or hit.
        is_regeneration: Whether the cache made it, to restore the content of an earlier hit.
        has_result: Whether the script received its outputs.
        has_absent_content: Whether it is a hit whose entry lacks the content of an output.
        lazy_outputs: Its lazy files, if `has_absent_content`.
        list_inputs: If it is pending, returns its lazy inputs, and the ids of the calls whose outputs it may also take.
    """

    record: CallRecord
    status: Status = "pending"
    reason: str = ""
    key: str | None = None
    signature: str = ""
    locations: Sequence[str] = ()
    is_regeneration: bool = False
    has_result: bool = False
    has_absent_content: bool = False
    lazy_outputs: Sequence[LazyContent] = ()
    list_inputs: Callable[[], tuple[list[LazyContent], list[str]]] | None = None


@dataclass
class PlanReport:
    """The result of planning a script.

    Attributes:
        notes: Where the script or a `then` function stopped, so that later calls are unknown.
        error: The description of the script's failure, if it failed.
    """

    entries: list[PlanEntry]
    notes: list[str] = field(default_factory=list)
    error: str = ""
