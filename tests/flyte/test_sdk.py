"""Tests of `to_flyte_task` with the Flyte SDK's serializer, local mode and client."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import flyte
import flyte.errors
import flyte.io
import pandas
import pytest
from flyte._internal.runtime.task_serde import get_proto_task as get_sdk_proto_task
from flyte.extras import ContainerTask as SdkContainerTask
from flyte.models import SerializationContext
from flyteidl2.core.tasks_pb2 import TaskTemplate
from flyteidl2.dataproxy.dataproxy_service_pb2 import UploadInputsRequest
from flyteidl2.task.task_service_pb2 import DeployTaskRequest
from flyteidl2.workflow.run_service_pb2 import CreateRunRequest

from dunnage import Backoff, ContainerTask, DataFrame, Dir, File, Mount, Resources, RetryStrategy, container_task
from dunnage.errors import DefinitionError
from dunnage_flyteidl import (
    ClusterWarning,
    get_proto_task,
    get_task_spec,
    inputs_from_proto,
    task_from_proto,
    to_flyte_task,
)
from tests.engines import IMAGE
from tests.flyte import decode_message, load_recording
from tests.flyte.control_plane import serve_control_plane
from tests.flyte.tasks import CONTEXT, SIGNATURES, TASK_ARGUMENTS, make_task_arguments

SDK_TASKS = load_recording("sdk_tasks.json")["tasks"]
pytestmark = pytest.mark.filterwarnings("ignore::dunnage_flyteidl.ClusterWarning")


@dataclass
class Job:
    name: str
    source: File


@container_task(
    image=IMAGE, script='grep -c "$1" /var/inputs/text > /var/outputs/o0', arguments=["-", "{{.inputs.word}}"]
)
def count_lines(text: File, word: str = "the", limit: int | None = None) -> int:
    """Count the lines that contain a word.

    Args:
        word: The word to search for.
    """


@pytest.fixture(autouse=True)
def text_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("the cat\nthe dog\n")
    return tmp_path / "a.txt"


@pytest.fixture
def run_locally(tmp_path):
    flyte.init(root_dir=tmp_path)
    runner = flyte.with_runcontext(mode="local", raw_data_path=str(tmp_path / "r"))
    return lambda task, **inputs: runner.run(task, **inputs).outputs()


@pytest.fixture
def request_bodies(tmp_path):
    with serve_control_plane() as (address, request_bodies):
        flyte.init(endpoint=address, insecure=True, org="acme", project="proj", domain="dev", root_dir=tmp_path)
        yield request_bodies
        flyte.init(root_dir=tmp_path)


def serialize_with_sdk(task):
    return get_sdk_proto_task(task, SerializationContext(**vars(CONTEXT)))


@pytest.mark.parametrize("name", [name for name in SDK_TASKS if name != "pod-sidecar"])
def test_sdk_serializes_wrapped_task_like_native_task(name):
    flyte_task = to_flyte_task(ContainerTask(**TASK_ARGUMENTS[name]))
    assert serialize_with_sdk(flyte_task) == decode_message(TaskTemplate, SDK_TASKS[name])


@pytest.mark.parametrize(
    "gpu",
    [
        2,
        "A100_80G:2",
        "L40s:1",
        "A2:1",
        "T4g:1",
        "B200:1",
        "B300:1",
        "GB10:1",
        "H200:1",
        "Trn1:1",
        "MI300X:1",
        "Gaudi1:1",
    ],
)
def test_accelerator_names_match_sdk(gpu):
    sdk_task = SdkContainerTask(**make_task_arguments("t"), resources=flyte.Resources(gpu=gpu, shm="auto"))
    flyte.TaskEnvironment.from_task("env", sdk_task)
    task = ContainerTask(**make_task_arguments("t"), resources=Resources(gpu=gpu, shm="auto"))
    expected = serialize_with_sdk(sdk_task)
    for actual in (get_proto_task(task), serialize_with_sdk(to_flyte_task(task))):
        assert (actual.container, actual.extended_resources) == (expected.container, expected.extended_resources)


@pytest.mark.parametrize(
    "options", [{"entrypoint": "tini"}, {"pod_template": TASK_ARGUMENTS["pod-sidecar"]["pod_template"]}]
)
def test_to_flyte_task_rejects_entrypoint_or_pod_template_object(options):
    with pytest.raises(DefinitionError, match="get_task_spec"):
        to_flyte_task(ContainerTask(**make_task_arguments("t", **options)))


def test_to_flyte_task_warns_about_differences():
    with pytest.warns(ClusterWarning, match="option 'network'"):
        to_flyte_task(count_lines.override(network="none"))


def test_local_mode_accepts_dunnage_and_sdk_files(run_locally, backend, text_path):
    flyte_task = to_flyte_task(count_lines.override(backend=backend))
    assert run_locally(flyte_task, text=File(text_path))[0] == 2
    assert run_locally(flyte_task, text=flyte.io.File.from_local_sync(text_path), word="cat")[0] == 1


def test_wrapped_task_runs_outside_flyte_run(engines, text_path):
    assert asyncio.run(to_flyte_task(count_lines)(text_path, "dog")) == 1


def test_local_mode_passes_files_to_and_from_sdk_tasks(run_locally, engines, text_path):
    script = (
        "mkdir /var/outputs/directory; cat /var/inputs/parts/* > /var/outputs/directory/all; echo 2 > /var/outputs/n"
    )
    join_files = to_flyte_task(
        ContainerTask("join", IMAGE, ["sh", "-c", script], {"parts": list[File]}, outputs={"n": int, "directory": Dir})
    )
    environment = flyte.TaskEnvironment("caller", depends_on=[join_files.environment])

    @environment.task
    async def get_size(directory: flyte.io.Dir) -> int:
        return Path(directory.path, "all").stat().st_size

    @environment.task
    async def main(part: flyte.io.File) -> int:
        n, directory = await join_files(parts=[part, part])
        return n * await get_size(directory)

    assert run_locally(main, part=flyte.io.File.from_local_sync(text_path))[0] == 64


def test_local_mode_converts_sdk_dataframe(run_locally, engines):
    command = ["cp", "-r", "/var/inputs/table", "/var/outputs/table"]
    copy_table = to_flyte_task(
        ContainerTask("copy", IMAGE, command, {"table": DataFrame}, outputs={"table": DataFrame})
    )

    @flyte.TaskEnvironment("tables", depends_on=[copy_table.environment]).task
    async def sum_column() -> int:
        copied = await copy_table(table=flyte.io.DataFrame.from_df(pandas.DataFrame({"n": [1, 2]})))
        return int((await copied.open(pandas.DataFrame).all())["n"].sum())

    assert run_locally(sum_column)[0] == 3


def test_local_mode_applies_remote_defaults_and_overridden_env_vars(run_locally, engines):
    script = "echo $(( {{.inputs.n}} * FACTOR )) > /var/outputs/o0"
    loaded_task = task_from_proto(get_task_spec(container_task(image=IMAGE, script=script)(SIGNATURES["defaults"])))
    assert run_locally(to_flyte_task(loaded_task).override(env_vars={"FACTOR": "5"}))[0] == 15


def test_local_mode_failure_is_retried_only_by_sdk(run_locally, engines, tmp_path):
    failing_task = ContainerTask(
        "failing",
        IMAGE,
        ["sh", "-c", "echo attempt >> /log/attempts; exit 3"],
        retries=RetryStrategy(1, Backoff(0)),
        mounts=[Mount(tmp_path, "/log", read_only=False)],
    )
    with pytest.raises(flyte.errors.RuntimeUserError, match="3"):
        run_locally(to_flyte_task(failing_task))
    assert (tmp_path / "attempts").read_text() == "attempt\nattempt\n"


def test_wrapped_task_pickle_changes_only_with_task():
    """The SDK derives a deployment's version from the pickle."""
    tasks = (count_lines, count_lines, count_lines.override(output_data_dir="/out"))
    first, second, changed = (cloudpickle.dumps(to_flyte_task(task)) for task in tasks)
    assert first == second != changed
    assert cloudpickle.loads(first).task.container_args() == count_lines.container_args()


def test_wrapped_loaded_task_is_picklable():
    loaded_task = task_from_proto(get_task_spec(container_task(image=IMAGE, script="true")(SIGNATURES["defaults"])))
    assert cloudpickle.loads(cloudpickle.dumps(to_flyte_task(loaded_task))).task.interface.required_inputs() == []


def test_deploy_sends_task_spec(request_bodies):
    flyte.deploy(to_flyte_task(count_lines).environment, version="v1", copy_style="none")
    actual, expected = (
        DeployTaskRequest.FromString(request_bodies["DeployTask"]).spec,
        get_task_spec(count_lines, CONTEXT),
    )
    assert (actual.task_template.id, actual.task_template.interface) == (
        expected.task_template.id,
        expected.task_template.interface,
    )
    assert actual.task_template.container.args == expected.task_template.container.args
    assert actual.task_template.container.data_config == expected.task_template.container.data_config
    assert (actual.default_inputs, actual.documentation) == (expected.default_inputs, expected.documentation)


def test_remote_run_uploads_local_files_through_sdk_client(request_bodies, text_path):
    task = ContainerTask(**make_task_arguments("t", inputs={"job": Job, "text": File}))
    Path("b.txt").write_text("nested")
    runner = flyte.with_runcontext(mode="remote", version="v1", copy_style="none")
    runner.run(to_flyte_task(task), job=Job("j", File("b.txt")), text=flyte.io.File.from_local_sync(text_path))
    inputs = inputs_from_proto(task, UploadInputsRequest.FromString(request_bodies["UploadInputs"]).inputs)
    assert inputs == {"job": Job("j", File("s3://uploads/b.txt")), "text": File("s3://uploads/a.txt")}
    assert (request_bodies["a.txt"], request_bodies["b.txt"]) == (text_path.read_bytes(), b"nested")
    assert CreateRunRequest.FromString(request_bodies["CreateRun"]).task_spec.task_template.type == "raw-container"
