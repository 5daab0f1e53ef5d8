"""Test cases that every backend must pass. Each script runs under `sh -c` in a busybox image.

After every case the caller's input files are unchanged and no container remains.
"""

import asyncio
import enum
import re
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any, Optional

import pytest
from pydantic import BaseModel

from dunnage import Dir, File, errors
from tests.support import write_file


@dataclass
class FileSpec:
    """As an input, a local file to create. As an expected result, a File that contains `text`."""

    text: str
    name: str = "data.txt"


@dataclass
class DirSpec:
    """The equivalent of `FileSpec` for a directory. `files` maps relative paths to their text."""

    files: dict[str, str]


@dataclass
class Case:
    """One call and its expected result. `{HOST_ONLY}` in `script` is replaced by a local path that is not an input."""

    script: str
    inputs: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    expected: tuple = ()
    error_name: str = ""  # The class name of the expected exception.
    error_text: str = ""  # A substring of its message.
    options: dict[str, Any] = field(default_factory=dict)


OUTPUT_PATH = "/var/outputs/o"


def make_output_case(text, python_type, expected):
    return Case(f"printf '%b' '{text}' > {OUTPUT_PATH}", outputs={"o": python_type}, expected=(expected,))


def make_invalid_output_case(text, python_type):
    return Case(
        f"printf '%b' '{text}' > {OUTPUT_PATH}",
        outputs={"o": python_type},
        error_name="OutputError",
        error_text=OUTPUT_PATH,
    )


def make_template_case(script, value, expected=None):
    return Case(script, {"v": (str, value)}, {"o": str}, (value if expected is None else expected,))


class Color(enum.Enum):
    RED = "red"


@dataclass
class Stats:
    lines: int
    mean: float


class Summary(BaseModel):
    color: Color
    stats: list[Stats]


@dataclass
class Report:
    title: str
    body: File


CASES = {
    # Failures.
    "exit_code": Case(
        f"echo 1 > {OUTPUT_PATH}; echo boom >&2; exit 3",
        outputs={"o": int},
        error_name="ContainerFailed",
        error_text="boom",
    ),
    "unknown_program": Case("no-such-tool", error_name="ContainerFailed", error_text="127"),
    "error_file": Case(
        f"echo 1 > {OUTPUT_PATH}; echo 'bad row' > /var/outputs/_ERROR",
        outputs={"o": int},
        error_name="ContainerFailed",
        error_text="bad row",
    ),
    "missing_str": Case("true", outputs={"o": str}, error_name="OutputError", error_text=OUTPUT_PATH),
    "missing_dir": Case("true", outputs={"o": Dir}, error_name="OutputError", error_text=OUTPUT_PATH),
    "missing_optional": Case("true", outputs={"o": Optional[int]}, expected=(None,)),
    "directory_for_file": Case(
        f"mkdir {OUTPUT_PATH}", outputs={"o": File}, error_name="OutputError", error_text=OUTPUT_PATH
    ),
    "timeout": Case("sleep 6", error_name="TaskTimeout", options={"timeout": 1}),
    # Scalars as tools write them.
    "bool_echo_false": make_output_case(r"false\n", bool, False),
    "bool_zero": make_output_case("0", bool, False),
    "bool_empty": make_invalid_output_case("", bool),
    "int_padded": make_output_case(r"     42\n", int, 42),
    "int_garbage": make_invalid_output_case("4x", int),
    "str_echo": make_output_case(r"hi\n", str, "hi"),
    "str_keeps_inner_crlf": make_output_case(r"a\r\nb", str, "a\r\nb"),
    "datetime_newline": make_output_case(
        r"2024-03-09T17:05:42Z\n", datetime, datetime(2024, 3, 9, 17, 5, 42, tzinfo=UTC)
    ),
    "date": make_output_case(r"2024-02-29\n", date, date(2024, 2, 29)),
    "timedelta_days": make_output_case("2 days, 3:04:05", timedelta, timedelta(days=2, hours=3, minutes=4, seconds=5)),
    "timedelta_fraction": make_output_case("0:00:01.5", timedelta, timedelta(seconds=1.5)),
    "timedelta_go": make_output_case("1h30m", timedelta, timedelta(minutes=90)),
    "enum_name": make_output_case(r"RED\n", Color, Color.RED),
    "output_with_extension": Case(f"echo 7 > {OUTPUT_PATH}.txt", outputs={"o": int}, expected=(7,)),
    # Structured values.
    "list_out": make_output_case("[1, 2]", list[int], [1, 2]),
    "dataclass_out": make_output_case('{"lines": 3, "mean": 1.5}', Stats, Stats(3, 1.5)),
    "dataclass_out_wrong_field": Case(
        f"""echo '{{"lines": 2.9, "mean": 1}}' > {OUTPUT_PATH}""",
        outputs={"o": Stats},
        error_name="OutputError",
        error_text="lines",
    ),
    "model_through": Case(
        f"cp /var/inputs/s {OUTPUT_PATH}",
        {"s": (Summary, Summary(color=Color.RED, stats=[Stats(1, 2.0)]))},
        {"o": Summary},
        (Summary(color=Color.RED, stats=[Stats(1, 2.0)]),),
    ),
    "nested_file_out": Case(
        "echo text > /var/outputs/b; "
        f"""echo '{{"title": "t", "body": {{"path": "/var/outputs/b"}}}}' > {OUTPUT_PATH}""",
        outputs={"o": Report},
        expected=(Report("t", FileSpec("text\n")),),
    ),
    "scalar_input_file": Case(f"cat /var/inputs/n > {OUTPUT_PATH}", {"n": (int, 5)}, {"o": int}, (5,)),
    "inputs_json": Case(
        f"cp /var/inputs/inputs.json {OUTPUT_PATH}",
        {"n": (int, 5), "s": (str, "x")},
        {"o": dict},
        ({"n": 5, "s": "x"},),
    ),
    # Templates.
    "template_plain": make_template_case(f"echo {{{{.inputs.v}}}} > {OUTPUT_PATH}", "hello"),
    "template_value_not_evaluated": make_template_case(f"echo {{{{.inputs.v}}}} > {OUTPUT_PATH}", "$(echo ran); a  *"),
    "template_single_quotes": make_template_case(f"printf %s '{{{{.inputs.v}}}}' > {OUTPUT_PATH}", "it's"),
    "template_double_quotes": make_template_case(
        f'printf %s "<{{{{ .inputs.v }}}}>" > {OUTPUT_PATH}', 'say "$HOME"', '<say "$HOME">'
    ),
    "template_arithmetic": Case(
        f"echo $(( {{{{.inputs.n}}}} * 2 )) > {OUTPUT_PATH}", {"n": (int, 21)}, {"o": int}, (42,)
    ),
    "template_expanded_once": Case(
        f"printf %s '{{{{.inputs.a}}}}{{{{.inputs.b}}}}' > {OUTPUT_PATH}",
        {"a": (str, "{{.inputs.b}}"), "b": (str, "B")},
        {"o": str},
        ("{{.inputs.b}}B",),
    ),
    "template_misspelt": Case("echo {{.inputs.nn}}", {"n": (int, 1)}, error_name="DefinitionError", error_text="nn"),
    "template_for_file": Case(
        "cat {{.inputs.f}}", {"f": (File, FileSpec("x"))}, error_name="AssertionError", error_text="/var/inputs/f"
    ),
    "template_with_input_path": Case(
        f"head -n {{{{.inputs.n}}}} /var/inputs/f > {OUTPUT_PATH}",
        {"f": (File, FileSpec("a\nb\n")), "n": (int, 1)},
        {"o": str},
        ("a",),
    ),
    # Files.
    "file_copy": Case(
        f"cat /var/inputs/f > {OUTPUT_PATH}", {"f": (File, FileSpec("x\n"))}, {"o": File}, (FileSpec("x\n"),)
    ),
    "file_name_with_colon": Case(
        f"cat /var/inputs/f > {OUTPUT_PATH}", {"f": (File, FileSpec("x", "12:30 é.txt"))}, {"o": str}, ("x",)
    ),
    "file_passed_twice": Case(
        f"cat /var/inputs/a /var/inputs/b > {OUTPUT_PATH}",
        {"a": (File, FileSpec("x")), "b": (File, FileSpec("x"))},
        {"o": str},
        ("xx",),
    ),
    "file_is_not_changed": Case(
        f"(echo y > /var/inputs/f); echo 1 > {OUTPUT_PATH}", {"f": (File, FileSpec("x"))}, {"o": int}, (1,)
    ),
    "file_created_in_input_directory": Case(
        f"echo 1 > /var/inputs/f.idx && cp /var/inputs/f.idx {OUTPUT_PATH}",
        {"f": (File, FileSpec("x"))},
        {"o": int},
        (1,),
    ),
    "list_of_dirs": Case(
        f"cat /var/inputs/d/1/a > {OUTPUT_PATH}",
        {"d": (list[Dir], [DirSpec({"a": "0"}), DirSpec({"a": "1"})])},
        {"o": str},
        ("1",),
    ),
    "nested_dir_out": Case(
        f"mkdir -p {OUTPUT_PATH}/a; echo x > {OUTPUT_PATH}/a/b", outputs={"o": Dir}, expected=(DirSpec({"a/b": "x\n"}),)
    ),
    "link_to_input": Case(
        f"ln -s /var/inputs/f {OUTPUT_PATH}", {"f": (File, FileSpec("x"))}, {"o": File}, (FileSpec("x"),)
    ),
    "link_to_host": Case(
        f"ln -s {{HOST_ONLY}} {OUTPUT_PATH}", outputs={"o": str}, error_name="OutputError", error_text=OUTPUT_PATH
    ),
    # Options.
    "env_vars": Case(f"echo $A > {OUTPUT_PATH}", outputs={"o": int}, expected=(1,), options={"env_vars": {"A": "1"}}),
    "other_user": Case(f"id -u > {OUTPUT_PATH}", outputs={"o": int}, expected=(1234,), options={"user": "1234"}),
}


def check_case(case, make_task, directory):
    """Assert the result of `case`. `make_task` creates a task from a script. Inputs are written to `directory`."""
    (directory / "host-only").write_text("of the host")
    roots_by_spec = {}

    def create_input(value):
        if isinstance(value, list):
            return [create_input(item) for item in value]
        if not isinstance(value, FileSpec | DirSpec):
            return value
        # Equal values share a path, so that a case can pass one file twice.
        root = roots_by_spec.setdefault(repr(value), directory / f"input-{len(roots_by_spec)}")
        for name, text in (value.files if isinstance(value, DirSpec) else {value.name: value.text}).items():
            write_file(root / name, text)
        return Dir(root) if isinstance(value, DirSpec) else File(root / value.name)

    values = {name: create_input(value) for name, (_, value) in case.inputs.items()}
    original_inputs = [to_spec(Dir(root)) for root in roots_by_spec.values()]

    def run_task():
        types = {name: python_type for name, (python_type, _) in case.inputs.items()}
        script = case.script.replace("{HOST_ONLY}", str(directory / "host-only"))
        task = make_task(script, types, case.outputs, **case.options)
        return asyncio.run(task.execute(**values))

    if case.error_name:
        with pytest.raises(getattr(errors, case.error_name, AssertionError), match=re.escape(case.error_text) or None):
            run_task()
    else:
        results = tuple(map(to_spec, run_task()))
        assert results == case.expected
        assert list(map(type, results)) == list(map(type, case.expected))
    assert [to_spec(Dir(root)) for root in roots_by_spec.values()] == original_inputs


def to_spec(value):
    if isinstance(value, File):
        return FileSpec(Path(value).read_text())
    if isinstance(value, Dir):
        return DirSpec(
            {str(path.relative_to(value)): path.read_text() for path in Path(value).rglob("*") if path.is_file()}
        )
    return Report(value.title, to_spec(value.body)) if isinstance(value, Report) else value
