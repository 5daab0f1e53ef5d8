"""Behaviour that is specific to Slurm, on a real cluster."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from dunnage import File, Mount, Resources, RetryStrategy, Secret, Timeout
from dunnage.errors import (
    BackendUnavailable,
    ContainerFailed,
    DefinitionError,
    JobInterrupted,
    OutputError,
    StorageError,
    TaskTimeout,
)
from tests.hpc import WAIT_FOR_LATCH
from tests.support import wait_until, write_file

pytestmark = pytest.mark.xdist_group("slurm")


@pytest.fixture
def backend_name():
    return "slurm"


def read_backend_reports(*arguments):
    """Run the `dunnage` command, and return the `backends` object of its JSON output."""
    result = subprocess.run([sys.executable, "-m", "dunnage_cli", *arguments], capture_output=True, text=True)
    return json.loads(result.stdout)["backends"]


def test_resources_and_backend_options_are_passed_to_job(latch, cluster, monkeypatch):
    monkeypatch.setenv(
        "DUNNAGE_SLURM_ARGS", "--comment='for all' --partition=short --mem-per-cpu=100M --cpus-per-gpu=1"
    )
    monkeypatch.setenv("SBATCH_WAIT", "1")
    monkeypatch.setenv("SQUEUE_PARTITION", "short")
    slurm_options = {"partition": "urgent", "account": "root", "qos": "normal", "args": ["--nice=7"]}
    resources = Resources(cpu=(1, 2.5), memory="1Gi", gpu="t4:2")
    script = "echo $CUDA_VISIBLE_DEVICES"
    future = latch.start_call(script=script, resources=resources, timeout=61, backend_options={"slurm": slurm_options})
    monkeypatch.delenv("SQUEUE_PARTITION")
    [job_id] = cluster.list_job_ids("RUNNING")
    job_description = cluster.run_client("scontrol", "show", "job", job_id)
    latch.release()
    assert future.result() == "started\n0,1"
    assert (future.record.job_id, future.record.node) == (job_id, "node")
    expected = ["Partition=urgent", "Account=root", "QOS=normal", "Nice=7", "Comment=for all", "TimeLimit=00:02:00"]
    expected += ["CPUs/Task=3", "MinMemoryNode=1G", "gpu:t4:2", "Requeue=0", "JobName=test@dunnage."]
    assert [field for field in expected if field not in job_description] == []


@pytest.mark.parametrize(
    ("slurm_options", "message"),
    [
        ({"partiton": "a"}, "Did you mean 'partition'"),
        ({"qos": 3}, "qos must be a non-empty str"),
        ({"calls_per_job": 0}, "calls_per_job must be an int from 1"),
        ({"partition": "restricted"}, "can never start.*QOS.?(not permitted|NotAllowed)"),
        ({"args": "--hold"}, "must be a list"),
        ({"args": ["-p", "short"]}, "--name=value"),
        ({"args": ["--arr=1-9"]}, "cannot contain --arr"),
        ({"args": ["--no-such-flag"]}, "Slurm rejected the job.*no-such-flag"),
        ({"partition": "absent"}, "Slurm rejected the job.*invalid partition specified: absent"),
        ({"partition": "short", "args": ["--time=9"]}, "can never start.*Partition(TimeLimit|Config)"),
    ],
)
def test_invalid_backend_options_raise_definition_error(make_task, cluster, slurm_options, message):
    with pytest.raises(DefinitionError, match=message):
        make_task("true", backend_options={"slurm": slurm_options})()
    assert cluster.list_job_ids("PENDING") == []


def test_backend_options_are_not_in_cache_key(make_task):
    task = make_task("echo 1", cache="auto")
    task()
    assert task.override(backend_options={"slurm": {"partition": "short"}}).run({}).cached


def test_pending_job_is_cancelled_at_max_queued_time_with_reason(make_task, cluster):
    task = make_task("true", timeout=Timeout(max_queued_time=2), backend_options={"slurm": {"args": ["--hold"]}})
    with pytest.raises(TaskTimeout, match=r"max_queued_time.*pending \(JobHeld"):
        task()
    assert cluster.list_job_ids("PENDING") == []


def test_out_of_memory_fails_despite_exit_code_and_retry_increases_memory(make_task):
    task = make_task("dd if=/dev/zero of=/dev/null bs=200M count=1; echo done", resources=Resources(memory="100Mi"))
    with pytest.raises(ContainerFailed, match="ran out of memory") as exc_info:
        task()
    assert exc_info.value.oom_killed
    assert task.override(retries=RetryStrategy(1, on=137, memory_factor=4)).run({}).record.attempts == 2


def test_job_time_limit_raises_task_timeout(latch, cluster, stub_command):
    """The controller checks time limits only every 30 s, so the job is cancelled and its state is rewritten."""
    for program in ("squeue", "sacct"):
        stub_command(program, 'output=$($real "$@") && echo "$output" | sed s/CANCELLED/TIMEOUT/')
    future = latch.start_call()
    cluster.run_client("scancel", *cluster.list_job_ids("RUNNING"))
    with pytest.raises(TaskTimeout, match=r"(?s)TIMEOUT.*started"):
        future.result()


def test_node_failure_is_resubmitted_without_retries(latch, cluster, wait_for_log):
    future = latch.start_call()
    cluster.run_client("scontrol", "update", "NodeName=node", "State=DOWN", "Reason=test")
    try:
        wait_for_log("NODE_FAIL); resubmission 1")
    finally:
        with cluster.stop_temporarily("slurmd"):
            latch.release()
        subprocess.run([cluster.directory / "bin/scontrol", "update", "NodeName=node", "State=RESUME"], check=False)
    assert future.result() == "started\ndone"


def test_failed_prolog_is_resubmitted_and_slow_epilog_does_not_delay_call(make_task, cluster, wait_for_log, tmp_path):
    prolog = write_file(cluster.directory / "before-job", f"! mkdir {tmp_path}/failed")
    epilog = cluster.directory / "after-job"
    try:
        future = make_task("echo 1").submit()
        wait_for_log("whose Prolog may have failed")
        wait_until(lambda: not cluster.list_job_ids("COMPLETING"))
        write_file(epilog, f"until [ -e {tmp_path}/released ]; do sleep 0.05; done")
        cluster.run_client("scontrol", "update", "NodeName=node", "State=RESUME")
        assert (future.result(), future.record.attempts) == ("1", 2)
        assert cluster.list_job_ids("COMPLETING") == [future.record.job_id]
    finally:
        (tmp_path / "released").touch()
        prolog.unlink()
        wait_until(lambda: not cluster.list_job_ids("COMPLETING"))
        epilog.unlink(missing_ok=True)


def test_preempted_job_beyond_max_interruptions_raises_job_interrupted(latch, make_task):
    future = latch.start_call(retries=RetryStrategy(0, max_interruptions=0))
    make_task("true", resources=Resources(cpu=8), backend_options={"slurm": {"partition": "urgent"}})()
    with pytest.raises(JobInterrupted, match="PREEMPTED"):
        future.result()


def test_externally_cancelled_job_is_not_retried_and_saves_partial_outputs(latch, make_task, cluster, tmp_path):
    script = f"trap 'exit 0' TERM; echo part > /var/outputs/o; {WAIT_FOR_LATCH}"
    mounts = [Mount(tmp_path, "/latch", read_only=False)]
    future = make_task(script, outputs={"o": str}, mounts=mounts, retries=3).submit()
    wait_until(latch.count_starts)
    cluster.run_client("scancel", *cluster.list_job_ids("RUNNING"))
    with pytest.raises(BackendUnavailable, match="cancelled from outside"):
        future.result()
    assert (future.record.attempts, (future.record.leftovers / "o").read_text()) == (1, "part\n")


def test_call_at_submit_limit_waits(latch, cluster, wait_for_log):
    def set_submit_limit(job_count):
        setting = f"MaxSubmitJobsPU={job_count}"
        cluster.run_client("sacctmgr", "--immediate", "modify", "qos", "normal", "set", setting)
        wait_until(lambda: f"{setting}(" in cluster.run_client("scontrol", "show", "assoc_mgr", "flags=qos"))

    first_future = latch.start_call()
    set_submit_limit(1)
    try:
        second_future = latch.make_task().submit()
        wait_for_log("QOSMaxSubmitJobPerUserLimit")
        latch.release()
        assert first_future.result() == second_future.result() == "started\ndone"
    finally:
        set_submit_limit(999)


def test_calls_beyond_job_limit_use_no_job_or_thread(latch, cluster, home, monkeypatch):
    monkeypatch.setenv("DUNNAGE_SLURM_JOBS", "4")
    task = latch.make_task(local_logs=False)
    futures = [task.submit() for _ in range(2000)]
    wait_until(lambda: latch.count_starts() == 4)
    assert len(cluster.list_job_ids("PENDING", "RUNNING")) == 4
    assert threading.active_count() < 60
    for future in reversed(futures):
        future.cancel()
    wait_until(lambda: not cluster.list_job_ids() and not list(home.glob("work/*")))


def test_status_queries_are_shared_and_rate_limited(make_task, cluster, monkeypatch):
    monkeypatch.setenv("DUNNAGE_SLURM_POLL_SECONDS", "1")
    task = make_task("cat /var/inputs/n", {"n": int})
    initial_squeue_count = cluster.count_invocations("squeue")
    start_time = time.monotonic()
    assert list(task.map([{"n": n} for n in range(16)])) == list(map(str, range(16)))
    assert cluster.count_invocations("squeue") - initial_squeue_count <= 11 + time.monotonic() - start_time


def test_renamed_job_is_still_tracked(latch, cluster):
    future = latch.start_call()
    cluster.run_client("scontrol", "update", f"JobId={cluster.list_job_ids('RUNNING')[0]}", "JobName=a|b")
    latch.release()
    assert future.result() == "started\ndone"


def test_job_with_one_eligible_partition_of_two_runs(make_task):
    assert make_task("echo 1", timeout=600, backend_options={"slurm": {"partition": "short,main"}})() == "1"


def test_controller_restart_loses_no_job(latch, cluster, wait_for_log):
    first_future = latch.start_call(timeout=3600)
    with cluster.stop_temporarily("slurmctld"):
        second_future = latch.make_task().submit()
        wait_for_log("controller is not responding")
    latch.release()
    assert first_future.result() == second_future.result() == "started\ndone"
    assert latch.count_starts() == 2


@pytest.mark.parametrize(
    ("error_message", "reaches_controller"),
    [
        ("Socket timed out on send/recv operation", False),
        ("Slurm job queue full, sleeping and retrying\nSocket timed out on send/recv operation", True),
        ("Rate limit exceeded, please retry later", False),
    ],
    ids=["request lost", "response lost", "rate limit"],
)
def test_transient_sbatch_failure_runs_job_once(
    latch, stub_command, cluster, tmp_path, error_message, reaches_controller
):
    first_attempt = '$real "$@" >/dev/null' if reaches_controller else ":"
    script = f'mkdir {tmp_path}/attempted || exec $real "$@"\n{first_attempt}\necho "{error_message}" >&2; exit 1'
    stub_command("sbatch", script)
    latch.release()
    initial_sbatch_count = cluster.count_invocations("sbatch")
    assert latch.make_task()() == "started\ndone"
    assert (latch.count_starts(), cluster.count_invocations("sbatch") - initial_sbatch_count) == (1, 1)


def test_job_that_appears_after_sbatch_timeout_runs_instead_of_its_duplicate(latch, stub_command, cluster, tmp_path):
    """The first request reaches the controller only after the second has been sent, whose job is held."""
    first_request = f'printf "%s\\n" "$@" >{tmp_path}/flags; cat >{tmp_path}/script'
    script = f"""if mkdir {tmp_path}/attempted; then {first_request}; echo Socket timed out >&2; exit 1; fi
        $real --hold "$@" && $real $(cat {tmp_path}/flags) <{tmp_path}/script >{tmp_path}/late-id"""
    stub_command("sbatch", script)
    future = latch.start_call()
    latch.release()
    assert (future.result(), latch.count_starts()) == ("started\ndone", 1)
    assert future.record.job_id == (tmp_path / "late-id").read_text().strip()
    assert cluster.list_job_ids("PENDING") == []


@pytest.mark.parametrize("has_accounting", [True, False])
def test_job_purged_by_controller_reports_outcome(make_task, latch, stub_command, cluster, tmp_path, has_accounting):
    # The controller purges a job some minutes after it ends, and by then the accounting database has it.
    stub_command("squeue", 'exec $real "$@" --states=PD,R,CG')
    stub_command("sacct", 'until $real "$@" | grep -E "COMPLETED|FAILED|CANCELLED"; do sleep 0.1; done')
    if not has_accounting:
        config_path = write_file(tmp_path / "slurm.conf", "ClusterName=none\nSlurmctldHost=localhost\n")
        stub_command("sacct", f'SLURM_CONF={config_path} exec /usr/bin/sacct "$@"')
    succeeding_future, failing_future = make_task("echo 1").submit(), make_task("exit 3").submit()
    cancelled_future = latch.start_call()
    assert (succeeding_future.result(), failing_future.exception().exit_code) == ("1", 3)
    cluster.run_client("scancel", *cluster.list_job_ids("RUNNING"))
    expected_message = "cancelled from outside" if has_accounting else "ended without an exit status"
    assert expected_message in str(cancelled_future.exception())


def test_delayed_output_is_awaited_until_timeout(make_task, cluster, home, wait_for_log, monkeypatch):
    task = make_task("cd /var/outputs; mkdir o; echo complete > o/a; echo complete > o/b", outputs={"o": list[File]})
    epilog = write_file(cluster.directory / "after-job", f"cd {home}/work/*/outputs/o && rm a && printf com > b")
    try:
        future = task.submit()
        wait_for_log("has not yet propagated")
        for output_directory in home.glob("work/*/outputs/o"):
            for name in "ab":
                (output_directory / name).write_text("complete\n")
        assert [Path(file).read_text() for file in future.result()] == ["complete\n"] * 2
        monkeypatch.setenv("DUNNAGE_SLURM_FILE_WAIT_SECONDS", "0.1")
        with pytest.raises(OutputError, match=r"outputs/o/[ab] on its node, but it is missing or incomplete"):
            task()
    finally:
        epilog.unlink()


def test_unshared_input_or_home_is_named_in_error(make_task, cluster, monkeypatch):
    monkeypatch.setenv("DUNNAGE_SLURM_FILE_WAIT_SECONDS", "0.1")
    file = write_file(cluster.directory / "unshared/reads", "text")
    with pytest.raises(StorageError, match=r"(?s)nodes share.*unshared/reads"):
        make_task("cat /var/inputs/f", {"f": File})(file)
    monkeypatch.setenv("DUNNAGE_HOME", str(cluster.directory / "unshared/home"))
    with pytest.raises(BackendUnavailable, match="DUNNAGE_HOME must be on a file system that the nodes share"):
        make_task("true")()


def test_job_script_and_environment_contain_no_secret_or_variable(latch, cluster, monkeypatch):
    monkeypatch.setenv("TOKEN", secret := os.urandom(8).hex())
    future = latch.start_call(secrets=[Secret("token")], env_vars={"A": f"{secret}-value"})
    [job_id] = cluster.list_job_ids("RUNNING")
    controller_data = [path.read_bytes() for path in cluster.directory.glob(f"state/hash.*/job.{job_id}/*")]
    latch.release()
    future.result()
    wait_until(lambda: "PATH=" in cluster.run_client("sacct", "--env-vars", "-j", job_id))
    accounting_data = [
        cluster.run_client("sacct", flag, "-j", job_id).encode() for flag in ("--batch-script", "--env-vars")
    ]
    for script_and_environment in (b"".join(controller_data), b"".join(accounting_data)):
        assert b"/run" in script_and_environment
        assert secret.encode() not in script_and_environment


@pytest.mark.parametrize("termination", ["kill", "kill_with_reaper"])
def test_uncached_jobs_are_cancelled_when_caller_is_killed(task_options, cluster, home, termination):
    program = f"""from dunnage import ContainerTask
task = ContainerTask("t", command=["sleep", "600"], **{task_options})
task.override(backend_options={{"slurm": {{"args": ["--hold"]}}}}).submit()
task()"""
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL) as caller:
        try:
            wait_until(lambda: cluster.list_job_ids("RUNNING") and cluster.list_job_ids("PENDING"))
            if termination == "kill_with_reaper":
                assert read_backend_reports("clean", "--backend", "slurm")["slurm"]["orphans"] == 0
                for pid in subprocess.check_output(["pgrep", "-P", str(caller.pid), "-f", "dunnage-reaper"]).split():
                    os.kill(int(pid), signal.SIGKILL)
        finally:
            caller.send_signal(signal.SIGKILL)
    if termination == "kill_with_reaper":
        assert read_backend_reports("clean", "--backend", "slurm")["slurm"]["orphans"] == 2
    wait_until(lambda: not cluster.list_job_ids() and not list(home.glob("work/*")))


def test_doctor_describes_both_backends(task_options):
    reports = read_backend_reports("doctor", "--backend", "slurm", "--backend", "apptainer")
    assert "the partitions main*, short, urgent, restricted; apptainer version" in reports["slurm"]["description"]
    assert reports["apptainer"]["description"].startswith("apptainer version")
