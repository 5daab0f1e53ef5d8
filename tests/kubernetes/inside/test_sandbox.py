"""Sandbox behaviour that is specific to Kubernetes, and so not covered by BackendSuite."""

import os

import pytest

from dunnage import File, PodTemplate, Sandbox, Stdout
from dunnage.errors import DefinitionError, OutputError
from tests.kubernetes import BUSYBOX_IMAGE, CURL_IMAGE


@pytest.mark.parametrize("helper_image", [BUSYBOX_IMAGE, CURL_IMAGE])
def test_sandbox_without_network_relays_remote_files(make_task, namespace, monkeypatch, helper_image, caplog):
    monkeypatch.setenv("DUNNAGE_KUBERNETES_HELPER_IMAGE", helper_image)
    store = f"s3://bucket/{namespace.name}"
    script = """umask 77; cp /var/inputs/f /var/outputs/f; nc -w 2 10.244.0.1 9000 </dev/null 2>&1
        awk '/processes/ { print $4 }' /proc/self/limits; (: > /.dunnage/root-only/termination-log) 2>&1; id -u"""
    task = make_task(script, {"f": File}, {"f": File, "o": Stdout}, sandbox=Sandbox(pids=20), output_dir=store)
    file, stdout = task(File.from_local_sync(File.from_bytes(b"1"), f"{store}/in"))
    network_error, process_limit, log_error, uid = stdout.splitlines()
    assert (file.read_bytes(), process_limit) == (b"1", "23")
    assert int(uid) >= 2**30
    assert "unreachable" in network_error and "denied" in log_error
    assert "files are relayed" not in caplog.text


def test_command_cannot_evade_max_output(make_task):
    script = "kill -9 -1; cd /var/outputs; mkdir d; exec 3> d/f; chmod 0 d; head -c 2000000 /dev/zero >&3; sleep 3600"
    with pytest.raises(OutputError, match="max_output") as exc_info:
        make_task(script, sandbox=Sandbox(max_output="1Mi"))()
    assert not exc_info.value.record.leftovers


def test_sandbox_in_baseline_namespace_raises_definition_error(make_task, namespace):
    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    namespace.send_request("PATCH", f"/api/v1/namespaces/{namespace.name}", {"metadata": {"labels": labels}})
    with pytest.raises(DefinitionError, match=r"cannot disable the pod's network for sandbox.*NET_ADMIN"):
        make_task("true", sandbox=True)()


def test_missing_restrictions_are_named_in_definition_error(make_task, node, monkeypatch):
    image = node.add_image(f"localhost/volume-{os.urandom(4).hex()}:1", Volumes={"/data": {}})
    monkeypatch.setattr("dunnage_kubernetes.sandbox._DELETE_INTERFACES", "true")
    with pytest.raises(DefinitionError, match=r"lacks network isolation and a read-only root \(the mount at /data is"):
        make_task("true", image=image, sandbox=True)()


def test_sandbox_with_host_network_is_rejected(make_task):
    template = PodTemplate({"containers": [{"name": "primary"}], "hostNetwork": True})
    with pytest.raises(DefinitionError, match="hostNetwork"):
        make_task("true", sandbox=True, pod_template=template)()
