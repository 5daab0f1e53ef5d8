"""Large workloads, which have no counterpart in the Flyte SDK."""

import os

from dunnage import Dir, File
from tests.benchmarks.files import make_task, write_files
from tests.benchmarks.tables import Figure, format_duration, format_mebibytes
from tests.benchmarks.timing import PROGRAMS_DIR, make_trial, measure_medians, run_command

SUBMIT_COUNT = 100_000


def measure_scale(engines, directory):
    paths = write_files(directory / "many", 10_000)
    large_file = directory / "large"
    large_file.touch()
    os.truncate(large_file, 5 << 30)
    touch_script = "mkdir /var/outputs/o; cd /var/outputs/o; seq 10000 | xargs touch"
    for title, task, arguments in [
        ("A 5 GB file in", make_task("true", File), [large_file]),
        ("A directory of 10,000 files in", make_task("true", Dir), [directory / "many"]),
        ("A list of 5,000 files in", make_task("true", list[File]), [paths[:5000]]),
        ("A directory of 10,000 files out", make_task(touch_script, output_type=Dir), []),
    ]:
        variants = task, task.override(reuse=True), task.override(cache="auto")
        durations = measure_medians(3, *(make_trial(variant, *arguments) for variant in variants))
        yield Figure(title, "{} cold, {} warm, {} cached".format(*map(format_duration, durations)))

    # Use a separate process, so that the reported memory usage excludes the benchmark harness.
    for line in run_command(["python", PROGRAMS_DIR / "long_map.py"]).splitlines():
        yield Figure(*line.split(": "))


def measure_waiting_submits(engines, directory):
    """Dask's figures include its scheduler, which runs in the same process."""
    for runner in ("Dunnage", "Dask"):
        output = run_command(["python", PROGRAMS_DIR / "waiting_submits.py", runner, str(SUBMIT_COUNT)], directory)
        cpu_seconds, byte_count = map(float, output.split())
        yield Figure(
            f"{SUBMIT_COUNT:,} submitted calls that wait behind a running one: {runner}",
            f"{format_duration(cpu_seconds)} of CPU time, {format_mebibytes(byte_count)}",
        )
