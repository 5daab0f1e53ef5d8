"""Large files in the cache: none is copied or hashed twice, and no edit causes a stale hit."""

import hashlib
import os
from pathlib import Path

import pytest

from dunnage import Cache, Dir, File
from dunnage._staging.outputs import materializer
from dunnage_state.fingerprints import is_in_memory
from tests.support import make_host_task, wait_until

SIZE = 4 << 20


@pytest.fixture(autouse=True)
def disable_clones(monkeypatch, home):
    if is_in_memory(home.stat()):
        pytest.skip("no digest is cached on a file system in memory")
    monkeypatch.setattr(materializer, "clone_file", lambda source, destination: False)


@pytest.fixture
def producer():
    return make_host_task(f"head -c {SIZE} /dev/urandom > /var/outputs/o", outputs={"o": File}, cache="auto")


@pytest.fixture
def hashed_paths(monkeypatch):
    paths, file_digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda file, name: paths.append(file.name) or file_digest(file, name))
    return paths


def get_disk_usage(*directories):
    statuses = [path.lstat() for directory in directories for path in Path(directory).rglob("*") if not path.is_dir()]
    return sum({status.st_ino: status.st_blocks for status in statuses if status.st_size > 1 << 20}.values()) * 512


def test_resumed_pipeline_uses_no_disk_and_hashes_nothing(producer, hashed_paths, home, tmp_path):
    step = make_host_task(
        "mkdir /var/outputs/o; tr a b < /var/inputs/f > /var/outputs/o/x", {"f": File}, {"o": Dir}, cache="auto"
    )
    last = make_host_task("cat /var/inputs/d/x > /var/outputs/o", {"d": Dir}, {"o": File}, cache="auto")
    last = last.override(publish={"o": tmp_path / "last"})
    last(step(producer()))
    assert len(hashed_paths) == 3
    before = get_disk_usage(home / "outputs", home / "cache/objects", tmp_path)
    assert before < 4.1 * SIZE  # The published file is a copy.
    for _ in range(3):
        assert last.run({"d": step(producer())}).cached
    assert (len(hashed_paths), get_disk_usage(home / "outputs", home / "cache/objects", tmp_path)) == (3, before)


@pytest.mark.parametrize("mode", ["link", "share"])
def test_files_link_shares_large_file_read_only_and_copies_small_file(producer, home, mode):
    cache = Cache("auto", files=mode)
    linking = producer.override(cache=cache)
    first, second, stored = os.stat(linking()), os.stat(linking()), os.stat(*home.glob("cache/objects/*/*"))
    assert (first.st_ino, second.st_ino, first.st_mode & 0o222) == (stored.st_ino, stored.st_ino, 0)
    small = make_host_task("echo x > /var/outputs/o", outputs={"o": File}, cache=cache)
    assert [(status.st_nlink, status.st_mode & 0o200) for status in map(os.stat, (small(), small()))] == [
        (1, 0o200)
    ] * 2


def test_returned_and_published_files_by_default_are_writable_copies(producer, tmp_path):
    files = [producer(), producer.override(publish={"o": tmp_path / "o"})(), producer.override(output_dir=tmp_path)()]
    assert [(status.st_nlink, status.st_mode & 0o200) for status in map(os.stat, files)] == [(1, 0o200)] * 3
    assert Path(files[0]).read_bytes() == Path(files[1]).read_bytes()


@pytest.mark.parametrize("calls_before", [1, 2])
@pytest.mark.parametrize("files", ["copy", "link"])
def test_cache_after_edit_with_restored_mtime_returns_no_edited_content(producer, calls_before, files):
    producer = producer.override(cache=Cache("auto", files=files))
    head = make_host_task("head -c 6 /var/inputs/f > /var/outputs/o", {"f": File}, {"o": bytes}, cache="auto")
    *_, file = [producer() for _ in range(calls_before)]
    head(file)
    status = os.stat(file)
    os.chmod(file, 0o644)
    with open(file, "r+b") as stream:
        stream.write(b"edited")
    os.chmod(file, status.st_mode)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert head(file) == b"edited"
    repeated = producer.run({})
    assert repeated.cached == (files == "copy")
    assert not Path(repeated.outputs["o"]).read_bytes().startswith(b"edited")


def test_entry_after_deletion_of_returned_file_hits(producer):
    content = Path(file := producer()).read_bytes()
    os.unlink(file)
    repeated = producer.run({})
    assert (repeated.cached, Path(repeated.outputs["o"]).read_bytes()) == (True, content)


def test_hit_on_input_of_running_call_does_not_prevent_storing(producer, tmp_path):
    script = f"touch {tmp_path}/started; until [ -e {tmp_path}/go ]; do sleep 0.02; done"
    slow = make_host_task(script, {"f": File}, cache="auto")
    running = slow.submit(producer())
    wait_until((tmp_path / "started").exists)
    repeated = producer()
    (tmp_path / "go").touch()
    running.result()
    assert slow.run({"f": repeated}).cached


@pytest.mark.parametrize("cache", [None, "auto", Cache("auto", files="link")])
def test_hard_links_and_sparse_files_do_not_expand(home, cache):
    script = """mkdir /var/outputs/o; cd /var/outputs/o; head -c 2000000 /dev/urandom > a; echo x > small; ln small link
        for n in $(seq 30); do ln a $n; done; truncate -s 100M hole; echo end >> hole; ln hole hole2"""
    task = make_host_task(script, outputs={"o": Dir}, cache=cache)
    for directory in (task(), task()):
        assert get_disk_usage(directory) < 3 << 20
        assert Path(directory, "small").samefile(Path(directory, "link"))
        with open(Path(directory, "hole"), "rb") as stream:
            stream.seek((100 << 20) - 1)
            assert stream.read() == b"\0end\n"
    assert get_disk_usage(home / "cache/objects") < 3 << 20


def test_output_linked_to_caller_file_is_copied(tmp_path):
    (caller_file := tmp_path / "input").write_bytes(bytes(SIZE))
    task = make_host_task(
        f"ln {caller_file} /var/outputs/a; ln -s /var/inputs/f /var/outputs/b", {"f": File}, {"a": File, "b": File}
    )
    for output in task.override(cache="auto")(caller_file):
        assert not caller_file.samefile(output)
    assert caller_file.stat().st_mode & 0o200
