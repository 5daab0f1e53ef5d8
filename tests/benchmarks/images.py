"""Compare the latency of calls on unchanged recipes and on a plain reference: python -m tests.benchmarks.images"""

import os
import runpy
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, chdir
from functools import partial

from dunnage import runtime
from tests.engines import ENGINES, IMAGE, Engines
from tests.support import write_file

TASKS_SOURCE = f"""
from dunnage import ContainerTask, Image
base = Image({IMAGE!r})
plain, recipe, small, large = (
    ContainerTask("t", image, ["true"], local_logs=False)
    for image in (base, base.with_commands("true"), base.with_source_folder("small"), base.with_source_folder("large"))
)
"""
TASK_NAMES = ["plain", "recipe", "small", "large"]


def print_row(title, functions, round_count):
    """Interleave `functions` and print the minimum time of each. An extra first round builds the images."""
    min_times_ms = [float("inf")] * len(functions)
    for _ in range(round_count + 1):
        for index, function in enumerate(functions):
            start_time = time.perf_counter()
            function()
            min_times_ms[index] = min(min_times_ms[index], 1000 * (time.perf_counter() - start_time))
    print(f"| {title} |", *(f"{ms:,.{int(ms < 10)}f} ms |" for ms in min_times_ms), flush=True)


def main(stack):
    stack.callback((engines := Engines.start()).stop)
    stack.enter_context(chdir(directory := stack.enter_context(tempfile.TemporaryDirectory())))
    stack.callback(runtime.shutdown)
    os.environ.update(engines.environment, DUNNAGE_HOME=f"{directory}/home")
    for name, file_count in {"small": 10, "large": 10_000}.items():
        for index in range(file_count):
            write_file(f"{name}/{index // 100}/{index}.py", f"x = {index}\n" * 200)
    write_file("tasks.py", TASKS_SOURCE)
    tasks = runpy.run_path("tasks.py")
    for engine in ENGINES:
        for title, options, round_count in [
            ("cache hit", {"cache": "auto"}, 40),
            ("warm", {"reuse": True}, 40),
            ("cold", {}, 4),
        ]:
            functions = [tasks[name].override(backend=engine, **options) for name in TASK_NAMES]
            print_row(f"{engine.title()}, {title}", functions, round_count)
        command = [sys.executable, "-m", "dunnage_cli", "run", "--backend", engine]
        functions = [partial(subprocess.check_output, [*command, f"tasks.py:{name}"]) for name in TASK_NAMES]
        print_row(f"{engine.title()}, `dunnage run`", functions, 3)


if __name__ == "__main__":
    with ExitStack() as stack:
        main(stack)
