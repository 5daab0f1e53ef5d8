"""Which ends of a program leave a detached job running, and the retry budget for interruptions."""

import signal
import subprocess
import sys

import pytest

from dunnage import RetryStrategy
from dunnage.backends import Handle
from dunnage.errors import DefinitionError, JobInterrupted
from dunnage_host.backend import HostBackend
from tests.support import make_host_task, write_file

PROGRAM = """
import os, threading, time
import dunnage.runtime
from dunnage.backends import Handle, Outcome, Wakeup
from dunnage_host.backend import HostBackend

has_started = threading.Event()

class PendingHandle(Handle):
    def __init__(self, request):
        self.wakeup = Wakeup()

    def start(self, monitor):
        self.monitor = monitor
        os.write(2, b"pending\\n")
        has_started.set()
        yield self.wakeup.wait()

    def run(self, monitor):
        return Outcome(137)

    def stop(self):
        self.wakeup.set()

    def close(self):
        os.write(2, b"job is left\\n" if self.monitor.is_detaching else b"job is cancelled\\n")

HostBackend.prepare = PendingHandle
task = dunnage.ContainerTask("t", "image", command=["true"], backend="host")

def call_in_background():
    threading.Thread(target=task, daemon=True).start()
    has_started.wait()

def wait_for_signal():
    has_started.wait()
    os.write(2, b"ready\\n")
    while True:
        time.sleep(0.01)
"""


@pytest.mark.parametrize(
    ("ending", "awaited_text", "signal_number", "expected"),
    [
        ("call_in_background()", "pending", None, "left"),
        ("call_in_background(); dunnage.runtime.shutdown()", "pending", None, "cancelled"),
        ("task.submit(); wait_for_signal()", "ready", signal.SIGINT, "cancelled"),
        ("task.submit(); has_started.wait()", "Ctrl-C cancels them", signal.SIGINT, "cancelled"),
        (
            "from dunnage_cli.exit_codes import handle_errors\n"
            "with handle_errors(traceback=False): task.submit(); wait_for_signal()",
            "ready",
            signal.SIGTERM,
            "left",
        ),
    ],
    ids=["exit", "shutdown", "interrupt", "interrupt during the wait at exit", "SIGTERM to the command"],
)
def test_only_ending_process_leaves_job(tmp_path, ending, awaited_text, signal_number, expected):
    program = write_file(tmp_path / "program.py", f"{PROGRAM}\n{ending}\n")
    with subprocess.Popen([sys.executable, program], stderr=subprocess.PIPE, text=True) as process:
        assert any(awaited_text in line for line in process.stderr)
        if signal_number:
            process.send_signal(signal_number)
        assert f"job is {expected}" in process.stderr.read()


def test_interruptions_use_own_budget_and_do_not_scale_timeout(monkeypatch):
    timeouts = []

    class InterruptedHandle(Handle):
        def run(self, monitor):
            raise JobInterrupted("preempted")

        stop = close = lambda self: None

    def prepare(backend, request):
        timeouts.append(request.options.timeout.max_runtime)
        return InterruptedHandle()

    monkeypatch.setattr(HostBackend, "prepare", prepare)
    with pytest.raises(JobInterrupted):
        make_host_task("true", timeout=100, retries=RetryStrategy(1, timeout_factor=2, max_interruptions=2))()
    assert timeouts == [100, 100, 100, 200]


def test_negative_max_interruptions_raises_definition_error():
    with pytest.raises(DefinitionError, match="max_interruptions must be an int >= 0"):
        RetryStrategy(1, max_interruptions=-1)
