"""A warm map of 100,000 items, which prints the process's resource usage near its start and near its end."""

import os
import threading
import time
from pathlib import Path

from dunnage import container_task


@container_task(image="busybox", script="echo {{.inputs.n}} > {{.outputs.o0}}", reuse=True, local_logs=False)
def echo(n: int) -> int: ...


def describe_usage():
    resident_bytes = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    descriptor_count = len(os.listdir("/proc/self/fd"))
    return f"{resident_bytes >> 20} MiB, {threading.active_count()} threads, {descriptor_count} descriptors"


start_time = time.perf_counter()
for n, result in enumerate(echo.map({"n": n} for n in range(100_000))):
    assert result == n
    if n + 1 in (10_000, 99_000):
        print(f"A warm map, after {n + 1:,} items: {time.perf_counter() - start_time:.1f} s; {describe_usage()}")
