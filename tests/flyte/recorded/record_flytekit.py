"""Record what flytekit 1 serializes for two container tasks. It runs no task and contacts no server.

Run it in this directory, in a separate virtual environment that has `flytekit` and `kubernetes<33`.
"""

from collections import OrderedDict
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from flytekit import ContainerTask, PodTemplate, Resources, Secret, TaskMetadata
from flytekit.configuration import ImageConfig, SerializationSettings
from flytekit.tools.translator import get_serializable
from flytekit.types.file import FlyteFile
from google.protobuf.json_format import MessageToJson
from kubernetes.client import V1Container, V1EnvVar, V1PodSpec


@dataclass
class Options:
    depth: int
    label: str = "x"


TASKS = [
    ContainerTask(
        name="flytekit_plain",
        image="busybox:1.36",
        command=["sh", "-c"],
        arguments=["echo $(( {{ .Inputs.n }} * FACTOR )) > /in-out/o/product; cp /in-out/i/text /in-out/o/copy"],
        inputs=OrderedDict(n=int, text=FlyteFile, options=Options),
        outputs={"product": int, "copy": FlyteFile},
        input_data_dir="/in-out/i",
        output_data_dir="/in-out/o",
        environment={"FACTOR": "3"},
        requests=Resources(cpu="500m", mem="64Mi"),
        limits=Resources(cpu="1", mem="128Mi"),
        metadata=TaskMetadata(retries=2, timeout=timedelta(minutes=1), cache=True, cache_version="7"),
    ),
    ContainerTask(
        name="flytekit_pod",
        image="busybox:1.36",
        command=["sh", "-c", "echo $GREETING > /var/outputs/said"],
        outputs={"said": str},
        input_data_dir="/var/inputs",
        output_data_dir="/var/outputs",
        secret_requests=[Secret(group="db", key="password", mount_requirement=Secret.MountType.ENV_VAR)],
        pod_template=PodTemplate(
            pod_spec=V1PodSpec(containers=[V1Container(name="primary", env=[V1EnvVar(name="GREETING", value="hello")])])
        ),
    ),
]

settings = SerializationSettings(ImageConfig.auto(img_name="unused:1"), project="p", domain="d", version="v1")
for task in TASKS:
    spec = get_serializable(OrderedDict(), settings, task).to_flyte_idl()
    Path(f"{task.name}.pb").write_bytes(spec.SerializeToString(deterministic=True))
    Path(f"{task.name}.json").write_text(MessageToJson(spec, sort_keys=True) + "\n")
