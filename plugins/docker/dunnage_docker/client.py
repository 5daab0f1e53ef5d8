"""docker-py's low-level client, with Dunnage's timeouts and exceptions."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import docker
import requests
import urllib3
from docker.context import ContextAPI
from docker.transport import UnixHTTPAdapter

from dunnage.backends.engine import EngineError, get_response_timeout
from dunnage.errors import BackendUnavailable

_CONNECT_TIMEOUT_SECONDS = 10
_POOL_SIZE = 64


class Client(docker.APIClient):  # type: ignore[misc]
    address = ""
    """The daemon's address as the user configured it. It is empty until the daemon has responded."""

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except docker.errors.APIError as error:
            raise EngineError(str(error.explanation or error), error.status_code or 500) from error
        except docker.errors.DockerException as error:
            raise EngineError(str(error)) from error
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise BackendUnavailable(f"lost the connection to Docker at {self.address}: {error}") from error

    def stream_pull_records(self, reference: str, platform: str | None) -> Iterator[Mapping[str, Any]]:
        self.reload_config()
        try:
            records = self.pull(reference, stream=True, decode=True, platform=platform)
        except docker.errors.APIError, docker.errors.InvalidRepository:
            raise
        except docker.errors.DockerException, docker.credentials.StoreError:
            # A credential helper that is configured but missing must not block a public image.
            records = self.pull(reference, stream=True, decode=True, platform=platform, auth_config={})
        yield from records

    def inspect_image_variant(self, image_id: str, platform: Mapping[str, Any] | None) -> Any:
        """Inspect the variant for an OCI `platform`. Before API 1.49, the daemon ignores `platform`."""
        parameters = {"platform": json.dumps(platform)} if platform else {}
        return self._result(self._get(self._url("/images/{0}/json", image_id), params=parameters), json=True)

    def _set_request_timeout(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {"timeout": get_response_timeout() if self.address else _CONNECT_TIMEOUT_SECONDS, **arguments}


class _SinglePoolAdapter(UnixHTTPAdapter):  # type: ignore[misc]
    """Uses one connection pool. docker-py has one per URL, and under load it evicts pools that are about to be used."""

    def get_connection(self, url: str, proxies: object = None) -> Any:
        return super().get_connection("http+docker://localhost")


def create_client(address: str, url: str, context: str | None, api_version: str | None) -> Client:
    """Return a client for `url`, which is `address` or a tunnel to it. If `api_version` is None, query the daemon."""
    try:
        settings = (ContextAPI.kwargs_from_context(context) if context else {}) | docker.utils.kwargs_from_env()
        client = Client(url, api_version, tls=settings.get("tls", False), max_pool_size=_POOL_SIZE)
    except (docker.errors.DockerException, OSError) as error:
        raise BackendUnavailable(
            f"cannot connect to Docker at {address}: {_explain_connection_error(error)}"
        ) from error
    client.address = address
    if isinstance(adapter := client.get_adapter(client.base_url), UnixHTTPAdapter):
        adapter = _SinglePoolAdapter(adapter.socket_path, get_response_timeout(), max_pool_size=_POOL_SIZE)
        client.mount("http+docker://", adapter)
        client.trust_env = False  # The proxy lookup takes a quarter of each request's time.
    return client


def _explain_connection_error(error: Exception) -> str:
    if "Permission" in str(error):
        return "permission denied. Add your user to the docker group, or use rootless Docker."
    if "FileNotFoundError" in str(error) or "refused" in str(error):
        return "no daemon is listening. Start Docker, or set DOCKER_HOST."
    return str(error)
