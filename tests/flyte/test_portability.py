"""Placeholders that are known before the call are substituted for a cluster, and the others are rejected."""

import gzip
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

import pytest

from dunnage import ContainerTask, Dir, File, Glob, Resources, Sidecars, container_task
from dunnage.errors import ContainerFailed, DefinitionError
from dunnage_flyteidl import cluster_differences, get_proto_task, get_task_spec, task_from_proto, to_flyte_task
from dunnage_formats import Csv
from tests.engines import IMAGE

pytestmark = pytest.mark.filterwarnings("ignore::dunnage_flyteidl.ClusterWarning")


class Unpacked(NamedTuple):
    directory: Dir
    lines: int


@container_task(
    image=IMAGE,
    resources=Resources(cpu=(0.5, 1.5), memory="64Mi"),
    script="""
        echo {{.resources.cpu}} {{.resources.memory_mib}} {{.inputs.n}} > {{.outputs.directory}}/resources
        gzip -dc {{.paths.packed}} | wc -l > {{.outputs.lines}}.txt
    """,
)
def unpack(packed: File, n: int = 3) -> Unpacked: ...


def test_loaded_strict_script_behaves_like_original(backend, tmp_path):
    (tmp_path / "good.gz").write_bytes(gzip.compress(b"a\nb\n"))
    (tmp_path / "bad.gz").write_text("no gzip")
    spec = get_task_spec(unpack)
    assert set(re.findall(r"\{\{.*?\}\}", spec.task_template.container.args[-1])) == {"{{.inputs.n}}"}
    for task in (unpack.override(backend=backend), task_from_proto(spec, backend=backend)):
        directory, lines = task(packed=File(tmp_path / "good.gz"))
        assert (Path(directory, "resources").read_text(), lines) == ("1 64 3\n", 2)
        with pytest.raises(ContainerFailed, match=r"line 2, stage 1 of 2 \(gzip\)"):
            task(packed=File(tmp_path / "bad.gz"))


@pytest.mark.parametrize(
    "script",
    [
        "echo {{.inputs.text}} > /var/outputs/o0; exit {{.inputs.status}}",
        f"#!{sys.executable} -S\nprint('{{{{.inputs.text}}}}', file=open('/var/outputs/o0', 'w'))\n"
        "raise SystemExit({{.inputs.status}})",
    ],
    ids=["sh", "python"],
)
def test_serialized_script_under_entrypoint_that_hides_failure_writes_error_file(script):
    @container_task(image=IMAGE, script=script)
    def write_text(text: str, status: int) -> str: ...

    entrypoint = ["sh", "-c", '"$@"; true', "entrypoint"]
    args = get_proto_task(write_text).container.args
    inputs = {"text": str, "status": int}
    task = ContainerTask("t", IMAGE, [*entrypoint, *args], inputs, outputs={"o0": str}, backend="host")
    assert task("a", 0) == "a"
    with pytest.raises(ContainerFailed, match="wrote _ERROR: status 3"):
        task("a", 3)


def test_loaded_script_accepts_any_text_as_one_word():
    @container_task(image=IMAGE, script="echo {{.inputs.text}} > /var/outputs/o0")
    def write_text(text: str) -> str: ...

    assert task_from_proto(get_task_spec(write_text), backend="host")("it's $(free)") == "it's $(free)"


def test_task_of_other_type_is_rejected():
    class GeneratedTask(ContainerTask):
        task_type = "python"

    with pytest.raises(DefinitionError, match="it is a python task"):
        get_task_spec(GeneratedTask("t", IMAGE, ["true"]))


def test_script_without_outputs_requires_explicit_entrypoint():
    @container_task(image=IMAGE, script="true")
    def notify(): ...

    with pytest.raises(DefinitionError, match=r"ENTRYPOINT does not run it; .*entrypoint=\[\]"):
        get_task_spec(notify)
    assert get_proto_task(notify.override(entrypoint=[])).container.command


def test_paths_placeholder_reports_only_lost_file_name():
    [difference] = cluster_differences(unpack)
    assert "'packed' is at /var/inputs/packed on a cluster, without its original name" in difference


def test_placeholders_are_substituted_in_command_and_entrypoint():
    command = ["--in={{.paths.d}}", "{{.outputs.o}}.bam"]
    task = ContainerTask("t", IMAGE, command, {"d": Dir}, outputs={"o": File}, entrypoint=["a", "{{.resources.cpu}}"])
    container = get_proto_task(task.override(file_input_layout="NAMED_DIR", input_data_dir="/in")).container
    assert (container.command, container.args) == (["a", "1"], ["--in=/in/d", "/var/outputs/o.bam"])


def test_cache_version_depends_on_substituted_values():
    tasks = [unpack.override(cache="auto", resources=Resources(cpu=cpu, memory="64Mi")) for cpu in (1, 1.5, 2)]
    one_cpu, rounded_down, two_cpus = (get_proto_task(task).metadata.discovery_version for task in tasks)
    assert one_cpu == rounded_down != two_cpus


@dataclass
class Sample:
    bam: Annotated[File, Sidecars(".bai")]


@pytest.mark.parametrize(
    ("token", "task_arguments", "reason"),
    [
        ("{{.args.x}}", {"inputs": {"x": str}}, "{{.args.x}} depends on the input's value"),
        ("{{.flags.x}}", {"inputs": {"x": int}}, "{{.flags.x}} depends on the input's value"),
        ("{{.paths.x}}", {"inputs": {"x": File | None}}, "{{.paths.x}} is known before the call only"),
        ("{{.paths.x}}", {"inputs": {"x": list[File]}}, "{{.paths.x}} is known before the call only"),
        ("{{.paths.x}}", {"inputs": {"x": File}, "file_input_layout": "NAMED_DIR"}, "{{.paths.x}} ends in a name"),
        ("{{.paths.x}}", {"inputs": {"x": File}, "input_data_dir": "/my inputs"}, "{{.paths.x}} would need quoting"),
        ("{{.outputs.x}}", {"outputs": {"x": Dir}}, "{{.outputs.x}} is a directory that a cluster does not create"),
        ("a", {"outputs": {"x": Annotated[File, Glob("*.bam")]}}, "output 'x' has a Glob"),
        ("a", {"outputs": {"x": Annotated[File, Sidecars(".bai")]}}, "output 'x' has Sidecars"),
        ("a", {"inputs": {"x": list[Sample]}}, "input 'x' has Sidecars"),
        ("a", {"outputs": {"x": File}, "publish": {"x": "results/x"}}, "option 'publish'"),
        ("a", {"sandbox": True}, "option 'sandbox' has no effect on a cluster"),
    ],
)
def test_serialization_rejects_nonportable_task_with_reason(token, task_arguments, reason):
    task = ContainerTask("t", IMAGE, ["tool", token], **task_arguments)
    assert any(reason in difference for difference in cluster_differences(task))
    for serialize in (get_proto_task, get_task_spec, to_flyte_task):
        with pytest.raises(DefinitionError, match=re.escape(reason)):
            serialize(task)


def test_differences_report_output_with_plugin_converter():
    task = ContainerTask("t", IMAGE, ["tool"], outputs={"x": Annotated[list[dict[str, str]], Csv()]})
    assert cluster_differences(task) == ["output 'x' is read by a plugin's converter, which a cluster does not run"]
