"""`future.then`."""

import asyncio
import gc
import sys
import threading
import weakref
from concurrent.futures import CancelledError, Future, wait

import pytest

import dunnage
from dunnage import gather, runtime
from dunnage._execution.scheduler import Scheduler
from dunnage.errors import ContainerFailed, DependencyFailed
from dunnage.testing import fake
from tests.support import make_host_task, wait_until

CHAIN_LENGTH = 3000  # greater than the recursion limit


def test_then_with_returned_futures_resolves_them(divide):
    future = divide.submit(4).then(lambda n: {"source": n, "items": [divide.submit(i) for i in range(1, n + 1)]})
    assert future.result() == {"source": 3, "items": [12, 6, 4]}
    assert divide.submit(future["items"][1]).then(divide.submit).result() == 6


@pytest.mark.parametrize("value", [None, [object()], ValueError("a value")])
def test_then_without_futures_returns_same_object(value):
    assert gather([]).then(lambda _: value).result() is value


def test_then_with_failed_source_skips_function_and_dependents(divide):
    arguments, source = [], divide.submit(0)
    derived = source.then(arguments.append)
    dependent = divide.submit(derived)
    assert isinstance(source.exception(), ContainerFailed)
    assert dependent.exception().__cause__ is derived.exception() is source.exception()
    assert (arguments, source.record.status, dependent.record.status) == ([], "failed", "skipped")


def test_then_with_raising_function_fails_dependents(divide):
    derived = gather([]).then(lambda _: {}["key"])
    with pytest.raises(DependencyFailed, match=r"failed: KeyError\('key'\)"):
        divide.submit(derived).result()
    with pytest.raises(RuntimeError, match=r"raised SystemExit\(3\)"):
        gather([]).then(lambda _: sys.exit(3)).result()


def test_then_with_unsupported_function_raises_type_error():
    source = gather([])
    for function in (asyncio.sleep, 1):
        with pytest.raises(TypeError, match="`then`"):
            source.then(function)
    for function in (lambda _: asyncio.sleep(0), lambda _: {source}, lambda _: (source for _ in "a")):
        with pytest.raises(TypeError, match="`then`"):
            source.then(function).result()


def test_then_with_long_chain_completes_without_recursion(gate):
    future = gather([gate])[0]
    for _ in range(CHAIN_LENGTH):
        future = future.then(lambda n: n + 1)
    gate.set_result(0)
    assert future.result() == CHAIN_LENGTH


def test_cancel_of_long_chain_reaches_its_source(gate):
    futures = [gather([gate])]
    for _ in range(CHAIN_LENGTH):
        futures.append(futures[-1].then(list))
    assert futures[-1].cancel()
    assert gate.cancelled() and all(future.cancelled() for future in futures)


def test_cancel_of_recursive_then_reaches_innermost_future(gate):
    is_innermost_reached = threading.Event()

    def descend(depth):
        if depth == CHAIN_LENGTH:
            future = gather([gate])
            is_innermost_reached.set()
            return future
        return gather([]).then(lambda _: descend(depth + 1))

    future = descend(0)
    assert is_innermost_reached.wait(60)
    assert future.cancel() and gate.cancelled()


def test_then_functions_that_block_on_each_other_complete():
    futures = [Future() for _ in range(41)]
    source = gather([])
    derived = [source.then(lambda _, i=i: futures[i].set_result(futures[i + 1].result() + 1)) for i in range(40)]
    source.then(lambda _: futures[40].set_result(0))
    assert futures[0].result(60) == 40
    assert wait(derived).not_done == set()


def test_pending_then_functions_use_no_threads(gate):
    source, thread_count = gather([gate]), threading.active_count()
    futures = [source.then(len) for _ in range(3000)]
    assert threading.active_count() < thread_count + 50
    gate.set_result(0)
    assert sum(gather(futures).result()) == 3000


def test_source_does_not_reference_result_of_then():
    class Value:
        pass

    source = gather([])
    reference = weakref.ref(source.then(lambda _: Value()).result())
    wait_until(lambda: gc.collect() >= 0 and reference() is None)


def test_cancel_of_await_stops_calls_of_function(blocking_task, tmp_path):
    calls = []

    async def main():
        awaiting = asyncio.ensure_future(gather([]).then(lambda _: calls.append(blocking_task.submit()) or calls))
        await asyncio.to_thread(wait_until, lambda: calls and (tmp_path / "started").exists())
        awaiting.cancel()
        await asyncio.wait([awaiting])
        await asyncio.to_thread(wait_until, lambda: calls[0].record.status == "cancelled")
        assert await gather([1]).then(sum) == 1

    asyncio.run(main())


@pytest.mark.parametrize("ending", ["cancel", "shutdown", "temporary_outputs"])
def test_call_of_cancelled_running_function_does_not_start(divide, ending):
    has_started, may_continue, submitted = threading.Event(), threading.Event(), Future()

    def submit_late(_):
        has_started.set()
        may_continue.wait()
        submitted.set_result(divide.submit(1))

    with dunnage.temporary_outputs():
        future = gather([]).then(submit_late)
        assert has_started.wait(60)
        if ending != "temporary_outputs":
            future.cancel() if ending == "cancel" else runtime.shutdown()
            assert future.cancelled()
    may_continue.set()
    with pytest.raises(CancelledError):
        submitted.result().result()
    assert future.cancelled() and submitted.result().record.attempts == 0


def test_then_after_blocks_have_ended_uses_their_fake_and_limits(divide, gate):
    with fake(divide, lambda n: -n), dunnage.limits(calls=3):
        future = gather([gate]).then(lambda numbers: [divide.submit(numbers[0])._call._limits.calls, divide.submit(5)])
    with fake(divide, lambda n: 0):
        gate.set_result(1)
        assert future.result() == [3, -5]


def test_then_inside_temporary_outputs_makes_temporary_calls(divide):
    with dunnage.temporary_outputs():
        assert divide.submit(1).then(lambda n: divide.run({"n": n}).record.is_temporary).result()


def test_calls_of_then_keep_position_of_source(blocking_task, tmp_path, monkeypatch):
    log = make_host_task("echo {{.inputs.name}} >> order", {"name": str}, workdir=tmp_path)
    entries, enqueue = [], Scheduler.enqueue
    monkeypatch.setattr(
        Scheduler, "enqueue", lambda *arguments: (entry := enqueue(*arguments), entries.append(entry))[0]
    )
    with dunnage.limits(calls=1):
        (first := log.submit("document1")).result()
        blocking_task.submit()
        wait_until((tmp_path / "started").exists)
        second = log.submit("document2")
        pages = first.then(lambda _: [log.submit("page1"), log.submit("page2")])
    wait_until(lambda: len(entries) == 5)
    (tmp_path / "go").touch()
    gather([second, pages]).result()
    assert (tmp_path / "order").read_text().split() == ["document1", "page1", "page2", "document2"]


def test_record_parents_name_nearest_calls(divide, make_echo_task):
    def get_ids(*futures):
        return tuple(future.record.id for future in futures)

    first, second, failed, children = divide.submit(6), divide.submit(4), divide.submit(0), []
    scattered = first.then(lambda _: children.extend([divide.submit(1), divide.submit(second)]) or children)
    merged = make_echo_task(list[int]).submit(scattered)
    summed = divide.submit(gather([first, failed, second], skip_failed=True).then(sum))
    skipped = divide.submit(failed)
    assert skipped.record.parents == get_ids(failed)
    assert (merged.result(), summed.result(), type(skipped.exception())) == ([12, 4], 2, DependencyFailed)
    assert [future.record.parents for future in (first, *children, merged, summed)] == [
        (),
        get_ids(first),
        get_ids(first, second),
        get_ids(*children),
        get_ids(first, second),
    ]
