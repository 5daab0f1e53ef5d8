"""Read the files that a job writes in its workspace, over a file system that may propagate them with a delay.

NFS revalidates a file or a directory when it is opened, and may otherwise serve it from a cache that is a minute old.
It also caches failed lookups. So the files are created before the job is submitted, and reopened for each poll.
"""

import errno
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dunnage.backends import Monitor, Stream

_LOG_FILE_NAMES = {Stream.STDOUT: "stdout", Stream.STDERR: "stderr"}
_CHUNK_BYTES = 1024 * 1024
NO_JOB = "none"  # The claim of a driver, which prevents every job from running the command.


class ScriptState(NamedTuple):
    """The state of a call's script, parsed from its `events` file.

    Attributes:
        was_allocated: Whether a job that has several calls has started, so that this one is waiting for its turn.
        job_id: The job that has claimed the workspace, or "".
        node: That job's node.
        has_started: Whether it has started the container.
        has_input_mismatch: Whether an input file is missing on the node, or differs from the caller's.
        was_stopped: Whether the script was terminated, and then killed the container.
        exit_code: The command's exit status, or None until it has exited.
        is_confirmed: Whether a job that has several calls went on running after this one had ended.
        listing_bytes: The size of the `listing` file that the script wrote after the command exited.
        peak_memory: The highest sample in bytes, or None if the job has no memory cgroup or was too short.
        cpu_seconds: The call's CPU time, or None if the job has no cgroup that counts it.
        oom_kill_count: The number of its processes that were killed for lack of memory, or None if that is unknown.
        disk_was_full: Whether the node found the disk of the workspace full.
    """

    was_allocated: bool
    job_id: str
    node: str
    has_started: bool
    has_input_mismatch: bool
    was_stopped: bool
    exit_code: int | None
    is_confirmed: bool
    listing_bytes: int
    peak_memory: int | None
    cpu_seconds: float | None
    oom_kill_count: int | None
    disk_was_full: bool

    @property
    def has_finished(self) -> bool:
        """Whether the script has written its final event."""
        return self.has_input_mismatch or self.was_stopped or self.exit_code is not None

    @property
    def has_exited(self) -> bool:
        """Whether the command has exited, and the script was not terminated."""
        return self.exit_code is not None and not self.was_stopped


class JobFiles:
    """The caller's access to the files that it shares with a call's script."""

    def __init__(self, workspace_root: str) -> None:
        self._root = Path(workspace_root)
        self._log_offsets = dict.fromkeys(_LOG_FILE_NAMES, 0)
        self._unverified_entries: list[bytes] | None = None

    def create_empty_files(self) -> None:
        """Create every file that is appended to later."""
        for name in ("events", "listing", "control", *_LOG_FILE_NAMES.values()):
            (self._root / name).touch(exist_ok=False)

    def read_script_state(self) -> ScriptState:
        """Parse the complete lines that the script has written so far."""
        lines = (self._root / "events").read_text(errors="replace").partition("\0")[0].split("\n")[:-1]
        events = {name: values for name, *values in (line.split(" ") for line in lines)}

        def get_number(name: str, index: int = 0) -> int | None:
            return int(events[name][index]) if name in events else None

        job_id, node = events.get("claimed", ("", ""))
        cpu_microseconds = get_number("cpu")
        return ScriptState(
            was_allocated="allocated" in events,
            job_id=job_id,
            node=node,
            has_started="started" in events,
            has_input_mismatch="input_mismatch" in events,
            was_stopped="stopped" in events,
            exit_code=get_number("exited"),
            is_confirmed="confirmed" in events,
            listing_bytes=get_number("exited", 1) or 0,
            peak_memory=get_number("peak"),
            cpu_seconds=None if cpu_microseconds is None else cpu_microseconds / 1e6,
            oom_kill_count=get_number("oom_kills"),
            disk_was_full="disk_full" in events,
        )

    def claim_workspace(self) -> str:
        """Return the id of the job that has claimed the workspace, or else claim it and return `NO_JOB`.

        The file server decides between two claims, so the answer does not depend on any cache.
        """
        try:
            os.symlink(NO_JOB, self._root / "claim")
        except FileExistsError:
            return os.readlink(self._root / "claim")
        return NO_JOB

    def release_claim(self) -> None:
        """Undo a `claim_workspace` that returned `NO_JOB`, and forget the events of the jobs that have ended."""
        (self._root / "events").write_bytes(b"")
        (self._root / "claim").unlink(missing_ok=True)

    def request_cancellation(self) -> str:
        """Tell the script to stop, and return the result of `claim_workspace`."""
        (self._root / "control").write_text("cancel\n")
        return self.claim_workspace()

    def is_cancellation_requested(self) -> bool:
        """Return whether any process has called `request_cancellation`."""
        return bool((self._root / "control").read_bytes())

    def renew_lease(self) -> None:
        """Show the script that the job has a driver."""
        os.utime(self._root / "control")

    def get_last_event_time(self) -> float:
        """Return when the script wrote its last event, in seconds since the epoch."""
        return (self._root / "events").stat().st_mtime

    def forward_logs(self, monitor: Monitor, *, logs_are_complete: bool = False) -> bool:
        """Send the next chunk of each log to `monitor`, and return whether there was one.

        While a file is being written, NFS may return zeros for a range that has not propagated yet. So reading stops
        at the first NUL byte unless `logs_are_complete`.
        """
        previous_offsets = dict(self._log_offsets)
        for stream, name in _LOG_FILE_NAMES.items():
            with (self._root / name).open("rb", buffering=0) as file:
                chunk = os.pread(file.fileno(), _CHUNK_BYTES, self._log_offsets[stream])
            if chunk := chunk if logs_are_complete else chunk.partition(b"\0")[0]:
                self._log_offsets[stream] += len(chunk)
                monitor.log(stream, chunk)
        return self._log_offsets != previous_offsets

    def find_incomplete_file(self, script_state: ScriptState) -> str | None:
        """Return the first file in the node's listing that is missing or has a different size on this host."""
        if self._unverified_entries is None:
            listing = (self._root / "listing").read_bytes()
            if len(listing) < script_state.listing_bytes:
                return "listing"
            self._unverified_entries = listing.split(b"\0")[-2::-1]  # A directory is verified before its contents.
        while self._unverified_entries:
            file_type, size, name = os.fsdecode(self._unverified_entries[-1]).split(" ", 2)
            if not _has_propagated(self._root / name, file_type, int(size)):
                return name
            self._unverified_entries.pop()
        return None


def _has_propagated(path: Path, file_type: str, expected_size: int) -> bool:
    try:
        if file_type in ("f", "d"):
            _revalidate_nfs_cache(path)
        return path.lstat().st_size == expected_size or file_type != "f"
    except OSError as error:
        with suppress(OSError):
            _revalidate_nfs_cache(path.parent)
        return error.errno not in (errno.ENOENT, errno.ESTALE)  # Reading the outputs reports any other error.


def _revalidate_nfs_cache(path: Path) -> None:
    os.close(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK))
