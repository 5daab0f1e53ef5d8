"""Cache entries that releases wrote, opened with the current code."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace

import pytest

from dunnage import Cache, File, Resources, runtime
from dunnage.errors import ContainerFailed
from dunnage_cache.manifest import Manifest
from tests.stored import tasks
from tests.stored.record import REPOSITORY_ROOT
from tests.stored.snapshots import read_snapshots
from tests.support import write_file

SNAPSHOTS = read_snapshots()
FORMAT_1_SNAPSHOTS = [name for name, snapshot in SNAPSHOTS.items() if not snapshot["has_format_2_api"]]

# The container would see other inputs or behave differently today, so these entries of format 1 must not be reused.
FORMAT_1_MISSES = [
    "input_dict_two_keys",
    "input_none",
    "input_eleven_files",
    "input_dataclass_with_directory_and_table",  # Format 1 staged the table in i.files/1, and format 2 in i.files/0.
    "input_echoed_backslash",
    "script_pipeline",
]
HITS = [
    (snapshot_name, case_name)
    for snapshot_name, snapshot in SNAPSHOTS.items()
    for case_name in snapshot["cases"]
    if snapshot_name not in FORMAT_1_SNAPSHOTS or case_name not in FORMAT_1_MISSES
]


def assert_cache_hit(case_name, case):
    result = tasks.run_case(case_name, case)
    assert result.cached
    outputs = tasks.read_outputs(result, case)
    assert outputs == case.expected
    assert list(map(type, outputs.values())) == list(map(type, case.expected.values()))


def test_snapshots_include_both_first_releases_on_both_python_versions():
    expected = {f"{release}-python{version}" for release in ("02cb693", "8aca65d") for version in ("3.11", "3.15")}
    assert SNAPSHOTS.keys() >= expected


def test_snapshots_include_every_case():
    assert {name for snapshot in SNAPSHOTS.values() for name in snapshot["cases"]} == tasks.CASES.keys()


@pytest.mark.parametrize(("snapshot_name", "case_name"), HITS)
def test_cache_with_stored_entry_returns_stored_outputs(open_snapshot, snapshot_name, case_name):
    open_snapshot(snapshot_name, is_shared=True)
    assert_cache_hit(case_name, tasks.CASES[case_name])
    assert_cache_hit(case_name, tasks.CASES[case_name])  # The first hit may have moved the entry to a new key.


@pytest.mark.parametrize("snapshot_name", SNAPSHOTS)
def test_cache_with_host_backend_entry_misses(open_snapshot, snapshot_name):
    """The stored key covers neither the programs nor the variables that produced the entry."""
    open_snapshot(snapshot_name, is_shared=True)
    # Dunnage memoizes an ID of this machine on its first run, which must see the real host name.
    tasks.make_host_task("initialize", "true")()
    with ExitStack() as stack:
        tasks.patch_host_identity(stack)
        # A cached call does not inherit ORIGIN, so a new run fails where the stored entry would have hit.
        with pytest.raises(ContainerFailed, match="status 1"):
            tasks.run_case("host_backend", tasks.CASES_BY_HOST_IDENTITY["host_backend"])


@pytest.mark.parametrize("case_name", FORMAT_1_MISSES)
@pytest.mark.parametrize("snapshot_name", FORMAT_1_SNAPSHOTS)
def test_cache_with_incompatible_format_1_entry_misses_once(open_snapshot, snapshot_name, case_name):
    assert case_name in SNAPSHOTS[snapshot_name]["cases"]
    open_snapshot(snapshot_name, is_shared=True)
    case = replace(tasks.CASES[case_name], expected={"o": "test"})
    result = tasks.run_case(case_name, case)
    assert not result.cached
    assert tasks.read_outputs(result, case) == case.expected
    assert_cache_hit(case_name, case)


@pytest.mark.parametrize("snapshot_name", SNAPSHOTS)
def test_cache_with_image_entrypoint_misses_only_script_entry(open_snapshot, snapshot_name, monkeypatch):
    open_snapshot(snapshot_name)
    backend_class = tasks.get_engine().plugins.load_by_name("dunnage_backends", "portable")
    resolve = backend_class.resolve
    monkeypatch.setattr(backend_class, "resolve", lambda *args: replace(resolve(*args), entrypoint=("env",)))
    names = ["output_int", "script_one_command", "script_one_command"]
    assert [tasks.run_case(name, tasks.CASES[name]).cached for name in names] == [True, False, True]


@pytest.mark.parametrize("snapshot_name", SNAPSHOTS)
def test_cache_with_changed_call_misses_stored_entry(open_snapshot, snapshot_name):
    open_snapshot(snapshot_name, is_shared=True)
    changes = {
        "input_optional": {"inputs": {"i": (int | None, 2)}},
        "input_executable_file": {"inputs": {"i": (File, "data/a.txt")}},
        "option_gpu_model": {"options": {"resources": Resources(gpu="T4:1")}},
        "option_version_override": {"options": {"cache": Cache("override", "v2"), "backend": "host"}},
        "output_optional_int": {"outputs": {"o": str | None}},
    }
    hits = [name for name in changes if tasks.run_case(name, replace(tasks.CASES[name], **changes[name])).cached]
    assert hits == []


@pytest.mark.parametrize("snapshot_name", FORMAT_1_SNAPSHOTS)
def test_cache_after_upgrade_from_format_1_hits_in_new_process(open_snapshot, snapshot_name):
    open_snapshot(snapshot_name)
    case_names = ["option_env_vars", "inputs_files", "outputs_large_file_directory_none", *FORMAT_1_MISSES]
    expected = []
    for name in case_names:
        result = tasks.run_case(name, tasks.CASES[name])
        expected.append(f"True {tasks.read_outputs(result, tasks.CASES[name])!r:.100}")
    runtime.shutdown()
    program = """
import sys
from tests.stored import tasks
for name in sys.argv[1:]:
    result = tasks.run_case(name, tasks.CASES[name])
    print(f"{result.cached} {tasks.read_outputs(result, tasks.CASES[name])!r:.100}")
"""
    python_path = os.pathsep.join(filter(None, [str(REPOSITORY_ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": python_path}
    output = subprocess.check_output([sys.executable, "-c", program, *case_names], env=environment, text=True)
    assert output.splitlines() == expected


@pytest.mark.parametrize("snapshot_name", SNAPSHOTS)
def test_prune_cache_with_stored_entries_deletes_all(open_snapshot, snapshot_name):
    open_snapshot(snapshot_name)
    statements = SNAPSHOTS[snapshot_name]["statements"]
    row_count = sum(sql.startswith("INSERT INTO results ") for _, sql, _ in statements)
    assert runtime.prune_cache().entries == row_count
    assert not tasks.run_case("output_int", tasks.CASES["output_int"]).cached


@pytest.mark.parametrize("snapshot_name", SNAPSHOTS)
def test_hit_converts_stored_entry_and_keeps_its_age(open_snapshot, snapshot_name):
    home, case_name = open_snapshot(snapshot_name) / "home", "outputs_large_file_directory_none"
    directory_count, start_time = len(list(home.glob("cache/results/*/*"))), time.time()
    assert_cache_hit(case_name, tasks.CASES[case_name])
    [manifest] = [Manifest.from_bytes(path.read_bytes()) for path in home.glob("cache/entries/*/*")]
    assert manifest.created_at < start_time
    assert len(list(home.glob("cache/results/*/*"))) == directory_count - 1
    assert {path.stat().st_nlink for path in home.glob("cache/objects/**/*") if path.is_file()} == {1}


def test_max_size_deletes_stored_entries(open_snapshot, monkeypatch):
    home = open_snapshot(next(iter(SNAPSHOTS))) / "home"
    monkeypatch.setenv("DUNNAGE_CACHE_MAX_SIZE", "0")
    assert_cache_hit("output_int", tasks.CASES["output_int"])
    runtime.shutdown()
    assert sum(path.stat().st_size for path in home.glob("cache/results/**/*") if path.is_file()) == 0


def test_plan_finds_entries_of_release_and_leaves_them_unchanged(open_snapshot):
    snapshot_name = "8aca65d-python3.15"
    root = open_snapshot(snapshot_name)
    case_names = list(SNAPSHOTS[snapshot_name]["cases"])
    script = write_file(
        root / "plan.py",
        f"""
import sys
sys.path.insert(0, {str(REPOSITORY_ROOT)!r})
from tests.stored import tasks
for name in {case_names!r}:
    tasks.run_case(name, tasks.CASES[name])
""",
    )
    paths = set((root / "home/cache/results").rglob("*"))
    command = [sys.executable, "-m", "dunnage_cli", "plan", script]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert [line.split()[0] for line in lines] == ["cached"] * len(case_names)
    assert set((root / "home/cache/results").rglob("*")) == paths
