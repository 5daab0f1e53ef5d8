"""Write to the database in batches on a background thread, so that calls do not block on it."""

import threading
import time
from collections.abc import Callable

from dunnage_history.pruning import prune_history
from dunnage_history.settings import RetentionLimits, read_limits, warn_once
from dunnage_history.store import DOCUMENT_RENEWAL_SECONDS, CallColumns, History
lazy from dunnage.backends import start_thread

_BATCH_DELAY_SECONDS = 0.05
# While many calls are made, fewer transactions save CPU time, and more calls finish before their first write.
_BUSY_DELAY_SECONDS = 0.25
_MIN_BUSY_BATCH_SIZE = 10

type RowBuilder = Callable[[dict[str, str]], CallColumns]
"""Returns a call's row, and adds the documents that the row refers to, by id, to its argument."""


class BatchWriter:
    """Saves the latest state of each changed call. Its thread exits when no rows are pending."""

    _limits: RetentionLimits

    def __init__(self, history: History) -> None:
        self._history = history
        self._lock = threading.Lock()
        self._pending_rows: dict[str, RowBuilder] = {}
        self._batch_saved = threading.Event()
        """Set when the rows that are currently pending have been saved."""
        self._flush_requested = threading.Event()
        self._is_running = False
        self._has_timed_out = False
        self._saved_documents: dict[str, str] = {}
        self._documents_saved_at = 0.0

    @property
    def has_pending_rows(self) -> bool:
        """Whether the next call joins a batch that has already begun."""
        return bool(self._pending_rows)

    def enqueue_call(self, call_id: str, build_row: RowBuilder) -> None:
        """Add a call to the next batch. `build_row` runs when the batch is saved, so a short call is written once."""
        with self._lock:
            if not self._pending_rows:
                self._limits = read_limits()
            self._pending_rows[call_id] = build_row
            if self._is_running:
                return
            self._is_running = True
        try:
            start_thread("history", self._save_batches)
        except RuntimeError:  # No thread can start, as during interpreter shutdown.
            self._save_batches(delay_seconds=0)

    def flush(self, timeout_seconds: float) -> None:
        """Wait until all pending rows are saved. After a timeout, return immediately until the current batch ends."""
        with self._lock:
            if not self._is_running or self._has_timed_out:
                return
            batch_saved = self._batch_saved
        self._flush_requested.set()
        if not batch_saved.wait(timeout_seconds):
            self._has_timed_out = True

    def close(self, timeout_seconds: float) -> None:
        """Flush, even if a previous flush timed out. Warn if this one times out."""
        self._has_timed_out = False
        self.flush(timeout_seconds)
        if self._has_timed_out:
            warn_once(f"The last calls were not recorded, because {self._history.database.path} is busy.")

    def _save_batches(self, delay_seconds: float = _BATCH_DELAY_SECONDS) -> None:
        while True:
            self._flush_requested.wait(delay_seconds)
            self._flush_requested.clear()
            with self._lock:
                batch, batch_saved = self._pending_rows, self._batch_saved
                self._pending_rows, self._batch_saved = {}, threading.Event()
                self._is_running = bool(batch)
            # Do not recreate a home directory that has been deleted, such as a temporary one.
            if batch and self._history.log_directory.is_dir():
                self._save_batch(batch)
            self._has_timed_out = False
            batch_saved.set()
            if not batch:
                return
            if delay_seconds:
                delay_seconds = _BUSY_DELAY_SECONDS if len(batch) >= _MIN_BUSY_BATCH_SIZE else _BATCH_DELAY_SECONDS
            del batch  # It references the calls' inputs.

    def _save_documents(self, documents: dict[str, str]) -> None:
        """Save `documents`, unless that was done recently. Most batches then take only one transaction."""
        is_recent = time.monotonic() - self._documents_saved_at < DOCUMENT_RENEWAL_SECONDS
        if not (is_recent and documents.items() <= self._saved_documents.items()):
            self._history.save_documents(documents)
            self._saved_documents, self._documents_saved_at = documents, time.monotonic()

    def _save_batch(self, batch: dict[str, RowBuilder]) -> None:
        try:
            documents: dict[str, str] = {}
            rows = [build_row(documents) for build_row in batch.values()]
            self._save_documents(documents)
            self._history.save_calls(rows)
            prune_history(self._history, self._limits)
        except Exception as error:
            warn_once(f"Calls are not being recorded: {error}")
