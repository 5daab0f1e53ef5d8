"""Temporary outputs, the size limit, and the regeneration of deleted content."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest

from dunnage import Dir, File, Sidecars, Stdout, Temporary, limits, runtime
from dunnage.errors import ContainerFailed, DefinitionError, StorageError
from dunnage_cache.eviction import evictor
from tests.cache.support import PRINT_NONCE, list_objects
from tests.support import make_host_task, wait_until, write_file

TemporaryFile = Annotated[File, Temporary]
SIZE = 100_000


@dataclass
class Reads:
    trimmed: TemporaryFile
    report: File


class Pipeline:
    """Creates cached host tasks, and logs the name of each that runs."""

    def __init__(self, log_path):
        self._log_path = write_file(log_path, "")

    def make_task(self, name, script, inputs=None, output_type=TemporaryFile, **options):
        outputs = output_type if isinstance(output_type, dict) else {"o": output_type}
        options = {"cache": "auto", "name": name, **options}
        return make_host_task(f'echo {name} >> "{self._log_path}"; {script}', inputs, outputs, **options)

    def make_reader(self, name, input_type=File):
        return self.make_task(name, "tr -d '\\n' < {{.paths.i}}", {"i": input_type}, Stdout)

    def end_run(self):
        """End the run as the exit of a program would, and return the names of the tasks that ran."""
        evictor.mark_exiting()  # The thread of a call that has just ended may still refer to its files.
        runtime.shutdown()
        evictor.reset()
        names = self._log_path.read_text().split()
        self._log_path.write_text("")
        return names


@pytest.fixture
def pipeline(tmp_path):
    return Pipeline(tmp_path / "log")


def read_stored_texts(home):
    return sorted(path.read_text().strip() for path in home.glob("cache/objects/**/*") if path.is_file())


def test_resume_without_temporary_content_runs_only_what_changed_step_needs(pipeline, home):
    trim = pipeline.make_task("trim", "echo trimmed > /var/outputs/o")
    sort = pipeline.make_task("sort", "sed s/trimmed/sorted/ {{.paths.i}} > /var/outputs/o", {"i": File})
    count = pipeline.make_task("count", "wc -c < {{.paths.i}} > /var/outputs/o", {"i": File}, int)
    for expected_names in (["trim", "sort", "count"], []):
        assert count(sort(trim())) == 7
        assert (pipeline.end_run(), read_stored_texts(home)) == (expected_names, ["7"])
    with limits(cpu=1):
        assert pipeline.make_reader("read").submit(sort.submit(trim.submit())).result() == "sorted"
    assert (pipeline.end_run(), read_stored_texts(home)) == (["trim", "sort", "read"], ["7", "sorted"])


def test_temporary_content_is_deleted_during_run_once_unreferenced(pipeline, home):
    trim = pipeline.make_task("trim", "echo trimmed {{.inputs.n}} > /var/outputs/o", {"n": int})
    count = pipeline.make_task("count", "wc -c < {{.paths.i}} > /var/outputs/o", {"i": File, "other": File}, int)
    referenced = trim.submit(0)
    assert count.submit(trim.submit(1), referenced).result() == 10
    wait_until(lambda: trim(0) and read_stored_texts(home) == ["10", "trimmed 0"])  # The end of a call deletes it.


@pytest.mark.parametrize(
    ("output_type", "script", "expected_texts"),
    [
        (Annotated[Dir, Temporary], "mkdir o; echo x > o/a", []),
        (Annotated[list[File], Temporary], "mkdir o; echo x > o/a", []),
        (Annotated[File, Sidecars(".bai"), Temporary] | None, "echo x > o.bam; echo y > o.bam.bai", []),
        (Reads, """echo x > a; echo y > b; echo '{"trimmed": "a", "report": "b"}' > o""", ["y"]),
    ],
)
def test_temporary_applies_to_files_at_any_depth(pipeline, home, output_type, script, expected_texts):
    task = pipeline.make_task("write", f"cd /var/outputs; {script}", output_type=output_type)
    task()
    pipeline.end_run()
    assert [text for text in read_stored_texts(home) if len(text) == 1] == expected_texts
    assert task.run({}).cached


def test_temporary_without_file_raises_definition_error():
    with pytest.raises(DefinitionError, match="Temporary applies to a File or a Dir, but int contains none"):
        make_host_task("true", outputs={"o": Annotated[int, Temporary]})


def test_temporary_content_that_other_entry_keeps_is_not_deleted(pipeline, home):
    pipeline.make_task("keep", "echo same > /var/outputs/o", output_type=File)()
    pipeline.make_task("drop", "echo same > /var/outputs/o")()
    pipeline.end_run()
    assert read_stored_texts(home) == ["same"]


@pytest.mark.parametrize("uses_content", [False, True])
def test_temporary_content_after_failed_call_is_retained_for_next_run(pipeline, home, uses_content):
    file = pipeline.make_task("trim", "echo trimmed > /var/outputs/o")()
    with pytest.raises(ContainerFailed):
        pipeline.make_task("fail", "false", {"i": File | None})(file if uses_content else None)
    pipeline.end_run()
    assert read_stored_texts(home) == ["trimmed"]


def test_temporary_content_at_exit_is_deleted_unless_other_process_references_it(home):
    program = """if True:
        from typing import Annotated
        from dunnage import File, Temporary
        from tests.support import make_host_task
        outputs = {"o": Annotated[File, Temporary]}
        task = make_host_task("echo {{.inputs.n}} > /var/outputs/o", {"n": int}, outputs, cache="auto")
        files = [task(1), task(2)]
    """
    file = make_host_task("echo 1 > /var/outputs/o", outputs={"o": TemporaryFile}, cache="auto")()
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2], check=True)
    assert (read_stored_texts(home), file.read_text()) == (["1"], "1\n")


def test_path_of_deleted_content_runs_producer_once_in_its_directory(pipeline, tmp_path, monkeypatch):
    script = "mkdir /var/outputs/o; cat {{.paths.i}} > /var/outputs/o/a; echo b > /var/outputs/o/b"
    task = pipeline.make_task("split", script, {"i": list[File]}, Annotated[list[File], Temporary])
    monkeypatch.chdir(write_file(tmp_path / "data/input", "a\n").parent)
    task(["input"])
    pipeline.end_run()
    files = task(paths := ["input"])
    paths.clear()
    monkeypatch.chdir(tmp_path)
    assert ([file.read_text() for file in files], pipeline.end_run()) == (["a\n", "b\n"], ["split"])
    assert (task([tmp_path / "data/input"])[0].read_text(), pipeline.end_run()) == ("a\n", [])


def test_regeneration_keeps_other_outputs_and_published_files(pipeline, tmp_path):
    script = f"echo trimmed > /var/outputs/o; {PRINT_NONCE} > /var/outputs/report"
    outputs, report_path = {"o": TemporaryFile, "report": File}, tmp_path / "report"
    trim = pipeline.make_task("trim", script, output_type=outputs, publish={"report": report_path})
    report_text = trim().report.read_text()
    pipeline.end_run()
    assert pipeline.make_reader("read")(trim().o) == "trimmed"
    assert (pipeline.end_run(), report_path.read_text()) == (["trim", "read"], report_text)
    assert trim().report.read_text() == report_text


def test_regeneration_with_other_content_replaces_unused_result(pipeline):
    sample, read = pipeline.make_task("sample", f"{PRINT_NONCE} > /var/outputs/o"), pipeline.make_reader("read")
    old_text = read(sample())
    pipeline.end_run()
    files = [sample(), sample()]
    new_text = pipeline.make_reader("changed")(files[0])
    assert old_text != new_text == read(files[1]) == files[0].read_text().rstrip("\n")
    assert pipeline.end_run() == ["sample", "changed", "read"]
    assert (pipeline.make_reader("changed")(sample()), pipeline.end_run()) == (new_text, [])


def test_regeneration_with_other_content_after_use_fails_once(pipeline):
    sample = pipeline.make_task("sample", f"{PRINT_NONCE} > /var/outputs/o")
    read, changed = pipeline.make_reader("read"), pipeline.make_reader("changed")
    old_text = read(sample())
    pipeline.end_run()
    assert read(sample()) == old_text
    with pytest.raises(StorageError, match="This program has already used the old result"):
        changed(sample())
    assert pipeline.end_run() == ["sample"]
    assert old_text != read(file := sample()) == changed(file)
    assert pipeline.end_run() == ["read", "changed"]


def test_regeneration_with_other_parsed_output_fails(pipeline):
    script = f"{PRINT_NONCE} | tee /var/outputs/text > /var/outputs/o; echo >> /var/outputs/o"
    sample = pipeline.make_task("sample", script, output_type={"o": TemporaryFile, "text": str})
    sample()
    pipeline.end_run()
    with pytest.raises(StorageError, match="gave other content"):
        sample().o.read_text()


@pytest.mark.parametrize(("text", "message"), [("edited", "its inputs have changed"), (None, "again failed: .* exist")])
def test_regeneration_after_input_changed_raises_storage_error(pipeline, write_input, text, message):
    task, path = pipeline.make_task("copy", "cp {{.paths.i}} /var/outputs/o", {"i": File}), write_input("input")
    task(path)
    pipeline.end_run()
    file = task(path)
    path.write_text(text) if text else path.unlink()
    with pytest.raises(StorageError, match=message):
        file.read_text()


@pytest.fixture
def write_block(pipeline):
    return pipeline.make_task("write", f"yes {{{{.inputs.n}}}} | head -c {SIZE} > /var/outputs/o", {"n": int}, File)


def test_max_size_evicts_least_recently_used_content_and_keeps_entries(pipeline, write_block, home, monkeypatch):
    monkeypatch.setenv("DUNNAGE_CACHE_MAX_SIZE", "250kB")
    head = pipeline.make_task("head", "head -n 1 {{.paths.i}} > /var/outputs/o", {"i": File}, int)
    for n in range(4):
        assert head(write_block(n)) == n
        assert sum(path.stat().st_size for path in list_objects(home)) <= 250_000
    assert [text[0] for text in read_stored_texts(home) if len(text) > 1] == ["2", "3"]
    pipeline.end_run()
    assert ([head(write_block(n)) for n in range(4)], pipeline.end_run()) == ([0, 1, 2, 3], [])
    assert (write_block(0).read_text()[:2], pipeline.end_run()) == ("0\n", ["write"])


def test_max_size_keeps_input_of_running_call(pipeline, write_block, home, tmp_path, monkeypatch):
    monkeypatch.setenv("DUNNAGE_CACHE_MAX_SIZE", "0")
    os.mkfifo(fifo := tmp_path / "fifo")
    running = make_host_task('cat "$FIFO"', {"i": File}, env_vars={"FIFO": str(fifo)}).submit(write_block(1))
    with open(fifo, "w"):
        write_block(2)
        write_block(3)
        assert [text[0] for text in read_stored_texts(home)] == ["1", "3"]
    running.result()


def test_evicted_published_output_hits_until_published_file_is_deleted(pipeline, write_block, tmp_path, monkeypatch):
    monkeypatch.setenv("DUNNAGE_CACHE_MAX_SIZE", "0")
    task = write_block.override(publish={"o": tmp_path / "block"})
    for expected_names in (["write"], []):
        task(1)
        assert pipeline.end_run() == expected_names
    (tmp_path / "block").unlink()
    assert (task(1).size, pipeline.end_run()) == (SIZE, ["write"])


def test_evicted_parsed_output_in_union_misses(pipeline, monkeypatch):
    monkeypatch.setenv("DUNNAGE_CACHE_MAX_SIZE", "0")
    task = pipeline.make_task("write", "echo [1] > /var/outputs/o", output_type=list[int] | File)
    for _ in range(2):
        assert (task(), pipeline.end_run()) == ([1], ["write"])


def test_invalid_max_size_raises_before_run(pipeline, write_block, monkeypatch):
    monkeypatch.setenv("DUNNAGE_CACHE_MAX_SIZE", "200")
    with pytest.raises(DefinitionError, match="DUNNAGE_CACHE_MAX_SIZE must be a size with a unit"):
        write_block(1)
    assert pipeline.end_run() == []
