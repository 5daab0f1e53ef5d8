"""Detect that a disk was full while a command ran. Tools often ignore a failed write, and then exit with status 0.

One thread samples each disk for all running commands. Its interval is the time in which a fast writer could use up the
free space, so it samples often only when little is left. No statistic shows a user's quota, so a test write does.
"""

import errno
import os
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from dunnage._definition.options import Options
from dunnage._system.threads import start_thread
from dunnage.backends._workspace import Workspace

_MAX_WRITE_BYTES_PER_SECOND = 5e9
_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 0.002, 1.0
# XFS and Btrfs reject writes while they still report some free space.
_MAX_MARGIN_BYTES = 1024 * 1024
_MAX_MARGIN_FRACTION = 0.01
_TEST_WRITE = bytes(16 * 1024)


@dataclass
class _DiskState:
    monitor_count: int = 0
    full_sample_count: int = 0
    takes_test_writes: bool = False  # Only the work directory is Dunnage's own.


_lock = threading.Lock()
_states_by_directory: dict[str, _DiskState] = {}


class DiskMonitor:
    """A context manager around a command's run. Afterwards, pass `was_full` as the `Outcome`'s `disk_was_full`.

    It samples the disks of `workspace` and of its `other_directories`.

    Attributes:
        was_full: Whether any sample found a disk full.
        has_outputs: Set it to False inside the block if the command wrote no output file, to skip the last sample.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.was_full = False
        self.has_outputs = True
        self._directory = os.path.dirname(workspace.root)
        self._directories = [self._directory, *workspace.other_directories]
        self._initial_counts: list[tuple[str, _DiskState, int]] = []
        self._descriptors: list[int] = []

    def __enter__(self) -> Self:
        for directory in self._directories:
            self._start_sampling(directory)
        return self

    def add_open_directory(self, descriptor: int) -> None:
        """Also sample the file system of `descriptor`, which may be unmounted by the end of the block, and close it."""
        self._descriptors.append(descriptor)
        self._start_sampling(f"/proc/self/fd/{descriptor}")

    def __exit__(self, *exception_info: object) -> None:
        with _lock:
            for directory, state, initial_count in self._initial_counts:
                state.monitor_count -= 1
                self.was_full |= state.full_sample_count > initial_count
                if directory.startswith("/proc/self/fd/"):  # Its number will be reused.
                    del _states_by_directory[directory]
        for descriptor in self._descriptors:
            self.was_full |= _measure_disk(descriptor)[0]
            os.close(descriptor)
        self.was_full = self.was_full or (self.has_outputs and _is_write_rejected(self._directory))

    def _start_sampling(self, directory: str) -> None:
        with _lock:
            if (state := _states_by_directory.get(directory)) is None:
                start_thread("disk-monitor", _sample_disk, directory, state := _DiskState())
                _states_by_directory[directory] = state
            state.monitor_count += 1
            state.takes_test_writes |= directory == self._directory
            self._initial_counts.append((directory, state, state.full_sample_count))


def list_writable_mounts(options: Options) -> list[str]:
    """Return the source of each mount in `options` that the command can write to."""
    return [os.fspath(mount.source) for mount in options.mounts if not mount.read_only]


def _sample_disk(directory: str, state: _DiskState) -> None:
    """Count the samples in which the disk of `directory` is full, until no monitor is active."""
    next_write_time = time.monotonic() + _MAX_INTERVAL_SECONDS
    while True:
        with _lock:
            if not state.monitor_count:
                if _states_by_directory.get(directory) is state:
                    del _states_by_directory[directory]
                return
        if state.takes_test_writes and time.monotonic() >= next_write_time:
            state.full_sample_count += _is_write_rejected(directory)
            next_write_time = time.monotonic() + _MAX_INTERVAL_SECONDS
        is_full, interval_seconds = _measure_disk(directory)
        state.full_sample_count += is_full
        time.sleep(max(interval_seconds, _MIN_INTERVAL_SECONDS))


def _measure_disk(directory: str | int) -> tuple[bool, float]:
    """Return whether the disk of `directory` is full, and the seconds until its next sample."""
    with suppress(OSError):
        disk = os.statvfs(directory)
        if disk.f_blocks and not disk.f_flag & os.ST_RDONLY:  # Some virtual file systems report no size.
            free_bytes = disk.f_bavail * disk.f_frsize
            margin_bytes = min(disk.f_blocks * disk.f_frsize * _MAX_MARGIN_FRACTION, _MAX_MARGIN_BYTES)
            return free_bytes < margin_bytes, min(free_bytes / _MAX_WRITE_BYTES_PER_SECOND, _MAX_INTERVAL_SECONDS)
    return False, _MAX_INTERVAL_SECONDS


def _is_write_rejected(directory: str) -> bool:
    """Return whether a quota, or a lack of blocks or inodes, prevents a new file in `directory`."""
    try:
        with tempfile.TemporaryFile(dir=directory) as file:
            file.write(_TEST_WRITE)
    except OSError as error:  # NFS may report it only when the file is closed.
        return error.errno in (errno.EDQUOT, errno.ENOSPC)
    return False


def _reset_after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _states_by_directory.clear()


os.register_at_fork(after_in_child=_reset_after_fork)
