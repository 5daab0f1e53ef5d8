"""The host backend's cache key, environment and resources."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from dunnage import Cache, Resources, Stdout
from dunnage_host.environment import KEYED_VARIABLES, UNKEYED_VARIABLES
from tests.support import make_host_task, wait_until, write_file

OUTPUTS = {"o": Stdout}


def install_program(path, text):
    """Write an executable file. Every version has the same mtime, as in a Nix store."""
    write_file(path, text).chmod(0o755)
    os.utime(path, (1, 1))


@pytest.fixture
def bin_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    return tmp_path / "bin"


@pytest.mark.parametrize(
    ("script", "relative_path", "options"),
    [
        ("my-tool", "bin/my-tool", {}),
        ("echo | xargs my-tool", "bin/my-tool", {}),
        ("${TOOL:-my-tool}", "bin/my-tool", {}),
        ("", "bin/my-tool", {"command": ["my-tool"]}),
        ("", "bin/my-tool", {"entrypoint": ["my-tool"]}),
        ("eval $TOOL", "bin/my-tool", {"env_vars": {"TOOL": "my-tool --fast"}}),
        ("'ROOT/my tools/tool'", "my tools/tool", {}),
        ("~/opt/tool", "opt/tool", {}),
        ('"${HOME}"/opt/tool', "opt/tool", {}),
        ("PATH=ROOT/opt:$PATH; tool", "opt/tool", {}),
        ("cd ROOT/opt && ./tool", "opt/tool", {}),
    ],
)
def test_cache_with_changed_program_misses(bin_directory, tmp_path, script, relative_path, options):
    task = make_host_task(script.replace("ROOT", str(tmp_path)), outputs=OUTPUTS, cache="auto", **options)
    actual = []
    for version in ("v1", "v2"):
        install_program(tmp_path / relative_path, f"#!/bin/sh\necho {version}\n")
        actual += [(result.outputs["o"], result.cached) for result in (task.run({}), task.run({}))]
    assert actual == [("v1", False), ("v1", True), ("v2", False), ("v2", True)]


@pytest.mark.parametrize(
    ("script", "value"),
    [
        ("cat ROOT/data/reference", ""),
        ("cd ROOT/data; cat reference", ""),
        ("cat {{.inputs.value}}", "ROOT/data/reference"),
        ("cat {{.inputs.value}}/reference", "ROOT/data"),
        ("cat {{.args.value}}", ["/dev/null", "ROOT/data/reference"]),
        ("{{.args.value}}", "my-tool --fast"),
        ("{{.inputs.value}} --fast", "ROOT/bin/my-tool"),
    ],
)
def test_cache_with_changed_file_that_command_or_input_names_misses(bin_directory, tmp_path, script, value):
    script, value = json.loads(json.dumps([script, value]).replace("ROOT", str(tmp_path)))
    inputs = {"value": str if isinstance(value, str) else list[str]}
    task = make_host_task(f"echo ran >> {tmp_path}/log; {script}", inputs, OUTPUTS, cache="auto")
    actual = []
    for version in ("1", "22"):
        install_program(bin_directory / "my-tool", f"#!/bin/sh\necho {version}\n")
        write_file(tmp_path / "data/reference", version)
        actual += [(result.outputs["o"], result.cached) for result in map(task.run, [{"value": value}] * 2)]
    assert actual == [("1", False), ("1", True), ("22", False), ("22", True)]


@pytest.mark.parametrize(
    ("script", "value", "options"),
    [
        ("cat ROOT/data/*/*.index", "", {}),
        ('cat "$HOME"/da*/genome/*', "", {}),
        ("find ROOT/data -type f -exec cat {} +", "", {}),
        ("read-index --prefix=ROOT/data/genome/hg38", "", {}),
        ("read-index --prefix={{.inputs.value}}", "ROOT/data/genome/hg38", {}),
        ("cat ROOT/data/{{.inputs.value}}/*", "genome", {}),
        ("cat $DATA/*/*", "", {"env_vars": {"DATA": "ROOT/data"}}),
        ("cat */*", "", {"workdir": "ROOT/data"}),
    ],
)
def test_cache_with_changed_file_below_named_prefix_misses(bin_directory, tmp_path, script, value, options):
    script, value, options = json.loads(json.dumps([script, value, options]).replace("ROOT", str(tmp_path)))
    install_program(bin_directory / "read-index", '#!/bin/sh\ncat "${1#*=}.index"\n')
    task = make_host_task(script, {"value": str}, OUTPUTS, cache="auto", **options)
    actual = []
    for version in ("1", "2"):
        os.utime(write_file(tmp_path / "data/genome/hg38.index", version), (1, 1))
        actual += [(result.outputs["o"], result.cached) for result in map(task.run, [{"value": value}] * 2)]
    assert actual == [("1", False), ("1", True), ("2", False), ("2", True)]


def test_cache_ignores_temporary_and_hidden_directories(tmp_path):
    (tmp_path / "temporary").mkdir(mode=0o1700)
    script = (
        f"ls {tmp_path} {tmp_path}/temporary/ /dev /proc >/dev/null; awk '/u/' </dev/null; date > {tmp_path}/.git/x"
    )
    (tmp_path / ".git").mkdir()
    (tmp_path / "loop").symlink_to(tmp_path)
    task = make_host_task(script, outputs=OUTPUTS, cache="auto")
    task()
    write_file(tmp_path / "temporary/file", "text")
    assert task.run({}).cached


def test_cache_ignores_markers_and_redirected_logs_in_workdir(tmp_path):
    task = make_host_task("touch done; date +%N >> run.log", cache="auto", workdir=str(tmp_path))
    assert [task.run({}).cached for _ in range(2)] == [False, True]


def test_cache_with_too_large_named_directory_misses_with_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("dunnage_host.data.MAX_ENTRY_COUNT", 2)
    for name in "abc":
        write_file(tmp_path / "data" / name, name)
    task = make_host_task(f"ls {tmp_path}/data", outputs=OUTPUTS, cache="auto")
    assert [task.run({}).cached for _ in range(2)] == [False, False]
    assert caplog.text.count("is never a cache hit") == 1


def test_cache_with_changed_script_in_workdir_misses(tmp_path):
    task = make_host_task("sh steps/run.sh", outputs=OUTPUTS, cache="auto", workdir=str(tmp_path))
    for version in ("v1", "v2"):
        write_file(tmp_path / "steps/run.sh", f"echo {version}")
        assert task() == version


def test_cache_with_changed_interpreter_misses(bin_directory):
    install_program(bin_directory / "my-tool", "#!/usr/bin/env my-interpreter\n")
    task = make_host_task("my-tool", outputs=OUTPUTS, cache="auto")
    for version in ("v1", "v2"):
        install_program(bin_directory / "my-interpreter", f"#!/bin/sh\necho {version}\n")
        assert task() == version


def test_cache_with_changed_program_of_wrapper_script_misses(bin_directory):
    install_program(bin_directory / "my-tool", '#!/bin/sh\n. "$(dirname "$0")/library.sh"\n')
    write_file(bin_directory / "library.sh", "inner-tool")
    task = make_host_task("my-tool", outputs=OUTPUTS, cache="auto")
    for version in ("v1", "v2"):
        install_program(bin_directory / "inner-tool", f"#!/bin/sh\necho {version}\n")
        assert task() == version


def test_cache_with_changed_shared_library_misses(tmp_path, monkeypatch):
    output = subprocess.check_output(["ldd", shutil.which("bash")], text=True)
    library = shutil.copy(re.search(r"/\S*libtinfo\S*", output)[0], tmp_path)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    task = make_host_task("bash -c :", cache="auto")
    assert [task.run({}).cached, task.run({}).cached] == [False, True]
    os.utime(library, (2, 2))
    assert not task.run({}).cached


@pytest.mark.parametrize("location", ["script", "PYTHONPATH", "editable"])
def test_cache_with_changed_python_module_misses(bin_directory, tmp_path, monkeypatch, location):
    bin_directory.mkdir()
    (bin_directory / "python3").symlink_to(os.path.realpath(sys.executable))
    source_directory = tmp_path / ("project" if location == "script" else "source")
    write_file(tmp_path / "project/main.py", "import package")
    write_file(source_directory / "package/__init__.py", "from . import _module")
    if location == "PYTHONPATH":
        monkeypatch.setenv("PYTHONPATH", str(source_directory))
    elif location == "editable":
        monkeypatch.delenv("PYTHONPATH", raising=False)
        user_site = sysconfig.get_path("purelib", "posix_user", {"userbase": f"{tmp_path}/.local"})
        write_file(Path(user_site, "package.pth"), f"{source_directory}\n")
    task = make_host_task(f"python3 -B {tmp_path}/project/main.py", outputs=OUTPUTS, cache="auto")
    for version in ("1", "22"):
        write_file(source_directory / "package/_module.py", f"print({version})")
        assert task() == version
    write_file(source_directory / "unrelated.py", "")
    assert task.run({}).cached


def test_cache_with_upgraded_python_package_misses(bin_directory, tmp_path):
    install_program(bin_directory / "python3", "#!/bin/sh\n")
    site_packages = tmp_path / "lib/python3.15/site-packages"
    (site_packages / "numpy-1.dist-info").mkdir(parents=True)
    task = make_host_task("python3 -m tool", cache="auto")
    task()
    (site_packages / "__pycache__").mkdir()
    assert task.run({}).cached
    (site_packages / "numpy-1.dist-info").rename(site_packages / "numpy-2.dist-info")
    assert not task.run({}).cached


def test_cache_with_reinstalled_launcher_misses(bin_directory):
    install_program(bin_directory / "my-tool", "#!/bin/sh\n")
    task = make_host_task("my-tool", cache="auto")
    task()
    os.utime(bin_directory / "my-tool", (2, 2))
    assert not task.run({}).cached


def test_cache_with_new_program_misses_only_if_command_names_it(bin_directory):
    install_program(bin_directory / "first", "#!/bin/sh\n")
    task = make_host_task("uname", outputs=OUTPUTS, cache="auto")
    task()
    install_program(bin_directory / "second", "#!/bin/sh\n")
    assert task.run({}).cached
    install_program(bin_directory / "uname", "#!/bin/sh\necho shadowed\n")
    assert task() == "shadowed"


def test_cache_with_changed_inherited_variable_misses(monkeypatch):
    task = make_host_task("printenv TZ", outputs=OUTPUTS, cache="auto")
    for zone in ("UTC", "Asia/Tokyo"):
        monkeypatch.setenv("TZ", zone)
        assert task() == zone


def test_cache_after_new_login_hits(monkeypatch, tmp_path):
    task = make_host_task('echo "${SSH_TTY-unset} $TMPDIR"', outputs=OUTPUTS, cache="auto")
    for index in range(2):
        monkeypatch.setenv("SSH_TTY", f"/dev/pts/{index}")
        monkeypatch.setenv("TMPDIR", f"{tmp_path}/{index}")
        assert task() == f"unset {tmp_path}/0"


@pytest.mark.parametrize("cache", ["disable", Cache("override", "v1")])
def test_call_without_automatic_cache_inherits_every_variable(monkeypatch, cache):
    monkeypatch.setenv("REFERENCE", "hg38")
    assert make_host_task("printenv REFERENCE", outputs=OUTPUTS, cache=cache)() == "hg38"


def test_manual_lists_inherited_variables():
    manual = (Path(__file__).parents[2] / "docs/reference/backends.md").read_text()
    for cell, names in (("Yes", KEYED_VARIABLES), ("No", UNKEYED_VARIABLES)):
        rows = "".join(re.findall(rf"^\| `.*\| {cell} \|$", manual, re.MULTILINE))
        assert set(re.findall(r"`(\w+)`", rows)) == set(map(str.upper, names))


def test_calls_with_gpus_get_distinct_visible_devices_and_wait_for_them(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    script = f"cd {tmp_path}; touch gpu-$CUDA_VISIBLE_DEVICES; until [ -e release ]; do sleep 0.02; done"
    task = make_host_task(script, resources=Resources(gpu=1))
    futures = [task.submit() for _ in range(3)]
    try:
        wait_until(lambda: sorted(os.listdir(tmp_path)) == ["gpu-4", "gpu-6"])
        assert sorted(future.record.status for future in futures) == ["queued", "running", "running"]
    finally:
        write_file(tmp_path / "release")
    assert [future.exception() for future in futures] == [None] * 3
