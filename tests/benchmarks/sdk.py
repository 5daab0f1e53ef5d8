"""Trials of the Flyte SDK's container tasks. Each checks that a call returns its input `n`."""

import asyncio
import contextlib
import io
import os
import time
from unittest import mock

import flyte
from flyte._persistence._db import LocalDB
from flyte.extras import ContainerTask

from tests.benchmarks.timing import make_trial


@contextlib.contextmanager
def _use_engine(address):
    """Point the SDK at `address` and silence it. Its Docker client also works with Podman's compatible API."""
    with mock.patch.dict(os.environ, DOCKER_HOST=address), contextlib.redirect_stdout(io.StringIO()):
        yield


def make_uncached_trial(address, task_arguments, items):
    """Return a trial that gathers one call for each item. It bypasses the SDK's controller, which only adds time."""
    task = ContainerTask(**task_arguments)

    async def gather_calls():
        assert await asyncio.gather(*(task.execute(**item) for item in items)) == [(item["n"],) for item in items]

    def run_trial():
        with _use_engine(address), asyncio.Runner() as runner:
            return make_trial(runner.run, gather_calls())()

    return run_trial


def make_cached_trial(address, task_arguments, items, directory, is_concurrent):
    """Return a trial with one call for each item. From its second run, all hit the local cache in `directory`.

    The SDK caches only within a run. The clock starts inside the parent task, so starting the run is not counted.
    """
    task = ContainerTask(**task_arguments, cache="auto")
    flyte.TaskEnvironment.from_task(f"cached_{is_concurrent}".lower(), task)

    @flyte.TaskEnvironment(f"parent_{is_concurrent}".lower()).task
    async def time_calls() -> float:
        start_time = time.perf_counter()
        calls = (task.aio(**item) for item in items)
        results = await asyncio.gather(*calls) if is_concurrent else [await call for call in calls]
        seconds = time.perf_counter() - start_time
        assert results == [item["n"] for item in items]
        return seconds

    def run_trial():
        # The SDK has no setting for its cache directory, which would be in the user's home directory.
        with _use_engine(address), mock.patch.object(LocalDB, "_get_cache_dir", return_value=directory):
            flyte.init()
            return flyte.with_runcontext(mode="local", raw_data_path=str(directory)).run(time_calls).outputs()[0]

    return run_trial
