"""`FileName` names a returned file, its sidecars and its published copy."""

import os
from pathlib import Path
from typing import Annotated, NamedTuple

import pytest

from dunnage import Dir, File, FileName, Glob, Sidecars, Stdout, Temporary
from dunnage.errors import DefinitionError, InputError
from dunnage.testing import fake
from tests.support import make_host_task, write_file

Bam = Annotated[File, Sidecars(".bai", "^.stats")]
NAME = FileName("{{.inputs.sample_id}}.bam")
SCRIPT = "cd /var/outputs; echo data > bam.tmp; echo index > bam.tmp.bai; echo stats > bam.stats"


def make_align(*metadata, **options):
    outputs = {"bam": Annotated[Bam, Glob("*.tmp"), *metadata]}
    return make_host_task(SCRIPT, {"sample_id": str}, outputs, **options)


def read_directory(path):
    return {child.name: child.read_text() for child in Path(path).iterdir()}


EXPECTED_FILES = {"s1.bam": "data\n", "s1.bam.bai": "index\n", "s1.stats": "stats\n"}


@pytest.mark.parametrize("cache", ["auto", "disable"])
def test_returned_file_and_sidecars_have_name(cache):
    for _ in range(2):
        bam = make_align(NAME, cache=cache)(sample_id="s1")
        assert bam.name == os.path.basename(bam.path) == "s1.bam"
        assert read_directory(os.path.dirname(bam.path)) == EXPECTED_FILES


@pytest.mark.parametrize("metadata", [(), (Temporary,)])
def test_next_task_sees_name_of_lazy_file(metadata):
    script = 'cd "$(dirname {{.paths.bam}})"; ls; cat s1.bam.bai s1.stats'
    consume = make_host_task(script, {"bam": Bam}, {"text": Stdout}, name="consume")
    for _ in range(2):
        bam = make_align(NAME, *metadata, cache="auto")(sample_id="s1")
        assert consume(bam=bam).split() == [*EXPECTED_FILES, "index", "stats"]
        assert bam.lazy_content


def test_changed_file_name_is_cache_hit():
    original = make_align(cache="auto")(sample_id="s1")
    for name, file_name in (("s1.bam", NAME), ("other.bam", FileName("other.bam"))):
        result = make_align(file_name, cache="auto").run({"sample_id": "s1"})
        assert result.cached
        assert sorted(os.listdir(os.path.dirname(result.outputs["bam"].path))).count(f"{name}.bai") == 1
    assert original.name == "bam.tmp"


@pytest.mark.parametrize("cache", ["auto", "disable"])
def test_published_copy_has_name(cache, tmp_path):
    task = make_align(NAME, cache=cache, publish={"bam": f"{tmp_path}/bams/"})
    for _ in range(2):
        assert task(sample_id="s1").path == f"{tmp_path}/bams/s1.bam"
        assert read_directory(tmp_path / "bams") == EXPECTED_FILES


def test_changed_file_name_removes_copy_that_earlier_run_published(tmp_path):
    for file_name in (FileName("old.bam"), NAME):
        make_align(file_name, cache="auto", publish={"bam": f"{tmp_path}/bams/"})(sample_id="s1")
    assert read_directory(tmp_path / "bams") == EXPECTED_FILES


def test_calls_with_one_published_name_collide_before_run(tmp_path):
    task = make_align(FileName("same.bam"), publish={"bam": f"{tmp_path}/bams/"})
    task(sample_id="s1")
    with pytest.raises(InputError, match="would both publish") as error:
        task(sample_id="s2")
    assert error.value.record.attempts == 0


def test_published_directory_has_name(tmp_path):
    outputs = {"out": Annotated[Dir, FileName("qc")]}
    task = make_host_task("printf a > {{.outputs.out}}/a", outputs=outputs, publish={"out": f"{tmp_path}/results/"})
    assert (task().path, read_directory(tmp_path / "results/qc")) == (f"{tmp_path}/results/qc", {"a": "a"})


@pytest.mark.parametrize("cache", ["auto", "disable"])
def test_name_does_not_affect_other_outputs(cache):
    outputs = {
        "first": Annotated[File, Glob("d/a"), FileName("b")],
        "same": Annotated[File, Glob("d/a")],
        "b": File,
        "d": Annotated[Dir, FileName("b")],
        "absent": Annotated[File | None, FileName("b")],
    }
    task = make_host_task("cd /var/outputs; mkdir d; printf a > d/a; printf b > b", outputs=outputs, cache=cache)
    for _ in range(2):
        first, same, other, directory, absent = task()
        assert [(file.name, file.read_text()) for file in (first, same, other)] == [("b", "a"), ("a", "a"), ("b", "b")]
        assert (directory.name, read_directory(directory.path), absent) == ("b", {"a": "a"}, None)


@pytest.mark.parametrize("is_stored", [True, False])
def test_sidecar_that_is_also_an_output_has_both_names(is_stored, monkeypatch):
    def fail_staging(*arguments):
        raise OSError("the store is full")

    if not is_stored:
        monkeypatch.setattr("dunnage_cache.ingestion.Ingestion.stage", fail_staging)
    outputs = {"index": Annotated[File, Glob("*.bai")], "bam": Annotated[Bam, Glob("*.tmp"), NAME]}
    for _ in range(2):
        index, bam = make_host_task(SCRIPT, {"sample_id": str}, outputs, cache="auto")(sample_id="s1")
        assert (index.name, index.read_text()) == ("bam.tmp.bai", "index\n")
        assert read_directory(os.path.dirname(bam.path)) == EXPECTED_FILES


def test_result_of_fake_has_name(tmp_path):
    for name, text in {"x.bam": "data\n", "x.bam.bai": "index\n", "x.stats": "stats\n"}.items():
        write_file(tmp_path / name, text)
    with fake(task := make_align(NAME), lambda sample_id: tmp_path / "x.bam"):
        assert read_directory(os.path.dirname(task(sample_id="s1").path)) == EXPECTED_FILES


@pytest.mark.parametrize("sample_id", ["../x", "a/b", "..", "", "a\nb", "x" * 300])
def test_value_that_is_not_one_name_is_rejected(sample_id):
    with pytest.raises(InputError, match="the FileName of output bam") as error:
        make_align(NAME)(sample_id=sample_id)
    assert error.value.record.attempts == 0


class Record(NamedTuple):
    bam: Annotated[File, NAME]


@pytest.mark.parametrize(
    "hint", [Annotated[list[File], NAME], list[Annotated[File, NAME]], Annotated[int, NAME], list[Record]]
)
def test_file_name_on_other_type_raises_at_definition(hint):
    with pytest.raises(DefinitionError, match="one File or Dir"):
        make_host_task("true", {"sample_id": str}, {"out": hint})


def test_invalid_file_name_raises_at_definition():
    with pytest.raises(DefinitionError, match="no slash"):
        FileName("a/b")
    with pytest.raises(DefinitionError, match="there is no input 'sample'"):
        make_align(FileName("{{.inputs.sample}}"))
    with pytest.raises(DefinitionError, match="means nothing on an input"):
        make_host_task("true", {"bam": Annotated[File, NAME]})
