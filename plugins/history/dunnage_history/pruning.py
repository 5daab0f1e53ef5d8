"""Enforce the history's maximum age and size."""

import os
import time
from contextlib import suppress
from pathlib import Path

from dunnage.backends import is_owner_dead
from dunnage.storage import remove_path
from dunnage_history.settings import RetentionLimits
from dunnage_history.store import DOCUMENT_RENEWAL_SECONDS, UNFINISHED_STATUSES, History

_BATCH_SIZE = 2000
_SWEEP_INTERVAL_SECONDS = 86400


def prune_history(history: History, limits: RetentionLimits) -> None:
    """Delete the oldest records until `history` is within `limits`.

    A failed call's partial outputs may have taken hours to compute, so only the age limit deletes them.
    """
    cutoff_time = time.time() - limits.max_age_seconds
    [(total_bytes, oldest_time)] = history.database.query("SELECT size, (SELECT min(updated_at) FROM calls) FROM total")
    is_oversized = total_bytes > limits.max_bytes
    if is_oversized or (oldest_time is not None and oldest_time < cutoff_time):
        # Prune to 90% of the limit, so that the next calls do not have to prune again.
        _delete_oldest_calls(history, cutoff_time, total_bytes - 0.9 * limits.max_bytes if is_oversized else 0)
    _sweep_expired_files(history, cutoff_time)


def _delete_oldest_calls(history: History, cutoff_time: float, excess_bytes: float) -> None:
    """Delete the calls before `cutoff_time`, and at least `excess_bytes`. Other processes can write between batches."""
    cursor, has_more = (0.0, 0), True
    while has_more:
        rows = history.database.query(
            "SELECT updated_at, rowid, id, status, owner, size, leftovers FROM calls "
            "WHERE (updated_at, rowid) > (?, ?) ORDER BY updated_at, rowid LIMIT ?",
            *cursor,
            _BATCH_SIZE,
        )
        ids_to_delete, has_more = [], len(rows) == _BATCH_SIZE
        for updated_at, row_id, call_id, status, owner, size, partial_outputs_path in rows:
            cursor, is_expired = (updated_at, row_id), updated_at < cutoff_time
            if not is_expired and excess_bytes <= 0:
                has_more = False
                break
            # An unfinished call is deleted once it expires, because a process's death on another host is undetectable.
            if status in UNFINISHED_STATUSES and not is_owner_dead(owner):
                if not is_expired:
                    continue
            else:
                remove_path(str(history.get_log_path(call_id)))
            if is_expired and partial_outputs_path and Path(partial_outputs_path).parent == history.home / "leftovers":
                remove_path(partial_outputs_path)
            ids_to_delete.append((call_id,))
            excess_bytes -= size
        history.database.write_many("DELETE FROM calls WHERE id = ?", ids_to_delete)
    history.database.query(
        "DELETE FROM documents WHERE updated_at < coalesce((SELECT min(updated_at) FROM calls) - ?, ?)",
        DOCUMENT_RENEWAL_SECONDS,
        time.time(),
    )


def _sweep_expired_files(history: History, cutoff_time: float) -> None:
    """Once a day, delete the expired logs and partial outputs that have no record, as after pruning by size."""
    timestamp_path = history.log_directory.with_name("swept")
    with suppress(FileNotFoundError):
        if timestamp_path.stat().st_mtime > time.time() - _SWEEP_INTERVAL_SECONDS:
            return
    timestamp_path.touch()
    for directory in (history.log_directory, history.home / "leftovers"):
        with suppress(FileNotFoundError), os.scandir(directory) as entries:
            for entry in entries:
                if entry.stat(follow_symlinks=False).st_ctime < cutoff_time:
                    remove_path(entry.path)
