import os
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing

import pytest

from dunnage import File, Resources, Secret, temporary_outputs
from dunnage._execution.attempt import Attempt
from dunnage.errors import ContainerFailed
from dunnage_history import get_call
from dunnage_history.logs import RETAINED_BYTES
from dunnage_history.pruning import prune_history
from dunnage_history.settings import RetentionLimits
from dunnage_history.store import History
from tests.cli.conftest import run_cli
from tests.engines import IMAGE
from tests.history.conftest import TASK_SOURCE, make_task, run_python, wait_for_recorded_calls
from tests.support import wait_until


def run_failing_task(task, **inputs):
    """Call `task`, assert that its container fails, and return the call's record."""
    with pytest.raises(ContainerFailed) as exception_info:
        task(**inputs)
    return exception_info.value.record


def test_history_records_executed_and_cached_calls(backend, working_directory, home):
    options = {"backend": backend, "cache": "auto", "resources": Resources(cpu=1, memory="64Mi")}
    task = make_task("echo out; echo err >&2", {"text": File, "n": int}, name="greet", **options)
    first, second = (task.run({"text": File("a.txt"), "n": 7}).record for _ in range(2))
    assert (sorted(first.log.read_text().split()), second.log.read_text()) == (["err", "out"], "")
    executed_call, cached_call = wait_for_recorded_calls(2)
    expected = {"id": first.id, "task": "greet", "status": "succeeded", "cached": False, "attempts": 1, "exit_code": 0}
    expected |= {"backend": backend, "image": IMAGE, "image_id": first.image_id}
    expected |= {"resources": {"cpu": 1, "memory": 2**26}, "log": str(first.log)}
    assert executed_call.items() >= expected.items()
    assert executed_call["inputs"]["n"] == 7
    assert str(working_directory / "a.txt") in str(executed_call["inputs"]["text"])
    assert (cached_call["id"], cached_call["cached"], cached_call["attempts"]) == (second.id, True, 0)
    assert stat.S_IMODE((home / "history").stat().st_mode) == 0o700


def test_history_stores_job_id_and_node_of_last_attempt(monkeypatch):
    run_attempt = Attempt.run

    def assign_and_run(attempt):
        attempt.assigned("123_4", "node7")
        return run_attempt(attempt)

    monkeypatch.setattr(Attempt, "run", assign_and_run)
    task = make_task("true", cache="auto")
    recorded = [get_call(task.run({}).record.id) for _ in range(2)]
    assert [(call.job_id, call.node) for call in recorded] == [("123_4", "node7"), (None, None)]
    assert [call["job_id"] for call in run_cli("runs", "--json").json_lines] == ["123_4", None]


def test_history_with_failed_call_saves_record_and_log_immediately(home):
    make_task("true", name="passing")()
    task = make_task("echo partial > /var/outputs/x; echo the cause >&2; exit 3", name="failing", retries=1)
    record = run_failing_task(task)
    assert [call.id for call in History(home).list_calls(failed_only=True)] == [record.id]
    assert [call["task"] for call in run_cli("runs", "--json", "--task", "passing").json_lines] == ["passing"]
    table = run_cli("runs", "--failed").stdout.decode()
    assert record.id in table and "status 3" in table and "passing" not in table
    log = run_cli("logs", record.id[:5])
    first, retry, second = log.stdout.decode().splitlines()
    assert (first, second) == ("the cause", "the cause") and retry.startswith("[dunnage] ") and "retry 1" in retry
    assert str(record.leftovers) in log.stderr
    assert "the cause" not in log.stderr  # The error message's copy of the log is removed.
    assert run_cli("logs", "unknown").exit_code == 2


def test_history_with_secret_stores_no_secret_value(home, monkeypatch):
    monkeypatch.setenv("TOKEN", secret := "s3cr3t'\"\\s3cr3t")
    task = make_task('echo "$TOKEN" {{.inputs.word}}; false', inputs={"word": str}, secrets=Secret("token"))
    assert run_failing_task(task, word=secret).log.read_text() == "*** ***\n"
    assert [path for path in (home / "history").rglob("*") if path.is_file() and b"s3cr3t" in path.read_bytes()] == []


def test_log_above_size_limit_retains_head_and_tail():
    log = make_task("seq 2000000").run({}).record.log.read_text()
    head, omission_line, tail = log.partition(next(line for line in log.splitlines(True) if "omitted" in line))
    full_log = "".join(f"{n}\n" for n in range(1, 2000001))
    assert full_log.startswith(head) and full_log.endswith(f"\n{tail}")
    assert all(RETAINED_BYTES - 10 < len(part) <= RETAINED_BYTES for part in (head, tail))
    assert f"{len(full_log) - len(head) - len(tail):,} bytes" in omission_line


def test_runs_with_killed_process_changes_status_from_running_to_killed(working_directory):
    def list_statuses(*options):
        return [call["status"] for call in run_cli("runs", "--json", *options).json_lines]

    code = f"{TASK_SOURCE}task(script='echo started; until [ -e {working_directory}/continue ]; do sleep 0.05; done')"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        try:
            wait_until(lambda: list_statuses() == ["running"])
            [call] = run_cli("runs", "--json").json_lines
            wait_until(lambda: run_cli("logs", call["id"]).stdout == b"started\n")
            assert list_statuses("--failed") == []
        finally:
            process.send_signal(signal.SIGKILL)
            process.wait()
            (working_directory / "continue").touch()
    assert list_statuses() == list_statuses("--failed") == ["killed"]


def test_history_with_threads_and_forked_workers_records_every_call(home):
    result = run_python("""
import multiprocessing
def call_task(n): return task(script=f"echo {n}")
list(task.map({"script": "true"} for _ in range(20)))
with multiprocessing.get_context("fork").Pool(3) as pool:
    pool.map(call_task, range(20))
call_task(0)
""")
    assert (result.returncode, result.stderr) == (0, "")
    assert [call.status for call in History(home).list_calls()] == ["succeeded"] * 41


def test_history_when_disabled_records_nothing(home, monkeypatch):
    monkeypatch.setenv("DUNNAGE_HISTORY", "off")
    assert make_task("echo hello").run({}).record.log is None
    assert run_cli("runs", "--json").json_lines == []
    assert not (home / "history").exists()


def test_history_with_temporary_outputs_records_nothing(home):
    with temporary_outputs():
        assert run_failing_task(make_task("echo private; false")).log is None
    assert not (home / "history").exists()


def test_history_with_deleted_directory_recreates_it(home):
    run_failing_task(make_task("false"))
    shutil.rmtree(home / "history")
    record = run_failing_task(make_task("echo again; false"))
    assert ([call.id for call in History(home).list_calls()], record.log.read_text()) == ([record.id], "again\n")


@pytest.mark.parametrize("fault", ["corrupt database", "newer schema", "not a directory", "disk full"])
def test_history_when_unwritable_warns_once_without_failing_calls(home, fault):
    database, setup = home / "history" / "calls.sqlite", ""
    if fault == "not a directory":
        database.parent.touch()
    elif fault == "disk full":
        setup = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))\n"
    else:
        database.parent.mkdir()
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("PRAGMA user_version = 99")
        if fault == "corrupt database":
            database.write_bytes(b"garbage" * 1000)
    result = run_python(f"{setup}for _ in range(3): task(script='seq 1000')")
    assert (result.returncode, result.stderr.count("not being recorded")) == (0, 1), result.stderr
    assert "Traceback" not in result.stderr


def test_history_with_locked_database_does_not_block_calls(home):
    run_failing_task(make_task("false"))
    with closing(sqlite3.connect(home / "history" / "calls.sqlite")) as connection:
        connection.execute("BEGIN IMMEDIATE")
        make_task("true")()
        run_failing_task(make_task("false"))
    assert len(wait_for_recorded_calls(3)) == 3


def test_prune_history_deletes_partial_outputs_by_age_only(home):
    task = make_task("seq 20000; echo partial > /var/outputs/x; false")
    records = [run_failing_task(task) for _ in range(4)]
    history = History(home)
    prune_history(history, RetentionLimits(max_age_seconds=3600, max_bytes=300_000))
    assert [call.id for call in history.list_calls()] == [record.id for record in records[2:]]
    assert [record.log.exists() for record in records] == [False, False, True, True]
    assert all(record.leftovers.exists() for record in records)

    os.utime(home / "history" / "swept", (0, time.time() - 2 * 86400))
    prune_history(history, RetentionLimits(max_age_seconds=1e-6, max_bytes=300_000))
    assert (history.list_calls(), os.listdir(history.log_directory), os.listdir(home / "leftovers")) == ([], [], [])


def test_history_with_size_limit_prunes_during_calls(home, monkeypatch):
    monkeypatch.setenv("DUNNAGE_HISTORY_MB", "0.3")
    assert run_python("for _ in range(6): task(script='seq 20000')").returncode == 0
    assert len(History(home).list_calls()) == len(os.listdir(home / "history" / "logs")) == 2


def test_history_with_many_homes_limits_open_files(tmp_path):
    code = f"""
import contextlib, os
from dunnage import runtime
for index in range(40):
    os.environ["DUNNAGE_HOME"] = f"{tmp_path}/{{index}}"
    with contextlib.suppress(Exception):
        task("false")
    runtime.shutdown()
print(len(os.listdir("/dev/fd")))
"""
    assert int(run_python(code, check=True).stdout) < 60
    assert (tmp_path / "39/history/calls.sqlite").exists()
