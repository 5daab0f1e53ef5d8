"""The progress lines on a standard error that is not a terminal."""

import logging
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

import dunnage_terminal
from dunnage import runtime, temporary_outputs
from dunnage_terminal import progress_log
from tests.support import make_host_task, wait_until


@pytest.fixture
def clock(monkeypatch):
    """Replace the clock of the progress log with one that only the test advances."""
    clock = SimpleNamespace(**vars(progress_log.time) | {"now": 1.0, "monotonic": lambda: clock.now})
    monkeypatch.setattr(progress_log, "time", clock)
    return clock


@pytest.fixture
def auto_mode(monkeypatch, caplog):
    monkeypatch.delenv("DUNNAGE_PROGRESS")
    monkeypatch.setattr(dunnage_terminal, "_is_pytest_process", lambda: False)
    caplog.set_level(logging.INFO, "dunnage.progress")


def parse_lines(text):
    """Return the lines of `text` without their timestamps, and with placeholders for ids and durations."""
    lines = [re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d \[dunnage\] (.*)", line)[1] for line in text.splitlines()]
    return [re.sub(r"\b[0-9a-f]{12}\b", "ID", re.sub(r"after [\d.:]+( s)?", "after T", line)) for line in lines]


def test_program_prints_state_changes_and_summary_at_exit():
    code = """
from tests.support import make_host_task
task = make_host_task("exit {{.inputs.n}}", {"n": int}, name="job")
task(0)
task.submit(3).exception()
"""
    variables = os.environ | {"DUNNAGE_PROGRESS": "on"}
    result = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True, check=True)
    assert result.stdout == ""
    assert parse_lines(result.stderr) == [
        "started   ID job(n=0)",
        "succeeded ID job(n=0) after T",
        "started   ID job(n=3)",
        "failed    ID job(n=3) after T: task 'job' exited with status 3",
        "summary   job: 1 succeeded, 1 failed",
        "finished  run ID after T: 1 succeeded, 1 failed",
    ]


def test_calls_beyond_limit_are_counted_except_failures(clock, monkeypatch, capfd):
    monkeypatch.setenv("DUNNAGE_PROGRESS", "on")
    monkeypatch.setattr(progress_log, "_MAX_LISTED_CALLS", 1)
    task = make_host_task("exit {{.inputs.n}}", {"n": int}, cache="auto")
    for exit_code in (0, 0, 1, 2):
        task.submit(exit_code).exception()
    events = [line.split()[:3] for line in parse_lines(capfd.readouterr().err)]
    assert events == [["started", "ID", "test(n=0)"], ["succeeded", "ID", "test(n=0)"], ["failed", "ID", "test(n=1)"]]
    clock.now += 5
    task(0)
    (line,) = parse_lines(capfd.readouterr().err)
    assert re.fullmatch(r"progress  test: (1 queued, )?[12] cached, 1 succeeded, 2 failed", line)


def test_quick_calls_print_nothing_in_long_program(clock, auto_mode, caplog, capfd):
    for _ in range(2):
        make_host_task("true")()
        clock.now += 100
    runtime.shutdown()
    assert (caplog.messages, capfd.readouterr().err) == ([], "")


def test_slow_call_is_reported_to_configured_logging_while_running(clock, auto_mode, caplog, capfd):
    future = make_host_task("sleep 600").submit()
    wait_until(future.running)
    clock.now += 2
    wait_until(lambda: caplog.messages)
    assert caplog.messages == [f"started   {future.record.id} test()"]
    future.cancel()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("mode", ["off", "auto"])
def test_off_mode_and_pytest_process_print_nothing(monkeypatch, caplog, capfd, mode):
    monkeypatch.setenv("DUNNAGE_PROGRESS", mode)
    monkeypatch.setattr(progress_log, "_INITIAL_DELAY_SECONDS", 0)
    caplog.set_level(logging.INFO, "dunnage.progress")
    make_host_task("true")()
    assert (caplog.messages, capfd.readouterr().err) == ([], "")


def test_temporary_call_prints_nothing(monkeypatch, capfd):
    monkeypatch.setenv("DUNNAGE_PROGRESS", "on")
    with temporary_outputs():
        make_host_task("true")()
    assert capfd.readouterr().err == ""
