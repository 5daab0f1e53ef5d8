"""Remote inputs, remote outputs and tables in tasks that run in a real container."""

import json
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dunnage import DataFrame, Dir, File, Stdout
from dunnage.errors import InputError, OutputError, StorageError
from dunnage.testing.stores import read_tree, write_tree
from tests.engines import IMAGE
from tests.support import make_shell_task

TREE = {"a": b"1", "sub/b": b"2", "empty/": b""}
TABLE = pd.DataFrame({"n": pd.array([1, None], "Int8")}, pd.date_range("2024-01-01", periods=2))


@dataclass
class Bundle:
    files: dict[str, list[File]]
    directory: Dir
    table: DataFrame


@dataclass
class ScoredTable:
    table: pd.DataFrame
    score: float


@pytest.fixture
def make_task(engines):
    def make_container_task(script, inputs, output_type, **options):
        defaults = {"name": "storage", "image": IMAGE, "backend": "docker", "local_logs": False}
        return make_shell_task(f"set -e; {script}", inputs, {"o": output_type}, **defaults | options)

    return make_container_task


@pytest.fixture
def directory(remote, tmp_path):
    return Dir.from_local_sync(write_tree(tmp_path / "tree", TREE), f"{remote}/tree")


def test_remote_inputs_are_staged(make_task, directory, backend):
    script = "cd /var/inputs; mkdir /var/outputs/o; cp -r file directory files /var/outputs/o"
    copy_inputs = make_task(script, {"file": File, "directory": Dir, "files": list[File]}, Dir, backend=backend)
    result = copy_inputs(file=f"{directory.path}/a", directory=directory, files=list(directory.walk_sync()))
    expected = {"file": b"1", "files/0": b"1", "files/1": b"2"}
    assert read_tree(result) == expected | {f"directory/{key}": content for key, content in TREE.items()}


@pytest.mark.parametrize("has_parts", [False, True], ids=["one file", "parts"])
def test_nested_remote_references_are_staged(make_task, directory, remote, tmp_path, has_parts):
    (parts_directory := tmp_path / "parts").mkdir()
    pq.write_table(pa.table({"n": [1]}), parts_directory / "0")
    reference = (Dir if has_parts else File).from_local_sync(
        parts_directory if has_parts else parts_directory / "0", f"{remote}/table"
    )
    bundle = Bundle({"k": [directory.get_file_sync("sub/b")]}, directory, DataFrame(reference.path))
    restored = make_task("cp /var/inputs/bundle /var/outputs/o", {"bundle": Bundle}, Bundle)(bundle=bundle)
    assert Path(restored.files["k"][0]).read_bytes() == b"2"
    assert read_tree(restored.directory) == TREE
    assert restored.table.open(pa.Table).all_sync().to_pydict() == {"n": [1]}


def test_empty_remote_directory_is_staged(make_task, remote, tmp_path):
    list_input = make_task("cd /var/inputs/d; ls -A", {"d": Dir}, Stdout)
    assert list_input(d=Dir.from_local_sync(write_tree(tmp_path / "empty", {"/": b""}), remote)) == ""
    assert list_input(d=Dir.empty()) == ""


@pytest.mark.parametrize("cache", ["disable", "auto"])
@pytest.mark.parametrize("reference_class", [File, Dir, DataFrame])
def test_missing_remote_input_is_named_in_error(make_task, remote, reference_class, cache):
    with pytest.raises(InputError, match=f"input x: {remote} does not exist"):
        make_task("true", {"x": reference_class}, Stdout, cache=cache)(x=reference_class(remote))


def test_writable_remote_input_does_not_modify_store(make_task, directory):
    append_to_input = make_task(
        "echo 3 >> /var/inputs/x; cat /var/inputs/x", {"x": File}, Stdout, writable_inputs=["x"]
    )
    assert append_to_input(x=f"{directory.path}/a") == "13"
    assert read_tree(directory.download_sync()) == TREE


def test_remote_output_dir_receives_nested_outputs(make_task, remote):
    script = """
        cd /var/outputs; mkdir -p d/empty d/sub; printf 1 > d/a; printf 2 > d/sub/b; cp /var/inputs/t t
        echo '{"files": {"k": ["d/a"]}, "directory": "d", "table": "/var/outputs/t"}' > o
    """
    bundle = make_task(script, {"t": pd.DataFrame}, Bundle, output_dir=f"{remote}/")(t=TABLE)
    assert all(
        location.startswith(remote) for location in (bundle.files["k"][0].path, bundle.directory.path, bundle.table.uri)
    )
    assert read_tree(bundle.directory.download_sync()) == TREE
    pd.testing.assert_frame_equal(bundle.table.open(pd.DataFrame).all_sync(), TABLE)


def test_failed_output_upload_saves_partial_outputs_locally(make_task, remote, home):
    with pytest.raises(StorageError, match=f"(?s)NoSuchBucket.*Partial outputs: {home}"):
        make_task("mkdir /var/outputs/o; printf 1 > /var/outputs/o/a", {}, Dir, output_dir="s3://no-such-bucket/x")()
    assert [path.read_text() for path in home.glob("leftovers/*/o/a")] == ["1"]


@pytest.mark.parametrize(("reference_class", "key"), [(File, "/a"), (Dir, "")])
def test_cache_misses_when_object_etag_changes(make_task, directory, reference_class, key):
    generate_uuid = make_task("cat /proc/sys/kernel/random/uuid", {"x": reference_class}, Stdout, cache="auto")

    def call_after_writing(content):
        with File(f"{directory.path}/a").open_sync("wb") as stream:
            stream.write(content)
        return generate_uuid(x=reference_class(directory.path + key))

    first = call_after_writing(b"old")
    assert call_after_writing(b"old") == first
    assert call_after_writing(b"new") != first


@pytest.mark.parametrize("headers", [{}, {"ETag": None}], ids=["ETag", "no ETag"])
def test_cache_misses_when_url_content_changes(make_task, site, headers):
    generate_uuid = make_task("cat /var/inputs/x /proc/sys/kernel/random/uuid", {"x": File}, Stdout, cache="auto")
    site.headers, site.files["/a"] = headers, b"old"
    first = generate_uuid(x=f"{site.url}/a")
    assert len(site.gets()) == 1
    assert generate_uuid(x=f"{site.url}/a") == first
    site.files["/a"] = b"new"
    assert generate_uuid(x=f"{site.url}/a").startswith("new")


def test_call_fails_and_is_not_cached_if_input_changes_after_key_computation(make_task, site):
    read_input = make_task("cat /var/inputs/x", {"x": File}, Stdout, cache="auto")
    site.files["/a"] = b"old"
    site.faults = [lambda: site.files.update({"/a": b"new"})]
    with pytest.raises(InputError, match="modified after the call was made"):
        read_input(x=f"{site.url}/a")
    site.files["/a"] = b"old"
    assert read_input(x=f"{site.url}/a") == "old"


def test_map_downloads_shared_url_once(make_task, site):
    site.files["/a"] = b"1"
    append_to_input = make_task(
        "echo 2 >> /var/inputs/x; cat /var/inputs/x", {"x": File}, Stdout, writable_inputs=["x"]
    )
    assert list(append_to_input.map([{"x": f"{site.url}/a"}] * 4, concurrency=2)) == ["12"] * 4
    assert len(site.gets()) == 1


def test_url_as_output_dir_is_rejected_before_run(make_task, site):
    with pytest.raises(StorageError, match="read-only"):
        make_task("exit 1", {}, File, output_dir=site.url)()


@pytest.mark.parametrize(
    ("output", "script"),
    [
        (File, "ln -s URL o"),
        (Bundle, """echo '{"files": {"k": ["URL"]}, "directory": "URL", "table": "URL"}' > o"""),
        (ScoredTable, """echo '{"table": {"uri": "URL"}, "score": 1}' > o"""),
        (tuple[File, int], """echo '[{"path": "URL"}, 1]' > o"""),
    ],
    ids=["link", "record", "table", "tuple"],
)
def test_url_in_container_output_is_not_downloaded(make_task, site, output, script):
    site.files["/a"] = b"1"
    with pytest.raises(OutputError):
        make_task("cd /var/outputs; " + script.replace("URL", f"{site.url}/a"), {}, output, cache="auto")()
    assert site.requests == []


def test_cache_hit_uploads_to_remote_output_dir(make_task, remote):
    generate_uuid = make_task(
        "cat /proc/sys/kernel/random/uuid > /var/outputs/o", {}, File, cache="auto", output_dir=remote
    )
    first, second = generate_uuid(), generate_uuid()
    assert second.path.startswith(remote)
    assert Path(first.download_sync()).read_text() == Path(second.download_sync()).read_text()


def test_tables_round_trip_through_container(make_task, home):
    script = "cp -r /var/inputs/t /var/outputs/o"
    pd.testing.assert_frame_equal(make_task(script, {"t": pd.DataFrame}, pd.DataFrame)(t=TABLE), TABLE)
    tables = [pl.DataFrame({"n": [1]}), pl.DataFrame({"n": [2]})]
    assert make_task(script, {"t": list[pl.DataFrame]}, pa.Table)(t=tables).to_pydict() == {"n": [1, 2]}
    scored = make_task(script, {"t": ScoredTable}, ScoredTable)(t=ScoredTable(TABLE, 0.5))
    pd.testing.assert_frame_equal(scored.table, TABLE)
    assert not [path for path in (home / "outputs").rglob("*") if path.is_file()]


def test_dataframe_input_accepts_in_memory_table(make_task):
    frame = make_task("cp /var/inputs/t /var/outputs/o", {"t": DataFrame | None}, DataFrame)(t=TABLE)
    pd.testing.assert_frame_equal(frame.open(pd.DataFrame).all_sync(), TABLE)


def test_cache_misses_when_table_content_changes(make_task):
    generate_uuid = make_task("cat /proc/sys/kernel/random/uuid", {"t": ScoredTable}, Stdout, cache="auto")
    first = generate_uuid(t=ScoredTable(TABLE, 1))
    assert generate_uuid(t=ScoredTable(TABLE.copy(), 1)) == first
    assert generate_uuid(t=ScoredTable(TABLE + 1, 1)) != first


def test_table_output_in_other_format_raises(make_task):
    with pytest.raises(OutputError, match="not a Parquet file"):
        make_task("echo a,b > /var/outputs/o.csv", {}, pd.DataFrame)()


def test_table_part_symlinked_to_host_file_raises(make_task, tmp_path):
    pq.write_table(pa.table({"private": [1]}), tmp_path / "private")
    with pytest.raises(OutputError, match="link"):
        make_task(f"mkdir /var/outputs/o; ln -s {tmp_path}/private /var/outputs/o/0", {}, pa.Table)()


def test_untyped_values_use_json_instead_of_pickle(make_task):
    script = "cp /var/inputs/x /var/outputs/o"
    assert json.loads(make_task(script, {"x": Any}, str)(x={"a": [1]})) == {"a": [1]}
    with pytest.raises(OutputError, match="not JSON"):
        make_task(script, {"x": bytes}, Any)(x=pickle.dumps([1], protocol=0))
