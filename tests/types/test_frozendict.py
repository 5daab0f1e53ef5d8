"""`frozendict` as an annotation, and as a value of other mapping types."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

import pytest
from jsonschema import validate
from pydantic import BaseModel

from dunnage import File
from dunnage.types import ContainerForm
from tests.support import make_host_task, write_file
from tests.support.conversions import (
    ENGINE,
    assert_round_trip,
    expect_rejection,
    from_json,
    read_output,
    round_trip_literal,
    to_json,
)


@dataclass(frozen=True)
class Settings:
    limits: frozendict[str, int]


class SettingsModel(BaseModel):
    limits: frozendict[str, int]


CASES = [
    (frozendict, frozendict(a=1, b=[None, "x"])),
    (frozendict[str, int], frozendict()),
    (frozendict[str, int], frozendict(b=2, a=1)),
    (frozendict[int, date], frozendict({1: date(2024, 1, 2)})),
    (frozendict[str, frozendict[str, float]], frozendict(a=frozendict(b=0.5))),
    (list[frozendict[str, int]], [frozendict(a=1)]),
    (set[frozendict[str, int]], {frozendict(a=1)}),
    (frozendict[str, int] | None, frozendict(a=1)),
    (frozendict[str, int] | list[int], frozendict(a=1)),
    (Settings, Settings(frozendict(a=1))),
    (SettingsModel, SettingsModel(limits=frozendict(a=1))),
]


@pytest.mark.parametrize(("python_type", "value"), CASES, ids=str)
def test_frozendict_round_trips_and_matches_schema(python_type, value):
    assert_round_trip(value, python_type)
    validate(to_json(value, python_type), ENGINE.transformer(python_type).json_schema())


@pytest.mark.parametrize(
    ("frozen_type", "dict_type"),
    [(frozendict, dict), (frozendict[str, int], dict[str, int]), (frozendict[int, str], dict[int, str])],
    ids=str,
)
def test_frozendict_has_schema_and_literal_type_of_dict(frozen_type, dict_type):
    assert ENGINE.transformer(frozen_type).json_schema() == ENGINE.transformer(dict_type).json_schema()
    assert ENGINE.to_literal_type(frozen_type) == ENGINE.to_literal_type(dict_type)


def test_frozendict_annotation_accepts_dict_value():
    assert repr(round_trip_literal({"a": 1}, frozendict[str, int])) == repr(frozendict(a=1))


def test_invalid_frozendict_item_is_rejected_with_key():
    with expect_rejection("['a']: expected int, got 'x'"):
        to_json(frozendict(a="x"), frozendict[str, int])
    with expect_rejection("['a']: expected int, got 2.5"):
        from_json({"a": 2.5}, frozendict[str, int])


@pytest.mark.parametrize(
    "python_type", [dict, dict[str, int], Mapping[str, int], dict[str, int] | list[int], Any], ids=str
)
def test_frozendict_value_is_accepted_for_other_mapping_types(python_type):
    assert repr(ENGINE.transformer(python_type).to_json(frozendict(a=1))) == "{'a': 1}"
    assert round_trip_literal(frozendict(a=1), python_type) == {"a": 1}


def test_frozendict_inside_untyped_dict_is_decoded_as_dict():
    assert repr(round_trip_literal({"inner": frozendict(a=1)}, dict)) == "{'inner': {'a': 1}}"


@pytest.mark.parametrize("input_type", [frozendict, frozendict[str, int], dict[str, int], Any], ids=str)
@pytest.mark.parametrize("output_type", [frozendict, frozendict[str, int]], ids=str)
def test_task_reads_and_returns_frozendict(input_type, output_type):
    task = make_host_task("cp /var/inputs/counts /var/outputs/copy", {"counts": input_type}, {"copy": output_type})
    assert repr(task(counts=frozendict(a=1))) == repr(frozendict(a=1))


def test_frozendict_of_files_is_staged_as_directory(tmp_path):
    assert ENGINE.transformer(frozendict[str, File]).form is ContainerForm.FILES
    files = frozendict(a=File(write_file(tmp_path / "1.txt", "one")), b=File(write_file(tmp_path / "2.txt", "two")))
    script = "cat /var/inputs/files/a /var/inputs/files/b > /var/outputs/text"
    assert make_host_task(script, {"files": frozendict[str, File]}, {"text": str})(files=files) == "onetwo"


def test_output_directory_is_read_as_frozendict_of_files():
    files = read_output({"a": "one", "b": "two"}, frozendict[str, File])
    assert type(files) is frozendict
    assert {name: file.read_text() for name, file in files.items()} == {"a": "one", "b": "two"}
