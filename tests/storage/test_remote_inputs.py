"""Calls share their downloads, and a cache key identifies the content that its call read."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pytest

from dunnage import File, Stdout, container_task
from dunnage._staging.inputs.remote import RemoteInputs
from dunnage.backends import Source
from dunnage.errors import InputError
from dunnage.testing.stores import write_tree


@pytest.fixture
def sources(site):
    site.files["/a"] = b"old"
    return [Source(f"{site.url}/a", "x", False)]


def download_source(inputs, sources):
    [path] = inputs.download(sources).values()
    return Path(path)


def read_source(storage, sources):
    with RemoteInputs(storage) as inputs:
        return download_source(inputs, sources).read_bytes()


def get_versions(storage, sources):
    with RemoteInputs(storage) as inputs:
        return inputs.get_versions(sources)


def test_unchanged_input_is_downloaded_once(site, storage, sources, home):
    assert [read_source(storage, sources) for _ in range(3)] == [b"old"] * 3
    assert len(site.gets()) == 1
    with RemoteInputs(storage) as active_inputs:
        active_path = download_source(active_inputs, sources)
        site.files["/a"] = b"new"
        assert read_source(storage, sources) == b"new"
        assert active_path.read_bytes() == b"old"
    assert [path.read_bytes() for path in home.glob("work/*/data")] == [b"new"]


@pytest.mark.parametrize("headers", [{}, {"ETag": None}], ids=["ETag", "no ETag"])
def test_concurrent_calls_share_one_download(site, storage, sources, headers):
    site.headers, barrier = headers, threading.Barrier(8, timeout=30)

    def run_call(_):
        with RemoteInputs(storage) as inputs:
            barrier.wait()
            return download_source(inputs, sources).read_bytes()

    with ThreadPoolExecutor(8) as executor:
        assert set(executor.map(run_call, range(8))) == {b"old"}
    assert len(site.gets()) == 1


@pytest.mark.parametrize("etag", [None, 'W/"1"'])
def test_versions_without_strong_etag_use_content_digest(site, storage, sources, etag):
    site.headers = {"ETag": etag, "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
    with RemoteInputs(storage) as inputs:
        initial_versions = inputs.get_versions(sources)
        assert get_versions(storage, sources) == initial_versions
        site.files["/a"] = b"new"
        assert get_versions(storage, sources) != initial_versions
        assert (download_source(inputs, sources).read_bytes(), inputs.get_versions(sources)) == (
            b"old",
            initial_versions,
        )


@pytest.mark.parametrize("is_dir", [False, True])
def test_download_of_input_replaced_after_listing_raises(remote, storage, tmp_path, is_dir):
    write_tree(tmp_path, {"old": b"old", "new": b"new"})
    sources = [Source(remote if is_dir else f"{remote}/a", "x", is_dir)]
    storage.upload([(tmp_path / "old", f"{remote}/a")])
    with RemoteInputs(storage) as inputs:
        inputs.get_versions(sources)
        storage.upload([(tmp_path / "new", f"{remote}/a")])
        with pytest.raises(InputError, match="input x: it was modified after the call was made"):
            inputs.download(sources)


def test_download_with_other_etag_than_head_succeeds(site, storage, sources):
    with RemoteInputs(storage) as inputs:
        inputs.get_versions(sources)
        site.files["/a"] = lambda: b"get" if site.requests[-1][0] == "GET" else b"old"
        assert download_source(inputs, sources).read_bytes() == b"get"


@pytest.mark.parametrize("cache", ["auto", "disable"])
def test_submit_with_remote_input_that_changes_while_queued_fails(site, cache):
    @container_task(image="unused", script="cat {{.paths.files}}", backend="host", cache=cache, local_logs=False)
    def concatenate(files: list[File]) -> Stdout: ...

    site.files = {"/a": b"old", "/b": b"!"}
    first_file, upstream = File(f"{site.url}/a"), Future()
    outdated = concatenate.submit([first_file, upstream])
    site.files["/a"] = b"new"
    current = concatenate.submit([first_file, upstream])
    upstream.set_result(File(f"{site.url}/b"))
    with pytest.raises(InputError, match="modified after the call was made"):
        outdated.result()
    assert current.result() == "new!"


def test_versions_match_cache_key_format_of_first_release(remote, storage, tmp_path):
    storage.upload_directory(write_tree(tmp_path, {"a": b"1", "empty/": b""}), remote)
    entry = ["a", 1, f'"{hashlib.md5(b"1").hexdigest()}"']
    versions = get_versions(storage, [Source(file := f"{remote}/a", "x", False), Source(remote, "y", True)])
    assert json.loads(json.dumps(versions)) == {file: [file, entry], remote: [remote, [entry], ["", "empty"]]}


@pytest.mark.parametrize("corrupt_file", [Path.unlink, lambda path: path.write_bytes(b"bad")])
def test_corrupted_copy_is_downloaded_again(site, storage, sources, corrupt_file):
    site.headers["Last-Modified"] = "Mon, 01 Jan 2024 00:00:00 GMT"
    with RemoteInputs(storage) as inputs:
        corrupt_file(download_source(inputs, sources))
    assert read_source(storage, sources) == b"old"


def test_idle_copies_over_size_limit_evict_least_recently_used(site, storage, home, monkeypatch):
    monkeypatch.setattr("dunnage_downloads.cache._MAX_IDLE_BYTES", 20)
    site.files = {f"/{name}": name.encode() * 10 for name in "abc"}
    for name in "abac":
        read_source(storage, [Source(f"{site.url}/{name}", "x", False)])
    assert sorted(path.read_text()[0] for path in home.glob("work/*/data")) == ["a", "c"]


def test_cancelled_download_leaves_no_files(storage, sources, home):
    def raise_interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), RemoteInputs(storage, raise_interrupt) as inputs:
        inputs.download(sources)
    assert list(home.glob("work/*")) == []


def test_copies_are_removed_at_exit_only_by_parent_process(sources, home):
    script = """
import os, sys
from dunnage import File, Stdout, container_task
from dunnage._staging.inputs.remote import RemoteInputs
from dunnage.backends import Source
from dunnage.storage import Storage
with RemoteInputs(Storage.default()) as inputs:
    [path] = inputs.download([Source(sys.argv[1], "x", False)]).values()
if os.fork():
    os.wait()
    print(open(path).read())
"""
    assert subprocess.check_output([sys.executable, "-c", script, sources[0].location]) == b"old\n"
    assert os.listdir(home / "work") == []
