import math
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dunnage import ContainerTask, File
from dunnage.errors import InputError
from dunnage_cli.documents import read_inputs
from dunnage_cli.parameters import build_parameters
from tests.cli.tasks import Sample, echo_all_types
from tests.support import write_file


def parse_inputs_file(path, content, task=echo_all_types):
    write_file(path, content)
    return {name: input_value.value for name, input_value in read_inputs(path, build_parameters(task)).items()}


@pytest.mark.parametrize("text", ["007", "no", "1e3", "1.10", "True", "12:30", "0x1F", "1_000", "2024-02-01"])
def test_read_inputs_with_yaml_scalar_for_str_keeps_text_at_any_depth(text):
    document = f"code: {text}\nsample:\n  code: {text}\n  tags:\n  - {text}\nnames:\n  {text}: {text}\n"
    assert parse_inputs_file("i.yaml", document) == {
        "code": text,
        "sample": Sample(text, tags=[text]),
        "names": {text: text},
    }


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ("min-length: 09", {"min_length": 9}),
        ("numbers: [10, 1e3]", {"numbers": [10, 1000]}),
        ("ratio: .inf", {"ratio": math.inf}),
        ("paired: on", {"paired": True}),
        ("title: ~", {"title": None}),
        ("title: 'null'", {"title": "null"}),
        ("mode: 007", {"mode": "007"}),
        ("day: 2024-02-01", {"day": date(2024, 2, 1)}),
        ("int_or_str: 7", {"int_or_str": 7}),
        ("int_or_str: 007", {"int_or_str": "007"}),
        ("int_or_str: '7'", {"int_or_str": "7"}),
        ("untyped: [1, no, true, 007, !!str 2]", {"untyped": [1, "no", True, "007", "2"]}),
        ("files: [007]", {"files": [File("007")]}),
        (
            "untyped: &base {code: 1, depth: 2}\nsample: {<<: *base, depth: 3}",
            {"untyped": {"code": 1, "depth": 2}, "sample": Sample("1", 3)},
        ),
        ("---\ncode: a\n---\n", {"code": "a"}),
    ],
)
def test_read_inputs_with_yaml_parses_by_declared_type(document, expected):
    assert parse_inputs_file("i.yml", document) == expected


def test_read_inputs_with_bom_and_numeric_strings_parses_numbers():
    content = '\ufeff{"Min Length": "3", "ratio": "-Infinity"}\r\n'
    assert parse_inputs_file("i.json", content) == {"min_length": 3, "ratio": -math.inf}


@pytest.mark.parametrize("path", ["i.json", "i.yaml"])
def test_read_inputs_with_long_number_preserves_digits(path):
    task = ContainerTask("t", "i", ["true"], {"decimal": Decimal, "integer": int})
    assert parse_inputs_file(path, '{"decimal": 1.000000000000000001}', task) == {
        "decimal": Decimal("1.000000000000000001")
    }
    with pytest.raises(InputError, match="expected int"):
        parse_inputs_file(path, '{"integer": 4503599627370497.5}', task)


def test_read_inputs_with_relative_paths_resolves_against_file_directory():
    content = '{"files": ["b", "/c", "s3://d/e"], "sample": {"code": "", "reads": "f"}}'
    assert parse_inputs_file("sub/i.json", content) == {
        "files": [File("sub/b"), File("/c"), File("s3://d/e")],
        "sample": Sample("", reads=File("sub/f")),
    }


def test_read_inputs_with_relative_table_path_resolves_against_file_directory():
    pq.write_table(table := pa.table({"n": [1, 2]}), write_file("sub/t.parquet"))
    task = ContainerTask("t", "i", ["true"], {"table": pa.Table})
    assert parse_inputs_file("sub/i.json", '{"table": "t.parquet"}', task) == {"table": table}


ALIAS_BOMB = "untyped:\n- &a0 [x, x]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("i.json", '{"cod": "a"}', "Did you mean 'code'"),
        ("i.json", '{"code": "a", "code": "b"}', "duplicate key 'code'"),
        ("i.json", '{"code": "a", "CODE": "b"}', "input code is set twice"),
        ("i.json", '{"code": 7}', "expected str"),
        ("i.json", '{"ratio": 1e999}', "too large"),
        ("i.json", '{\n"code": "a",}', "line 2: invalid JSON"),
        ("i.json", "[{}]", "one object"),
        pytest.param("i.json", "[" * 500_000, "too deeply|invalid JSON", id="too-deep"),
        ("i.json", "\n", "is empty"),
        ("i.yaml", "code: a\ncode: b", "duplicate key 'code'"),
        ("i.yaml", "code: a\n---\ncode: b", "one object"),
        ("i.yaml", "code: a\n\ttitle: b", "line 2, column 1: invalid YAML"),
        ("i.yaml", "min_length: 010", "octal"),
        ("i.yaml", "code: !important", "Quote"),
        ("i.yaml", "code: {{x}}", "Quote"),
        ("i.yaml", "min_length: 1:30", "expected int"),
        ("i.yaml", "untyped: &a [*a]", "contains a reference cycle"),
        ("i.yaml", "untyped: " + "[" * 100_000, "too deeply|nesting depth"),
        ("i.yaml", ALIAS_BOMB, "aliases"),
        ("sub/i.yaml", "files: [a.txt]", r"write \.\./a\.txt"),
    ],
    ids=lambda value: value[:24],
)
def test_read_inputs_with_invalid_file_raises_input_error(path, content, message):
    with pytest.raises(InputError, match=message):
        parse_inputs_file(path, content)
