"""The HTTP store, including faulty and non-compliant servers."""

import gzip
import itertools
import logging
import os
import random
import time
import traceback
from base64 import b64decode, b64encode
from pathlib import Path

import pytest

from dunnage import Dir, File
from dunnage._staging.inputs.remote import RemoteInputs
from dunnage.backends import Source
from dunnage.errors import StorageError
from dunnage.storage._locations import get_sibling_location
from dunnage_http.client import make_status_error, send_request
from tests.support import web
from tests.support.s3 import find_free_port

OLD_CONTENT, NEW_CONTENT = (random.Random(seed).randbytes(2**21) for seed in range(2))


@pytest.fixture
def download_bytes(site, storage, tmp_path):
    site.files["/a"] = OLD_CONTENT

    def download_path(path="/a"):
        storage.download(site.url + path, tmp_path / "file")
        return (tmp_path / "file").read_bytes()

    return download_path


@pytest.fixture
def signed_url(site):
    """A URL that redirects to /a with another signature for each request."""
    counter = itertools.count()
    site.files |= {"/a": OLD_CONTENT, "/signed": lambda: f"/a?signature=s3cret{next(counter)}"}
    return f"{site.url}/signed"


@pytest.fixture
def netrc(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login guest password netrc\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))


@pytest.fixture
def non_utc_time_zone():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("TZ", "EST5")
        time.tzset()
        yield
    time.tzset()


class RetryAfterHandler(web.Handler):
    """Responds 503 with `retry_after` to the first `failure_count` GETs. Its clock is stopped in 1994."""

    def do_GET(self):
        self.server.request_times.append(time.monotonic())
        is_available = len(self.server.request_times) > self.server.failure_count
        self.send_reply(200 if is_available else 503, b"content", {"Retry-After": self.server.retry_after})

    def date_time_string(self, timestamp=None):
        return "Sun, 06 Nov 1994 08:49:30 GMT"


@pytest.fixture
def unavailable_site(site):
    with web.serve_http(RetryAfterHandler) as server:
        server.request_times, server.failure_count = [], 1
        yield server


def get_logins(server):
    """Return the distinct `user:password` strings that `server` received."""
    return {
        b64decode(headers.get("Authorization", "").removeprefix("Basic ")).decode() for *_, headers in server.requests
    }


def stage_input(storage, url):
    """Return the cache key data and the content that a task call gets for `url`."""
    sources = [Source(url, "x", False)]
    with RemoteInputs(storage) as inputs:
        return inputs.get_versions(sources)[url], Path(inputs.download(sources)[url]).read_bytes()


def test_download_sets_mtime_from_last_modified(site, download_bytes, tmp_path):
    site.headers["Last-Modified"] = "Thu, 01 Jan 1970 00:01:40 GMT"
    assert download_bytes() == OLD_CONTENT
    assert (tmp_path / "file").stat().st_mtime == 100


@pytest.mark.parametrize("head_status", [None, 403, 404, 405, 501])
def test_download_without_head_or_content_length_succeeds(site, download_bytes, head_status):
    site.head_status = head_status
    site.headers = {"Content-Length": None, "Last-Modified": "yesterday"}
    assert download_bytes() == OLD_CONTENT


def test_download_with_content_encoding_is_not_decoded(site, download_bytes):
    site.files["/a.gz"] = compressed = gzip.compress(b"reads")
    site.headers["Content-Encoding"] = "gzip"
    assert download_bytes("/a.gz") == compressed
    assert site.gets()[0]["Accept-Encoding"] == "identity"


def test_download_with_progress_resets_retry_count(site, download_bytes):
    site.faults = [503, "truncate", 429, "truncate", "truncate", "truncate", "truncate"]
    assert download_bytes() == OLD_CONTENT
    assert int(site.gets()[-1]["Range"].strip("bytes=-")) > len(OLD_CONTENT) * 0.9


@pytest.mark.parametrize("retry_after", ["1", "Sun, 06 Nov 1994 08:49:31 GMT"])
def test_retry_waits_for_retry_after(unavailable_site, retry_after):
    unavailable_site.retry_after = retry_after
    assert File(f"{unavailable_site.url}/a").read_bytes() == b"content"
    assert unavailable_site.request_times[1] - unavailable_site.request_times[0] >= 1


@pytest.mark.parametrize(
    ("retry_after", "expected_seconds"),
    [
        ("7 ", 7),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 7),
        ("Sunday, 06-Nov-94 08:49:37 GMT", 7),
        ("Sun Nov  6 08:49:37 1994", 7),
        ("Mon, 07 Nov 1994 08:49:37 GMT", 60),
        ("Sat, 05 Nov 1994 08:49:37 GMT", 0),
        ("tomorrow", 0),
        (None, 0),
    ],
)
def test_retry_after_is_relative_to_server_clock(unavailable_site, non_utc_time_zone, retry_after, expected_seconds):
    unavailable_site.retry_after = retry_after
    with send_request("GET", unavailable_site.url, {}) as response:
        assert make_status_error(response).retry_after_seconds == expected_seconds


@pytest.mark.parametrize("etag", ["strong", "ignored", 'W/"weak"', None])
def test_download_of_changed_file_restarts(site, download_bytes, etag):
    site.ignores_if_range = etag != "strong"
    if etag not in ("strong", "ignored"):
        site.headers["ETag"] = etag
    site.faults = ["truncate", lambda: site.files.update({"/a": NEW_CONTENT})]
    assert download_bytes() == NEW_CONTENT


@pytest.mark.parametrize(
    ("faults", "message"), [(["truncate"] * 9, "connection failed"), ([503] * 9, "503"), ([403], "403"), ([206], "206")]
)
def test_failed_download_leaves_no_file(site, download_bytes, tmp_path, faults, message):
    site.headers["ETag"], site.faults = None, faults
    with pytest.raises(StorageError, match=f"cannot download {site.url}/a: .*{message}"):
        download_bytes()
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("headers", [{}, {"ETag": None}], ids=["ETag", "no ETag"])
def test_truncated_download_without_content_length_is_retried(site, download_bytes, headers):
    site.headers, site.faults = headers, [{"Content-Length": None}]
    assert download_bytes() == OLD_CONTENT


def test_truncated_download_without_any_size_is_retried(site, download_bytes):
    site.head_status, site.headers, site.faults = 405, {"Content-Length": None}, [None, {"Content-Length": None}]
    assert download_bytes() == OLD_CONTENT
    assert site.faults == []


@pytest.mark.parametrize(
    "headers", [{"Content-Length": None, "ETag": None}, {"Content-Length": 2**20}], ids=["no length", "same ETag"]
)
def test_download_shorter_than_head_size_raises(site, download_bytes, tmp_path, headers):
    site.faults = [headers] * 9
    with pytest.raises(StorageError, match=f"cannot download {site.url}/a: .* only 1,048,576 of 2,097,152 bytes"):
        download_bytes()
    assert os.listdir(tmp_path) == []


def test_truncated_download_from_failing_server_raises(site, download_bytes):
    def start_outage():
        site.head_status, site.faults = 503, [503] * 9
        return {"Content-Length": None, "ETag": None}

    site.faults = [start_outage]
    with pytest.raises(StorageError, match="503"):
        download_bytes()


@pytest.mark.parametrize("headers", [{}, {"ETag": None}], ids=["ETag", "no ETag"])
def test_download_of_file_that_shrinks_after_head_succeeds(site, download_bytes, headers):
    site.headers, site.faults = headers, [lambda: site.files.update({"/a": b"short"})]
    assert download_bytes() == b"short"


def test_stat_with_changed_redirect_target_changes_version(site, storage, download_bytes):
    site.headers["ETag"] = '"1"'
    site.files |= {"/b": NEW_CONTENT, "/latest": "/a"}
    initial_entry = storage.stat(f"{site.url}/latest")
    site.files["/latest"] = "/b"
    assert storage.stat(f"{site.url}/latest") != initial_entry
    assert download_bytes("/latest") == NEW_CONTENT


def test_input_with_changed_redirect_query_gets_new_key_and_content(site, storage):
    site.headers["ETag"] = '"1"'
    site.files = {"/a?id=1": b"1", "/a?id=2": b"2", "/latest": "/a?id=1"}
    old_key, old_content = stage_input(storage, f"{site.url}/latest")
    site.files["/latest"] = "/a?id=2"
    new_key, new_content = stage_input(storage, f"{site.url}/latest")
    assert (old_content, new_content) == (b"1", b"2")
    assert old_key != new_key


def test_input_with_signed_redirect_has_stable_key_without_signature(storage, signed_url, caplog):
    caplog.set_level(logging.DEBUG)
    key, content = stage_input(storage, signed_url)
    assert stage_input(storage, signed_url) == (key, content)
    assert "s3cret" not in f"{key} {storage.stat(signed_url)} {caplog.text}"


@pytest.mark.parametrize(
    ("path", "version"), [("/a?id=1", '"1"'), ("/latest?id=1", '"1" {url}/a'), ("/indirect", '"1" {url}/a')]
)
def test_version_without_query_in_redirect_target_matches_stored_keys(site, storage, path, version):
    site.headers["ETag"] = '"1"'
    site.files = {"/a": b"1", "/latest": "/a", "/indirect": "/latest?id=1"}
    assert storage.stat(site.url + path).version == version.format(url=site.url)


def test_download_with_signed_redirect_resumes_with_same_credentials(site, signed_url):
    site.files["/login"] = f"{site.url}/signed"  # An absolute target has no userinfo.
    site.faults = [None, None, "truncate"]
    assert File(f"{site.url.replace('//', '//me:password@')}/login").read_bytes() == OLD_CONTENT
    first_headers, *_, last_headers = site.gets()
    assert last_headers["Range"] == f"bytes={len(OLD_CONTENT) // 2}-"
    assert last_headers["Authorization"] == first_headers["Authorization"]


def test_download_with_expired_redirect_signature_restarts(site, signed_url):
    site.faults = [None, "truncate", 403]
    assert File(signed_url).read_bytes() == OLD_CONTENT


@pytest.mark.parametrize(("target", "expected_content"), [("/b", "new"), ("/a?id=1", "old")])
def test_download_with_changed_redirect_does_not_mix_resources(site, download_bytes, target, expected_content):
    site.headers["ETag"] = '"1"'
    site.files |= {"/b": OLD_CONTENT, "/a?id=2": NEW_CONTENT, "/latest": target}
    site.faults = [None, "truncate", lambda: site.files.update({"/latest": "/a?id=2"})]
    assert download_bytes("/latest") == {"old": OLD_CONTENT, "new": NEW_CONTENT}[expected_content]


@pytest.mark.parametrize(
    ("target", "message"), [("/loop", "too many redirects"), ("file:///nothing", "not a valid HTTP URL")]
)
def test_download_with_invalid_redirect_raises(site, download_bytes, target, message):
    site.files["/loop"] = target
    with pytest.raises(StorageError, match=message):
        download_bytes("/loop")


def test_request_includes_userinfo_and_query(site):
    site.files["/a"] = b"1"
    with File(f"{site.url.replace('//', '//me:p%40ss@')}/a?token=t").open_sync() as stream:
        assert stream.read() == b"1"
    _, path, headers = site.requests[-1]
    assert (path, headers["Authorization"]) == ("/a?token=t", f"Basic {b64encode(b'me:p@ss').decode()}")


@pytest.mark.parametrize(
    ("userinfo", "expected_login"),
    [
        ("me:url@", "me:url"),
        ("guest:url@", "guest:url"),
        ("me@", "me:"),
        ("guest@", "guest:netrc"),
        ("", "guest:netrc"),
    ],
)
def test_userinfo_overrides_netrc_across_redirect_and_resume(site, netrc, userinfo, expected_login):
    site.files = {"/a": OLD_CONTENT, "/latest": f"{site.url}/a?id=1"}
    site.faults = [None, "truncate"]
    assert File(f"{site.url.replace('//', f'//{userinfo}')}/latest").read_bytes() == OLD_CONTENT
    assert get_logins(site) == {expected_login}


@pytest.mark.parametrize(("userinfo", "expected_login"), [("", "guest:netrc"), ("other:target@", "other:target")])
def test_redirect_to_other_origin_does_not_forward_userinfo(site, netrc, userinfo, expected_login):
    with web.site() as other_site:
        other_site.files["/a"], other_site.faults = OLD_CONTENT, ["truncate"]
        site.files["/latest"] = f"{other_site.url.replace('//', f'//{userinfo}')}/a?id=1"
        assert File(f"{site.url.replace('//', '//me:url@')}/latest").read_bytes() == OLD_CONTENT
    assert (get_logins(site), get_logins(other_site)) == ({"me:url"}, {expected_login})


@pytest.mark.parametrize("password", ["s3cret", "s3cret/s3cret", "s3cret#s3cret", "s3cret@s3cret"])
@pytest.mark.parametrize("fault", ["missing", "unauthorized", "truncate", "no server", "not TLS"])
def test_failed_download_redacts_credentials(site, tmp_path, caplog, password, fault):
    caplog.set_level(logging.DEBUG)
    site.files = {} if fault == "missing" else {"/a": b"12"}
    site.faults = {"unauthorized": [401] * 9, "truncate": ["truncate"] * 9}.get(fault, [])
    scheme = "https" if fault == "not TLS" else "http"
    port = find_free_port() if fault == "no server" else site.server_port
    url = f"{scheme}://localhost:{password}@127.0.0.1:{port}/a?token={password}"
    for action in (File(url).download_sync, Dir(url).download_sync, File(url).__fspath__):
        with pytest.raises(StorageError, match=rf"\*\*\*@127.0.0.1:{port}/a\?\*\*\*") as exc_info:
            action()
        assert "s3cret" not in "".join(traceback.format_exception(exc_info.value)) + caplog.text + repr(File(url))


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://example.org/x/a%20b.fq.gz?sig=a/b.txt#part", "a b.fq.gz"),
        ("HTTP://example.org/@scope/a@2.tgz", "a@2.tgz"),
        ("https://example.org/..%2Fa", "..%2Fa"),
        ("https://me:secret@example.org?id=1", "example.org"),
        ("s3://bucket/a%20b?c", "a%20b?c"),
    ],
)
def test_file_name_of_url_is_last_path_component(url, name):
    assert File(url).name == name


def test_sibling_location_keeps_userinfo_and_query():
    assert (
        get_sibling_location("https://me:p@example.org/x/a%20b?k=1/2", "a b.bai")
        == "https://me:p@example.org/x/a%20b.bai?k=1/2"
    )


def test_url_as_directory_or_destination_is_rejected(site, tmp_path):
    with pytest.raises(StorageError, match="does not support directories"):
        Dir(site.url).list_files_sync()
    with pytest.raises(StorageError, match="read-only"), File(f"{site.url}/a").open_sync("w"):
        pytest.fail("the block ran")
    with pytest.raises(StorageError, match="read-only"):
        Dir.from_local_sync(tmp_path, site.url)
    assert site.requests == []
