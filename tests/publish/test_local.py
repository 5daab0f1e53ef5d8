"""`publish` with local targets."""

import os
from pathlib import Path
from typing import Annotated

import pytest

from dunnage import Dir, File, Glob, Stdout, runtime
from dunnage.errors import ContainerFailed, DefinitionError, InputError, OutputError, StorageError
from tests.publish.tasks import Bam, make_writer_task, read_files
from tests.support import make_host_task, write_file


@pytest.fixture
def align(cache):
    script = "cd /var/outputs; for name in {{.args.files}}; do cp /var/inputs/text $name; done"
    task = make_host_task(script, {"sample": str, "text": str, "files": str}, {"o": Bam}, cache=cache)
    task = task.override(publish={"o": "results/{{.inputs.sample}}.bam"})
    return lambda sample, text="x", files="o.bam o.bam.bai": task(sample, text, files)


def test_publish_on_run_and_hit_includes_sidecars(align, tmp_path, home):
    for _ in range(2):
        bam = align("s1", files="o.bam o.bam.bai o.csi")
        assert (bam.path, bam.name) == (f"{tmp_path}/results/s1.bam", "s1.bam")
        assert read_files() == {"s1.bam": "x", "s1.bam.bai": "x", "s1.csi": "x"}
        assert len(os.listdir("results")) == 3
        os.unlink(bam)
    assert list(home.glob("outputs/*")) == []


def test_publish_over_published_file_replaces_it_and_deletes_stale_sidecar(align):
    align("s1", "old", "o.bam o.bam.bai o.csi")
    runtime.shutdown()  # as in a new process
    align("s1", "new")
    assert read_files() == {"s1.bam": "new", "s1.bam.bai": "new"}


@pytest.mark.parametrize("name", ["s1.bam", "s1.bam.bai"])
def test_publish_over_edited_file_raises_storage_error(align, name):
    align("s1", "old")
    runtime.shutdown()
    status = os.stat(f"results/{name}")
    Path("results", name).write_text("edited")
    os.utime(f"results/{name}", ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(StorageError, match=f"{name} is not replaced, because it has changed") as caught:
        align("s1", "new")
    assert read_files() == {"s1.bam": "old", "s1.bam.bai": "old", name: "edited"}
    assert caught.value.record.attempts == 0


def test_publish_over_edited_optional_sidecar_saves_partial_outputs(align):
    align("s1", "old", "o.bam o.bam.bai o.csi")
    runtime.shutdown()
    Path("results/s1.csi").write_text("edited")
    with pytest.raises(StorageError, match=r"s1\.csi is not replaced, because it has changed") as caught:
        align("s1", "new")
    assert read_files() == {"s1.bam": "old", "s1.bam.bai": "old", "s1.csi": "edited"}
    assert read_files(caught.value.record.leftovers)["o.bam"] == "new"


@pytest.mark.parametrize("create_path", [Path.touch, Path.mkdir, lambda path: path.symlink_to("nothing")])
def test_publish_over_unpublished_path_raises_storage_error(align, create_path):
    os.mkdir("results")
    create_path(Path("results/s1.bam"))
    with pytest.raises(StorageError, match="Dunnage did not publish it"):
        align("s1")


def test_publish_with_missing_output_writes_nothing(align):
    with pytest.raises(OutputError, match=r"has no o\.bam\.bai beside it"):
        align("s1", files="o.bam")
    with pytest.raises(OutputError):
        make_host_task("touch /var/outputs/a", outputs={"a": File, "b": int}, publish={"a": "results/a"})()
    assert not os.path.exists("results")


def test_publish_by_different_calls_to_one_target_raises_input_error(align):
    align("s1", "first")
    align("s1", "first")
    with pytest.raises(InputError, match=r"text='second'.* and .*text='first'.* would both publish to"):
        align("s1", "second")
    assert read_files()["s1.bam"] == "first"


def test_publish_after_failed_call_releases_claim():
    task = make_host_task("touch /var/outputs/o; exit {{.inputs.n}}", {"n": int}, {"o": File}, publish={"o": "out"})
    with pytest.raises(ContainerFailed):
        task(1)
    assert task(0).name == "out"


@pytest.mark.parametrize("sample", ["../x", "a/b", "/etc/x", "..", "", "a\n", "x" * 300])
def test_publish_with_invalid_file_name_raises_input_error(align, sample):
    with pytest.raises(InputError, match="publish"):
        align(sample)


def test_publish_supports_directories_collections_and_parsed_files(cache, tmp_path):
    script = "cd /var/outputs; mkdir d l; for f in d/{{.inputs.name}} l/2 l/10 a.txt n.csv f.dat; do echo 1 > $f; done"
    outputs = {
        "d": Dir,
        "l": list[File],
        "g": Annotated[list[File], Glob("*.txt")],
        "n": int,
        "f": File,
        "z": File | None,
    }
    publish = {
        "d": "results/d",
        "l": "results/l",
        "g": "results/g",
        "n": "results/n.csv",
        "f": "results/",
        "z": "results/z",
    }
    task = make_host_task(script, {"name": str}, outputs, publish=publish, cache=cache)
    for name in ("old", "new", "new"):
        runtime.shutdown()
        result = task(name)
        assert sorted(read_files()) == [f"d/{name}", "f.dat", "g/a.txt", "l/10", "l/2", "n.csv"]
        paths = [os.path.relpath(file, "results") for file in (result.d, *result.l, *result.g, result.f)]
        assert (paths, result.n, result.z) == (["d", "l/2", "l/10", "g/a.txt", "f.dat"], 1, None)


@pytest.mark.parametrize(
    ("publish", "message"),
    [
        ({"oo": "x"}, "Did you mean 'o'"),
        ({"s": "x"}, "what the command prints"),
        ({"o": "{{.inputs.nam}}"}, "Did you mean 'name'"),
        ({"o": "{{.inputs.f}}"}, "not a single value"),
        ({"o": "{name}.bam"}, "takes only placeholders"),
        ({"o": "{{.paths.f}}"}, "takes only placeholders"),
        ({"o": "s3://{{.inputs.name}}/x"}, "fixed bucket"),
        ("results", "maps outputs to paths"),
    ],
)
def test_publish_with_invalid_target_raises_definition_error(publish, message):
    with pytest.raises(DefinitionError, match=message):
        make_host_task("true", {"name": str, "f": File}, {"o": File, "s": Stdout}, publish=publish)


@pytest.mark.parametrize(
    ("target", "expected"),
    [("a", "root/a"), ("./", "root/o"), (".", "root/o"), ("x/../../a", "a"), ("{tmp_path}/absolute", "absolute")],
)
def test_publish_root_applies_to_relative_targets(tmp_path, target, expected):
    writer_task = make_writer_task(File, publish={"o": target.format(tmp_path=tmp_path)})
    assert Path(writer_task.override(publish_root="root")("x", "o")) == tmp_path / expected


def test_relative_target_starts_at_directory_of_definition(tmp_path, monkeypatch):
    writer_task = make_writer_task(File, publish={"o": "a"})
    monkeypatch.chdir(write_file("elsewhere/file").parent)
    assert Path(writer_task.override(retries=1)("x", "o")) == tmp_path / "a"


def test_publish_options_are_not_in_cache_key():
    writer_task = make_writer_task(File, publish={"o": "a"}, cache="auto")
    writer_task("x", "o")
    assert writer_task.override(publish_root="results", publish_overwrite=True).run({"text": "x", "files": "o"}).cached
    assert read_files() == {"a": "x"}


def test_publish_overwrite_replaces_only_files_at_same_paths(cache):
    for name in ("a", "notes"):
        write_file(f"results/{name}", "user")
    os.symlink("notes", "results/link")
    writer_task = make_writer_task(Dir, publish={"o": "results"}, publish_overwrite=True, cache=cache)
    writer_task("new", "o/a o/link")
    assert read_files() == {"a": "new", "link": "new", "notes": "user"}
    with pytest.raises(InputError, match="would both publish to"):
        writer_task("other", "o/a")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"publish_overwrite": "yes"}, "publish_overwrite must be True or False"),
        ({"publish_root": 1}, "publish_root"),
        ({"publish_root": "s3://bucket/run", "publish": {"o": "../a"}}, "must be inside publish_root"),
    ],
)
def test_invalid_publish_option_raises_definition_error(options, message):
    with pytest.raises(DefinitionError, match=message):
        make_writer_task(File, **options)
