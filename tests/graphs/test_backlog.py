"""Submitted calls beyond the bound on prepared calls keep their order, their inputs and their cancellation."""

import gc
import tracemalloc
from concurrent.futures import Future, wait

import pytest

import dunnage
from dunnage import File, Stdout
from dunnage.errors import InputError
from dunnage.graphs import _backlog
from tests.support import make_host_task, wait_until, write_file


@pytest.fixture
def submit_blocked(tmp_path, monkeypatch):
    """Yield a function that submits a call. One runs at a time, after the file `release` has been created."""
    monkeypatch.setattr(_backlog, "MAX_PREPARED_CALLS", 2)
    script = "until [ -e release ]; do sleep 0.02; done; echo {{.inputs.values}} | tee -a log"
    task = make_host_task(script, {"values": list[int], "file": File | None}, {"o": Stdout}, workdir=str(tmp_path))
    with dunnage.limits(calls=1):
        first_future = task.submit([-1], None)
        wait_until(first_future.running)
        yield task.submit


def test_calls_run_in_order_with_their_original_arguments(submit_blocked, tmp_path):
    values, futures = [], []
    for index in range(12):
        values[:] = [index]
        futures.append(submit_blocked(values, None))
    for index in (0, 5, 6, 11):
        assert futures[index].cancel()
    write_file(tmp_path / "release")
    assert not wait(futures, timeout=60).not_done
    expected = [f"[{index}]" for index in (1, 2, 3, 4, 7, 8, 9, 10)]
    assert [future.result() for future in futures if not future.cancelled()] == expected
    assert (tmp_path / "log").read_text().split()[3:] == expected[2:]  # The prepared calls may enter in either order.
    wait_until(lambda: not _backlog.backlog._queues_by_key)


def test_unprepared_call_validates_its_arguments_and_detects_changed_file(submit_blocked, tmp_path):
    path = write_file(tmp_path / "input", "old")
    futures = [submit_blocked([index], path) for index in range(5)]
    assert isinstance(submit_blocked(["1"], None).exception(timeout=0), InputError)
    path.write_text("new")
    write_file(tmp_path / "release")
    assert all("was modified" in str(future.exception(timeout=60)) for future in futures)


def test_other_task_runs_while_backlog_is_full(submit_blocked):
    futures = [submit_blocked([index], None) for index in range(5)]
    with dunnage.limits(calls=3):
        assert make_host_task("echo 1", outputs={"o": Stdout}).submit().result(timeout=60) == "1"
    assert not any(future.done() for future in futures)


def test_unprepared_call_holds_little_memory(submit_blocked):
    tracemalloc.start()
    try:
        futures = [submit_blocked([index], None) for index in range(1000)]
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] / len(futures) < 7000  # A prepared call holds 11,000 bytes.
    finally:
        tracemalloc.stop()


def test_future_has_all_state_of_standard_future(submit_blocked):
    future = submit_blocked([], None)
    assert all(type(getattr(future, name)) is type(value) for name, value in vars(Future()).items())
