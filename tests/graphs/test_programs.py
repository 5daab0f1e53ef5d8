"""Graphs in whole programs: exit, Ctrl-C and the history."""

import signal

import pytest

from tests.cli.conftest import run_cli
from tests.core.test_futures import start_program
from tests.support import wait_until


def test_exit_waits_for_then_function_and_its_calls(tmp_path):
    code = """
import threading
from dunnage import gather
gather([]).then(lambda _: threading.main_thread().join()).then(lambda _: task.submit("touch ran", ""))
gather([task.submit("exit 3", ""), 1], skip_failed=True)
"""
    with start_program(code, tmp_path) as process:
        assert "never retrieved" not in process.stderr.read()
    assert (process.returncode, (tmp_path / "ran").exists()) == (0, True)


def test_exit_with_unretrieved_error_of_then_logs_traceback(tmp_path):
    with start_program('task.submit("true", "").then(lambda _: 1 / 0).then(print)', tmp_path) as process:
        report = process.stderr.read()
    assert (process.returncode, report.count("ZeroDivisionError"), "in <lambda>" in report) == (1, 1, True)


@pytest.mark.parametrize("block", ["if True", "with dunnage.TaskGroup()"])
def test_sigint_cancels_blocked_then_function(tmp_path, home, block):
    code = f"""
import dunnage
{block}:
    dunnage.gather([]).then(lambda _: task("touch started; sleep 3600", "")).then(lambda _: open("unexpected"))
"""
    with start_program(code, tmp_path) as process:
        wait_until((tmp_path / "started").exists)
        process.send_signal(signal.SIGINT)
        assert "FileNotFoundError" not in process.stderr.read()
    assert list(home.glob("work/*")) == []


def test_history_lists_failure_once_and_dependents_as_skipped(tmp_path):
    with start_program('task.submit("true", task.submit("true", task.submit("exit 3", "")))', tmp_path) as process:
        assert "1 submitted calls failed" in process.stderr.read()
    calls = run_cli("runs", "--json").json_lines
    assert sorted(call["status"] for call in calls) == ["failed", "skipped", "skipped"]
    assert len(run_cli("runs", "--failed", "--json").json_lines) == 1
    report = run_cli("report", "--output", "-").stdout.decode()
    assert "1 failed" in report and "2 skipped" in report
