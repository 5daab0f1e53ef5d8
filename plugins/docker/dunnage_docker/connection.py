"""Find the Docker daemon, and connect to it."""

import hashlib
import json
import os
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from dunnage.backends.engine import UnixSocketClient
from dunnage.errors import BackendUnavailable
lazy from dunnage.backends.engine import SocketProcess, build_ssh_command, open_ssh_tunnel
lazy from dunnage_docker.client import Client, create_client

_DEFAULT_ADDRESS = "unix:///var/run/docker.sock"
_SSH_TIMEOUT_SECONDS = 30


class Connection:
    """The connection to the daemon that `DOCKER_HOST` or the current context selects.

    An `ssh://` address uses a tunnel, because docker-py's SSH transport cannot carry attached streams.
    """

    def __init__(self) -> None:
        self.address, self._context = _find_daemon()
        self.tunnel: SocketProcess | None = None
        if self.address.startswith("ssh://"):
            self.tunnel = open_ssh_tunnel(_resolve_ssh_socket_url(self.address))
        self._url = self.tunnel.url if self.tunnel else self.address
        socket_path = self._url.removeprefix("unix://") if self._url.startswith("unix://") else None
        self.socket_client = UnixSocketClient(socket_path)
        self._lock = threading.Lock()
        self._client: Client | None = None
        self._api_version = self.socket_client.get_api_version()
        if self._api_version is None:
            try:
                self.get_client()
            except BackendUnavailable:
                self.close()
                raise

    def get_client(self) -> Client:
        """Return docker-py's client, creating it on first use: it is slow to import, and cache hits do not need it."""
        with self._lock:
            if self._client is None:
                self._client = create_client(self.address, self._url, self._context, self._api_version)
            return self._client

    def close(self) -> None:
        self.socket_client.close()
        if self._client:
            self._client.close()
        if self.tunnel:
            self.tunnel.close()


def _find_daemon() -> tuple[str, str | None]:
    """Return the daemon's address and the Docker context that defines it, if any, as the `docker` CLI selects them."""
    if host := os.environ.get("DOCKER_HOST"):
        return host, None
    config_directory = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))
    context = os.environ.get("DOCKER_CONTEXT")
    with suppress(OSError, ValueError, AttributeError):
        context = context or json.loads((config_directory / "config.json").read_bytes()).get("currentContext")
    if not context or context == "default":
        return _DEFAULT_ADDRESS, None
    try:
        metadata_path = config_directory / "contexts/meta" / hashlib.sha256(context.encode()).hexdigest() / "meta.json"
        return json.loads(metadata_path.read_bytes())["Endpoints"]["docker"].get("Host") or _DEFAULT_ADDRESS, context
    except (OSError, ValueError, KeyError) as error:
        # Falling back to the default socket would run the task on an unintended engine.
        raise BackendUnavailable(f"the Docker context {context!r} does not exist. See `docker context ls`.") from error


def _resolve_ssh_socket_url(url: str) -> str:
    """Return `url` with a socket path. If it has none, append the one that the `docker` CLI uses on that host."""
    if urlsplit(url).path.strip("/"):
        return url
    command = [*build_ssh_command(url), "docker context inspect --format '{{.Endpoints.docker.Host}}'"]
    try:
        process = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_SSH_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise BackendUnavailable(f"cannot connect to Docker at {url}: {error}") from error
    _, separator, socket_path = process.stdout.rpartition("unix://")
    if not separator:
        reason = process.stderr.strip() or "its socket was not found. Add the socket's path to the address."
        raise BackendUnavailable(f"cannot connect to Docker at {url}: {reason}")
    return url.rstrip("/") + socket_path.strip()
