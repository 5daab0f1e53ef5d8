"""A caller's containers are removed regardless of how the caller exits."""

import signal
import subprocess
import sys

import pytest

from dunnage import Plugins, runtime
from dunnage.backends import is_owner_dead
from tests.backends.conftest import LOCAL_SETUPS, parametrize_setups
from tests.engines import ENGINES, IMAGE
from tests.support import wait_until

CALLER_PROGRAM = """
import os, signal, sys, time
from dunnage import ContainerTask
from dunnage.backends import current_owner

signal.signal(signal.SIGINT, signal.default_int_handler)
script = "trap '' INT TERM; echo pid $$; exec sleep {{.inputs.n}}"
task = ContainerTask("t", %r, ["sh", "-c", script], {"n": int}, backend=sys.argv[1], reuse=sys.argv[2] == "True")
print(current_owner(), flush=True)
%s
"""


@pytest.fixture
def start_caller(task_options):
    """A function that runs `code`, and returns `(process, owner, pids)` once `command_count` commands run."""
    processes = []

    def start_process(code, command_count):
        command = [
            sys.executable,
            "-c",
            CALLER_PROGRAM % (IMAGE, code),
            task_options["backend"],
            str(task_options["reuse"]),
        ]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        processes.append(process)
        owner = process.stdout.readline().strip()
        lines = (line.split() for line in process.stderr)
        pids = (fields[-1] for fields in lines if fields[-2:-1] == ["pid"])
        return process, owner, [next(pids) for _ in range(command_count)]

    yield start_process
    for process in processes:
        with process:
            process.kill()


@parametrize_setups([*LOCAL_SETUPS, "host"])
@pytest.mark.parametrize(
    ("signal_number", "code", "command_count"),
    [
        (signal.SIGINT, "task(3600)", 1),
        (signal.SIGINT, "list(task.map([{'n': 3600}] * 9, concurrency=2))", 2),
        (signal.SIGTERM, "task(3600)", 1),
        (signal.SIGKILL, "list(task.map([{'n': 3600}] * 9, concurrency=2))", 2),
        (None, "results = task.map([{'n': 0}] + [{'n': 3600}] * 9, concurrency=2); next(results)", 1),
    ],
    ids=["ctrl-c", "ctrl-c-map", "sigterm", "sigkill-map", "abandoned-map"],
)
def test_caller_termination_removes_containers_and_scratch(
    start_caller, setup_engines, engine, home, signal_number, code, command_count
):
    process, owner, pids = start_caller(code, command_count)
    if signal_number:
        process.send_signal(signal_number)
    process.wait(60)
    if setup_engines:
        wait_until(lambda: not setup_engines.list_containers(engine, owner))
    else:
        wait_until(lambda: not any(is_running(pid) for pid in pids))
    wait_until(lambda: not list(home.glob("work/*")))


@parametrize_setups(["docker-warm"])
def test_forked_child_does_not_affect_parent_container_cleanup(start_caller, setup_engines, engine):
    code = (
        "task(0)\n"
        "if not os.fork(): task(0); sys.exit()\n"
        "os.wait()\n"
        "if not os.fork(): time.sleep(45); os._exit(0)\n"
        "task(3600)"
    )
    process, owner, _ = start_caller(code, 3)
    assert len(setup_engines.list_containers(engine, owner)) == 1
    process.kill()
    wait_until(lambda: not setup_engines.list_containers(engine, owner))


@parametrize_setups(ENGINES)
def test_remove_orphans_keeps_containers_of_live_process(start_caller, setup_engines, engine):
    _, owner, _ = start_caller("task(3600)", 1)
    runtime.connect(engine, Plugins()).backend.remove_orphans(lambda name: name == owner and is_owner_dead(name))
    assert [container["State"] for container in setup_engines.list_containers(engine, owner)] == ["running"]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return bool(state) and not state.startswith("Z")
