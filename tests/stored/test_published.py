"""The record of published files that releases wrote, opened with the current code."""

import os
from pathlib import Path

import pytest

from dunnage import File
from dunnage.errors import StorageError
from tests.stored import tasks
from tests.stored.snapshots import read_snapshots
from tests.support import make_host_task

PUBLISHED_FILES = ["directory/a", "file.txt", "reads.bam", "reads.bam.bai"]


@pytest.fixture(params=[name for name, snapshot in read_snapshots().items() if snapshot["has_format_2_api"]])
def root(request, open_snapshot):
    return open_snapshot(request.param)


def read_published_files():
    paths = [path for path in Path("results").rglob("*") if path.is_file()]
    return {str(path.relative_to("results")): path.read_text() for path in paths}


def test_publish_over_recorded_files_replaces_them(root):
    assert read_published_files() == dict.fromkeys(PUBLISHED_FILES, "recording\n")
    tasks.publish_outputs("new")
    assert read_published_files() == dict.fromkeys(PUBLISHED_FILES, "new\n")


def test_publish_without_recorded_sidecar_deletes_it(root):
    tasks.publish_outputs("new", has_index=False)
    assert read_published_files() == dict.fromkeys(["directory/a", "file.txt", "reads.bam"], "new\n")


def test_publish_over_edited_recorded_file_raises_storage_error(root):
    Path("results/file.txt").write_text("edited")
    with pytest.raises(StorageError, match="changed since it was published"):
        tasks.publish_outputs("new")
    assert Path("results/file.txt").read_text() == "edited"


def test_publish_over_edited_recorded_directory_raises_until_it_is_restored(root):
    Path("results/directory/notes").write_text("added")
    with pytest.raises(StorageError, match="changed since it was published"):
        tasks.publish_outputs("new")
    Path("results/directory/notes").unlink()
    tasks.publish_outputs("new")
    assert read_published_files() == dict.fromkeys(PUBLISHED_FILES, "new\n")


@pytest.mark.parametrize("target", ["results/directory/nested", "results/"])
def test_publish_into_recorded_directory_keeps_its_record(root, target):
    nested = make_host_task("echo nested > /var/outputs/o", outputs={"o": File}, publish={"o": target})()
    tasks.publish_outputs("new")
    expected = dict.fromkeys(PUBLISHED_FILES, "new\n") | {os.path.relpath(nested, "results"): "nested\n"}
    assert read_published_files() == expected


def test_publish_over_equal_recorded_file_removes_its_hard_link(root):
    os.link("results/reads.bam", "cached")
    inode = os.stat("results/file.txt").st_ino
    tasks.publish_outputs("recording")
    assert (os.stat("results/reads.bam").st_nlink, os.stat("results/file.txt").st_ino) == (1, inode)
    assert read_published_files() == dict.fromkeys(PUBLISHED_FILES, "recording\n")
