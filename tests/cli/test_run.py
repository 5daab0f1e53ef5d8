import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dunnage.backends import OWNER_LABEL
from tests.cli.conftest import TASK_FILE, run_cli, start_cli
from tests.support import wait_until, write_file


def test_run_on_engine_prints_outputs(backend):
    result = run_cli("run", f"{TASK_FILE}:count_lines", "--text", "a.txt", "--word", "other", "--backend", backend)
    assert result.json == {"o0": 1}
    assert "/var/inputs/text" in result.stderr


def test_run_with_flag_and_inputs_file_prefers_flag():
    write_file("i.yaml", "code: 007\nmin_length: 1")
    result = run_cli(
        "run",
        f"{TASK_FILE}:echo_all_types",
        "--inputs",
        "i.yaml",
        "--min-length",
        "-2",
        "--quiet",
        DUNNAGE_PROGRESS="on",
    )
    assert result.json["o0"].items() >= {"code": "007", "min_length": -2, "limit": 5}.items()
    assert result.stderr == ""


def test_run_with_input_named_as_option_resolves_by_position():
    arguments = [
        "--backend",
        "host",
        f"{TASK_FILE}:echo_option_names",
        "--backend",
        "b",
        "--help",
        "h",
        "--inputs",
        "1",
    ]
    assert run_cli("run", *arguments, DUNNAGE_BACKEND="none").json == {"o0": {"backend": "b", "help": "h", "inputs": 1}}
    assert b"--help str" in run_cli("run", "--help", f"{TASK_FILE}:echo_option_names").stdout


def test_run_with_help_describes_task_interface():
    help_text = " ".join(run_cli("run", f"{TASK_FILE}:count_lines", "--help").stdout.decode().split())
    assert "Count the lines that contain a word." in help_text
    assert '--text File The file to search. [required] --word str The word to find. [default: "the"]' in help_text


def test_run_help_with_mistyped_default_prints_default():
    write_file("t.py", "import dunnage\n@dunnage.container_task(image='i', script='true')\ndef t(n: int = None): ...")
    assert b"[default: null]" in run_cli("run", "t.py", "-h").stdout


def test_main_help_imports_no_slow_modules():
    code = "import sys, dunnage_cli; dunnage_cli.main(['--help'], standalone_mode=False); print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "Usage:" in module_names
    assert not {"pluggy", "yaml", "dunnage.task", "jinja2", "rich", "sqlite3"} & set(module_names)


def test_run_with_non_json_outputs_prints_strict_json(working_directory):
    outputs = run_cli("run", f"{TASK_FILE}:write_non_json_values", "--output-dir", "out").json
    copy, [part] = Path(outputs.pop("copy")), outputs.pop("parts")
    assert outputs == {"ratios": ["NaN", "-Infinity", 0.5], "raw": "/wA=", "third": "1/3"}
    assert (copy.read_text(), copy.parents[1], Path(part).read_text()) == (
        "copy\n",
        working_directory / "out",
        "part\n",
    )


def test_run_with_in_memory_table_writes_it_to_output_directory(working_directory):
    pq.write_table(table := pa.table({"n": [1, 2]}), "t.parquet")
    source = """if True:
    import pyarrow as pa, dunnage
    tables = {"t": pa.Table}
    copy = dunnage.ContainerTask("c", "i", ["cp", "/var/inputs/t", "/var/outputs/t"], tables, outputs=tables)
    """
    path = run_cli("run", write_file("t.py", source), "--t", "t.parquet", "--output-dir", "out").json["t"]
    assert Path(path).is_relative_to(working_directory / "out")
    assert pq.read_table(path) == table


def test_run_with_dry_run_needs_no_engine_and_omits_secret_values(working_directory):
    result = run_cli(
        "run", f"{TASK_FILE}:secret_task", "--text=a.txt", "--dry-run", "--backend=none", API_TOKEN="s3cr3t"
    )
    call = result.json
    assert call["command"][:2] == ["sh", "-c"]
    assert call["mounts"] == [
        {"source": str(working_directory / "a.txt"), "target": "/var/inputs/text", "read_only": True}
    ]
    assert (call["secrets"], call["environment"]["LEVEL"]) == (["API_TOKEN"], "3")
    assert "s3cr3t" not in json.dumps(call) + result.stderr


@pytest.mark.parametrize("reference", ["lab/printing.py", "lab/printing.py:task", "lab.printing:task"])
def test_load_task_in_package_redirects_prints_to_stderr(reference):
    write_file("lab/__init__.py", "")
    write_file("lab/images.py", "IMAGE = 'i'")
    source = """if True:
    import atexit, os, dunnage
    from .images import IMAGE
    print("now"); os.system("echo child"); atexit.register(print, "last")
    task = dunnage.ContainerTask("t", IMAGE, ["true"])
    """
    write_file("lab/printing.py", source)
    result = run_cli("run", reference, "--quiet")
    assert (result.json, result.stderr.split()) == ({}, ["now", "child", "last"])


def test_load_task_outside_package_imports_sibling_modules():
    write_file("lab/images.py", "IMAGE = 'i'")
    write_file("lab/my-task.py", "import dunnage, images\ntask = dunnage.ContainerTask('t', images.IMAGE, ['true'])")
    assert run_cli("inspect", "lab/my-task.py").json["image"] == "i"


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ([f"{TASK_FILE}:run_script", "--script", "exit 3"], 1, "status 3"),
        ([f"{TASK_FILE}:count_lines"], 2, "missing input: text"),
        ([f"{TASK_FILE}:count_lines", "--wrod", "x"], 2, "Did you mean 'word'"),
        (["--text", "a.txt", f"{TASK_FILE}:count_lines"], 2, "inputs go after TASK"),
        ([f"{TASK_FILE}:cont_lines"], 3, "Did you mean 'count_lines'"),
        ([TASK_FILE], 3, "Specify one"),
        (["absent.py:count"], 3, "absent.py does not exist"),
        (["broken.py:count"], 3, "broken.py, line 2: ZeroDivisionError"),
        (["broken.json"], 3, "not valid JSON"),
        ([f"{TASK_FILE}:missing_output_task"], 4, "was not written"),
        ([f"{TASK_FILE}:run_script", "--script", "sleep 60", "--timeout", "0.1"], 5, "time limit"),
        ([f"{TASK_FILE}:missing_output_task", "--backend", "hots"], 7, "Did you mean 'host'"),
    ],
)
def test_run_with_failure_exits_with_its_exit_code(arguments, exit_code, message):
    write_file("broken.py", "\n1 / 0")
    write_file("broken.json", "{")
    result = run_cli("run", *arguments)
    assert (result.exit_code, result.stdout) == (exit_code, b"")
    assert message in result.stderr


@pytest.mark.parametrize("script_suffix", ["", "; false"])
@pytest.mark.parametrize("command", [["run"], ["--traceback", "run"], ["map"], ["map", "--format", "csv"]])
def test_cli_with_escape_sequences_from_container_prints_none(command, script_suffix):
    script = r"printf 'a\033]0;title\007\033[2J\033[31m\302\233b'" + script_suffix
    inputs = ["--script", script] if "run" in command else [write_file("rows.jsonl", json.dumps({"script": script}))]
    result = run_cli(*command, f"{TASK_FILE}:run_script", *inputs, "--quiet")
    assert result.exit_code == bool(script_suffix)
    assert set(result.stdout.decode() + result.stderr).isdisjoint("\x1b\x07\x9b")


def test_cli_with_traceback_option_prints_traceback():
    assert "Traceback" in run_cli("--traceback", "run", write_file("broken.py", "1 / 0")).stderr


@pytest.mark.parametrize(("command", "signal_number"), [("run", signal.SIGTERM), ("map", signal.SIGINT)])
def test_cli_on_signal_removes_containers(engines, backend, home, command, signal_number):
    def list_containers():
        labelled_containers = engines.get_client(backend).containers(all=True, filters={"label": OWNER_LABEL})
        return [
            container for container in labelled_containers if f".{process.pid}." in container["Labels"][OWNER_LABEL]
        ]

    inputs = ["--script", "sleep 60"] if command == "run" else [write_file("rows.csv", "script\n" + "sleep 60\n" * 2)]
    with start_cli(command, f"{TASK_FILE}:run_script", *inputs, "--backend", backend) as process:
        wait_until(lambda: any(container["State"] == "running" for container in list_containers()))
        process.send_signal(signal_number)
        stdout, stderr = process.communicate()
    assert (process.returncode, stdout, list_containers(), os.listdir(home / "work")) == (
        128 + signal_number,
        b"",
        [],
        [],
    )
    assert stderr.endswith(b"Interrupted.\n")
