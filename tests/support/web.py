"""HTTP servers on loopback."""

import hashlib
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def send_reply(self, status, body=b"", headers=()):
        """Send a complete response. A header whose value is None is omitted."""
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            with suppress(ConnectionError):
                self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_http(handler, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket.listen(128)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class FileHandler(Handler):
    """Serves `files` by path, with ETags and ranges, and records `requests`.

    A key of `files` that includes the query takes precedence. A value may be a `str`, which is a redirect target, or a
    function that returns the value. `headers` override those of every file. Each GET consumes the next item of
    `faults`: a status, "truncate", a function to call first, or headers with which to send a truncated body.
    `head_status`, if set, is the status of every HEAD.
    """

    def do_HEAD(self):
        self.server.requests.append((self.command, self.path, self.headers))
        self.serve_file(self.server.head_status)

    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers))
        fault = self.server.faults.pop(0) if self.server.faults else None
        self.serve_file(fault() if callable(fault) else fault)

    def serve_file(self, fault):
        content = self.server.files.get(self.path, self.server.files.get(self.path.partition("?")[0]))
        content = content() if callable(content) else content
        if isinstance(fault, int) or content is None:
            return self.send_reply(fault or 404)
        if isinstance(content, str):
            return self.send_reply(302, headers={"Location": content})
        status, headers = 200, {"ETag": f'"{hashlib.sha256(content).hexdigest()}"', **self.server.headers}
        byte_range = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        if byte_range and (self.server.ignores_if_range or self.headers["If-Range"] == headers["ETag"]):
            status, headers["Content-Range"] = 206, f"bytes {byte_range[1]}-{len(content) - 1}/{len(content)}"
            content = content[int(byte_range[1]) :]
        if isinstance(fault, dict):
            fault, headers = "truncate", headers | fault
        body = content[: len(content) // 2] if fault == "truncate" else content
        return self.send_reply(status, body, {"Content-Length": len(content), **headers})


@contextmanager
def site():
    with serve_http(FileHandler) as server:
        server.files, server.headers, server.faults, server.requests = {}, {}, [], []
        server.head_status, server.ignores_if_range = None, False
        server.gets = lambda: [headers for method, _, headers in server.requests if method == "GET"]
        yield server
