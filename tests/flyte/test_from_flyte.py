import json
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import pytest
from flyteidl2.core import literals_pb2, tasks_pb2
from flyteidl2.task import common_pb2, task_definition_pb2

from dunnage import GPU, Cache, ContainerTask, File, NativeInterface, Plugins, Resources, __version__, container_task
from dunnage.errors import DefinitionError, InputError
from dunnage_flyteidl import (
    ClusterWarning,
    get_proto_task,
    get_task_spec,
    inputs_from_proto,
    inputs_to_proto,
    literal_from_proto,
    literal_to_proto,
    outputs_to_proto,
    task_from_proto,
)
from tests.engines import IMAGE
from tests.flyte import RECORDED_DIRECTORY, decode_message, load_recording, serialize_message
from tests.flyte.tasks import CONTEXT, SIGNATURES, TASK_ARGUMENTS, make_task_arguments

SDK_TASKS = load_recording("sdk_tasks.json")["tasks"]
ENCODINGS = ("json", "yaml", "binary")
pytestmark = pytest.mark.filterwarnings("ignore::dunnage_flyteidl.ClusterWarning")


@pytest.fixture(scope="module")
def serializer():
    return Plugins().load_by_name("dunnage_task_serializers", "flyte")()


def load_sdk_template(name):
    return decode_message(tasks_pb2.TaskTemplate, SDK_TASKS[name])


def load_recorded_task(file_name, backend):
    return task_from_proto((RECORDED_DIRECTORY / file_name).read_bytes(), backend=backend).override(image=IMAGE)


def make_decorated_task(signature_name, **options):
    return container_task(**{"image": IMAGE, "script": "true", **options})(SIGNATURES[signature_name])


@pytest.mark.parametrize("name", SDK_TASKS)
def test_load_then_serialize_preserves_template(name):
    template = load_sdk_template(name)
    task = ContainerTask(**TASK_ARGUMENTS[name])
    expected = get_proto_task(task, CONTEXT)
    expected.config["input_order"] = ",".join(sorted(task.interface.inputs))  # Loading sorts the inputs by name.
    spec = task_definition_pb2.TaskSpec(task_template=template)
    for source in (template, serialize_message(template), serialize_message(spec)):
        assert get_proto_task(task_from_proto(source), CONTEXT) == expected


def test_loaded_sdk_task_runs(backend, tmp_path):
    (tmp_path / "a.txt").write_text("hello")
    task = task_from_proto(load_sdk_template("copy-file"), backend=backend).override(image=IMAGE)
    assert Path(task(File(tmp_path / "a.txt"))).read_text() == "hello"


def test_loaded_pod_runs_as_primary_container(backend):
    with pytest.warns(ClusterWarning, match="only a cluster applies.*volumeMounts, container proxy"):
        task = task_from_proto(load_sdk_template("pod-sidecar"), backend=backend)
    assert task.options.env_vars == {"FROM_TASK": "1", "FROM_POD": "1"}
    assert task.options.resources == Resources(("1", "2"), "1Gi", GPU("", 1), "5Gi")
    assert task.override(image=IMAGE, resources=None)(x=7) == 7


def test_loaded_pod_without_data_config_uses_default_directories():
    template = load_sdk_template("pod-sidecar")
    template.k8s_pod.ClearField("data_config")  # SDK 2.12.1 omits it.
    options = task_from_proto(template).options
    assert (options.input_data_dir, options.output_data_dir) == ("/var/inputs", "/var/outputs")


@pytest.mark.parametrize(("suffix", "encoding"), [("pb", "binary"), ("json", "json"), ("json", "yaml")])
def test_serializer_loads_flytekit_task(serializer, suffix, encoding):
    task = serializer.load((RECORDED_DIRECTORY / f"flytekit_plain.{suffix}").read_bytes(), encoding)
    assert (task.command, task.options.entrypoint) == (["sh", "-c"], ())
    assert task.options.resources == Resources(("500m", "1"), ("64Mi", "128Mi"))
    assert (task.options.retries.count, task.options.timeout.max_runtime) == (2, timedelta(minutes=1))
    assert (get_proto_task(task).metadata.discovery_version, task.options.input_data_dir) == ("7", "/in-out/i")
    assert task.interface.outputs == {"copy": File, "product": int}
    assert task.interface.docstring is None


def test_loaded_flytekit_task_runs(backend, tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text("hello")
    task = load_recorded_task("flytekit_plain.pb", backend)
    options = task.interface.get_input_types()["options"](depth=1)
    result = task(n=14, text=tmp_path / "a.txt", options=options)
    assert (result.product, Path(result.copy).read_text()) == (42, "hello")

    monkeypatch.setenv("DB_PASSWORD", "s3cret")
    pod_task = load_recorded_task("flytekit_pod.pb", backend)
    assert pod_task() == "hello"
    assert pod_task.options.secrets[0].variable == "_FSEC_DB_PASSWORD"


@pytest.mark.parametrize(("suffix", "encoding"), [("pb", "binary"), ("json", "json")])
def test_loaded_task_from_version_0_1_0_runs(engines, serializer, tmp_path, suffix, encoding):
    (tmp_path / "a").write_text("the cat\na dog\n")
    (tmp_path / "b").write_text("the hen\nthe fox\n")
    task = serializer.load((RECORDED_DIRECTORY / f"dunnage_0.1.0.{suffix}").read_bytes(), encoding)
    lines, line_count = task(texts=[File(tmp_path / "a"), File(tmp_path / "b")])
    assert (Path(lines).read_text(), line_count) == ("the cat\nthe hen\n", 4)
    assert (task.options.retries.count, task.options.cache.enabled) == (1, True)


def test_flytekit_description_is_not_parsed_as_default():
    description = b"\x12\x0aCount it!\n"
    data = (RECORDED_DIRECTORY / "flytekit_plain.pb").read_bytes() + b"\x12" + bytes([len(description)]) + description
    assert task_from_proto(data).interface.required_inputs() == ["n", "options", "text"]


def test_loaded_remote_defaults_reach_container(backend):
    script = "echo $(( {{.inputs.n}} * 2 )) > /var/outputs/o0; grep -q 0.1 /var/inputs/config"
    task = task_from_proto(get_task_spec(make_decorated_task("defaults", script=script)), backend=backend)
    assert task.interface.inputs["n"] == (int, NativeInterface.has_default)
    assert task.interface.remote_defaults["wait"] == timedelta(days=1)
    assert (task(), task(n=5)) == (6, 10)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("name", ["defaults", "documented", "documented_numpy", "literals", "plain_tuple"])
def test_serializer_round_trips_task(serializer, name, encoding):
    task = make_decorated_task(name)
    data = serializer.dump(task, encoding, project="p", version="1")
    original, loaded = get_task_spec(task), get_task_spec(serializer.load(data, encoding))
    assert loaded.task_template.container == original.task_template.container
    assert loaded.documentation == original.documentation
    for direction in ("inputs", "outputs"):
        variables = [getattr(spec.task_template.interface, direction).variables for spec in (original, loaded)]
        descriptions = [[(entry.key, entry.value.description) for entry in entries] for entries in variables]
        assert descriptions[0] == descriptions[1]
    defaults = [{entry.name: entry.parameter.default for entry in spec.default_inputs} for spec in (original, loaded)]
    assert defaults[0] == defaults[1]


def test_serializer_accepts_only_context_fields(serializer):
    data = serializer.dump(make_decorated_task("single"), "json", project="p", version="1")
    template = json.loads(data)["taskTemplate"]
    assert (template["id"]["project"], template["metadata"]["runtime"]["version"]) == ("p", __version__)
    with pytest.raises(DefinitionError, match="Did you mean 'project'"):
        serializer.dump(make_decorated_task("single"), "json", projct="p")


@pytest.mark.parametrize("encoding", ["json", "yaml"])
@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16"])
def test_serializer_loads_windows_encoded_file(serializer, encoding, codec):
    text = serializer.dump(make_decorated_task("single", script="echo é"), encoding).decode().replace("\n", "\r\n")
    assert serializer.load(text.encode(codec), encoding).container_args()[-3:] == ["sh", "-c", "echo é"]


def test_loaded_cached_task_with_overridden_option_misses():
    original = ContainerTask("t", IMAGE, ["sh", "-c", "echo $X > /var/outputs/x"], outputs={"x": int}, cache="auto")
    task = task_from_proto(get_proto_task(original), backend="host", env_vars={"X": "1"})
    results = [variant.run({}) for variant in (task, task.override(env_vars={"X": "2"}), task)]
    assert [(result.outputs["x"], result.cached) for result in results] == [(1, False), (2, False), (1, True)]


def test_loaded_tasks_with_equal_name_and_cache_version_do_not_share_results(engines):
    def load_echo_task(word):
        command = ["sh", "-c", f"echo {word} > /var/outputs/word"]
        task = ContainerTask("echo", IMAGE, command, outputs={"word": str}, cache=Cache("override", "1"))
        return task_from_proto(get_proto_task(task))

    results = [load_echo_task(word).run({}) for word in ("one", "two", "one")]
    assert [(result.outputs["word"], result.cached) for result in results] == [
        ("one", False),
        ("two", False),
        ("one", True),
    ]


def test_loaded_numbered_outputs_are_in_numeric_order():
    outputs = {f"o{index}": int for index in range(12)}
    task = task_from_proto(get_proto_task(ContainerTask(**make_task_arguments("t", outputs=outputs))))
    assert list(task.interface.outputs) == list(outputs)


@pytest.mark.parametrize("encode", [lambda template: template, serialize_message])
def test_load_rejects_other_task_type(encode):
    template = load_sdk_template("word-count")
    template.type = "python"
    with pytest.raises(DefinitionError, match="'word-count' has type 'python'"):
        task_from_proto(encode(template))


@pytest.mark.parametrize(
    ("corrupt_template", "message"),
    [
        (lambda template: template.ClearField("k8s_pod"), "has no container"),
        (lambda template: template.config.update(primary_container_name="gone"), "no primary container 'gone'"),
        (lambda template: template.k8s_pod.pod_spec.update({"containers": "main"}), "is malformed"),
        (lambda template: template.interface.inputs.variables[0].ClearField("value"), "input 'x'.*empty"),
        (lambda template: template.k8s_pod.data_config.MergeFromString(b"\x08\x01\x20\x09"), "is malformed"),
    ],
)
def test_load_rejects_malformed_message(corrupt_template, message):
    template = load_sdk_template("pod-sidecar")
    corrupt_template(template)
    with pytest.raises(DefinitionError, match=message):
        task_from_proto(template)


def test_load_rejects_truncated_bytes():
    task = make_decorated_task("single")
    data = serialize_message(get_task_spec(task))
    template_only = serialize_message(task_definition_pb2.TaskSpec(task_template=get_proto_task(task)))
    # Truncation at a field boundary after the template leaves a valid message, so it cannot be detected.
    for size in range(len(template_only)):
        with pytest.raises(DefinitionError):
            task_from_proto(data[:size])


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("data", [b"", b"{", b"[1]", b'{"tyep": "raw-container"}', b'{"template": 3}', b"\xff\xfe\x00"])
def test_serializer_rejects_non_task_data(serializer, data, encoding):
    with pytest.raises(DefinitionError):
        serializer.load(data, encoding)


class Sums(NamedTuple):
    total: int
    label: str


@container_task(
    image=IMAGE, script="echo $(( {{.inputs.a}} + {{.inputs.b}} )) > /var/outputs/total; echo sum > /var/outputs/label"
)
def add_numbers(a: int, b: int = 2) -> Sums: ...


def test_inputs_and_outputs_convert_through_literal_map(backend):
    inputs = inputs_to_proto(add_numbers, {"a": 40})
    flyte2_inputs = common_pb2.Inputs(literals=[common_pb2.NamedLiteral(name="a", value=inputs.literals["a"])])
    for message in (inputs, serialize_message(inputs), flyte2_inputs):
        assert inputs_from_proto(add_numbers, message) == {"a": 40}
    result = add_numbers.override(backend=backend).run(inputs_from_proto(add_numbers, inputs))
    literals = outputs_to_proto(add_numbers, result.outputs).literals
    assert {name: literal_from_proto(literal) for name, literal in literals.items()} == {"total": 42, "label": "sum"}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (literals_pb2.LiteralMap(literals={"a": literal_to_proto("1")}), "input a: expected int"),
        (literals_pb2.LiteralMap(literals={"c": literal_to_proto(1)}), "the task has no input 'c'"),
        (b"\x0a\x09short", "malformed"),
    ],
)
def test_inputs_from_proto_rejects_invalid_inputs(inputs, message):
    with pytest.raises(InputError, match=message):
        inputs_from_proto(add_numbers, inputs)
