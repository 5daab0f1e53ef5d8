"""The Docker backend, implemented with docker-py's low-level client."""

import json
import os
import socket
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import quote
lazy from datetime import datetime

from dunnage.backends import OWNER_LABEL, current_owner
from dunnage.backends.engine import Engine, EngineBackend, EngineError, get_response_timeout
from dunnage_docker.connection import Connection
from dunnage_docker.kill_events import KillListener
from dunnage_docker.variants import VariantCache

# Cache hits do not need these.
lazy from dunnage.backends.archives import pack
lazy from dunnage.backends.engine import ContainerSpec
lazy from dunnage_docker.client import Client
lazy from dunnage_docker.config import build_container_config

_EVENT_TIMEOUT_SECONDS = 5


@lru_cache(maxsize=64)  # Every call looks up its image.
def _format_image_url(reference: str) -> str:
    return f"/images/{quote(reference, safe='/:')}/json"


class DockerBackend(EngineBackend):
    """Runs tasks on the daemon that `DOCKER_HOST` or the current context selects."""

    environment = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY")

    def __init__(self) -> None:
        super().__init__(DockerEngine())


class DockerEngine(Engine):
    can_join_networks = True

    def __init__(self) -> None:
        self._connection = Connection()
        self._variant_cache = VariantCache(self._use_client)
        self._accepted_platforms: set[tuple[str, str]] = set()
        self._kill_listener = KillListener(self._use_client)

    def inspect_image(self, reference: str, platform: str | None) -> Mapping[str, Any]:
        image: Mapping[str, Any] | None = self._connection.socket_client.get_json(_format_image_url(reference))
        if image is None:
            with self._use_client() as client:
                image = client.inspect_image(reference)
        # Only containerd's image store returns a descriptor.
        return self._variant_cache.get_metadata(image, platform) if image.get("Descriptor") else image

    def pull_image(self, reference: str, platform: str | None) -> Iterator[Mapping[str, Any]]:
        with self._use_client() as client:
            yield from client.stream_pull_records(reference, platform)

    def create_container(self, spec: ContainerSpec) -> Sequence[str]:
        config, options = build_container_config(spec), spec.options
        with self._use_client() as client, ExitStack() as stack:
            if options.sandbox and spec.image_volumes:
                # An image's volumes can be read-only and keep their content only if they come from another container.
                volume_container_id = stack.enter_context(_create_temporary_container(client, spec))
                config["HostConfig"]["VolumesFrom"] = [f"{volume_container_id}:ro"]
            response = client.create_container_from_config(config, spec.name, spec.platform)
            if options.sandbox and spec.volumes:
                # A volume's mode can be set only through its parent directory, which is read-only in a sandbox.
                directories = {path.lstrip("/"): None for path in (options.input_data_dir, options.output_data_dir)}
                with _create_temporary_container(client, spec, VolumesFrom=[spec.name]) as writable_container_id:
                    client.put_archive(writable_container_id, "/", pack(directories, ()))
        return response.get("Warnings") or ()

    def attach_container(self, name: str, stdin: bool) -> socket.socket:
        with self._use_client() as client:
            stream = client.attach_socket(name, {"stream": 1, "stdin": int(stdin), "stdout": 1, "stderr": 1})
        # Without TLS, docker-py returns a file object whose socket is closed with the response.
        connection: socket.socket = stream._sock.dup() if hasattr(stream, "_sock") else stream
        if connection is not stream:
            stream._response.close()
        return connection

    def start_container(self, name: str) -> None:
        self._kill_listener.add_container(name)
        with self._use_client() as client:
            client.start(name)

    def resize_terminal(self, name: str, columns: int, lines: int) -> None:
        with self._use_client() as client:
            client.resize(name, height=lines, width=columns)

    def wait_for_exit(self, name: str) -> int:
        with self._use_client() as client:
            return int(client.wait(name, timeout=get_response_timeout())["StatusCode"])

    def inspect_container(self, name: str) -> Mapping[str, Any]:
        if metadata := self._connection.socket_client.get_json(f"/containers/{name}/json"):
            return dict(metadata)
        with self._use_client() as client:
            return dict(client.inspect_container(name))

    def kill_container(self, name: str) -> None:
        with self._use_client() as client:
            client.kill(name)

    def remove_container(self, name: str) -> None:
        self._kill_listener.discard_container(name)
        with self._use_client() as client:
            client.remove_container(name, v=True, force=True)

    def list_containers(self, label: str) -> dict[str, Mapping[str, str]]:
        with self._use_client() as client:
            containers = client.containers(all=True, filters={"label": label})
        return {container["Id"]: container["Labels"] for container in containers}

    def put_archive(self, name: str, path: str, archive: Iterable[bytes]) -> None:
        with self._use_client() as client:
            client.put_archive(name, path, iter(archive))

    def get_archive(self, name: str, path: str) -> Generator[bytes]:
        # docker-py's get_archive neither closes the response nor applies a read timeout.
        with self._use_client() as client:
            url, headers = client._url("/containers/{0}/archive", name), {"Accept-Encoding": "identity"}
            with client._get(url, params={"path": path}, headers=headers, stream=True) as response:
                client._raise_for_status(response)
                yield from response.iter_content(1024 * 1024)

    def client_command(self, verb: str) -> list[str]:
        if tunnel := self._connection.tunnel:
            tunnel.restart_if_exited()
            return ["docker", "--host", tunnel.url, verb]
        return ["docker", verb]  # The CLI selects the same daemon from the environment and context.

    def stream_memory_stats(self, name: str) -> Iterator[Mapping[str, Any]]:
        with self._use_client() as client:
            for stats in client.stats(name, decode=True):
                yield stats.get("memory_stats") or {}

    def can_skip_network_setup(self) -> bool:
        # runc enables the loopback interface itself. The files must also be writable by the container's root user.
        return self._info.get("DefaultRuntime") == "runc" and self.get_caller_ids() is not None

    def get_data_directory(self) -> str | None:
        return self._info.get("DockerRootDir")

    def was_signalled(self, name: str, state: Mapping[str, Any]) -> bool:
        if self._kill_listener.was_signalled(name):
            return True
        # The listener may lag. The daemon logs `kill` before `die`, which may follow the change of state.
        # `until` is by the daemon's clock, and ends the stream if neither event is among them.
        until = int(datetime.fromisoformat(state["FinishedAt"]).timestamp()) + _EVENT_TIMEOUT_SECONDS
        filters = json.dumps({"container": [name], "event": ["kill", "die"]})
        params = {"since": 1, "until": max(until, 1), "filters": filters}
        with (
            suppress(EngineError),  # A socket proxy may forbid this endpoint.
            self._use_client() as client,
            client._get(client._url("/events"), params=params, stream=True) as response,
        ):
            client._raise_for_status(response)
            for line in response.iter_lines():
                return bool(json.loads(line)["Action"] == "kill")
        return False

    def accepts_platform(self, metadata: Mapping[str, Any], platform: str) -> bool:
        # An index may list an image for another platform than its config names. The classic image store then follows
        # the index, and reveals that only by creating a container.
        key = metadata["Id"], platform
        if key not in self._accepted_platforms and "VariantId" not in metadata:
            config = {"Image": metadata["Id"], "Cmd": ["true"], "Labels": {OWNER_LABEL: current_owner()}}
            with suppress(EngineError), self._use_client() as client:
                response = client.create_container_from_config(config, platform=platform)
                client.remove_container(response, v=True, force=True)
                self._accepted_platforms.add(key)
        return key in self._accepted_platforms

    def shares_kernel(self) -> bool:
        return bool(self._version.get("KernelVersion") == os.uname().release)

    def get_machine_resources(self) -> tuple[int, int]:
        return self._info["NCPU"], self._info["MemTotal"]

    def get_caller_ids(self) -> tuple[int, int] | None:
        security_options = self._info.get("SecurityOptions") or []
        if "name=userns" in security_options:
            return None
        return (0, 0) if "name=rootless" in security_options else (os.geteuid(), os.getegid())

    def describe(self) -> str:
        return f"Docker {self._version['Version']} at {self._connection.address}"

    def close(self) -> None:
        self._kill_listener.close()
        self._variant_cache.close()
        self._connection.close()

    @cached_property
    def _version(self) -> Mapping[str, Any]:
        with self._use_client() as client:
            return dict(client.version())

    @cached_property
    def _info(self) -> Mapping[str, Any]:
        with self._use_client() as client:
            return dict(client.info())

    @contextmanager
    def _use_client(self) -> Iterator[Client]:
        """Yield docker-py's client, and translate its exceptions to EngineError and BackendUnavailable."""
        if self._connection.tunnel:
            self._connection.tunnel.restart_if_exited()
        with (client := self._connection.get_client()).translate_errors():
            yield client


@contextmanager
def _create_temporary_container(client: Client, spec: ContainerSpec, **host_config: object) -> Iterator[str]:
    """Yield the id of an unstarted container of `spec.image`. Its volumes outlive it if another container uses them."""
    config = {"Image": spec.image, "Entrypoint": spec.argv, "Labels": spec.labels, "HostConfig": host_config}
    container_id = client.create_container_from_config(config, platform=spec.platform)["Id"]
    try:
        yield container_id
    finally:
        client.remove_container(container_id, v=True)
