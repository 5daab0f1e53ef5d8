import os
import subprocess
import sys
import textwrap
from pathlib import Path

from tests.cli.conftest import run_cli, working_directory  # noqa: F401
from tests.support import write_file

PRELUDE = """
import asyncio, os, sys
from typing import Annotated
import dunnage
from dunnage import ContainerTask, Dir, File, Sidecars, Temporary

def make_task(name, script, inputs, output, **options):
    options = {"image": "unused", "cache": "auto", "local_logs": False} | options
    return ContainerTask(name, command=["sh", "-ec", script], inputs=inputs, outputs={"o0": output}, **options)

double = make_task("double", "echo $(({{.inputs.n}} * 2)) > {{.outputs.o0}}", {"n": int}, int)
count = make_task("count", "wc -c < {{.paths.file}} > {{.outputs.o0}}", {"file": File}, int)
"""


def write_script(body):
    """Write pipeline.py, and return a function from a unique substring of it to `pipeline.py:LINE`."""
    lines = write_file("pipeline.py", PRELUDE + textwrap.dedent(body)).read_text().splitlines()
    return lambda text: next(f"pipeline.py:{index + 1}" for index, line in enumerate(lines) if text in line)


def run_script(*arguments):
    subprocess.run([sys.executable, "pipeline.py", *arguments], check=True)


def run_plan(*arguments, **variables):
    return run_cli("plan", "--json", "pipeline.py", *arguments, **variables)


def list_statuses(result):
    return [f"{line['status']} {line['label']}" for line in result.json_lines]


def snapshot_files():
    """Return the version of each file of the cache, the outputs and the working directory."""
    home = Path(os.environ["DUNNAGE_HOME"])
    roots = [Path(), *(home / name for name in ("cache/entries", "cache/objects", "cache/results", "outputs", "work"))]
    paths = [path for root in roots for path in root.rglob("*")]
    return {path: path.is_file() and (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}
