"""`submit` and its futures."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import CancelledError, Future, as_completed, wait
from pathlib import Path

import pytest

import dunnage
from dunnage import File, Stdout, runtime
from dunnage.errors import ContainerFailed, DependencyFailed, InputError
from tests.support import make_host_task, wait_until


@pytest.fixture
def divide():
    script = "echo $((12 / {{.inputs.n}})) > /var/outputs/n; cp /var/inputs/n /var/outputs/copied"
    return make_host_task(f"set -e; {script}", {"n": int}, {"n": int, "copied": File})


@pytest.fixture
def make_echo_task():
    return lambda python_type: make_host_task("cp /var/inputs/v /var/outputs/o", {"v": python_type}, {"o": python_type})


@pytest.fixture
def blocking_task(tmp_path):
    return make_host_task(
        "touch started; until [ -e go ]; do sleep 0.02; done; echo 1", outputs={"o": Stdout}, workdir=tmp_path
    )


def test_submit_with_nested_futures_resolves_them(divide, make_echo_task):
    first = divide.submit(4)
    second = divide.submit(first.n)
    nested = make_echo_task(dict[str, list[tuple[int, int]]]).submit({"a": [(first.n, second["n"]), (1, second[0])]})
    assert nested.result() == {"a": [(3, 4), (1, 4)]}
    assert Path(second.copied.result()).read_text() == "3"
    assert (second.record.status, second.record.inputs) == ("succeeded", {"n": 3})
    with pytest.raises(AttributeError, match="Did you mean 'copied'"):
        _ = first.copid


def test_submit_accepts_any_future_and_copies_other_arguments(make_echo_task):
    pending, values = Future(), [1]
    future = make_echo_task(list[list[int]]).submit([values, [pending]])
    values.clear()
    assert not future.done()
    pending.set_result(2)
    assert future.result() == [[1], [2]]


def test_failed_future_fails_only_its_dependents(divide, make_echo_task):
    failing, succeeding = divide.submit(0), divide.submit(6)
    last = failing.n
    for index in range(1500):  # deeper than Python's stack
        last = make_echo_task(int).submit(last) if index == 0 else divide.submit(last).n
    with pytest.raises(DependencyFailed, match=r"input 'n' needs test\(n=0\), which failed: .*status") as caught:
        last.result()
    assert caught.value.__cause__ is failing.exception()
    assert isinstance(failing.exception(), ContainerFailed)
    assert succeeding.result().n == 2


def test_submit_raises_for_invalid_name_and_future_raises_for_invalid_value(divide):
    for arguments in ({}, {"m": 1}):
        with pytest.raises(InputError):
            divide.submit(**arguments)
    assert isinstance(divide.submit("x").exception(), InputError)


def test_futures_support_wait_as_completed_and_await(divide):
    futures = [divide.submit(n).n for n in (1, 2, 3)]
    assert sorted(future.result() for future in as_completed(futures)) == [4, 6, 12]
    assert wait(futures).not_done == set()

    async def main():
        return await divide.submit(12).n, await asyncio.gather(*futures)

    assert asyncio.run(main()) == (1, [12, 6, 4])


def test_cancel_of_running_and_queued_calls_fails_dependents(blocking_task, make_echo_task, tmp_path, home):
    with dunnage.limits(calls=1):
        running = blocking_task.submit()
        wait_until((tmp_path / "started").exists)
        queued, dependent = blocking_task.submit(), make_echo_task(str).submit(running)
    assert (running.running(), queued.running()) == (True, False)
    assert queued.cancel() and running.cancel() and running.cancel()
    assert wait([running, queued, dependent]).not_done == set()
    with pytest.raises(CancelledError):
        running.result()
    with pytest.raises(DependencyFailed, match="was cancelled"):
        dependent.result()
    wait_until(lambda: running.record.status == queued.record.status == "cancelled")
    assert (queued.record.attempts, list(home.glob("work/*"))) == (0, [])
    assert not dependent.cancel()


def test_queued_calls_use_no_threads(blocking_task):
    with dunnage.limits(calls=2):
        futures = [blocking_task.submit() for _ in range(3000)]
    wait_until(lambda: sum(future.running() for future in futures) == 2 and futures[1000].record.image_id)
    assert threading.active_count() < 100


PROGRAM = """
import sys
from dunnage import ContainerTask, Stdout
task = ContainerTask("run", "i", ["sh", "-c", "{{.inputs.script}}"], {"script": str, "after": str}, None, {"o": Stdout},
                    backend="host", local_logs=False, workdir=sys.argv[1])
"""


def start_program(code, directory):
    return subprocess.Popen([sys.executable, "-c", PROGRAM + code, directory], stderr=subprocess.PIPE, text=True)


def test_exit_waits_for_futures_and_reports_unretrieved_errors(tmp_path):
    code = """
task.submit("exit 4", "").exception()
first = task.submit("until [ -e go ]; do sleep 0.02; done", "")
task.submit("touch ran; exit 3", first)
"""
    with start_program(code, tmp_path) as process:
        assert "Waiting for 2 submitted calls" in process.stderr.readline()
        (tmp_path / "go").touch()
        report = process.stderr.read()
    assert (tmp_path / "ran").exists()
    assert "status 3" in report and "status 4" not in report


def test_exit_reports_no_call_whose_result_was_retrieved(tmp_path):
    code = """
import pathlib, time
future = task.submit("until [ -e go ]; do sleep 0.02; done", "")
future.add_done_callback(lambda _: time.sleep(0.3))
pathlib.Path(sys.argv[1], "go").touch()
future.result()
"""
    with start_program(code, tmp_path) as process:
        assert process.stderr.read() == ""


@pytest.mark.parametrize("ending", ["future.result()", "pass"])
def test_sigint_cancels_futures_and_reports_it(tmp_path, home, ending):
    with start_program(f'future = task.submit("touch started; sleep 3600", "")\n{ending}', tmp_path) as process:
        wait_until((tmp_path / "started").exists)
        process.send_signal(signal.SIGINT)
        assert "cancel" in process.stderr.read()
    assert list(home.glob("work/*")) == []


def test_submit_with_futures_in_frozendict_resolves_them(divide, make_echo_task):
    pending = Future()
    argument = frozendict(a=[divide.submit(4).n], b=[1, pending])
    future = make_echo_task(frozendict[str, list[int]]).submit(argument)
    pending.set_result(2)
    assert (future.result(), type(future.result())) == (frozendict(a=[3], b=[1, 2]), frozendict)


def test_shutdown_with_long_queue_starts_no_queued_call():
    task = make_host_task("sleep 60")
    with dunnage.limits(calls=2):
        futures = [task.submit() for _ in range(500)]
    wait_until(lambda: sum(future.running() for future in futures) == 2)
    runtime.shutdown()
    assert all(future.cancelled() for future in futures)
    assert sum(future.record.attempts for future in futures) == 2


UNRETRIEVED_FAILURE = 'failed = task.submit("exit 3", "")\n'


@pytest.mark.parametrize(
    ("code", "expected_status"),
    [
        ("sys.exit(0)", 1),
        ("raise SystemExit(7)", 7),
        ('task.submit("true", failed).exception()', 0),
        (
            "import threading\n"
            "threading.Thread(target=lambda: (threading.main_thread().join(), failed.exception())).start()",
            0,
        ),
    ],
)
def test_exit_status_with_failed_future_depends_on_retrieval(tmp_path, code, expected_status):
    with start_program(UNRETRIEVED_FAILURE + code, tmp_path) as process:
        assert ("never retrieved" in process.stderr.read()) == bool(expected_status)
    assert process.returncode == expected_status


def test_exit_with_unretrieved_failure_runs_atexit_handlers_and_flushes_files(tmp_path):
    code = """
import atexit
unclosed_file = open(sys.argv[1] + "/log", "w")
atexit.register(unclosed_file.write, "from atexit")
"""
    (tmp_path / "program.py").write_text(PROGRAM + code + UNRETRIEVED_FAILURE)
    process = subprocess.run([sys.executable, "-m", "program", tmp_path], cwd=tmp_path, capture_output=True)
    assert (process.returncode, (tmp_path / "log").read_text()) == (1, "from atexit")


def test_exit_status_of_pytest_ignores_unretrieved_failure(tmp_path):
    (tmp_path / "test_user.py").write_text(f'{PROGRAM}\ndef test_submit():\n    task.submit(1, "")\n')
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    process = subprocess.run(
        [sys.executable, "-m", "pytest", tmp_path], cwd=tmp_path, env=environment, capture_output=True
    )
    assert (process.returncode, b"1 passed" in process.stdout) == (0, True)
