"""Deleting cache entries."""

import shutil
from pathlib import Path

import pytest

from dunnage import Cache, Dir, File
from dunnage.runtime import PruneResult, prune_cache
from dunnage_state import add_hold
from tests.cache.support import list_objects
from tests.support import make_host_task


def test_call_after_cache_deletion_runs_and_stores(make_nonce_task, home):
    task = make_nonce_task()
    first = task()
    prune_cache()
    second = task()
    shutil.rmtree(home / "cache")
    assert first != second != task() == task()


def test_prune_cache_selects_by_task_size_and_age():
    def make_task(name):
        return make_host_task(
            "head -c 1000 /dev/urandom > /var/outputs/o", {"n": int}, {"o": File}, cache="auto"
        ).override(name=name)

    for name, n in [("a", 0), ("a", 1), ("a", 2), ("b", 3)]:
        make_task(name)(n).read_bytes()  # A file that has its own path pins nothing.
    assert prune_cache(dry_run=True) == PruneResult(4, 4000)
    assert prune_cache(older_than=3600) == PruneResult(0, 0)
    assert prune_cache(task="b") == PruneResult(1, 1000)
    assert prune_cache(max_size=2500) == PruneResult(1, 1000)
    assert [make_task("a").run({"n": n}).cached for n in range(4)] == [False, True, True, False]
    assert prune_cache(older_than=0).entries == 4


@pytest.mark.parametrize("serialize", [False, True])
def test_prune_cache_during_map_fails_no_item(serialize):
    task = make_host_task(
        "cp /var/inputs/n /var/outputs/o", {"n": int}, {"o": File}, cache=Cache("auto", serialize=serialize)
    )
    for index, file in enumerate(task.map({"n": n // 6} for n in range(150))):
        prune_cache()
        assert Path(file).read_text() == str(index // 6)


def test_prune_cache_keeps_held_object_until_holder_is_removed(home, tmp_path):
    Path(make_host_task("mkdir -p /var/outputs/o; echo 1 > /var/outputs/o/a", {}, {"o": Dir}, cache="auto")())
    [object_path] = list_objects(home)
    (holder := tmp_path / "job").mkdir()
    add_hold(f"{object_path}/a", str(holder))
    prune_cache()
    assert list_objects(home) == [object_path]
    holder.rmdir()
    prune_cache()
    assert list_objects(home) == []
