"""The history that releases wrote, read with the current `dunnage` command."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from dunnage import File, runtime
from dunnage.errors import ContainerFailed
from dunnage_history import explain_call, trace_lineage
from tests.stored import tasks
from tests.stored.snapshots import read_snapshots
from tests.support import make_host_task

FIELDS = ("task", "status", "cached", "item", "attempts", "exit_code")
EXPECTED_CALLS = [
    ("greet", "succeeded", False, None, 1, 0),
    ("greet", "succeeded", True, None, 0, None),
    ("count", "succeeded", False, 0, 1, 0),
    ("count", "succeeded", False, 1, 1, 0),
    ("fail", "failed", False, None, 2, 3),
]


@pytest.fixture(params=[name for name, snapshot in read_snapshots().items() if snapshot["has_format_2_api"]])
def root(request, open_snapshot, monkeypatch):
    root = open_snapshot(request.param)
    monkeypatch.setenv("DUNNAGE_HISTORY", "on")
    return root


def run_command(*arguments):
    command = [Path(sys.executable).with_name("dunnage"), *arguments]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def list_calls(*arguments):
    return [json.loads(line) for line in run_command("runs", "--json", *arguments).stdout.splitlines()]


def test_runs_with_stored_history_lists_every_call(root):
    calls = list_calls()
    assert [tuple(call[name] for name in FIELDS) for call in calls] == EXPECTED_CALLS
    assert [call["inputs"] for call in calls[:4]] == [{"name": "world"}, {"name": "world"}, {"n": 1}, {"n": 2}]
    assert calls[0]["time_limit"] == 60
    logs = [call["log"] and Path(call["log"]).read_text() for call in calls[:4]]
    assert logs == ["hello world\n", None, "item 1\n", "item 2\n"]


def test_logs_with_stored_failed_call_prints_log_and_partial_outputs(root):
    [call] = list_calls("--failed")
    result = run_command("logs", call["id"])
    assert result.stdout.count("disk full\n") == 2
    assert call["leftovers"] in result.stderr
    assert Path(call["leftovers"]).is_relative_to(root / "home")
    assert Path(call["leftovers"], "o").read_text() == "partial"


def test_report_with_stored_history_shows_tasks_and_failure(root):
    page = run_command("report", "--output", "-").stdout
    assert [text for text in ("greet", "count", "fail", "disk full") if text not in page] == []


def test_shell_with_stored_call_reruns_its_command_on_its_inputs(root):
    call, _ = list_calls("--task", "greet")
    assert run_command("shell", call["id"], "--", "sh", "-c", 'eval "$DUNNAGE_COMMAND"').stdout == "hello world\n"


def test_history_with_new_call_keeps_stored_calls(root):
    with pytest.raises(ContainerFailed):
        tasks.make_host_task("new", "exit 1")()  # A failed call is saved before it raises.
    runtime.shutdown()
    calls = list_calls()
    assert [tuple(call[name] for name in FIELDS) for call in calls[:-1]] == EXPECTED_CALLS
    assert calls[-1]["task"] == "new"
    assert Path(calls[-2]["leftovers"], "o").read_text() == "partial"


def test_history_with_format_1_database_migrates_and_traces_new_calls(root):
    executed_call, cached_call, *_ = stored_calls = list_calls()
    assert [(call["identity"], call["parents"], call["output_files"]) for call in stored_calls] == [(None, [], [])] * 5
    assert "earlier version of Dunnage" in run_command("explain", executed_call["id"]).stdout
    assert "It was a cache hit" in run_command("explain", cached_call["id"]).stdout
    task = make_host_task("echo > {{.outputs.o0}}", outputs={"o0": File}, name="greet", cache="auto")
    result = task.run({})
    assert list(trace_lineage(result.outputs["o0"]).steps) == [result.record.id]
    assert (
        explain_call(result.record.id).summary == "it has no cache entry, and no earlier call has a recorded cache key"
    )
    assert list_calls()[:-1] == stored_calls
