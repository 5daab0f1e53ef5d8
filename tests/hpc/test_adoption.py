"""Detached jobs outlive their driver, and the next driver adopts them, on a real cluster."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from dunnage import File, Secret
from dunnage.backends import JobRegistry
from dunnage.errors import BackendUnavailable
from dunnage_history.store import History
from dunnage_state import is_held
from tests.support import wait_until, write_file

pytestmark = pytest.mark.xdist_group("slurm")

HOLD = {"backend_options": {"slurm": {"args": ["--hold"]}}}


@pytest.fixture
def backend_name():
    return "slurm"


@pytest.fixture
def start_driver(latch, task_options, tmp_path):
    """Return a function that starts detached_driver.py. Its stderr is written to the file `driver.log`."""
    file = write_file(tmp_path / "input", "x")

    def start_driver(options=None, **settings):
        settings |= {"latch": str(tmp_path), "file": str(file), "options": task_options | (options or {})}
        command = [sys.executable, Path(__file__).with_name("detached_driver.py"), json.dumps(settings)]
        with (log := tmp_path / f"{os.urandom(4).hex()}.log").open("w") as stderr:
            driver = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True))
        stack.callback(driver.kill)
        driver.log = log
        return driver

    with ExitStack() as stack:
        yield start_driver
        latch.release()


def read_output(driver):
    output = driver.communicate()[0]
    assert driver.returncode == 0, driver.log.read_text()
    return output.splitlines()


def wait_for_message(driver, text, count=1):
    wait_until(lambda: driver.log.read_text().count(text) >= count, timeout=60)


def stop_driver(driver, signal_number=signal.SIGKILL):
    driver.send_signal(signal_number)
    driver.wait()


def run_command(*arguments):
    result = subprocess.run([sys.executable, "-m", "dunnage_cli", *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_running_array_survives_each_termination_and_is_adopted_with_logs(start_driver, latch, cluster, tmp_path):
    driver = start_driver(texts=["a", "b"])
    wait_for_message(driver, "started\n", 2)
    assert "To cancel them: dunnage cancel" in driver.log.read_text()
    initial_sbatch_count = cluster.count_invocations("sbatch")
    for signal_number in (signal.SIGHUP, signal.SIGUSR1):  # The driver handles the second with `sys.exit`.
        stop_driver(driver, signal_number)
        previous_log = driver.log.read_text()
        write_file(tmp_path / "input", "x")
        driver = start_driver(texts=["a", "b"])
        wait_for_message(driver, "started\n", 2)
    assert "has left detached jobs on slurm (2)" in previous_log
    competitor = start_driver(texts=["a", "b"])
    wait_for_message(competitor, "an equal call is running", 2)
    latch.release()
    assert read_output(driver) == read_output(competitor) == ["ax x", "bx x"]
    assert (latch.count_starts(), cluster.count_invocations("sbatch")) == (2, initial_sbatch_count)


def test_driver_killed_at_each_step_runs_command_once(start_driver, latch, cluster):
    latch.release()
    initial_sbatch_count = cluster.count_invocations("sbatch")
    for settings in (
        {"kill_before": "dunnage_slurm.submitter:JobSubmitter.add_submission"},
        {"kill_before": "dunnage_slurm.client:SlurmClient.submit_job"},
        {"kill_after": "dunnage_slurm.client:SlurmClient.submit_job"},
        {"kill_after": "dunnage_cache.ingestion:Ingestion.commit"},
        {"kill_before": "dunnage_slurm.handle:SlurmHandle.close"},
    ):
        assert (driver := start_driver(**settings)).wait() == -signal.SIGKILL, driver.log.read_text()
    assert read_output(start_driver()) == ["ax x"]
    assert (latch.count_starts(), cluster.count_invocations("sbatch") - initial_sbatch_count) == (1, 1)
    wait_until(lambda: not JobRegistry("slurm").list_keys())


def test_finished_job_survives_clean_and_failed_queries(start_driver, latch, cluster, stub_command, tmp_path):
    driver = start_driver()
    wait_until(latch.count_starts)
    stop_driver(driver)
    latch.release()
    wait_until(lambda: not cluster.list_job_ids())
    assert run_command("clean", "--backend", "slurm")["backends"]["slurm"]["orphans"] == 0
    assert run_command("clean", "--cache", "--dry-run")["jobs"] == {"count": 1, "deleted": False}
    stub_command("squeue", f'[ -e {tmp_path}/is-up ] && exec $real "$@"; echo Socket timed out >&2; exit 1')
    driver = start_driver()
    wait_for_message(driver, "controller is not responding")
    (tmp_path / "is-up").touch()
    assert (read_output(driver), latch.count_starts()) == (["ax x"], 1)


def test_job_whose_input_was_changed_and_restored_is_replaced(start_driver, latch, cluster, tmp_path):
    size = 2**20 + 1  # A smaller file is copied.
    original_status = write_file(tmp_path / "input", "x" * size).stat()
    driver = start_driver()
    wait_until(latch.count_starts)
    stop_driver(driver)
    write_file(tmp_path / "input", "y" * size)
    latch.release()
    wait_until(lambda: not cluster.list_job_ids())
    write_file(tmp_path / "input", "x" * size)
    os.utime(tmp_path / "input", ns=(original_status.st_atime_ns, original_status.st_mtime_ns))
    driver = start_driver()
    assert read_output(driver) == ["axxxxxxxx xxxxxxxxx"]
    assert "is replaced, since an input was written" in driver.log.read_text()


def test_pending_jobs_are_replaced_reported_and_cancelled(start_driver, cluster, home, tmp_path):
    driver = start_driver(HOLD)
    wait_for_message(driver, "JobHeld")
    stop_driver(driver, signal.SIGTERM)
    [first_id] = cluster.list_job_ids("PENDING")
    driver = start_driver(HOLD, memory="200Mi")
    wait_for_message(driver, "JobHeld")
    stop_driver(driver)
    [second_id] = cluster.list_job_ids("PENDING")
    assert second_id != first_id

    [record] = JobRegistry("slurm").list_records()
    write_file(tmp_path / "input", "changed")
    driver = start_driver(HOLD)
    wait_for_message(driver, "JobHeld")
    stop_driver(driver, signal.SIGINT)
    assert f"job {second_id} still exists, and is not adopted" in driver.log.read_text()
    assert cluster.list_job_ids("PENDING") == [second_id]

    with closing(
        sqlite3.connect(History(home).database.path, autocommit=True)
    ) as history:  # as seen from another login node
        history.execute("UPDATE calls SET owner = 'other-machine.1.1'")
    status = run_command("status", record.run_id, "--json")
    assert (status["state"], status["jobs"]) == ("killed", {record.run_id: {"pending": 1}})
    assert run_command("cancel", record.run_id) == {"run": record.run_id, "cancelled": 1, "finished": 0}
    assert cluster.list_job_ids("PENDING") == []


def test_detached_job_holds_cached_input_and_cancel_command_fails_its_call(make_task, latch):
    file = make_task("echo text > /var/outputs/o", outputs={"o": File}, cache="auto")()
    future = latch.make_task(inputs={"file": File}, cache="auto", retries=2).submit(file)
    wait_until(latch.count_starts)
    [object_path] = [source.location for source in future.record.request.sources]
    assert is_held(object_path)
    assert run_command("cancel", future.record.run)["cancelled"] == 1
    with pytest.raises(BackendUnavailable, match="cancelled by `dunnage cancel`"):
        future.result()
    assert (future.record.attempts, is_held(object_path)) == (1, False)


def test_cached_call_with_detach_false_is_not_detached(latch):
    future = latch.start_call(cache="auto", detach=False)
    assert [record.is_detached for record in JobRegistry("slurm").list_records()] == [False]
    latch.release()
    future.result()


@pytest.mark.parametrize("is_abandoned", [False, True])
def test_unattended_script_reports_full_disk_deletes_secrets_and_stops_when_abandoned(
    latch, cluster, home, tmp_path, monkeypatch, is_abandoned
):
    """The job is held, and its script runs outside Slurm with a `sleep` that does not wait and a full disk."""
    monkeypatch.setenv("TOKEN", secret := os.urandom(8).hex())
    future = latch.make_task(cache="auto", secrets=[Secret("token")], **HOLD).submit()
    wait_until(lambda: future.record.job_id)
    [workspace] = home.glob("jobs/slurm/[!.]*/*/")
    full_mount_script = f"case $* in *{tmp_path}*) echo 9 9 4096 0 9 4096; esac"
    for program, script in {"sleep": "", "stat": "echo 0 1000 4096" if is_abandoned else full_mount_script}.items():
        write_file(tmp_path / "stubs" / program, f"#!/bin/sh\n{script}\n").chmod(0o755)
    if is_abandoned:
        os.utime(workspace / "control", (0, 0))
    else:
        latch.release()
    environment = {"PATH": f"{tmp_path}/stubs:{os.environ['PATH']}", "SLURM_JOB_ID": future.record.job_id}
    status = subprocess.run(["sh", workspace / "run"], env=environment, start_new_session=True).returncode
    events = (workspace / "events").read_text().split()
    assert (status, "stopped" in events, "disk_full" in events) == (143 * is_abandoned, is_abandoned, True)
    assert not any(secret.encode() in path.read_bytes() for path in workspace.iterdir() if path.is_file())
    cluster.run_client("scancel", future.record.job_id)
    assert isinstance(future.exception(), BackendUnavailable)
