"""The shared cache, in a directory and on a real S3 server. Each home stands for another user."""

import hashlib
import json
import logging
import os
import shutil
import stat
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import pytest

from dunnage import Cache, Dir, File, PodTemplate, Secret, Stdout, Temporary, runtime
from dunnage.errors import DefinitionError
from dunnage.storage import Storage
from dunnage_cache import shared
from dunnage_cache.shared_tasks import get_shared_cache
from dunnage_state import hold_lock
from tests.cache.support import PRINT_NONCE
from tests.storage.conftest import configure_s3, remote, s3_port  # noqa: F401
from tests.support import make_host_task, s3, wait_until, write_file

WRITE_NONCE = f"{PRINT_NONCE} > {{{{.outputs.o}}}}"
only_directory = pytest.mark.parametrize("location", ["directory"], indirect=True)


@pytest.fixture(params=["directory", "s3"])
def location(request, tmp_path, monkeypatch):
    if request.param == "s3":
        location = request.getfixturevalue("remote")
    else:
        os.mkdir(location := str(tmp_path / "shared"))
    monkeypatch.setenv("DUNNAGE_SHARED_CACHE", location)
    monkeypatch.setenv("DUNNAGE_SHARED_CACHE_MODE", "read-write")
    return location


@pytest.fixture
def switch_home(tmp_path, monkeypatch):
    """A function that continues with an empty home, and returns it."""

    def switch_home():
        runtime.shutdown()
        monkeypatch.setenv("DUNNAGE_HOME", str(home := tmp_path / uuid.uuid4().hex))
        return home

    return switch_home


def make_task(script, inputs=None, outputs=None, **options):
    return make_host_task(script, inputs, outputs, **{"cache": "auto", **options})


def list_objects(location, kind):
    """Return the URIs of the `entries` or the `files`."""
    entries = Storage.default().get_store(location).list(directory := f"{location}/v3/{kind}")
    return [f"{directory}/{entry.key}" for entry in entries if not entry.key.endswith((".keep", "/"))]


def list_warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def test_other_home_hits_values_and_keeps_entry(location, switch_home, monkeypatch, caplog):
    script = f"{PRINT_NONCE}; echo 7 > {{{{.outputs.n}}}}; echo 2 > {{{{.outputs.x}}}}"
    task = make_task(script, outputs={"nonce": Stdout, "n": int, "x": float, "absent": int | None})
    expected = task()
    switch_home()
    result = task.run({})
    assert (tuple(result.outputs.values()), result.cached) == (expected, True)
    assert list_warnings(caplog) == []
    monkeypatch.delenv("DUNNAGE_SHARED_CACHE")
    assert task() == expected


def test_other_home_gets_directory_with_modes_and_links(location, switch_home):
    script = f"""mkdir -p {{{{.outputs.d}}}}; cd {{{{.outputs.d}}}}; mkdir empty; {PRINT_NONCE} > tool; chmod 755 tool
        echo text > private; chmod 600 private; : > zero; chmod 644 zero; ln -s tool link
        dd if=/dev/null of=sparse bs=1 seek=3000000 2> /dev/null"""

    def describe_tree(directory):
        paths = Path(directory).rglob("*")
        return {path.name: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in paths}

    task = make_task(script, outputs={"d": Dir})
    expected = describe_tree(task())
    switch_home()
    assert describe_tree(task()) == expected
    assert [stat.S_IMODE(expected[name][0]) for name in ("tool", "private", "zero")] == [0o755, 0o600, 0o644]


def test_resumed_pipeline_downloads_only_what_it_reads(location, switch_home):
    first = make_task(WRITE_NONCE, outputs={"o": File})
    second = make_task("tr 0-9 a-j < {{.paths.f}} > {{.outputs.o}}", {"f": File}, {"o": File})
    expected = Path(second(first())).read_bytes()
    home = switch_home()
    result = second(first())
    assert list(home.glob("cache/objects/*/*")) == []
    assert Path(result).read_bytes() == expected
    assert [path.read_bytes() for path in home.glob("cache/objects/*/*")] == [expected]


def test_call_that_misses_downloads_its_input(location, switch_home):
    first = make_task(WRITE_NONCE, outputs={"o": File})
    expected = Path(first()).read_text().strip()
    switch_home()
    assert make_task("cat {{.paths.f}}", {"f": File}, {"o": Stdout})(first()).strip() == expected


@only_directory
def test_concurrent_readers_download_file_once(location, switch_home, monkeypatch):
    task = make_task(WRITE_NONCE, outputs={"o": File})
    expected, fetched_records, fetch_file = Path(task()).read_text(), [], shared.SharedCache.fetch_file

    def fetch_after_contention(cache, record, destination):
        fetched_records.append(record)
        wait_until(lambda: contended.is_set() or len(fetched_records) > 1)
        return fetch_file(cache, record, destination)

    switch_home()
    contended, files = threading.Event(), [task(), task()]
    monkeypatch.setattr("dunnage_cache.entry.hold_lock", partial(hold_lock, on_wait=contended.set))
    monkeypatch.setattr(shared.SharedCache, "fetch_file", fetch_after_contention)
    with ThreadPoolExecutor() as executor:
        assert list(executor.map(lambda file: Path(file).read_text(), files)) == [expected] * 2
    assert len(fetched_records) == 1


@only_directory
def test_key_is_independent_of_input_path_and_mtime(location, switch_home, tmp_path):
    task = make_task(f"cat {{{{.paths.f}}}}; {PRINT_NONCE}", {"f": File}, {"o": Stdout})
    expected = task(write_file(tmp_path / "first/reads.txt"))
    switch_home()
    os.utime(path := write_file(tmp_path / "second/reads.txt"), (1, 1))
    path.chmod(0o600)
    assert task(path) == expected


def test_default_mode_writes_nothing_and_reports_empty_location_once(location, monkeypatch, caplog):
    monkeypatch.delenv("DUNNAGE_SHARED_CACHE_MODE")
    task = make_task("echo {{.inputs.n}}", {"n": int}, {"o": Stdout})
    assert [task(1), task(2)] == ["1", "2"]
    assert list_objects(location, "entries") == list_objects(location, "files") == []
    [warning] = list_warnings(caplog)
    assert f"{location} (DUNNAGE_SHARED_CACHE) has no entries" in warning


@only_directory
def test_local_hit_makes_no_request(location, make_nonce_task, monkeypatch):
    task = make_nonce_task()
    expected, requests = task(), []
    for method in ("load_manifest", "fetch_file", "save"):
        monkeypatch.setattr(shared.SharedCache, method, lambda *arguments: requests.append(arguments))
    assert (task(), requests) == (expected, [])


@only_directory
def test_temporary_content_is_not_uploaded_and_later_step_hits(location, switch_home):
    first = make_task(WRITE_NONCE, outputs={"o": Annotated[File, Temporary]})
    second = make_task("tr 0-9 a-j < {{.paths.f}}; echo end", {"f": File}, {"o": Stdout})
    expected = second(first())
    assert [Path(path).read_text().strip() for path in list_objects(location, "files")] == [expected.strip()]
    switch_home()
    assert second(first()) == expected


DAMAGES = {
    "deleted": None,
    "truncated": lambda content: content[:-2],
    "extended": lambda content: content + b" " * 10,
    "changed": lambda content: content[:-4] + bytes([content[-4] ^ 1]) + content[-3:],
}


@pytest.mark.parametrize("kind", ["entries", "files"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_object_runs_call_again_and_is_repaired(location, switch_home, tmp_path, kind, damage):
    task = make_task(f"echo >> {tmp_path}/runs; echo content > {{{{.outputs.o}}}}", outputs={"o": File})
    task()
    [uri], storage = list_objects(location, kind), Storage.default()
    if change_content := DAMAGES[damage]:
        storage.download(uri, path := tmp_path / "object")
        storage.upload([(write_file(path, change_content(path.read_bytes())), uri)])
    else:
        storage.get_store(uri).delete(uri)
    for _ in range(2):
        switch_home()
        assert Path(task()).read_text() == "content\n"
        assert (tmp_path / "runs").read_text() == "\n\n"


@only_directory
@pytest.mark.parametrize("kind", ["entries", "files"])
@pytest.mark.parametrize("create_node", [os.mkfifo, os.mkdir, lambda path: os.symlink("/dev/zero", path)])
def test_object_that_is_no_regular_file_is_miss(location, switch_home, kind, create_node):
    task = make_task("echo [1] > {{.outputs.o}}", outputs={"o": list[int]})
    task()
    [path] = list_objects(location, kind)
    os.unlink(path)
    create_node(path)
    switch_home()
    result = task.run({})
    assert (result.outputs, result.cached) == ({"o": [1]}, False)


def add_file(path, **fields):
    def change_entry(entry):
        record = dict(zip(["digest", "size", "mode", "mtime_ns", "inode"], entry["files"]["outputs/o"], strict=True))
        entry["files"][path] = list((record | {"inode": 99} | fields).values())

    return change_entry


INVALID_CHANGES = {
    "parent path": add_file("outputs/../../escaped"),
    "absolute path": add_file("/escaped"),
    "long name": add_file("outputs/" + "x" * 256),
    "unencodable name": add_file("outputs/\ud800"),
    "path as digest": add_file("outputs/o", digest="../" * 21 + "x"),
    "negative size": add_file("outputs/o", size=-1),
    "setuid": add_file("outputs/o", mode=0o4755),
    "symlink": lambda entry: entry["symlinks"].update({"outputs/link": "/"}),
    "other key": lambda entry: entry["identity"].update(command="0" * 64),
    "value of other type": lambda entry: entry.update(values={"o": "7"}),
    "value of other name": lambda entry: entry.update(values={"other": 7}),
    "unencodable task": lambda entry: entry.update(task="\ud800"),
    "huge time": lambda entry: entry.update(created_at=10**400),
    "future time": lambda entry: entry.update(created_at=10**12),
    "unknown field": lambda entry: entry.update(other=1),
    "files as list": lambda entry: entry.update(files=[]),
    "directories as dict": lambda entry: entry.update(directories={"outputs": 1}),
}


def rewrite_manifest(path, change_entry):
    """Change a manifest, and keep its checksum valid."""
    change_entry(entry := json.loads(Path(path).read_bytes())["entry"])
    payload = json.dumps(entry)
    checksum = hashlib.sha256(payload.encode()).hexdigest()
    Path(path).write_text(f'{{"format":3,"checksum":"{checksum}","entry":{payload}}}')


@only_directory
@pytest.mark.parametrize("change", [*INVALID_CHANGES, None])
def test_invalid_manifest_with_valid_checksum_is_miss(location, switch_home, caplog, change):
    task = make_task("echo 7 > {{.outputs.o}}", outputs={"o": int})
    task()
    rewrite_manifest(*list_objects(location, "entries"), INVALID_CHANGES.get(change, lambda entry: None))
    switch_home()
    result = task.run({})
    assert (result.outputs, result.cached) == ({"o": 7}, change is None)
    assert any(warning.startswith("ignoring") for warning in list_warnings(caplog)) == bool(change)


def test_manifest_over_size_limit_is_neither_read_nor_written(location, switch_home, make_nonce_task, monkeypatch):
    task = make_nonce_task()
    first_result = task()
    with monkeypatch.context() as patch:
        patch.setattr(shared, "_MAX_MANIFEST_BYTES", 100)
        switch_home()
        assert task() != first_result
    switch_home()
    assert task() == first_result


@only_directory
def test_expired_entry_is_miss(location, switch_home, make_nonce_task):
    task = make_nonce_task(cache=Cache("auto", max_age=3600))
    first_result = task()
    rewrite_manifest(*list_objects(location, "entries"), lambda entry: entry.update(created_at=1.0))
    switch_home()
    assert task() != first_result


@only_directory
@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        ({}, {"secrets": Secret(key="TOKEN", as_env_var="TOKEN")}),
        ({}, {"cache": Cache("override", version_override="1")}),
        ({"value": Any}, {}),
        ({"value": list[Any]}, {}),
    ],
    ids=["secret", "version_override", "pickle", "nested pickle"],
)
def test_excluded_task_is_not_shared(location, make_nonce_task, monkeypatch, inputs, options):
    monkeypatch.setenv("TOKEN", "secret value")
    task, arguments = make_nonce_task(inputs, **options), dict.fromkeys(inputs, [1])  # noqa: RUF024
    assert [task.run(arguments).cached, task.run(arguments).cached] == [False, True]
    assert os.listdir(location) == []


@only_directory
@pytest.mark.parametrize(
    ("pod_spec", "is_shared"),
    [
        ({"imagePullSecrets": [{"name": "registry"}]}, True),
        ({"volumes": [{"name": "key", "secret": {"secretName": "key"}}]}, False),
        ({"serviceAccountName": "reader"}, False),
        (None, False),
    ],
)
def test_pod_template_is_shared_only_if_it_has_no_secrets(location, pod_spec, is_shared):
    template = PodTemplate(pod_spec={"containers": [{"name": "primary"}], **pod_spec}) if pod_spec else "named"
    assert bool(get_shared_cache(make_task("true", pod_template=template)._definition, location)) == is_shared


@pytest.mark.parametrize(
    ("value", "mode", "message"),
    [
        ("/lab/cache", "rw", "DUNNAGE_SHARED_CACHE_MODE must be read-only or read-write, got 'rw'"),
        ("s3:/bucket", "", "DUNNAGE_SHARED_CACHE=s3:/bucket is invalid: it must be an absolute path"),
        ("s4://bucket", "", "no installed plugin supports s4://"),
        (
            "http://user:password@127.0.0.1:9/cache",
            "read-write",
            r"http://\*\*\*@127.0.0.1:9/cache is invalid.*read-only",
        ),
    ],
)
def test_invalid_setting_raises(make_nonce_task, monkeypatch, value, mode, message):
    monkeypatch.setenv("DUNNAGE_SHARED_CACHE", value)
    monkeypatch.setenv("DUNNAGE_SHARED_CACHE_MODE", mode)
    with pytest.raises(DefinitionError, match=message):
        make_nonce_task()()


def test_mistyped_location_warns_once_and_is_not_created(location, monkeypatch, caplog):
    is_s3 = location.startswith("s3:")
    monkeypatch.setenv("DUNNAGE_SHARED_CACHE", mistyped := "s3://mistyped/cache" if is_s3 else f"{location}-mistyped")
    task = make_task("echo {{.inputs.n}}", {"n": int}, {"o": Stdout})
    assert [task(1), task(2), task.run({"n": 1}).cached] == ["1", "2", True]
    warnings = list_warnings(caplog)
    assert 1 <= len(warnings) <= 2  # A slow failure to read also suspends writing.
    assert all(mistyped in text and ("NoSuchBucket" if is_s3 else "No such file") in text for text in warnings)
    assert not os.path.exists(mistyped)


def test_unreachable_server_warns_and_suspends_requests(configure_s3, monkeypatch, caplog):  # noqa: F811
    configure_s3(s3.find_free_port())
    monkeypatch.setenv("DUNNAGE_SHARED_CACHE", location := f"s3://{s3.BUCKET}/{uuid.uuid4().hex}")
    monkeypatch.setenv("DUNNAGE_SHARED_CACHE_MODE", "read-write")
    monkeypatch.setattr("dunnage_objectstore.clients._RETRY_CONFIG", {"max_retries": 0})
    monkeypatch.setattr(shared, "_SLOW_FAILURE_SECONDS", 0)
    caplog.set_level(logging.INFO, "dunnage")
    task = make_task("echo {{.inputs.n}}", {"n": int}, {"o": Stdout})
    assert [task(1), task(2)] == ["1", "2"]
    [message] = [message for message in caplog.messages if location in message]
    assert "cannot be read" in message
    assert "refused" in message.lower()


@only_directory
def test_emptied_directory_is_filled_again_and_stale_uploads_are_removed(location, make_nonce_task):
    stale_path, fresh_path = (write_file(f"{location}/tmp/{name}") for name in ("stale", "fresh"))
    os.utime(stale_path, (1, 1))
    make_nonce_task()()
    assert [stale_path.exists(), fresh_path.exists()] == [False, True]
    for name in os.listdir(location):
        shutil.rmtree(f"{location}/{name}")
    make_nonce_task(cache=Cache("auto", salt="other"))()
    assert len(list_objects(location, "entries")) == 1
