import os
import shutil
import uuid

import pytest

from dunnage import Plugins
from dunnage.storage import Storage
from tests.support import s3, web


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    if not shutil.which("minio"):
        pytest.skip("minio is not installed")
    with s3.run_minio(tmp_path_factory.mktemp("minio")) as port:
        yield port


@pytest.fixture
def configure_s3(monkeypatch):
    """A function that points S3 clients at a loopback port, replacing the developer's own AWS settings."""

    def set_environment(port):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in s3.make_environment(port).items():
            monkeypatch.setenv(name, value)

    return set_environment


@pytest.fixture
def remote(s3_port, configure_s3):
    """The URI of an unused directory on the S3 server."""
    configure_s3(s3_port)
    return f"s3://{s3.BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture(params=["directory", "s3"])
def store(request, tmp_path, monkeypatch):
    """The value of DUNNAGE_STORAGE: a local directory, then an S3 prefix."""
    root = request.getfixturevalue("remote") if request.param == "s3" else str(tmp_path / "store")
    monkeypatch.setenv("DUNNAGE_STORAGE", root)
    return root


@pytest.fixture
def storage():
    return Storage(Plugins())


@pytest.fixture
def site(monkeypatch):
    """An HTTP file server. The HTTP client retries without delay."""
    monkeypatch.setattr("dunnage_http.client._RETRY_DELAYS_SECONDS", (0, 0, 0))
    monkeypatch.setenv("no_proxy", "*")
    with web.site() as server:
        yield server
