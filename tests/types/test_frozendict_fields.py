"""`frozendict` as a field of a record and as a table row."""

import math
from dataclasses import field, make_dataclass
from datetime import date
from typing import Annotated, Any, TypedDict

import pydantic
import pytest
from jsonschema import validate

from dunnage import File
from dunnage_formats import Csv, Toml, Yaml
from tests.support.conversions import (
    ENGINE,
    Prefixing,
    assert_round_trip,
    expect_rejection,
    from_json,
    get_payload,
    read_output,
    to_json,
)
from tests.support.type_cases import Color

RECORD_FACTORIES = {
    "dataclass": lambda hint: make_dataclass("Record", [("items", hint)]),
    "model": lambda hint: pydantic.create_model("Record", items=(hint, ...)),
    "typed_dict": lambda hint: TypedDict("Record", {"items": hint}),
}


@pytest.mark.parametrize("make_record", RECORD_FACTORIES.values(), ids=RECORD_FACTORIES)
@pytest.mark.parametrize(
    ("hint", "items"),
    [
        (frozendict[str, int], frozendict(a=1)),
        (frozendict[int, date], frozendict({1: date(2024, 1, 2)})),
        (frozendict[Color, Color] | None, frozendict({Color.RED: Color.GREEN})),
        (frozendict[str, File], frozendict(a=File("s3://bucket/a"))),
        (Annotated[frozendict[str, int], pydantic.Field(min_length=1)], frozendict(a=1)),
    ],
)
def test_frozendict_field_round_trips(make_record, hint, items):
    cls = make_record(hint)
    assert_round_trip(cls(items=items), cls)
    validate(to_json(cls(items=items), cls), ENGINE.transformer(cls).json_schema())


@pytest.mark.parametrize("make_record", RECORD_FACTORIES.values(), ids=RECORD_FACTORIES)
def test_frozendict_field_with_invalid_item_is_rejected(make_record):
    with expect_rejection("items['a']: expected int, got '1'"):
        from_json({"items": {"a": "1"}}, make_record(frozendict[str, int]))


def test_enum_in_frozendict_field_of_model_is_packed_as_value():
    model = RECORD_FACTORIES["model"](frozendict[str, Color])
    assert get_payload(model(items=frozendict(a=Color.RED))) == {"items": {"a": Color.RED.value}}


def test_files_in_frozendict_field_with_serializer_are_relocated():
    options = {
        "serialize": lambda files: {name: file.path for name, file in files.items()},
        "deserialize": lambda paths: frozendict({name: File(path) for name, path in paths.items()}),
    }
    cls = make_dataclass("Record", [("items", frozendict[str, File], field(metadata=options))])
    with Prefixing():
        assert to_json(cls(frozendict(a=File("/a")))) == {"items": {"a": "/moved/a"}}
        items = from_json({"items": {"a": "/a"}}, cls).items
    assert (type(items), items["a"].path) == (frozendict, "/moved/a")


def test_infinity_in_frozendict_field_with_serializer_is_preserved():
    serializer = pydantic.WrapSerializer(lambda value, handler: handler(value))
    model = RECORD_FACTORIES["model"](Annotated[frozendict[str, Any], serializer])
    assert to_json(model(items=frozendict(a=math.inf))) == {"items": {"a": math.inf}}


@pytest.mark.parametrize(("output_format", "text"), [(Csv(), "a\n1\n"), (Yaml(), "a: 1"), (Toml(), "a = 1")])
def test_format_decodes_frozendict(output_format, text):
    assert repr(read_output(text, Annotated[frozendict[str, int], output_format])) == repr(frozendict(a=1))
