"""A process that is killed with SIGKILL before each write of a publication."""

import itertools
import os

import pytest

from dunnage import Dir, runtime
from dunnage.errors import StorageError
from dunnage.storage import Storage
from tests.publish.tasks import read_files
from tests.publish.workers import KILLED, call_task


def call_and_exit(outputs, options, *arguments):
    call_task(outputs, options, *arguments)
    runtime.shutdown()


def kill_at_each_step(start_worker, outputs, options, old_arguments, new_arguments, read_results):
    """Yield the files after each kill of a call that replaces the old version. The caller may then publish again."""
    call_and_exit(outputs, options, *new_arguments)  # The worker then only publishes, from the cache.
    for step in itertools.count():
        call_and_exit(outputs, options, *old_arguments)
        worker = start_worker()
        outcome = worker.call(outputs, options, *new_arguments, kill_at=step)
        worker.stop()
        if outcome != KILLED:
            assert (outcome, step > 3) == (None, True)
            return
        yield read_results()


def read_visible_files():
    return {name: text for name, text in read_files().items() if ".dunnage-draft-" not in name}


def test_kill_while_replacing_file_leaves_one_version_and_keeps_ownership(start_worker):
    options = {"publish": {"o": "results/a"}, "cache": "auto"}
    states = list(kill_at_each_step(start_worker, "file", options, ("old", "o"), ("new", "o"), read_visible_files))
    assert {state["a"] for state in states} == {"old", "new"}
    assert os.listdir("results") == ["a"]


def test_kill_while_replacing_file_with_sidecars_never_leaves_stale_index(start_worker):
    options = {"publish": {"o": "results/s.bam"}, "cache": "auto"}
    old, new = ("old", "o.bam o.bam.bai o.csi"), ("new", "o.bam o.bam.bai")
    old_files = dict.fromkeys(["s.bam", "s.bam.bai", "s.csi"], "old")
    new_files = dict.fromkeys(["s.bam", "s.bam.bai"], "new")
    for files in kill_at_each_step(start_worker, "bam", options, old, new, read_visible_files):
        assert files in (old_files, new_files) or "s.bam" not in files
        call_and_exit("bam", options, *new)
        assert read_files() == new_files


def test_kill_while_replacing_directory_leaves_it_complete_or_absent(start_worker):
    options = {"publish": {"o": "results/d"}, "cache": "auto"}
    old, new = ("old", "o/a o/gone/b"), ("new", "o/a o/added/c")
    old_files, new_files = {"d/a": "old", "d/gone/b": "old"}, {"d/a": "new", "d/added/c": "new"}
    for files in kill_at_each_step(start_worker, "dir", options, old, new, read_visible_files):
        assert files in (old_files, new_files) or not os.path.exists("results/d")
        call_and_exit("dir", options, *new)
        assert (read_files(), os.listdir("results")) == (new_files, ["d"])
        assert sorted(os.listdir("results/d")) == ["a", "added"]


def test_kill_in_shared_directory_keeps_other_sample_and_mixes_no_versions(start_worker):
    options = {"publish": {"o": "results/"}, "cache": "auto"}
    call_and_exit("dir", options, "b", "other", "o/b o/logs/b")
    old, new = ("a", "old", "o/a o/logs/a o/gone"), ("a", "new", "o/a o/logs/a")
    other_files = {"b": "other", "logs/b": "other"}
    for files in kill_at_each_step(start_worker, "dir", options, old, new, read_visible_files):
        assert files.items() >= other_files.items()
        assert not {"old", "new"} <= set(files.values())
        call_and_exit("dir", options, *new)
        assert read_files() == other_files | {"a": "new", "logs/a": "new"}


def test_kill_between_outputs_mixes_no_versions(start_worker):
    outputs, options = {"a": "file", "b": "file"}, {"publish": {"a": "results/a", "b": "results/b"}, "cache": "auto"}
    for files in kill_at_each_step(start_worker, outputs, options, ("old", "a b"), ("new", "a b"), read_visible_files):
        assert len(set(files.values())) <= 1


def test_kill_while_uploading_never_leaves_stale_index_and_keeps_ownership(start_worker, remote):
    def read_versions():
        return {file.read_text() for file in Dir(remote).walk_sync()}

    options = {"publish": {"o": f"{remote}/s.bam"}, "cache": "auto"}
    old, new = ("old", "o.bam o.bam.bai o.csi"), ("new", "o.bam o.bam.bai")
    states = list(kill_at_each_step(start_worker, "bam", options, old, new, read_versions))
    assert set(map(frozenset, states)) == {frozenset(["old"]), frozenset(["new"])}


def test_kill_while_uploading_directory_marks_it_incomplete(start_worker, remote):
    def read_objects():
        try:
            return {entry.key: entry.size for entry in Storage.default().list(remote)}
        except StorageError as error:
            return str(error)

    options = {"publish": {"o": remote}, "cache": "auto"}
    old, new = ("old", "o/a o/b"), ("newer", "o/a o/c")
    incomplete = f"{remote}/ is incomplete: its upload was interrupted, or is still running"
    for objects in kill_at_each_step(start_worker, "dir", options, old, new, read_objects):
        assert objects in ({"a": 3, "b": 3}, {"a": 5, "c": 5}, incomplete)
        call_and_exit("dir", options, *new)
        assert read_objects() == {"a": 5, "c": 5}


@pytest.mark.parametrize("event", ["os.mkdir", "os.link"])
def test_kill_during_first_uncached_publication_leaves_nothing_after_next_call(start_worker, event):
    worker, options = start_worker(), {"publish": {"o": "results/s.bam"}}
    worker.call("bam", options, "old", "o.bam o.bam.bai", suspend_at=event)
    worker.stop("kill")
    call_task("bam", options, "new", "o.bam o.bam.bai")
    assert sorted(os.listdir("results")) == ["s.bam", "s.bam.bai"]
