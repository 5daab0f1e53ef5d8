"""Track which processes of a home are publishing, and clean up after those that were killed.

A process holds a lock on its ID until it shuts down. Unlike a PID, that works across machines and PID namespaces.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dunnage.errors import StorageError
from dunnage.runtime import add_shutdown_callback
from dunnage.storage import get_home, remove_path
from dunnage_publish.index import get_lock_path, lock_index, open_index
from dunnage_state import Database, try_lock

STAGING_PREFIX = ".dunnage-draft-"


class _Registration(NamedTuple):
    process_id: str
    database: Database
    unlock: Callable[[], None]


_registrations: dict[Path, _Registration] = {}  # by home
_registration_lock = threading.Lock()


def register_process() -> str:
    """Return the ID of this process in the current home. The first call cleans up after dead processes."""
    with _registration_lock:
        if (home := get_home()) not in _registrations:
            _remove_dead_processes()
            while not (unlock := try_lock(get_lock_path(), process_id := os.urandom(8).hex())):
                pass  # The ID has the lock offset of another key.
            _registrations[home] = _Registration(process_id, open_index(), unlock)
            open_index().query("INSERT INTO processes VALUES (?)", process_id)
        return _registrations[home].process_id


def is_process_alive(process_id: str) -> bool:
    """Precondition: the caller is inside `lock_index`, since one probe would mistake another for the process."""
    if unlock := try_lock(get_lock_path(), process_id):
        unlock()
    return unlock is None


def make_staging_path(directory: str) -> str:
    """Return an unused path in `directory`. It is removed after a kill if this process has a claim in `directory`."""
    return f"{directory}/{STAGING_PREFIX}{register_process()}-{os.urandom(6).hex()}"


def _remove_dead_processes() -> None:
    index = open_index()
    with lock_index():
        dead_ids = [row[0] for row in index.query("SELECT process FROM processes") if not is_process_alive(row[0])]
    for process_id in dead_ids:
        for (row,) in index.query("SELECT DISTINCT directory FROM claims WHERE process = ?", process_id):
            directory = os.fsdecode(row)
            with suppress(OSError):  # It was deleted, or is a URI.
                for name in os.listdir(f"{directory}/"):
                    if name.startswith(f"{STAGING_PREFIX}{process_id}-"):
                        remove_path(f"{directory}/{name}")
        _delete_process(index, process_id)


def _delete_process(index: Database, process_id: str) -> None:
    index.query("DELETE FROM claims WHERE process = ?", process_id)
    index.query("DELETE FROM processes WHERE process = ?", process_id)


def _unregister_process() -> None:
    with _registration_lock:
        while _registrations:
            process_id, index, unlock = _registrations.popitem()[1]
            with suppress(StorageError):  # The next process deletes the rows.
                if index.path.exists():  # A query would create a temporary home again.
                    _delete_process(index, process_id)
            unlock()


def _reset_after_fork() -> None:
    global _registration_lock
    _registration_lock = threading.Lock()
    _registrations.clear()


add_shutdown_callback(_unregister_process)
os.register_at_fork(after_in_child=_reset_after_fork)
