"""Find the `apptainer` executable, and run the subcommands that do not start a task."""

import os
import re
import selectors
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dunnage.errors import BackendUnavailable, ImageError

_EXECUTABLE_NAMES = ("apptainer", "singularity")
# A container can read the environment of the process that starts it, so that process inherits only these variables.
_INHERITED_VARIABLES = (
    *("HOME", "TMPDIR", "LD_LIBRARY_PATH", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"),
    *(f"{name.upper()}_{suffix}" for name in _EXECUTABLE_NAMES for suffix in ("CONFIG_FILE", "CONFIGDIR", "TMPDIR")),
)
# All of Apptainer's variables, except those for credentials, connections, configuration and temporary space.
_PULL_SETTING = re.compile(
    r"(APPTAINER|SINGULARITY)_(?!DOCKER_|AUTH|NO_?HTTPS|LIBRARY|DOWNLOAD_|CONFIG|TMPDIR|MKSQUASHFS|IGNORE_)"
)
_POLL_SECONDS = 0.1
_INTERRUPT_TIMEOUT_SECONDS = 5


class Program:
    """The `apptainer` executable on PATH, or else `singularity`.

    Attributes:
        path: The absolute path of the executable.
        variable_prefix: The prefix of the environment variables that configure it.
        environment: The environment in which it starts containers.
    """

    def __init__(self) -> None:
        executable = next(filter(None, map(shutil.which, _EXECUTABLE_NAMES)), None)
        if not executable:
            raise BackendUnavailable("neither apptainer nor singularity is on PATH. On a cluster, try `module avail`.")
        self.path = os.path.abspath(executable)
        self.variable_prefix = os.path.basename(executable).upper()
        self.environment = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
        self.environment["PATH"] = os.environ.get("PATH", os.defpath)

    def run_command(
        self, *arguments: str, env: Mapping[str, str] | None = None, on_wait: Callable[[], object] = lambda: None
    ) -> subprocess.CompletedProcess[str]:
        """Run a subcommand to completion. Call `on_wait` periodically, and interrupt the subcommand if that raises."""
        with self._start(arguments, env=env or self.environment, stderr=subprocess.PIPE) as process:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    stdout, stderr = (
                        data.decode(errors="replace") for data in process.communicate(timeout=_POLL_SECONDS)
                    )
                    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr.strip())
                on_wait()

    def stream_output(
        self, arguments: Sequence[str], cwd: Path, on_line: Callable[[bytes], None], on_wait: Callable[[], object]
    ) -> int:
        """Run a subcommand with the proxy settings, pass each line it prints to `on_line`, and return its status."""
        proxies = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
        with self._start(arguments, env=self.environment | proxies, cwd=cwd, stderr=subprocess.STDOUT) as process:
            assert process.stdout
            with selectors.DefaultSelector() as selector:
                selector.register(descriptor := process.stdout.fileno(), selectors.EVENT_READ)
                pending = b""
                while True:
                    on_wait()
                    if selector.select(_POLL_SECONDS):
                        chunk = os.read(descriptor, 65536)
                        *lines, pending = (pending + chunk).split(b"\n")
                        for line in lines:
                            on_line(line)
                        if chunk:
                            continue
                    elif process.poll() is None:  # A daemon that a step started may keep the pipe open.
                        continue
                    on_line(pending)
                    return process.wait()

    def get_pull_environment(self, cache_directory: Path) -> dict[str, str]:
        """Return this process's variables, except those that could change what a pull writes, or where."""
        variables = {name: value for name, value in os.environ.items() if not _PULL_SETTING.match(name)}
        return variables | {f"{self.variable_prefix}_CACHEDIR": str(cache_directory)}

    def check_output(
        self, *arguments: str, env: Mapping[str, str] | None = None, on_wait: Callable[[], object] = lambda: None
    ) -> str:
        """Run an image subcommand and return its stdout. If it fails, raise ImageError with its stderr."""
        result = self.run_command(*arguments, env=env, on_wait=on_wait)
        if result.returncode:
            raise ImageError(result.stderr or f"{self.path} exited with status {result.returncode}")
        return result.stdout

    @contextmanager
    def _start(self, arguments: Sequence[str], **popen_arguments: Any) -> Iterator[subprocess.Popen[bytes]]:
        """Start a subcommand, and interrupt it if the block raises or this process dies."""
        try:
            process = subprocess.Popen(
                [self.path, "--silent", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                start_new_session=True,
                **popen_arguments,
            )
        except OSError as error:
            raise BackendUnavailable(f"cannot execute {self.path}: {error}") from error
        with process:
            try:
                with _interrupt_on_parent_death(process):
                    yield process
            except BaseException:
                _interrupt_process(process)
                raise
            finally:
                if process.wait() < 0:
                    _kill_session(process.pid)


@contextmanager
def _interrupt_on_parent_death(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Send SIGINT to the group of `process` if this process dies, since a pull could otherwise continue for minutes.

    A watchdog shell detects the death as EOF on its stdin.
    """
    command = ["/bin/sh", "-c", f"read stop; kill -s INT -- -{process.pid} 2>/dev/null"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


def _interrupt_process(process: subprocess.Popen[bytes]) -> None:
    """Send SIGINT, on which Apptainer stops its FUSE helpers and removes its temporary files, and then SIGKILL."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGINT)
        try:
            process.wait(_INTERRUPT_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            pass
        finally:  # A second Ctrl-C ends the wait.
            process.kill()


def _kill_session(session_id: int) -> None:
    """Kill the FUSE helpers that a killed Apptainer leaves running, each in a separate process group."""
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        with suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) == session_id:
                os.kill(pid, signal.SIGKILL)
