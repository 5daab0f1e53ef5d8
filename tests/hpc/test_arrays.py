"""Job arrays, and jobs that run several calls, on a real cluster."""

import threading

import pytest

from dunnage import Resources, RetryStrategy
from dunnage.errors import BackendUnavailable, JobInterrupted
from dunnage_slurm.submitter import JobSubmitter
from tests.support import wait_until

pytestmark = pytest.mark.xdist_group("slurm")

HOLD = {"slurm": {"args": ["--hold"]}}


@pytest.fixture
def backend_name():
    return "slurm"


@pytest.fixture
def submit_together(monkeypatch):
    """Return a function that submits a call for each value, and lets `sbatch` run only when all of them are ready."""

    def submit_together(task, values):
        added, original = [], JobSubmitter._get_due_time
        add_submission = JobSubmitter.add_submission
        with monkeypatch.context() as patch:
            patch.setattr(JobSubmitter, "_get_due_time", lambda *arguments: original(*arguments) + 1e6)
            patch.setattr(JobSubmitter, "add_submission", lambda *args: (add_submission(*args), added.append(args[0])))
            futures = []
            for value in values:
                futures.append(task.submit(value))
                wait_until(lambda: len(added) == len(futures))
        with added[0]._condition:
            added[0]._condition.notify()
        return futures

    return submit_together


def test_array_elements_have_own_results_retries_and_cancellations(latch, cluster, submit_together):
    script = "n=$(cat /var/inputs/n); [ $n != 1 ] || ! mkdir /latch/failed || exit 3; echo $n"
    futures = submit_together(latch.make_task(script, inputs={"n": int}, retries=1), range(4))
    wait_until(lambda: latch.count_starts() == 4 and all(future.record.job_id for future in futures))
    array_id = futures[0].record.job_id.removesuffix("_0")
    assert [future.record.job_id for future in futures] == [f"{array_id}_{index}" for index in range(4)]
    futures[2].cancel()
    wait_until(lambda: futures[2].record.status == "cancelled")
    latch.release()
    results = [(futures[index].result(), futures[index].record.attempts) for index in (0, 1, 3)]
    assert results == [("started\n0", 1), ("started\n1", 2), ("started\n3", 1)]


def test_pending_jobs_use_no_threads_and_arrays_fit_max_array_size(make_task, cluster, stub_command, monkeypatch):
    # An array of more than 50 is replaced by one that exceeds the cluster's MaxArraySize.
    script = """case $* in *=0-[5-9][0-9]* | *=0-[0-9][0-9][0-9]*) set -- "$@" --array=0-9999; esac; exec $real "$@" """
    stub_command("sbatch", script)
    monkeypatch.setenv("DUNNAGE_SLURM_JOBS", "200")
    monkeypatch.setenv("DUNNAGE_SLURM_POLL_SECONDS", "0.3")
    initial_sbatch_count = cluster.count_invocations("sbatch")
    task = make_task("true", {"n": int}, backend_options=HOLD, local_logs=False)
    futures = [task.submit(n) for n in range(200)]
    wait_until(lambda: all(future.record.job_id for future in futures), timeout=120)
    job_ids = cluster.list_job_ids("PENDING")
    assert sorted(job_ids) == sorted(future.record.job_id for future in futures)
    assert max(int(job_id.partition("_")[2] or 0) for job_id in job_ids) < 50
    assert cluster.count_invocations("sbatch") - initial_sbatch_count < 100
    wait_until(lambda: threading.active_count() < 60)
    # Slurm keeps no record of a pending element that is cancelled.
    cancelled_future = next(future for future in futures if future.record.job_id.endswith("_1"))
    cluster.run_client("scancel", cancelled_future.record.job_id)
    with pytest.raises(BackendUnavailable, match="cancelled from outside"):
        cancelled_future.result()
    for future in futures:
        future.cancel()
    wait_until(lambda: all(future.record.finished_at for future in futures))
    assert cluster.list_job_ids("PENDING") == []


def test_packed_calls_share_job_and_have_own_outcomes(make_task, cluster, submit_together):
    script = """case $(cat /var/inputs/mode) in
        fail) exit 3 ;;
        allocate) dd if=/dev/zero of=/dev/null bs=200M count=1; true ;;
        hang) sleep 600 ;;
        *) echo done ;;
    esac"""
    options = {
        "resources": Resources(memory="100Mi"),
        "timeout": 600,
        "backend_options": {"slurm": {"calls_per_job": 6}},
    }
    task = make_task(script, {"mode": str}, **options)
    first, failing, allocating, hanging, skipped, last = submit_together(task, ["", "fail", "allocate", "hang", "", ""])
    wait_until(lambda: skipped.record.job_id)
    skipped.cancel()
    assert (first.result(), failing.exception().exit_code, allocating.exception().oom_killed) == ("done", 3, True)
    assert cluster.run_client("squeue", "-ho", "%l", "-j", first.record.job_id) == "1:00:00"
    hanging.cancel()
    assert (last.result(), last.record.job_id) == ("done", first.record.job_id)


def test_preempted_packed_job_fails_only_running_call(latch, cluster, submit_together):
    options = {"retries": RetryStrategy(0, max_interruptions=0), "backend_options": {"slurm": {"calls_per_job": 3}}}
    task = latch.make_task("sleep $(cat /var/inputs/seconds)", inputs={"seconds": int}, **options)
    latch.release()
    finished, running, waiting = submit_together(task, [0, 600, 0])
    assert finished.result() == "started"
    wait_until(lambda: latch.count_starts() == 2)
    cluster.run_client("sbatch", "--partition=urgent", "--cpus-per-task=8", "--output=/dev/null", "--wrap=true")
    assert isinstance(running.exception(), JobInterrupted)
    assert (waiting.result(), waiting.record.attempts) == ("started", 1)
    assert waiting.record.job_id != finished.record.job_id
