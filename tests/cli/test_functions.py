import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.conftest import run_cli, start_cli
from tests.support import wait_until, write_file

PIPELINE = '''
import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dunnage import File, TaskFuture, container_task

@container_task(image="busybox", script="echo $(( {{.inputs.number}} * 2 )) > /var/outputs/o0")
def double(number: int) -> int: ...

@container_task(image="busybox", script="echo broken >&2; exit 3")
def fail() -> int: ...

@container_task(image="busybox", script="touch {{.inputs.marker}}; sleep 600")
def block(marker: str) -> None: ...

@dataclass(frozen=True)
class Total:
    value: int

class Summary(NamedTuple):
    doubles: list[TaskFuture[int]]
    total: Total

def main(numbers: list[int], /, add_one: bool = False) -> Summary:
    """Double each number.

    Args:
        numbers: The values to double.
    """
    print("not a result")
    return Summary([double.submit(number + add_one) for number in numbers], Total(double.submit(sum(numbers))))

async def run_async(number: int) -> list[int]:
    return [await double.aio(number), double.submit(2), asyncio.create_task(double.aio(3))]

def untyped_result(text: File, directory: Path):
    return {"files": [text], "is_directory": directory.is_dir()}

def list_cache_hits() -> list[bool]:
    return [task.run({"number": 1}).cached for task in (double, double.override(backend="podman", cache="disable"))]

def fail_upstream() -> int:
    return double.submit(fail.submit())

async def fail_in_group() -> None:
    async with asyncio.TaskGroup() as group:
        group.create_task(fail.aio())

def forget_failure() -> None:
    fail.submit()

def return_wrong_type() -> int:
    return "one"

def raise_error() -> None:
    raise KeyError("sample")

def wait_forever() -> None:
    return block.submit(str(Path("started").absolute()))
'''


@pytest.fixture(autouse=True)
def pipeline(working_directory):
    write_file("pipeline.py", PIPELINE)


def test_function_takes_flags_and_prints_awaited_outputs():
    result = run_cli("run", "pipeline.py:main", "--numbers", "1", "2", "--add-one")
    assert result.json == {"doubles": [4, 6], "total": {"value": 6}}


def test_async_function_result_is_awaited():
    assert run_cli("run", "pipeline.py:run_async", "--number", "1").json == {"o0": [2, 4, 6]}


def test_function_without_return_annotation_prints_file_as_path():
    result = run_cli("run", "pipeline.py:untyped_result", "--text", "a.txt", "--directory", ".").json["o0"]
    assert (Path(result["files"][0]).samefile("a.txt"), result["is_directory"]) == (True, True)


def test_function_help_shows_docstring():
    help_text = run_cli("run", "pipeline.py:main", "--help").stdout.decode()
    assert "Double each number." in help_text
    assert "The values to double.  [required]" in help_text


def test_flags_outrank_override_in_every_task_of_function():
    assert run_cli("run", "pipeline.py:list_cache_hits", "--backend", "host", "--cache").json == {"o0": [False, True]}


@pytest.mark.parametrize(
    ("command", "exit_code", "message"),
    [
        ("run pipeline.py:fail_upstream", 1, "Error: task 'fail'"),
        ("run pipeline.py:fail_in_group", 1, "Error: task 'fail'"),
        ("run pipeline.py:forget_failure", 1, "never retrieved"),
        ("run pipeline.py:main", 2, "missing input: numbers"),
        ("run pipeline.py:main --numbers 1 --dry-run", 2, "--dry-run requires a task"),
        ("run pipeline.py:untyped_result --text b.txt --directory .", 2, "input text: b.txt does not exist"),
        ("run pipeline.py:mian", 3, "Did you mean 'main'?"),
        ("inspect pipeline.py:main", 3, "is a plain function"),
        ("run pipeline.py:return_wrong_type", 4, "output o0"),
        ("run pipeline.py:raise_error", 70, "KeyError: 'sample'"),
    ],
)
def test_function_failure_has_documented_exit_code(command, exit_code, message):
    result = run_cli(*command.split())
    assert (result.exit_code, message in result.stderr) == (exit_code, True), result.stderr


def test_sigterm_cancels_submitted_calls():
    with start_cli("run", "pipeline.py:wait_forever") as process:
        wait_until(Path("started").exists)
        process.send_signal(signal.SIGTERM)
        process.communicate()
    assert process.returncode == 143


def test_call_function_returns_outputs_without_printing_them():
    code = "import dunnage_cli; print(dunnage_cli.call_function('pipeline.py:run_async', ['--number', '5', '--quiet']))"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.stdout, "{'o0': [10, 4, 6]}" in result.stderr) == ("", True), result.stderr
