"""Enforce the `max_output` of a sandbox."""

import os
import stat
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress

from dunnage._execution.request import Request
from dunnage._system.threads import start_thread
from dunnage.errors import BackendUnavailable, DunnageError, OutputError

_BYTES_PER_ENTRY = 4096
_MIN_ENTRY_LIMIT = 1000
_POLL_SECONDS = 0.05


class OutputLimit:
    """Counts the bytes that a command writes and prints, and raises OutputError above the sandbox's `max_output`.

    Create it after the inputs are staged and before the command starts. It does nothing for a request with no sandbox.

    Args:
        request: The attempt's request.
        get_sizes: Yields the current size of each entry in the input and output directories, as `get_directory_sizes`
            does.
    """

    def __init__(self, request: Request, get_sizes: Callable[[], Generator[int]]) -> None:
        self._task_name = request.task
        self._sandbox = request.options.sandbox
        self._get_sizes = get_sizes
        self._printed_bytes = 0
        self._limit_error: OutputError | None = None
        self._staged_sizes = list(get_sizes()) if self._sandbox else []

    def count_printed(self, chunk: bytes) -> None:
        """Count a `chunk` of stdout or stderr against the limit. Call it before forwarding the chunk."""
        self._printed_bytes += len(chunk)
        if self._sandbox and self._printed_bytes > self._sandbox.max_output_bytes:
            raise self._make_error("printed more than")

    @contextmanager
    def monitor_directories(self, stop: Callable[[], object]) -> Iterator[None]:
        """Measure the directories in a background thread. Above the limit, call `stop` and raise OutputError."""
        exit_event = threading.Event()
        if self._sandbox:
            start_thread("output-limit", self._poll_directories, stop, exit_event)
        try:
            yield
        except DunnageError:
            if not self._limit_error:
                raise
        finally:
            exit_event.set()
        if self._limit_error:
            raise self._limit_error

    def check(self) -> None:
        """Measure the directories, and raise OutputError above the limit. Call it after the command has exited."""
        if not self._sandbox:
            return
        max_bytes = self._sandbox.max_output_bytes
        max_entries = max(max_bytes // _BYTES_PER_ENTRY, _MIN_ENTRY_LIMIT)
        written_bytes = -sum(self._staged_sizes)
        try:
            with closing(self._get_sizes()) as sizes:
                for entry_count, size in enumerate(sizes, 1 - len(self._staged_sizes)):
                    written_bytes += size
                    if written_bytes > max_bytes:
                        raise self._make_error("wrote more than")
                    if entry_count > max_entries:
                        raise self._make_error(
                            f"created more than the {max_entries:,} files and directories allowed by"
                        )
        except OSError as error:
            raise self._make_error(f"created a directory that cannot be measured ({error.strerror}) against") from error

    def allows_partial_outputs(self) -> bool:
        """Return whether the partial outputs of a failed command are known to be within the limit."""
        with suppress(DunnageError):
            self.check()
            return self._limit_error is None
        return False

    def _poll_directories(self, stop: Callable[[], object], exit_event: threading.Event) -> None:
        delay_seconds = _POLL_SECONDS
        while not exit_event.wait(delay_seconds):
            start_time = time.monotonic()
            try:
                with suppress(BackendUnavailable):  # An engine may fail to read a file that is being written.
                    self.check()
            except OutputError as error:
                self._limit_error = error
                stop()
                return
            delay_seconds = max(_POLL_SECONDS, 3 * (time.monotonic() - start_time))

    def _make_error(self, violation: str) -> OutputError:
        assert self._sandbox
        return OutputError(
            f"task {self._task_name!r} {violation} its sandbox's max_output of {self._sandbox.max_output!r}"
        )


def get_directory_sizes(
    directories: Iterable[str], get_unreadable_sizes: Callable[[str], Iterable[int]] | None = None
) -> Generator[int]:
    """Yield the size of each entry below the local `directories`, which may be modified concurrently.

    A sparse file counts at its apparent size, and hard links to one file count once. `get_unreadable_sizes` is called
    with each directory that this user has no permission to read. Without it, such a directory raises PermissionError.
    """
    pending_directories = list(directories)
    linked_inodes = set()
    while pending_directories:
        directory = pending_directories.pop()
        try:
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(directory) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        if stat.S_ISDIR(status.st_mode):
                            pending_directories.append(entry.path)
                        is_counted = stat.S_ISREG(status.st_mode) and status.st_ino not in linked_inodes
                        yield _get_file_size(status) if is_counted else 0
                        if status.st_nlink > 1:
                            linked_inodes.add(status.st_ino)
        except PermissionError:
            if get_unreadable_sizes is None:
                raise
            yield from get_unreadable_sizes(directory)


def _get_file_size(status: os.stat_result) -> int:
    # A program can allocate blocks beyond the end of a file. A file system may preallocate too, up to the file's size,
    # so only half of the allocated bytes count.
    return max(status.st_size, status.st_blocks * 512 // 2 - _BYTES_PER_ENTRY)
