"""The scheduler of one backend: it starts calls as their processors, memory and GPUs become available."""

import heapq
import math
import operator
import threading
from collections.abc import Hashable
from functools import cached_property, lru_cache
from typing import NamedTuple
lazy from fractions import Fraction

from dunnage._definition.limits import Limits
from dunnage._definition.options import Options
from dunnage._definition.resources import Resources
from dunnage._execution.backend import Backend
from dunnage._execution.events import OneShotEvent
from dunnage._execution.request import Capacity

type _Amount = float | Fraction  # An alias is evaluated lazily, and so defers the import.


class ResourceVector(NamedTuple):
    """An amount of each resource. The values are integers, fractions or infinity, so sums are exact."""

    millicpu: float = 0
    memory: float = 0
    gpus: float = 0
    calls: float = 0
    unsized_calls: _Amount = 0
    """Calls that neither a CPU request nor their map's `concurrency` limits."""

    def add(self, other: ResourceVector) -> ResourceVector:
        return ResourceVector(*map(operator.add, self, other, strict=True))

    def subtract(self, other: ResourceVector) -> ResourceVector:
        return ResourceVector(*map(operator.sub, self, other, strict=True))


class ResourceRequest(NamedTuple):
    """The resources that a call needs, and the total capacity that applies to it."""

    amount: ResourceVector
    capacity: ResourceVector

    @property
    def max_concurrency(self) -> int:
        """How many such calls can run at once. It is 0 if one exceeds the capacity."""
        pairs = zip(*self, strict=True)
        return int(min(capacity // amount for amount, capacity in pairs if amount and capacity < math.inf))

    @property
    def queue_key(self) -> Hashable:
        """Equal for requests for the same kinds of resource under one capacity. A blocked one blocks all later ones."""
        return self.capacity, *map(bool, self.amount)

    def describe_excess(self) -> str:
        """Name the resource in which it exceeds the capacity."""
        amount, capacity = self
        if amount.millicpu > capacity.millicpu:
            return f"requests {amount.millicpu / 1000:g} CPUs, and there are {capacity.millicpu / 1000:g}"
        if amount.memory > capacity.memory:
            return (
                f"requests {amount.memory / 2**20:,.0f} MiB of memory, and there are {capacity.memory / 2**20:,.0f} MiB"
            )
        return f"requests {amount.gpus} GPUs, and {capacity.gpus} are known"

    def fits(self, used: ResourceVector) -> bool:
        return all(
            not amount or taken + amount <= capacity for amount, capacity, taken in zip(*self, used, strict=True)
        )


_intern_request = lru_cache(maxsize=64)(ResourceRequest)  # The waiting calls of a task then share one.


class QueueEntry:
    """A call in the scheduler. `granted` is set when it may run, on the GPUs that `gpus` then lists."""

    def __init__(self, request: ResourceRequest, sort_key: tuple[int, int]) -> None:
        self.request = request
        self.sort_key = sort_key
        self.is_exclusive = not request.fits(ResourceVector())
        self.granted = OneShotEvent()
        self.gpus: tuple[int, ...] = ()
        self.is_released = False

    def __lt__(self, other: QueueEntry) -> bool:
        return self.sort_key < other.sort_key


class Scheduler:
    """Admits calls in submission order, and backfills later calls into the capacity that earlier ones cannot use."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._lock = threading.Lock()
        # Only the head of a heap can start, so the cost of admission does not grow with the length of the queue.
        self._waiting: dict[Hashable, list[QueueEntry]] = {}  # by `queue_key`
        self._running: set[QueueEntry] = set()
        self._used = ResourceVector()

    def make_request(
        self, resources: Resources, limits: Limits, *, has_concurrency_limit: bool, options: Options | None = None
    ) -> ResourceRequest:
        """`has_concurrency_limit` is true for an item of a map whose `concurrency` replaces the backend's."""
        amount, capacity = ResourceVector(), ResourceVector(calls=limits.calls or math.inf)
        gpus = resources.accelerator.quantity if resources.accelerator else 0
        if (resources.cpu or resources.memory or gpus) and (machine := self._capacity):
            amount = ResourceVector(math.ceil(1000 * (resources.cpu_request or 0)), resources.memory_request or 0, gpus)
            cpu, memory = limits.cpu or machine.cpu, limits.memory or machine.memory
            capacity = ResourceVector(math.ceil(1000 * cpu), memory, limits.gpu or machine.gpus, capacity.calls)
        is_unsized = not (amount.millicpu or has_concurrency_limit or limits.calls)
        calls_per_job = self._backend.count_calls_per_job(options) if options else 1
        unsized_calls = Fraction(is_unsized, calls_per_job) if calls_per_job > 1 else is_unsized
        capacity = capacity._replace(unsized_calls=self._backend.concurrency)
        return _intern_request(amount._replace(calls=1, unsized_calls=unsized_calls), capacity)

    def enqueue(self, request: ResourceRequest, position: int, sequence_number: int = 0) -> QueueEntry:
        """Calls that have inherited one `position` are ordered by `sequence_number`."""
        entry = QueueEntry(request, (position, sequence_number))
        with self._lock:
            heapq.heappush(self._waiting.setdefault(request.queue_key, []), entry)
        self._admit_entries()
        return entry

    def release(self, entry: QueueEntry) -> None:
        """Remove `entry`, whether it has run or is still waiting."""
        with self._lock:
            entry.is_released = True
            if entry in self._running:
                self._running.remove(entry)
                self._used = self._used.subtract(entry.request.amount)
        self._admit_entries()

    def describe_wait(self, entry: QueueEntry) -> str:
        """Return what `entry` requests and what is available, for the message of a timeout."""
        amount, capacity = entry.request
        free = capacity.subtract(self._used)
        units = [("cpu={:g}", 0, 1000), ("memory={:.0f}Mi", 1, 2**20), ("gpu={:g}", 2, 1)]
        requested, available = (
            ", ".join(text.format(max(vector[index], 0) / scale) for text, index, scale in units if amount[index])
            for vector in (amount, free)
        )
        details = f"; requested {requested}; available {available}" if requested else ""
        return f"it was queued, with the number of running calls at {self._used.calls}{details}"

    @cached_property
    def _capacity(self) -> Capacity | None:
        return self._backend.capacity()

    def _admit_entries(self) -> None:
        admitted = []
        with self._lock:
            while entry := self._find_admissible_entry():
                heapq.heappop(self._waiting[entry.request.queue_key])
                entry.gpus = self._select_gpus(int(entry.request.amount.gpus))
                self._running.add(entry)
                self._used = self._used.add(entry.request.amount)
                admitted.append(entry)
        for entry in admitted:
            entry.granted.set()

    def _find_admissible_entry(self) -> QueueEntry | None:
        heads = self._list_heads()
        if not heads or (len(self._running) == 1 and next(iter(self._running)).is_exclusive):
            return None
        used = self._used
        for entry in heads:
            if entry.is_exclusive:
                return None if self._running else entry
            if entry.request.fits(used):
                return entry
            # Reserve the blocked entry's resources, so that smaller requests cannot starve it.
            used = used.add(entry.request.amount)
        return None

    def _list_heads(self) -> list[QueueEntry]:
        """Return the oldest waiting entry of each heap, oldest first."""
        for queue_key, heap in list(self._waiting.items()):
            while heap and heap[0].is_released:
                heapq.heappop(heap)
            if not heap:
                del self._waiting[queue_key]
        return sorted(heap[0] for heap in self._waiting.values())

    def _select_gpus(self, count: int) -> tuple[int, ...]:
        """Return `count` free GPU indexes. If too few are known, return none, and the backend selects or rejects."""
        if not count or not self._capacity:
            return ()
        free = sorted(set(range(self._capacity.gpus)).difference(*(entry.gpus for entry in self._running)))
        return tuple(free[:count]) if len(free) >= count else ()
