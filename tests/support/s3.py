"""A real S3 server on loopback, for the tests and the benchmark."""

import http.client
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

BUCKET = "bucket"
USER, PASSWORD = "testing", "testing-secret"


def make_environment(port):
    """Return AWS variables with both an endpoint and credentials, so that no client tries to discover either."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_REGION": "us-east-1",
    }


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def run_minio(directory):
    """Run MinIO with one empty bucket and its data under `directory`, and yield its port."""
    os.makedirs(f"{directory}/data/{BUCKET}")
    port = find_free_port()
    environment = {
        "HOME": str(directory),
        "MINIO_ROOT_USER": USER,
        "MINIO_ROOT_PASSWORD": PASSWORD,
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_BROWSER": "off",
        # By default it rejects requests when memory is low, and a benchmark would measure the clients' backoff.
        "MINIO_API_REQUESTS_MAX": "1000",
    }
    command = [shutil.which("minio"), "server", "--quiet", "--address", f"127.0.0.1:{port}", f"{directory}/data"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 60
            while not _is_ready(port):
                assert server.poll() is None and time.monotonic() < deadline, "minio did not start"
                time.sleep(0.05)
            yield port
        finally:
            server.kill()
            server.wait()
            shutil.rmtree(f"{directory}/data")


def _is_ready(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    with suppress(OSError):
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    return False
