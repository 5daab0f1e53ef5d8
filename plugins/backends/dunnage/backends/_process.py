"""The base class of backends that run each attempt as a local process."""

import errno
import os
import resource
import selectors
import signal
import subprocess
import sys
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from dunnage._definition.streams import Stream
from dunnage._execution.backend import Backend, Handle, Monitor
from dunnage._execution.request import Capacity, Outcome, Request
from dunnage.backends._descendants import Descendants, kill_orphans, open_container_root
from dunnage.backends._disk import DiskMonitor, list_writable_mounts
from dunnage.backends._machine import get_local_capacity
from dunnage.backends._output_limit import OutputLimit, get_directory_sizes
from dunnage.backends._sampling import MemorySamples
from dunnage.backends._workspace import Workspace
from dunnage.errors import BackendUnavailable, ContainerFailed

# If this process is killed, the watchdog's stdin reaches EOF. The watchdog then kills the command's process group, and
# every other process in its session. It does the same on a signal, which a service manager or a batch system sends to
# all of a program's processes, and which the command may handle by exiting with status 0. So the watchdog exits with
# status 0 only if it reads a second line and has received no signal.
_WATCHDOG_SCRIPT = """trap 'signal=yes' HUP INT TERM; exec 2>/dev/null; read leader || exit
[ "$signal" ] || { read stop && { [ -z "$signal" ]; exit; }; }
trap '' HUP INT TERM; kill -s KILL -- -$leader
for file in /proc/[0-9]*/stat; do
    read -r line <$file && set -- ${line##*) } && [ "$4" = $leader ] && kill -s KILL ${line%% *}
done
exit 1"""
_WATCHDOG_TIMEOUT_SECONDS = 10
_RESOURCE_EXHAUSTION_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)
_READ_BYTES = 1024 * 1024  # One read drains a pipe of the maximum capacity.
_POLL_SECONDS = 0.05
_STARTUP_POLL_SECONDS, _STARTUP_SECONDS = 0.01, 10
_MIN_SAMPLE_INTERVAL_SECONDS = 0.1

type LogCallback = Callable[[Stream, bytes], None]


@dataclass(frozen=True)
class Command:
    """The process that a `ProcessBackend` starts for one attempt.

    Attributes:
        argv: The program and its arguments. They are not interpreted by a shell.
        env: The complete environment. Nothing is inherited from the caller.
        cwd: The working directory, by default the caller's.
        mark_prefix: For a runtime that clears the environment: the prefix of the variables that it forwards, with the
            prefix removed. The marker variable that identifies the command's processes is set with and without it.
        changes_root: Whether a descendant runs in its own writable root file system, whose free space is then sampled.
    """

    argv: Sequence[str]
    env: Mapping[str, str] = field(repr=False)
    cwd: str | None = None
    mark_prefix: str = ""
    changes_root: bool = False


class ProcessBackend(Backend):
    """A backend whose attempts are local processes, such as those of a container runtime that has no daemon.

    A subclass implements `resolve` and `command`. This class forwards the logs, measures usage and opens shells. It
    kills all of a command's processes when the command exits, when it is stopped, and when the caller dies. It enforces
    a sandbox's `max_output`; a subclass that lists the option `sandbox` must enforce the other restrictions.
    """

    @abstractmethod
    def command(self, request: Request, workspace: Workspace) -> Command:
        """Stage the inputs in a newly created `workspace`, as `plan_mounts` does, and return the process to start."""

    def prepare(self, request: Request) -> Handle:
        return ProcessHandle(request, self)

    def open_shell(self, request: Request) -> int:
        with closing(ProcessHandle(request, self)) as handle:
            return handle.run_attached()

    def capacity(self) -> Capacity | None:
        return get_local_capacity()

    def remove_orphans(self, is_orphan: Callable[[str], bool]) -> int:
        return kill_orphans(is_orphan)


class ProcessHandle(Handle):
    """One attempt on a `ProcessBackend`."""

    def __init__(self, request: Request, backend: ProcessBackend) -> None:
        self.workspace: Workspace = Workspace(request.scratch)
        self.workspace.other_directories = list_writable_mounts(request.options)
        self._request = request
        self._backend = backend
        self._descendants = Descendants()
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._output_limit: OutputLimit | None = None
        self._is_stopped = False
        self._has_killed_processes = False
        self._was_signalled = False
        self._max_rss_bytes = 0
        self._leader_cpu_seconds: float | None = None

    def run(self, monitor: Monitor) -> Outcome:
        def forward_log(stream: Stream, chunk: bytes) -> None:
            output_limit.count_printed(chunk)
            monitor.log(stream, chunk)

        command = self._prepare_command()
        directories = [self.workspace.inputs, self.workspace.outputs]
        output_limit = self._output_limit = OutputLimit(self._request, lambda: get_directory_sizes(directories))
        process = self._start_with_watchdog(command)
        monitor.started()
        samples = MemorySamples(_MIN_SAMPLE_INTERVAL_SECONDS)
        with output_limit.monitor_directories(self.stop), DiskMonitor(self.workspace) as disk_monitor:
            self._supervise_process(process, forward_log, samples, disk_monitor if command.changes_root else None)
        monitor.ended()
        output_limit.check()
        if self._was_signalled:
            message = f"task {self._request.task!r} did not finish: its processes were stopped externally"
            raise ContainerFailed(message, _to_exit_code(process.wait()) or 128 + signal.SIGTERM)
        is_peak_known = self._max_rss_bytes or samples.is_sufficient
        peak_memory = max(self._max_rss_bytes, samples.max_bytes) if is_peak_known else None
        return Outcome(
            _to_exit_code(process.wait()),
            peak_memory=peak_memory,
            disk_was_full=disk_monitor.was_full,
            cpu_seconds=self._compute_cpu_seconds(),
        )

    def run_attached(self) -> int:
        """Run the command on this process's standard streams, and return its exit code."""
        self._process = self._start_process(self._prepare_command())
        return _to_exit_code(self._process.wait())

    def stop(self) -> None:
        self._is_stopped = True

    def salvage(self) -> None:
        self._kill_processes()
        if self._output_limit and not self._output_limit.allows_partial_outputs():
            self.workspace.remove()

    def close(self) -> None:
        self._kill_processes()
        for process in filter(None, (self._process, self._watchdog)):
            with process:  # Popen.__exit__ closes the pipes and waits for the process.
                pass
        self.workspace.remove()

    def _compute_cpu_seconds(self) -> float | None:
        # Without /proc, the processes that `wait4` omits cannot be sampled.
        if self._leader_cpu_seconds is None or sys.platform != "linux":
            return None
        return self._descendants.cpu_samples.compute_total_seconds(self._leader_cpu_seconds)

    def _prepare_command(self) -> Command:
        self.workspace.create()
        command = self._backend.command(self._request, self.workspace)
        name, owner = self._descendants.marker
        return replace(command, env={**command.env, name: owner, command.mark_prefix + name: owner})

    def _start_with_watchdog(self, command: Command) -> subprocess.Popen[bytes]:
        """Start `command` in a new session, which also detaches it from the caller's terminal."""
        watchdog = self._watchdog = self._start_process(
            Command(["/bin/sh", "-c", _WATCHDOG_SCRIPT], {}), stdin=subprocess.PIPE, bufsize=0, process_group=0
        )
        process = self._process = self._start_process(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
        )
        self._descendants.session_id = str(process.pid)
        assert watchdog.stdin
        with suppress(BrokenPipeError):
            watchdog.stdin.write(b"%d\n" % process.pid)
        return process

    def _start_process(self, command: Command, **popen_arguments: Any) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(command.argv, env=command.env, cwd=command.cwd, **popen_arguments)
        except OSError as error:
            task_name = self._request.task
            if error.errno in _RESOURCE_EXHAUSTION_ERRNOS:
                raise BackendUnavailable(f"cannot start a local process for task {task_name!r}: {error}") from error
            exit_code = 127 if isinstance(error, FileNotFoundError) else 126
            message = f"task {task_name!r} could not start (status {exit_code}): {error}"
            raise ContainerFailed(message, exit_code) from error

    def _supervise_process(
        self,
        process: subprocess.Popen[bytes],
        on_log: LogCallback,
        samples: MemorySamples,
        root_monitor: DiskMonitor | None,
    ) -> None:
        """Forward logs and sample memory until `process` exits, and then kill its background processes.

        `root_monitor` gets the container's root directory as soon as that exists.
        """
        assert process.stdout and process.stderr
        delay_seconds, startup_deadline = 0.0001, time.monotonic() + _STARTUP_SECONDS
        with selectors.PollSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ, Stream.STDOUT)
            selector.register(process.stderr, selectors.EVENT_READ, Stream.STDERR)
            while not self._is_stopped and not self._has_exited(process):
                if self.measures_usage and not samples.get_seconds_until_due():
                    samples.add_sample(self._descendants.measure_memory())
                if root_monitor and (descriptor := open_container_root(process.pid)) is not None:
                    root_monitor.add_open_directory(descriptor)
                    root_monitor = None
                if selector.get_map():
                    is_starting = root_monitor and time.monotonic() < startup_deadline
                    _forward_logs(selector, on_log, _STARTUP_POLL_SECONDS if is_starting else _POLL_SECONDS)
                else:  # Both pipes are at EOF, so the process is probably about to exit.
                    delay_seconds = min(2 * delay_seconds, _POLL_SECONDS)
                    time.sleep(delay_seconds)
            self._kill_processes()
            _forward_logs(selector, on_log, 0)

    def _has_exited(self, process: subprocess.Popen[bytes]) -> bool:
        if process.returncode is None:
            try:
                pid, wait_status, usage = os.wait4(process.pid, os.WNOHANG)
            except ChildProcessError:
                raise BackendUnavailable("cannot get the command's exit status because SIGCHLD is ignored") from None
            if pid:
                process.returncode = os.waitstatus_to_exitcode(wait_status)
                self._leader_cpu_seconds = usage.ru_utime + usage.ru_stime
                # A child inherits its parent's ru_maxrss, so only a higher value is the child's.
                if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
                    self._max_rss_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return process.returncode is not None

    def _kill_processes(self) -> None:
        if self._has_killed_processes:
            return
        self._descendants.kill()  # This must be first: some descendants are found only through a live parent.
        if self._process and self._watchdog:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # This covers systems without /proc.
            self._was_signalled = _stop_watchdog(self._watchdog)
        for process in filter(None, (self._process, self._watchdog)):
            process.kill()
        self._has_killed_processes = True


def _stop_watchdog(watchdog: subprocess.Popen[bytes]) -> bool:
    """Make `watchdog` exit, and return whether it had received a signal."""
    assert watchdog.stdin
    with suppress(BrokenPipeError):
        watchdog.stdin.write(b"stop\n")
    with suppress(subprocess.TimeoutExpired):
        watchdog.wait(_WATCHDOG_TIMEOUT_SECONDS)
    return bool(watchdog.returncode)


def _forward_logs(selector: selectors.BaseSelector, on_log: LogCallback, timeout: float) -> None:
    for key, _ in selector.select(timeout):
        if chunk := os.read(key.fd, _READ_BYTES):
            on_log(key.data, chunk)
        else:
            selector.unregister(key.fileobj)


def _to_exit_code(returncode: int) -> int:
    """Convert `Popen.returncode` to a shell's exit code, in which signal N is 128 + N."""
    return returncode if returncode >= 0 else 128 - returncode
