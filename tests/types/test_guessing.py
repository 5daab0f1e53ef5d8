import dataclasses
import enum
from datetime import date

import pytest
from pydantic import BaseModel

from dunnage import Dir, File
from dunnage.errors import TypeTransformerFailedError
from dunnage.types import make_packed_type
from dunnage_records import DATACLASS_TAG, MODEL_TAG
from tests.support import type_cases as cases
from tests.support.conversions import ENGINE, get_payload, round_trip_literal
from tests.types import unsupported

TAGS = [DATACLASS_TAG, MODEL_TAG]


def guess_type(python_type):
    return ENGINE.guess_python_type(ENGINE.to_literal_type(python_type))


def decode_with_guessed_type(name):
    python_type, value = (cases.CASES | unsupported.CASES)[name]
    return ENGINE.to_python_value(ENGINE.to_literal(value, python_type), guess_type(python_type))


def test_guessed_fields_have_original_types():
    assert decode_with_guessed_type("dc_unions").either == "7"
    assert decode_with_guessed_type("dc_times").day == date(2024, 2, 29)
    assert decode_with_guessed_type("dc_loose").by_id == {1: "one"}
    assets = decode_with_guessed_type("pd_file_dir")
    assert (type(assets.folder), type(assets.more[0])) == (Dir, File)
    color = decode_with_guessed_type("pd_enums").color
    assert isinstance(color, enum.Enum) and (type(color).__name__, color.name) == ("Color", "RED")
    holder = decode_with_guessed_type("dc_holds_model")
    assert dataclasses.is_dataclass(holder) and isinstance(holder.user, BaseModel)


def test_guessed_class_preserves_defaults():
    assert dataclasses.asdict(guess_type(cases.Defaults)("n")) == dataclasses.asdict(cases.Defaults("n"))
    assert guess_type(cases.Team)(lead={"name": "a"}).model_dump() == cases.Team(lead={"name": "a"}).model_dump()


def test_guessed_recursive_class_encodes_original_payload():
    node, tree = guess_type(cases.Node), guess_type(cases.Tree)
    assert get_payload(node(1, node(2))) == get_payload(cases.Node(1, cases.Node(2)))
    assert get_payload(tree(value=1, children=[{"value": 2}])) == get_payload(cases.CASES["pd_recursive"][1])


@pytest.mark.parametrize("tag", TAGS)
def test_code_in_schema_is_not_executed(tag, tmp_path):
    code = f"open({str(tmp_path / 'executed')!r}, 'w')"
    keys = [code, f"x={code}", "class", "__init__", "_hidden", "a-b", "self", "model_config", "copy", "ﬁ", "'\n"]
    properties = {key: {"type": "string", "default": code, "title": code} for key in keys}
    cls = ENGINE.guess_python_type(make_packed_type({"type": "object", "title": code, "properties": properties}, tag))
    assert get_payload(round_trip_literal(cls())) == dict.fromkeys(keys, code)
    assert not list(tmp_path.glob("executed"))


@pytest.mark.parametrize("tag", TAGS)
@pytest.mark.parametrize("schema", [{"$ref": "other.json"}, {"$ref": "#/$defs/Gone"}, {"type": "os.system"}, "int"])
def test_invalid_schema_is_rejected(tag, schema):
    with pytest.raises(TypeTransformerFailedError, match="cannot build a type from the schema"):
        ENGINE.guess_python_type(make_packed_type({"type": "object", "properties": {"a": schema}}, tag))
