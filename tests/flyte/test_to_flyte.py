import warnings

import pytest
from flyteidl2.core import interface_pb2, tasks_pb2
from flyteidl2.task import common_pb2
from google.protobuf.json_format import MessageToDict
lazy from kubernetes.client import V1Container, V1PodSpec

from dunnage import GPU, Cache, ContainerTask, PodTemplate, Resources, __version__, container_task
from dunnage.errors import DefinitionError
from dunnage_flyteidl import container_args, data_loading_config, get_proto_task, get_task_spec
from tests.flyte import decode_message, load_recording
from tests.flyte.tasks import CONTEXT, SIGNATURES, TASK_ARGUMENTS, make_task_arguments

RECORDING = load_recording("sdk_tasks.json")
pytestmark = pytest.mark.filterwarnings("ignore::dunnage_flyteidl.ClusterWarning")


def make_template(**options):
    return get_proto_task(ContainerTask(**make_task_arguments("t", **options)), CONTEXT)


@pytest.mark.parametrize("name", RECORDING["tasks"])
def test_task_template_matches_sdk_recording(name):
    task = ContainerTask(**TASK_ARGUMENTS[name])
    expected = decode_message(tasks_pb2.TaskTemplate, RECORDING["tasks"][name])
    expected.metadata.runtime.version = __version__
    if expected.HasField("k8s_pod"):
        assert expected.k8s_pod.data_config == data_loading_config(task)
        assert expected.k8s_pod.data_config.enabled
    assert get_proto_task(task, CONTEXT) == expected


@pytest.mark.parametrize("name", RECORDING["signatures"])
def test_signature_matches_sdk_recording(name):
    expected = RECORDING["signatures"][name]
    with warnings.catch_warnings(action="ignore"):  # One signature has an unannotated parameter.
        task = container_task(image="busybox", command=["true"])(SIGNATURES[name])
    bare_interface, documented_interface = (
        decode_message(interface_pb2.TypedInterface, expected[key]) for key in ("bare_interface", "interface")
    )
    spec = get_task_spec(task)
    assert get_proto_task(task).interface == bare_interface
    assert spec.task_template.interface == documented_interface
    assert list(spec.default_inputs) == [
        decode_message(common_pb2.NamedParameter, text) for text in expected["defaults"]
    ]
    assert spec.documentation.short_description == expected["short_description"]
    assert spec.documentation.long_description == expected["long_description"]


@pytest.mark.parametrize(
    ("entrypoint", "command", "args"),
    [(None, [], ["sh", "-c", "true"]), ("tini", ["tini"], ["sh", "-c", "true"]), ([], ["sh", "-c"], ["true"])],
)
def test_entrypoint_becomes_container_command(entrypoint, command, args):
    task = ContainerTask(**make_task_arguments("t", entrypoint=entrypoint))
    container = get_proto_task(task).container
    assert (container.command, container.args, container_args(task)) == (command, args, args)


def test_cache_version_depends_on_entrypoint():
    templates = [make_template(cache="auto", entrypoint=entrypoint) for entrypoint in (None, [], "a", "b")]
    assert len({template.metadata.discovery_version for template in templates}) == 4


def test_disabled_cache_ignores_version_override():
    metadata = make_template(cache=Cache("disable", version_override="v1")).metadata
    assert metadata == make_template().metadata


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [
        ("A100_80G:1", {"device": "nvidia-a100-80gb"}),
        ("RTX_PRO_6000:1", {"device": "nvidia-rtx-pro-6000"}),
        ("H200:1", {"device": "nvidia-h200"}),
        (GPU("X1", 1), {"device": "X1"}),
        (GPU("A100", 1, "1g.5gb"), {"device": "nvidia-tesla-a100", "partitionSize": "1g.5gb"}),
        ("MI300X:1", {"device": "MI300X", "deviceClass": "AMD_GPU"}),
    ],
)
def test_gpu_model_becomes_accelerator_device(gpu, expected):
    assert MessageToDict(make_template(resources=Resources(gpu=gpu)).extended_resources.gpu_accelerator) == expected


def test_pod_template_with_only_labels_gets_primary_container():
    pod = make_template(pod_template=PodTemplate(labels={"queue": "fast"})).k8s_pod
    [container] = MessageToDict(pod.pod_spec)["containers"]
    assert (container["name"], container["args"]) == ("primary", ["sh", "-c", "true"])
    assert pod.metadata.labels == {"queue": "fast"}


def test_kubernetes_pod_spec_is_serialized_without_mutation():
    spec = V1PodSpec(containers=[V1Container(name="primary", image="custom:1")], node_selector={"disk": "ssd"})
    manifest = MessageToDict(make_template(pod_template=PodTemplate(spec)).k8s_pod.pod_spec)
    assert (manifest["containers"][0]["image"], manifest["nodeSelector"]) == ("custom:1", {"disk": "ssd"})
    assert spec.containers[0].args is None


def test_pod_template_without_primary_container_is_rejected():
    with pytest.raises(DefinitionError, match=r"no primary container 'primary'.*\['side'\]"):
        make_template(pod_template=PodTemplate({"containers": [{"name": "side"}]}))


def test_pod_template_with_non_string_label_is_rejected():
    with pytest.raises(DefinitionError, match="labels must be strings"):
        make_template(pod_template=PodTemplate(labels={"replicas": 3}))


def test_default_outside_int64_is_rejected_with_name():
    @container_task(image="busybox", command=["true"])
    def print_number(n: int = 2**64): ...

    with pytest.raises(DefinitionError, match="the default of 'n'"):
        get_task_spec(print_number)
