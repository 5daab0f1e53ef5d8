"""Submit calls behind one that never ends, and print the CPU seconds and the resident bytes that they take."""

import os
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

POLL_SECONDS = 1
MAX_IDLE_CPU_SECONDS = 0.1  # in each poll


def sleep_long(index):
    time.sleep(3600)


@contextmanager
def start_dunnage():
    import dunnage

    @dunnage.container_task(image="localhost/busybox:test", script="sleep 3600", local_logs=False)
    def sleep_task(index: int) -> None: ...

    with dunnage.limits(calls=1):
        yield sleep_task.submit, lambda futures: sum(not future.done() for future in futures)


@contextmanager
def start_dask():
    import dask
    from distributed import Client

    # The scheduler is busy for so long that it would otherwise drop the client and the worker, with their tasks.
    dask.config.set({"distributed.comm.timeouts.tcp": "1h", "distributed.scheduler.worker-ttl": None})
    addresses = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with Client(processes=False, n_workers=1, threads_per_worker=1, **addresses) as client:
        yield partial(client.submit, sleep_long), lambda futures: len(client.cluster.scheduler.tasks)


def wait_until_idle():
    """Return the process's CPU time at the start of the first poll in which it was idle."""
    while True:
        start_seconds = time.process_time()
        time.sleep(POLL_SECONDS)
        if time.process_time() - start_seconds < MAX_IDLE_CPU_SECONDS:
            return start_seconds


def read_resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


with {"Dunnage": start_dunnage, "Dask": start_dask}[sys.argv[1]]() as (submit, count_unfinished):
    futures = [submit(-1)]
    wait_until_idle()
    initial_seconds, initial_bytes = time.process_time(), read_resident_bytes()
    futures += map(submit, range(int(sys.argv[2])))
    cpu_seconds, byte_count = wait_until_idle() - initial_seconds, read_resident_bytes() - initial_bytes
    if (unfinished_count := count_unfinished(futures)) != len(futures):
        print(f"only {unfinished_count} of {len(futures)} calls are waiting", file=sys.stderr, flush=True)
        os._exit(1)
    print(cpu_seconds, byte_count, flush=True)
    os._exit(0)  # Cancelling the calls would take as long again. Dunnage's reaper removes the container.
