"""Cloud behaviour that the test cluster lacks: GPU labels, autoscalers, failed nodes and private registries."""

import hashlib
import json
from base64 import b64encode

import pytest

from dunnage import GPU, ContainerTask, PodTemplate, Resources
from dunnage_kubernetes.manifest import JobBuilder
from dunnage_kubernetes.pending import diagnose_pending_pod
from dunnage_kubernetes.pod import Pod
from dunnage_kubernetes.registry import fetch_image_config
from tests.support.web import Handler, serve_http


def build_pod(is_gke=False, template=None, **options):
    options = ContainerTask("t", "image", ["true"], **options).options
    builder = JobBuilder("t", "image", options, template or PodTemplate(), is_gke=is_gke)
    return builder.configure_task("helper").build_manifest(600)["spec"]["template"]


@pytest.mark.parametrize(
    ("labels", "expected_models"),
    [
        ({"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-40GB"}, ["A100"]),
        ({"nvidia.com/gpu.product": "NVIDIA-A100-80GB-PCIe"}, ["A100", "A100_80G"]),
        ({"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}, ["H100"]),
        ({"nvidia.com/gpu.product": "NVIDIA-L4"}, ["L4"]),
        ({"karpenter.k8s.aws/instance-gpu-name": "a100", "karpenter.k8s.aws/instance-gpu-memory": "40960"}, ["A100"]),
    ],
)
def test_gpu_affinity_matches_node_labels_of_model(labels, expected_models):
    def matches_node(model):
        affinity = build_pod(resources=Resources(gpu=f"{model}:1"))["spec"]["affinity"]["nodeAffinity"]
        terms = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
        return any(
            all(labels.get(expression["key"]) in expression["values"] for expression in term["matchExpressions"])
            for term in terms
        )

    assert list(filter(matches_node, ["L4", "A100", "A100_80G", "H100"])) == expected_models


def test_gpu_on_gke_uses_node_selector_without_affinity():
    spec = build_pod(is_gke=True, resources=Resources(gpu=GPU("A100_80G", partition="1g.10gb")))["spec"]
    assert "affinity" not in spec
    assert spec["nodeSelector"] == {
        "cloud.google.com/gke-accelerator": "nvidia-a100-80gb",
        "cloud.google.com/gke-gpu-partition-size": "1g.10gb",
    }
    assert spec["containers"][-1]["resources"]["limits"] == {"nvidia.com/gpu": "1"}


def test_gpu_scheduling_timeout_exceeds_autoscaler_delay():
    status = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "full"}]}
    cpu_pod, gpu_pod = (Pod({**build_pod(resources=Resources(gpu=count)), "status": status}) for count in (None, 1))
    cpu_timeout, gpu_timeout = (diagnose_pending_pod(pod, []).timeout_seconds for pod in (cpu_pod, gpu_pod))
    assert cpu_timeout < 30 + 10 < gpu_timeout


def test_sandboxed_pods_have_distinct_uids():
    first, second = (build_pod(sandbox=True, user="65534")["spec"]["containers"][-1] for _ in range(2))
    assert first["securityContext"]["runAsUser"] != second["securityContext"]["runAsUser"]


def test_pod_annotations_prevent_eviction_unless_interruptible():
    names = "karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/safe-to-evict"

    def get_annotations(**options):
        return list(map(build_pod(**options)["metadata"]["annotations"].get, names))

    assert get_annotations() == ["true", "false"]
    assert get_annotations(interruptible=True) == [None, None]
    assert get_annotations(template=PodTemplate(annotations={names[1]: "true"})) == ["true", "true"]


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ({"conditions": [("DisruptionTarget", "True", "PreemptionByScheduler")]}, (True, False)),
        ({"conditions": [("DisruptionTarget", "True", "TerminationByKubelet")], "reason": "Evicted"}, (True, False)),
        ({"conditions": [("DisruptionTarget", "True", "DeletionByTaintManager")]}, (True, True)),
        ({"conditions": [("DisruptionTarget", "True", "DeletionByPodGC")]}, (True, True)),
        ({"conditions": [("Ready", "False", ""), ("ContainersReady", "True", "")]}, (False, True)),
        ({"conditions": [("Ready", "False", ""), ("ContainersReady", "False", "")]}, (False, False)),
        ({"reason": "OutOfcpu"}, (True, False)),
        ({"reason": "Evicted"}, (False, False)),
    ],
)
def test_pod_status_identifies_interruption_and_lost_node(status, expected):
    conditions = [dict(zip(("type", "status", "reason"), row, strict=True)) for row in status.get("conditions", ())]
    pod = Pod({"spec": {}, "status": status | {"conditions": conditions}})
    assert (pod.is_interrupted, pod.has_lost_node) == expected


class Registry(Handler):
    """Serves `documents` by tag or digest, with the Basic or Bearer authentication that `scheme` selects."""

    def do_GET(self):
        basic_auth, scheme = f"Basic {b64encode(b'me:password').decode()}", self.server.scheme
        if self.path.startswith("/token"):
            return (
                self.send_reply(200, b'{"token": "t"}')
                if self.headers["Authorization"] == basic_auth
                else self.send_reply(401)
            )
        if self.headers["Authorization"] != {"Basic": basic_auth, "Bearer": "Bearer t"}[scheme]:
            return self.send_reply(401, headers={"WWW-Authenticate": f'{scheme} realm="{self.server.url}/token"'})
        document = self.server.documents.get(self.path.rpartition("/")[2])
        return self.send_reply(200 if document else 404, document or b"")


@pytest.mark.parametrize("scheme", ["Basic", "Bearer"])
def test_fetch_image_config_reads_private_multi_platform_image(scheme, tmp_path, monkeypatch):
    def add_document(document):
        content = json.dumps(document).encode()
        server.documents[digest := f"sha256:{hashlib.sha256(content).hexdigest()}"] = content
        return digest

    def add_platform(architecture, program):
        manifest = add_document(
            {"config": {"digest": add_document({"config": {"Entrypoint": [program], "Cmd": None}})}}
        )
        return {"digest": manifest, "platform": {"os": "linux", "architecture": architecture}}

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve_http(Registry) as server:
        server.scheme, server.documents = scheme, {}
        uniform_digest = add_document(
            {"manifests": [add_platform("amd64", "a"), add_platform("arm64", "a"), add_platform("s390x", "other")]}
        )
        mixed_digest = add_document({"manifests": [add_platform("amd64", "a"), add_platform("arm64", "b")]})
        server.documents["1"] = server.documents[uniform_digest]
        host = server.url.removeprefix("http://")
        assert fetch_image_config(f"{host}/team/tool:1", None) is None

        (tmp_path / "config.json").write_text(
            json.dumps({"auths": {host: {"auth": b64encode(b"me:password").decode()}}})
        )
        config = fetch_image_config(f"{host}/team/tool:1", None)
        assert (config.entrypoint, config.command, config.digests[0]) == (("a",), (), uniform_digest)
        assert fetch_image_config(f"{host}/team/tool@{mixed_digest}", None) is None
        assert fetch_image_config(f"{host}/team/tool@{mixed_digest}", "linux/arm64").entrypoint == ("b",)
        server.documents[mixed_digest] = server.documents[uniform_digest]
        assert fetch_image_config(f"{host}/team/tool@{mixed_digest}", None) is None
