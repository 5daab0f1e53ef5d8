"""Run one request on a backend, within its timeouts, and check its outcome."""

import os
import signal
import sys
import time
from collections.abc import Iterable
from functools import partial
from typing import ClassVar, NamedTuple

from dunnage._definition.policies import Duration, to_seconds
from dunnage._definition.streams import Stream
from dunnage._execution.backend import Handle
from dunnage._execution.events import Steps, worker_pool
from dunnage._execution.record import CallRecord
from dunnage._execution.request import Outcome, Request
from dunnage._staging.outputs.file_system import ContainerFileSystem
from dunnage._staging.outputs.reader import ERROR_FILE, read_error_file
from dunnage._system.threads import ThreadPool
from dunnage._system.timers import Timer
from dunnage.errors import ContainerFailed, DunnageError, OutputError, TaskTimeout
lazy from dunnage._execution.logs import Logs

# It is bounded, since one status query may wake thousands of calls.
_start_pool = ThreadPool("starter", 32)


class Deadline(NamedTuple):
    """The monotonic time at which a timeout expires, and its description for error messages."""

    due: float
    description: str

    @classmethod
    def after(cls, timeout: Duration | None, name: str) -> Deadline | None:
        """Return the deadline of a timeout that starts now, or None if there is no timeout."""
        return cls(time.monotonic() + seconds, f"{name} of {seconds:g} s") if (seconds := to_seconds(timeout)) else None

    @property
    def remaining(self) -> float:
        return self.due - time.monotonic()


def get_earliest(*deadlines: Deadline | None) -> Deadline | None:
    return min(filter(None, deadlines), default=None)


class Cancelled(BaseException):
    """Unwinds a cancelled call."""


class Cancellation:
    """Carries a cancellation request from any thread to a call, and to the `handle` of its running attempt.

    Attributes:
        cancels_job: Whether a detached job is cancelled too. It is not if the only cause is the end of the process.
    """

    is_process_ending: ClassVar[bool] = False
    is_requested = cancels_job = False
    handle: Handle | None = None

    def request(self) -> None:
        self.cancels_job |= not (self.is_process_ending or isinstance(sys.exception(), SystemExit))
        self.is_requested = True
        if handle := self.handle:
            handle.stop()

    def check(self) -> None:
        if self.is_requested:
            raise Cancelled


def detach_jobs() -> None:
    """Declare that the process is ending. Calls that are cancelled afterwards leave their detached jobs running."""
    Cancellation.is_process_ending = True


class Attempt:
    """One run of a container, and the `Monitor` that its handle reports to.

    Args:
        start_by: When the command must have started.
        end_by: When the whole call must have ended.
    """

    def __init__(
        self,
        request: Request,
        handle: Handle,
        logs: Logs,
        record: CallRecord,
        cancellation: Cancellation,
        start_by: Deadline | None,
        end_by: Deadline | None,
    ) -> None:
        self.has_exited = False
        self._record = record
        self._cancellation = cancellation
        self._request = request
        self._handle = handle
        self._logs = logs
        self._start_by = start_by
        self._end_by = end_by
        self._timer: Timer | None = None
        self._expired_deadline: Deadline | None = None
        self._pending_reason = ""
        self._log_tail = ""

    def run(self) -> Steps[Outcome]:
        """Return the outcome once the command has exited by itself."""
        try:
            self._set_deadline(get_earliest(self._start_by, self._end_by))
            event = None
            for event in self._handle.start(self):
                yield event, _start_pool
            if event:  # `run` may block, which a thread of the bounded pool must not.
                yield event, worker_pool
            outcome = self._handle.run(self)
        except DunnageError as error:
            if not self._expired_deadline:  # otherwise it failed only because a timeout stopped it
                error.logs = error.logs or self._logs.finish()
                raise
        finally:
            self._set_deadline(None)
            self._log_tail = self._logs.finish()
        if self._expired_deadline:
            timeout = make_timeout_error(self._request.task, self._expired_deadline, self._pending_reason)
            timeout.logs = self._log_tail
            raise timeout
        self.has_exited = True
        return outcome

    def check_outcome(self, outcome: Outcome, file_system: ContainerFileSystem) -> None:
        """Raise if the container failed: by its exit status, for lack of memory, or by writing an error file."""
        task, code, oom_killed = self._request.task, outcome.exit_code, outcome.oom_killed
        if self._request.check_script:
            self._request.check_script(outcome, file_system, self._log_tail)
        error_text = read_error_file(file_system)
        if code or oom_killed or error_text is not None:
            message = f"task {task!r} {self._describe_failure(outcome)}{f': {error_text}' if error_text else ''}"
            raise ContainerFailed(message, code or 137 * oom_killed, self._log_tail, oom_killed)
        if self._logs.captured and not outcome.logs_are_complete:
            raise OutputError(f"task {task!r}: the connection that carried its Stdout or Stderr was cut")
        # Tools often ignore a failed write, and a truncated output may still parse.
        disk = os.statvfs(file_system.root)
        if outcome.disk_was_full or (disk.f_blocks and not disk.f_bavail):
            raise OutputError(
                f"task {task!r}: no space was left on the disk of {file_system.root}, of a writable mount or of the "
                "container's own files, so outputs may be truncated. Apptainer may have only 64 MB outside /tmp."
            )

    @property
    def is_detaching(self) -> bool:
        return self._cancellation.is_requested and not self._cancellation.cancels_job

    def assigned(self, job_id: str, node: str = "") -> None:
        self._record.job_id, self._record.node = job_id, node or None

    def log_message(self, message: str) -> None:
        self._logs.log_message(message)

    def waiting(self, reason: str) -> None:
        if reason != self._pending_reason:
            self._pending_reason = reason
            self._logs.log_message(f"{self._request.task} is waiting: {reason}")

    def add_secrets(self, secrets: Iterable[bytes]) -> None:
        self._logs.redactor.add(secrets)

    def started(self) -> None:
        self._pending_reason = ""
        self._set_deadline(
            get_earliest(Deadline.after(self._request.options.timeout.max_runtime, "time limit"), self._end_by)
        )

    def ended(self) -> None:
        self._set_deadline(self._end_by)

    def log(self, stream: Stream, chunk: bytes) -> None:
        self._logs.write(stream, chunk)

    def _describe_failure(self, outcome: Outcome) -> str:
        code = outcome.exit_code
        if outcome.oom_killed:
            limit = self._request.options.resources.memory
            ending = f"was killed, with status {code}" if code else "one of its processes was killed"
            return f"ran out of memory{f' (memory={limit!r})' if limit else ''} and {ending}"
        meanings = {126: " (not executable)", 127: " (command not found)"}
        meanings |= {128 + number: f" ({number.name})" for number in signal.Signals}
        return f"exited with status {code}{meanings.get(code, '')}" if code else f"wrote {ERROR_FILE}"

    def _set_deadline(self, deadline: Deadline | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = Timer(deadline.remaining, partial(self._expire, deadline)) if deadline else None

    def _expire(self, deadline: Deadline) -> None:
        self._expired_deadline = deadline
        self._handle.stop()


def make_timeout_error(task: str, deadline: Deadline, pending_reason: str = "") -> TaskTimeout:
    cause = pending_reason and f", before it could start: {pending_reason}"
    return TaskTimeout(f"task {task!r} was stopped at its {deadline.description}{cause}")
