"""Python tasks with warm workers on Docker, compared with other runners, with a direct call and with `cp`.

Parsl does not run on Python 3.15, so PARSL_PYTHON must name an interpreter that has it. Otherwise its row is omitted.
"""

import functools
import os
import statistics
import subprocess
import sys
import sysconfig
import time
from contextlib import ExitStack, suppress

import numpy

from dunnage import Mount
from dunnage_python import python_task
from tests.benchmarks.tables import Overhead
from tests.benchmarks.timing import PROGRAMS_DIR, make_trial, measure_medians
from tests.python.images import CONFIG, make_python_layer

CALL_COUNT = 500
HISTORY_FLUSH_SECONDS = 0.5


def measure_python_tasks(engines, directory):
    os.environ["DUNNAGE_PROGRESS"] = "off"  # It would write two lines to stderr for each call.
    image = engines.add_image("docker", "localhost/python:3.15", make_python_layer("3.15"), **CONFIG)
    yield from measure_no_ops(engines, image, directory)
    yield measure_model_call(image)
    yield from measure_arrays(image, directory)


def measure_no_ops(engines, image, directory):
    programs = {
        "Dunnage": [sys.executable, "dunnage", image],
        "`ProcessPoolExecutor`": [sys.executable, "process_pool"],
        "Dask": [sys.executable, "dask"],
    }
    if parsl_python := os.environ.get("PARSL_PYTHON"):
        programs["Parsl"] = [parsl_python, "parsl"]
    with ExitStack() as stack:
        trials = []
        for python, *arguments in programs.values():
            process = subprocess.Popen(
                [python, PROGRAMS_DIR / "no_ops.py", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=directory,
                env={**os.environ, "PATH": f"{os.path.dirname(python)}:{os.environ['PATH']}"},
                start_new_session=True,
            )
            stack.enter_context(process)
            client = engines.get_client("docker") if arguments[0] == "dunnage" else None
            trials.append(functools.partial(measure_cpu_per_call, process, client))
        dunnage_seconds, *peer_seconds = measure_medians(3, *trials)
    for name, seconds in zip(list(programs)[1:], peer_seconds, strict=True):
        yield Overhead("CPU time of all processes for each mapped no-op", dunnage_seconds, name, seconds)


def measure_cpu_per_call(process, docker_client):
    initial_seconds = get_cpu_seconds(process.pid, docker_client)
    process.stdin.write(b"%d\n" % CALL_COUNT)
    process.stdin.flush()
    assert process.stdout.readline() == b"done\n"
    if docker_client:
        time.sleep(HISTORY_FLUSH_SECONDS)
    return (get_cpu_seconds(process.pid, docker_client) - initial_seconds) / CALL_COUNT


def get_cpu_seconds(session_id, docker_client):
    """Return the total CPU time of a session's processes, and of the main process of each container."""
    containers = docker_client.containers() if docker_client else []
    container_pids = {docker_client.inspect_container(container)["State"]["Pid"] for container in containers}
    total_seconds = 0
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        with suppress(OSError):
            if pid in container_pids or os.getsid(pid) == session_id:
                total_seconds += time.clock_gettime(~pid << 3 | 2)  # Linux's clock_getcpuclockid(pid)
    return total_seconds


@functools.cache
def load_weights():
    return list(range(1_000_000))


def run_model(scale: int) -> float:
    """Return the duration of the model's own work, which is that of a direct call on the same interpreter."""
    weights, start_time = load_weights(), time.perf_counter()
    sum(weight * scale for weight in weights)
    return time.perf_counter() - start_time


def measure_model_call(image):
    task = python_task(image=image, reuse=True, local_logs=False)(run_model)
    durations = []
    for _ in range(21):
        start_time = time.perf_counter()
        direct_seconds = task(3)
        durations.append((time.perf_counter() - start_time, direct_seconds))
    task_seconds, direct_seconds = map(statistics.median, zip(*durations[1:], strict=True))
    return Overhead("A warm call of a loaded model", task_seconds, "The model's own time", direct_seconds)


def get_last_item(array: numpy.ndarray) -> float:
    return float(array[-1])


@functools.cache
def make_array():
    return numpy.arange(100_000_000 // 8, dtype=float)


def return_array() -> numpy.ndarray:
    return make_array()


def measure_arrays(image, directory):
    # The image gets this environment's NumPy, and this machine's C++ runtime.
    packages, libraries = sysconfig.get_path("platlib"), f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}"
    decorate = python_task(
        image=image,
        reuse=True,
        local_logs=False,
        mounts=[Mount(packages, "/packages"), Mount(libraries, libraries)],
        env_vars={"PYTHONPATH": "/packages"},
    )
    array, source, copy = make_array(), directory / "array.npy", directory / "copy.npy"
    numpy.save(source, array)

    def copy_file():
        subprocess.run(["cp", "--reflink=never", source, copy], check=True)
        copy.unlink()

    trials = [make_trial(decorate(get_last_item), array), make_trial(decorate(return_array)), make_trial(copy_file)]
    input_seconds, output_seconds, copy_seconds = measure_medians(7, *trials)
    yield Overhead("A warm call that takes a 100 MB array", input_seconds, "`cp`", copy_seconds)
    yield Overhead("A warm call that returns a 100 MB array", output_seconds, "`cp`", copy_seconds)
