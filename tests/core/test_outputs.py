"""What a container returns."""

import json
import math
import os
import pickle
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field

from dunnage import Dir, File, Stdout
from dunnage._staging.outputs import output as output_module
from dunnage.errors import OutputError, StorageError
from dunnage_formats import Csv, JsonLines, Toml, Yaml
from tests.support import make_host_task


@dataclass
class Stats:
    n: int
    mean: float


@dataclass
class Container:
    item: File | Dir


class Positive(BaseModel):
    n: int = Field(gt=0)


@pytest.fixture
def convert_output():
    def convert_output(content, python_type):
        return make_host_task("cp /var/inputs/b /var/outputs/o", {"b": bytes}, {"o": python_type})(content)

    return convert_output


@pytest.mark.parametrize(
    ("content", "python_type", "expected"),
    [
        (b"a\n\n", str, "a\n"),
        (b"a\r\n", str, "a"),
        (b" a ", str, " a "),
        (b"\xef\xbb\xbf42\r\n", int, 42),
        (b"1e3\n", float, 1000.0),
        (b"YES\n", bool, True),
        (b"f", bool, False),
        (b"-1 day, 23:59:59", timedelta, timedelta(seconds=-1)),
        (b"PT1M30S", timedelta, timedelta(seconds=90)),
        (b"1.10\n", Decimal, Decimal("1.10")),
        (b"low\n", Literal["low", "high"], "low"),
        (b"5\n", int | str, 5),
        (b"five\n", int | str, "five"),
        (b"null", int | None, None),
        (b"null", str | None, "null"),
        (b"10.0.0.1\n", IPv4Address, IPv4Address("10.0.0.1")),
        (b"10.0.0.1\n", IPv4Address | None, IPv4Address("10.0.0.1")),
        (b'\xef\xbb\xbf{\r\n"n": 3.0,\r\n"mean": 2}\r\n', Stats, Stats(3, 2.0)),
        (b'[1, "a"]', tuple[int, str], (1, "a")),
        (b'{"a": [1, null]}', Any, {"a": [1, None]}),
        (b'["' + b"[" * 500 + b'\\"["]', list[str], ["[" * 500 + '"[']),
    ],
)
def test_output_in_common_format_is_converted(convert_output, content, python_type, expected):
    value = convert_output(content, python_type)
    assert (value, type(value)) == (expected, type(expected))


def test_json_output_with_nan_is_accepted(convert_output):
    assert math.isnan(convert_output(b'{"n": 1, "mean": NaN}', Stats).mean)


@pytest.mark.parametrize(
    ("content", "python_type", "message"),
    [
        (b"\xff", str, "not UTF-8"),
        (b"", int, "int"),
        (b"2.9", int, "2.9"),
        (b"maybe", bool, "maybe"),
        (b"x", int | None, "int"),
        (b"-1", Annotated[int, Field(gt=0)], "-1"),
        (b"300.0.0.1", IPv4Address, "300"),
        (b"{'n': 1}", Stats, "not JSON"),
        ('{"n": 3, "mean": 2}'.encode("utf-16"), Stats, "not JSON: not UTF-8"),
        (b'{"n": 1}', Stats, "mean"),
        (b'[{"n": 1}, {"n": 0}]', list[Positive], r"\[1\]\.n"),
        (b"[" * 101 + b"]" * 101, list, "more than 100 levels"),
        (b"[" * 1_000_000, list, "more than 100 levels"),
        (pickle.dumps([1]), Any, "not JSON: not UTF-8"),
        (b'{"item": "/etc/passwd"}', Container, "outside"),
        (b'{"item": "../../../etc/passwd"}', Container, "outside"),
        (b'{"item": "file:///etc/passwd"}', Container, "path in the container"),
        (b'{"item": "absent"}', Container, "does not exist"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_invalid_output_raises_error_with_name_and_path(convert_output, content, python_type, message):
    with pytest.raises(OutputError, match=rf"output o \(/var/outputs/o\): .*{message}"):
        convert_output(content, python_type)


def test_size_limit_applies_to_parsed_output_but_not_file():
    script = f"dd if=/dev/null of=/var/outputs/o bs=1 seek={output_module.MAX_OUTPUT_BYTES + 1}"
    with pytest.raises(OutputError, match="limit of 256 MiB"):
        make_host_task(script, outputs={"o": str})()
    assert os.path.getsize(make_host_task(script, outputs={"o": File})()) == output_module.MAX_OUTPUT_BYTES + 1


@pytest.mark.parametrize(
    ("output_format", "make_text"),
    [
        (None, lambda count: json.dumps([{"n": '",[' * 9}] * count)),
        (JsonLines(), lambda count: '{"n": "a"}\n' * count),
        (Csv(), lambda count: "n\n" + "a\n" * count),
        (Yaml(), lambda count: f"- n: '{',' * 50}'\n" * count),
        (Toml(), lambda count: '# a "\n' + "".join(f"[t{index}]\nn = 'a'\n" for index in range(count))),
    ],
    ids=["JSON", "JSON Lines", "CSV", "YAML", "TOML"],
)
def test_value_limit_applies_to_each_parsed_format(convert_output, monkeypatch, output_format, make_text):
    monkeypatch.setenv("DUNNAGE_MAX_OUTPUT_VALUES", "2000")
    python_type = dict[str, dict[str, str]] if isinstance(output_format, Toml) else list[dict[str, str]]
    python_type = Annotated[python_type, output_format] if output_format else python_type
    assert len(convert_output(make_text(100).encode(), python_type)) == 100
    with pytest.raises(OutputError, match=r"limit of 2,000 values .* DUNNAGE_MAX_OUTPUT_VALUES"):
        convert_output(make_text(500).encode(), python_type)


def test_size_limit_applies_to_stream():
    with pytest.raises(OutputError, match="limit of 256 MiB"):
        make_host_task(f"head -c {output_module.MAX_OUTPUT_BYTES + 1} /dev/zero", outputs={"o": Stdout})()


def test_output_is_found_by_extension():
    assert make_host_task("touch /var/outputs/o.tar.gz", outputs={"o": File})().name == "o.tar.gz"
    assert make_host_task("cd /var/outputs; echo 1 > o; echo 2 > o.txt", outputs={"o": int})() == 1
    assert make_host_task("echo 1 > /var/outputs/o.txt", outputs={"o": int | None, "o.txt": int})() == (None, 1)
    with pytest.raises(OutputError, match=r"several match: 'o\.bai', 'o\.bam'"):
        make_host_task("cd /var/outputs; touch o.bam o.bai", outputs={"o": File})()
    with pytest.raises(OutputError, match=r"/var/outputs/o was not written. The directory contains 'other'"):
        make_host_task("touch /var/outputs/other", outputs={"o": File})()


def test_directory_converts_to_list_or_dict_of_files():
    script = "mkdir /var/outputs/o; cd /var/outputs/o; for n in b a .c; do printf $n > $n; done"
    assert [Path(file).read_text() for file in make_host_task(script, outputs={"o": list[File]})()] == [".c", "a", "b"]
    by_name = make_host_task(script, outputs={"o": dict[str, File]})()
    assert [(name, Path(file).read_text()) for name, file in by_name.items()] == [(".c", ".c"), ("a", "a"), ("b", "b")]
    with pytest.raises(OutputError, match="o/sub is a directory"):
        make_host_task(f"{script}; mkdir sub", outputs={"o": list[File]})()


def test_file_or_dir_union_with_directory_returns_dir():
    script = """cd /var/outputs; mkdir d; echo '{"item": "d"}' > o"""
    container, directory = make_host_task(script, outputs={"o": Container, "d": File | Dir})()
    assert type(container.item) is type(directory) is Dir


def test_symlinks_in_directory_output_remain_valid(tmp_path):
    (tmp_path / "f").write_text("input")
    script = """cd /var/outputs; mkdir o; printf data > o/a; printf sibling > b
        ln -s /var/outputs/o/a o/inner; ln -s ../b o/outer; ln -s /var/inputs/f o/input"""
    directory = Path(make_host_task(script, {"f": File}, {"o": Dir})(tmp_path / "f"))
    moved = directory.rename(tmp_path / "moved")
    assert {path.name: path.read_text() for path in moved.iterdir()} == {
        "a": "data",
        "inner": "data",
        "outer": "sibling",
        "input": "input",
    }


def test_linked_outputs_are_independent_files():
    first, second = make_host_task("cd /var/outputs; printf x > a; ln -s a b", outputs={"a": File, "b": File})()
    Path(first).write_text("changed")
    assert Path(second).read_text() == "x"


def test_unusable_output_dir_raises_before_run(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="file is not a writable directory"):
        make_host_task(f"touch {tmp_path}/ran", output_dir=tmp_path / "file/results")()
    assert not (tmp_path / "ran").exists()


def test_failed_call_leaves_no_output_directory(home):
    with pytest.raises(OutputError):
        make_host_task("touch /var/outputs/a", outputs={"a": File, "b": int})()
    assert list(home.glob("outputs/*")) == []
