"""`dunnage status`."""

import subprocess
import sys

from tests.cli.conftest import run_cli
from tests.history.conftest import TASK_SOURCE, run_python
from tests.support import wait_until


def get_status(*arguments):
    return run_cli("status", "--json", *arguments).json


def test_status_of_live_run_lists_calls_and_detects_kill():
    code = """
import sys
task.submit("exit 3").exception()
for _ in range(2): task.override(name="hit", cache="auto")("true")
print(flush=True)
task("sleep 600")
"""
    with subprocess.Popen([sys.executable, "-c", TASK_SOURCE + code], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            status = wait_until(lambda: (status := get_status())["running"] and status["counts"]["cached"] and status)
            text = run_cli("status").stdout.decode()
        finally:
            process.kill()
    counts = {task: {name: count for name, count in row.items() if count} for task, row in status["tasks"].items()}
    assert counts == {"sh": {"running": 1, "failed": 1}, "hit": {"cached": 1, "succeeded": 1}}
    assert status["state"] == "running"
    assert [call["label"] for call in status["running"]] == ["sh(script='sleep 600')"]
    assert "status 3" in status["failed"][0]["error"]
    assert ["sh", "0", "1", "0", "0", "1"] in [line.split() for line in text.splitlines()]
    assert "3 of 4 calls ended" in text
    assert "sh(script='sleep 600'), for " in text
    killed_status = get_status()
    assert (killed_status["state"], killed_status["counts"]["killed"]) == ("killed", 1)


def test_status_selects_run_by_id_and_limits_failures():
    run_python("for _ in range(12): task.submit(1).exception()")
    run_id = get_status()["run"]
    run_python("task('true')")
    assert get_status()["counts"]["failed"] == 0
    text = run_cli("status", run_id).stdout.decode()
    assert text.startswith(f"Run {run_id}: finished. 12 of 12 calls")
    assert text.endswith(f"and 2 more: dunnage runs --failed --run {run_id}\n")


def test_status_without_history_is_an_error():
    result = run_cli("status")
    assert (result.exit_code, "no calls are recorded" in result.stderr) == (2, True)
