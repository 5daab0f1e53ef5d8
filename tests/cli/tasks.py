"""The task file that the tests pass to the command."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from datetime import date
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple

from dunnage import ContainerTask, Dir, File, Flag, Glob, Resources, Secret, Sidecars, Stdout, container_task

IMAGE = "localhost/busybox:test"
ECHO_INPUTS_SCRIPT = "cp /var/inputs/inputs.json /var/outputs/o0"


class Color(enum.Enum):
    RED = "r"
    BLUE = "b"


@dataclass
class Sample:
    code: str
    depth: int = 1
    tags: list[str] = field(default_factory=list)
    reads: File | None = None


class NonJsonValues(NamedTuple):
    ratios: list[float]
    raw: bytes
    third: Fraction
    copy: File
    parts: list[File]


@container_task(image=IMAGE, script="grep -c {{.inputs.word}} /var/inputs/text > /var/outputs/o0")
def count_lines(text: File, word: str = "the") -> int:
    """Count the lines that contain a word.

    Args:
        text: The file to search.
        word: The word to find.
    """


@container_task(image=IMAGE, script=ECHO_INPUTS_SCRIPT)
def echo_all_types(
    code: str = "",
    min_length: int = 0,
    ratio: float = 1.0,
    paired: bool = False,
    limit: int | None = 5,
    title: str | None = "untitled",
    day: date = date(2020, 1, 1),
    color: Color = Color.RED,
    mode: Literal["no", "007"] = "no",
    numbers: list[int] | None = None,
    files: list[File] | None = None,
    directory: Dir | None = None,
    sample: Sample | None = None,
    int_or_str: int | str = 0,
    names: dict[str, str] | None = None,
    untyped: Any = None,
) -> dict[str, Any]: ...


@container_task(image=IMAGE, script=ECHO_INPUTS_SCRIPT)
def echo_scalars(code: str, min_length: int, title: str | None, ratio: float = 0.5) -> dict[str, Any]: ...


@container_task(image=IMAGE, script=ECHO_INPUTS_SCRIPT)
def echo_paired_reads(
    r1: File, r2: File | None = None, depth: int | None = None, title: str | None = None
) -> dict[str, Any]: ...


@container_task(image=IMAGE, script="grep {{.inputs.word}} /var/inputs/text > /var/outputs/o0")
def select_lines(text: File, word: str = "the") -> File: ...


@container_task(image=IMAGE, script=ECHO_INPUTS_SCRIPT)
def echo_option_names(backend: str, help: str, inputs: int) -> dict[str, Any]: ...


@container_task(
    image=IMAGE,
    script="""
    cd /var/outputs; echo '[NaN, -Infinity, 0.5]' > ratios; printf '\\377\\000' > raw; echo 1/3 > third
    echo copy > copy; mkdir parts; echo part > parts/a
    """,
)
def write_non_json_values() -> NonJsonValues: ...


@container_task(image=IMAGE, script="{{.inputs.script}}")
def run_script(script: str) -> Stdout: ...


@container_task(
    image=IMAGE,
    publish={"o0": "results/{{.inputs.name}}.txt"},
    script="""
        cat {{.paths.text}} | grep {{.flags.c}} {{.flags.max_count}} {{.args.extra}} > /var/outputs/matches.txt
    """,
)
def search_text(
    name: str,
    text: Annotated[File, Sidecars(".idx?")],
    c: bool = False,
    max_count: Annotated[int | None, Flag("-m")] = None,
    extra: str = "the",
) -> Annotated[File, Glob("*.txt")]: ...


missing_output_task = ContainerTask("missing_output", IMAGE, ["true"], outputs={"n": int})
secret_task = count_lines.override(secrets=[Secret("api-token")], env_vars={"LEVEL": "3"})
resource_task = run_script.override(resources=Resources(cpu=1, memory="1Gi"))
cached_task = run_script.override(cache="auto")
missing_image_task = run_script.override(image="localhost/absent:1", pull="never")
