from datetime import timedelta
from pathlib import Path

import pytest
import yaml
from flyteidl2.core.literals_pb2 import LiteralMap

from dunnage import AllInputs, ContainerTask, File
from dunnage.errors import InputError
from dunnage.types.literals import Blob, BlobType
from dunnage_flyteidl import literal_from_proto
from dunnage_flyteidl.yaml_inputs import write_yaml
from tests.engines import IMAGE


def make_copy_task(file_name, metadata_format, **options):
    command = ["cp", f"/var/inputs/{file_name}", "/var/outputs/all"]
    inputs = {"n": int, "delay": timedelta, "text": File}
    return ContainerTask("t", IMAGE, command, inputs, outputs={"all": File}, metadata_format=metadata_format, **options)


def test_proto_format_stages_inputs_pb(backend):
    output = make_copy_task("inputs.pb", "PROTO", backend=backend)(3, timedelta(seconds=90), __file__)
    literals = LiteralMap.FromString(Path(output).read_bytes()).literals
    assert {name: literal_from_proto(literal) for name, literal in literals.items()} == {
        "n": 3,
        "delay": timedelta(seconds=90),
        "text": Blob("/var/inputs/text", BlobType()),
    }


def test_yaml_format_stages_inputs_yaml(backend):
    output = make_copy_task("inputs.yaml", "YAML", backend=backend)(3, timedelta(), __file__)
    inputs = yaml.safe_load(Path(output).read_text())
    assert (list(inputs), inputs["n"], inputs["text"]) == (["n", "delay", "text"], 3, "/var/inputs/text")


def test_proto_format_rejects_int_outside_int64():
    with pytest.raises(InputError, match="input n: "):
        make_copy_task("inputs.pb", "PROTO").preview({"n": 2**64, "delay": timedelta(), "text": __file__})


@pytest.mark.parametrize(
    "text", ["1e3", "0o7", "y", "N", "no", "null", "~", "", "1:30", "2024-01-01", "a\nb: c", "é #"]
)
def test_write_yaml_quotes_ambiguous_string(text):
    _, content = write_yaml(AllInputs({"value": text}, dict))
    assert content.startswith((b'value: "', b"value: '"))
    assert yaml.safe_load(content) == {"value": text}


def test_write_yaml_uses_no_alias_for_repeated_value():
    shared_list = [1]
    assert write_yaml(AllInputs({"a": shared_list, "b": shared_list}, dict))[1] == b"a:\n- 1\nb:\n- 1\n"
