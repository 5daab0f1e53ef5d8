import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from dunnage_cli.parameters import build_parameters
from dunnage_cli.rows import build_mapper, read_rows
from tests.support import write_file

TASK_FILE = str(Path(__file__).with_name("tasks.py"))
CLI_COMMAND = [sys.executable, "-m", "dunnage_cli"]


class CliResult:
    """A completed `dunnage` process. `stdout` is bytes, and `stderr` is text."""

    def __init__(self, process):
        self.exit_code, self.stdout, self.stderr = process.returncode, process.stdout, process.stderr.decode()
        assert "Traceback" not in self.stderr or "--traceback" in process.args, self.stderr

    @property
    def json_lines(self):
        return [json.loads(line, parse_constant=pytest.fail) for line in self.stdout.splitlines()]

    @property
    def json(self):
        """The only line of standard output. The command must have succeeded."""
        assert self.exit_code == 0, self.stderr
        [value] = self.json_lines
        return value


def run_cli(*arguments, stdin="", **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command = [*CLI_COMMAND, *map(str, arguments)]
    return CliResult(subprocess.run(command, input=stdin.encode(), capture_output=True, env=environment))


def start_cli(*arguments):
    return subprocess.Popen([*CLI_COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def parse_rows(task, content, path="rows.csv", *, shared_inputs=None, columns=(), ignored_columns=(), section=None):
    """Write `content` to `path`, and return its rows as `dunnage map` reads them."""
    write_file(path, content)
    mapper = build_mapper(build_parameters(task), shared_inputs or {}, columns, ignored_columns)
    return read_rows(task, path, shared_inputs or {}, mapper, section)


def parse_row_arguments(task, content, path="rows.csv", **options):
    """Return the call arguments of each row of `parse_rows`."""
    return [row.arguments for row in parse_rows(task, content, path, **options)]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to a directory that contains only `a.txt`, and make `host` the default backend."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DUNNAGE_BACKEND", "host")
    write_file("a.txt", "the one\nthe other\nneither\n")
    return tmp_path
