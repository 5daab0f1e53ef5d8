"""A call fails if a local input changes between its creation and its end, and only then."""

import asyncio
import os
import shutil
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest

from dunnage import Dir, File, Mount, Sidecars, Stdout
from dunnage._staging.inputs import versions
from dunnage.errors import InputError
from tests.engines import IMAGE
from tests.support import make_host_task, wait_until, write_file

IndexedFile = Annotated[File, Sidecars(".idx")]


@dataclass
class Sample:
    reads: File


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def submit_blocked(python_type, value, script="echo done", **options):
    """Submit a call that waits for a future. Return a function that completes that future and returns the call's."""
    task = make_host_task(script, {"v": python_type, "gate": int}, {"o": Stdout}, **options)
    future = task.submit(value, gate := Future())

    def release():
        gate.set_result(0)
        return future

    return release


def assert_changed(future):
    with pytest.raises(InputError, match=r"input v: .* was modified or removed after the call was made"):
        future.result()


def overwrite_preserving_mtime(path):
    status = os.stat(path)
    Path(path).write_bytes(b"y" * status.st_size)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("size", [1, 100_000])
@pytest.mark.parametrize(
    ("python_type", "value", "changed_path"),
    [
        (File, "d/f", "d/f"),
        (Dir, "d", "d/f"),
        (IndexedFile, "d/f", "d/f.idx"),
        (list[Sample], [Sample(File("d/f"))], "d/f"),
    ],
)
def test_submit_with_input_overwritten_at_same_size_and_mtime_fails(python_type, value, changed_path, size):
    for path in ("d/f", "d/f.idx"):
        write_file(path, "x" * size)
    release = submit_blocked(python_type, value)
    overwrite_preserving_mtime(changed_path)
    assert_changed(future := release())
    assert future.record.attempts == 0


def overwrite_middle(path):
    with open(path, "r+b") as file:
        file.seek(os.path.getsize(path) // 2)
        file.write(b"y")


def replace_with_edited_copy(path):
    overwrite_middle(shutil.copy(path, "copy"))
    os.replace("copy", path)


@pytest.mark.parametrize("edit", [overwrite_middle, replace_with_edited_copy])
@pytest.mark.parametrize(("python_type", "value", "entry_count"), [(File, "d/0", 1), (Dir, "d", 1), (Dir, "d", 101)])
def test_submit_with_unsampled_content_changed_at_same_size_and_mtime_fails(python_type, value, entry_count, edit):
    for index in range(1, entry_count):
        write_file(f"d/{index}")
    status = write_file("d/0", "x" * 100_000).stat()
    release = submit_blocked(python_type, value, cache="auto")
    edit("d/0")
    os.utime("d/0", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_changed(release())


@pytest.mark.parametrize("size", [10, 20_000, 32_768, 100_000])
def test_cached_call_with_input_rewritten_at_same_size_and_mtime_misses(size):
    task = make_host_task("tr -d x < /var/inputs/v", {"v": File}, {"o": Stdout}, cache="auto")
    status = (path := write_file("f", "x" * size)).stat()
    assert [task.run({"v": path}).cached for _ in range(2)] == [False, True]
    overwrite_middle(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert task(path) == "y"


def test_submit_of_cached_content_with_input_changed_afterwards_fails():
    submit_blocked(File, write_file("f", "cached"), cache="auto")().result()
    wait_until(lambda: write_file("clock").stat().st_ctime_ns > os.stat("f").st_ctime_ns)  # The file clock is coarse.
    release = submit_blocked(File, "f", cache="auto")
    overwrite_preserving_mtime("f")
    assert_changed(release())


@pytest.mark.parametrize(
    "edit", [lambda: write_file("d/new"), lambda: os.rename("d/f", "d/g"), lambda: shutil.rmtree("d")]
)
def test_submit_with_directory_entries_changed_fails(edit):
    write_file("d/f")
    release = submit_blocked(Dir, "d")
    edit()
    assert_changed(release())


def test_submit_with_changed_file_and_future_in_list_fails():
    task = make_host_task("true", {"v": list[IndexedFile]})
    for path in ("f", "f.idx", "g", "g.idx"):
        write_file(path)
    future = task.submit(["f", pending := Future()])
    write_file("f.idx", "changed")
    pending.set_result(File("g"))
    assert_changed(future)


def test_submit_with_input_changed_to_cached_content_returns_and_publishes_nothing():
    task = make_host_task(
        "cp /var/inputs/v /var/outputs/o", {"v": File, "gate": int}, {"o": File}, cache="auto", publish={"o": "result"}
    )
    os.unlink(task(write_file("f", "cached"), 0))
    future = task.submit(write_file("f", "submitted"), gate := Future())
    write_file("f", "cached")
    gate.set_result(0)
    assert_changed(future)
    assert not os.path.exists("result")


@pytest.mark.parametrize("backend_name", ["host", "docker"])
def test_call_with_input_changed_during_run_fails_without_retry(request, tmp_path, backend_name):
    if backend_name != "host":
        request.getfixturevalue("engines")
    write_file("d/f")
    gate = tmp_path / "gate"
    gate.mkdir()
    options = (
        {"workdir": gate}
        if backend_name == "host"
        else {"workdir": "/gate", "mounts": [Mount(gate, "/gate", read_only=False)]}
    )
    task = make_host_task(
        "touch started; until [ -e go ]; do sleep 0.02; done; cp /var/inputs/v/f /var/outputs/o",
        {"v": Dir},
        {"o": File},
        image=IMAGE,
        backend=backend_name,
        retries=2,
        publish={"o": "result"},
        **options,
    )
    future = task.submit("d")
    wait_until((gate / "started").exists)
    write_file("d/f", "changed")
    (gate / "go").touch()
    assert_changed(future)
    assert (future.record.attempts, os.path.exists("result")) == (1, False)


@pytest.mark.parametrize("is_async", [False, True])
def test_map_with_generator_that_overwrites_one_file_returns_no_other_content(is_async):
    task = make_host_task("cat /var/inputs/v", {"v": File}, {"o": Stdout}, cache="auto")
    contents = list("abababab")

    def generate_items():
        for content in contents:
            yield {"v": write_file("f", content)}

    async def collect_async():
        async def generate_async():
            for item in generate_items():
                yield item

        return [result async for result in task.amap(generate_async(), return_exceptions=True)]

    results = asyncio.run(collect_async()) if is_async else list(task.map(generate_items(), return_exceptions=True))
    for result, content in zip(results, contents, strict=True):
        assert result == content or isinstance(result, InputError)
    assert results[-1] == "b"


@pytest.mark.parametrize("size", [1, 100_000])
@pytest.mark.parametrize(("python_type", "value"), [(File, "d/f"), (Dir, "d")])
def test_submit_with_only_metadata_changed_succeeds(python_type, value, size):
    path = write_file("d/f", "x" * size)
    release = submit_blocked(python_type, value, cache="auto")
    path.chmod(0o444)
    os.link(path, "kept")
    os.link(path, "removed")
    os.unlink("removed")
    assert release().result() == "done"


def test_submit_with_retargeted_symlink_reads_original_target():
    os.symlink(write_file("first", "first"), "current")
    release = submit_blocked(File, "current", "cat /var/inputs/v")
    os.unlink("current")
    os.symlink(write_file("second", "second"), "current")
    assert release().result() == "first"


def test_call_that_publishes_into_its_input_directory_succeeds():
    write_file("d/f", "content")
    task = make_host_task("cp /var/inputs/v/f /var/outputs/o", {"v": Dir}, {"o": File}, publish={"o": "d/copy"})
    assert task("d").read_text() == "content"


def test_source_version_ignores_home_inside_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("DUNNAGE_HOME", str(tmp_path / "home"))
    version = versions.SourceVersion("v", str(tmp_path), is_dir=True, follow_links=False)
    write_file("home/work/f")
    version.check_unchanged()
    write_file("other")
    with pytest.raises(InputError):
        version.check_unchanged()


@pytest.mark.parametrize(("size", "expected_sleep_count"), [(10, 0), (100_000, 1)])
def test_source_version_of_new_file_waits_for_clock_tick_unless_fully_sampled(monkeypatch, size, expected_sleep_count):
    path, sleeps = write_file("f", "x" * size), []
    fake_time = type("FakeTime", (), {"time": lambda: path.stat().st_mtime, "sleep": sleeps.append})
    monkeypatch.setattr(versions, "time", fake_time)
    versions.SourceVersion("v", str(path), is_dir=False, follow_links=False)
    assert len(sleeps) == expected_sleep_count


@pytest.mark.parametrize("target", ["sub/up/../secret", "sub/up/../d/f"])
def test_dir_with_symlink_chain_that_escapes_is_rejected(target):
    write_file("secret"), write_file("d/f"), write_file("d/sub/g")
    os.symlink("..", "d/sub/up")
    task = make_host_task("true", {"v": Dir})
    task.preview({"v": os.path.abspath("d")})
    os.symlink(target, "d/link")
    with pytest.raises(InputError, match=r"d/link links to .*cannot follow"):
        task("d")
