"""Conversions of the recorded cases: those that the Flyte SDK supports, and those that it converts incorrectly."""

import base64
import json

import pytest
from jsonschema import validate

from dunnage import Plugins, TypeEngine
from dunnage.errors import NoTransformerError
from dunnage.types.literals import MESSAGEPACK, Binary
from tests.support import type_cases as cases
from tests.support.conversions import ENGINE, expect_rejection, round_trip_literal, to_json
from tests.types import unsupported

# A literal does not store a time zone or a file name.
LOSSY_CASES = {"datetime_naive", "datetime_offset", "file_custom_name"}
PICKLED_CASES = {"any_none", "dict_str_any", "dict_str_any_none"}
NORMALIZED_VALUES = {"float_given_int": 1.0, "dict_untyped_tuple": {"t": [1, 2]}}
EXPECTED_ERRORS = {
    "int_overflow": "a literal cannot represent 9223372036854775808",
    "int_given_bool": "expected int, got True",
    "date_given_datetime": "expected date, got datetime",
    "enum_given_value": "expected a member of Color, got 'red'",
    "dict_untyped_datetime": "['at']: datetime.datetime(2024, 1, 2, 0, 0) would not be read back",
    "dict_untyped_file": "['f']: File(",
    "dc_subclass_value": "expected Point, got its subclass Point3",
    "dc_union_same_fields": "item: Caption(text='x') would be read back as Label(text='x')",
    "dc_union_date_str": "item: '2024-01-02' would be read back as datetime.date(2024, 1, 2)",
    "dc_wrong_field_type": "n: expected int, got 2.9",
    "dc_huge_int": "n: a literal cannot represent 18446744073709551616",
    "dc_annotated_constraint": "n: Input should be greater than 0, got -1",
    "pd_secret": "password: a secret is never written",
    "pd_wrong_model": "expected User, got Reading(value=1.0)",
}
ALL_CASES = cases.CASES | unsupported.CASES
VALID_CASES = sorted(ALL_CASES.keys() - EXPECTED_ERRORS.keys() - PICKLED_CASES)


@pytest.mark.parametrize("name", [name for name in VALID_CASES if name not in LOSSY_CASES])
def test_literal_round_trip_preserves_value(name):
    python_type, value = ALL_CASES[name]
    assert repr(round_trip_literal(value, python_type)) == repr(NORMALIZED_VALUES.get(name, value))


@pytest.mark.parametrize("name", EXPECTED_ERRORS)
def test_to_literal_rejects_invalid_value_with_field_path(name):
    python_type, value = ALL_CASES[name]
    with expect_rejection(EXPECTED_ERRORS[name]):
        ENGINE.to_literal(value, python_type)


@pytest.mark.parametrize("name", sorted(PICKLED_CASES))
def test_any_without_pickle_plugin_has_json_but_no_literal(name):
    python_type, value = ALL_CASES[name]
    engine = TypeEngine(Plugins(installed=False))
    assert engine.transformer(python_type).to_json(value) == value
    with pytest.raises(NoTransformerError, match="install dunnage-pickle"):
        engine.to_literal(value, python_type)


@pytest.mark.parametrize("name", VALID_CASES)
def test_schema_is_valid_and_accepts_encoded_value(name):
    python_type, value = ALL_CASES[name]
    schema_data_pairs = [(ENGINE.transformer(python_type).json_schema(), to_json(value, python_type))]
    literal = ENGINE.to_literal(value, python_type)
    if isinstance(literal, Binary) and literal.tag == MESSAGEPACK:
        data = json.dumps(ENGINE.packer.unpack(literal), default=lambda content: base64.b64encode(content).decode())
        schema_data_pairs.append((ENGINE.to_literal_type(python_type).metadata or {}, json.loads(data)))
    for schema, data in schema_data_pairs:
        validate(data, schema)


@pytest.mark.parametrize("name", VALID_CASES)
def test_guessed_type_round_trips_literal(name):
    python_type, value = ALL_CASES[name]
    literal = ENGINE.to_literal(value, python_type)
    guessed_type = ENGINE.guess_python_type(ENGINE.to_literal_type(python_type))
    rewritten = ENGINE.to_literal(ENGINE.to_python_value(literal, guessed_type), guessed_type)
    assert repr(ENGINE.to_python_value(rewritten, python_type)) == repr(ENGINE.to_python_value(literal, python_type))
