"""Find a Podman service, or start a private one."""

import os
import shutil
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from podman.api.client import APIClient
from podman.domain.config import PodmanConfig
from podman.errors import APIError

from dunnage.backends.engine import SocketProcess, UnixSocketClient, open_ssh_tunnel
from dunnage.errors import BackendUnavailable

_ROOTFUL_SOCKET = "/run/podman/podman.sock"
_PING_TIMEOUT_SECONDS = 10
# A Podman machine listens on the local loopback, and gets a new host key whenever it is recreated.
_MACHINE_SSH_OPTIONS = ("-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-oLogLevel=ERROR")


class ServiceAddress(NamedTuple):
    description: str
    url: str
    identity_file: str | None = None
    is_machine: bool = False


class Service:
    """A connection to a Podman service. `process` is the child process that provides its socket, if there is one."""

    def __init__(self, address: ServiceAddress, process: SocketProcess | None = None) -> None:
        self.description = address.description
        self.is_local = sys.platform == "linux" and address.url.startswith(("unix:", "http+unix:"))
        # podman-py's SSH transport cannot carry attached streams.
        if address.url.startswith(("ssh:", "http+ssh:")):
            identity_options = ["-i", address.identity_file] if address.identity_file else []
            process = open_ssh_tunnel(
                address.url, [*identity_options, *(_MACHINE_SSH_OPTIONS if address.is_machine else ())]
            )
        self.process = process
        self.url = process.url if process else address.url
        self.api = APIClient(base_url=self.url, max_pool_size=64)
        is_unix = self.api.base_url.scheme == "http+unix"
        self.socket_client = UnixSocketClient(unquote(self.api.base_url.netloc) if is_unix else None)
        try:
            response = self.api.get("/_ping", timeout=_PING_TIMEOUT_SECONDS)
            response.raise_for_status()
        except (APIError, OSError) as error:
            self.close()
            raise BackendUnavailable("no response") from error
        self.major_version = int(response.headers.get("Libpod-Api-Version", "0").partition(".")[0])

    def close(self) -> None:
        self.socket_client.close()
        self.api.close()
        if self.process:
            self.process.close()


def connect_to_service() -> Service:
    failures = []
    try:
        for address in _list_candidate_addresses():
            try:
                return Service(address)
            except BackendUnavailable as error:
                failures.append(f"{address.description} ({error})")
    except (ValueError, KeyError, AttributeError, OSError) as error:
        raise BackendUnavailable(f"Podman's address is invalid: {error!r}") from error
    # An explicitly configured service has no fallback.
    if os.environ.get("CONTAINER_HOST") or os.environ.get("CONTAINER_CONNECTION"):
        raise BackendUnavailable(f"cannot connect to Podman at {failures[0]}. Start it there, or unset CONTAINER_HOST.")
    if sys.platform != "linux":
        raise BackendUnavailable(f"cannot connect to Podman at {' or '.join(failures)}. Try `podman machine start`.")
    if not shutil.which("podman"):
        raise BackendUnavailable(f"Podman is not installed, and no service responds at {' or '.join(failures)}.")
    process = SocketProcess(
        "`podman system service`", lambda path: ["podman", "system", "service", "--time=0", f"unix://{path}"]
    )
    return Service(ServiceAddress("a private service", process.url), process)


def _list_candidate_addresses() -> Iterator[ServiceAddress]:
    """Yield the addresses to try, in order. Unlike podman-py, ignore DOCKER_HOST, which refers to Docker."""
    if host := os.environ.get("CONTAINER_HOST"):
        yield ServiceAddress(host, host, os.environ.get("CONTAINER_SSHKEY"))
        return
    connections, default_name = _read_stored_connections()
    if name := os.environ.get("CONTAINER_CONNECTION"):
        if name not in connections:
            raise BackendUnavailable(f"Podman has no connection {name!r}. See `podman system connection list`.")
        yield connections[name]
        return
    if default_name in connections and connections[default_name].is_machine:
        yield connections[default_name]
    runtime_directory = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    for path in (f"{runtime_directory}/podman/podman.sock", _ROOTFUL_SOCKET):
        yield ServiceAddress(f"unix://{path}", f"unix://{path}")


def _read_stored_connections() -> tuple[dict[str, ServiceAddress], str]:
    """Return the connections by name, and the default name. podman-py's properties raise if the files define none."""
    settings = PodmanConfig().attrs
    engine_settings: Any = settings.get("engine") or {}  # Podman 4 stores connections in containers.conf.
    connection_settings: Any = settings.get("Connection") or {}
    entries = {**engine_settings.get("service_destinations", {}), **(connection_settings.get("Connections") or {})}
    connections = {}
    for name, entry in entries.items():
        fields = {key.lower().replace("_", ""): value for key, value in entry.items()}
        connections[name] = ServiceAddress(
            f"the connection {name!r}", fields["uri"], fields.get("identity"), fields.get("ismachine", False)
        )
    return connections, connection_settings.get("Default") or engine_settings.get("active_service", "")
