"""Run a command in a container over a WebSocket.

`kubernetes.stream` is not used, because it has no timeouts and buffers all output.
"""

import json
import select
import ssl
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

import websocket
from kubernetes.stream.ws_client import websocket_proxycare

from dunnage.backends import Stream
from dunnage.errors import BackendUnavailable
from dunnage_kubernetes.api import (
    CONNECT_TIMEOUT_SECONDS,
    POLL_INTERVAL_SECONDS,
    ApiClient,
    CancelCheck,
    Json,
    RequestRejectedError,
    TransientError,
)

type Frame = tuple[Stream, bytes]

_PROTOCOL = "v5.channel.k8s.io"  # the first version that can close standard input
_STDIN_CHANNEL, _STATUS_CHANNEL, _CLOSE_CHANNEL = 0, 3, 255
_PING_INTERVAL_SECONDS = 20
_IDLE_TIMEOUT_SECONDS = 75
_SIGNAL_EXIT_CODES = (137, 143)  # SIGKILL and SIGTERM


class CommandFailedError(BackendUnavailable):
    """The command exited with a non-zero status."""


class ExecClient:
    """A client for the `pods/exec` subresource."""

    def __init__(self, api: ApiClient) -> None:
        self._api = api

    def run_command(
        self,
        pod_name: str,
        container_name: str,
        argv: Sequence[str],
        stdin: Iterable[bytes] | None,
        check_cancelled: CancelCheck,
    ) -> Iterator[Frame]:
        """Yield the output of `argv` as it arrives. The command must read all of `stdin` before it writes much."""
        query = {
            "container": container_name,
            "command": argv,
            "stdout": True,
            "stderr": True,
            "stdin": stdin is not None,
        }
        http_url = self._api.build_url(f"{self._api.build_path('pods', pod_name)}/exec", query)
        connection = self._open_websocket("ws" + http_url.removeprefix("http"))
        with closing(_ExecSession(self._api, connection, check_cancelled)) as session:
            if stdin is not None:
                yield from session.send_stdin(stdin)
            yield from session.receive_frames(until_exit=True)

    def _open_websocket(self, url: str) -> websocket.WebSocket:
        credentials = self._api.credential_cache.get_credentials()
        client_config = self._api.settings.kubeconfig.client_config
        tls_options = {"context": credentials.tls_context, "server_hostname": client_config.tls_server_name}
        options: dict[str, Any] = {
            "header": [f"{name}: {value}" for name, value in credentials.headers],
            "subprotocols": [_PROTOCOL],
            "redirect_limit": 0,
        }
        websocket_proxycare(options, client_config, url, None)  # type: ignore[no-untyped-call]
        try:
            return websocket.create_connection(
                url, CONNECT_TIMEOUT_SECONDS, sslopt=tls_options, suppress_origin=True, **options
            )
        except websocket.WebSocketBadStatusException as error:
            retry_after = (error.resp_headers or {}).get("retry-after")
            response_error = self._api.make_response_error(
                credentials, error.status_code, error.resp_body or b"", retry_after
            )
            if isinstance(response_error, RequestRejectedError) and response_error.status in (400, 404):
                # The pod is terminating. Retry until the watch reports the cause.
                raise TransientError(str(response_error)) from None
            raise response_error from None
        except (websocket.WebSocketException, OSError) as error:
            raise self._api.record_outage(error) from error


class _ExecSession:
    """The WebSocket of one command. The first byte of each message is its channel number."""

    def __init__(self, api: ApiClient, connection: websocket.WebSocket, check_cancelled: CancelCheck) -> None:
        assert connection.sock
        self._api = api
        self._connection = connection
        self._socket = connection.sock
        self._check_cancelled = check_cancelled
        self._has_exited = False
        self._last_activity_time = self._last_ping_time = time.monotonic()
        connection.settimeout(_IDLE_TIMEOUT_SECONDS)

    def send_stdin(self, chunks: Iterable[bytes]) -> Iterator[Frame]:
        """Send `chunks` and close standard input. Yield the output that arrives in the meantime."""
        for chunk in chunks:
            yield from self.receive_frames(until_exit=False)
            if self._has_exited or not self._write_message(bytes([_STDIN_CHANNEL]) + chunk):
                return
        self._write_message(bytes([_CLOSE_CHANNEL, _STDIN_CHANNEL]))

    def receive_frames(self, *, until_exit: bool) -> Iterator[Frame]:
        while not self._has_exited:
            self._check_cancelled()
            if self._is_readable(POLL_INTERVAL_SECONDS if until_exit else 0):
                message = self._read_message()
                if len(message) > 1 and message[0] == _STATUS_CHANNEL:
                    self._handle_exit_status(json.loads(message[1:]))
                elif len(message) > 1 and message[0] != _CLOSE_CHANNEL:
                    yield Stream(message[0]), message[1:]
            elif until_exit:
                self._send_keepalive()
            else:
                return

    def close(self) -> None:
        self._socket.close()

    def _write_message(self, message: bytes) -> bool:
        """Return False if the connection is closed, as after the command exits. The unread messages give the cause."""
        try:
            self._connection.send_bytes(message)
        except websocket.WebSocketException, OSError:
            return False
        self._last_activity_time = time.monotonic()
        return True

    def _read_message(self) -> bytes:
        try:
            opcode, message = self._connection.recv_data(control_frame=True)
        except (websocket.WebSocketException, OSError) as error:
            raise self._api.record_outage(error) from error
        if opcode == websocket.ABNF.OPCODE_CLOSE:
            raise TransientError("the exec connection to the pod was closed")
        self._last_activity_time = time.monotonic()
        return bytes(message) if opcode == websocket.ABNF.OPCODE_BINARY else b""

    def _is_readable(self, timeout_seconds: float) -> bool:
        if isinstance(self._socket, ssl.SSLSocket) and self._socket.pending():
            return True
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        return bool(poller.poll(timeout_seconds * 1000))

    def _send_keepalive(self) -> None:
        now = time.monotonic()
        if now - self._last_activity_time > _IDLE_TIMEOUT_SECONDS:
            raise TransientError(f"the exec connection to the pod received no data for {_IDLE_TIMEOUT_SECONDS} s")
        if now - max(self._last_activity_time, self._last_ping_time) > _PING_INTERVAL_SECONDS:
            self._last_ping_time = now
            with suppress(websocket.WebSocketException, OSError):  # the next read reports the error
                self._connection.ping()

    def _handle_exit_status(self, status: Json) -> None:
        self._has_exited = True
        if status.get("status") == "Success":
            return
        causes = status.get("details", {}).get("causes", ())
        exit_code = next((int(cause["message"]) for cause in causes if cause.get("reason") == "ExitCode"), None)
        if exit_code is None or exit_code in _SIGNAL_EXIT_CODES:
            raise TransientError(f"a command in the pod was interrupted: {status.get('message')}")
        raise CommandFailedError(f"exit status {exit_code}")
