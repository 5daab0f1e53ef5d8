"""A Debian base image, and apt, pip and conda indexes that are served inside the engines' network namespace."""

import base64
import gzip
import hashlib
import http.server
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from functools import partial
from pathlib import Path

import pytest

from dunnage_images.steps import MICROMAMBA_IMAGE
from dunnage_state import hold_lock
from tests.engines import make_image_archive
from tests.support import wait_until, write_file

HOST, PORT = "198.51.100.1", 8080  # A documentation address (RFC 5737), assigned to the namespace's loopback interface.
URL = f"http://{HOST}:{PORT}"
USER, PASSWORD = "tester", "open/sesame"  # required for every path under /private
DEBIAN = "debian:12-slim"
MIRROR_DIRECTORY = Path(os.environ.get("TOOLS") or Path.home() / ".cache/dunnage-test-tools") / "images"


def provide_debian(engines, engine):
    """Set up `engine` to build recipes on `debian:12-slim` and `from_debian_base()`, until the engines stop."""
    if not (MIRROR_DIRECTORY / "stamp").exists() or not shutil.which("micromamba"):
        pytest.skip(
            "building on Debian needs micromamba, and tests/images/make-mirror.sh, which .ci/install-tools runs"
        )
    with hold_lock(engines.directory / "indexes.lock"):
        if not (engines.directory / "indexes").exists():
            _start_server(engines)
        if not (marker_file := engines.directory / f"debian-in-{engine}").exists():
            _load_base_images(engines, engine)
            marker_file.touch()


def read_image_bytes(engines, engine, image_id):
    """Return an image's layers and configuration, decompressed: containerd's image store keeps layers gzipped."""
    archive = b"".join(engines.get_client(engine).get_image(f"sha256:{image_id}"))
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        blobs = [tar.extractfile(entry).read() for entry in tar if entry.isfile()]
    return b"".join(gzip.decompress(blob) if blob.startswith(b"\x1f\x8b") else blob for blob in blobs)


def _load_base_images(engines, engine):
    client = engines.get_client(engine)
    env = ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]
    archive = make_image_archive(f"docker.io/library/{DEBIAN}", (MIRROR_DIRECTORY / "base.tar").read_bytes(), Env=env)
    list(client.load_image(archive))
    for version in ("3.14", "{}.{}".format(*sys.version_info)):  # ONNX Runtime has no wheel for a later Python.
        client.tag(DEBIAN, "docker.io/library/python", f"{version}-slim")
    files = {"bin/micromamba": Path(shutil.which("micromamba")).read_bytes()}
    files["etc/ssl/certs/ca-certificates.crt"] = Path("/etc/ssl/certs/ca-certificates.crt").read_bytes()
    engines.add_image(engine, f"docker.io/{MICROMAMBA_IMAGE}", _make_tar(files))


def _start_server(engines):
    root = engines.directory / "indexes"
    root.mkdir()
    for name in ("apt", "wheels"):
        (root / name).symlink_to(MIRROR_DIRECTORY / name)
    for index, name, version in [("pip", "plain", "1.0"), ("pip", "plain", "2.0rc1"), ("private/pip", "inner", "1.0")]:
        _write_wheel(root / index / name, name, version)
    _write_conda_channel(root / "conda", "greeter", "farewell")
    _write_conda_channel(root / "private/conda", "inner")
    registry_pid = (engines.directory / "registry-5000.started").read_text().strip()
    nsenter = ["nsenter", f"--net=/proc/{registry_pid}/ns/net"]
    subprocess.run([*nsenter, "ip", "address", "add", f"{HOST}/32", "dev", "lo"], check=True)
    with open(engines.directory / "indexes.log", "w") as log:
        command = [*nsenter, sys.executable, "-m", __name__, root]
        server = subprocess.Popen(
            command, cwd=Path(__file__).parents[2], stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
        )
    (engines.directory / "indexes.started").write_text(f"{server.pid}\n")  # so that it is stopped with the engines
    wait_until((root / "ready").exists)


def _write_wheel(directory, name, version):
    directory.mkdir(parents=True, exist_ok=True)
    dist_info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(directory / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"print({name!r}, {version!r})")
        wheel.writestr(f"{dist_info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{dist_info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{dist_info}/RECORD", "")


def _write_conda_channel(directory, *package_names):
    packages = {}
    for name in package_names:
        index = {"name": name, "version": "1.0", "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
        files = {"info/index.json": json.dumps(index), "info/files": f"bin/{name}\n"}
        files[f"bin/{name}"] = f"#!/bin/sh\necho {name} from conda\n"
        archive = _make_tar({path: text.encode() for path, text in files.items()}, "w:bz2")
        archive_path = write_file(directory / f"noarch/{name}-1.0-0.tar.bz2", archive)
        packages[archive_path.name] = {**index, "size": len(archive), "sha256": hashlib.sha256(archive).hexdigest()}
    write_file(directory / "noarch/repodata.json", json.dumps({"info": {"subdir": "noarch"}, "packages": packages}))


def _make_tar(files, mode="w"):
    with io.BytesIO() as archive:
        with tarfile.open(fileobj=archive, mode=mode) as tar:
            for path, content in files.items():
                entry = tarfile.TarInfo(path)
                entry.size, entry.mode = len(content), 0o755
                tar.addfile(entry, io.BytesIO(content))
        return archive.getvalue()


class _IndexRequestHandler(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        expected_authorization = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        if self.path.startswith("/private") and self.headers.get("Authorization") != expected_authorization:
            return self.send_error(401)
        return super().send_head()


if __name__ == "__main__":
    with http.server.ThreadingHTTPServer((HOST, PORT), partial(_IndexRequestHandler, directory=sys.argv[1])) as server:
        Path(sys.argv[1], "ready").touch()
        server.serve_forever()
