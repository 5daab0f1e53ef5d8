import os
from pathlib import Path
from typing import Annotated

import pytest

import dunnage
from dunnage import Dir, File, FileName, Sidecars, container_task
from dunnage.errors import InputError
from dunnage_history import get_call, list_calls, trace_lineage
from dunnage_history.pruning import prune_history
from dunnage_history.recorder import flush_sessions
from dunnage_history.settings import RetentionLimits
from dunnage_history.store import History
from tests.cli.conftest import run_cli
from tests.engines import IMAGE
from tests.history.conftest import make_task
from tests.support import write_file

CACHE_MODES = pytest.mark.parametrize("cache", ["auto", "disable"])


def make_step(name, **options):
    script = f"(cat {{{{.paths.text}}}}; echo {name}) > {{{{.outputs.o0}}}}"

    @container_task(image=IMAGE, name=name, script=script, local_logs=False, **options)
    def step(text: File) -> File: ...

    return step


def run_pipeline(cache):
    """Chain two blocking calls, of which the second publishes `final.txt`, and return their records."""
    first = make_step("first", cache=cache).run({"text": File("a.txt")})
    second = make_step("second", cache=cache, publish={"o0": "final.txt"}).run({"text": first.outputs["o0"]})
    return first.record, second.record


def delete_call(home, record):
    flush_sessions()
    History(home).database.query("DELETE FROM calls WHERE id = ?", record.id)


@CACHE_MODES
def test_lineage_with_blocking_calls_reaches_raw_input(cache, working_directory):
    first, second = run_pipeline(cache)
    lineage = trace_lineage("final.txt")
    assert (list(lineage.steps), lineage.file.status) == ([second.id, first.id], "unchanged")
    assert lineage.raw_inputs == [str(working_directory / "a.txt")]
    assert not lineage.steps[second.id].files[0].was_modified_before_use
    assert get_call(second.id).parents == [first.id]


def test_lineage_with_cache_hits_shows_calls_that_ran_and_creates_no_path(home):
    (first, second), (_, hit) = run_pipeline("auto"), run_pipeline("auto")
    flush_sessions()
    calls = run_cli("lineage", "--json", "final.txt").json["calls"]
    assert [(call["id"], call["cache_hit_ids"]) for call in calls] == [(second.id, [hit.id]), (first.id, [])]
    text = run_cli("lineage", "final.txt").stdout.decode()
    assert "(cat /var/inputs/text.files/0/a.txt; echo first) > /var/outputs/o0" in text and first.image_id in text
    assert list(home.glob("outputs/*")) == []


@CACHE_MODES
def test_lineage_with_changed_files_reports_each(cache):
    first, _ = run_pipeline(cache)
    write_file("final.txt", "edited")
    write_file("a.txt", "edited")
    lineage = trace_lineage("final.txt")
    assert (lineage.file.status, lineage.steps[first.id].files[0].status) == ("changed", "changed")
    os.remove("a.txt")
    text = run_cli("lineage", "final.txt").stdout.decode()
    assert "CHANGED since it was written" in text and "(raw input; no longer exists)" in text


def test_lineage_with_cached_input_rewritten_at_same_size_and_mtime_reports_change():
    result, status = make_step("first", cache="auto").run({"text": File("a.txt")}), os.stat("a.txt")
    write_file("a.txt", "#" * status.st_size)
    os.utime("a.txt", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert trace_lineage(result.outputs["o0"]).steps[result.record.id].files[0].status == "changed"


@CACHE_MODES
def test_lineage_with_intermediate_file_edited_before_use_reports_it(cache):
    returned = make_step("first", cache=cache)(File("a.txt"))
    assert trace_lineage(returned.path).file.status == "unchanged"
    Path(returned.path).write_text("edited")
    result = make_step("second", cache=cache).run({"text": returned})
    assert trace_lineage(result.outputs["o0"]).steps[result.record.id].files[0].was_modified_before_use
    assert trace_lineage(returned.path).file.status == "changed"
    assert trace_lineage(make_step("first", cache=cache)(File("a.txt"))).file.status == "unchanged"


@CACHE_MODES
def test_lineage_with_file_in_returned_directory_finds_producer(cache):
    result = make_task("echo x > {{.outputs.o0}}/x", outputs={"o0": Dir}, cache=cache).run({})
    directory = Path(result.outputs["o0"].path)
    for path in (directory, directory / "x"):
        lineage = trace_lineage(path)
        assert (list(lineage.steps), lineage.file.status) == ([result.record.id], "unchanged")
    write_file(directory / "x", "edited")
    os.utime(directory / "x", (0, result.record.finished_at + 5))
    assert [trace_lineage(path).file.status for path in (directory, directory / "x")] == ["changed"] * 2


def test_lineage_with_shared_publish_directory_attributes_each_file():
    script = "echo x > {{.outputs.o0}}/{{.inputs.name}}"
    task = make_task(script, {"name": str}, outputs={"o0": Dir}, publish={"o0": "results/"})
    call_ids = [task.run({"name": name}).record.id for name in "ab"]
    assert [list(trace_lineage(f"results/{name}").steps) for name in "ab"] == [call_ids[:1], call_ids[1:]]
    script = "ls {{.paths.directory}} > {{.outputs.o0}}"
    summary = make_task(script, {"directory": Dir}, outputs={"o0": File})(Dir("results"))
    assert list(trace_lineage(summary).steps)[1:] == call_ids


@pytest.mark.parametrize("options", [{}, {"cache": "auto"}, {"publish": {"o0": "out/"}}], ids=str)
def test_lineage_with_renamed_sidecar_and_symlinked_path_finds_producer(options):
    script = "echo x > {{.outputs.o0}}.bam; echo y > {{.outputs.o0}}.bam.bai"
    result = make_task(script, outputs={"o0": Annotated[File, Sidecars(".bai"), FileName("x.bam")]}, **options).run({})
    os.symlink(f"{result.outputs['o0'].path}.bai", "link")
    assert list(trace_lineage("link").steps) == [result.record.id]


def test_lineage_with_value_futures_follows_large_gather():
    count = make_task("echo {{.inputs.n}} > {{.outputs.o0}}", {"n": int}, outputs={"o0": int})
    futures = [count.submit(n) for n in range(10)]
    total = make_task("echo > {{.outputs.o0}}", {"counts": list[int]}, outputs={"o0": File})
    lineage = trace_lineage(total.submit(dunnage.gather(futures)).result())
    assert list(lineage.steps)[1:] == [future.record.id for future in futures]


def test_lineage_with_expired_records_says_so(home):
    first, second = run_pipeline("auto")
    delete_call(home, first)
    assert trace_lineage("final.txt").raw_inputs == []
    assert "the record of its producer has expired" in run_cli("lineage", "final.txt").stdout.decode()
    run_pipeline("auto")
    delete_call(home, second)
    steps = trace_lineage("final.txt").steps.values()
    assert [(step.task, step.missing_record_reason) for step in steps] == [("second", "expired"), ("first", "expired")]
    assert all(f"echo {step.task}" in step.command for step in steps)


def test_lineage_with_shared_cache_hit_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("DUNNAGE_SHARED_CACHE", str(tmp_path / "shared"))
    monkeypatch.setenv("DUNNAGE_SHARED_CACHE_MODE", "read-write")
    (tmp_path / "shared").mkdir()
    make_step("first", cache="auto")(File("a.txt"))
    monkeypatch.setenv("DUNNAGE_HOME", str(tmp_path / "other-home"))
    for _ in range(2):  # The second hit is local.
        [step] = trace_lineage(make_step("first", cache="auto")(File("a.txt"))).steps.values()
        assert step.missing_record_reason == "shared"


def test_lineage_with_symlinked_home_links_lazy_files(tmp_path, monkeypatch):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    monkeypatch.setenv("DUNNAGE_HOME", str(tmp_path / "link"))
    returned = make_step("second", cache="auto")(make_step("first", cache="auto")(File("a.txt")))
    assert [step.task for step in trace_lineage(returned).steps.values()] == ["second", "first"]


@pytest.mark.parametrize(("path", "message"), [("a.txt", "may be a raw input"), ("absent", "does not exist")])
def test_lineage_with_unrecorded_path_raises(path, message, home):
    with pytest.raises(InputError, match=message):
        trace_lineage(path)
    assert not (home / "history").exists()


def test_prune_history_deletes_index_rows_and_documents(home):
    run_pipeline("auto")
    assert [bool(call.output_files and call.identity) for call in list_calls()] == [True, True]
    prune_history(history := History(home), RetentionLimits(max_age_seconds=1e-6, max_bytes=1e9))
    tables = ("calls", "output_index", "search_index", "documents")
    assert [history.query_rows(f"SELECT * FROM {table}") for table in tables] == [[]] * 4
