"""A SQLite database that threads, processes, forked children and machines can share."""

import errno
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakSet
lazy import sqlite3

from dunnage.errors import StorageError
from dunnage.storage import get_home
from dunnage_state.journal import has_marker, select_journal_mode
from dunnage_state.locks import hold_lock

_BUSY_TIMEOUT_SECONDS = 60
_RETRY_INTERVAL_SECONDS = 0.02
_MARKER_POLL_SECONDS = 0.5


class CorruptDatabaseError(StorageError):
    """SQLite reports that the file is malformed, or is not a database."""


class Database:
    """A SQLite file with a format version. It is opened on first use, and reopened after a fork or a deletion.

    Args:
        path: The database file. A missing parent directory is created with mode 0700.
        migrations: One SQL script per format version: the first creates format 1, the second upgrades it to format 2,
            and so on. Pending scripts run when the file is opened, and a file with a newer format is rejected.

    Every failure raises StorageError, and a damaged file raises its subclass CorruptDatabaseError.
    """

    def __init__(self, path: Path, migrations: Sequence[str]) -> None:
        self.path = path
        self._migrations = migrations
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._uses_wal = False
        with _registry_lock:
            _databases.add(self)

    def query(self, statement: str, *parameters: object) -> list[Any]:
        """Execute `statement` and return its rows."""
        return self._run_operation(lambda connection: connection.execute(statement, parameters).fetchall())

    def write_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """Execute `statement` once for each sequence of parameters in `rows`, in a single transaction."""

        def write_rows(connection: sqlite3.Connection) -> None:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                connection.executemany(statement, rows)

        self._run_operation(write_rows)

    def close(self) -> None:
        """Close the connection. The next statement reopens it."""
        with self._lock:
            connection, self._connection, self._uses_wal = self._connection, None, False
            if connection:
                connection.close()

    def set_aside(self) -> None:
        """After a CorruptDatabaseError, rename the file to `NAME.corrupt`. The next statement creates an empty one.

        This does nothing if another process has already replaced the file.
        """
        with self._lock:
            self.close()
            try:
                with self._hold_setup_lock():
                    if self._inode and self._inode == _get_inode(self.path):
                        for suffix in ("-wal", "-shm", "-journal"):
                            Path(f"{self.path}{suffix}").unlink(missing_ok=True)
                        os.replace(self.path, f"{self.path}.corrupt")
            except OSError as error:
                raise _convert_error(error, self.path) from error

    def _run_operation[T](self, operation: Callable[[sqlite3.Connection], T]) -> T:
        with self._lock:
            try:
                if self._connection is None or self._inode != _get_inode(self.path):
                    self.close()
                    self._connection = self._open_connection()
                return operation(self._connection)
            except StorageError:
                raise
            except (sqlite3.Error, OSError) as error:
                raise _convert_error(error, self.path) from error

    def _open_connection(self) -> sqlite3.Connection:
        for directory in (self.path.parent.parent, self.path.parent):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        deadline = time.monotonic() + _BUSY_TIMEOUT_SECONDS
        while True:
            try:
                with self._hold_setup_lock():
                    return self._try_connection()
            except sqlite3.Error as error:
                if _get_result_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            time.sleep(_RETRY_INTERVAL_SECONDS)

    def _hold_setup_lock(self) -> AbstractContextManager[None]:
        """Serialize changes of the journal mode, the format version and the file itself."""
        return hold_lock(self.path.with_name("setup.lock"))

    def _try_connection(self) -> sqlite3.Connection:
        """Connect with no busy timeout until the journal mode is set, since waiting would block other connections."""
        connection = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
        self._inode = _get_inode(self.path)
        try:
            self._uses_wal = select_journal_mode(connection, self.path)
            connection.execute(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_SECONDS * 1000:.0f}")
            self._migrate_schema(connection)
        except BaseException:
            connection.close()
            raise
        if self._uses_wal:
            _marker_watcher.start()
        return connection

    def _migrate_schema(self, connection: sqlite3.Connection) -> None:
        [(version,)] = connection.execute("PRAGMA user_version")
        if version > len(self._migrations):
            raise StorageError(f"{self.path} has format {version}, from a newer Dunnage. Upgrade this installation.")
        for next_version, script in enumerate(self._migrations[version:], version + 1):
            connection.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {next_version}; COMMIT")

    def _close_wal_if_marked(self) -> None:
        # The thread that holds the lock may be waiting for a process that waits for another of these databases.
        if self._uses_wal and has_marker(self.path) and self._lock.acquire(timeout=_MARKER_POLL_SECONDS):
            try:
                with suppress(sqlite3.Error):
                    self.close()
            finally:
                self._lock.release()


class _MarkerWatcher:
    """A thread that closes the WAL connections of this process, even idle ones, when another machine needs the file."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._stop_event = threading.Event()

    def start(self) -> None:
        with self._lock, suppress(RuntimeError):  # No thread can start during interpreter shutdown.
            if self._thread is None:
                self._stop_event = threading.Event()
                thread = threading.Thread(target=self._poll, args=[self._stop_event], name="dunnage-wal", daemon=True)
                thread.start()
                self._thread = thread

    def stop(self) -> None:
        with self._lock:
            thread, self._thread = self._thread, None
            self._stop_event.set()
        if thread:
            thread.join()

    def _poll(self, stop_event: threading.Event) -> None:
        while not stop_event.wait(_MARKER_POLL_SECONDS):
            with _registry_lock:
                databases = list(_databases)
            while databases:
                databases.pop()._close_wal_if_marked()


def open_home_database(name: str, migrations: tuple[str, ...]) -> Database:
    """Return the shared `Database` for the relative path `name` in the current home directory."""
    return _get_shared_database(get_home(), name, migrations)


@lru_cache(maxsize=16)
def _get_shared_database(directory: Path, name: str, migrations: tuple[str, ...]) -> Database:
    return Database(directory / name, migrations)


def _convert_error(error: Exception, path: Path) -> StorageError:
    message, result_code = f"cannot use the database {path}: {error}.", _get_result_code(error)
    if result_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return CorruptDatabaseError(f"{message} To reset it, delete the file.")
    if result_code == sqlite3.SQLITE_BUSY:
        message += (
            f" Another process has held its lock for {_BUSY_TIMEOUT_SECONDS} s. Resume or end that process. It may be"
            " suspended, or be an older Dunnage that keeps the file in WAL mode on the file server."
        )
    # Lustre returns these errors when it is mounted without the `flock` option.
    if isinstance(error, OSError) and error.errno in (errno.ENOSYS, errno.ENOLCK):
        message += " It must be on a file system that supports locks."
    return StorageError(message)


def _get_result_code(error: Exception) -> int:
    """Return SQLite's primary result code, or 0 for another kind of error."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _get_inode(path: Path) -> int:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return 0


_databases: WeakSet[Database] = WeakSet()
_registry_lock = threading.Lock()
_locked_for_fork: list[Database] = []
_marker_watcher = _MarkerWatcher()


def _close_before_fork() -> None:
    """Close all connections. In a child, an inherited one assumes that it holds the parent's locks and loses writes."""
    _marker_watcher.stop()  # Python warns about a fork of a process that has threads.
    _registry_lock.acquire()
    _locked_for_fork.extend(_databases)
    for database in _locked_for_fork:
        database._lock.acquire()
        database.close()


def _release_after_fork() -> None:
    while _locked_for_fork:
        _locked_for_fork.pop()._lock.release()
    _registry_lock.release()


os.register_at_fork(before=_close_before_fork, after_in_parent=_release_after_fork, after_in_child=_release_after_fork)
os.register_at_fork(after_in_child=_marker_watcher.reset)
