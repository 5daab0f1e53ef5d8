"""Scheduling failures, quotas, OOM kills, evictions and deletions."""

import signal
import subprocess
import sys

import pytest

from dunnage import PodTemplate, Resources, RetryStrategy, Stdout, Timeout
from dunnage.errors import BackendUnavailable, ContainerFailed, JobInterrupted, OutputError, TaskTimeout
from tests.kubernetes import BUSYBOX_IMAGE
from tests.kubernetes.driver import make_shared_template
from tests.support import USE_CPU_SCRIPT, wait_until

SLEEP_FOREVER = "trap '' TERM; echo up; sleep 3600"
EXIT_ON_SIGTERM = "trap 'exit 0' TERM; echo up; sleep 3600 & wait"


def set_quota(namespace, **hard):
    namespace.create_object("resourcequotas", "quota", spec={"hard": hard})
    wait_until(lambda: namespace.list_objects("resourcequotas")[0]["status"].get("used"))


def test_unschedulable_pod_fails_with_scheduler_message(make_task, monkeypatch):
    monkeypatch.setattr("dunnage_kubernetes.pending._SCHEDULING_TIMEOUT_SECONDS", 0)
    task = make_task("true", resources=Resources(cpu=1000))
    with pytest.raises(BackendUnavailable, match=r"cannot be scheduled.*Insufficient cpu"):
        task()
    with pytest.raises(TaskTimeout, match=r"max_queued_time.*Insufficient cpu"):
        task.override(timeout=Timeout(max_queued_time=10))()


@pytest.mark.parametrize("quota_resource", ["pods", "count/jobs.batch"])
def test_exhausted_quota_raises_backend_unavailable(make_task, namespace, quota_resource):
    set_quota(namespace, **{quota_resource: "0"})
    with pytest.raises(BackendUnavailable, match=f"exceeded quota.*{quota_resource}"):
        make_task("true")()


def test_map_under_pod_quota_waits_for_capacity(make_task, namespace):
    set_quota(namespace, **{"pods": "1", "limits.memory": "10Gi"})
    task = make_task("sleep {{.inputs.n}}; echo ok", {"n": int}, {"o": Stdout}, resources=Resources(memory="64Mi"))
    assert list(task.map([{"n": 9}] * 2)) == ["ok"] * 2


def test_map_under_job_quota_waits_for_its_own_jobs(make_task, namespace):
    set_quota(namespace, **{"count/jobs.batch": "1"})
    task = make_task("cp /var/inputs/n /var/outputs/o", {"n": int}, {"o": int})
    assert list(task.map([{"n": 1}, {"n": 2}], concurrency=2)) == [1, 2]


def test_oom_killed_command_fails_with_its_logs(make_task):
    with pytest.raises(ContainerFailed, match="ran out of memory") as exc_info:
        make_task("echo filling; exec tail /dev/zero", resources=Resources(memory="32Mi"))()
    assert exc_info.value.oom_killed
    assert "filling" in exc_info.value.logs


def test_command_with_oom_killed_child_fails(make_task):
    with pytest.raises(ContainerFailed) as exc_info:
        make_task("tail /dev/zero | wc -c", resources=Resources(memory="32Mi"))()
    assert exc_info.value.oom_killed


def test_cpu_seconds_is_recorded(make_task):
    assert 0.29 < make_task(USE_CPU_SCRIPT).run({}).record.cpu_seconds < 3


def test_peak_memory_excludes_page_cache(make_task):
    script = "head -c 40000000 /dev/zero | tail -n1 | (sleep 1; wc -c); head -c 200000000 /dev/zero > /tmp/cached"
    assert 40e6 < make_task(script).run({}).record.peak_memory < 120e6


def test_timed_out_command_retains_partial_outputs(make_task):
    with pytest.raises(TaskTimeout) as exc_info:
        make_task(f"printf half > /var/outputs/partial; {SLEEP_FOREVER}", timeout=3)()
    assert (exc_info.value.record.leftovers / "partial").read_text() == "half"


def test_interrupted_call_waits_for_capacity_and_uses_its_own_budget(make_task, namespace, capfd, monkeypatch):
    """A pod with higher priority takes the only unit of a resource from the first attempt. The second is evicted."""

    def wait_for_log(text):
        wait_until(lambda: text in capfd.readouterr().err or (future.done() and future.result()), 120)

    limits = {f"example.org/{namespace.name}": "1"}
    status = {"capacity": limits, "allocatable": limits}
    namespace.send_request("PATCH", "/api/v1/nodes/node/status", {"status": status})
    container = {"name": "primary", "resources": {"limits": limits}}
    template = PodTemplate({"containers": [container]})
    future = make_task(EXIT_ON_SIGTERM, pod_template=template, retries=RetryStrategy(0, max_interruptions=1)).submit()
    wait_for_log("] up\n")
    monkeypatch.setattr("dunnage_kubernetes.pending._SCHEDULING_TIMEOUT_SECONDS", 0)
    spec = {"containers": [container | {"image": BUSYBOX_IMAGE}], "priorityClassName": "system-cluster-critical"}
    namespace.create_object("pods", "urgent", spec=spec | {"terminationGracePeriodSeconds": 1})
    wait_for_log("is waiting: its pod cannot be scheduled")
    namespace.delete_object("pods", "urgent")
    wait_for_log("] up\n")
    job_name, pods = future.record.job_id, namespace.list_objects("pods")
    (name,) = (pod["metadata"]["name"] for pod in pods if pod["metadata"].get("labels", {}).get("job-name") == job_name)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    namespace.send_request("POST", f"{namespace.build_path('pods')}/{name}/eviction", eviction)
    with pytest.raises(JobInterrupted, match=r"was evicted \(EvictionByEvictionAPI\)"):
        future.result()
    assert (future.record.attempts, future.record.job_id, future.record.node) == (2, job_name, "node")


def test_eviction_for_exceeding_disk_is_not_an_interruption(make_task):
    with pytest.raises(ContainerFailed, match=r"was evicted.*ephemeral") as exc_info:
        make_task(f"head -c 9000000 /dev/zero > /tmp/large; {SLEEP_FOREVER}", resources=Resources(disk="4Mi"))()
    assert (type(exc_info.value), exc_info.value.record.attempts) == (ContainerFailed, 1)


def test_full_volume_of_template_fails_call(make_task):
    spec = {
        "containers": [{"name": "primary", "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}],
        "volumes": [{"name": "scratch", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}],
    }
    with pytest.raises(OutputError, match="a volume was full"):
        make_task("head -c 2000000 /dev/zero > /scratch/file || true", pod_template=PodTemplate(spec))()


def test_deleted_job_raises_container_failed(make_task, namespace, start_call):
    future, pod = start_call(make_task(EXIT_ON_SIGTERM))
    namespace.delete_object("jobs", pod["metadata"]["ownerReferences"][0]["name"])
    with pytest.raises(ContainerFailed, match="was deleted"):
        future.result()


@pytest.mark.parametrize("termination_cause", ["deleted", "forced", "timed out"])
def test_retry_starts_after_previous_attempt_terminates(make_task, namespace, start_call, tmp_path, termination_cause):
    """The first attempt appends to a file until it is killed. The second prints how much the file still grows."""
    script = """cd /shared; trap '' TERM
        if [ -e heartbeats ]; then
          initial_size=$(wc -c < heartbeats); sleep 1; echo $(( $(wc -c < heartbeats) - initial_size )); exit
        fi
        echo up >&2; while :; do echo >> heartbeats; sleep 0.05; done"""
    timeout = 8 if termination_cause == "timed out" else None
    future, pod = start_call(
        make_task(
            script, outputs={"o": Stdout}, pod_template=make_shared_template(tmp_path), retries=1, timeout=timeout
        )
    )
    if not timeout:
        grace_period = 0 if termination_cause == "forced" else None
        namespace.delete_object("pods", pod["metadata"]["name"], gracePeriodSeconds=grace_period)
    assert future.result() == "0"


@pytest.mark.parametrize("is_machine_lost", [False, True])
def test_pod_of_dead_caller_is_deleted(namespace, monkeypatch, is_machine_lost, home):
    """SIGSTOP simulates the loss of the caller's machine, because the reaper process never runs."""
    monkeypatch.setenv("DUNNAGE_KUBERNETES_LEASE_SECONDS", "15" if is_machine_lost else "600")
    command = ["sh", "-c", SLEEP_FOREVER]
    task = f"dunnage.ContainerTask('t', {BUSYBOX_IMAGE!r}, {command!r}, backend='kubernetes', entrypoint=[])"
    with subprocess.Popen([sys.executable, "-c", f"import dunnage; {task}()"], stderr=subprocess.PIPE) as caller:
        try:
            assert any(line.endswith(b"] up\n") for line in caller.stderr)
            assert namespace.list_objects("jobs")[0]["spec"]["ttlSecondsAfterFinished"] == 60
            caller.send_signal(signal.SIGSTOP if is_machine_lost else signal.SIGKILL)
            wait_until(lambda: not namespace.list_objects("pods"), 60)
            if is_machine_lost:
                caller.send_signal(signal.SIGCONT)
                assert b"LEASE_SECONDS" in caller.stderr.read()
        finally:
            caller.kill()
    wait_until(lambda: not list(home.glob("work/*")))
