import asyncio
import itertools
import queue
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import pytest

from dunnage import File, Plugins, Stdout, Timeout, TypeEngine, hookimpl, runtime
from dunnage.errors import ContainerFailed, InputError
from dunnage_host.backend import HostBackend
from tests.support import make_host_task, wait_until

STDOUT_OUTPUT = {"o": Stdout}


@pytest.fixture
def script_task(tmp_path):
    """Return a task that runs its input as a script in `tmp_path`."""
    return make_host_task("{{.inputs.script}}", {"script": str}, STDOUT_OUTPUT, workdir=tmp_path)


@pytest.fixture
def observed_task(script_task, tmp_path):
    """Return a `script_task` that creates the files `queuedN` and `finishedN` when item N is queued and finishes."""

    class MarkerObserver:
        @hookimpl
        def dunnage_call_queued(self, record):
            (tmp_path / f"queued{record.item}").touch()

        @hookimpl
        def dunnage_call_finished(self, record):
            (tmp_path / f"finished{record.item}").touch()

    plugins = Plugins()
    plugins.register(MarkerObserver())
    return script_task.override(engine=TypeEngine(plugins))


def make_wait_script(name):
    return f"until [ -e {name} ]; do sleep 0.02; done"


def make_items(*scripts):
    return [{"script": script} for script in scripts]


def make_barrier_scripts(count, total):
    """Return `total` scripts that block until `count` have started. Each prints the number that are running."""
    wait = f"until [ $(ls | grep -c arrived) -ge {count} ]; do sleep 0.02; done"
    return [f"touch running$$ arrived$$; {wait}; ls | grep -c running; rm running$$" for _ in range(total)]


def collect_results(interface, task, inputs, collected=None, **options):
    results = [] if collected is None else collected

    async def collect():
        async for result in task.amap(inputs, **options):
            results.append(result)

    if interface == "map":
        for result in task.map(inputs, **options):
            results.append(result)
    else:
        asyncio.run(collect())
    return results


parametrize_interface = pytest.mark.parametrize("interface", ["map", "amap"])


@parametrize_interface
def test_map_runs_items_concurrently_up_to_limit(script_task, interface):
    assert (
        max(map(int, collect_results(interface, script_task, make_items(*make_barrier_scripts(3, 12)), concurrency=3)))
        == 3
    )


def test_gather_runs_calls_concurrently_up_to_limit(script_task, monkeypatch):
    async def gather():
        return await asyncio.gather(*map(script_task.aio, make_barrier_scripts(3, 12)))

    monkeypatch.setattr(HostBackend, "concurrency", 3)
    assert max(map(int, asyncio.run(gather()))) == 3


@parametrize_interface
def test_map_yields_results_in_input_order(script_task, interface):
    scripts = make_items("until [ -e go ]; do sleep 0.02; done; echo slow", "echo quick", "touch go; echo last")
    assert collect_results(interface, script_task, scripts, concurrency=2) == ["slow", "quick", "last"]


def test_map_with_infinite_input_reads_lazily(script_task, monkeypatch):
    monkeypatch.setattr("dunnage.graphs._maps._SLOW_SECONDS", 60)
    numbers = itertools.count()
    results = script_task.map(({"script": f"echo {n}"} for n in numbers), concurrency=2)
    assert list(itertools.islice(results, 20)) == [str(n) for n in range(20)]
    results.close()
    assert next(numbers) <= 20 + 2 * 4


def test_amap_with_async_input_copies_reused_dict(script_task):
    async def generate_inputs():
        inputs = {}
        for n in range(5):
            inputs["script"] = f"echo {n}"
            yield inputs

    assert collect_results("amap", script_task, generate_inputs(), concurrency=1) == list("01234")


def test_map_with_failed_item_names_it_and_cancels_later_items(observed_task, tmp_path):
    slow_script, failing_script = (
        f"{make_wait_script('finished2')}; echo first",
        f"{make_wait_script('queued2')}; exit 3",
    )
    scripts = make_items(slow_script, failing_script, "sleep 3600", *["touch ran"] * 20)
    results = observed_task.map(scripts, concurrency=3)
    assert next(results) == "first"
    with pytest.raises(ContainerFailed, match=r"^item 1: .*status 3") as caught:
        next(results)
    assert caught.value.item == 1
    assert not (tmp_path / "ran").exists()


@parametrize_interface
def test_map_with_return_exceptions_runs_all_items(script_task, interface):
    inputs = [*make_items("exit 1"), {"script": 5}, "no dict", *make_items("echo ok")]
    *errors, last = collect_results(interface, script_task, inputs, return_exceptions=True)
    assert [(type(error), error.item) for error in errors] == [(ContainerFailed, 0), (InputError, 1), (InputError, 2)]
    assert last == "ok"


def test_abandoned_map_stops_calls_and_threads(script_task, home):
    results = script_task.map(make_items("true", *["sleep 3600"] * 5), concurrency=3)
    next(results)
    del results
    assert list(home.glob("work/*")) == []
    wait_until(lambda: not any(thread.name == "dunnage-worker" for thread in threading.enumerate()))


@parametrize_interface
def test_map_with_failing_input_yields_earlier_results_first(script_task, interface):
    def generate_then_fail():
        yield from make_items("echo a", "echo b")
        raise KeyError("input failed")

    received = []
    with pytest.raises(KeyError, match="input failed"):
        collect_results(interface, script_task, generate_then_fail(), collected=received)
    assert received == ["a", "b"]


@parametrize_interface
def test_map_copies_value_that_generator_mutates(interface):
    def generate_batches():
        batch = []
        for n in range(6):
            batch[:] = [[n]]
            yield {"batch": batch}
            batch[0].clear()

    echo = make_host_task("cp /var/inputs/batch /var/outputs/o", {"batch": list[list[int]]}, {"o": list[list[int]]})
    assert collect_results(interface, echo, generate_batches(), concurrency=1) == [[[n]] for n in range(6)]


def test_map_resolves_relative_path_when_item_is_read(tmp_path, monkeypatch):
    def generate_samples():
        for name in "abcdef":
            (tmp_path / name).mkdir()
            monkeypatch.chdir(tmp_path / name)
            Path("f").write_text(name)
            yield {"f": "f"}

    assert list(make_host_task("cat /var/inputs/f", {"f": File}, STDOUT_OUTPUT).map(generate_samples())) == list(
        "abcdef"
    )


def test_map_with_blocked_input_yields_results(script_task):
    pending, received = queue.Queue(), []
    pending.put({"script": "echo 3"})
    for result in script_task.map(iter(pending.get, None)):
        received.append(int(result))
        pending.put({"script": f"echo {received[-1] - 1}"} if received[-1] else None)
    assert received == [3, 2, 1, 0]


def test_map_after_shutdown_reconnects(script_task, monkeypatch):
    backends, prepare = [], HostBackend.prepare
    monkeypatch.setattr(HostBackend, "prepare", lambda self, request: backends.append(self) or prepare(self, request))
    pending = queue.Queue()
    results = script_task.map(iter(pending.get, None))
    for _ in range(2):
        pending.put({"script": "echo x"})
        assert next(results) == "x"
        runtime.shutdown()
    pending.put(None)
    assert list(results) == []
    assert backends[0] is not backends[1]


@parametrize_interface
def test_map_with_slow_item_runs_later_items(script_task, interface):
    scripts = make_items("until [ -e go ]; do sleep 0.02; done", *["true"] * 40, "touch go")
    assert len(collect_results(interface, script_task, scripts, concurrency=2)) == 42


def test_unordered_map_yields_in_completion_order(script_task, tmp_path):
    results = script_task.map(
        make_items("until [ -e go ]; do sleep 0.02; done; echo slow", "echo quick"), ordered=False
    )
    assert next(results) == "quick"
    (tmp_path / "go").touch()
    assert list(results) == ["slow"]


def test_unordered_map_with_failed_item_raises(script_task):
    with pytest.raises(ContainerFailed, match="item 1"):
        list(script_task.map(make_items("sleep 3600", "exit 1", "sleep 3600"), ordered=False))


@pytest.mark.parametrize("ordered", [True, False])
def test_cached_map_with_failed_item_finishes_running_items(observed_task, tmp_path, ordered):
    failing_script = f"{make_wait_script('started')}; {make_wait_script('queued2')}; exit 1"
    slow_script = f"touch started; {make_wait_script('finished2')}"
    cached = observed_task.override(cache="auto")
    with pytest.raises(ContainerFailed):
        list(cached.map(make_items(failing_script, slow_script, "touch ran"), concurrency=2, ordered=ordered))
    assert not (tmp_path / "ran").exists()
    assert cached.run({"script": slow_script}).cached


def test_cached_map_runs_misses_concurrently(script_task):
    cached = script_task.override(cache="auto")
    assert cached("echo hit") == "hit"
    misses = [f"{script} # {number}" for number, script in enumerate(make_barrier_scripts(3, 3))]
    results = list(cached.map(make_items(*["echo hit"] * 50, *misses, "echo hit"), concurrency=3))
    assert (results[:50], max(results[50:53]), results[53:]) == (["hit"] * 50, "3", ["hit"])


def test_map_starts_timeouts_when_item_is_admitted(script_task):
    limited = script_task.override(timeout=Timeout(max_queued_time=3, deadline=3))
    assert len(list(limited.map(make_items(*["sleep 1"] * 4), concurrency=1))) == 4


def test_map_errors_retain_no_captured_output():
    task = make_host_task("head -c 5000000 /dev/zero; exit 1", outputs=STDOUT_OUTPUT)
    tracemalloc.start()
    try:
        errors = list(task.map([{}] * 6, concurrency=1, return_exceptions=True))
        retained_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert [type(error) for error in errors] == [ContainerFailed] * 6
    assert retained_bytes < 4_000_000


def test_map_without_file_descriptors_returns_dunnage_errors(tmp_path):
    """No command can end, and release its descriptors, until a call has failed."""
    code = """
import os, resource
from dunnage import ContainerTask
from dunnage.errors import DunnageError
command = ["sh", "-c", "until [ -e go ]; do sleep 0.02; done"]
task = ContainerTask("t", "i", command, backend="host", workdir=os.getcwd())
os.mkdir("go")
task()
os.rmdir("go")
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
results = task.map([{}] * 24, concurrency=24, return_exceptions=True, ordered=False)
first = next(results)
os.mkdir("go")
print(len([first, *results]), isinstance(first, DunnageError))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path) == "24 True\n"


@pytest.mark.parametrize("arguments", [{"items": {"script": "true"}}, {"items": [], "concurrency": 0}])
def test_map_with_invalid_arguments_raises_input_error(script_task, arguments):
    with pytest.raises(InputError):
        list(script_task.map(**arguments))
