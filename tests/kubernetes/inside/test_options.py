import json
from base64 import b64encode

import pytest

from dunnage import PodTemplate, Resources, Secret, Stdout
from dunnage.errors import BackendUnavailable, ContainerFailed, DefinitionError, OutputError
from tests.kubernetes import BUSYBOX_IMAGE, CURL_IMAGE, WAIT_FOR_RESUME, resolve_cached_image
from tests.support import write_file

TOKEN = "s3cr3t-$(HOME)-value"
VOLUME_NAMES = ("data", "scratch", "excluded")


def make_pod_spec(**fields):
    return {"containers": [{"name": "primary", **fields}]}


def test_pod_manifest_contains_options_but_no_input_values(make_task, namespace, start_call, resume_pod):
    namespace.create_object("serviceaccounts", "worker")
    spec = make_pod_spec(env=[{"name": "A", "value": "overridden"}, {"name": "B", "value": "$(A)!"}]) | {
        "hostname": "custom"
    }
    task = make_task(
        WAIT_FOR_RESUME + '; echo {{.inputs.v}} $A $B $(hostname) $(df -k /dev/shm | grep -c " 8192 ") '
        "$(ls /var/run/secrets/kubernetes.io/serviceaccount/token | wc -l)",
        {"v": str},
        {"o": Stdout},
        name="Ünï cöde_/.." + "x" * 300,
        resources=Resources(cpu=("50m", 1), memory="64Mi", disk="1Gi", shm="8Mi"),
        env_vars={"A": "a"},
        service_account="worker",
        interruptible=True,
        pod_template=PodTemplate(spec, labels={"team": "x"}, annotations={"note": "y"}),
    )
    future, pod = start_call(task, "private-value")
    assert "private-value" not in json.dumps([pod, namespace.list_objects("jobs")])
    resume_pod(pod)
    assert future.result() == "private-value a a! custom 1 1"
    assert pod["spec"]["serviceAccountName"] == "worker"
    assert (pod["metadata"]["labels"]["team"], pod["metadata"]["annotations"]["note"]) == ("x", "y")
    assert {"key": "cloud.google.com/gke-spot", "operator": "Exists"} in pod["spec"]["tolerations"]
    sizes = {"memory": "64Mi", "ephemeral-storage": "1Gi"}
    assert pod["spec"]["containers"][1]["resources"] == {
        "requests": {"cpu": "50m", **sizes},
        "limits": {"cpu": "1", **sizes},
    }


def test_gpu_request_is_scheduled_only_on_matching_model(make_task, namespace, start_call, resume_pod, monkeypatch):
    """The node has no GPU, but advertises some as a device plugin would."""
    namespace.send_request(
        "PATCH", "/api/v1/nodes/node", {"metadata": {"labels": {"nvidia.com/gpu.product": "Tesla-T4"}}}
    )
    gpu_quantities = {"nvidia.com/gpu": "2"}
    namespace.send_request(
        "PATCH", "/api/v1/nodes/node/status", {"status": {"capacity": gpu_quantities, "allocatable": gpu_quantities}}
    )
    monkeypatch.setattr("dunnage_kubernetes.pending._GPU_SCHEDULING_TIMEOUT_SECONDS", 3)
    with pytest.raises(BackendUnavailable, match=r"cannot be scheduled.*affinity"):
        make_task("true", resources=Resources(gpu="H100:1"))()
    future, pod = start_call(make_task(WAIT_FOR_RESUME, resources=Resources(gpu="T4:2")))
    resume_pod(pod)
    future.result()
    assert pod["spec"]["containers"][1]["resources"]["limits"] == gpu_quantities


def test_pod_template_name_is_fetched_from_namespace(make_task, namespace):
    spec = {"containers": [{"name": "any", "image": "unused", "env": [{"name": "A", "value": "stored"}]}]}
    namespace.create_object("podtemplates", "stored-template", template={"spec": spec})
    assert make_task("echo $A", outputs={"o": Stdout}, pod_template="stored-template")() == "stored"


def test_task_with_security_contexts_passes_restricted_standard(make_task, namespace):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    namespace.send_request("PATCH", f"/api/v1/namespaces/{namespace.name}", {"metadata": {"labels": labels}})
    task = make_task("umask 77; id -u > /var/outputs/o", outputs={"o": int}, entrypoint=None)
    with pytest.raises(BackendUnavailable, match="violates PodSecurity"):
        task()
    context = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": True}
    pod_fields = {"securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}}
    template = PodTemplate(make_pod_spec(securityContext=context) | pod_fields)
    assert task.override(user=1000, pod_template=template)() == 1000


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"reuse": True}, "reuse"),
        ({"mounts": {"/tmp": "/data"}}, "mounts"),
        ({"network": "host"}, "option network"),
        ({"user": "nobody"}, "option user"),
        ({"platform": "windows/amd64"}, "option platform"),
        ({"pod_template": "absent"}, "pod_template 'absent'.*not found"),
        ({"pod_template": PodTemplate(make_pod_spec() | {"hostPID": True})}, "hostPID"),
        ({"pod_template": PodTemplate(make_pod_spec(command=["x"], image=BUSYBOX_IMAGE + "2"))}, "command.*image"),
        ({"pod_template": PodTemplate(make_pod_spec() | {"nodeSelecter": {}})}, "unknown field.*nodeSelecter"),
        ({"secrets": Secret("key", "absent")}, '"absent" not found'),
    ],
)
def test_unsupported_option_is_named_in_definition_error(make_task, options, expected_message):
    with pytest.raises(DefinitionError, match=expected_message):
        make_task("true", **options)()


@pytest.mark.parametrize("helper_image", [BUSYBOX_IMAGE, CURL_IMAGE])
def test_variable_that_helper_shell_drops_is_rejected(make_task, node, monkeypatch, helper_image):
    monkeypatch.setenv("DUNNAGE_KUBERNETES_HELPER_IMAGE", helper_image)
    image = node.add_image(f"localhost/dotted-{len(helper_image)}:1", Env=["PATH=/bin", "of.image=x", "FINE=a\nb.c=d"])
    with pytest.raises(DefinitionError, match=r"would drop of\.image, discovery\.type from"):
        make_task("true", image=image, env_vars={"discovery.type": "x"})()


def test_secrets_reach_command_but_are_redacted_elsewhere(make_task, namespace, start_call, resume_pod, capfd):
    namespace.create_object("secrets", "dunnage", stringData={"token": TOKEN})
    namespace.create_object("secrets", "db", data={"blob": b64encode(b"\0\xff binary").decode()})
    secrets = ["token", Secret("blob", "db", mount="/etc/flyte/secrets")]
    script = f'{WAIT_FOR_RESUME}; echo "$TOKEN" | tee /var/outputs/a; cp /etc/flyte/secrets/db/blob /var/outputs/b'
    task = make_task(script, outputs={"a": str, "b": bytes}, secrets=secrets)
    future, pod = start_call(task)
    assert "s3cr3t" not in json.dumps([pod, namespace.list_objects("jobs")])
    resume_pod(pod)
    assert future.result() == (TOKEN, b"\0\xff binary")
    assert "] ***\n" in capfd.readouterr().err

    with pytest.raises(ContainerFailed) as failure:
        make_task('echo "$TOKEN" | tee /var/outputs/_ERROR', secrets="token")()
    with pytest.raises(OutputError) as output_error:
        make_task('echo "$TOKEN" > /var/outputs/o', outputs={"o": int}, secrets="token")()
    assert "s3cr3t" not in f"{failure.value} {failure.value.logs} {output_error.value} {capfd.readouterr()}"


def test_template_secrets_are_redacted_and_in_cache_key(make_task, registry_image, namespace, capfd):
    spec = make_pod_spec(
        env=[{"name": "A", "valueFrom": {"secretKeyRef": {"name": "a", "key": "KEY"}}}],
        envFrom=[{"secretRef": {"name": "b"}}],
        volumeMounts=[{"name": "c", "mountPath": "/c"}],
    ) | {"volumes": [{"name": "c", "secret": {"secretName": "c"}}]}
    for name in "abc":
        namespace.create_object("secrets", name, stringData={".key" if name == "c" else "KEY": f"s3cr3t-{name}"})
    script = "echo $A $KEY $(cat /c/.key) | tee /var/outputs/o"
    options = {"image": registry_image, "pull": "always", "cache": "auto"}
    task = make_task(script, outputs={"o": str}, pod_template=PodTemplate(spec), **options)
    assert task() == "s3cr3t-a s3cr3t-b s3cr3t-c"
    assert "*** *** ***" in capfd.readouterr().err
    namespace.delete_object("secrets", "b")
    namespace.create_object("secrets", "b", stringData={"KEY": "changed"})
    assert task() == "s3cr3t-a changed s3cr3t-c"


def test_changed_secret_invalidates_cache(make_task, registry_image, namespace):
    options = {"image": registry_image, "pull": "always", "cache": "auto"}
    task = make_task("echo $TOKEN", outputs={"o": Stdout}, secrets="token", **options)
    for value in ("first", "second"):
        namespace.create_object("secrets", "dunnage", stringData={"token": value})
        assert task() == value
        namespace.delete_object("secrets", "dunnage")


def test_config_maps_and_volumes_are_in_cache_key(registry_image, namespace, tmp_path):
    spec = make_pod_spec(
        envFrom=[{"configMapRef": {"name": "settings"}}],
        volumeMounts=[{"name": name, "mountPath": f"/{name}", "readOnly": name != "scratch"} for name in VOLUME_NAMES],
    ) | {"volumes": [{"name": name, "hostPath": {"path": str(tmp_path / name)}} for name in VOLUME_NAMES]}
    template = PodTemplate(spec, annotations={"dunnage.volumes-not-in-cache-key": "excluded"})

    def resolve_identity():
        return resolve_cached_image(registry_image, pull="always", entrypoint=[], pod_template=template).identity

    namespace.create_object("configmaps", "settings", data={"A": "1"})
    for name in VOLUME_NAMES:
        write_file(tmp_path / name / "file", "old")
    first_identity = resolve_identity()
    write_file(tmp_path / "excluded/file", "changed")
    assert resolve_identity() == first_identity
    write_file(tmp_path / "data/file", "changed")
    second_identity = resolve_identity()
    write_file(tmp_path / "scratch/file", "changed")
    third_identity = resolve_identity()
    namespace.send_request("PATCH", f"{namespace.build_path('configmaps')}/settings", {"data": {"A": "2"}})
    assert len({first_identity, second_identity, third_identity, resolve_identity()}) == 4
