"""Run a pipeline on random samples, and exit with an error at the first wrong result. test_shared_kills.py kills it.

Arguments: a seed, and the number of samples to process. It prints a line for each, with the number of cache hits.
"""

import hashlib
import os
import random
import sys
from pathlib import Path
from typing import Annotated

from dunnage import Dir, File, Temporary, container_task, runtime
from dunnage.errors import StorageError

OPTIONS = {"image": "unused", "backend": "host", "cache": "auto", "local_logs": False}
LINE_COUNTS = (10, 20_000, 200_000)  # These files are on both sides of the cache's size thresholds.


@container_task(script="seq {{.inputs.first}} {{.inputs.last}} > {{.outputs.o0}}", **OPTIONS)
def generate(first: int, last: int) -> Annotated[File, Temporary]: ...


@container_task(
    script="""
        head -n 5 {{.paths.numbers}} > {{.outputs.o0}}/head
        tail -n +6 {{.paths.numbers}} > {{.outputs.o0}}/tail
        chmod +x {{.outputs.o0}}/head
    """,
    **OPTIONS,
)
def split(numbers: File) -> Dir: ...


@container_task(
    script="""
        cat {{.paths.parts}}/head {{.paths.parts}}/tail > {{.outputs.o0}}
        wc -l < {{.outputs.o0}} > {{.outputs.o1}}
    """,
    **OPTIONS,
)
def join(parts: Dir) -> tuple[File, int]: ...


@container_task(script="head -c {{.inputs.size}} /dev/urandom > {{.outputs.o0}}", **OPTIONS)
def generate_random(size: int) -> File: ...


@container_task(script="sha256sum < {{.paths.data}} | cut -c 1-64 > {{.outputs.o0}}", **OPTIONS)
def hash_file(data: File) -> str: ...


def check_nondeterministic_steps(size):
    """Either both results come from one run of the first step, or there is an error that says so."""
    try:
        digest = hash_file.submit(data := generate_random.submit(size)).result()
        assert hashlib.sha256(Path(data.result()).read_bytes()).hexdigest() == digest
    except StorageError as error:
        if "must not mix" not in str(error):
            raise


def process_sample(first, line_count, generator):
    """Return the number of hits."""
    last = first + line_count - 1
    results = [generate.run({"first": first, "last": last})]
    results.append(split.run({"numbers": results[0].outputs["o0"]}))
    results.append(join.run({"parts": (parts := results[1].outputs["o0"])}))
    joined, actual_count = results[2].outputs.values()
    expected_text = "".join(f"{number}\n" for number in range(first, last + 1))
    assert actual_count == line_count
    if generator.random() < 0.7:
        assert Path(joined).read_text() == expected_text
    if generator.random() < 0.3:
        assert Path(parts, "head").read_text() + Path(parts, "tail").read_text() == expected_text
        assert os.access(Path(parts, "head"), os.X_OK)
    return sum(result.cached for result in results)


def main(seed, sample_count):
    generator = random.Random(seed)
    for _ in range(sample_count):
        # Most samples recur, and new ones keep the writers busy.
        first = generator.randrange(4) if generator.random() < 0.7 else generator.randrange(10**6)
        print(process_sample(first, generator.choice(LINE_COUNTS), generator), flush=True)
        check_nondeterministic_steps(generator.choice([100, 2_000_000]))
        if generator.random() < 0.1:  # Later calls must then hit the shared cache.
            runtime.prune_cache()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
