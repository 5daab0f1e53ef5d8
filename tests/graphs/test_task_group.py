"""`TaskGroup`."""

import asyncio

import pytest

from dunnage import TaskGroup, gather
from dunnage._execution.operations import unretrieved_failures
from dunnage.errors import ContainerFailed
from tests.support import wait_until


def test_group_waits_for_calls_of_then_functions_and_inner_groups(divide):
    futures = []
    with TaskGroup():
        divide.submit(1).then(lambda n: futures.append(divide.submit(n)))
        with TaskGroup():
            inner = divide.submit(2)
        assert inner.done()
    assert futures[0].result(0) == 1


def test_group_with_unretrieved_failures_raises_first_after_other_calls(divide, caplog):
    with pytest.raises(ContainerFailed), TaskGroup():
        futures = [divide.submit(0), divide.submit(0), divide.submit(divide.submit(1))]
    assert not any(future._operation in unretrieved_failures for future in futures)
    assert futures[2].result(0) == 1
    assert "1 submitted calls failed" in caplog.text


def test_group_with_retrieved_failures_raises_nothing(divide):
    with TaskGroup():
        divide.submit(0).exception()
        future = gather([divide.submit(0), divide.submit(1)], skip_failed=True)
    assert future.result(0) == [12]


def test_group_with_exception_cancels_only_its_calls(blocking_task, divide, gate, tmp_path):
    outer = divide.submit(gate)
    with pytest.raises(KeyboardInterrupt), TaskGroup():
        running, derived = blocking_task.submit(), outer.then(divide.submit)
        wait_until((tmp_path / "started").exists)
        raise KeyboardInterrupt
    assert (running.record.status, derived.cancelled()) == ("cancelled", True)
    gate.set_result(2)
    assert outer.result() == 6


def test_async_group_with_cancelled_task_cancels_only_its_calls(blocking_task, divide, gate, tmp_path):
    futures = []

    async def run_group(task, *arguments):
        async with TaskGroup():
            futures.append(task.submit(*arguments))

    async def main():
        cancelled, other = asyncio.create_task(run_group(blocking_task)), asyncio.create_task(run_group(divide, gate))
        await asyncio.to_thread(wait_until, (tmp_path / "started").exists)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        assert cancelled.cancelled() and futures[0].record.status == "cancelled"
        gate.set_result(3)
        await other
        assert futures[1].result(0) == 4

    asyncio.run(main())


def test_group_entered_twice_raises():
    with (group := TaskGroup()), pytest.raises(RuntimeError, match="already been entered"), group:
        pass
