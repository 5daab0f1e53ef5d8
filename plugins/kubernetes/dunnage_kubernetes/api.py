"""A JSON client for the API server, with retries and exponential backoff on transient errors."""

import json
import math
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote, urlencode

import urllib3
from kubernetes.client.rest import RESTClientObject

from dunnage.errors import BackendUnavailable
from dunnage_kubernetes.credentials import CredentialCache, Credentials
from dunnage_kubernetes.settings import Settings

type Json = dict[str, Any]
type CancelCheck = Callable[[], None]
"""A callback that is polled during every wait, and raises to cancel the wait."""

POLL_INTERVAL_SECONDS = 0.25
CONNECT_TIMEOUT_SECONDS = 10
OUTAGE_FRACTION_OF_LEASE = 0.5
_RESPONSE_TIMEOUT_SECONDS = 35  # an admission webhook may take 30 s
_MAX_BACKOFF_SECONDS = 5
_SERVER_STARTUP_SECONDS = 5
_CONNECTION_POOL_SIZE = 64
_CONNECTION_ERRORS = (urllib3.exceptions.HTTPError, OSError, json.JSONDecodeError)


class TransientError(BackendUnavailable):
    """A failure that a retry may resolve. `retry_after` is the minimum delay in seconds."""

    retry_after = 0.0


class RequestRejectedError(BackendUnavailable):
    """An error response of the API server that a retry would not resolve."""

    status = 0
    reason = ""


class ApiClient:
    """The connection pool and credentials for one API server."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._retry_timeout = settings.lease_seconds * OUTAGE_FRACTION_OF_LEASE
        """The maximum duration of an outage. Leases are renewed often enough for a Job to survive one."""
        self.credential_cache = CredentialCache(settings.kubeconfig)
        settings.kubeconfig.client_config.connection_pool_maxsize = _CONNECTION_POOL_SIZE
        self._pool = RESTClientObject(settings.kubeconfig.client_config).pool_manager
        self._pool.connection_pool_kw.update(ca_certs=None, cert_file=None, key_file=None)
        self._last_outage_time = -math.inf

    def build_path(self, resource: str, name: str = "", namespace: str = "") -> str:
        api_prefix = "/apis/batch/v1" if resource == "jobs" else "/api/v1"
        namespace = quote(namespace or self.settings.namespace, safe="")
        return f"{api_prefix}/namespaces/{namespace}/{resource}/{quote(name, safe='')}".rstrip("/")

    def build_url(self, path: str, query: Mapping[str, Any]) -> str:
        return f"{self.settings.server_url.rstrip('/')}{path}?{urlencode(query, doseq=True)}".rstrip("?")

    def send_request(self, method: str, path: str, body: Json | None = None, /, **query: Any) -> Json:
        """Send one request, without retries, and return the response body."""
        with self._open_response(method, path, body, query, _RESPONSE_TIMEOUT_SECONDS) as response:
            return dict(json.loads(response.data))

    def list_objects(
        self,
        resource: str,
        check_cancelled: CancelCheck = lambda: None,
        *,
        namespace: str = "",
        timeout: float | None = None,
        **selectors: str,
    ) -> list[Json]:
        """List the objects that match `selectors`, with retries."""
        path = self.build_path(resource, namespace=namespace)
        response = self.call_with_retries(
            lambda: self.send_request("GET", path, **selectors), check_cancelled, timeout=timeout
        )
        return list(response["items"])

    def watch_events(self, path: str, timeout_seconds: int, **query: Any) -> Iterator[Json]:
        """Yield watch events. A dropped connection ends the iteration normally, since proxies close idle ones."""
        query |= {"watch": "true", "timeoutSeconds": timeout_seconds, "allowWatchBookmarks": "true"}
        read_timeout = timeout_seconds + CONNECT_TIMEOUT_SECONDS
        with self._open_response("GET", path, None, query, read_timeout) as response, suppress(*_CONNECTION_ERRORS):
            yield from map(json.loads, response)

    def call_with_retries[T](
        self,
        operation: Callable[[], T],
        check_cancelled: CancelCheck = lambda: None,
        *,
        timeout: float | None = None,
        is_resumable: bool = False,
    ) -> T:
        """Call `operation`, and retry it on `TransientError` for up to `timeout` seconds from the first failure.

        `is_resumable` means that a retry continues where the previous attempt stopped. A long attempt then counts as
        progress, and restarts the timeout.
        """
        timeout = self._retry_timeout if timeout is None else timeout
        failure_count, first_failure_time = 0, 0.0
        while True:
            start_time = time.monotonic()
            try:
                return operation()
            except TransientError as error:
                now = time.monotonic()
                if not failure_count or (is_resumable and now - start_time > 2 * CONNECT_TIMEOUT_SECONDS):
                    failure_count, first_failure_time = 0, now
                if now - first_failure_time >= timeout:
                    raise
                delay_seconds = max(min(0.1 * 2 ** min(failure_count, 10), _MAX_BACKOFF_SECONDS), error.retry_after)
                failure_count += 1
            # The jitter prevents the calls of a map from retrying simultaneously.
            _sleep_cancellably(min(delay_seconds * random.uniform(1, 1.25), timeout), check_cancelled)

    def record_outage(self, cause: object) -> TransientError:
        """Record the time of a connection failure, and return the error to raise."""
        self._last_outage_time = time.monotonic()
        return TransientError(f"cannot reach Kubernetes at {self.settings.server_url}: {cause}")

    def make_response_error(
        self, credentials: Credentials, status: int, body: bytes, retry_after: str | None
    ) -> TransientError | RequestRejectedError:
        """Convert the error response to a request with `credentials`. `retry_after` is its Retry-After header."""
        fields = {}
        with suppress(ValueError, TypeError):  # a proxy's error body need not be a JSON object
            fields = dict(json.loads(body))
        detail = fields.get("message") or body[:500].decode(errors="replace").strip()
        message = f"the Kubernetes API returned HTTP {status}: {detail}"
        if status == 401:  # The credentials have expired or were rotated. The retry sends the reloaded ones.
            self.credential_cache.mark_rejected(credentials)
            message += f"; {self.credential_cache.reload_error or 'log in to the cluster again'}"
        # A restarted server rejects every request until it has loaded its RBAC roles.
        is_starting = status == 403 and time.monotonic() - self._last_outage_time < _SERVER_STARTUP_SECONDS
        if status in (401, 429) or status >= 500 or fields.get("reason") == "Conflict" or is_starting:
            transient_error = TransientError(message)
            transient_error.retry_after = float(retry_after) if retry_after and retry_after.isdecimal() else 0
            return transient_error
        rejection = RequestRejectedError(message)
        rejection.status, rejection.reason = status, fields.get("reason", "")
        return rejection

    def close(self) -> None:
        self._pool.clear()

    @contextmanager
    def _open_response(
        self, method: str, path: str, body: Json | None, query: Mapping[str, Any], read_timeout: float
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = urllib3.HTTPHeaderDict({"Content-Type": content_type, "User-Agent": "dunnage"})
        credentials = self.credential_cache.get_credentials()
        self._pool.connection_pool_kw["ssl_context"] = credentials.tls_context  # Each context has its own pool.
        try:
            for name, value in credentials.headers:
                headers.add(name, value.encode().decode("latin-1"))  # http.client sends Latin-1; the server reads UTF-8
            with self._pool.request(
                method,
                self.build_url(path, query),
                body=body and json.dumps(body),
                headers=headers,
                timeout=urllib3.Timeout(connect=CONNECT_TIMEOUT_SECONDS, read=read_timeout),
                retries=False,
                preload_content=False,
            ) as response:
                if response.status >= 300:
                    retry_after = response.headers.get("Retry-After")
                    raise self.make_response_error(credentials, response.status, response.data, retry_after)
                yield response
        except _CONNECTION_ERRORS as error:
            raise self.record_outage(error) from error


def _sleep_cancellably(seconds: float, check_cancelled: CancelCheck) -> None:
    end_time = time.monotonic() + seconds
    while (remaining_seconds := end_time - time.monotonic()) > 0:
        time.sleep(min(remaining_seconds, POLL_INTERVAL_SECONDS))
        check_cancelled()
