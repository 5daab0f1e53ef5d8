import shlex
from datetime import date

import pytest

from dunnage import ContainerTask, File
from dunnage.errors import InputError
from dunnage_cli.flags import FlagParser
from tests.cli.tasks import Color, Sample, echo_all_types


def parse_flags(line, task=echo_all_types):
    flag_parser = FlagParser(task)
    other_arguments = flag_parser.consume_arguments(shlex.split(line))
    return {name: input_value.value for name, input_value in flag_parser.parse_inputs().items()}, other_arguments


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--code 007", {"code": "007"}),
        ("--code ''", {"code": ""}),
        ("--code -h", {"code": "-h"}),
        ("--code=--help=me", {"code": "--help=me"}),
        ("--min-length -5", {"min_length": -5}),
        ("--min_length=5", {"min_length": 5}),
        ("--ratio -1e-3", {"ratio": -0.001}),
        ("--paired --code x", {"paired": True, "code": "x"}),
        ("--no-paired", {"paired": False}),
        ("--paired false", {"paired": False}),
        ("--paired=no", {"paired": False}),
        ("--limit null", {"limit": None}),
        ("--title null", {"title": "null"}),
        ("--no-title", {"title": None}),
        ("--day 2024-02-01 --color BLUE", {"day": date(2024, 2, 1), "color": Color.BLUE}),
        ("--numbers 1 -2 --numbers 3", {"numbers": [1, -2, 3]}),
        ("--numbers 1", {"numbers": [1]}),
        ("--numbers []", {"numbers": []}),
        ("--files a b --code x", {"files": [File("a"), File("b")], "code": "x"}),
        ("""--files '["a"]'""", {"files": [File("a")]}),
        ("""--sample '{"code": "1", "reads": "a"}'""", {"sample": Sample("1", reads=File("a"))}),
    ],
)
def test_flag_parser_with_valid_flags_returns_typed_values(line, expected):
    assert parse_flags(line) == (expected, [])


def test_flag_parser_with_other_arguments_returns_them_unchanged():
    assert parse_flags("--paired rows.csv --backend host") == ({"paired": True}, ["rows.csv", "--backend", "host"])


def test_flag_parser_with_colliding_flags_prefers_exact_input_name():
    task = ContainerTask("t", "i", ["true"], {"a-b": int, "a_b": int, "no-x": int, "x": bool})
    assert parse_flags("--a-b 1 --a_b 2 --no-x 3", task) == ({"a-b": 1, "a_b": 2, "no-x": 3}, [])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--code", "requires a value"),
        ("--code --dry-run", "--code=VALUE"),
        ("--code a --code b", "more than once"),
        ("--numbers 1 --no-numbers", "more than once"),
        ("--no-paired=true", "takes no value"),
        ("--numbers 1 x", r"numbers\[1\]: expected int"),
        ("--ratio 1,5", "decimal point"),
        ("--min-length 1.000", "thousands"),
        ("--day 01/02/2024", "YYYY-MM-DD"),
        ("--sample '{\"code\": 1}'", "sample.code: expected str"),
    ],
)
def test_flag_parser_with_invalid_flags_raises_input_error(line, message):
    with pytest.raises(InputError, match=message):
        parse_flags(line)
