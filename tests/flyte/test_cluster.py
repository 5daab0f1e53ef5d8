import enum
import re
import warnings
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any

import pytest

from dunnage import Cache, ContainerTask, DataFrame, Dir, File, PodTemplate, Resources, RetryStrategy, Secret, Stdout
from dunnage_flyteidl import ClusterWarning, cluster_differences, get_proto_task, get_task_spec
from tests.flyte.tasks import make_task_arguments


class Color(enum.Enum):
    RED = 1


@dataclass
class Point:
    x: int


def find_differences(script="true", **options):
    return cluster_differences(ContainerTask(**make_task_arguments("t", script, **options)))


def find_argument_differences(python_type):
    return cluster_differences(ContainerTask("t", "busybox", ["echo", "{{.inputs.x}}"], {"x": python_type}))


def test_portable_task_serializes_without_warning():
    task = ContainerTask(
        "t",
        "busybox",
        ["sh", "-c", 'echo {{.inputs.n}} {{.inputs.color}} "$1" $(date) > /var/outputs/n', "-", "{{.inputs.word}}"],
        {"n": int, "word": str, "color": Color, "files": dict[str, File], "when": datetime},
        outputs={"n": int, "text": str, "flag": bool, "directory": Dir},
        resources=Resources(cpu=1),
        retries=2,
        local_logs=False,
        cache=Cache("auto", files="copy"),
    )
    with warnings.catch_warnings(action="error"):
        assert get_proto_task(task).type == "raw-container"


@pytest.mark.parametrize("serialize", [get_proto_task, get_task_spec])
def test_serialization_warns_once_with_all_differences_at_calling_line(serialize):
    task = ContainerTask(**make_task_arguments("t", outputs={"numbers": list[int]}, network="none"))
    with pytest.warns(ClusterWarning, match=r"(?s)output 'numbers'.*option 'network'") as caught_warnings:
        serialize(task)
    [warning] = caught_warnings
    assert list(warning.message.differences) == cluster_differences(task)
    assert warning.filename == __file__


@pytest.mark.parametrize(
    ("python_type", "expected"),
    [
        (list[int], "is a list, which a cluster cannot collect"),
        (list[File], "is a list, which a cluster cannot collect"),
        (dict[str, int], "is a dict, which a cluster cannot collect"),
        (Color, "is an enum, which a cluster cannot collect"),
        (int | None, "is a union or an optional, which a cluster cannot collect"),
        (DataFrame, "is a table, which a cluster cannot collect"),
        (Stdout, "stdout, which a cluster does not collect"),
        (Point, "1,024 bytes"),
        (timedelta, "Go's format"),
        (date, "RFC 3339"),
    ],
)
def test_differences_report_unsupported_output_type(python_type, expected):
    [difference] = find_differences(outputs={"x": python_type})
    assert difference.startswith("output 'x'")
    assert expected in difference


@pytest.mark.parametrize(
    ("python_type", "expected"),
    [
        (Point, "MessagePack"),
        (Point | str, "MessagePack"),
        (File | None, "a file that contains null"),
        (list[File], "10 before 2"),
        (list[int], "directory of files"),
        (dict[str, int], "file for each key"),
        (timedelta, "1m30s"),
        (date, "timestamp"),
        (list[DataFrame], "cannot stage"),
        (Any, "pickle"),
    ],
)
def test_differences_report_staged_input_format(python_type, expected):
    [difference] = find_differences(inputs={"x": python_type})
    assert difference.startswith("input 'x'")
    assert expected in difference


@pytest.mark.parametrize(
    ("python_type", "expected"),
    [
        (str | None, "cannot expand in a template"),
        (dict[str, int], "cannot expand in a template"),
        (Point, "map[a:1]"),
        (list[int], "[a,b]"),
        (timedelta, "seconds:90"),
    ],
)
def test_differences_report_templated_input_format(python_type, expected):
    [difference] = find_argument_differences(python_type)
    assert expected in difference


def test_differences_report_repeated_script_interpolation_once():
    [difference] = find_differences("echo '{{.inputs.x}}' {{ .inputs.x }}", inputs={"x": str})
    assert re.search("'x' is interpolated into the script unquoted.*/var/inputs/x", difference)


@pytest.mark.parametrize(
    "option",
    [
        {"network": "none"},
        {"user": 1000},
        {"workdir": "/work"},
        {"mounts": {"/srv": "/srv"}},
        {"pull": "always"},
        {"platform": "linux/arm64"},
        {"output_dir": "/srv"},
        {"backend": "podman"},
        {"reuse": True},
        {"backend_options": {"slurm": {"partition": "gpu"}}},
    ],
    ids=lambda option: next(iter(option)),
)
def test_differences_report_option_missing_from_flyteidl(option):
    assert find_differences(**option) == [
        f"option {next(iter(option))!r} is dropped, since FlyteIDL has no place for it"
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"script": "echo $$"}, "Kubernetes rewrites $$"),
        ({"script": "$(TOOL) run", "env_vars": {"TOOL": "x"}}, "Kubernetes rewrites $(TOOL)"),
        ({"script": "touch /var/outputs/log"}, "does not mount /var/outputs"),
        ({"retries": RetryStrategy(2, on=[137])}, "after any exit status"),
        ({"retries": RetryStrategy(2, memory_factor=2), "resources": Resources(memory="1Gi")}, "the same memory"),
        ({"cache": "auto", "env_vars": {"A": "1"}}, "excludes env_vars"),
        ({"secrets": Secret("k", mount="/etc/flyte/secrets", as_env_var="K")}, "not also a file"),
        ({"pod_template": PodTemplate({"containers": [{"name": "primary", "image": "custom:1"}]})}, "image custom:1"),
        ({"pod_template": PodTemplate({"containers": [{"name": "primary"}, {"name": "db"}]})}, "container db"),
    ],
)
def test_differences_report_command_policy_or_pod_setting(options, expected):
    [difference] = find_differences(**options)
    assert expected in difference
