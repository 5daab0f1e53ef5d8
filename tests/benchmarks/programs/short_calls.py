"""Cached calls on Slurm that each write one file: short_calls.py IMAGE COUNT CALLS_PER_JOB"""

import sys

from dunnage import File, container_task

image, call_count, calls_per_job = sys.argv[1], *map(int, sys.argv[2:])


@container_task(
    image=image,
    command=["sh", "-c", "echo {{.inputs.n}} > /var/outputs/o0"],
    cache="auto",
    publish={"o0": "results/{{.inputs.n}}"},
    backend="slurm",
    backend_options={"slurm": {"calls_per_job": calls_per_job}},
    local_logs=False,
)
def write_index(n: int) -> File: ...


list(write_index.map({"n": n} for n in range(call_count)))
