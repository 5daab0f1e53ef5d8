"""Start two warm workers with the runner named by the first argument. For each line of stdin, map that many no-ops."""

import sys
from contextlib import contextmanager

WORKER_COUNT = 2


def identity(number: int) -> int:
    return number


@contextmanager
def start_dunnage(image):
    from dunnage_python import python_task

    task = python_task(image=image, reuse=True, local_logs=False)(identity)
    yield lambda numbers: task.map(({"number": number} for number in numbers), concurrency=WORKER_COUNT)


@contextmanager
def start_process_pool():
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(WORKER_COUNT) as executor:
        yield lambda numbers: executor.map(identity, numbers)


@contextmanager
def start_parsl():
    import parsl

    executor = parsl.HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=WORKER_COUNT)
    with parsl.load(parsl.Config([executor], usage_tracking=0, initialize_logging=False)):
        app = parsl.python_app(identity)
        yield lambda numbers: [future.result() for future in [app(number) for number in numbers]]


@contextmanager
def start_dask():
    from distributed import Client

    with Client(n_workers=WORKER_COUNT, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        yield lambda numbers: client.gather(client.map(identity, numbers, pure=False))


if __name__ == "__main__":
    with globals()[f"start_{sys.argv[1]}"](*sys.argv[2:]) as map_numbers:
        for line in sys.stdin:
            numbers = list(range(int(line)))
            assert list(map_numbers(numbers)) == numbers
            print("done", flush=True)
