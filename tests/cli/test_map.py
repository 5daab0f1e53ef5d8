import json
import os
import pty
import subprocess
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import pytest

from dunnage.errors import strip_escapes
from tests.cli.conftest import CLI_COMMAND, TASK_FILE, run_cli, start_cli
from tests.support import write_file


def test_map_with_failed_row_runs_remaining_rows(backend):
    rows_path = write_file("rows.csv", "word\nother\nabsent\n\nthe\n")
    result = run_cli("map", f"{TASK_FILE}:count_lines", rows_path, "--text", "a.txt", "--backend", backend)
    lines = result.json_lines
    assert lines[1].pop("error").startswith("task 'count_lines' exited with status 1")
    assert lines == [
        {"inputs": {"text": "a.txt", "word": "other"}, "outputs": {"o0": 1}},
        {"inputs": {"text": "a.txt", "word": "absent"}},
        {"inputs": {"text": "a.txt", "word": "the"}, "outputs": {"o0": 3}},
    ]
    assert result.exit_code == 1
    assert result.stderr.endswith("3 rows: 2 ran, 0 cached, 1 failed\n")


def test_map_with_invalid_row_runs_no_row():
    result = run_cli("map", f"{TASK_FILE}:count_lines", "-", stdin="text\na.txt\nb.txt\n")
    assert (result.exit_code, result.stdout) == (2, b"")
    assert "line 3" in result.stderr
    assert "Local Container" not in result.stderr


def test_map_rerun_skips_succeeded_rows_only_with_cache():
    def list_executed_rows(task_name, *options):
        write_file("log", "")
        run_cli("map", f"{TASK_FILE}:{task_name}", "rows.csv", *options)
        return sorted(Path("log").read_text().split())

    log_path = os.path.abspath("log")
    write_file("rows.csv", f"script\necho succeeded >> {log_path}\necho failed >> {log_path} && false\n")
    assert list_executed_rows("run_script", "--cache") == ["failed", "succeeded"]
    assert list_executed_rows("run_script", "--cache") == list_executed_rows("cached_task") == ["failed"]
    assert (
        list_executed_rows("run_script") == list_executed_rows("cached_task", "--no-cache") == ["failed", "succeeded"]
    )


def test_map_with_missing_image_reports_one_error(engines):
    result = run_cli("map", f"{TASK_FILE}:missing_image_task", "-", "--backend", "docker", stdin="script\na\nb\n")
    assert (result.exit_code, result.stdout, result.stderr.count("Error:")) == (6, b"", 1)


def test_map_with_dry_run_prints_each_command():
    lines = run_cli(
        "map", f"{TASK_FILE}:run_script", "-", "--dry-run", stdin='{"script": "a"}\n{"script": "b"}'
    ).json_lines
    assert [line["call"]["command"] for line in lines] == [["sh", "-c", "a"], ["sh", "-c", "b"]]


@pytest.mark.parametrize(("last_row", "expected_exit_code"), [("s1,the", 0), ("s3,other", 0), ("s1,other", 2)])
def test_map_with_dry_run_rejects_different_rows_with_one_target(last_row, expected_exit_code):
    arguments = ["map", f"{TASK_FILE}:search_text", "-", "--text", "a.txt", "--dry-run"]
    result = run_cli(*arguments, stdin=f"name,extra\ns1,the\ns2,the\n{last_row}\n")
    assert (result.exit_code, len(result.json_lines)) == (expected_exit_code, 0 if expected_exit_code else 3)
    assert ("rows 1 and 3 would both publish to" in result.stderr) == bool(expected_exit_code)


def test_map_with_closed_stdout_exits_after_streamed_row(working_directory, home):
    rows_path = write_file(
        "rows.csv", f"script\necho first\nuntil [ -e {working_directory}/continue ]; do sleep 0.05; done\nsleep 600\n"
    )
    with start_cli("map", f"{TASK_FILE}:cached_task", rows_path, "--quiet") as process:
        assert json.loads(process.stdout.readline())["outputs"] == {"o0": "first"}
        process.stdout.close()
        write_file("continue", "")
        assert (process.wait(), process.stderr.read(), os.listdir(home / "work")) == (141, b"", [])


@pytest.mark.parametrize("limit_option", [["--cpus", "1"], ["--memory", "1.5GB"]])
def test_map_with_resource_limit_runs_rows_sequentially(engines, limit_option):
    rows_path = write_file("rows.csv", "script\n" + "sleep 0.3\n" * 2)
    assert run_cli("map", f"{TASK_FILE}:resource_task", rows_path, "--backend", "docker", *limit_option).exit_code == 0
    first, second = sorted(datetime.fromisoformat(call["started_at"]) for call in run_cli("runs", "--json").json_lines)
    assert (second - first).total_seconds() >= 0.3


@pytest.mark.parametrize("stdout_target", ["terminal", "pipe"])
def test_map_with_live_summary_prints_intact_results(working_directory, stdout_target):
    scripts = [
        f"until [ -e {working_directory}/{marker} ]; do sleep 0.05; done; echo [red]{'x ' * 100}" for marker in "12"
    ]
    command = [
        *CLI_COMMAND,
        "map",
        f"{TASK_FILE}:cached_task",
        write_file("rows.csv", "\n".join(["script", *scripts])),
        "--quiet",
    ]
    primary_fd, secondary_fd = pty.openpty()
    terminal_output, stdout = b"", secondary_fd if stdout_target == "terminal" else subprocess.PIPE
    variables = os.environ | {"TERM": "xterm", "DUNNAGE_PROGRESS": "auto"}
    with subprocess.Popen(command, stdout=stdout, stderr=secondary_fd, env=variables) as process:
        os.close(secondary_fd)
        with open(primary_fd, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(4096):
                terminal_output += chunk
                if b"running" in terminal_output:
                    write_file("1", "")
                if process.stdout or b"outputs" in terminal_output:
                    write_file("2" if os.path.exists("1") else "0", "")
        if process.stdout:
            lines = process.stdout.read().decode().splitlines()
        else:
            visible_lines = (
                strip_escapes(line.rpartition("\x1b[2K")[2]) for line in terminal_output.decode().split("\r\n")
            )
            lines = [line for line in visible_lines if '{"inputs"' in line]
    assert [json.loads(line)["inputs"]["script"] for line in lines] == [script.strip() for script in scripts]
