"""The tasks and signatures in recorded/sdk_tasks.json."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Dict, Literal, NamedTuple, Optional

from dunnage import Backoff, Cache, Dir, File, PodTemplate, Resources, RetryStrategy, Secret, Timeout
from dunnage_flyteidl import SerializationContext

CONTEXT = SerializationContext(version="v1", project="proj", domain="dev", org="acme")


def make_task_arguments(name, script="true", **options):
    """Return keyword arguments that both Dunnage's and the SDK's `ContainerTask` accept."""
    return dict(name=name, image="python:3.11-slim", command=["sh", "-c"], arguments=[script], **options)


SIDECAR_POD = {
    "containers": [
        {
            "name": "main",
            "command": ["replaced"],
            "env": [{"name": "FROM_POD", "value": "1"}],
            "resources": {"requests": {"cpu": "4", "example.com/widget": "1"}},
            "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
        },
        {"name": "proxy", "image": "nginx:1.27", "ports": [{"containerPort": 8080}]},
    ],
    "volumes": [{"name": "shared", "emptyDir": {}}],
}

_ARGUMENT_SETS = [
    make_task_arguments(
        "word-count", "echo {{.inputs.value}} > /var/outputs/result", inputs={"value": str}, outputs={"result": str}
    ),
    make_task_arguments(
        "format-value",
        "printf '%s' '{{.inputs.value}}' > /var/outputs/formatted",
        inputs={"value": int},
        outputs={"formatted": str},
    ),
    make_task_arguments(
        "copy-file", "cat /var/inputs/infile > /var/outputs/copy", inputs={"infile": File}, outputs={"copy": File}
    ),
    make_task_arguments(
        "inspect-directory",
        "find /data/in/records -type f > /data/out/listing",
        inputs={"records": Dir},
        outputs={"listing": str},
        input_data_dir="/data/in",
        output_data_dir="/data/out",
    ),
    make_task_arguments(
        "produce-values",
        "printf '%s' '42' > /var/outputs/count; printf '%s' 'true' > /var/outputs/ready",
        outputs={"count": int, "ready": bool},
    ),
    make_task_arguments(
        "quiet-task", "printf '%s' done > /var/outputs/status", outputs={"status": str}, local_logs=False
    ),
    make_task_arguments(
        "yaml-unsorted-interface",
        metadata_format="YAML",
        inputs={"z": float, "when": datetime, "a": list[int], "maybe": Optional[str], "day": date},
        outputs={"took": timedelta, "dir": Dir},
    ),
    {
        "name": "proto-no-arguments",
        "image": "ghcr.io/acme/tool:1.2",
        "command": ["/bin/tool", "--fast"],
        "metadata_format": "PROTO",
        "input_data_dir": Path("/in"),
        "output_data_dir": "/out/",
    },
    make_task_arguments(
        "named-dir", "ls /var/inputs/reads", inputs={"reads": list[File], "ref": File}, file_input_layout="NAMED_DIR"
    ),
    make_task_arguments(
        "resources-ranges", resources=Resources(cpu=("500m", 2), memory=("1Gi", "2Gi"), gpu=1, disk="10Gi")
    ),
    make_task_arguments("resources-accelerator", resources=Resources(cpu=0.5, memory="8Gi", gpu="T4:2", shm="1Gi")),
    make_task_arguments("retries-timeout", retries=3, timeout=90, interruptible=True),
    make_task_arguments(
        "backoff-deadline",
        retries=RetryStrategy(
            count=5, backoff=Backoff(base=timedelta(seconds=1.5), factor=2.0, cap=timedelta(minutes=1))
        ),
        timeout=Timeout(max_runtime=timedelta(hours=1), max_queued_time=600, deadline=7200),
    ),
    make_task_arguments("cache-auto", "echo {{.inputs.n}}", inputs={"n": int}, cache="auto"),
    make_task_arguments("cache-auto-salt", "echo é", cache=Cache(behavior="auto", salt="pepper")),
    make_task_arguments(
        "cache-override",
        inputs={"n": int, "verbose": bool},
        cache=Cache(behavior="override", version_override="v7", serialize=True, ignored_inputs="verbose", max_age=3600),
    ),
    make_task_arguments(
        "env-secrets",
        env_vars={"ZED": "1", "ALPHA": "two"},
        secrets=[
            "api-token",
            Secret(key="password", group="db"),
            Secret(key="hf", as_env_var="HF_TOKEN"),
            Secret(key="cert", mount=Path("/etc/flyte/secrets")),
        ],
        service_account="runner",
    ),
    make_task_arguments("pod-by-name", pod_template="shared-template"),
    make_task_arguments(
        "pod-sidecar",
        "cp /var/inputs/x /var/outputs/y",
        inputs={"x": int},
        outputs={"y": int},
        env_vars={"FROM_TASK": "1"},
        resources=Resources(cpu=(1, 2), memory="1Gi", gpu=1, disk="5Gi"),
        pod_template=PodTemplate(
            pod_spec=SIDECAR_POD, primary_container_name="main", labels={"team": "ml"}, annotations={"note": "x"}
        ),
    ),
]
TASK_ARGUMENTS = {arguments["name"]: arguments for arguments in _ARGUMENT_SETS}


class Stats(NamedTuple):
    total: int
    mean: float


@dataclass
class Config:
    rate: float = 0.1


DEFAULT_CONFIG = Config()


# Each function is named after the form of its signature, which is its key in the recording.
def single(x: int, y: str = "default_str") -> Dict[str, int]: ...


def plain_tuple(b: float, a: File) -> tuple[int, str, list[File]]: ...


def named_tuple(values: list[int]) -> Stats: ...


def returns_none(flag: bool) -> None: ...


def defaults(
    n: int = 3, *, label: Optional[str] = None, config: Config = DEFAULT_CONFIG, wait: timedelta = timedelta(1)
) -> int: ...


def unannotated(x, y: int): ...


def literals(size: Literal["s", "m"] = "m") -> Literal["ok", "failed"]: ...


def documented(text: str, limit: int) -> Stats:
    """Summarise a text.

    Looks at each word once.

    Args:
        text: What to read.
        limit: Stop after this many words.

    Returns:
        The totals.
    """


def documented_numpy(text: str) -> Stats:
    """Summarise a text.

    Parameters
    ----------
    text : str
        What to read.

    Returns
    -------
    total : int
        Number of words.
    mean : float
        Average word length.
    """


SIGNATURES = {
    function.__name__: function
    for function in (
        single,
        plain_tuple,
        named_tuple,
        returns_none,
        defaults,
        unannotated,
        literals,
        documented,
        documented_numpy,
    )
}
