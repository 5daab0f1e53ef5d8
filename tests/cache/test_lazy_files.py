"""The Files and Dirs that cached calls return, which get a path only when one is needed."""

import copy
import json
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, TypedDict

import pydantic
import pytest

from dunnage import Cache, DataFrame, Dir, File, Glob, Sidecars, Stdout, TypeEngine
from dunnage._staging.outputs import materializer
from dunnage.errors import InputError, OutputError, StorageError
from dunnage.runtime import prune_cache
from dunnage_cache.ingestion import Ingestion
from tests.cache.support import LARGE_SIZE, PRINT_NONCE, list_objects, list_output_files
from tests.engines import IMAGE
from tests.support import make_host_task, make_shell_task, write_file

Bam = Annotated[File, Sidecars(".bai")]
WRITE_BAM = "echo reads > /var/outputs/o.bam; echo index > /var/outputs/o.bam.bai"


@dataclass
class Report:
    body: File


class ReportModel(pydantic.BaseModel):
    body: File


class ReportDict(TypedDict):
    body: File


@dataclass
class ParsedReport:
    body: File

    def __post_init__(self):
        self.text = Path(self.body).read_text()


def make_producer(script="echo content > /var/outputs/o.txt", output_type=File, inputs=None, **options):
    return make_host_task(script, inputs, {"o": output_type}, **{"cache": "auto", **options})


def make_reader(input_type, script="cat {{.paths.i}}", **options):
    return make_host_task(script, {"i": input_type}, {"o": Stdout}, **{"cache": "auto", **options})


@pytest.mark.parametrize(
    "get_path",
    [
        os.fspath,
        lambda file: file.path,
        lambda file: file.location,
        lambda file: file.download_sync(),
        lambda file: asdict(file)["path"],
        lambda file: json.loads(json.dumps(file, default=vars))["path"],
        lambda file: pydantic.TypeAdapter(File).dump_python(file)["path"],
        lambda file: TypeEngine.default().transformer(File).to_literal(file).uri,
        lambda file: str(file).split("'")[1],
    ],
)
def test_lazy_file_on_request_gets_separate_path(home, get_path):
    file = make_producer()()
    copies = [copy.copy(file), copy.deepcopy(file)]
    assert (file.name, file.size, "<lazy>" in repr(file), list_output_files(home)) == ("o.txt", 8, True, [])
    path = get_path(file)
    assert (type(path), Path(path).read_text(), os.stat(path).st_nlink) == (str, "content\n", 1)
    assert copies == [file, file] and file.size == 8


def test_pickled_lazy_file_outlives_cache_in_other_process(home):
    content = pickle.dumps(make_producer()())
    shutil.rmtree(home / "cache")
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).read_text(), end='')"
    assert subprocess.check_output([sys.executable, "-c", program], input=content) == b"content\n"


def test_later_hits_reuse_path_only_while_unchanged():
    producer = make_producer()
    first_path = producer().path
    assert producer().path == first_path
    Path(first_path).write_text("edited")
    second_path = producer().path
    assert (Path(first_path).read_text(), Path(second_path).read_text()) == ("edited", "content\n")
    os.unlink(second_path)
    assert (producer().path, Path(second_path).read_text()) == (second_path, "content\n")


def test_dataframe_hits_reuse_path_of_first_call(home):
    producer = make_producer("echo content > /var/outputs/o.parquet", DataFrame)
    [path] = {producer().uri for _ in range(3)}
    assert (Path(path).read_text(), os.stat(path).st_nlink, list_output_files(home)) == ("content\n", 1, ["o.parquet"])


def test_edited_file_as_input_has_edited_content():
    file, reader = make_producer()(), make_reader(File)
    assert reader(file) == "content"
    assert reader.run({"i": File(file.path)}).cached
    Path(file).write_text("edited")
    assert reader(file) == "edited"


@pytest.mark.parametrize("record_type", [Report, ReportModel, ReportDict, Report | None, dict[str, File | int]])
def test_lazy_file_in_record_reaches_next_call_without_path(home, record_type):
    script = """cd /var/outputs; echo content > a.txt; echo '{"body": {"path": "a.txt"}}' > o.json"""
    producer = make_producer(script, record_type if record_type != dict[str, File | int] else ReportDict)
    reader = make_reader(record_type, "cat /var/inputs/i.files/0/a.txt")
    results = [reader.run({"i": producer()}) for _ in range(2)]
    assert [(result.outputs["o"], result.cached) for result in results] == [("content", False), ("content", True)]
    assert (reader.submit(producer.submit()).result(), list_output_files(home)) == ("content", [])


def test_record_that_reads_its_file_on_construction_sees_content():
    script = """cd /var/outputs; echo content > a.txt; echo '{"body": "a.txt"}' > o.json"""
    producer = make_producer(script, ParsedReport)
    Path(producer().body).write_text("edited")
    result = producer.run({})
    assert (result.cached, result.outputs["o"].text) == (True, "content\n")


@pytest.mark.parametrize("output_type", [list[File], Annotated[list[File], Glob("*.txt")]])
def test_list_of_lazy_files_stores_equal_content_once_and_copies_one_item(home, output_type):
    script = "mkdir -p /var/outputs/o; cd /var/outputs/o; echo same | tee 1.txt 2.txt; echo other > 3.txt"
    producer = make_producer(script, output_type)
    files = [producer(), producer()][1]
    assert len(list_objects(home)) == 2
    assert make_reader(list[File])(files) == "same\nsame\nother"
    assert (files[1].read_text(), list_output_files(home)) == ("same\n", ["2.txt"])


def test_lazy_dir_keeps_symlinks_modes_and_empty_directories(home):
    script = "mkdir -p /var/outputs/o/a/empty; cd /var/outputs/o; echo x > a/f; chmod 755 a/f; ln -s a/f link"
    producer = make_producer(script, Dir)
    reader = make_reader(Dir, "cd {{.paths.i}}; readlink link; test -x link && ls a", cache="auto")
    directory = [producer(), producer()][1]
    assert (reader(directory), directory.size, list_output_files(home)) == ("a/f\nempty\nf", 2, [])
    assert reader.run({"i": Dir(directory.path)}).cached
    assert (os.readlink(Path(directory, "link")), directory.size) == ("a/f", 4)


def test_file_and_dir_inside_returned_dir_have_paths_inside_it():
    script = """mkdir -p /var/outputs/d/sub; cd /var/outputs; echo x > d/a; ln -s ../a d/sub/b; ln -s sub d/link
        echo '{"body": "d/link/b"}' > r.json"""
    producer = make_host_task(script, outputs={"d": Dir, "r": Report}, cache="auto")
    for directory, report in (producer(), producer()):
        assert make_reader(File)(report.body) == "x"
        assert (report.body.path, report.body.read_text()) == (f"{directory.path}/link/b", "x\n")


def test_sidecars_follow_lazy_file_to_next_call_and_to_its_path(home):
    bam = make_producer(WRITE_BAM, Bam)()
    assert make_reader(Bam, "cat {{.paths.i}}.bai")(bam) == "index"
    with pytest.raises(InputError, match=r"has no o\.bam\.csi beside it"):
        make_reader(Annotated[File, Sidecars(".csi")])(bam)
    assert list_output_files(home) == []
    assert Path(f"{bam.path}.bai").read_text() == "index\n"


def test_index_in_separate_output_shares_directory_with_its_file(home):
    outputs = {"bam": Annotated[File, Glob("*.bam")], "bai": Annotated[File, Glob("*.bai")], "log": File}
    result = make_host_task(f"{WRITE_BAM}; echo log > /var/outputs/log", outputs=outputs, cache="auto")()
    assert make_reader(Bam, "cat {{.paths.i}}.bai")(result.bam) == "index"
    assert (Path(result.bam).name, list_output_files(home)) == ("o.bam", ["o.bam", "o.bam.bai"])


def test_sidecar_stored_by_earlier_call_is_not_older_than_its_file():
    script = "cd /var/outputs; echo {{.inputs.year}} > o.bam; echo index > o.bam.bai; touch -t {{.inputs.year}} o.*"
    producer = make_producer(script, Bam, {"year": int})
    producer(202001010000)
    reader = make_reader(Bam, "test {{.paths.i}} -nt {{.paths.i}}.bai || echo ordered")
    assert reader(producer(202101010000)) == "ordered"


def test_container_mounts_lazy_inputs_from_store_with_one_link(engines, home, monkeypatch):
    monkeypatch.setattr(materializer, "clone_file", lambda source, destination: False)
    script = f"mkdir /var/outputs/d; head -c {LARGE_SIZE} /dev/urandom | tee /var/outputs/f > /var/outputs/d/a"
    producer = make_host_task(script, outputs={"f": File, "d": Dir}, cache=Cache("auto", files="link"))
    assert [os.stat(path).st_nlink for path in (producer().f, f"{producer().d.path}/a")] == [2, 2]
    reader = make_shell_task(
        "stat -c '%h %i' /var/inputs/f /var/inputs/d/a", {"f": File, "d": Dir}, {"o": Stdout}, image=IMAGE
    )
    lines = reader.override(backend="docker")(*producer.override(cache="auto")()).splitlines()
    stored_files = [path for path in home.glob("cache/objects/**/*") if path.is_file()]
    assert sorted(lines) == sorted(f"1 {path.stat().st_ino}" for path in stored_files)


def test_lazy_file_survives_pruning_by_other_process(home):
    file = make_producer()()
    program = "from dunnage.runtime import prune_cache; print(prune_cache())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "PruneResult(entries=1, bytes=0)\n"
    assert (make_reader(File, cache="disable")(file), file.read_text()) == ("content", "content\n")
    del file
    assert (prune_cache().bytes, list_objects(home)) == (8, [])


def test_lazy_file_in_forked_child_survives_pruning_by_parent():
    program = """if True:
        import os
        from dunnage import File
        from dunnage.runtime import prune_cache
        from tests.support import make_host_task
        file = make_host_task("echo content > /var/outputs/o", outputs={"o": File}, cache="auto")()
        (started_reader, started_writer), (pruned_reader, pruned_writer) = os.pipe(), os.pipe()
        if os.fork() == 0:
            os.write(started_writer, b"x")
            os.read(pruned_reader, 1)
            os.write(1, file.read_bytes())
            os._exit(0)
        del file
        os.read(started_reader, 1)
        prune_cache()
        os.write(pruned_writer, b"x")
        os.wait()
    """
    assert subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[2]) == b"content\n"


def test_lazy_file_damaged_after_call_raises_storage_error(home):
    producer = make_producer()
    file = producer()
    write_file(*list_objects(home), "damaged\n")
    with pytest.raises(StorageError, match=r"o\.txt of task 'test' was damaged or deleted .* Call the task again"):
        file.read_text()
    assert producer().read_text() == "content\n"


def test_call_whose_result_cannot_be_stored_returns_its_files(home, monkeypatch, caplog):
    def fail_after_staging(self, template):
        raise OSError("No space left on device")

    monkeypatch.setattr(Ingestion, "_describe_staged_files", fail_after_staging)
    script = f"{WRITE_BAM}; mkdir /var/outputs/d; echo x > /var/outputs/d/a"
    bam, directory = make_host_task(script, outputs={"o": Bam, "d": Dir}, cache="auto")()
    assert "was not cached: No space left" in caplog.text
    assert make_reader(Bam, "cat {{.paths.i}}.bai", cache="disable")(bam) == "index"
    assert (bam.read_text(), Path(directory, "a").read_text(), list_objects(home)) == ("reads\n", "x\n", [])


def test_output_path_with_parent_component_is_returned_and_not_stored(home):
    script = f"""cd /var/outputs; mkdir d; {PRINT_NONCE} > a; echo x > f; echo '{{"body": "d/../a"}}' > r.json"""
    producer = make_host_task(script, outputs={"f": File, "r": Report}, cache="auto")
    first, second = producer(), producer()
    assert (first.f.read_text(), list_objects(home)) == ("x\n", [])
    assert first.r.body.read_text() != second.r.body.read_text()


def test_failed_conversion_keeps_partial_outputs_and_stores_nothing(home):
    script = "mkdir /var/outputs/d; echo x > /var/outputs/d/a; echo text > /var/outputs/n"
    with pytest.raises(OutputError) as caught:
        make_host_task(script, outputs={"d": Dir, "n": int}, cache="auto")()
    assert (caught.value.record.leftovers / "d/a").read_text() == "x\n"
    assert (list_objects(home), list_output_files(home)) == ([], [])
