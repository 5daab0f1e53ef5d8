"""Detached Jobs: their adoption by a later run, their replacement and their expiry."""

import json
import os
import signal
import subprocess
import sys
import traceback
from contextlib import ExitStack, suppress

import pytest

from dunnage import Cache, Resources, TaskGroup, Timeout, runtime
from dunnage.backends import ABANDONED_JOB_SECONDS, JobRegistry
from dunnage.errors import BackendUnavailable, ContainerFailed, TaskTimeout
from tests.kubernetes.driver import submit_call
from tests.support import wait_until

TIMEOUT_SECONDS = 120
LONG_QUEUE_TIMEOUT = Timeout(max_queued_time=600)


class SharedDirectory:
    """Runs the calls of `tests.kubernetes.driver`, in this process or in a subprocess, and controls their commands."""

    def __init__(self, image, path, stack):
        self._image, self._path, self._stack = image, path, stack
        (path / "text").write_text("text of ")

    def submit_call(self, name, **options):
        return submit_call(self._image, self._path, name, **options)

    def start_driver(self, *names):
        command = [sys.executable, "-m", "tests.kubernetes.driver", self._image, self._path, *names]
        driver = self._stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        self._stack.callback(driver.kill)
        return driver

    def abandon_call(self, name, condition, **options):
        """Submit a call, leave its Job as an exiting program does once `condition` is true, and return its record."""
        with suppress(SystemExit), TaskGroup():
            record = self.submit_call(name, **options).record
            wait_until(lambda: record.job_id and condition(), TIMEOUT_SECONDS)
            sys.exit()
        wait_until(lambda: record.status == "cancelled")
        return record

    def count_runs(self, name):
        path = self._path / f"{name}.runs"
        return len(path.read_text().splitlines()) if path.exists() else 0

    def release_command(self, name, exit_code=0):
        (self._path / f"{name}.go").write_text(str(exit_code))


@pytest.fixture
def shared(registry_image, tmp_path):
    with ExitStack() as stack:
        yield SharedDirectory(registry_image, tmp_path, stack)


def list_job_names(namespace):
    return {job["metadata"]["name"] for job in namespace.list_objects("jobs")}


def count_finished_commands(namespace):
    pods = namespace.list_objects("pods")
    statuses = (status for pod in pods for status in pod["status"].get("containerStatuses", ()))
    return sum(status["name"] == "primary" and "terminated" in status["state"] for status in statuses)


def read_result(future):
    file, log = future.result()
    return file.read_text(), log


def test_next_run_adopts_running_and_finished_jobs_of_killed_driver(shared, namespace, home, capfd):
    names = "running", "finished", "failed"
    driver = shared.start_driver(*names)
    wait_until(lambda: all(map(shared.count_runs, names)), TIMEOUT_SECONDS)
    driver.kill()
    wait_until(lambda: not list(home.glob("work/*")), TIMEOUT_SECONDS)  # The reaper has run.
    shared.release_command("finished")
    shared.release_command("failed", 3)
    wait_until(lambda: count_finished_commands(namespace) == 2, TIMEOUT_SECONDS)
    jobs = namespace.list_objects("jobs")
    assert [job["spec"]["activeDeadlineSeconds"] // 3600 for job in jobs] == [ABANDONED_JOB_SECONDS // 3600] * 3

    capfd.readouterr()
    running, finished, failed = futures = list(map(shared.submit_call, names))
    assert read_result(finished) == ("text of finished", "finished has started\nfinished has ended")
    with pytest.raises(ContainerFailed, match=r"(?s)status 3.*failed has started"):
        failed.result()
    wait_until(lambda: running.record.node, TIMEOUT_SECONDS)
    shared.release_command("running")
    assert read_result(running) == ("text of running", "running has started\nrunning has ended")
    assert {(future.record.job_id, future.record.node) for future in futures} == {
        (job["metadata"]["name"], "node") for job in jobs
    }
    assert f"adopted job {running.record.job_id}, which is running" in capfd.readouterr().err
    assert list(map(shared.count_runs, names)) == [1, 1, 1]
    assert JobRegistry("kubernetes").list_records() == []


def test_command_runs_once_although_driver_is_killed_at_each_step(shared, namespace, proxy):
    """Each driver is killed at its first request that contains a fragment, which the API server never receives."""
    shared.release_command("call")
    steps = ["POST ", "tar+-xof", "follower", "xargs", "DELETE "]  # create, stage, start, fetch the outputs, delete
    for fragment in steps:
        driver = shared.start_driver("call")

        def kill_at_fragment(line, driver=driver, fragment=fragment):
            if fragment in line and driver.poll() is None:
                driver.kill()
                driver.wait()
                return 503, {"message": "the driver is dead"}
            return None

        proxy.intercept = kill_at_fragment
        assert driver.wait(TIMEOUT_SECONDS) == -signal.SIGKILL
    future = shared.submit_call("call")
    assert read_result(future) == ("text of call", "call has started\ncall has ended")
    assert (future.record.cached, shared.count_runs("call")) == (True, 1)
    runtime.shutdown()
    wait_until(lambda: not namespace.list_objects("jobs"))  # The last reaper may hold the Job's lock.


def test_two_drivers_share_one_job(shared, namespace):
    driver = shared.start_driver("call")
    wait_until(lambda: shared.count_runs("call"), TIMEOUT_SECONDS)
    future = shared.submit_call("call")
    wait_until(lambda: future.record.image_id)
    shared.release_command("call")
    assert driver.communicate()[0] == f"{read_result(future)[0]}\n" == "text of call\n"
    assert shared.count_runs("call") == 1


def test_job_survives_outage_and_failed_status_query(shared, namespace, proxy, monkeypatch):
    monkeypatch.setattr("dunnage_kubernetes.api.OUTAGE_FRACTION_OF_LEASE", 0)
    future = shared.submit_call("call", retries=1)
    wait_until(lambda: shared.count_runs("call"), TIMEOUT_SECONDS)
    proxy.intercept = lambda line: (503, {"message": "service unavailable"})
    proxy.drop_connections()
    with pytest.raises(BackendUnavailable, match="an equal call adopts it"):
        future.result()
    proxy.intercept = lambda line: "/jobs?labelSelector" in line and (503, {"message": "the query failed"})
    with pytest.raises(BackendUnavailable, match="the query failed"):
        shared.submit_call("call").result()
    assert list_job_names(namespace) == {future.record.job_id}
    proxy.intercept = lambda line: None
    runtime.shutdown()
    monkeypatch.setattr("dunnage_kubernetes.api.OUTAGE_FRACTION_OF_LEASE", 0.5)
    shared.release_command("call")
    assert (read_result(shared.submit_call("call"))[0], shared.count_runs("call")) == ("text of call", 1)


def test_pod_enforces_timeout_itself(shared, monkeypatch):
    monkeypatch.setattr("dunnage._execution.attempt.Attempt.started", lambda self: None)  # disables the driver's timer
    with pytest.raises(TaskTimeout, match=r"time limit of 1 s"):
        shared.submit_call("call", timeout=1).result()


def test_failed_or_outdated_job_is_replaced_for_other_options(shared, namespace):
    def abandon_finished_call(run_count, exit_code, **options):
        shared.release_command("call", "")
        shared.abandon_call("call", lambda: shared.count_runs("call") == run_count, **options)
        shared.release_command("call", exit_code)
        wait_until(lambda: len(namespace.list_objects("pods")) == count_finished_commands(namespace), TIMEOUT_SECONDS)

    abandon_finished_call(1, 3)
    abandon_finished_call(2, 0, resources=Resources(memory="64Mi"))
    shared.submit_call("call", cache=Cache("auto", max_age=0.001)).result()
    assert shared.count_runs("call") == 3


def test_pending_job_holds_no_thread_and_is_adopted_until_cancelled(shared, namespace):
    def has_thread_in_handle():
        stacks = map(traceback.walk_stack, sys._current_frames().values())
        return any(frame.f_code.co_filename.endswith("kubernetes/handle.py") for stack in stacks for frame, _ in stack)

    options = {"resources": Resources(cpu=1000), "timeout": LONG_QUEUE_TIMEOUT}
    first_record = shared.abandon_call("call", lambda: not has_thread_in_handle(), **options)
    assert namespace.list_objects("jobs")[0]["spec"]["activeDeadlineSeconds"] < 3600  # It cannot start by itself.
    assert shared.abandon_call("call", lambda: True, **options).job_id == first_record.job_id
    future = shared.submit_call("call", **options | {"resources": Resources(cpu=2000)})
    assert wait_until(lambda: future.record.job_id) != first_record.job_id
    assert list_job_names(namespace) == {future.record.job_id}
    future.cancel()
    wait_until(lambda: future.record.status == "cancelled")
    assert JobRegistry("kubernetes").list_records() == []


@pytest.mark.parametrize("options", [{"detach": False}, {"sandbox": True}])
def test_job_that_is_not_detached_ends_with_its_program(shared, namespace, options):
    shared.abandon_call("call", lambda: True, resources=Resources(cpu=1000), **options)
    assert list_job_names(namespace) == set()


def test_commands_manage_jobs_from_another_home(shared, namespace, tmp_path):
    def run_command(*arguments):
        command = [sys.executable, "-m", "dunnage_cli", *arguments, "--backend", "kubernetes"]
        return json.loads(subprocess.check_output(command, env=os.environ | {"DUNNAGE_HOME": f"{tmp_path}/other"}))

    finished_record = shared.abandon_call("finished", lambda: shared.count_runs("finished"))
    shared.release_command("finished")
    pending = shared.submit_call("pending", resources=Resources(cpu=1000), retries=1, timeout=LONG_QUEUE_TIMEOUT)
    wait_until(lambda: pending.record.job_id and count_finished_commands(namespace), TIMEOUT_SECONDS)
    run_id = finished_record.run
    assert run_command("status", "--json")["jobs"] == {run_id: {"pending": 1, "finished": 1}}
    assert run_command("cancel", run_id) == {"run": run_id, "cancelled": 1, "finished": 1}
    with pytest.raises(BackendUnavailable, match=r"was not retried.*dunnage cancel"):
        pending.result()
    assert list_job_names(namespace) == {finished_record.job_id}
    assert run_command("clean", "--older-than", "0s", "--yes")["jobs"] == {"count": 1, "deleted": True}
