"""Group calls into batches. A batch is one entry in the backend's scheduler, so it takes the resources of one call."""

import contextvars
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from dunnage._execution.events import OneShotEvent, worker_pool
from dunnage._execution.scheduler import QueueEntry, ResourceRequest, Scheduler
from dunnage._execution.shutdown import unfinished_calls
from dunnage._system.timers import Timer

_MAX_WAIT_FACTOR = 25  # A batch that keeps growing waits at most this many times `linger_seconds`.


class _Batch[T]:
    """It collects calls until the scheduler grants its resources. It runs when each has submitted an item or left."""

    def __init__(self, first_entry: QueueEntry) -> None:
        self.request, self.sort_key = first_entry.request, first_entry.sort_key
        self.creation_time = self.last_join_time = time.monotonic()
        self.pending_entries: dict[QueueEntry, None] = {}  # an ordered set
        self.items: list[tuple[tuple[int, int], T]] = []  # with their sort keys
        self.grant: QueueEntry | None = None
        self.is_ready = False


class Batcher[T]:
    """Forms batches of calls that can share a container, and calls `run_batch` with the items of each in a thread.

    Args:
        scheduler: The backend's scheduler.
        run_batch: Runs the items, which are in the order of their calls. Like `Handle.start`, it yields each event that
            it waits for. The batch's resources are released when it ends.
        size: The maximum number of calls in a batch.
        linger_seconds: A smaller batch is ready once no call has joined it for this long.
        concurrency: The maximum number of batches that run at once.
        starts_only_call: Whether the process's only unfinished call starts without waiting for others.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        run_batch: Callable[[list[T]], Iterator[OneShotEvent]],
        size: int,
        linger_seconds: float,
        *,
        concurrency: int | None = None,
        starts_only_call: bool = False,
    ) -> None:
        self._scheduler = scheduler
        self._run_batch = run_batch
        self._size = size
        self._linger_seconds = linger_seconds
        self._starts_only_call = starts_only_call
        self._lock = threading.Lock()
        self._open_batches: dict[ResourceRequest, _Batch[T]] = {}
        self._ready_batches: deque[_Batch[T]] = deque()
        self._free_slot_count = concurrency or math.inf

    def create_scheduler(self) -> BatchScheduler[T]:
        """Return the scheduler for the attempts of one call."""
        return BatchScheduler(self)

    def _add_entry(self, entry: QueueEntry, *, runs_alone: bool) -> _Batch[T]:
        runs_alone = runs_alone or (self._starts_only_call and len(unfinished_calls) == 1)
        with self._lock:
            open_batch = None if runs_alone else self._open_batches.pop(entry.request, None)
            batch = open_batch or _Batch(entry)
            batch.pending_entries[entry] = None
            batch.last_join_time = time.monotonic()
            if not (is_full := runs_alone or len(batch.pending_entries) >= self._size):
                self._open_batches[entry.request] = batch
        if is_full:
            self._mark_ready(batch)
        elif open_batch is None:
            Timer(self._linger_seconds, partial(self._check_linger, batch))
        return batch

    def _check_linger(self, batch: _Batch[T]) -> None:
        linger_seconds = self._linger_seconds
        due_time = min(batch.last_join_time + linger_seconds, batch.creation_time + _MAX_WAIT_FACTOR * linger_seconds)
        if not batch.is_ready and (remaining_seconds := due_time - time.monotonic()) > 0:
            Timer(remaining_seconds, partial(self._check_linger, batch))
        else:
            self._mark_ready(batch)

    def _mark_ready(self, batch: _Batch[T]) -> None:
        with self._lock:
            if batch.is_ready:
                return
            batch.is_ready = True
            self._ready_batches.append(batch)
        self._request_grants()

    def _request_grants(self) -> None:
        while True:
            with self._lock:
                if not (self._ready_batches and self._free_slot_count):
                    return
                if not (batch := self._ready_batches.popleft()).pending_entries:
                    continue
                self._free_slot_count -= 1
            grant = self._scheduler.enqueue(batch.request, *batch.sort_key)
            with self._lock:
                is_abandoned = not batch.pending_entries
                batch.grant = None if is_abandoned else grant
            if is_abandoned:
                self._release_grant(grant)
            else:
                grant.granted.add_callback(partial(self._grant_entries, batch, grant))

    def _grant_entries(self, batch: _Batch[T], grant: QueueEntry) -> None:
        with self._lock:
            self._close_batch(batch)
            entries = list(batch.pending_entries)
        for entry in entries:
            entry.gpus = grant.gpus
            entry.granted.set()

    def _settle_entry(self, batch: _Batch[T], entry: QueueEntry, item: T | None) -> None:
        """Replace `entry` by its `item`, or remove it if that is None. The last entry starts or abandons the batch."""
        with self._lock:
            if entry not in batch.pending_entries:
                return
            del batch.pending_entries[entry]
            if item is not None:
                batch.items.append((entry.sort_key, item))
            if batch.pending_entries:
                return
            self._close_batch(batch)
            grant = batch.grant
        if grant and batch.items:
            _resume_steps(self._run_and_release(batch, grant), contextvars.copy_context())
        elif grant:
            self._release_grant(grant)

    def _close_batch(self, batch: _Batch[T]) -> None:
        if self._open_batches.get(batch.request) is batch:
            del self._open_batches[batch.request]

    def _run_and_release(self, batch: _Batch[T], grant: QueueEntry) -> Iterator[OneShotEvent]:
        items, batch.items = [item for _, item in sorted(batch.items, key=lambda pair: pair[0])], []
        try:
            yield from self._run_batch(items)
        finally:
            self._release_grant(grant)

    def _release_grant(self, grant: QueueEntry) -> None:
        self._scheduler.release(grant)
        with self._lock:
            self._free_slot_count += 1
        self._request_grants()


def _resume_steps(steps: Iterator[OneShotEvent], context: contextvars.Context) -> None:
    """Run `steps` on a pool's thread, which they do not occupy while they wait for an event."""

    def advance() -> None:
        if event := context.run(next, steps, None):
            event.add_callback(partial(_resume_steps, steps, context))

    worker_pool.submit(advance)


class BatchScheduler[T](Scheduler):
    """The scheduler of one call, which admits it together with the other calls of its batch.

    A retry runs alone, since another item may have caused the failure, and since its resources may differ.
    """

    def __init__(self, batcher: Batcher[T]) -> None:
        self._batcher = batcher
        self._has_submitted = False

    def submit_item(self, item: T) -> None:
        """Add the admitted call's `item` to its batch, which runs once it has the items of all its calls."""
        self._has_submitted = True
        self._batcher._settle_entry(self._batch, self._entry, item)

    def make_request(self, *args: Any, **kwargs: Any) -> ResourceRequest:
        """Return the request of the call's batch."""
        return self._batcher._scheduler.make_request(*args, **kwargs)

    def enqueue(self, request: ResourceRequest, position: int, sequence_number: int = 0) -> QueueEntry:
        """Add the call to a batch."""
        self._entry = QueueEntry(request, (position, sequence_number))
        self._batch: _Batch[T] = self._batcher._add_entry(self._entry, runs_alone=self._has_submitted)
        return self._entry

    def release(self, entry: QueueEntry) -> None:
        """Remove the call from its batch, unless it has submitted its item."""
        self._batcher._settle_entry(self._batch, entry, None)

    def describe_wait(self, entry: QueueEntry) -> str:
        """Return what the call's batch waits for."""
        return self._batcher._scheduler.describe_wait(entry)
