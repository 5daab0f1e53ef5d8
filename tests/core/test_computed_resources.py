"""Resources that are computed from a call's inputs, and their growth across retries."""

import pickle
from dataclasses import dataclass

import pytest

from dunnage import File, Resources, RetryStrategy, Stdout
from dunnage.errors import ContainerFailed, DefinitionError, InputError
from dunnage_cli.introspection import describe_task
from dunnage_flyteidl.portability import check_portability
from tests.support import make_host_task, write_file

SCRIPT = "echo {{.resources.memory_mib}}"


@dataclass(frozen=True)
class Sample:
    lanes: list[File]


def compute_resources(reads):
    return Resources(memory=f"{reads.size}Mi")


def make_sized_task(**options):
    return make_host_task(SCRIPT, {"reads": File}, {"text": Stdout}, **{"resources": compute_resources, **options})


def test_map_uses_resources_of_each_item(tmp_path):
    items = [{"reads": write_file(tmp_path / str(size), "x" * size)} for size in (8, 16, 8)]
    assert list(make_sized_task().map(items)) == ["8", "16", "8"]


def test_function_receives_declared_types(tmp_path):
    task = make_host_task(
        SCRIPT, {"sample": Sample}, {"text": Stdout}, resources=lambda sample: compute_resources(sample.lanes[0])
    )
    path = write_file(tmp_path / "a", "x" * 8)
    assert [task(sample=sample) for sample in (Sample([path]), {"lanes": [str(path)]})] == ["8", "8"]


def test_size_of_lazy_file_creates_no_path():
    reads = make_host_task("printf 12345678 > {{.outputs.reads}}", outputs={"reads": File}, cache="auto").submit()
    future = make_sized_task().submit(reads=reads)
    assert (future.result(), future.record.resources) == ("8", Resources(memory="8Mi"))
    assert reads.result().lazy_content


def test_cache_key_uses_computed_values(tmp_path):
    task, inputs = make_sized_task(cache="auto"), {"reads": write_file(tmp_path / "a", "x" * 8)}
    task.run(inputs)
    assert task.override(resources=Resources(memory="8Mi")).run(inputs).cached
    assert task.override(resources=lambda: Resources(memory="9Mi")).run(inputs).outputs == {"text": "9"}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda reads: 1 / 0, "raised ZeroDivisionError"),
        (lambda reads: {"cpu": 1}, "must return Resources, got"),
        (lambda reads: Resources(memory="much"), "memory must be a positive quantity"),
    ],
)
def test_failing_function_raises_input_error(function, message, tmp_path):
    with pytest.raises(InputError, match=message):
        make_sized_task(resources=function)(reads=write_file(tmp_path / "a"))


def test_unknown_parameter_raises_at_definition():
    with pytest.raises(DefinitionError, match=r"resources: there is no input 'read'\. Did you mean 'reads'"):
        make_sized_task(resources=lambda read: Resources())


def test_task_with_function_is_pickled_and_inspected_but_not_serialized(tmp_path):
    task = pickle.loads(pickle.dumps(make_sized_task()))
    assert task(reads=write_file(tmp_path / "a", "x" * 8)) == "8"
    assert describe_task(task)["options"]["resources"] == {"function": "compute_resources(reads)"}
    with pytest.raises(DefinitionError, match="'resources' is a function"):
        check_portability(task)


def test_retries_grow_memory_up_to_cap_and_timeout_by_factor(monkeypatch):
    retries = RetryStrategy(3, memory_factor=2, max_memory="20Mi", timeout_factor=1.5)
    task = make_host_task("exit 1", resources=lambda: Resources(memory="8Mi"), timeout=100, retries=retries)
    attempts = []

    def record_attempt(hook, record, **arguments):
        if hook == "dunnage_call_started":
            attempts.append((record.resources.memory, record.request.options.timeout.max_runtime))

    monkeypatch.setattr(task.engine.plugins, "notify", record_attempt)
    with pytest.raises(ContainerFailed):
        task()
    assert attempts == [("8Mi", 100), ("16Mi", 150), ("20Mi", 225), ("20Mi", 337.5)]


def test_cap_below_initial_memory_does_not_reduce_it():
    assert Resources(memory="1Gi").with_more_memory(2, "512Mi").memory == "1024Mi"


def test_retry_setting_without_effect_raises_at_definition():
    with pytest.raises(DefinitionError, match="requires a memory_factor"):
        RetryStrategy(1, max_memory="1Gi")
    with pytest.raises(DefinitionError, match="require an initial timeout"):
        make_host_task("true", retries=RetryStrategy(1, timeout_factor=2))


def test_configuration_tables_merge_with_result_by_key(tmp_path, monkeypatch):
    text = '[defaults]\nresources = { memory = "1Gi", disk = "1Gi" }\n[tasks."*"]\nresources = { cpu = 0.5 }\n'
    monkeypatch.setenv("DUNNAGE_CONFIG", str(write_file(tmp_path / "dunnage.toml", text)))
    task = pickle.loads(pickle.dumps(make_sized_task()))
    record = task.run({"reads": write_file(tmp_path / "a", "x" * 8)}).record
    assert record.resources == Resources(cpu=0.5, memory="8Mi", disk="1Gi")
