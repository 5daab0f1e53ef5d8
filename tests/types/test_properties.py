"""Property tests over generated types and values."""

import dataclasses
import json
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Literal, NamedTuple, Optional, TypedDict
from uuid import UUID

import pydantic
from hypothesis import HealthCheck, example, given, settings, strategies as st
from jsonschema import validate

from dunnage import File
from dunnage.errors import TypeTransformerFailedError
from tests.support.conversions import ENGINE, from_json, round_trip_literal, to_json
from tests.support.type_cases import Color, Level

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=HealthCheck)

# Each entry is a type with a strategy for its values.
KEYS = [
    (int, st.integers(-(2**63), 2**63 - 1)),
    (str, st.text(max_size=5)),
    (bool, st.booleans()),
    (date, st.dates()),
    (UUID, st.uuids()),
    (Color, st.sampled_from(Color)),
    (Level, st.sampled_from(Level)),
    (Literal["a", "1"], st.sampled_from("a1")),
]
LEAVES = [
    *KEYS,
    (float, st.floats(allow_nan=False)),
    (bytes, st.binary(max_size=5)),
    (datetime, st.datetimes(timezones=st.just(UTC))),
    (time, st.times()),
    (timedelta, st.timedeltas(timedelta(-40_000), timedelta(40_000))),
    (Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
    (File, st.sampled_from([File("s3://bucket/a"), File("s3://bucket/b.csv", format="csv", hash="h")])),
    (int | str, st.integers(0, 9) | st.sampled_from(["5", ""])),
    (float | int | None, st.sampled_from([1, 1.0, None])),
]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["f0", "f1", "path"]), inner),
    max_leaves=6,
)


def make_record_case(kind, members):
    hints = {f"f{index}": hint for index, (hint, _) in enumerate(members)}
    cls = {
        "dataclass": lambda: dataclasses.make_dataclass("Data", hints.items()),
        "model": lambda: pydantic.create_model("Model", **hints),
        "named": lambda: NamedTuple("Named", hints.items()),
        "typed": lambda: TypedDict("Typed", hints),
    }[kind]()
    return cls, st.builds(cls, **{name: values for name, (_, values) in zip(hints, members, strict=True)})


def make_container_cases(inner):
    keys, member_lists = st.sampled_from(KEYS), st.lists(inner, min_size=1, max_size=3)
    return st.one_of(
        st.builds(make_record_case, st.sampled_from(["dataclass", "model"]), member_lists),
        st.builds(make_record_case, st.sampled_from(["named", "typed"]), member_lists),
        inner.map(lambda item: (list[item[0]], st.lists(item[1], max_size=3))),
        inner.map(lambda item: (Optional[item[0]], st.none() | item[1])),
        inner.map(lambda item: (item[0] | None, st.none() | item[1])),
        keys.map(lambda item: (set[item[0]], st.sets(item[1], max_size=2))),
        member_lists.map(
            lambda items: (tuple[*(hint for hint, _ in items)], st.tuples(*(values for _, values in items)))
        ),
        st.builds(lambda key, item: (dict[key[0], item[0]], st.dictionaries(key[1], item[1], max_size=2)), keys, inner),
    )


TYPES = st.recursive(st.sampled_from(LEAVES), make_container_cases, max_leaves=8)
TYPED_VALUES = TYPES.flatmap(lambda entry: st.tuples(st.just(entry[0]), entry[1]))


@SEEDED
@given(TYPED_VALUES)
def test_generated_value_round_trips_and_matches_schema(typed_value):
    python_type, value = typed_value
    data, transformer = to_json(value, python_type), ENGINE.transformer(python_type)
    for decoded in (round_trip_literal(value, python_type), from_json(data, python_type)):
        assert decoded == value
        assert json.dumps(to_json(decoded, python_type)) == json.dumps(data)
    validate(data, transformer.json_schema())


@SEEDED
@given(st.lists(TYPES, min_size=1, max_size=3), st.sampled_from(["dataclass", "model"]), st.data())
def test_guessed_class_preserves_generated_value(members, kind, data):
    python_type, values = make_record_case(kind, members)
    value, guessed = data.draw(values), ENGINE.guess_python_type(ENGINE.to_literal_type(python_type))
    rewritten = ENGINE.to_literal(ENGINE.to_python_value(ENGINE.to_literal(value, python_type), guessed), guessed)
    assert ENGINE.to_python_value(rewritten, python_type) == value


@SEEDED
@given(TYPES, TYPES, st.data())
def test_packed_union_round_trips_or_is_rejected(first, second, data):
    holder = dataclasses.make_dataclass("Holder", [("item", first[0] | second[0])])
    value = holder(data.draw(second[1]))
    try:
        decoded = round_trip_literal(value)
    except TypeTransformerFailedError as error:
        assert "would be read back as" in str(error)
    else:
        assert decoded == value


@SEEDED
@given(TYPES, JSON)
def test_arbitrary_json_decodes_to_valid_value_or_is_rejected(entry, data):
    transformer = ENGINE.transformer(entry[0])
    for decode, argument in ((transformer.from_json, data), (transformer.from_text, json.dumps(data))):
        values = []
        with suppress(TypeTransformerFailedError):
            values.append(decode(argument))
        for value in values:
            validate(transformer.to_json(value), transformer.json_schema())


@SEEDED
@given(st.timedeltas())
def test_timedelta_format_matches_pydantic_and_str(duration):
    assert to_json(duration) == pydantic.TypeAdapter(timedelta).dump_python(duration, mode="json")
    assert from_json(to_json(duration), timedelta) == from_json(str(duration), timedelta) == duration


class Timestamped(pydantic.BaseModel):
    at: datetime


OFFSETS = st.builds(timezone, st.timedeltas(timedelta(hours=-23), timedelta(hours=23)))


@SEEDED
@given(st.datetimes(timezones=st.none() | st.just(UTC) | OFFSETS | st.timezones()))
@example(datetime(999, 1, 2, 3, 4, 5, 6, UTC))
@example(datetime(2024, 1, 2, 3, 4, 5, 6000, timezone(timedelta(0), "GMT")))
def test_datetime_format_matches_isoformat(value):
    assert to_json(value) == value.isoformat()
    in_model = value.isoformat().removesuffix("+00:00") + "Z" if value.utcoffset() == timedelta(0) else to_json(value)
    assert to_json(Timestamped(at=value)) == {"at": in_model}
