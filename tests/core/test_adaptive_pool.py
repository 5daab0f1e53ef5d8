import itertools
import queue
import threading
import time

import pytest

from dunnage._system import adaptive_pool
from dunnage._system.adaptive_pool import AdaptivePool


def test_fast_functions_run_in_order_on_one_thread():
    pool = AdaptivePool("test", 4, min_count=1, interval_seconds=600)
    release_event, results = threading.Event(), queue.Queue()
    pool.submit(release_event.wait)
    for index in range(100):
        pool.submit(lambda index=index: results.put((index, threading.get_ident())))
    release_event.set()
    indexes, thread_ids = zip(*(results.get(timeout=30) for _ in range(100)), strict=True)
    assert (indexes, len(set(thread_ids))) == (tuple(range(100)), 1)


def test_cpu_bound_functions_get_longer_interval(monkeypatch):
    monkeypatch.setattr(adaptive_pool, "_BUSY_INTERVAL_FACTOR", 60_000)
    monkeypatch.setattr(time, "process_time", itertools.count().__next__)
    pool, thread_ids = AdaptivePool("test", 4, min_count=100, interval_seconds=0.001), queue.Queue()
    for _ in range(8):
        pool.submit(lambda: (time.sleep(0.01), thread_ids.put(threading.get_ident())))
    assert len({thread_ids.get(timeout=30) for _ in range(8)}) == 1


def test_slow_functions_run_concurrently_up_to_pool_size():
    pool = AdaptivePool("test", 4, min_count=2, interval_seconds=0.001)
    barrier, thread_ids = threading.Barrier(4), queue.Queue()

    def wait_at_barrier():
        barrier.wait(30)
        thread_ids.put(threading.get_ident())

    for _ in range(12):
        pool.submit(wait_at_barrier)
    assert len({thread_ids.get(timeout=30) for _ in range(12)}) == 4


@pytest.mark.parametrize("scaled_up_seconds", [0, 600])
def test_blocked_function_does_not_block_later_ones(monkeypatch, scaled_up_seconds):
    monkeypatch.setattr(adaptive_pool, "_SCALED_UP_SECONDS", scaled_up_seconds)
    pool = AdaptivePool("test", 2, min_count=2, interval_seconds=0.001)
    release_event, results = threading.Event(), queue.Queue()
    pool.submit(release_event.wait)
    try:
        for index in range(20):
            pool.submit(lambda index=index: results.put(index))
            assert results.get(timeout=30) == index
    finally:
        release_event.set()
