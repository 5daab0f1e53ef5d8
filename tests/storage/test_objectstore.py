"""Failures specific to object stores. A mock server on loopback injects the faults that MinIO cannot."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from datetime import UTC, datetime
from functools import partial
from urllib.parse import parse_qs, urlsplit

import boto3
import pytest

from dunnage.errors import StorageError
from dunnage.testing.stores import read_tree, write_tree
from tests.support.s3 import BUCKET
from tests.support.web import Handler, serve_http

CONTENT = bytes(range(256)) * 4096
LISTING_ENTRY_XML = (
    "<Contents><Key>{}</Key><Size>{}</Size><ETag>1</ETag><LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
)


class MockS3Handler(Handler):
    """Serves `objects`. Each GET of an object consumes the next item of `faults`."""

    def do_HEAD(self):
        self.send_headers(200 if self.key in self.server.objects else 404, len(self.server.objects.get(self.key, b"")))

    def do_GET(self):
        if "list-type" in self.path:
            [prefix] = parse_qs(urlsplit(self.path).query).get("prefix", [""])
            listing = "".join(
                LISTING_ENTRY_XML.format(key, len(content))
                for key, content in self.server.objects.items()
                if key.startswith(prefix)
            )
            self.send_headers(200, len(body := f"<ListBucketResult>{listing}</ListBucketResult>".encode()))
            self.wfile.write(body)
            return
        fault = self.server.faults.pop(0) if self.server.faults else None
        content = self.server.objects[self.key]
        if isinstance(fault, int):
            self.send_headers(fault, 0)
            return
        if byte_range := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            total_size, content = len(content), content[int(byte_range[1]) : int(byte_range[2]) + 1]
            self.send_headers(
                206, len(content), {"Content-Range": f"bytes {byte_range[1]}-{byte_range[2]}/{total_size}"}
            )
        else:
            self.send_headers(200, len(content))
        self.wfile.write(content[: len(content) // 2] if fault == "truncate" else content)

    @property
    def key(self):
        return self.path.removeprefix("/bucket/")

    def send_headers(self, status, length, extra_headers=()):
        self.send_response(status)
        headers = {"Content-Length": length, "ETag": "1", "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
        for name, value in {**headers, **dict(extra_headers)}.items():
            self.send_header(name, value)
        self.end_headers()


@pytest.fixture
def mock_s3(configure_s3):
    with serve_http(MockS3Handler) as server:
        server.objects, server.faults = {"d/file": CONTENT}, []
        configure_s3(server.server_port)
        yield server


@pytest.mark.parametrize("faults", [[503, 500], ["truncate", "truncate"]], ids=str)
def test_download_with_transient_faults_retries(mock_s3, storage, tmp_path, faults):
    mock_s3.faults = list(faults)
    storage.download("s3://bucket/d/file", tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == CONTENT
    assert not mock_s3.faults


def test_download_sets_mtime_from_object(mock_s3, storage, tmp_path):
    storage.download_directory("s3://bucket/d", tmp_path / "d")
    assert (tmp_path / "d/file").stat().st_mtime == datetime(2024, 1, 1, tzinfo=UTC).timestamp()


def test_interrupted_download_preserves_existing_file(mock_s3, storage, tmp_path):
    mock_s3.faults = ["truncate", 403]
    directory = write_tree(tmp_path / "local", {"file": b"old"})
    with pytest.raises(StorageError, match="cannot download s3://bucket/d/file"):
        storage.download("s3://bucket/d/file", directory / "file")
    assert read_tree(directory) == {"file": b"old"}


def test_interrupted_directory_download_creates_nothing(mock_s3, storage, tmp_path):
    mock_s3.objects["d/other"] = CONTENT
    mock_s3.faults = [None, "truncate", 403]
    with pytest.raises(StorageError, match="cannot download s3://bucket/d/"):
        storage.download_directory("s3://bucket/d", tmp_path / "local/d")
    assert os.listdir(tmp_path / "local") == []


@pytest.mark.parametrize("key", ["d/../x", "d/a/../../../x", "d//x"])
def test_download_directory_with_unsafe_key_raises(mock_s3, storage, tmp_path, key):
    mock_s3.objects[key] = b"x"
    with pytest.raises(StorageError, match=re.escape(key)):
        storage.download_directory("s3://bucket/d", tmp_path / "local/deep/d")
    assert not (tmp_path / "local").exists()


def test_download_directory_reads_console_markers_as_directories(mock_s3, storage, tmp_path):
    mock_s3.objects = {"d/": b"", "d/empty/": b"", "d/full/": b"", "d/full/file": b"1", "d/zero": b""}
    storage.download_directory("s3://bucket/d", tmp_path / "d")
    assert read_tree(tmp_path / "d") == {"empty/": b"", "full/file": b"1", "zero": b""}


def test_download_directory_with_marker_and_file_of_same_name_raises(mock_s3, storage, tmp_path):
    mock_s3.objects = {"d/name": b"1", "d/name/": b""}
    with pytest.raises(StorageError, match="s3://bucket/d/name is both a file and a directory"):
        storage.download_directory("s3://bucket/d", tmp_path / "d")


@pytest.mark.parametrize("readable_keys", [["*"], ["empty/*", "full/*", "zero"]], ids=["prefix", "subdirectories"])
def test_download_directory_with_markers_under_prefix_policy_succeeds(
    remote, storage, tmp_path, monkeypatch, readable_keys
):
    prefix = remote.rpartition("/")[2]
    make_client = partial(boto3.Session().client, endpoint_url=os.environ["AWS_ENDPOINT_URL"], region_name="us-east-1")
    objects = {"": b"", "empty/": b"", "full/": b"", "full/file": b"1", "zero": b""}
    for key, content in objects.items():
        make_client("s3").put_object(Bucket=BUCKET, Key=f"{prefix}/{key}", Body=content)
    bucket_arn, condition = f"arn:aws:s3:::{BUCKET}", {"StringLike": {"s3:prefix": f"{prefix}/*"}}
    object_arns = [f"{bucket_arn}/{prefix}/{key}" for key in readable_keys]
    statements = [
        {"Effect": "Allow", "Action": "s3:ListBucket", "Resource": bucket_arn, "Condition": condition},
        {"Effect": "Allow", "Action": "s3:GetObject", "Resource": object_arns},
    ]
    credentials = make_client("sts").assume_role(
        RoleArn="arn:aws:iam::123456789012:role/reader",
        RoleSessionName="reader",
        Policy=json.dumps({"Version": "2012-10-17", "Statement": statements}),
    )["Credentials"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", credentials["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", credentials["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", credentials["SessionToken"])

    with pytest.raises(StorageError, match="403"):
        storage.stat(remote)
    assert storage.is_directory(remote)
    storage.download_directory(remote, tmp_path / "d")
    assert read_tree(tmp_path / "d") == {"empty/": b"", "full/file": b"1", "zero": b""}


def test_ranged_download_of_replaced_object_raises(remote, storage, tmp_path, monkeypatch):
    monkeypatch.setattr("dunnage_objectstore.store._RANGE_BYTES", 1000)
    monkeypatch.setattr("dunnage_objectstore.store._STREAMS_PER_OBJECT", 1)
    write_tree(tmp_path, {"old": b"o" * 3000, "new": b"n" * 3000})
    storage.upload([(tmp_path / "old", remote)])
    with pytest.raises(OSError, match="replaced during the download"):
        storage.get_store(remote).download(
            remote, str(tmp_path / "downloaded"), lambda byte_count: storage.upload([(tmp_path / "new", remote)])
        )


def test_request_with_invalid_credentials_reports_authorization_error(remote, storage, tmp_path, monkeypatch):
    storage.upload_directory(write_tree(tmp_path / "tree", {"file": b"1"}), remote)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    for operation in (
        lambda: storage.stat(f"{remote}/file"),
        lambda: storage.list(remote),
        lambda: storage.upload([(tmp_path / "tree/file", f"{remote}/other")]),
    ):
        with pytest.raises(StorageError, match=f"{remote}.*(403 Forbidden|SignatureDoesNotMatch)") as exc_info:
            operation()
        assert "not-the-secret" not in str(exc_info.value)


@pytest.mark.parametrize(
    ("uri", "message"),
    [("s3://no-such-bucket/x", "NoSuchBucket"), ("s3:///x", "no bucket"), ("s3://bucket//x", "starts with a slash")],
)
def test_download_with_invalid_uri_reports_cause(remote, storage, tmp_path, uri, message):
    with pytest.raises(StorageError, match=f"{uri}.*{message}"):
        storage.download(uri, tmp_path / "x")


def test_presigned_url_works_without_credentials(remote, storage):
    uri = f"{remote}/a b+c"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.open(urllib.request.Request(storage.sign(uri, "PUT", 60), b"signed", method="PUT")).close()
    with opener.open(storage.sign(uri, "GET", 60)) as response:
        assert response.read() == b"signed"


@pytest.mark.parametrize("uri", ["az://container/key", "abfs://container@account.dfs.core.windows.net/key"])
def test_download_from_azure_uri_succeeds(mock_s3, storage, tmp_path, monkeypatch, uri):
    for name in [name for name in os.environ if name.startswith("AZURE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", f"http://127.0.0.1:{mock_s3.server_port}")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "account")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", "ZHVtbXk=")
    mock_s3.objects = {"/container/key": b"azure"}
    storage.download(uri, tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == b"azure"


def test_download_from_gcs_uri_succeeds(mock_s3, storage, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GOOGLE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GOOGLE_BASE_URL", f"http://127.0.0.1:{mock_s3.server_port}")
    account = '{"disable_oauth": true, "client_email": "", "private_key": "", "private_key_id": ""}'
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", account)
    mock_s3.objects = {"key": b"google"}
    storage.download("gs://bucket/key", tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == b"google"


def test_request_after_fork_fails_only_in_child(remote):
    script = """
import os, signal, sys
from dunnage import File
file = File(sys.argv[1])
file.exists_sync()
child = os.fork()
signal.alarm(20)
if child:
    os.wait()
print(file.exists_sync())
"""
    result = subprocess.run([sys.executable, "-c", script, remote], capture_output=True, text=True)
    assert "Start workers with 'spawn'" in result.stderr
    assert result.stdout == "False\n"


def test_large_transfer_uses_bounded_memory(remote, tmp_path):
    script = """
import re, sys
from dunnage import Plugins
from dunnage.storage import Storage
uri, path = sys.argv[1:]
with open(path, "wb") as file:
    file.truncate(400 * 2**20)
storage = Storage(Plugins())
storage.upload([(path, uri)])
storage.download(uri, path)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    if not os.path.exists("/proc/self/status"):
        pytest.skip("peak memory is read from /proc")
    peak_kib = int(subprocess.check_output([sys.executable, "-c", script, remote, tmp_path / "file"]))
    (tmp_path / "file").unlink()
    assert peak_kib < 200 * 1024
