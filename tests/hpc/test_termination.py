"""No process outlives its call, however the call terminates.

`task_options` checks for orphaned FUSE helpers, which Apptainer starts only for an unprivileged user with FUSE access.
"""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from dunnage import Mount
from dunnage.errors import ContainerFailed
from dunnage_apptainer.flags import get_isolation_flags
from dunnage_apptainer.launcher import Launcher
from tests.hpc import find_command_lines, list_processes
from tests.support import wait_until, write_file

on_apptainer = pytest.mark.parametrize("backend_name", ["apptainer"])
on_slurm = pytest.mark.parametrize("backend_name", [pytest.param("slurm", marks=pytest.mark.xdist_group("slurm"))])


class SleepProcess:
    """A `sleep` command with a unique command line, by which its process is found."""

    def __init__(self):
        self.command = f"/bin/sleep 600.{int.from_bytes(os.urandom(4))}"

    def find_pid(self):
        stdout = subprocess.run(["pgrep", "-fx", self.command], capture_output=True).stdout
        return int(stdout) if stdout else None

    def wait_for_start(self):
        return wait_until(self.find_pid)

    def kill_apptainer_ancestor(self):
        pid, processes = self.wait_for_start(), list_processes()
        while not processes[pid].name.startswith("starter"):
            pid = processes[pid].parent_pid
        os.kill(pid, signal.SIGKILL)


@pytest.fixture
def sleep_process():
    """Yield a SleepProcess, and assert on teardown that it has exited."""
    yield (process := SleepProcess())
    wait_until(lambda: not find_command_lines(process.command))


@contextmanager
def start_caller(code, **popen_arguments):
    with subprocess.Popen([sys.executable, "-c", f"import dunnage; {code}"], **popen_arguments) as caller:
        try:
            yield caller
        finally:
            caller.kill()


def test_container_startup_failure_leaves_no_process(make_task, tmp_path):
    with pytest.raises(ContainerFailed, match="/proc/below"):
        make_task("true", mounts=[Mount(tmp_path, "/proc/below")])()


def test_cancelled_call_leaves_no_process(make_task, sleep_process, home):
    future = make_task(f"trap '' TERM; {sleep_process.command}; true").submit()
    sleep_process.wait_for_start()
    future.cancel()
    wait_until(lambda: not list(home.glob("work/*")))


def test_killed_apptainer_fails_call_with_137(make_task, sleep_process):
    future = make_task(f"{sleep_process.command}; true").submit()
    sleep_process.kill_apptainer_ancestor()
    assert future.exception().exit_code == 137


@on_apptainer
@pytest.mark.parametrize("termination", ["interrupt", "kill", "kill_with_reaper", "kill_with_all_shells"])
def test_terminated_caller_leaves_no_process(task_options, sleep_process, home, termination):
    child_pattern = {"kill_with_reaper": "dunnage-reaper", "kill_with_all_shells": "^/bin/sh"}.get(termination)
    code = f"dunnage.ContainerTask('t', command=['sh', '-c', '{sleep_process.command}; true'], **{task_options})()"
    with start_caller(code, stderr=subprocess.DEVNULL) as caller:
        sleep_process.wait_for_start()
        if child_pattern:
            for pid in subprocess.check_output(["pgrep", "-P", str(caller.pid), "-f", child_pattern]).split():
                os.kill(int(pid), signal.SIGKILL)
        caller.send_signal(signal.SIGINT if termination == "interrupt" else signal.SIGKILL)
        caller.wait()
    if termination == "kill_with_all_shells":
        subprocess.run([sys.executable, "-m", "dunnage_cli", "clean", "--backend", "apptainer"], check=True)
    if termination != "kill_with_reaper":
        wait_until(lambda: not list(home.glob("work/*")))


@on_apptainer
def test_caller_killed_during_pull_leaves_no_process(task_options, sleep_process, tmp_path, monkeypatch):
    write_file(tmp_path / "apptainer", f"#!/bin/sh\nexec {sleep_process.command}\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with start_caller("dunnage.ContainerTask('t', 'stalled', ['true'], backend='apptainer')()"):
        sleep_process.wait_for_start()


@on_apptainer
def test_killed_probe_leaves_no_process(make_task, image, sleep_process):
    launcher = Launcher()
    # A user without access to /dev/fuse cannot mount the SIF, and gets an unpacked directory.
    image_path = launcher.resolve_image(image, make_task("true").options, lambda done, total: None).reference
    has_killed = False

    def kill_once_started():
        nonlocal has_killed
        if not has_killed and sleep_process.find_pid():
            has_killed = True
            sleep_process.kill_apptainer_ancestor()

    arguments = [
        "exec",
        *get_isolation_flags(),
        image_path,
        "sh",
        "-c",
        f"exec >&- 2>&-; {sleep_process.command}; true",
    ]
    result = launcher.program.run_command(*arguments, on_wait=kill_once_started)
    assert result.returncode == -signal.SIGKILL, result.stderr


@on_slurm
def test_terminated_batch_script_kills_container_without_proctrack(make_task, sleep_process, cluster, home):
    """With proctrack/pgid, Slurm signals only the script's process group. So the script is run outside Slurm."""
    future = make_task(f"{sleep_process.command}; true", backend_options={"slurm": {"args": ["--hold"]}}).submit()
    [job_id] = wait_until(lambda: cluster.list_job_ids("PENDING"))
    script = cluster.run_client("scontrol", "write", "batch_script", job_id, "-")
    with subprocess.Popen(
        ["sh", "-c", script], env=os.environ | {"SLURM_JOB_ID": job_id}, start_new_session=True
    ) as script_process:
        sleep_process.wait_for_start()
        script_process.terminate()
    assert script_process.returncode == 143
    future.cancel()
    wait_until(lambda: not list(home.glob("work/*")))
