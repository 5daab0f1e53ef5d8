"""Damaged objects, manifests and databases, and the files that killed processes leave."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from dunnage import Dir, File, Stdout
from dunnage.runtime import PruneResult, prune_cache
from dunnage_cache.store import open_store, verify_path
from dunnage_state import compute_digest, get_seconds_until_stable
from tests.cache.support import LARGE_SIZE, list_objects
from tests.cli.conftest import run_cli
from tests.support import make_host_task, wait_until


def make_writer(size=1000, output_type=File, **options):
    path = "/var/outputs/o/a" if output_type is Dir else "/var/outputs/o"
    script = f"mkdir -p {os.path.dirname(path)}; yes {{{{.inputs.n}}}} | head -c {size} > {path}"
    return make_host_task(script, {"n": int}, {"o": output_type}, **{"cache": "auto", **options})


def overwrite_with_zeros(path):
    """Keep the size and the mtime."""
    status = path.stat()
    wait_until(lambda: not get_seconds_until_stable(status))
    path.write_bytes(bytes(status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("damage_file", [overwrite_with_zeros, Path.unlink, lambda path: path.chmod(0o755)])
@pytest.mark.parametrize(("size", "output_type"), [(10, File), (LARGE_SIZE, File), (10, Dir)])
def test_cache_with_damaged_object_misses_once(home, damage_file, size, output_type):
    task = make_writer(size, output_type)
    task(1)
    damage_file(*(path for path in home.glob("cache/objects/**/*") if path.is_file()))
    results = [task.run({"n": 1}) for _ in range(2)]
    assert [result.cached for result in results] == [False, True]
    assert Path(results[1].outputs["o"], "a" * (output_type is Dir)).read_bytes() == b"1\n" * (size // 2)


def test_verify_path_with_object_stored_after_its_stat_reports_absence(tmp_path, monkeypatch):
    def compute_digest_then_store(path):
        try:
            return compute_digest(path)
        finally:
            Path(path).touch()

    monkeypatch.setattr("dunnage_cache.store.compute_digest", compute_digest_then_store)
    assert verify_path(str(tmp_path / "object"), "digest") is None


@pytest.mark.parametrize("damage", [lambda text: text[:-9], lambda text: text.replace('"o":"12345"', '"o":"12346"')])
def test_cache_with_damaged_manifest_misses(home, damage):
    task = make_host_task("echo 12345", outputs={"o": Stdout}, cache="auto")
    task()
    [path] = home.glob("cache/entries/*/*")
    path.write_text(damage(path.read_text()))
    results = [task.run({}) for _ in range(2)]
    assert [(result.cached, result.outputs["o"]) for result in results] == [(False, "12345"), (True, "12345")]


@pytest.mark.parametrize("name", ["index.sqlite", "digests.sqlite"])
def test_corrupt_database_is_set_aside_and_loses_no_entry(home, name):
    task = make_writer(LARGE_SIZE)
    task(1)
    for path in home.glob(f"cache/{name}*"):
        path.rename(path.with_name(f"old-{path.name}"))  # The open connection keeps its inode number in use.
    (home / "cache" / name).write_bytes(b"not a database" * 100)
    assert [task.run({"n": n}).cached for n in (2, 1)] == [False, True]
    assert (home / f"cache/{name}.corrupt").exists()
    assert open_store().index.get_total_size() == 2 * LARGE_SIZE


KILLED_PROGRAM = """
import os, signal, sys
from dunnage_cache.store import ResultStore
from tests.support import make_host_task
from dunnage import File

setattr(ResultStore, sys.argv[1], lambda *arguments: os.kill(os.getpid(), signal.SIGKILL))
make_host_task("head -c 500000 /dev/urandom > /var/outputs/o", outputs={"o": File}, cache="auto")()
"""


def test_clean_deletes_files_of_killed_processes_and_keeps_entries(home):
    task = make_writer()
    task(1)
    for method in ("write_manifest", "add_object"):
        process = subprocess.run([sys.executable, "-c", KILLED_PROGRAM, method], cwd=Path(__file__).parents[2])
        assert process.returncode == -signal.SIGKILL
    wait_until(lambda: not list(home.glob("work/*")))
    assert "Deleted 1.0 MB in the cache" in run_cli("clean", "--backend", "host").stderr
    assert (len(list_objects(home)), os.listdir(home / "cache/staging")) == (1, [])
    assert (task.run({"n": 1}).cached, open_store().index.get_total_size()) == (True, 1000)


def test_prune_cache_counts_only_freed_bytes(home, tmp_path):
    make_writer(name="first")(1)
    make_writer(name="second", env_vars={"A": "1"})(1)
    assert prune_cache(task="first", dry_run=True) == prune_cache(task="first") == PruneResult(1, 0)
    make_writer(2000)(2)
    os.link(max(list_objects(home), key=os.path.getsize), tmp_path / "link")
    referenced = make_writer(4000)(3)
    assert prune_cache(dry_run=True) == prune_cache() == PruneResult(3, 1000)
    assert referenced.size == len(referenced.read_bytes()) == 4000
