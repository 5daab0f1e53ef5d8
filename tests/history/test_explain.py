import hashlib
import time
from pathlib import Path

import pytest

from dunnage import Cache, File, Resources, Secret, container_task, runtime
from dunnage.errors import ContainerFailed
from dunnage_history import explain_call, explain_miss, get_call
from dunnage_history.recorder import CallRecorder, flush_sessions
from dunnage_history.store import History
from tests.cli.conftest import run_cli
from tests.engines import IMAGE
from tests.history.conftest import make_task
from tests.support import write_file

SCRIPT = "echo first\necho {{.inputs.count}} {{.paths.reads}}"


def run_call(script=SCRIPT, *, path="a.txt", count=1, **options):
    @container_task(image=IMAGE, script=script, local_logs=False, **{"cache": "auto"} | options)
    def align(reads: File, count: int) -> None: ...

    return align.run({"reads": File(path), "count": count}).record


def list_reasons(record):
    return explain_call(record.id).reasons


def test_explain_with_first_uncached_and_cached_calls_names_each_case():
    assert list_reasons(run_call(cache="disable")) == ["the task is not cached"]
    assert list_reasons(first := run_call()) == ["it has no cache entry, and the earlier call was not cached"]
    assert list_reasons(hit := run_call()) == []
    assert f"cache hit on the result of {first.id}" in run_cli("explain", hit.id).stdout.decode()
    other = make_task("true", name="other", cache="auto").run({}).record
    assert list_reasons(other) == ["no earlier call of this task is recorded"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"count": 2}, ["input `count`: 1 -> 2"]),
        ({"path": "b.txt"}, ["input `reads`: a.txt -> b.txt"]),
        ({"env_vars": {"MODE": "fast"}}, ["option `env_vars`: MODE"]),
        ({"file_input_layout": "NAMED_DIR"}, ["option `file_input_layout`: unset -> NAMED_DIR"]),
        ({"cache": Cache("auto", salt="2"), "count": 3}, ["the cache's `salt`", "input `count`: 1 -> 3"]),
        ({"cache": Cache("override", version_override="2")}, ["the cache's `version_override`"]),
    ],
)
def test_explain_with_changed_component_names_it(change, expected):
    write_file("b.txt", "other")
    earlier = run_call()
    assert explain_call(run_call(**change).id)[:2] == (expected, earlier.id)


def test_explain_with_changed_script_prints_diff():
    earlier, record = run_call(), run_call(SCRIPT.replace("first", "second"))
    flush_sessions()
    lines = run_cli("explain", record.id[:8]).stdout.decode().splitlines()
    assert earlier.id in lines[1]
    assert {"  script", "-echo first", "+echo second"} <= set(lines)


def test_explain_with_changed_resource_placeholder_reports_equal_script():
    _, record = (run_call("echo {{.resources.cpu}}", resources=Resources(cpu=cpu)) for cpu in (1, 2))
    assert "its text is equal" in explain_call(record.id).summary


def test_explain_with_changed_inherited_variable_names_host_image(monkeypatch):
    run_call()
    monkeypatch.setenv("LANG", "xx_XX")
    runtime.shutdown()
    assert explain_call(run_call().id).summary.startswith("image: the host, a program")


def test_explain_with_changed_image_names_both_ids(home):
    earlier, record = run_call(), run_call(count=2)
    flush_sessions()
    statement = "UPDATE calls SET image_id = 'sha256:1', identity = json_set(identity, '$.image', '1') WHERE id = ?"
    History(home).database.query(statement, earlier.id)
    explanation = explain_call(record.id)
    assert explanation.reasons == ["image", "input `count`: 1 -> 2"]
    assert "sha256:1" in explanation.details[0] and record.image_id in explanation.details[0]


def test_explain_with_many_samples_compares_with_same_sample():
    paths = [f"s{index}.fq" for index in range(8)]
    for path in paths:
        write_file(path, path)
    records = [run_call(path=path) for path in paths]
    write_file("s1.fq", "edited")
    assert explain_call(run_call(path="s1.fq").id)[:2] == (["input `reads`: the content of s1.fq"], records[1].id)
    run_call(path="s2.fq", count=5)
    assert explain_call(run_call(path="s3.fq", count=5).id)[:2] == (["input `count`: 1 -> 5"], records[3].id)


def test_explain_with_changed_file_list_names_files():
    task = make_task("true", {"files": list[File]}, cache="auto")

    def explain_names(*names):
        return list_reasons(task.run({"files": [File(name) for name in names]}).record)

    for name in "bcd":
        write_file(name, name)
    explain_names("b", "c")
    assert explain_names("c", "b") == ["input `files`: the order of its files"]
    write_file("b", "edited")
    assert explain_names("b", "d") == ["input `files`: the content of b, added d, removed c"]


def test_explain_with_equal_earlier_call_names_why_entry_is_unusable(monkeypatch):
    run_call()
    runtime.prune_cache()
    assert explain_call(run_call().id).summary.endswith("was evicted or deleted")
    get_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_time() + 120)
    assert list_reasons(run_call(cache=Cache("auto", max_age=60))) == ["its cache entry expired"]


def test_explain_with_equal_failed_call_says_so():
    for _ in range(2):
        with pytest.raises(ContainerFailed) as exception_info:
            run_call("false")
    assert list_reasons(exception_info.value.record) == ["an equal call failed"]


def test_explain_with_rotated_secret_stores_nothing_derived_from_it(home, monkeypatch):
    def run_with_secret(value):
        monkeypatch.setenv("TOKEN", value)
        write_file("token.txt", value)
        options = {"cache": "auto", "secrets": Secret("token"), "env_vars": {"URL": f"x:{value}"}}
        task = make_task("echo {{.inputs.word}}", {"word": str, "file": File}, **options)
        return get_call(task.run({"word": value, "file": File("token.txt")}).record.id)

    earlier, later = run_with_secret("hunter2"), run_with_secret("letmein")
    assert (earlier.identity, earlier.image_id) == (later.identity, later.image_id)
    assert explain_call(later.id).summary.startswith(
        "the value of a secret or of `env_vars`, `image`, `word` and 1 more has"
    )
    content = b"".join(path.read_bytes() for path in (home / "history").rglob("*") if path.is_file())
    keys = [path.stem for path in home.glob("cache/entries/*/*.json")]
    assert len(keys) == 2
    forbidden_texts = ["hunter2", "letmein", hashlib.sha256(b"hunter2").hexdigest(), *keys]
    assert [text for text in forbidden_texts if text[:16].encode() in content] == []


def test_explain_miss_before_run_agrees_with_recorded_explanation(monkeypatch):
    explanations, record_attempt = [], CallRecorder.record_attempt

    def explain_and_record(recorder):
        explanations.append(explain_miss(*recorder._resolution))
        record_attempt(recorder)

    run_call()
    flush_sessions()
    Path("a.txt").write_text("edited")
    monkeypatch.setattr(CallRecorder, "record_attempt", explain_and_record)
    record = run_call()
    assert explanations == [explain_call(record.id)]
    assert explanations[0].reasons == ["input `reads`: the content of a.txt"]
