"""A fake of a Flyte cluster's API on loopback. It records the SDK client's requests and runs no task."""

import gzip
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from flyteidl2.dataproxy import dataproxy_service_pb2 as dataproxy
from flyteidl2.workflow.run_service_pb2 import CreateRunResponse


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        method, body = self._record_request()
        response_body = b""
        if method == "CreateUploadLocation":
            name = dataproxy.CreateUploadLocationRequest.FromString(body).filename
            location = dataproxy.CreateUploadLocationResponse(
                signed_url=f"http://{self.headers['Host']}/{name}", native_url=f"s3://uploads/{name}"
            )
            response_body = location.SerializeToString()
        elif method == "CreateRun":
            response_body = CreateRunResponse(
                run={"action": {"id": {"run": {"name": "r"}, "name": "a0"}}}
            ).SerializeToString()
        self._send_body(response_body)

    def do_PUT(self):
        self._record_request()
        self._send_body(b"")

    def log_message(self, *arguments):
        pass

    def _record_request(self):
        name, body = self.path.rpartition("/")[2], self.rfile.read(int(self.headers["Content-Length"]))
        self.server.request_bodies[name] = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        return name, self.server.request_bodies[name]

    def _send_body(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/proto")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serve_control_plane():
    """Yield the server's address, and a dict of the last request body for each method or uploaded file name."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.request_bodies = {}
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}", server.request_bodies
        finally:
            server.shutdown()
