"""The results of `dunnage map` as CSV, and as the rows of another map."""

import csv
import io
import json
import re

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from dunnage import ContainerTask, File
from dunnage.errors import InputError
from dunnage_cli import map_results
from dunnage_cli.map_results import CsvWriter, Row
from dunnage_formats.sheets import InputValue
from tests.cli.conftest import TASK_FILE, parse_row_arguments, run_cli
from tests.cli.tasks import count_lines
from tests.support import write_file

CELL_TEXT = st.text("=+-@'\" \t\r\n,#\x1b\x9b\udc80é1a", max_size=5)


def format_result(inputs, outputs):
    return json.dumps({"inputs": inputs, "outputs": outputs})


@pytest.mark.parametrize("result_format", ["jsonl", "csv"])
def test_map_with_previous_results_runs_succeeded_rows_only(result_format):
    write_file("in/b.txt", "the one\nno\none\n")
    write_file("in/c.txt", "nothing\n")
    write_file("in/rows.csv", "Sample,text,other\n=s1,b.txt,b.txt\ns2,c.txt,\n")
    first = run_cli("map", f"{TASK_FILE}:select_lines", "in/rows.csv", "--format", result_format, "--word", "one")
    results_path = str(write_file(f"out/first.{result_format}", first.stdout))

    second = run_cli("map", f"{TASK_FILE}:count_lines", results_path, "--column", "text=o0", "--word", "the")
    succeeded, failed = second.json_lines
    assert (succeeded["columns"]["Sample"], succeeded["outputs"]) == ("=s1", {"o0": 1})
    assert (failed["columns"]["Sample"], failed["error"][:34]) == ("s2", "not run, as an earlier map failed:")
    assert (second.exit_code, second.stderr.splitlines()[-1]) == (1, "2 rows: 1 ran, 0 cached, 1 failed")

    # A path in a passthrough column is still relative to the first sheet's directory.
    arguments = parse_row_arguments(count_lines, first.stdout, results_path, columns=["text=other", "word"])
    assert arguments[0]["text"].path.endswith("in/b.txt")


def test_map_with_csv_format_prints_columns_inputs_status_outputs_error():
    rows_path = write_file("rows.csv", "id,o0,word\n-5,@x,one\n+1+1,,owl\n")
    result = run_cli("map", f"{TASK_FILE}:count_lines", rows_path, "--text", "a.txt", "--format", "csv")
    header, succeeded, failed = csv.reader(io.StringIO(result.stdout.decode()))
    assert header == ["id", "o0 (earlier)", "text", "word", "dunnage_status", "o0", "dunnage_error"]
    assert succeeded == ["-5", "'@x", "a.txt", "one", "succeeded", "1", ""]
    assert failed[:-1] == ["'+1+1", "", "a.txt", "owl", "failed", ""]
    assert "status 1" in failed[-1]


@settings(database=None, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(CELL_TEXT.filter(lambda text: "\udc80" not in text), CELL_TEXT)
def test_csv_writer_with_any_text_round_trips_without_formulas(monkeypatch, text, heading):
    lines = []
    monkeypatch.setattr(map_results, "write_line", lines.append)
    row = Row({}, {}, {f"{heading}x": heading})
    CsvWriter([row], [], ["text"]).write_row(row, {"text": text})
    csv_text = "\n".join(lines)
    for cells in csv.reader(io.StringIO(csv_text)):
        assert not [cell for cell in cells if re.match(r"\s*[=+@-]", cell) and not re.fullmatch(r"[+-]1+", cell)]
    assert set(csv_text).isdisjoint("\x1b\x9b\r")
    assert parse_row_arguments(ContainerTask("t", "i", ["true"], {"text": str}), csv_text) == [{"text": text}]


def test_read_rows_with_output_named_as_previous_input_uses_output():
    write_file("b.txt", "")
    content = format_result({"text": "a.txt"}, {"text": "b.txt"})
    assert parse_row_arguments(count_lines, content) == [{"text": File("b.txt")}]


def test_read_rows_with_unmapped_output_file_rejects_previous_input_file():
    write_file("b.txt", "")
    content = format_result({"text": "a.txt"}, {"o0": "b.txt"})
    with pytest.raises(InputError, match="--column text=o0"):
        parse_row_arguments(count_lines, content)
    assert parse_row_arguments(count_lines, content, ignored_columns=["o0"]) == [{"text": File("a.txt")}]


def test_read_rows_with_previous_input_overriding_default_requires_option():
    content = format_result({"word": "owl"}, {"text": "a.txt"})
    with pytest.raises(InputError, match="--column word=word"):
        parse_row_arguments(count_lines, content)
    assert parse_row_arguments(count_lines, content, columns=["word"])[0]["word"] == "owl"
    shared_inputs = {"word": InputValue("cat", "cat")}
    assert parse_row_arguments(count_lines, content, shared_inputs=shared_inputs)[0]["word"] == "cat"


def test_read_rows_with_relative_path_matching_two_files_raises():
    write_file("out/a.txt", "")
    with pytest.raises(InputError, match=r"may be a\.txt or out/a\.txt"):
        parse_row_arguments(count_lines, format_result({"text": "a.txt"}, {}), "out/results.jsonl")
