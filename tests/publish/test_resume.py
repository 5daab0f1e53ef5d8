"""What a cache hit reads, copies and shares when it publishes."""

import builtins
import os
import time
from pathlib import Path

import pytest

from dunnage import Dir, File, runtime
from dunnage.errors import StorageError
from dunnage_publish.index import open_index
from tests.publish.tasks import make_writer_task, read_files
from tests.support import make_host_task, wait_until, write_file

TREE_SCRIPT = """mkdir -p /var/outputs/o/empty; cd /var/outputs/o; echo x > small; ln -s small link
    head -c 100000 /dev/urandom > medium; head -c 2000000 /dev/urandom > large
    touch -t 202001010000 small medium large"""


@pytest.fixture
def tree_task():
    return make_host_task(TREE_SCRIPT, outputs={"o": Dir}, publish={"o": "results/d"}, cache="auto")


def get_versions(directory):
    return {path.name: (path.lstat().st_ino, path.lstat().st_ctime_ns) for path in Path(directory).iterdir()}


def test_hit_with_intact_files_opens_and_changes_none(tree_task, monkeypatch):
    versions = get_versions(tree_task()), get_versions("results")
    runtime.shutdown()
    opened_paths = []
    for module in (os, builtins):

        def record_open(path, *arguments, original=module.open, **options):
            opened_paths.append(str(path))
            return original(path, *arguments, **options)

        monkeypatch.setattr(module, "open", record_open)
    assert tree_task.run({}).cached
    # The cache verifies its own copy of a small file.
    paths = [path for path in opened_paths if "/cache/objects/" not in path or path.endswith("/large")]
    assert [path for path in paths if path.endswith(("/small", "/medium", "/large"))] == []
    assert (get_versions("results/d"), get_versions("results")) == versions


def test_hit_restores_only_missing_entries(tree_task):
    large_version = get_versions(tree_task())["large"]
    os.unlink("results/d/small")
    os.unlink("results/d/link")
    os.rmdir("results/d/empty")
    assert get_versions(tree_task())["large"] == large_version
    assert (os.readlink("results/d/link"), Path("results/d/small").read_text()) == ("small", "x\n")
    assert os.listdir("results/d/empty") == []


def test_hit_over_edited_file_raises_storage_error():
    writer_task = make_writer_task(File, publish={"o": "results/a"}, cache="auto")
    Path(writer_task("x", "o")).write_text("y")
    with pytest.raises(StorageError, match="has changed"):
        writer_task("x", "o")


def test_hit_on_entry_stored_again_with_same_size_and_mtime_publishes_new_content(tmp_path):
    script = f"cp {tmp_path}/source /var/outputs/o; touch -t 202001010000 /var/outputs/o"
    task = make_host_task(script, outputs={"o": File}, cache="auto")
    Path("source").write_text("old")
    task.override(publish={"o": "results/a"})()
    published_at_ns = time.time_ns()
    runtime.prune_cache()
    wait_until(lambda: write_file("source", "new").stat().st_ctime_ns > published_at_ns)  # The file clock is coarse.
    task()
    assert task.override(publish={"o": "results/a"}).run({}).cached
    assert read_files() == {"a": "new"}


def test_published_files_share_no_inode(cache):
    script = "head -c 2000000 /dev/zero > /var/outputs/a; ln /var/outputs/a /var/outputs/b"
    task = make_host_task(script, outputs={"a": File, "b": File}, cache=cache)
    for name in ("run", "hit"):
        published = task.override(publish={"a": f"results/{name}"})().a
        task()
        status = os.stat(published)
        assert (status.st_nlink, status.st_mode & 0o200) == (1, 0o200)


def test_file_of_published_and_unpublished_output_reaches_both(cache):
    script = "cd /var/outputs; mkdir d; echo x > d/a; echo y > f; ln -s d/a a; ln -s f b"
    outputs = {"d": Dir, "f": File, "a": File, "b": File}
    task = make_host_task(script, outputs=outputs, publish={"a": "results/a", "b": "results/b"}, cache=cache)
    for _ in range(2):
        result = task()
        assert (read_files(result.d), result.f.read_text()) == ({"a": "x\n"}, "y\n")
        assert read_files() == {"a": "x\n", "b": "y\n"}


def test_work_of_call_does_not_grow_with_shared_directory(monkeypatch):
    writer_task = make_writer_task(Dir, publish={"o": "results/"})
    writer_task("first", "o/first")

    def count_database_steps(sample):
        steps = []
        open_index()._connection.set_progress_handler(lambda: steps.append(1), 1)
        writer_task(sample, f"o/{sample}")
        open_index()._connection.set_progress_handler(None, 1)
        return len(steps)

    initial_count = count_database_steps("second")
    make_host_task("mkdir /var/outputs/o; cd /var/outputs/o; touch $(seq 300)", outputs={"o": Dir}).override(
        publish={"o": "results/"}
    )()
    listed_paths = []
    for name in ("listdir", "scandir"):
        original = getattr(os, name)
        monkeypatch.setattr(os, name, lambda path, original=original: listed_paths.append(path) or original(path))
    assert count_database_steps("third") < initial_count + 100
    assert not [path for path in listed_paths if str(path).rstrip("/").endswith("/results")]
