"""Calls start when their resources are available, through one scheduler for each backend."""

import asyncio
import logging
import threading

import pytest
from hypothesis import given, settings, strategies as st

import dunnage
from dunnage import Offer, Plugins, Resources, RetryStrategy, Stdout, Timeout, TypeEngine
from dunnage._definition.limits import Limits
from dunnage._execution.scheduler import ResourceRequest, Scheduler
from dunnage.backends import Capacity
from dunnage.errors import ContainerFailed, DefinitionError, TaskTimeout
from dunnage_host.backend import HostBackend
from tests.support import make_host_task, wait_until


class FixedCapacityBackend(HostBackend):
    """Four processors, 8 GiB and two GPUs, whatever runs the tests. It applies no limit."""

    options = HostBackend.options | {"resources"}
    concurrency = 3

    def capacity(self):
        return Capacity(cpu=4, memory=8 << 30, gpus=2)

    def check_options(self, options):
        if options.keys() - {"colour", "rack"}:
            raise DefinitionError("the machine knows only colour and rack")

    placement_options = frozenset({"rack"})


class ClusterBackend(FixedCapacityBackend):
    def capacity(self):
        return None


class RequestObserver:
    def __init__(self):
        self.requests = []

    @dunnage.hookimpl
    def dunnage_call_started(self, record):
        self.requests.append(record.request)


@pytest.fixture
def observer():
    return RequestObserver()


@pytest.fixture
def make_task(tmp_path, observer):
    """Return a factory of tasks that run their input as a script in `tmp_path`."""
    plugins = Plugins()
    plugins.register(observer)
    for name, backend in {"machine": FixedCapacityBackend, "cluster": ClusterBackend}.items():
        plugins.add("dunnage_backends", Offer(name, backend))
    base = make_host_task("{{.inputs.script}}", {"script": str}, {"o": Stdout}, workdir=tmp_path)
    base = base.override(backend="machine", engine=TypeEngine(plugins))
    return lambda **resources: base.override(resources=Resources(**resources))


def make_barrier_script(count):
    """Return a script that blocks until `count` have started, and prints the number that are running."""
    wait = f"until [ $(ls | grep -c arrived) -ge {count} ]; do sleep 0.02; done; sleep 0.1"
    return f"touch running$$ arrived$$; {wait}; ls | grep -c running; rm running$$"


BLOCKING_SCRIPT = "touch held$$; until [ -e go ]; do sleep 0.02; done"


def measure_concurrency(measured_task, count, calls=7):
    return max(
        int(future.result()) for future in [measured_task.submit(make_barrier_script(count)) for _ in range(calls)]
    )


@pytest.mark.parametrize(
    ("resources", "expected_concurrency"),
    [({}, 3), ({"cpu": 2}, 2), ({"cpu": 1}, 4), ({"cpu": ("800m", 4)}, 5), ({"memory": "3Gi"}, 2), ({"gpu": 1}, 2)],
)
def test_scheduler_admits_calls_up_to_capacity(make_task, resources, expected_concurrency):
    assert measure_concurrency(make_task(**resources), expected_concurrency) == expected_concurrency


@pytest.mark.parametrize(
    ("limits", "expected_concurrency"), [({"cpu": 10}, 5), ({"memory": "1Gi"}, 1), ({"cpu": 99, "calls": 3}, 3)]
)
def test_limits_replace_backend_capacity(make_task, limits, expected_concurrency):
    with dunnage.limits(**limits):
        results = make_task(cpu=2, memory="1Gi").map([{"script": make_barrier_script(expected_concurrency)}] * 6)
    assert max(map(int, results)) == expected_concurrency


def test_backend_without_capacity_ignores_resource_limits(make_task):
    with dunnage.limits(cpu=1):
        assert measure_concurrency(make_task(cpu=64).override(backend="cluster"), 3) == 3


def test_map_concurrency_replaces_call_limit_but_not_resource_limits(make_task, tmp_path):
    assert max(map(int, make_task().map([{"script": make_barrier_script(5)}] * 6, concurrency=5))) == 5
    assert max(map(int, make_task(cpu=2).map([{"script": make_barrier_script(0)}] * 4, concurrency=4))) <= 2


def test_all_call_interfaces_share_scheduler(make_task):
    script, results = make_barrier_script(2), []
    first, second = make_task(cpu=2), make_task(cpu=2, memory="1Gi").override(name="other")
    callers = [
        lambda: results.append(first(script)),
        lambda: results.extend(second.map([{"script": script}] * 2)),
        lambda: results.append(asyncio.run(first.aio(script))),
        lambda: results.append(second.submit(script).result()),
    ]
    threads = [threading.Thread(target=caller) for caller in callers]
    for method in (threading.Thread.start, threading.Thread.join):
        list(map(method, threads))
    assert (len(results), max(map(int, results))) == (5, 2)


def test_concurrent_calls_get_distinct_gpus(make_task, observer):
    measure_concurrency(make_task(gpu=1), 2, calls=2)
    assert sorted(request.gpus for request in observer.requests) == [(0,), (1,)]


def test_call_exceeding_capacity_runs_exclusively_and_warns(make_task, caplog):
    oversized = make_task(memory="20Gi")
    futures = [
        task.submit(make_barrier_script(0)) for task in (make_task(), oversized, make_task(), oversized, make_task())
    ]
    assert [future.result() for future in futures][1::2] == ["1", "1"]
    [warning] = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert "requests 20,480 MiB of memory, and there are 8,192 MiB, so each call runs alone" in warning


def test_cache_hit_and_timeout_do_not_wait_for_capacity(make_task, tmp_path):
    cached = make_task(cpu=4).override(cache="auto")
    cached("echo hit")
    busy = cached.submit(BLOCKING_SCRIPT)
    wait_until(lambda: list(tmp_path.glob("held*")))
    assert cached("echo hit") == cached.submit("echo hit").result() == "hit"
    for limit in ("deadline", "max_queued_time"):
        with pytest.raises(TaskTimeout, match=f"{limit} of 0.2 s.*it was queued"):
            cached.override(timeout=Timeout(**{limit: 0.2}))("touch ran")
    (tmp_path / "go").touch()
    busy.result()
    assert not (tmp_path / "ran").exists()


def test_call_with_blocked_backend_raises_at_deadline(make_task, monkeypatch):
    unblocked = threading.Event()
    monkeypatch.setattr("dunnage._execution.call._GRACE_SECONDS", 0.1)
    monkeypatch.setattr(
        FixedCapacityBackend, "resolve", lambda *arguments: unblocked.wait() and HostBackend.resolve(*arguments)
    )
    with pytest.raises(TaskTimeout, match=r"deadline of 0\.1 s"):
        make_task().override(timeout=Timeout(deadline=0.1))("true")
    unblocked.set()


@pytest.mark.parametrize(("status", "memories"), [(104, ["1Gi", "2048Mi", "4096Mi"]), (1, ["1Gi"])])
def test_retries_filter_by_exit_code_and_increase_memory(make_task, observer, status, memories):
    retried = make_task(memory="1Gi").override(retries=RetryStrategy(2, on=[104, 137], memory_factor=2))
    with pytest.raises(ContainerFailed) as caught:
        retried(f"exit {status}")
    assert [request.options.resources.memory for request in observer.requests] == memories
    assert caught.value.record.attempts == len(memories)


def test_backend_validates_only_its_backend_options(make_task, observer):
    def run_with_options(**options):
        return (
            make_task()
            .override(cache="auto", backend_options={"machine": options, "slurm": {"x": 1}})
            .run({"script": "true"})
        )

    runs = [
        run_with_options(colour="red", rack=1),
        run_with_options(colour="red", rack=2),
        run_with_options(colour="blue"),
    ]
    assert [result.cached for result in runs] == [False, True, False]
    assert observer.requests[0].backend_options == {"colour": "red", "rack": 1}
    with pytest.raises(DefinitionError, match="knows only"):
        run_with_options(color="red")


@pytest.mark.parametrize("limits", [{"cpu": 0}, {"memory": "2GB"}, {"calls": 0}, {"gpu": 1.5}])
def test_limits_with_invalid_value_raises_definition_error(limits):
    with pytest.raises(DefinitionError), dunnage.limits(**limits):
        pass


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.tuples(st.integers(1, 5), st.integers(1, 9)), min_size=1, max_size=8), st.randoms(use_true_random=False)
)
def test_scheduler_never_exceeds_capacity_or_starves_entry(sizes, random):
    scheduler, entries = Scheduler(FixedCapacityBackend()), []

    def enqueue(cpu, gibibytes):
        request = scheduler.make_request(Resources(cpu, f"{gibibytes}Gi"), Limits(), has_concurrency_limit=False)
        entries.append(scheduler.enqueue(request, len(entries)))

    for size in [(1, 1)] * 4 + sizes:
        enqueue(*size)
    first = entries.copy()
    for _ in range(400):  # Small calls keep coming.
        enqueue(1, 1)
        running = [entry for entry in entries if entry.granted.is_set and not entry.is_released]
        amounts = [entry.request.amount for entry in running]
        assert len(amounts) == 1 or (
            sum(amount.millicpu for amount in amounts) <= 4000 and sum(amount.memory for amount in amounts) <= 8 << 30
        )
        scheduler.release(random.choice(running))
        if all(entry.granted.is_set for entry in first):
            return
    pytest.fail("a call was starved")


def test_scheduler_with_distinct_requests_examines_constant_number_for_each_entry(monkeypatch):
    scheduler, fits, examined_requests = Scheduler(FixedCapacityBackend()), ResourceRequest.fits, []
    monkeypatch.setattr(
        ResourceRequest, "fits", lambda *arguments: examined_requests.append(arguments) or fits(*arguments)
    )
    entries = [
        scheduler.enqueue(
            scheduler.make_request(Resources(memory=(5 << 30) + index), Limits(), has_concurrency_limit=False), index
        )
        for index in range(200)
    ]
    for index, entry in enumerate(entries):
        assert [entry.granted.is_set for entry in entries[index : index + 2]] in ([True, False], [True])
        scheduler.release(entry)
    assert len(examined_requests) <= 5 * len(entries)


def test_max_queued_time_error_lists_requested_and_available_resources(make_task, tmp_path):
    running = make_task(cpu=3, memory="6Gi").submit(BLOCKING_SCRIPT)
    wait_until(lambda: list(tmp_path.glob("held*")))
    with pytest.raises(TaskTimeout) as caught:
        make_task(cpu=2, memory="4Gi").override(timeout=Timeout(max_queued_time=0.2))("true")
    (tmp_path / "go").touch()
    running.result()
    assert str(caught.value).splitlines()[0] == (
        "task 'test' was stopped at its max_queued_time of 0.2 s, before it could start: it was queued, with the "
        "number of running calls at 1; requested cpu=2, memory=4096Mi; available cpu=1, memory=2048Mi"
    )
