"""`publish` with targets in a store."""

import json
import os

import pytest

from dunnage import Dir, File, runtime
from dunnage.errors import InputError, StorageError
from dunnage_objectstore.store import ObjectStore
from dunnage_publish.index import open_index
from tests.publish.tasks import Bam, make_listing_task, make_writer_task
from tests.support import make_host_task


def read_objects(uri):
    return {file.path.removeprefix(f"{uri}/"): file.read_text() for file in Dir(uri).walk_sync()}


def write_object(uri, text):
    with File(uri).open_sync("w") as stream:
        stream.write(text)


def test_publish_with_sidecars_uploads_and_replaces_them(remote):
    writer_task = make_writer_task(Bam, publish={"o": f"{remote}/s1.bam"})
    bam = writer_task("old", "o.bam o.bam.bai o.csi")
    assert (bam.path, bam.name) == (f"{remote}/s1.bam", "s1.bam")
    assert read_objects(remote) == dict.fromkeys(["s1.bam", "s1.bam.bai", "s1.csi"], "old")
    runtime.shutdown()  # as in a new process
    writer_task("new", "o.bam o.bam.bai")
    assert read_objects(remote) == dict.fromkeys(["s1.bam", "s1.bam.bai"], "new")


def test_publish_over_published_directory_replaces_it(remote):
    writer_task = make_writer_task(Dir, publish={"o": remote})
    writer_task("old", "o/a o/gone/b")
    runtime.shutdown()
    assert writer_task("new", "o/a o/c").path == remote
    assert read_objects(remote) == {"a": "new", "c": "new"}


@pytest.mark.parametrize(("output", "files"), [(Bam, "o.bam o.bam.bai"), (Dir, "o/a o/b")])
def test_publish_on_cache_hit_uploads_nothing(remote, monkeypatch, output, files):
    writer_task = make_writer_task(output, publish={"o": f"{remote}/s1.bam"}, cache="auto")
    first = writer_task("x", files)
    monkeypatch.setattr(ObjectStore, "upload", lambda *arguments: pytest.fail("it uploaded"))
    assert writer_task("x", files) == first


@pytest.mark.parametrize("was_published", [False, True])
def test_publish_over_foreign_object_raises_storage_error(remote, was_published):
    writer_task = make_writer_task(File, publish={"o": f"{remote}/a"})
    if was_published:
        writer_task("old", "o")
        runtime.shutdown()
    write_object(f"{remote}/a", "foreign")
    with pytest.raises(StorageError, match="has changed" if was_published else "did not publish it"):
        writer_task("new", "o")
    assert read_objects(remote) == {"a": "foreign"}


def test_publish_to_url_raises_before_run(site):
    with pytest.raises(StorageError, match="read-only"):
        make_host_task("exit 1", {}, {"o": File}, publish={"o": f"{site.url}/a"})()


def test_samples_merge_into_shared_prefix_and_preserve_objects_of_other_samples(remote):
    listing_task = make_listing_task(Dir, publish={"o": "qc/"}, publish_root=remote)
    assert sorted(os.listdir(listing_task("a", "old", "o/a o/logs/a"))) == ["a", "logs"]
    with pytest.raises(InputError, match="would both publish to"):
        listing_task("b", "other", "o/a")
    listing_task("b", "other", "o/b o/logs/b")
    runtime.shutdown()
    listing_task("a", "new", "o/a")
    assert read_objects(f"{remote}/qc") == {"a": "new", "b": "other", "logs/b": "other"}


def test_nested_object_survives_replacement_of_directory(remote):
    writer_task = make_writer_task(Dir, publish={"o": remote})
    writer_task("old", "o/a")
    make_writer_task(File, publish={"o": f"{remote}/stats"})("nested", "o")
    runtime.shutdown()
    writer_task("new", "o/b")
    assert read_objects(remote) == {"b": "new", "stats": "nested"}


@pytest.mark.parametrize("suffix", ["", "/"])
@pytest.mark.parametrize("path", ["", "/empty"])
def test_publish_creates_empty_directory(remote, suffix, path):
    make_host_task(f"mkdir -p /var/outputs/o{path}", outputs={"o": Dir}, publish={"o": remote + suffix})()
    assert read_objects(remote + path) == {}


def test_publish_overwrite_replaces_foreign_object(remote):
    write_object(f"{remote}/a", "foreign")
    make_writer_task(File, publish={"o": f"{remote}/a"}, publish_overwrite=True)("new", "o")
    assert read_objects(remote) == {"a": "new"}


def test_publish_over_format_1_rows_replaces_their_objects(remote, storage):
    for key in ("file", "directory/a", "directory/gone"):
        write_object(f"{remote}/{key}", "old")
    for name, digest, state in [
        ("file", "file 0", storage.stat(f"{remote}/file")),
        ("directory", "folder 0", storage.list(f"{remote}/directory")),
    ]:
        location = f"{remote}/{name}".encode()
        open_index().query("INSERT INTO published VALUES (?, ?, ?, ?)", location, location, digest, json.dumps(state))
    publish = {"f": "file", "d": "directory"}
    make_writer_task({"f": File, "d": Dir}, publish=publish, publish_root=remote)("new", "f d/a")
    assert read_objects(remote) == {"file": "new", "directory/a": "new"}
