"""Short calls on the one-node Slurm beside submitit and Snakemake, and a driver that is killed at random points.

    python -m tests.benchmarks.clusters speed [--count 1000] [--peers VENV] [--only NAME] [--timeout SECONDS]
    python -m tests.benchmarks.clusters kills [--count 50]

Run it as root. VENV is a virtual environment with submitit, snakemake and snakemake-executor-plugin-slurm.
"""

import argparse
import json
import os
import random
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from dunnage_apptainer.flags import get_isolation_flags
from tests.benchmarks.timing import PROGRAMS_DIR
from tests.hpc import PATH, Cluster, get_skip_reason, write_image_archive
from tests.support import wait_until

CALLS_PER_JOB = 25
SAMPLE_COUNT = 6
MAX_KILL_DELAY_SECONDS = 3


def measure_speed(cluster, directory, image, call_count, peers, selected_names, timeout):
    """Each call writes its index to a file, in a container with the flags that Dunnage uses."""
    container_command = shlex.join(["apptainer", "--silent", "exec", *get_isolation_flags(), "--bind=results:/results"])
    container_command += f" {image} sh -c 'echo $0 > /results/$0'"
    program = [sys.executable, PROGRAMS_DIR / "short_calls.py", image, str(call_count)]
    commands = {"Dunnage": [*program, "1"], f"Dunnage, calls_per_job={CALLS_PER_JOB}": [*program, str(CALLS_PER_JOB)]}
    if peers:
        submitit_program = PROGRAMS_DIR / "short_calls_submitit.py"
        commands["submitit"] = [peers / "bin/python", submitit_program, container_command, str(call_count)]
        commands["Snakemake"] = [
            *(peers / "bin/snakemake", "--snakefile", PROGRAMS_DIR / "short_calls.smk", "--executor", "slurm"),
            *("--jobs", "100", "--slurm-init-seconds-before-status-checks", "1", "--max-jobs-per-timespan", "1000/1s"),
            *("--default-resources", "mem_mb=256", "slurm_account=root", "slurm_partition=main", "runtime=10"),
            *("--config", f"count={call_count}"),
        ]
    for index, (name, command) in enumerate(commands.items()):
        if selected_names and name not in selected_names:
            continue
        (results := directory / f"run-{index}/results").mkdir(parents=True)
        environment = os.environ | {"DUNNAGE_HOME": str(results.parent / "home"), "COMMAND": container_command}
        initial_count, start_time = cluster.count_invocations("sbatch"), time.perf_counter()
        try:
            result = subprocess.run(
                command, cwd=results.parent, env=environment, capture_output=True, text=True, timeout=timeout
            )
        except subprocess.TimeoutExpired:
            print(f"{name:28} {len(os.listdir(results)):,} of {call_count:,} calls in {timeout:g} s", flush=True)
            cluster.run_client("scancel", "--me")
            wait_until(lambda: not cluster.list_job_ids(), timeout=120)
            continue
        seconds, submission_count = (
            time.perf_counter() - start_time,
            cluster.count_invocations("sbatch") - initial_count,
        )
        assert result.returncode == 0, result.stderr[-3000:]
        assert all((results / str(n)).read_text() == f"{n}\n" for n in range(call_count))
        print(f"{name:28} {call_count:,} calls in {seconds:6.1f} s, with {submission_count} submissions", flush=True)


def measure_kills(cluster, directory, image, kill_count):
    """Restart a cached pipeline after each kill until it finishes, and repeat that in a new home."""
    generator, counts = random.Random(0), Counter()
    while counts["kills"] < kill_count:
        (runs := directory / f"pipeline-{counts['pipelines']}/runs").mkdir(parents=True)
        environment = os.environ | {"DUNNAGE_HOME": str(home := runs.parent / "home")}
        command = [sys.executable, PROGRAMS_DIR / "killed_pipeline.py", image, runs, str(SAMPLE_COUNT)]
        while True:
            with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as driver:
                driver.stdout.readline()  # Its imports have finished.
                try:
                    delay_seconds = generator.uniform(0, MAX_KILL_DELAY_SECONDS)
                    driver.wait(delay_seconds if counts["kills"] < kill_count else None)
                except subprocess.TimeoutExpired:
                    driver.send_signal(generator.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGHUP]))
                stdout, stderr = driver.stdout.read(), driver.stderr.read()
            counts["adoptions"] += stderr.count(b"adopted Slurm job")
            if driver.returncode >= 0:
                break
            counts["kills"] += 1
        assert driver.returncode == 0, stderr.decode()
        assert json.loads(stdout) == sum(2 * n for n in range(SAMPLE_COUNT))
        assert [path.read_text() for path in runs.iterdir()] == ["\n"] * (2 * SAMPLE_COUNT + 1), "a call ran twice"
        wait_until(lambda: not cluster.list_job_ids())
        remaining_paths = [*home.glob("jobs/*/[!.]*"), *home.glob("jobs/*/[!.]*/*")]
        assert not remaining_paths, remaining_paths
        counts["pipelines"] += 1
    print(f"{dict(counts)}: every result was right, no call ran twice, and no job was left")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=["speed", "kills"])
    parser.add_argument("--count", type=int)
    parser.add_argument("--peers", type=lambda path: Path(path).absolute())
    parser.add_argument("--only", action="append")
    parser.add_argument("--timeout", type=float, help="stop each runner after this many seconds")
    arguments = parser.parse_args()
    if reason := get_skip_reason(for_slurm=True):
        raise SystemExit(reason)
    # The node declares more CPUs than it has, so task/affinity would fail the `srun` that Snakemake runs in each job.
    os.environ["TASK_PLUGINS"] = "task/cgroup"
    running_cluster = os.environ.get("DUNNAGE_TEST_SLURM")
    cluster_context = nullcontext(Cluster(running_cluster)) if running_cluster else Cluster.start_temporary()
    with cluster_context as cluster, tempfile.TemporaryDirectory() as name:
        os.environ["PATH"] = f"{cluster.directory}/bin:{PATH}"
        directory, image = Path(name), f"{name}/image"
        build_command = ["apptainer", "build", "--disable-cache", "--sandbox", image]
        subprocess.run([*build_command, write_image_archive(directory / "image.tar")], check=True, capture_output=True)
        if arguments.part == "speed":
            call_count = arguments.count or 1000
            measure_speed(cluster, directory, image, call_count, arguments.peers, arguments.only, arguments.timeout)
        else:
            measure_kills(cluster, directory, image, arguments.count or 50)


if __name__ == "__main__":
    main()
