"""Which files a call replaces or removes in a directory that it shares with others."""

import os
from pathlib import Path
from typing import Annotated

import pytest

from dunnage import Dir, File, Glob, Sidecars, Stdout, runtime
from dunnage.errors import InputError, StorageError
from tests.publish.tasks import Bam, make_listing_task, make_writer_task, read_files
from tests.support import make_host_task, write_file

SHARED = {"o": "results/"}


@pytest.mark.parametrize("output", [Dir, list[File], dict[str, File], Annotated[list[File], Glob("*.html")]])
def test_samples_merge_into_shared_directory(output):
    writer_task = make_writer_task(output, publish=SHARED)
    write_file("results/notes", "user")
    writer_task("a", "o/a.html")
    writer_task("b", "o/b.html")
    runtime.shutdown()
    writer_task("c", "o/c.html")
    assert read_files() == {"notes": "user", "a.html": "a", "b.html": "b", "c.html": "c"}


def test_empty_dir_creates_shared_directory(tmp_path):
    result = make_host_task("mkdir /var/outputs/o", outputs={"o": Dir}, publish=SHARED)()
    assert os.listdir(tmp_path / "results") == os.listdir(result) == []


def test_dir_that_merges_into_shared_directory_is_returned_without_other_samples(cache):
    writer_task = make_writer_task(Dir, publish=SHARED, cache=cache)
    list_task = make_host_task("ls /var/inputs/d", {"d": Dir}, outputs={"o": Stdout})
    for _ in range(2):
        results = [writer_task(sample, f"o/{sample}") for sample in "ab"]
        assert [list_task(result) for result in results] == ["a", "b"]
        write_file(Path(results[0], "a"), "edited")
        assert read_files() == {"a": "a", "b": "b"}


def test_file_of_other_sample_is_replaced_only_after_its_process_ends(cache):
    writer_task = make_writer_task(Dir, publish=SHARED, cache=cache)
    writer_task("a", "o/a o/log")
    with pytest.raises(InputError, match=r"would both publish to .*/results/log"):
        writer_task("b", "o/b o/log")
    assert read_files() == {"a": "a", "log": "a"}
    runtime.shutdown()
    writer_task("b", "o/b o/log")
    assert read_files() == {"a": "a", "b": "b", "log": "b"}


def test_new_version_removes_only_unedited_files_of_same_call(cache):
    listing_task = make_listing_task(Dir, publish=SHARED, cache=cache)
    listing_task("a", "old", "o/a o/gone/a o/edited o/logs/a")
    listing_task("b", "other", "o/logs/b")
    runtime.shutdown()
    write_file("results/edited", "user")
    listing_task("a", "new", "o/renamed")
    assert read_files() == {"renamed": "new", "edited": "user", "logs/b": "other"}
    assert not os.path.exists("results/gone")


@pytest.mark.parametrize(("names", "expected"), [("a c", ["a", "c"]), ("c", ["a", "b", "c"])])
def test_changed_command_is_new_version_only_if_it_shares_a_file(names, expected):
    for written_names in ("a b", names):
        runtime.shutdown()
        make_host_task(f"cd /var/outputs; mkdir o; cd o; touch {written_names}", outputs={"o": Dir}, publish=SHARED)()
    assert sorted(read_files()) == expected


def test_calls_that_differ_only_in_env_vars_are_different_samples():
    task = make_host_task("cd /var/outputs; mkdir o; touch o/$SAMPLE", outputs={"o": Dir}, publish=SHARED)
    for sample in "ab":
        task.override(env_vars={"SAMPLE": sample})()
        runtime.shutdown()
    assert sorted(read_files()) == ["a", "b"]


def test_new_version_removes_nothing_through_symlink():
    listing_task = make_listing_task(Dir, publish=SHARED)
    listing_task("a", "x", "o/a o/moved/b")
    os.rename("results/moved", "archive")
    os.symlink("../archive", "results/moved")
    listing_task("a", "x", "o/a")
    assert read_files("archive") == {"b": "x"}


def test_absent_optional_output_removes_only_earlier_file_of_same_call():
    listing_task = make_listing_task(File | None, publish={"o": "results/a"})
    for sample, files, expected in [("a", "o", {"a": "x"}), ("b", "", {"a": "x"}), ("a", "", {})]:
        listing_task(sample, "x", files)
        runtime.shutdown()
        assert read_files() == expected


@pytest.mark.parametrize("is_nested_first", [False, True])
def test_nested_target_survives_resume_and_replacement_of_outer_directory(cache, is_nested_first):
    outer_task = make_writer_task(Dir, publish={"o": "results/s1"}, cache=cache)
    nested_task = make_writer_task(File, publish={"o": "results/s1/stats"}, cache=cache)
    for text, files in [("old", "o/a o/b"), ("old", "o/a o/b"), ("new", "o/a o/c")]:
        calls = [(outer_task, text, files), (nested_task, "nested", "o")]
        for task, *arguments in reversed(calls) if is_nested_first else calls:
            task(*arguments)
        runtime.shutdown()
    assert read_files() == {"s1/a": "new", "s1/c": "new", "s1/stats": "nested"}


def test_nested_outputs_of_one_call_are_both_published():
    writer_task = make_writer_task({"a": File, "d": Dir}, publish={"a": "results/d/a", "d": "results/d"})
    writer_task("x", "a d/b")
    assert read_files() == {"d/a": "x", "d/b": "x"}
    runtime.shutdown()
    with pytest.raises(InputError, match="outputs a and d would both be published"):
        writer_task("y", "a d/a")


def test_file_and_directory_replace_each_other(cache):
    writer_task = make_writer_task(File | Dir, publish={"o": "results/o"}, cache=cache)
    for files in ("o", "o/a/b", "o/a", "o/a/c", "o"):
        writer_task("x", files)
        runtime.shutdown()
        assert read_files() == {files: "x"}


def test_file_never_replaces_directory_with_file_of_other_call():
    make_writer_task(Dir, publish={"o": "results/d"})("x", "o/a")
    make_writer_task(File, publish={"o": "results/d/nested"})("x", "o")
    runtime.shutdown()
    with pytest.raises(StorageError, match="it is a directory"):
        make_writer_task(File, publish={"o": "results/d"}, publish_overwrite=True)("y", "o")
    assert read_files() == {"d/a": "x", "d/nested": "x"}


@pytest.mark.parametrize(("name", "message"), [("a", "it has changed"), ("notes", "it contains .*/notes")])
def test_directory_with_user_file_raises_before_run(name, message):
    writer_task = make_writer_task(Dir, publish={"o": "results"})
    writer_task("old", "o/a")
    runtime.shutdown()
    write_file(f"results/{name}", "user")
    with pytest.raises(StorageError, match=message) as caught:
        writer_task("new", "o/b")
    assert (caught.value.record.attempts, read_files()) == (0, {"a": "old", name: "user"})


def test_identical_user_file_stays_the_users():
    writer_task = make_writer_task(File, publish=SHARED)
    inode = write_file("results/o", "x").stat().st_ino
    assert os.stat(writer_task("x", "o")).st_ino == inode
    runtime.shutdown()
    with pytest.raises(StorageError, match="Dunnage did not publish it"):
        writer_task("y", "o")


def test_sidecar_of_other_file_is_never_taken():
    indexed = Annotated[File, Sidecars("^.idx")]
    make_writer_task(indexed, publish={"o": "results/s.bam"})("bam", "o.bam o.idx")
    cram_task = make_writer_task(indexed, publish={"o": "results/s.cram"})
    with pytest.raises(InputError, match=r"would both publish to .*/s\.idx") as caught:
        cram_task("cram", "o.cram o.idx")
    assert caught.value.record.attempts == 0
    runtime.shutdown()
    with pytest.raises(StorageError, match=r"it is a sidecar of .*/s\.bam"):
        cram_task("cram", "o.cram o.idx")
    assert read_files() == {"s.bam": "bam", "s.idx": "bam"}


def test_file_that_replaces_other_samples_file_removes_its_sidecars():
    make_writer_task(Bam, publish=SHARED)("old", "o.bam o.bam.bai")
    runtime.shutdown()
    make_writer_task(File, publish=SHARED)("new", "o.bam")
    assert read_files() == {"o.bam": "new"}


def test_user_index_with_name_of_optional_sidecar_blocks_new_file():
    writer_task = make_writer_task(Bam, publish={"o": "results/s.bam"})
    write_file("results/s.csi", "user")
    with pytest.raises(StorageError, match=r"s\.csi is not replaced"):
        writer_task("new", "o.bam o.bam.bai")
    writer_task.override(publish_overwrite=True)("new", "o.bam o.bam.bai")
    assert read_files() == {"s.bam": "new", "s.bam.bai": "new"}


def test_unchanged_sidecar_is_written_again_with_its_file(cache):
    script = "cd /var/outputs; cp /var/inputs/text o.bam; echo index > o.bam.bai"
    task = make_host_task(script, {"text": str}, {"o": Bam}, publish=SHARED, cache=cache)
    task("old")
    runtime.shutdown()
    os.utime("results/o.bam.bai", (0, 0))
    task("new")
    assert os.path.getmtime("results/o.bam.bai") >= os.path.getmtime("results/o.bam")


def test_literal_glob_in_shared_directory_collides_before_run():
    writer_task = make_writer_task(Annotated[File, Glob("report.html")], publish=SHARED)
    writer_task("a", "report.html")
    with pytest.raises(InputError, match="would both publish to") as caught:
        writer_task("b", "report.html")
    assert caught.value.record.attempts == 0


def test_failed_rename_restores_every_output(monkeypatch):
    writer_task = make_writer_task({"a": Bam, "d": Dir}, publish={"a": "results/s.bam", "d": "results/d"})
    writer_task("old", "a.bam a.bam.bai d/x d/gone/y")
    runtime.shutdown()
    expected, rename = read_files(), os.rename

    def rename_or_fail(source, destination):
        if str(destination).endswith("/added"):
            raise OSError("no space left")
        rename(source, destination)

    monkeypatch.setattr(os, "rename", rename_or_fail)
    with pytest.raises(StorageError, match="no space left"):
        writer_task("new", "a.bam a.bam.bai d/x d/added/z")
    assert read_files() == expected
    writer_task("new", "a.bam a.bam.bai d/x")
    assert read_files() == dict.fromkeys(["s.bam", "s.bam.bai", "d/x"], "new")
