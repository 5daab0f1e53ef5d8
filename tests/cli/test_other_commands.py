"""The commands `inspect`, `serialize`, `plugins`, `doctor` and `clean`."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

from dunnage.backends import OWNER_LABEL, current_owner
from dunnage.runtime import AUTOMATIC_BACKENDS, prune_cache
from tests.cli.conftest import TASK_FILE, run_cli
from tests.cli.tasks import cached_task
from tests.engines import IMAGE, Engines
from tests.support import write_file

CLUSTER_PLUGIN = """
from pathlib import Path
from dunnage import Offer, hookimpl
from dunnage_host.backend import HostBackend

class Cluster(HostBackend):
    def __init__(self):
        Path("contacted").touch()

@hookimpl
def dunnage_backends():
    return [Offer("cluster", Cluster)]
"""


@pytest.fixture
def unreachable_engines(working_directory, monkeypatch):
    monkeypatch.delenv("DUNNAGE_BACKEND")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{working_directory}/d")
    monkeypatch.setenv("CONTAINER_HOST", f"unix://{working_directory}/p")


@pytest.fixture
def install_plugin(working_directory, monkeypatch):
    def write_plugin(name, source):
        write_file(f"{name}_plugin.py", source)
        write_file(f"lab_{name}-2.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: lab-{name}\nVersion: 2.0\n")
        write_file(f"lab_{name}-2.0.dist-info/entry_points.txt", f"[dunnage]\n{name} = {name}_plugin\n")

    monkeypatch.setenv("PYTHONPATH", str(working_directory))
    return write_plugin


def test_inspect_prints_interface_and_non_default_options():
    task = run_cli("inspect", f"{TASK_FILE}:secret_task").json
    assert task["inputs"]["word"] == {
        "type": "str",
        "description": "The word to find.",
        "schema": {"type": "string"},
        "required": False,
        "default": "the",
    }
    assert task["outputs"]["o0"]["type"] == "int"
    assert task["options"] == {"env_vars": {"LEVEL": "3"}, "secrets": [{"key": "api-token"}], "backend": "host"}
    assert task["origins"] == {
        "image": ["code"],
        "env_vars": ["code"],
        "secrets": ["code"],
        "backend": ["DUNNAGE_BACKEND"],
    }


def test_inspect_and_dry_run_print_original_script_and_annotations(working_directory):
    task = run_cli("inspect", f"{TASK_FILE}:search_text").json
    assert task["script"].startswith("cat {{.paths.text}} | grep") and task["command"] == ["sh", "-c", task["script"]]
    assert task["inputs"]["max_count"].items() >= {"type": "int | None", "flag": "-m"}.items()
    assert (task["inputs"]["c"]["flag"], task["inputs"]["text"]["sidecars"]) == ("-c", [".idx?"])
    assert task["outputs"]["o0"].items() >= {"type": "File", "glob": "*.txt"}.items()

    arguments = ["run", f"{TASK_FILE}:search_text", "--name", "s1", "--text", "a.txt", "--c", "--max-count", "2"]
    call = run_cli(*arguments, "--dry-run").json
    assert shlex.split(call["command"][2])[2:8] == ["|", "grep", "-c", "-m", "2", "the"]
    assert (call["outputs"], call["publish"]) == (
        ["/var/outputs/*.txt"],
        {"o0": str(working_directory / "results/s1.txt")},
    )
    assert run_cli(*arguments).json == call["publish"]
    assert Path("results/s1.txt").read_text() == "2\n"


@pytest.mark.parametrize(("encoding", "file_name"), [("json", "t.json"), ("yaml", "t.yaml"), ("binary", "t.pb")])
def test_serialize_writes_runnable_task(encoding, file_name):
    serialized = run_cli("serialize", f"{TASK_FILE}:count_lines", "--format", encoding, "--project", "lab").stdout
    assert run_cli("serialize", f"{TASK_FILE}:count_lines", "--output", file_name, "--project", "lab").exit_code == 0
    assert Path(file_name).read_bytes() == serialized
    assert b"lab" in serialized
    assert run_cli("run", file_name, "--text", "a.txt").json == {"o0": 3}


def test_plugins_with_broken_plugin_lists_error_and_exits_9(install_plugin):
    install_plugin("broken", "print('noise'); import absent_library")
    result = run_cli("plugins")
    plugins = {plugin["name"]: plugin for plugin in result.json_lines[0]}
    assert (plugins["host"]["package"], plugins["host"]["offers"]) == ("dunnage-host", {"backends": ["host"]})
    assert (plugins["broken"]["package"], plugins["broken"]["version"]) == ("lab-broken", "2.0")
    assert "absent_library" in plugins["broken"]["error"]
    assert result.exit_code == 9


def test_cli_with_broken_plugin_command_runs_other_commands(install_plugin):
    install_plugin("lab", "import click\n@click.command(help='Greets.')\ndef hello(): print('hi')")
    write_file(
        "lab_lab-2.0.dist-info/entry_points.txt", "[dunnage.commands]\nhello = lab_plugin:hello\nbad = absent:x\n"
    )
    assert run_cli("hello").stdout == b"hi\n"
    assert b"Greets." in run_cli("--help").stdout
    broken = run_cli("bad", "--flag")
    assert (broken.exit_code, "No module named 'absent'" in broken.stderr) == (9, True)


def test_doctor_with_one_engine_reports_it_as_default(engines, unreachable_engines):
    report = run_cli("doctor", CONTAINER_HOST=engines.get_address("podman")).json
    assert report["default_backend"] == "podman"
    assert report["backends"]["podman"]["description"].startswith("Podman")
    assert "Start Docker" in report["backends"]["docker"]["problem"]


def test_doctor_with_no_engine_exits_7(unreachable_engines, monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")  # This machine may have Apptainer.
    result = run_cli("doctor")
    assert (result.exit_code, result.json_lines[0]["default_backend"]) == (7, None)


@pytest.mark.parametrize("command", ["doctor", "clean"])
def test_cli_contacts_cluster_backend_only_when_named(unreachable_engines, install_plugin, command):
    install_plugin("cluster", CLUSTER_PLUGIN)
    assert {"docker", "podman"} <= set(run_cli(command).json_lines[0]["backends"]) <= set(AUTOMATIC_BACKENDS)
    assert not os.path.exists("contacted")
    assert list(run_cli(command, "--backend", "cluster").json["backends"]) == ["cluster"]
    assert os.path.exists("contacted")


@pytest.fixture
def isolated_engines(engines):
    """Start separate engines, because `clean` removes every orphan and other tests depend on theirs."""
    started_engines = Engines.start()
    yield started_engines
    started_engines.stop()


def test_clean_removes_resources_of_dead_owner_only(isolated_engines, home):
    code = "from dunnage.backends import current_owner; print(current_owner())"
    dead_owner = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
    for owner in (dead_owner, current_owner()):
        (home / "work" / f"{owner}-0").mkdir(parents=True)
        for engine in ("docker", "podman"):
            isolated_engines.get_client(engine).create_container(IMAGE, ["true"], labels={OWNER_LABEL: owner})
    report = run_cli("clean", **isolated_engines.environment).json
    for engine in ("docker", "podman"):
        assert report["backends"][engine]["orphans"] == 1
        assert len(isolated_engines.list_containers(engine, dead_owner)) == 0
        assert len(isolated_engines.list_containers(engine)) == 1
    assert (report["scratch_folders"], os.listdir(home / "work")) == (1, [f"{current_owner()}-0"])


def test_clean_deletes_results_only_with_option_and_confirmation(unreachable_engines, home):
    def run_clean(*options, stdin=""):
        """Return the command's result, whether the cache entry exists, and whether the output exists."""
        result = run_cli("clean", "--backend", "host", *options, stdin=stdin)
        return result, prune_cache(dry_run=True).entries == 1, os.path.exists(output_path)

    output_path = run_cli("run", f"{TASK_FILE}:write_non_json_values", "--cache", "--backend", "host").json["copy"]
    unconfirmed, *existence = run_clean("--outputs")
    assert (unconfirmed.exit_code, existence) == (2, [True, True])
    assert "1 call: 0.0 MB" in unconfirmed.stderr
    assert run_clean()[1:] == run_clean("--cache")[1:] == run_clean("--cache", stdin="n\n")[1:] == (True, True)
    assert run_clean("--cache", "--yes")[1:] == (False, True)
    confirmed, *existence = run_clean("--outputs", stdin="y\n")
    assert (confirmed.json["outputs"], existence) == ({"bytes": 10, "deleted": True}, [False, False])


def test_clean_with_filters_deletes_matching_entries_only(home):
    def count_deleted_entries(*options):
        return run_cli("clean", "--backend", "host", "--yes", *options).json["cache"]["entries"]

    for name in ("a", "a", "b", "c"):
        cached_task.override(name=name)(f"echo {os.urandom(500).hex()}")
    for name, age_seconds in (("old", 3 * 86400), ("new", 0)):
        (home / "leftovers" / name).mkdir(parents=True)
        os.utime(home / "leftovers" / name, (0, time.time() - age_seconds))
    assert count_deleted_entries("--older-than", "0", "--dry-run") == 4
    assert (count_deleted_entries("--task", "a"), count_deleted_entries("--max-size", "1.5kB")) == (2, 1)
    assert sorted(os.listdir(home / "leftovers")) == ["new", "old"]
    assert (count_deleted_entries("--older-than", "2d"), os.listdir(home / "leftovers")) == (0, ["new"])
    assert prune_cache(dry_run=True).entries == prune_cache(task="c", dry_run=True).entries == 1
    for options in (["--older-than", "30"], ["--max-size", "big"], ["--outputs", "--task", "c", "--yes"]):
        assert run_cli("clean", "--backend", "host", *options).exit_code == 2
