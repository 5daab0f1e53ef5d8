"""A minimal HTTP client for GET requests to an engine's Unix socket.

Every call resolves its image's tag, and that request takes nearly half the time of a cache hit. An engine's client
library takes several times as long for the same request, and is slow to import.
"""

import json
import re
import socket
from contextlib import suppress
from functools import lru_cache
from typing import Any

_TIMEOUT_SECONDS = 2
_READ_BYTES = 64 * 1024
_OK_HEADER_PATTERN = re.compile(rb"HTTP/1\.\d 200 .*?\r\n\r\n", re.DOTALL)
_CONTENT_LENGTH_PATTERN = re.compile(rb"\nContent-Length: (\d+)")
_API_VERSION_PATTERN = re.compile(rb"\nApi-Version: ([\d.]+)")
_parse_json = lru_cache(maxsize=16)(json.loads)  # An image's metadata rarely changes.


class UnixSocketClient:
    """Sends GET requests to `socket_path` over keep-alive connections. If that is None, every request fails.

    A failed request returns None. The caller should then repeat it with the engine's client library, which reports
    the cause.
    """

    def __init__(self, socket_path: str | None) -> None:
        self._socket_path = socket_path
        self._idle_connections: list[socket.socket] = []

    def get_json(self, url: str) -> Any | None:
        """Return the parsed body of a 200 response, or None. The result is cached, and must not be mutated."""
        try:
            return _parse_json(self._send_request(url)[1])
        except OSError, ValueError:
            return None

    def get_api_version(self) -> str | None:
        """Return the latest version of Docker's API that the engine supports, or None if it does not respond."""
        with suppress(OSError, ValueError):
            if match := _API_VERSION_PATTERN.search(self._send_request("/_ping")[0]):
                return match[1].decode()
        return None

    def close(self) -> None:
        """Close the idle connections."""
        connections, self._idle_connections = self._idle_connections, []
        for connection in connections:
            connection.close()

    def _send_request(self, url: str) -> tuple[bytes, bytes]:
        """Return the header and body of a 200 response.

        HTTP/1.0 has no chunked encoding: a body either has a Content-Length or ends when the connection closes.
        """
        connection, is_reusable = self._get_connection(), False
        try:
            connection.sendall(f"GET {url} HTTP/1.0\r\nConnection: keep-alive\r\n\r\n".encode())
            response = connection.recv(_READ_BYTES)
            if not (header := _OK_HEADER_PATTERN.match(response)):
                raise ValueError("the response status is not 200")
            content_length, body = _CONTENT_LENGTH_PATTERN.search(header[0]), response[header.end() :]
            while not (is_reusable := bool(content_length and len(body) == int(content_length[1]))):
                if not (chunk := connection.recv(_READ_BYTES)):
                    break
                body += chunk
            return header[0], body
        finally:
            if is_reusable:
                self._idle_connections.append(connection)
            else:
                connection.close()

    def _get_connection(self) -> socket.socket:
        try:
            return self._idle_connections.pop()
        except IndexError:
            return self._open_connection()

    def _open_connection(self) -> socket.socket:
        if self._socket_path is None:
            raise ValueError("socket_path is None")
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(_TIMEOUT_SECONDS)
        connection.connect_ex(self._socket_path)  # If this fails, sending the request raises OSError.
        return connection
