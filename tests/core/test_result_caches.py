"""A plugin's own result cache, through `dunnage_result_caches`."""

import pytest

from dunnage import Offer, Plugins, Stdout, TypeEngine
from dunnage.errors import ContainerFailed
from dunnage.hookspecs import CacheSession, ResultCache
from dunnage.runtime import PruneResult
from tests.support import make_host_task


class MemorySession(CacheSession):
    key = ""

    def __init__(self, cache, key):
        self.cache, self.key = cache, key
        cache.open_session_count += 1

    def refresh_key(self):
        pass

    def load(self, *, accepts_values):
        return self.cache.entries.get(self.key) if accepts_values else None

    def try_lock(self):
        return True

    def store(self, materializer, captured, outputs):
        self.cache.entries[self.key] = dict(outputs)

    def close(self):
        self.cache.open_session_count -= 1


class MemoryCache(ResultCache):
    def __init__(self):
        self.entries = {}
        self.open_session_count = 0

    def open_session(self, call, remote):
        return MemorySession(self, call.inputs["status"].get_template_text())

    def prune(self, max_idle_seconds, max_size, task, dry_run):
        return PruneResult(0, 0)


@pytest.fixture
def memory_cache():
    return MemoryCache()


@pytest.fixture
def cached_task(memory_cache):
    plugins = Plugins()
    plugins.add("dunnage_result_caches", Offer("default", lambda: memory_cache))
    script = "echo ran; exit {{.inputs.status}}"
    return make_host_task(script, {"status": int}, {"o": Stdout}, engine=TypeEngine(plugins), cache="auto")


def test_plugin_cache_outranks_built_in_cache(cached_task, memory_cache, home):
    results = [cached_task.run({"status": 0}) for _ in range(2)]
    assert [(result.cached, result.outputs) for result in results] == [(False, {"o": "ran"}), (True, {"o": "ran"})]
    assert (memory_cache.entries, memory_cache.open_session_count) == ({"0": {"o": "ran"}}, 0)
    assert not (home / "cache").exists()


def test_failed_call_closes_session_and_stores_nothing(cached_task, memory_cache):
    with pytest.raises(ContainerFailed):
        cached_task(1)
    assert (memory_cache.entries, memory_cache.open_session_count) == ({}, 0)


def test_task_with_cache_disabled_ignores_plugin_cache(cached_task, memory_cache):
    memory_cache.entries["0"] = {"o": "stored"}
    assert [cached_task(0), cached_task.override(cache="disable")(0)] == ["stored", "ran"]
