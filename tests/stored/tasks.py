"""The task definitions and calls whose results are stored in `homes/`.

This module runs unchanged on every release, on Python 3.11 and later, and on the current code. Add cases freely, but
do not edit a recorded one: its command, inputs, options and output types are in a stored cache key. So are this
module's name, the names of its classes and the spelling of each annotation (`Optional[int]` or `int | None`).
"""

# ruff: noqa: UP006, UP007, UP035, UP045, UP046, RUF100

import enum
import os
import typing
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Dict, Generic, List, Literal, NamedTuple, NewType, Optional, Tuple, TypedDict, Union
from unittest import mock
from uuid import UUID

import pydantic

import dunnage
from dunnage import (
    GPU,
    Cache,
    ContainerTask,
    DataFrame,
    Dir,
    File,
    Offer,
    Plugins,
    PodTemplate,
    Resources,
    Secret,
    Stderr,
    Stdout,
    TypeEngine,
    container_task,
)
from dunnage.backends import ResolvedImage
from dunnage.errors import ContainerFailed
from dunnage_host.backend import HostBackend

HAS_FORMAT_2_API = hasattr(dunnage, "Glob")

# Commands inherit ORIGIN from the process, so it is in no key. An output that holds it tells a hit from a new run.
RECORDING_ENVIRONMENT = {"ORIGIN": "recording", "API_TOKEN": "example-token", "DB_PASSWORD": "example-password"}
TEST_ENVIRONMENT = RECORDING_ENVIRONMENT | {"ORIGIN": "test"}
PRINT_ORIGIN = "printenv ORIGIN"

INPUT_FILES = {
    "data/a.txt": "input",
    "data/nested/b.txt": "nested",
    "tools/run.sh": "#!/bin/sh\n",
    "reads.bam": "reads",
    "reads.bam.bai": "index",
    "reads.dict": "dictionary",
    "table.csv": "a,b\n1,2\n",
    "large.txt": "x" * 100_000,
}
LARGE_OUTPUT_SIZE = 2_000_000


class Color(enum.Enum):
    RED = "red"
    GREEN = "green"


class Permission(enum.Flag):
    READ = 1
    WRITE = 2


@dataclass
class Point:
    x: int
    y: int


@dataclass
class Pair:
    b: int
    a: File


@dataclass
class Dataset:
    directory: Dir
    table: DataFrame


@dataclass
class Event:
    color: Color
    day: date
    duration: timedelta
    note: Optional[str] = None


class Sample(pydantic.BaseModel):
    name: str
    count: int


class Totals(TypedDict):
    passed: int
    failed: int


class Interval(NamedTuple):
    start: int
    end: int


T = typing.TypeVar("T")


@dataclass
class Box(Generic[T]):
    item: T


class Report(File):
    pass


UserId = NewType("UserId", int)


class FileContent(NamedTuple):
    """A File or DataFrame output, with the contents of its sidecars by name."""

    name: str
    text: str
    sidecars: dict[str, str] = {}
    is_executable: bool = False


class DirectoryContent(NamedTuple):
    """A Dir output: the text of each file by relative path, and None for each subdirectory."""

    entries: dict[str, str | None]


@dataclass(frozen=True)
class Case:
    """One call. `inputs` maps each name to `(type, value)`, and `expected` holds the outputs of the recording."""

    shell_text: str = PRINT_ORIGIN
    inputs: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=lambda: {"o": Stdout})
    expected: dict[str, Any] = field(default_factory=lambda: {"o": "recording"})
    options: dict[str, Any] = field(default_factory=dict)
    is_script: bool = False


def make_text_case(output_type, text, expected):
    """Return a case whose only output is read from a file that contains `text`."""
    return make_output_case(output_type, f"printf '{text}' > o", expected)


def make_output_case(output_type, shell_text, expected):
    """Return a case that runs `shell_text` in the output directory, and has only the output `o`."""
    return Case(f"cd /var/outputs; {shell_text}", outputs={"o": output_type}, expected={"o": expected})


def make_multiple_output_case(**output_types):
    """Return a case that writes 1 to each output."""
    shell_text = "; ".join(f"printf 1 > /var/outputs/{name}" for name in output_types)
    return Case(shell_text, outputs=output_types, expected=dict.fromkeys(output_types, 1))


def make_input_case(input_type, value, arguments="", **options):
    """Return a case with only the input `i`. The command ignores `arguments`, which may contain placeholders."""
    return Case(f"true {arguments}; {PRINT_ORIGIN}", inputs={"i": (input_type, value)}, options=options)


def make_option_case(**options):
    return Case(options=options)


POINT_JSON = '{"x": 1, "y": 2}'
WRITE_FILE = "printf one > o"
WRITE_DIRECTORY = "mkdir o; printf one > o/a; printf two > o/b"
WRITE_MATCHES = "printf one > a.txt; printf two > b.txt"
ONE_FILE = FileContent("o", "one")
TWO_FILES = [FileContent("a", "one"), FileContent("b", "two")]
DIRECTORY = DirectoryContent({"a": "one", "b": "two"})
POD_SPEC = {"containers": [{"name": "primary", "tty": True}], "nodeSelector": {"zone": "a", "disk": "ssd"}}

CASES = {
    "output_int": make_text_case(int, "1", 1),
    "output_float": make_text_case(float, "1.5", 1.5),
    "output_bool": make_text_case(bool, "true", True),
    "output_str": make_text_case(str, "text", "text"),
    "output_bytes": make_text_case(bytes, "raw", b"raw"),
    "output_decimal": make_text_case(Decimal, "1.10", Decimal("1.10")),
    "output_uuid": make_text_case(UUID, str(UUID(int=1)), UUID(int=1)),
    "output_path": make_text_case(Path, "a/b", Path("a/b")),
    "output_datetime": make_text_case(datetime, "2024-01-02T03:04:05Z", datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC)),
    "output_date": make_text_case(date, "2024-01-02", date(2024, 1, 2)),
    "output_time": make_text_case(time, "03:04:05", time(3, 4, 5)),
    "output_timedelta": make_text_case(timedelta, "PT90S", timedelta(seconds=90)),
    "output_any": make_text_case(Any, '{"a": [1]}', {"a": [1]}),
    "output_literal": make_text_case(Literal["pass", "fail"], "pass", "pass"),
    "output_literal_enum": make_text_case(Literal[Color.RED], "RED", Color.RED),
    "output_enum": make_text_case(Color, "RED", Color.RED),
    "output_enum_flag": make_text_case(Permission, "READ|WRITE", Permission.READ | Permission.WRITE),
    "output_new_type": make_text_case(UserId, "1", 1),
    "output_registered_class": make_text_case(Fraction, "1/3", Fraction(1, 3)),
    "output_dataclass": make_text_case(Point, POINT_JSON, Point(1, 2)),
    "output_generic_dataclass": make_text_case(Box[int], '{"item": 1}', Box(1)),
    "output_model": make_text_case(Sample, '{"name": "a", "count": 1}', Sample(name="a", count=1)),
    "output_typed_dict": make_text_case(Totals, '{"passed": 1, "failed": 2}', {"passed": 1, "failed": 2}),
    "output_named_tuple": make_text_case(Interval, "[1, 2]", Interval(1, 2)),
    "output_fixed_tuple": make_text_case(tuple[int, str], '[1, "a"]', (1, "a")),
    "output_variable_tuple": make_text_case(tuple[int, ...], "[1, 2]", (1, 2)),
    "output_list": make_text_case(list[int], "[1, 2]", [1, 2]),
    "output_bare_list": make_text_case(list, "[1, 2]", [1, 2]),
    "output_bare_dict": make_text_case(dict, '{"a": 1}', {"a": 1}),
    "output_set": make_text_case(set[int], "[1, 2]", {1, 2}),
    "output_deque": make_text_case(deque[int], "[1, 2]", deque([1, 2])),
    "output_sequence": make_text_case(Sequence[int], "[1, 2]", [1, 2]),
    "output_mapping": make_text_case(Mapping[str, int], '{"a": 1}', {"a": 1}),
    "output_typing_list": make_text_case(List[int], "[1, 2]", [1, 2]),
    "output_typing_dict": make_text_case(Dict[str, int], '{"a": 1}', {"a": 1}),
    "output_typing_tuple": make_text_case(Tuple[int, ...], "[1, 2]", (1, 2)),
    "output_annotated_text": make_text_case(Annotated[int, "a | b, Optional[c]"], "1", 1),
    "output_annotated_function": make_text_case(Annotated[int, make_text_case], "1", 1),
    "output_annotated_constraint": make_text_case(Annotated[int, pydantic.Field(gt=0)], "1", 1),
    # Python 3.11 has two representations of a union. "pipe" names the operator, and the rest use `typing`.
    "output_optional_int": make_text_case(Optional[int], "1", 1),
    "output_optional_absent": make_output_case(Optional[int], "true", None),
    "output_pipe_int_none": make_text_case(int | None, "1", 1),
    "output_pipe_none_int": make_text_case(None | int, "1", 1),
    "output_pipe_int_str": make_text_case(int | str, "a", "a"),
    "output_pipe_int_str_none": make_text_case(int | str | None, "a", "a"),
    "output_union_int_str": make_text_case(Union[int, str], "a", "a"),
    "output_union_int_str_none": make_text_case(Union[int, str, None], "a", "a"),
    "output_union_none_int": make_text_case(Union[None, int], "1", 1),
    "output_union_int_none_str": make_text_case(Union[int, None, str], "a", "a"),
    "output_list_optional": make_text_case(list[Optional[int]], "[1, null]", [1, None]),
    "output_dict_pipe": make_text_case(dict[str, int | None], '{"a": null}', {"a": None}),
    "output_optional_list_pipe": make_text_case(Optional[list[float | None]], "[1.5, null]", [1.5, None]),
    "output_pipe_list_optional": make_text_case(list[Optional[bool]] | None, "[true, null]", [True, None]),
    "output_tuple_mixed_unions": make_text_case(tuple[Optional[int], int | None], "[1, null]", (1, None)),
    "output_pipe_typing_list": make_text_case(List[int] | None, "[1]", [1]),
    "output_pipe_literal": make_text_case(Literal["pass", "fail"] | None, "pass", "pass"),
    "output_pipe_new_type": make_text_case(UserId | None, "1", 1),
    "output_pipe_enum": make_text_case(Color | None, "RED", Color.RED),
    "output_optional_dataclass": make_text_case(Optional[Point], POINT_JSON, Point(1, 2)),
    "output_pipe_dataclass": make_text_case(Point | None, POINT_JSON, Point(1, 2)),
    "output_pipe_generic_dataclass": make_text_case(Box[int] | None, '{"item": 1}', Box(1)),
    "output_annotated_optional": make_text_case(Annotated[Optional[int], "optional"], "1", 1),
    "output_annotated_pipe": make_text_case(Annotated[int | None, "pipe"], "1", 1),
    "outputs_unsorted": make_multiple_output_case(b=int, a=int),
    "outputs_mixed_unions": make_multiple_output_case(
        a=Optional[int], b=int | None, c=int, d=Union[int, list[int]], e=Optional[int], f=int | list[int]
    ),
    "outputs_twelve_optionals": make_multiple_output_case(**{f"o{index}": Optional[int] for index in range(12)}),
    "outputs_none": Case("true", outputs={}, expected={}),
    "outputs_streams": Case(
        f"{PRINT_ORIGIN}; printf warning >&2",
        outputs={"out": Stdout, "err": Stderr},
        expected={"out": "recording", "err": "warning"},
    ),
    "output_file": make_output_case(File, WRITE_FILE, ONE_FILE),
    "output_file_subclass": make_output_case(Report, WRITE_FILE, ONE_FILE),
    "output_file_with_extension": make_output_case(File, "printf one > o.txt", FileContent("o.txt", "one")),
    "output_executable_file": make_output_case(File, f"{WRITE_FILE}; chmod +x o", FileContent("o", "one", {}, True)),
    "output_optional_file": make_output_case(Optional[File], WRITE_FILE, ONE_FILE),
    "output_pipe_file": make_output_case(File | None, WRITE_FILE, ONE_FILE),
    "output_union_file_directory": make_output_case(Union[File, Dir], WRITE_DIRECTORY, DIRECTORY),
    "output_file_list": make_output_case(list[File], WRITE_DIRECTORY, TWO_FILES),
    "output_file_dict": make_output_case(dict[str, File], WRITE_DIRECTORY, {file.name: file for file in TWO_FILES}),
    "output_file_in_dataclass": make_output_case(
        Pair,
        """printf one > a.txt; printf '{"b": 1, "a": "a.txt"}' > o""",
        Pair(1, FileContent("a.txt", "one")),
    ),
    "output_directory": make_output_case(Dir, WRITE_DIRECTORY, DIRECTORY),
    "output_nested_directory": make_output_case(
        Dir, "mkdir -p o/empty o/d; printf one > o/d/a", DirectoryContent({"d": None, "d/a": "one", "empty": None})
    ),
    "output_optional_directory": make_output_case(Optional[Dir], WRITE_DIRECTORY, DIRECTORY),
    "output_dataframe": make_output_case(DataFrame, r"printf 'a\n1\n' > o.csv", FileContent("o.csv", "a\n1\n")),
    "outputs_large_file_directory_none": Case(
        f"cd /var/outputs; mkdir d; {PRINT_ORIGIN} | tee d/a > f; head -c {LARGE_OUTPUT_SIZE} /dev/zero >> f",
        outputs={"f": File, "d": Dir, "none": File | None},
        expected={
            "f": FileContent("f", "recording\n" + "\0" * LARGE_OUTPUT_SIZE),
            "d": DirectoryContent({"a": "recording\n"}),
            "none": None,
        },
    ),
    "inputs_scalars": Case(
        inputs={"s": (str, "é x"), "n": (int, 1), "f": (float, 0.1), "b": (bool, True), "big": (int, 2**62)}
    ),
    "inputs_temporal": Case(
        inputs={
            "moment": (datetime, datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC)),
            "naive": (datetime, datetime(2024, 1, 2, 3, 4, 5, 678)),
            "day": (date, date(2024, 1, 2)),
            "clock": (time, time(3, 4, 5)),
            "duration": (timedelta, timedelta(days=1, seconds=90)),
        }
    ),
    "inputs_text_classes": Case(
        inputs={
            "decimal": (Decimal, Decimal("1.10")),
            "uuid": (UUID, UUID(int=1)),
            "path": (Path, Path("a/b")),
            "fraction": (Fraction, Fraction(1, 3)),
        }
    ),
    "inputs_files": Case(
        inputs={"f": (File, "data/a.txt"), "d": (Dir, "data"), "l": (list[File], ["data/a.txt"] * 10)}
    ),
    "input_placeholder": make_input_case(str, "a b", "{{.inputs.i}}"),
    "input_bytes": make_input_case(bytes, b"\0\xff"),
    "input_enum": make_input_case(Color, Color.GREEN),
    "input_enum_flag": make_input_case(Permission, Permission.READ | Permission.WRITE),
    "input_literal": make_input_case(Literal["pass", "fail"], "pass"),
    "input_optional": make_input_case(Optional[int], 1),
    "input_any": make_input_case(Any, [1, "a"]),
    "input_list": make_input_case(list[int], [2, 1]),
    "input_set": make_input_case(set[str], {"b", "a", "c"}),
    "input_tuple": make_input_case(tuple[int, str], (1, "a")),
    "input_named_tuple": make_input_case(Interval, Interval(1, 2)),
    "input_typed_dict": make_input_case(Totals, {"passed": 1, "failed": 2}),
    "input_dataclass": make_input_case(Event, Event(Color.RED, date(2024, 1, 2), timedelta(seconds=90))),
    "input_dataclass_with_file": make_input_case(Pair, Pair(1, File("data/a.txt"))),
    "input_dataclass_with_directory_and_table": make_input_case(Dataset, Dataset(Dir("data"), DataFrame("table.csv"))),
    "input_dataclass_with_directory": make_input_case(Box[Dir], Box(Dir("data"))),
    "input_dataclass_with_table": make_input_case(Box[DataFrame], Box(DataFrame("table.csv"))),
    "input_model": make_input_case(Sample, Sample(name="a", count=1)),
    "input_dict_one_key": make_input_case(dict[str, int], {"a": 1}),
    "input_dict_two_keys": make_input_case(dict[str, int], {"b": 1, "a": 2}),
    "input_none": make_input_case(File | None, None),
    "input_eleven_files": make_input_case(list[File], ["data/a.txt"] * 11),
    "input_file_dict": make_input_case(dict[str, File], {"a": "data/a.txt"}),
    "input_large_file": make_input_case(File, "large.txt"),
    "input_executable_file": make_input_case(File, "tools/run.sh"),
    "input_directory_with_executable": make_input_case(Dir, "tools"),
    "input_dataframe": make_input_case(DataFrame, DataFrame("table.csv")),
    "input_echoed_backslash": Case(f"echo {{{{.inputs.i}}}} > /dev/null; {PRINT_ORIGIN}", inputs={"i": (str, r"a\tb")}),
    "script_one_command": Case(is_script=True),
    "script_pipeline": Case(f"{PRINT_ORIGIN} | cat", is_script=True),
    "option_env_vars": Case(inputs={"n": (int, 1), "s": (str, "x")}, options={"env_vars": {"B": "1", "A": "2"}}),
    "option_data_directories": make_input_case(File, "data/a.txt", input_data_dir="/in", output_data_dir="/out"),
    "option_metadata_yaml": make_input_case(int, 1, metadata_format="YAML"),
    "option_metadata_proto": make_input_case(int, 1, metadata_format="PROTO"),
    "option_named_directory_layout": make_input_case(File, "data/a.txt", file_input_layout="NAMED_DIR"),
    "option_writable_inputs": make_input_case(Dir, "data", writable_inputs="i"),
    "option_ignored_inputs": make_input_case(int, os.getpid(), cache=Cache("auto", ignored_inputs="i")),
    "option_salt": make_option_case(cache=Cache("auto", salt="salt")),
    "option_version_override": make_option_case(cache=Cache("override", "v1"), backend="host"),
    "option_cpu_memory": make_option_case(resources=Resources(cpu="500m", memory="64Mi")),
    "option_request_limit": make_option_case(resources=Resources(cpu=("250m", 1), memory=("32Mi", "64Mi"))),
    "option_gpu_count": make_option_case(resources=Resources(gpu=1)),
    "option_gpu_model": make_option_case(resources=Resources(gpu="T4:2")),
    "option_gpu_partition": make_option_case(resources=Resources(gpu=GPU("A100", 1, "1g.5gb"))),
    "option_secret_variable": make_option_case(secrets=["api-token", Secret("password", "db", as_env_var="PASS")]),
    "option_secret_file": make_option_case(secrets=Secret("api-token", mount="/etc/flyte/secrets")),
    "option_secret_file_path": make_option_case(secrets=Secret("api-token", mount=Path("/etc/flyte/secrets"))),
    "option_mounts": make_option_case(mounts={"data": "/reference", "table.csv": "/table.csv"}),
    "option_pod_template_name": make_option_case(pod_template="template"),
    "option_pod_template_spec": make_option_case(pod_template=PodTemplate(POD_SPEC, labels={"team": "a"})),
    "option_service_account": make_option_case(service_account="account"),
    "option_network": make_option_case(network="none"),
    "option_user": make_option_case(user="1000:1000"),
    "option_workdir": make_option_case(workdir="/"),
    "option_entrypoint": make_option_case(entrypoint=["env"]),
    "option_platform": make_option_case(platform="linux/arm64"),
    "option_several": make_option_case(
        platform="linux/amd64", workdir="/", network="none", resources=Resources(gpu=1), env_vars={"A": "1"}
    ),
    "options_outside_key": make_option_case(retries=2, timeout=600, pull="never", interruptible=True),
}

if hasattr(typing, "TypeAliasType"):  # Python 3.12 and later
    CASES["output_type_alias"] = make_text_case(typing.TypeAliasType("Counts", list[int]), "[1]", [1])

if HAS_FORMAT_2_API:  # Release 02cb693 cannot make these calls.
    from dunnage import Flag, Glob, Sandbox, Sidecars
    from dunnage_formats import Csv, JsonLines, Toml, Tsv, Yaml

    Bam = Annotated[File, Sidecars(".bai", "^.dict", ".crai?")]

    @dataclass
    class Alignment:
        bam: Bam

    WRITE_BAM = "printf reads > o.bam; printf index > o.bam.bai; printf dictionary > o.dict"
    BAM = FileContent("o.bam", "reads", {"o.bam.bai": "index", "o.dict": "dictionary"})
    MATCHES = [FileContent("a.txt", "one"), FileContent("b.txt", "two")]
    CSV_OPTIONS = Csv(delimiter=";", header=["x", "y"], missing=["-"], comment="!", quoted=False, encoding="latin-1")

    CASES |= {
        "output_glob": make_output_case(Annotated[File, Glob("a.*")], WRITE_MATCHES, MATCHES[0]),
        "output_glob_list": make_output_case(Annotated[list[File], Glob("**/*.txt")], WRITE_MATCHES, MATCHES),
        "output_pipe_glob": make_output_case(Annotated[File, Glob("a.*")] | None, WRITE_MATCHES, MATCHES[0]),
        "output_glob_of_pipe": make_output_case(Annotated[File | None, Glob("a*")], WRITE_MATCHES, MATCHES[0]),
        "output_glob_of_optional": make_output_case(Annotated[Optional[File], Glob("b*")], WRITE_MATCHES, MATCHES[1]),
        "output_sidecars": make_output_case(Bam, WRITE_BAM, BAM),
        "output_pipe_sidecars": make_output_case(Bam | None, WRITE_BAM, BAM),
        "output_glob_sidecars": make_output_case(Annotated[Bam, Glob("*.bam")], WRITE_BAM, BAM),
        "output_sidecars_in_dataclass": make_output_case(
            Alignment, f"""{WRITE_BAM}; printf '{{"bam": "o.bam"}}' > o""", Alignment(BAM)
        ),
        "output_csv": make_text_case(Annotated[list[Point], Csv()], r"x,y\n1,2\n", [Point(1, 2)]),
        "output_csv_class": make_text_case(Annotated[list[Point], Csv], r"x,y\n1,2\n", [Point(1, 2)]),
        "output_csv_options": make_text_case(Annotated[list[Point], CSV_OPTIONS], r"1;2\n", [Point(1, 2)]),
        "output_pipe_csv": make_text_case(Annotated[list[Point], Csv()] | None, r"x,y\n1,2\n", [Point(1, 2)]),
        "output_tsv": make_text_case(Annotated[list[Point], Tsv()], r"x\ty\n1\t2\n", [Point(1, 2)]),
        "output_tsv_headerless": make_text_case(Annotated[list[Point], Tsv(header=False)], r"1\t2\n", [Point(1, 2)]),
        "output_json_lines": make_text_case(Annotated[list[Point], JsonLines()], POINT_JSON, [Point(1, 2)]),
        "output_yaml": make_text_case(Annotated[Point, Yaml()], r"x: 1\ny: 2\n", Point(1, 2)),
        "output_toml": make_text_case(Annotated[Point, Toml()], r"x = 1\ny = 2\n", Point(1, 2)),
        "output_placeholder": Case("printf 1 > {{.outputs.o}}", outputs={"o": int}, expected={"o": 1}),
        "input_sidecars": make_input_case(Bam, "reads.bam", "{{.paths.i}}"),
        "input_paths": make_input_case(list[File], ["data/a.txt", "table.csv"], "{{.paths.i}}"),
        "input_args": make_input_case(list[str], ["a", "b c"], "{{.args.i}}"),
        "input_default_flag": make_input_case(bool, True, "{{.flags.i}}"),
        "input_tuple_flag": make_input_case(tuple[int, int], (1, 2), "{{.flags.i}}"),
        "input_attached_flag": make_input_case(Annotated[int, Flag("-X", attached=True)], 1, "{{.flags.i}}"),
        "input_joined_flag": make_input_case(Annotated[list[int], Flag("--ids=", join=",")], [1, 2], "{{.flags.i}}"),
        "script_shebang": Case(f"#!/bin/sh\n{PRINT_ORIGIN}\n", is_script=True),
        "script_indented": Case(f"\n    true\n    {PRINT_ORIGIN}\n", is_script=True),
        "option_resource_placeholders": Case(
            f"true {{{{.resources.cpu}}}} {{{{.resources.memory_mib}}}}; {PRINT_ORIGIN}",
            options={"resources": Resources(cpu=1, memory="64Mi")},
        ),
        "option_sandbox": make_option_case(sandbox=True),
        "option_sandbox_limits": make_option_case(sandbox=Sandbox(pids=64, memory="128Mi"), user=1000),
        "option_backend_options": make_option_case(
            backend_options={"portable": {"modules": ["b", "a"], "queue": "short", "clean": True}}
        ),
    }

CASES_BY_HOST_IDENTITY = {"host_backend": make_option_case(backend="host")}
"""Run these inside `patch_host_identity`."""


def patch_host_identity(stack):
    """Fix the host name and PATH, which form the host backend's image ID, until the ExitStack `stack` closes."""
    system, _, *details = os.uname()
    stack.enter_context(mock.patch("os.uname", return_value=os.uname_result((system, "example", *details))))
    stack.enter_context(mock.patch.dict(os.environ, PATH="/usr/bin:/bin"))


@cache
def get_engine():
    """Return an engine with the backend "portable", whose cache keys are the same on every machine."""
    plugins = Plugins()

    class PortableBackend(HostBackend):
        """The host backend with a constant image ID. It accepts, and ignores, the options of other backends."""

        options = frozenset(
            {"resources", "service_account", "network", "user", "workdir", "entrypoint"}
            | {"mounts", "sandbox", "platform", "pull"}
        )
        placement_options = frozenset({"queue"})

        def resolve(self, image, options, progress):
            return ResolvedImage(f"sha256:{'0' * 64}")

        def check_options(self, options):
            pass

        def capacity(self):
            return None

    plugins.add("dunnage_backends", Offer("portable", PortableBackend))
    engine = TypeEngine(plugins)
    engine.register(Fraction, to_json=str, from_json=Fraction, schema={"type": "string"})
    return engine


def write_input_files(directory):
    for relative_path, text in INPUT_FILES.items():
        path = Path(directory, relative_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755 if path.suffix == ".sh" else 0o644)


def run_case(name, case):
    """Define the task and call it. The working directory must contain the files of `write_input_files`."""
    options = {"backend": "portable", "engine": get_engine(), "cache": "auto", "local_logs": False} | case.options
    if case.is_script:

        @container_task(image="example", script=case.shell_text, **options)
        def task() -> Stdout: ...

    else:
        # `name` is the shell's $0, so that no two cases share a key.
        command = ["sh", "-c", case.shell_text, name]
        input_types = {input_name: input_type for input_name, (input_type, _) in case.inputs.items()}
        task = ContainerTask(name, "example", command, input_types, outputs=case.outputs, **options)
    return task.run({input_name: value for input_name, (_, value) in case.inputs.items()})


def read_outputs(result, case):
    """Return the outputs of `result` in the form of `case.expected`."""
    return dict(zip(case.outputs, map(read_contents, result.outputs.values()), strict=True))


def read_contents(value):
    """Return `value` with each File, Dir and DataFrame replaced by its contents."""
    if isinstance(value, Dir):
        root = Path(value.path)
        paths = sorted(root.rglob("*"))
        return DirectoryContent(
            {str(path.relative_to(root)): path.read_text() if path.is_file() else None for path in paths}
        )
    if isinstance(value, File | DataFrame):
        path = Path(value.path if isinstance(value, File) else value.uri)
        sidecars = [Path(f"{path}.bai"), path.with_suffix(".dict")] if path.suffix == ".bam" else []
        sidecar_texts = {sidecar.name: sidecar.read_text() for sidecar in sidecars}
        return FileContent(path.name, path.read_text(), sidecar_texts, bool(path.stat().st_mode & 0o100))
    if is_dataclass(value):
        return replace(value, **{item.name: read_contents(getattr(value, item.name)) for item in fields(value)})
    if type(value) is dict:
        return {key: read_contents(item) for key, item in value.items()}
    return list(map(read_contents, value)) if type(value) is list else value


def make_host_task(name, shell_text, inputs=None, outputs=None, **options):
    command = ["sh", "-c", shell_text]
    return ContainerTask(name, "example", command, inputs, outputs=outputs, backend="host", local_logs=False, **options)


def run_history_calls():
    """Make a successful call, a cache hit, a map of two items and a call that fails twice. Needs the format 2 API."""
    greet = make_host_task(
        "greet", "echo hello {{.inputs.name}}", {"name": str}, cache=Cache("override", "v1"), timeout=60
    )
    greet("world")
    greet("world")
    count = make_host_task("count", "echo item {{.inputs.n}} >&2", {"n": int})
    list(count.map([{"n": 1}, {"n": 2}], concurrency=1))
    shell_text = "printf partial > /var/outputs/o; echo disk full >&2; exit 3"
    try:
        make_host_task("fail", shell_text, {"source": File}, {"o": File}, retries=1)("data/a.txt")
    except ContainerFailed:
        return
    raise AssertionError("task 'fail' did not raise ContainerFailed")


def publish_outputs(text, *, has_index=True):
    """Publish a file, a directory and a file with a sidecar, all containing `text`. Needs the format 2 API."""
    write_index = "printenv TEXT > bam.bam.bai" if has_index else "true"
    make_host_task(
        "publish",
        f"cd /var/outputs; mkdir directory; printenv TEXT | tee file directory/a > bam.bam; {write_index}",
        outputs={"file": File, "directory": Dir, "bam": Annotated[File, Sidecars(".bai?")]},
        publish={"file": "results/file.txt", "directory": "results/directory", "bam": "results/reads.bam"},
        env_vars={"TEXT": text},
    )()
