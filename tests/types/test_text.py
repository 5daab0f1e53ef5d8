"""Conversions to and from the text and JSON that containers, command lines and tools use."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal
from uuid import UUID

import pytest

from dunnage.errors import TypeTransformerFailedError
from tests.support.conversions import ENGINE, expect_rejection, from_json, to_json
from tests.support.type_cases import SAMPLE_UUID, Color, Level, Point, Span
from tests.types.unsupported import Perm

VALID_TEXTS = [
    (str, " 007\n", " 007\n"),
    *((int, text, 42) for text in ("42", " +42\r\n", "042", "42.0", "4.2e1")),
    (int, "1" + "0" * 30, 10**30),
    (float, " 1e-3 ", 0.001),
    (float, "3", 3.0),
    (float, "-Infinity", float("-inf")),
    (float, "NaN", float("nan")),
    *((bool, text, True) for text in ("true", "T", "Yes", " 1\n")),
    *((bool, text, False) for text in ("FALSE", "f", "no", "0")),
    (datetime, "2024-03-09T17:05:42Z\n", datetime(2024, 3, 9, 17, 5, 42, tzinfo=UTC)),
    (datetime, "2024-03-09 17:05:42,123456789+00:00", datetime(2024, 3, 9, 17, 5, 42, 123456, tzinfo=UTC)),
    (date, " 2024-02-29", date(2024, 2, 29)),
    (time, "06:07", time(6, 7)),
    *((timedelta, text, timedelta(minutes=90)) for text in ("1:30:00", "1h30m", "1.5h", "PT1H30M", "PT1,5H", "5400s")),
    *((timedelta, text, timedelta(seconds=-1.5)) for text in ("-1 day, 23:59:58.500000", "-1.5s", "-PT1.5S")),
    (timedelta, "0:00:00.5", timedelta(seconds=0.5)),
    (timedelta, "2 days, 3:00:00", timedelta(days=2, hours=3)),
    (timedelta, "1ms2µs3000ns", timedelta(microseconds=1005)),
    (timedelta, "P1W1D", timedelta(days=8)),
    (timedelta, "0", timedelta()),
    *((Color, text, Color.RED) for text in ("RED", " red\n")),
    (Level, "10", Level.HIGH),
    *((Perm, text, Perm.READ | Perm.WRITE) for text in ("READ|WRITE", "3")),
    (Literal["a", "b"], " b ", "b"),
    (Literal[1, "x", None], "1", 1),
    (Path, "a/b ", Path("a/b")),
    (UUID, str(SAMPLE_UUID).upper(), SAMPLE_UUID),
    (Decimal, "1.10", Decimal("1.10")),
    (int | str, "5", 5),
    (str | int, "5", "5"),
    (int | None, "null", None),
    (str | None, "null", "null"),
    (Any, "[1]", [1]),
    (Any, "word", "word"),
    (Point, '{"x": 3.0, "y": NaN}', Point(3, float("nan"))),
    (Span, '[1, "a"]', Span(1, "a")),
    (dict[int, bool], '{"1": true}', {1: True}),
]
INVALID_TEXTS = {
    int: ["", "1_000", "١٢", "2.9", "0x10", "1 2", "true", "1e999999"],
    float: ["", "1_0.5", "１.5", "1,5", "1e999"],
    bool: ["", "2", "on", "None"],
    date: ["2024-01-02T03:04:05", "2023-02-29", "٢٠٢٤-01-02"],
    datetime: ["", "1700000000"],
    timedelta: ["", "90", "1:30", "1:75:00", "P", "PT", "P1M", "1h 30", "1_0s", "9" * 20 + "h"],
    Color: ["", "Red", "blue"],
    Level: ["true", "2"],
    Perm: ["4", "READ|RUN", "-1"],
    Literal["a"]: ["A"],
    Decimal: ["1_0", "abc"],
    Path: [" "],
    list[int]: ["", "12", "[1,]", "[" * 100_000],
}


@pytest.mark.parametrize(("python_type", "text", "value"), VALID_TEXTS)
def test_from_text_parses_valid_text(python_type, text, value):
    assert repr(ENGINE.transformer(python_type).from_text(text)) == repr(value)


@pytest.mark.parametrize("python_type", INVALID_TEXTS, ids=str)
def test_from_text_rejects_invalid_text(python_type):
    for text in INVALID_TEXTS[python_type]:
        with pytest.raises(TypeTransformerFailedError):
            ENGINE.transformer(python_type).from_text(text)


@pytest.mark.parametrize(
    ("python_type", "value", "text"),
    [
        (bool, True, "true"),
        (int | None, None, "null"),
        (int, 2**70, str(2**70)),
        (float, 1, "1.0"),
        (Color, Color.RED, "RED"),
        (Perm, Perm(0), "0"),
        (datetime, datetime(2024, 1, 2, 3, 4, 5), "2024-01-02T03:04:05"),
        (timedelta, timedelta(seconds=90), "0:01:30"),
        (tuple[int, str], (1, "é"), '[1, "é"]'),
        (set[str], set("cab"), '["a", "b", "c"]'),
        (Any, "word", "word"),
        (Any, {"at": date(2024, 1, 2)}, '{"at": "2024-01-02"}'),
    ],
)
def test_to_text_formats_value(python_type, value, text):
    assert ENGINE.transformer(python_type).to_text(value) == text


@pytest.mark.parametrize(
    ("python_type", "data", "message"),
    [
        (dict[str, list[Point]], {"k": [{"x": 1, "y": 1}, {"x": 2.9, "y": 1}]}, "['k'][1].x: expected int, got 2.9"),
        (Point, {"x": "1", "y": 1}, "x: expected int, got '1'"),
        (Point, {"x": 1, "y": True}, "y: expected float, got True"),
        (Point, {"x": 1}, "y: missing"),
        (Point, {"x": 1, "yy": 1}, "Point has no field 'yy'. Did you mean 'y'?"),
        (Point | None, {"x": 1}, "y: missing"),
        (int, 2.0**53, "expected int, got 9007199254740992.0, a float too large"),
        (str, 5, "expected str, got 5"),
        (list[str], "abc", "expected a list"),
        (tuple[int, int], [1, 2, 3], "expected a list of 2"),
        (tuple[int, int], [1, None], "[1]: expected int"),
        (dict[int, int], {"1": 1, "1.0": 2}, "two keys of"),
        (dict[int, int], {"a": 1}, "['a']: as a key, expected int"),
        (Decimal, 0.1 + 0.2, "expected Decimal (use a string for more than 15 digits)"),
        (int | str, [], "expected int | str, got []"),
    ],
)
def test_from_json_rejects_data_without_coercion(python_type, data, message):
    with expect_rejection(message):
        from_json(data, python_type)


@pytest.mark.parametrize(
    ("python_type", "value", "message"),
    [
        (float, 2**53 + 1, "expected float, got 9007199254740993, which no float represents exactly"),
        (int, Level.LOW, "expected int"),
        (list[int], (1,), "expected list"),
        (Literal[1], True, "expected one of 1, got True"),
        (Span, (1,), "expected a Span of 2"),
        (dict[int | str, int], {1: 1, "1": 2}, "two keys of"),
        (list, [object()], "[0]: expected plain data"),
    ],
)
def test_to_json_rejects_invalid_value(python_type, value, message):
    with expect_rejection(message):
        to_json(value, python_type)
