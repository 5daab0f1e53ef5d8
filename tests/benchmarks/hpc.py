"""Time calls and maps on Apptainer and Slurm. Run as root: python -m tests.benchmarks.hpc"""

import os
import resource
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from dunnage import ContainerTask, runtime
from dunnage_apptainer.flags import get_isolation_flags
from tests.hpc import PATH, Cluster, get_skip_reason, write_image_archive


def get_cpu_seconds():
    return sum(sum(resource.getrusage(scope)[:2]) for scope in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def print_median_times(round_count, **functions):
    """Interleave `functions`, so that background load affects them equally. An extra first round is a warm-up."""
    samples_by_name = {name: [] for name in functions}
    for _ in range(round_count + 1):
        for name, function in functions.items():
            start_time, start_cpu_seconds = time.perf_counter(), get_cpu_seconds()
            function()
            samples_by_name[name].append((time.perf_counter() - start_time, get_cpu_seconds() - start_cpu_seconds))
    for name, samples in samples_by_name.items():
        wall_ms, cpu_ms = (median(column) * 1000 for column in zip(*samples[1:], strict=True))
        print(f"  {name.replace('_', ' '):24} {wall_ms:7.0f} ms, {cpu_ms:4.0f} ms of CPU time")


def run_command(*command):
    subprocess.run(command, check=True, capture_output=True)


def make_copy_task(backend, image):
    command = ["cp", "/var/inputs/n", "/var/outputs/o"]
    return ContainerTask("t", image, command, {"n": int}, outputs={"o": int}, backend=backend, local_logs=False)


def print_map_time(task):
    start_time = time.perf_counter()
    assert list(task.map([{"n": n} for n in range(100)])) == list(range(100))
    print(f"  a map of 100             {time.perf_counter() - start_time:7.1f} s")


def main(directory):
    archive = write_image_archive(directory / "image.tar")
    sif_path, sandbox_path = str(directory / "image.sif"), str(directory / "sandbox")
    run_command("apptainer", "build", "--disable-cache", sif_path, archive)
    run_command("apptainer", "build", "--disable-cache", "--sandbox", sandbox_path, archive)
    # Root may be unable to retain all capabilities, so the baseline command also has to drop some.
    baseline_command = ["apptainer", "exec", *get_isolation_flags()[-2:]]
    for image_format, image in {"SIF": sif_path, "directory": sandbox_path}.items():
        print(f"apptainer, from a {image_format}")
        task = make_copy_task("apptainer", image)
        run_baseline = partial(run_command, *baseline_command, image, "true")
        print_median_times(30, task_call=partial(task, 1), apptainer_exec=run_baseline)
        print_map_time(task)

    with Cluster.start_temporary() as cluster:
        os.environ["PATH"] = f"{cluster.directory}/bin:{PATH}"
        print("slurm, from a SIF")
        task = make_copy_task("slurm", sif_path)
        job_script = " ".join([*baseline_command, sif_path, "true"])
        run_baseline = partial(run_command, "sbatch", "--wait", "--output=/dev/null", "--wrap", job_script)
        print_median_times(5, task_call=partial(task, 1), sbatch_and_wait=run_baseline)
        initial_query_count = cluster.count_invocations("squeue")
        print_map_time(task)
        print(f"  its status queries       {cluster.count_invocations('squeue') - initial_query_count:7}")
        runtime.shutdown()


if __name__ == "__main__":
    if reason := get_skip_reason(for_slurm=True):
        raise SystemExit(reason)
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ.update(PATH=PATH, DUNNAGE_HOME=f"{temporary_directory}/home")
        main(Path(temporary_directory))
