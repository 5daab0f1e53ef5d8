"""Credentials, RBAC permissions and API server failures."""

import json
import os
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from kubernetes.config import incluster_config

from dunnage import File, Stderr, Stdout, runtime
from dunnage.errors import BackendUnavailable
from dunnage_kubernetes.api import ApiClient
from dunnage_kubernetes.settings import Settings
from tests.kubernetes import REPOSITORY_ROOT, WAIT_FOR_RESUME
from tests.kubernetes.admin import API_ADDRESS
from tests.support import wait_until

COUNT_SCRIPT = "echo up >&2; for n in $(seq 60); do echo $n; sleep 0.1; done"
EXPECTED_COUNT_OUTPUT = "\n".join(map(str, range(1, 61)))


@pytest.fixture
def minimal_rules():
    """Return the RBAC rules of the Role in the manual."""
    page = (REPOSITORY_ROOT / "docs/how-to/kubernetes.md").read_text()
    block = re.search(r"```yaml\n(.*?kind: Role\n.*?)```", page, re.DOTALL)
    return yaml.safe_load(block[1])["rules"]


def test_documented_role_suffices_for_call_longer_than_lease(
    make_task, namespace, use_kubeconfig, minimal_rules, monkeypatch
):
    use_kubeconfig(namespace.make_kubeconfig(token=namespace.create_service_account("caller", minimal_rules)))
    monkeypatch.setenv("DUNNAGE_KUBERNETES_LEASE_SECONDS", "10")
    assert make_task("sleep 14; echo 1", outputs={"o": Stdout}, entrypoint=None)() == "1"
    task = make_task("true", service_account="absent")
    with pytest.raises(BackendUnavailable, match='serviceaccount "absent" not found'):
        task()
    assert runtime.connect("kubernetes", task.engine.plugins).backend.remove_orphans(bool) == 0


@pytest.mark.parametrize(
    ("resource", "verb"), [("jobs", "create"), ("jobs", "patch"), ("pods", "watch"), ("pods/exec", "get")]
)
def test_missing_rbac_permission_is_named_in_error(
    make_task, namespace, use_kubeconfig, minimal_rules, monkeypatch, resource, verb
):
    next(rule for rule in minimal_rules if rule["resources"] == [resource])["verbs"].remove(verb)
    use_kubeconfig(namespace.make_kubeconfig(token=namespace.create_service_account("caller", minimal_rules)))
    monkeypatch.setenv("DUNNAGE_KUBERNETES_LEASE_SECONDS", "10")
    with pytest.raises(BackendUnavailable, match=f'cannot {verb} resource "{resource}"'):
        make_task("sleep 3600")()


@pytest.fixture
def impersonate(node, namespace, use_kubeconfig):
    """Return a function that adds impersonation fields to the administrator's credentials."""

    def impersonate(fields):
        credentials = {"client-certificate": f"{node.state_dir}/cert.pem", "client-key": f"{node.state_dir}/key.pem"}
        use_kubeconfig(namespace.make_kubeconfig(**credentials, **fields))

    return impersonate


@pytest.mark.parametrize(
    ("resource", "verb"), [(None, None), ("jobs", "create"), ("pods", "watch"), ("pods/exec", "get")]
)
def test_call_has_only_permissions_of_impersonated_groups(
    make_task, namespace, impersonate, minimal_rules, resource, verb
):
    groups = [f"équipe, {index}" for index in range(len(minimal_rules))]  # Each rule is bound to a separate group.
    for index, (group, rule) in enumerate(zip(groups, minimal_rules, strict=True)):
        if rule["resources"] == [resource]:
            rule["verbs"].remove(verb)
        namespace.create_object("roles", name := f"role-{index}", rules=[rule] if rule["verbs"] else [])
        subjects = [{"kind": "Group", "name": group}]
        namespace.create_object("rolebindings", name, subjects=subjects, roleRef={"kind": "Role", "name": name})
    impersonate({"as": "restricted", "as-groups": groups})
    task = make_task("echo 1", outputs={"o": Stdout})
    if resource:
        with pytest.raises(BackendUnavailable, match=f'User "restricted" cannot {verb} resource "{resource}"'):
            task()
    else:
        assert task() == "1"


def test_server_sees_same_impersonated_identity_as_for_kubectl(impersonate, tmp_path):
    extra = {"example.org/scopes": ["read", "a, b"], "100%": ["é"]}
    impersonate({"as": "Zoë 李", "as-uid": "42", "as-groups": ["one", "two"], "as-user-extra": extra})
    kubectl = ["kubectl", f"--cache-dir={tmp_path}/cache", "auth", "whoami", "--output=json"]
    expected = json.loads(subprocess.check_output(kubectl))["status"]["userInfo"]
    with closing(ApiClient(Settings.load())) as api:
        review = api.send_request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {"metadata": {}})
    assert review["status"]["userInfo"] == expected
    assert (expected["username"], expected["uid"], expected["extra"]) == ("Zoë 李", "42", extra)


def test_backend_without_kubeconfig_uses_in_cluster_credentials(
    make_task, node, namespace, minimal_rules, tmp_path, monkeypatch
):
    (tmp_path / "token").write_text(namespace.create_service_account("caller", minimal_rules))
    (tmp_path / "namespace").write_text(namespace.name)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", tmp_path / "token")
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(node.state_dir / "cert.pem"))
    monkeypatch.setattr("dunnage_kubernetes.kubeconfig._POD_NAMESPACE_FILE", tmp_path / "namespace")
    monkeypatch.delenv("DUNNAGE_KUBERNETES_NAMESPACE")
    monkeypatch.setenv("KUBECONFIG", "/absent")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "10.96.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    assert make_task("echo 1", outputs={"o": Stdout})() == "1"


@pytest.mark.parametrize(
    ("variable", "value", "expected_message"),
    [
        ("KUBECONFIG", "/absent", "no kubeconfig at /absent"),
        ("DUNNAGE_KUBERNETES_CONTEXT", "absent", "name absent"),
        ("DUNNAGE_KUBERNETES_NAMESPACE", "absent", 'namespaces "absent" not found'),
        ("DUNNAGE_KUBERNETES_LEASE_SECONDS", "soon", "must be an integer >= 5"),
    ],
)
def test_invalid_setting_raises_backend_unavailable(make_task, monkeypatch, variable, value, expected_message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(BackendUnavailable, match=expected_message):
        make_task("true")()


def test_invalid_token_raises_backend_unavailable(make_task, namespace, use_kubeconfig):
    use_kubeconfig(namespace.make_kubeconfig(token="wrong"))
    with pytest.raises(BackendUnavailable, match="401"):
        make_task("true")()


def test_dropped_connections_neither_lose_nor_duplicate_data(make_task, proxy, tmp_path):
    (tmp_path / "f").write_bytes(content := os.urandom(8_000_000))
    script = f"cp /var/inputs/f /var/outputs/f; {COUNT_SCRIPT}"
    task = make_task(script, {"f": File}, {"f": File, "out": Stdout, "err": Stderr})
    # Drop the connections during the upload and during the download. The loop drops them twice during the logs.
    proxy.drop_offsets = [4_000_000, 16_000_000]
    with ThreadPoolExecutor() as executor:
        future = executor.submit(task, tmp_path / "f")
        for follower_count in (1, 2):
            wait_until(
                lambda n=follower_count: future.done() or sum("follower" in line for line in proxy.requests) >= n, 120
            )
            initial_byte_count = proxy.byte_count
            wait_until(lambda threshold=initial_byte_count + 300: future.done() or proxy.byte_count > threshold, 120)
            proxy.drop_connections()
        file, out, err = future.result()
    assert (Path(file).read_bytes() == content, out, err) == (True, EXPECTED_COUNT_OUTPUT, "up")
    assert proxy.drop_offsets == []


def test_expired_watch_lists_pods_again(make_task, proxy):
    expired_status = {"kind": "Status", "code": 410, "reason": "Expired", "message": "too old resource version"}
    responses = iter([(200, {"type": "ERROR", "object": expired_status}), (410, expired_status)])
    proxy.intercept = lambda line: "watch=true" in line and next(responses, None)
    assert make_task("echo 1", outputs={"o": Stdout})() == "1"
    assert sum("/pods?" in line and "watch=true" not in line for line in proxy.requests) == 3


def test_every_request_type_backs_off_on_429(make_task, proxy):
    rejection_times, retry_delays = {}, []

    def reject_once(line):
        if line not in rejection_times:
            rejection_times[line] = time.monotonic()
            return 429, {"message": "too many requests"}
        retry_delays.append(time.monotonic() - rejection_times[line])
        return None

    proxy.intercept = reject_once
    assert make_task("echo 1 > /var/outputs/o", outputs={"o": int})() == 1
    assert {line.split()[0] for line in rejection_times} == {"GET", "POST", "DELETE"}
    assert min(retry_delays) >= 1  # the value of Retry-After


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [({}, "service unavailable"), ({"timeout": 3, "retries": 1}, "not retried.*not confirmed")],
)
def test_persistent_outage_raises_backend_unavailable(
    make_task, proxy, start_call, monkeypatch, options, expected_message
):
    monkeypatch.setenv("DUNNAGE_KUBERNETES_LEASE_SECONDS", "10")
    monkeypatch.setattr("dunnage_kubernetes.job._TERMINATION_TIMEOUT_SECONDS", 1)
    future, _ = start_call(make_task("echo up; sleep 3600", **options))
    proxy.intercept = lambda line: (503, {"message": "service unavailable"})
    proxy.drop_connections()
    with pytest.raises(BackendUnavailable, match=expected_message):
        future.result()
    proxy.intercept = lambda line: None
    runtime.shutdown()


def test_map_items_share_one_watch(make_task, proxy):
    task = make_task("cp /var/inputs/n /var/outputs/o", {"n": int}, {"o": int})
    assert list(task.map([{"n": n} for n in range(3)])) == list(range(3))
    assert sum("/exec" in line for line in proxy.requests) == 4 * 3
    assert sum("/pods?" in line and "watch=true" not in line for line in proxy.requests) == 1


def test_calls_succeed_across_api_server_restart(make_task, node, start_call, resume_pod, monkeypatch):
    def is_api_server_down():
        with socket.socket() as client:
            return client.connect_ex(API_ADDRESS)

    monkeypatch.setenv("DUNNAGE_KUBERNETES_LEASE_SECONDS", "180")
    future, pod = start_call(make_task(f"{COUNT_SCRIPT}; {WAIT_FOR_RESUME}", outputs={"o": Stdout}))
    with ThreadPoolExecutor() as executor:
        restart = executor.submit(node.run_action, "restart-api")
        wait_until(lambda: restart.done() or is_api_server_down())
        assert make_task("echo started during restart", outputs={"o": Stdout})() == "started during restart"
        restart.result()
    resume_pod(pod)
    assert future.result() == EXPECTED_COUNT_OUTPUT
