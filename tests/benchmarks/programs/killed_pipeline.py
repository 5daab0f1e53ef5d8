"""A cached pipeline on Slurm whose calls each append a line to a file in RUNS: killed_pipeline.py IMAGE RUNS COUNT"""

import sys
from typing import Annotated

from dunnage import Dir, File, Mount, Stdout, Temporary, container_task

image, runs, sample_count = sys.argv[1:]
options = {
    "image": image,
    "cache": "auto",
    "backend": "slurm",
    "mounts": [Mount(runs, "/runs", read_only=False, in_cache_key=False)],
}


@container_task(script="echo >> /runs/write-{{.inputs.n}}; echo {{.inputs.n}} > {{.outputs.o0}}", **options)
def write(n: int) -> Annotated[File, Temporary]: ...


@container_task(
    script="""
        echo >> /runs/double-"$(cat {{.paths.file}})"
        cat {{.paths.file}} {{.paths.file}} > {{.outputs.o0}}/numbers
    """,
    backend_options={"slurm": {"calls_per_job": 3}},
    **options,
)
def double(file: File) -> Dir: ...


@container_task(
    script="echo >> /runs/add; cat /var/inputs/directories/*/numbers | awk '{ sum += $1 } END { print sum }'", **options
)
def add(directories: list[Dir]) -> Stdout: ...


print("ready", flush=True)
print(add.submit([double.submit(write.submit(n)) for n in range(int(sample_count))]).result())
