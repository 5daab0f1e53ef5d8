"""Timing utilities. A trial is a function that runs an operation once and returns its duration in seconds."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

PROGRAMS_DIR = Path(__file__).with_name("programs")


def make_trial(operation, *arguments, clock=time.perf_counter):
    """Return a trial that durations `operation(*arguments)`."""

    def run_trial():
        start_time = clock()
        operation(*arguments)
        return clock() - start_time

    return run_trial


def measure_medians(round_count, *trials, warm_up=True):
    """Return the median duration of each trial. Trials are interleaved, so that background load affects all equally."""
    if warm_up:
        measure_medians(1, *trials, warm_up=False)
    durations = [[trial() for trial in trials] for _ in range(round_count)]
    return [statistics.median(column) for column in zip(*durations, strict=True)]


def run_command(command, directory=None, **variables):
    """Run `command` and return its standard output. This virtual environment's programs come first on PATH."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, **variables}
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"{command} exited with status {process.returncode}:\n{process.stderr[-4000:]}")
    return process.stdout
