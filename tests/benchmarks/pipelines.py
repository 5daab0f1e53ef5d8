"""Samples through two cached steps, timed as a complete process and compared with cwltool and miniwdl."""

import hashlib
import io
import json
import re
import shutil
import tarfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tests.benchmarks.tables import Speedup
from tests.benchmarks.timing import PROGRAMS_DIR, measure_medians, run_command
from tests.engines import make_busybox_layer

IMAGE = "localhost/bash:test"
SAMPLE_COUNT = 20


# Each runner keeps its cache in `directory`, and returns the paths of the results in the order of the samples.
def run_dunnage(samples, directory, options=()):
    command = ["python", PROGRAMS_DIR / "pipeline.py", *options, *samples]
    return json.loads(run_command(command, directory, DUNNAGE_HOME=str(directory)))


def run_cwltool(samples, directory):
    command = ["cwltool", "--parallel", "--cachedir", directory / "cache", PROGRAMS_DIR / "pipeline.cwl"]
    outputs = json.loads(run_command([*command, *(f"--samples={sample}" for sample in samples)], directory))
    return [file["path"] for file in outputs["checksums"]]


def run_miniwdl(samples, directory):
    cache_variables = {"MINIWDL__CALL_CACHE__GET": "true", "MINIWDL__CALL_CACHE__PUT": "true"}
    cache_variables["MINIWDL__CALL_CACHE__DIR"] = str(directory / "cache")
    command = ["miniwdl", "run", PROGRAMS_DIR / "pipeline.wdl", *(f"samples={sample}" for sample in samples)]
    return json.loads(run_command(command, directory, **cache_variables))["outputs"]["pipeline.checksums"]


def measure_pipelines(engines, directory):
    engines.add_image("docker", IMAGE, make_bash_layer())
    checksums = write_samples(directory)

    def make_runner_trial(name, runner):
        """Return a trial whose first run fills the runner's cache, and whose later runs resume from it."""
        (directory / name).mkdir()
        return partial(time_and_verify_run, runner, checksums, directory / name)

    baseline_trials = {
        "`cwltool --parallel`": make_runner_trial("cwltool", run_cwltool),
        "miniwdl": make_runner_trial("miniwdl", run_miniwdl),
    }
    cold_trial = make_runner_trial("cold", run_dunnage)
    warm_trial = make_runner_trial("warm", partial(run_dunnage, options=["--reuse"]))
    with enable_swarm(engines.get_client("docker")):
        first_seconds, reused_seconds, *baseline_first_seconds = measure_medians(
            1, cold_trial, warm_trial, *baseline_trials.values(), warm_up=False
        )
        resumed_seconds, *baseline_resumed_seconds = measure_medians(
            15, cold_trial, *baseline_trials.values(), warm_up=False
        )
    for title, dunnage_seconds, baseline_durations in [
        ("First run", first_seconds, baseline_first_seconds),
        ("First run with `reuse=True`", reused_seconds, baseline_first_seconds),
        ("Resumed, with every step cached", resumed_seconds, baseline_resumed_seconds),
    ]:
        for baseline_title, seconds in zip(baseline_trials, baseline_durations, strict=True):
            yield Speedup(title, dunnage_seconds, baseline_title, seconds)


def time_and_verify_run(runner, checksums, directory):
    start_time = time.perf_counter()
    results = runner(list(checksums), directory)
    seconds = time.perf_counter() - start_time
    assert [Path(result).read_text().split()[0] for result in results] == list(checksums.values())
    return seconds


def write_samples(directory):
    """Write the samples, and return the expected checksum for each path."""
    checksums = {}
    for number in range(SAMPLE_COUNT):
        lines = [f"{number} {line * 7919 % 1000:03}\n" for line in range(1000)]
        sample = directory / f"sample{number}.txt"
        sample.write_text("".join(lines))
        checksums[sample] = hashlib.md5("".join(sorted(lines)).encode()).hexdigest()
    return checksums


def make_bash_layer():
    """Return a BusyBox layer with this machine's bash and its libraries. miniwdl runs every command in bash."""
    bash = shutil.which("bash")
    layer = io.BytesIO(make_busybox_layer())
    with tarfile.open(fileobj=layer, mode="a", dereference=True) as tar:
        tar.add(bash, "bin/bash")
        for library in re.findall(r"/\S+", run_command(["ldd", bash])):
            tar.add(library)
    return layer.getvalue()


@contextmanager
def enable_swarm(client):
    """Enable the swarm mode that miniwdl needs, so that its time does not include enabling it."""
    client.init_swarm(advertise_addr="127.0.0.1", listen_addr="127.0.0.1")
    try:
        yield
    finally:
        client.leave_swarm(force=True)
