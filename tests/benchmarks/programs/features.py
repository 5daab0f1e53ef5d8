"""Small programs for Dunnage's larger features: `python features.py NAME SIZE`. The CLI runs the same tasks.

The working directory contains `data`, with SIZE files and an index file for each. Containers are reused, so the
measured time is mostly Dunnage's overhead.
"""

import os
import sys
from typing import Annotated

from dunnage import File, Image, Sidecars, container_task

IndexedFile = Annotated[File, Sidecars(".idx")]
WARM_OPTIONS = {"image": "busybox", "reuse": True, "local_logs": False}


@container_task(script="echo $(( {{.inputs.n}} + 1 )) > {{.outputs.o0}}", **WARM_OPTIONS)
def increment(n: int) -> int: ...


@container_task(script="printf '%s\\n' {{.args.numbers}} | wc -l > {{.outputs.o0}}", **WARM_OPTIONS)
def count_numbers(numbers: list[int]) -> int: ...


@container_task(
    script="echo {{.inputs.n}} > {{.outputs.o0}}", publish={"o0": "results/{{.inputs.n}}.txt"}, **WARM_OPTIONS
)
def write_number(n: int) -> File: ...


@container_task(
    script="cp {{.paths.table}} {{.outputs.o0}}; cp {{.paths.table}}.idx {{.outputs.o0}}.idx", **WARM_OPTIONS
)
def copy_table(table: IndexedFile) -> IndexedFile: ...


@container_task(
    image=Image.from_base("localhost/busybox:test").with_source_folder(os.path.abspath("data"), "/data"),
    script="ls /data | wc -l > {{.outputs.o0}}",
)
def count_sources() -> int: ...


def run_map(size):
    assert list(increment.map({"n": n} for n in range(size))) == list(range(1, size + 1))


def run_chain(size):
    future = 0
    for _ in range(size):
        future = increment.submit(future)
    assert future.result() == size


def run_fan_out(size):
    assert count_numbers.submit([increment.submit(n) for n in range(size)]).result() == size


def run_publish(size):
    assert len(list(write_number.map({"n": n} for n in range(size)))) == len(os.listdir("results")) == size


def run_sidecars(size):
    for table in copy_table.map({"table": f"data/{n}.txt"} for n in range(size)):
        assert os.path.isfile(f"{table.path}.idx")


def run_image(size):
    assert count_sources() == 2 * size


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]))
