"""The Podman backend, implemented with podman-py's low-level client. The high-level one silently drops options."""

import json
import os
import socket
import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote

import requests
import urllib3
from podman.errors import APIError

from dunnage.backends.archives import pack
from dunnage.backends.engine import ContainerSpec, Engine, EngineBackend, EngineError, get_response_timeout
from dunnage.errors import BackendUnavailable
from dunnage_podman.registries import build_auth_header, qualify_reference
from dunnage_podman.service import connect_to_service
from dunnage_podman.spec import build_spec_generator

_CONTAINER_NOT_FOUND_CAUSES = ("no such container", "container has already been removed")  # These may have status 500.
_WAIT_POLL_INTERVAL = "5ms"  # Podman's default of 250 ms would nearly double the duration of a short call.
_SLOW_EVENT_QUERY_SECONDS = 0.25


class PodmanBackend(EngineBackend):
    """Runs tasks on the first Podman service that responds, or on a private one."""

    environment = (
        "CONTAINER_HOST",
        "CONTAINER_CONNECTION",
        "CONTAINER_SSHKEY",
        "CONTAINERS_CONF",
        "XDG_RUNTIME_DIR",
        "PATH",
    )

    def __init__(self) -> None:
        super().__init__(PodmanEngine())


class PodmanEngine(Engine):
    def __init__(self) -> None:
        self._service = connect_to_service()
        self._uses_event_log = self._service.major_version < 5

    def inspect_image(self, reference: str, platform: str | None) -> Mapping[str, Any]:
        service, path = self._service, f"images/{quote(reference, safe='')}/json"
        metadata = service.socket_client.get_json(service.api.path_prefix + path)
        return dict(metadata or self._send_request("get", f"/{path}").json())

    def pull_image(self, reference: str, platform: str | None) -> Iterator[Mapping[str, Any]]:
        # Only the Docker-compatible endpoint reports byte counts.
        image = qualify_reference(reference)
        params = {"fromImage": image, "platform": platform}
        response = self._send_request(
            "post",
            "/images/create",
            params=params,
            headers=build_auth_header(image),
            compatible=True,
            stream=True,
            has_timeout=False,
        )
        with self._translate_errors(), response:
            yield from map(json.loads, filter(None, response.iter_lines()))

    def create_container(self, spec: ContainerSpec) -> Sequence[str]:
        body = json.dumps(build_spec_generator(spec))
        response = self._send_request(
            "post", "/containers/create", data=body, headers={"Content-Type": "application/json"}
        )
        # Podman 5 makes the container's user the owner of a volume only if the volume is empty.
        if spec.options.sandbox and spec.volumes:
            for directory in (spec.options.input_data_dir, spec.options.output_data_dir):
                self.put_archive(spec.name, directory, pack({".": None}, ()))
        return response.json().get("Warnings") or ()

    def attach_container(self, name: str, stdin: bool) -> socket.socket:
        params = {"stream": True, "stdin": stdin, "stdout": True, "stderr": True, "detachKeys": ""}
        headers = {"Connection": "Upgrade", "Upgrade": "tcp"}
        with self._send_request(
            "post", f"/containers/{name}/attach", params=params, headers=headers, stream=True
        ) as response:
            connection = response.raw.connection
            attached_socket: socket.socket = connection.sock
            connection.sock = None  # Detach the socket, so that closing the response leaves it open.
        return attached_socket

    def start_container(self, name: str) -> None:
        self._send_request("post", f"/containers/{name}/start")

    def resize_terminal(self, name: str, columns: int, lines: int) -> None:
        self._send_request("post", f"/containers/{name}/resize", params={"w": columns, "h": lines})

    def wait_for_exit(self, name: str) -> int:
        return int(
            self._send_request("post", f"/containers/{name}/wait", params={"interval": _WAIT_POLL_INTERVAL}).json()
        )

    def inspect_container(self, name: str) -> Mapping[str, Any]:
        return dict(self._send_request("get", f"/containers/{name}/json").json())

    def kill_container(self, name: str) -> None:
        self._send_request("post", f"/containers/{name}/kill", params={"signal": "KILL"})

    def remove_container(self, name: str) -> None:
        params = {"force": True, "v": True, "volumes": True, "timeout": 0}
        self._send_request("delete", f"/containers/{name}", params=params)

    def list_containers(self, label: str) -> dict[str, Mapping[str, str]]:
        params = {"all": True, "filters": json.dumps({"label": [label]})}
        containers = self._send_request("get", "/containers/json", params=params).json()
        return {container["Id"]: container["Labels"] for container in containers}

    def put_archive(self, name: str, path: str, archive: Iterable[bytes]) -> None:
        params = {"path": path, "copyUIDGID": False}
        self._send_request("put", f"/containers/{name}/archive", params=params, data=iter(archive))

    def get_archive(self, name: str, path: str) -> Generator[bytes]:
        response = self._send_request("get", f"/containers/{name}/archive", params={"path": path}, stream=True)
        with self._translate_errors(), response:
            yield from response.iter_content(1024 * 1024)

    def client_command(self, verb: str) -> list[str]:
        if self._service.process:
            self._service.process.restart_if_exited()
        # The OCI format would drop a Dockerfile's SHELL instruction.
        format_flags = ["--format=docker"] if verb == "build" else []
        return ["podman", "--url", self._service.url.removeprefix("http+"), verb, *format_flags]

    def reports_oom(self) -> bool:
        return self._service.major_version >= 5

    def get_data_directory(self) -> str:
        return str(self._info["store"]["graphRoot"])

    def was_signalled(self, name: str, state: Mapping[str, Any]) -> bool:
        if state.get("StoppedByUser") or not self._uses_event_log:  # Early releases of Podman 4 omit that field.
            return bool(state.get("StoppedByUser"))
        params = {"stream": False, "filters": json.dumps({"container": [name], "event": ["kill", "restart"]})}
        start_time, events = time.monotonic(), b""
        with suppress(EngineError):  # The event log may be disabled.
            events = self._send_request("get", "/events", params=params).content
        # Podman 4 reads its whole event log for each query. A log file has a size limit, and journald's may be huge.
        if time.monotonic() - start_time > _SLOW_EVENT_QUERY_SECONDS and self._info["host"]["eventLogger"] != "file":
            self._uses_event_log = False
        return name.encode() in events

    def shares_kernel(self) -> bool:
        return self._service.is_local

    def get_machine_resources(self) -> tuple[int, int]:
        return self._info["host"]["cpus"], self._info["host"]["memTotal"]

    def get_caller_ids(self) -> tuple[int, int]:
        return (0, 0) if self._info["host"]["security"]["rootless"] else (os.geteuid(), os.getegid())

    def describe(self) -> str:
        version = self._send_request("get", "/version").json()["Version"]
        return f"Podman {version} at {self._service.description}"

    def close(self) -> None:
        self._service.close()

    @cached_property
    def _info(self) -> Mapping[str, Any]:
        return dict(self._send_request("get", "/info").json())

    def _send_request(self, method: str, path: str, *, has_timeout: bool = True, **arguments: Any) -> Any:
        timeout = get_response_timeout() if has_timeout else None
        if self._service.process:
            self._service.process.restart_if_exited()
        with self._translate_errors():
            response = getattr(self._service.api, method)(path, timeout=timeout, **arguments)._response
            if response.status_code >= 400:
                is_json = "json" in response.headers.get("Content-Type", "")
                body = response.json() if is_json else {}
                status = 404 if body.get("cause") in _CONTAINER_NOT_FOUND_CAUSES else response.status_code
                raise EngineError(body.get("message") or body.get("error") or response.text, status)
            return response

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (APIError, requests.RequestException, urllib3.exceptions.HTTPError) as error:
            cause = error.__cause__ or error
            raise BackendUnavailable(
                f"lost the connection to Podman at {self._service.description}: {cause}"
            ) from error
