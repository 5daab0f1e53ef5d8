"""Make one cached call for each number below the argument, publish each file, and print the number of hits."""

import sys

from dunnage import File, container_task


@container_task(
    image="busybox",
    cache="auto",
    script="seq {{.inputs.n}} 2000 > {{.outputs.o0}}",
    publish={"o0": "results/{{.inputs.n}}.txt"},
    local_logs=False,
    reuse=True,
)
def write_numbers(n: int) -> File: ...


print(sum(result.cached for result in write_numbers.run_many({"n": n} for n in range(int(sys.argv[1])))))
