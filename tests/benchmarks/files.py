"""Many small files in and out of a cold call, compared with the same file operations without Dunnage."""

import os
import shutil

from dunnage import ContainerTask, Dir, File, runtime
from tests.benchmarks.tables import Overhead
from tests.benchmarks.timing import make_trial, measure_medians, run_command
from tests.engines import IMAGE

FILE_COUNT = 50_000
COPY_SCRIPT = "cp -r /var/inputs/v /var/outputs/o"


def make_task(script, input_type=None, output_type=None):
    inputs, outputs = {"v": input_type} if input_type else {}, {"o": output_type} if output_type else {}
    return ContainerTask("files", IMAGE, ["sh", "-c", script], inputs=inputs, outputs=outputs, local_logs=False)


def write_files(directory, count):
    """Create `directory` with `count` small files, and return their paths."""
    directory.mkdir()
    paths = [directory / f"{number}.txt" for number in range(count)]
    for path in paths:
        path.write_text(path.name)
    return paths


def measure_files(engines, directory):
    source = directory / "source"
    paths = write_files(source, FILE_COUNT)
    yield from measure_list(paths, source, directory / "copy")
    yield measure_directory(source, directory / "outputs")


def measure_list(paths, source, destination):
    count_task = make_task("ls /var/inputs/v | wc -l > /var/outputs/o", list[File], int)

    def call_task():
        assert count_task(paths) == FILE_COUNT

    def copy_and_remove():
        run_command(["cp", "-a", source, destination])
        run_command(["rm", "-r", destination])

    # The shutdown waits until Dunnage's copies are deleted, so that the deletion does not slow the baseline.
    call_seconds, clean_up_seconds, baseline_seconds = measure_medians(
        3, make_trial(call_task), make_trial(runtime.shutdown), make_trial(copy_and_remove), warm_up=False
    )
    for title, seconds in [
        (f"A list of {FILE_COUNT:,} small files in, until the call returns", call_seconds),
        ("The same, until its copies are deleted too", call_seconds + clean_up_seconds),
    ]:
        yield Overhead(title, seconds, "`cp -a` and `rm -r` of them", baseline_seconds)


def measure_directory(source, output_directory):
    copy_task = make_task(COPY_SCRIPT, Dir, Dir).override(output_dir=output_directory)
    mounts = [f"--volume={source}:/var/inputs/v:ro", f"--volume={output_directory}:/var/outputs"]

    def make_copy_trial(operation, *arguments):
        """Return a trial that checks and deletes the copy after the timed section."""

        def copy_and_delete():
            os.sync()  # or the container's exit would flush the previous trial's dirty pages
            seconds = make_trial(operation, *arguments)()
            copied_names = (name for _, _, names in os.walk(output_directory) for name in names)
            assert sum(name.endswith(".txt") for name in copied_names) == FILE_COUNT
            shutil.rmtree(output_directory)
            return seconds

        return copy_and_delete

    docker_trial = make_copy_trial(run_command, ["docker", "run", "--rm", *mounts, IMAGE, "sh", "-c", COPY_SCRIPT])
    call_seconds, baseline_seconds = measure_medians(5, make_copy_trial(copy_task, source), docker_trial, warm_up=False)
    return Overhead(
        f"A Dir of {FILE_COUNT:,} files, copied in to out",
        call_seconds,
        "A `docker run` that does it",
        baseline_seconds,
    )
