"""Child processes that provide a local socket for an engine until this process exits: SSH tunnels and services."""

import os
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import urlsplit
lazy import tempfile

from dunnage.errors import BackendUnavailable

_START_TIMEOUT_SECONDS = 30
_STOP_TIMEOUT_SECONDS = 10

# The subshell reads a pipe from this process, which reaches EOF however this process exits. It then terminates the
# program that replaced its parent shell. It signals the process group, because rootless Podman may fork and leave its
# child running.
_SUPERVISOR_SCRIPT = """
directory=$1; shift
exec 3<&0
(read stop <&3; trap '' TERM; kill 0; rm -rf "$directory") &
exec "$@" >"$directory/log" 2>&1 </dev/null 3<&-
"""


class SocketProcess:
    """A program that listens on a private Unix socket, and is terminated when this process exits.

    Args:
        name: The program's name in error messages.
        build_argv: Takes the socket's path, and returns the program's command line.

    Attributes:
        url: The socket's `unix://` address.
    """

    def __init__(self, name: str, build_argv: Callable[[str], Sequence[str]]) -> None:
        self._name = name
        # The directory is outside Dunnage's home, because the length of a socket's path is limited.
        self._directory = f"{tempfile.gettempdir()}/dunnage-socket-{os.urandom(6).hex()}"
        self._socket_path = f"{self._directory}/socket"
        self._argv = build_argv(self._socket_path)
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self.url = f"unix://{self._socket_path}"
        os.register_at_fork(after_in_child=self._detach_after_fork)
        self._start_process()

    def restart_if_exited(self) -> None:
        """Restart the program if it has exited, as a tunnel does after a network failure."""
        with self._lock:
            if self._process and self._process.poll() is not None:
                self._stop_process()
                self._start_process()

    def close(self) -> None:
        """Terminate the program. It is not restarted afterwards."""
        self._stop_process()
        self._process = None

    def _start_process(self) -> None:
        os.mkdir(self._directory, 0o700)
        self._process = process = subprocess.Popen(
            ["/bin/sh", "-c", _SUPERVISOR_SCRIPT, "dunnage-socket", self._directory, *self._argv],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # It must survive a Ctrl-C, so that the containers can be removed.
        )
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not self._is_listening():
            if process.poll() is not None or time.monotonic() > deadline:
                output = Path(self._directory, "log").read_text(errors="replace").strip()
                self._stop_process()
                raise BackendUnavailable(f"{self._name} did not start: {output or 'it printed no output'}")
            time.sleep(0.01)

    def _is_listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(self._socket_path) == 0

    def _stop_process(self) -> None:
        if (process := self._process) and process.stdin and not process.stdin.closed:
            try:
                process.communicate(timeout=_STOP_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()

    def _detach_after_fork(self) -> None:
        """Close a forked child's copy of the pipe, which would prevent the EOF when the parent exits."""
        self._lock = threading.Lock()
        if self._process and self._process.stdin:
            self._process.stdin.close()
            self._process.returncode = 0
            self._process = None


def build_ssh_command(url: str, options: Sequence[str] = ()) -> list[str]:
    """Return the argv of `ssh` to the host of an `ssh://` `url`, with no prompts and a short connection timeout."""
    settings = ["BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=15"]
    return ["ssh", *(f"-o{setting}" for setting in settings), *options, "--", f"ssh://{urlsplit(url).netloc}"]


def open_ssh_tunnel(url: str, options: Sequence[str] = ()) -> SocketProcess:
    """Forward the socket at `ssh://[user@]host[:port]/path`. `options` are additional arguments for `ssh`."""
    remote_path = urlsplit(url).path
    if not remote_path.strip("/"):
        raise BackendUnavailable(f"{url} must end in the path of the engine's socket")
    # A multiplexed connection would keep the tunnel open after this process exits.
    tunnel_options = ["-N", "-oControlPath=none", "-oExitOnForwardFailure=yes", *options]
    return SocketProcess(
        f"ssh to {url}", lambda local_path: build_ssh_command(url, [*tunnel_options, f"-L{local_path}:{remote_path}"])
    )
