"""Validation of the definition of a task."""

import pytest

from dunnage import GPU, Backoff, Cache, ContainerTask, File, Resources, Secret, Stdout
from dunnage.errors import DefinitionError


class Opaque: ...


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"command": "echo hi"}, "command must be a list"),
        ({"arguments": [5]}, "arguments must be a list"),
        ({"image": ""}, "image must be"),
        ({"inputs": {"../x": int}}, "cannot name an input"),
        ({"inputs": {"x": Opaque}}, "input x: .*Opaque"),
        ({"outputs": {"x": list[Opaque]}}, "output x: .*Opaque"),
        ({"outputs": {"x": "int"}}, "output x"),
        ({"outputs": {"x": Stdout | None}}, "output x: a stream"),
        ({"inputs": {"b": bytes}, "arguments": ["{{.inputs.b}}"]}, "/var/inputs/b"),
        ({"inputs": {"f": list[File] | None}, "arguments": ["{{.inputs.f}}"]}, "/var/inputs/f"),
        ({"timout": 3}, "Did you mean 'timeout'"),
        ({"timeout": -1}, "timeout"),
        ({"timeout": "30s"}, "timeout"),
        ({"retries": 1.5}, "retries"),
        ({"cache": True}, "cache"),
        ({"cache": Cache("auto", ignored_inputs="x")}, "ignored_inputs: there is no input 'x'"),
        ({"writable_inputs": ["x"]}, "writable_inputs"),
        ({"pull": "sometimes"}, "pull must be one of"),
        ({"env_vars": {"A": 1}}, r"env_vars\['A'\]"),
        ({"metadata_format": "XML"}, "XML"),
        ({"input_data_dir": "inputs"}, "absolute"),
        ({"input_data_dir": "/var"}, "must be outside"),
        ({"mounts": {"/a": "/var/outputs/a"}}, "must be outside"),
    ],
)
def test_invalid_definition_raises_definition_error(definition, message):
    with pytest.raises(DefinitionError, match=message):
        ContainerTask(**{"name": "t", "image": "i", "command": ["true"], **definition})


@pytest.mark.parametrize(
    "make_value",
    [
        lambda: Resources(memory="2GB"),
        lambda: Resources(memory="512m"),
        lambda: Resources(cpu=(2, 1)),
        lambda: Resources(gpu="T4:x"),
        lambda: Backoff(1, factor=2),
        lambda: Cache("override"),
        lambda: Secret("key", mount="/elsewhere"),
    ],
)
def test_invalid_option_value_raises_definition_error(make_value):
    with pytest.raises(DefinitionError):
        make_value()


def test_resources_parse_quantities():
    resources = Resources(cpu=("500m", "1500m"), memory="1.5Gi", gpu="T4:2", shm="auto")
    assert (resources.cpu_limit, resources.memory_limit, resources.shm_bytes) == (1.5, 3 << 29, 3 << 29)
    assert resources.accelerator == GPU("T4", 2)
