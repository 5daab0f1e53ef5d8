"""A worker: a container whose Python process serves call after call.

To its backend it is one long attempt, which a thread supervises. So every option, and the detection of a crash or an
OOM kill, work as for any other container. Requests, reports and logs pass through FIFOs in its workspace.
"""

import os
import select
import stat
import threading
from collections.abc import Callable, Hashable, Iterable
from contextlib import closing, suppress

from dunnage.backends import Handle, Outcome, Stream, Workspace, start_thread
from dunnage_python.container.protocol import (
    FIFO_NAMES,
    READY_LINE,
    REPORT_FIFO,
    REQUEST_FIFO,
    STDERR_FIFO,
    STDOUT_FIFO,
    get_frame_size,
)

_IDLE_TIMEOUT_SECONDS = 60.0
_REMOVAL_TIMEOUT_SECONDS = 30.0
_STARTUP_POLL_SECONDS = 0.1
_READ_BYTES = 64 * 1024
_MAX_BUFFERED_BYTES = 1024 * 1024

type LogCallback = Callable[[Stream, bytes], None]


class WorkerUnreachableError(Exception):
    """The container runs, but its FIFOs are not on this machine."""


class _ContainerMonitor:
    """Buffers what the container prints outside the FIFOs: before its process is ready, and when it crashes."""

    is_detaching = False

    def __init__(self) -> None:
        self.changed = threading.Event()
        self._output = dict.fromkeys(Stream, b"")
        self._lock = threading.Lock()

    def log(self, stream: Stream, chunk: bytes) -> None:
        with self._lock:
            before, line, after = (self._output[stream] + chunk).partition(READY_LINE)
            self._output[stream] = (before + after)[-_MAX_BUFFERED_BYTES:]
        if line:
            self.changed.set()

    def forward_output(self, on_log: LogCallback) -> None:
        with self._lock:
            output, self._output = self._output, dict.fromkeys(Stream, b"")
        for stream, content in output.items():
            on_log(stream, content)

    def started(self) -> None: ...
    def ended(self) -> None: ...
    def waiting(self, reason: str) -> None: ...
    def log_message(self, message: str) -> None: ...
    def assigned(self, job_id: str, node: str = "") -> None: ...
    def add_secrets(self, secrets: Iterable[bytes]) -> None: ...


class Worker:
    """Runs `handle` from its creation until `remove`. One thread uses it at a time, but any thread may call `stop`.

    Attributes:
        key: Equal for the calls that it can serve.
    """

    def __init__(self, key: Hashable, handle: Handle) -> None:
        self.key = key
        self._handle = handle
        handle.measures_usage = False  # The process reports that of each call.
        self._monitor = _ContainerMonitor()
        self._ending: Outcome | BaseException | None = None
        self._descriptor_lock = threading.Lock()
        self._descriptors: dict[str, int] = {}
        self._streams: dict[int, Stream] = {}
        self._poll = select.poll()
        self._thread = start_thread("python-worker", self._supervise)

    @property
    def workspace(self) -> Workspace:
        """The local directory that contains its `inputs` and `outputs`."""
        workspace = self._handle.workspace
        return workspace if isinstance(workspace, Workspace) else Workspace(workspace.root)

    def connect(self, on_log: LogCallback) -> bool:
        """Wait until the process accepts requests, and return False if the container ends first."""
        monitor, directory = self._monitor, self._handle.workspace.outputs
        try:
            # An ENTRYPOINT may redirect the line that announces the FIFOs.
            while not monitor.changed.wait(_STARTUP_POLL_SECONDS) and not _is_fifo(f"{directory}/{FIFO_NAMES[-1]}"):
                pass
            with self._descriptor_lock:
                if self._ending is not None:
                    return False
                if not all(_is_fifo(f"{directory}/{name}") for name in FIFO_NAMES):
                    raise WorkerUnreachableError
                for name in FIFO_NAMES:  # With both ends open, no open blocks and no write raises SIGPIPE.
                    self._descriptors[name] = os.open(f"{directory}/{name}", os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)
        finally:
            monitor.forward_output(on_log)
        self._streams = {self._descriptors[STDOUT_FIFO]: Stream.STDOUT, self._descriptors[STDERR_FIFO]: Stream.STDERR}
        # `poll` checks descriptors in this order, so with a report it also returns the output that preceded it.
        for descriptor in (self._descriptors[REPORT_FIFO], *self._streams):
            self._poll.register(descriptor, select.POLLIN)
        return True

    def exchange(self, request: bytes, on_log: LogCallback) -> bytes | None:
        """Send a request's frame, forward the output, and return the report's frame, or None if the container ends."""
        request_descriptor, report_descriptor = self._descriptors[REQUEST_FIFO], self._descriptors[REPORT_FIFO]
        if unsent := memoryview(request)[os.write(request_descriptor, request) :]:
            self._poll.register(request_descriptor, select.POLLOUT)
        report = bytearray()
        while len(report) < get_frame_size(report) and self._ending is None:
            for descriptor, _ in self._poll.poll():
                if descriptor == report_descriptor:
                    report += os.read(descriptor, _READ_BYTES)
                elif descriptor != request_descriptor:
                    self._drain_stream(descriptor, on_log)
                elif not (unsent := unsent[os.write(descriptor, unsent) :]):
                    self._poll.unregister(descriptor)
        if self._ending is None:
            return bytes(report)
        for descriptor in self._streams:
            self._drain_stream(descriptor, on_log)
        self._monitor.forward_output(on_log)
        return None

    def get_outcome(self) -> Outcome:
        """Return how the container ended, or raise the backend's error."""
        assert self._ending is not None
        if isinstance(self._ending, BaseException):
            raise self._ending
        return self._ending

    def is_usable(self) -> bool:
        """It also discards what a background thread has printed since the last call, which belongs to no call."""
        for descriptor, _ in self._poll.poll(0):
            if descriptor not in self._streams:
                return False
            self._drain_stream(descriptor, lambda stream, chunk: None)
        return self._ending is None

    def has_expired(self, idle_seconds: float) -> bool:
        return idle_seconds > _IDLE_TIMEOUT_SECONDS or self._ending is not None

    def stop(self) -> None:
        """Make `connect` and `exchange` return soon."""
        self._handle.stop()

    def remove(self) -> None:
        self.stop()
        self._thread.join(_REMOVAL_TIMEOUT_SECONDS)
        with self._descriptor_lock:
            while self._descriptors:
                os.close(self._descriptors.popitem()[1])

    def _supervise(self) -> None:
        with closing(self._handle) as handle:
            try:
                ending: Outcome | BaseException = handle.run(self._monitor)
            except BaseException as error:
                ending = error
            with self._descriptor_lock:
                self._ending = ending
                with suppress(KeyError, BlockingIOError):  # Nobody waits, or the FIFO is already readable.
                    os.write(self._descriptors[REPORT_FIFO], b"\0")
            self._monitor.changed.set()

    def _drain_stream(self, descriptor: int, on_log: LogCallback) -> None:
        with suppress(BlockingIOError):
            for _ in range(_MAX_BUFFERED_BYTES // _READ_BYTES):  # the maximum capacity of a pipe
                on_log(self._streams[descriptor], chunk := os.read(descriptor, _READ_BYTES))
                if len(chunk) < _READ_BYTES:
                    return


def _is_fifo(path: str) -> bool:
    try:
        return stat.S_ISFIFO(os.lstat(path).st_mode)
    except OSError:
        return False
