"""Processes that share a home and a shared cache, under SIGKILL. DUNNAGE_TEST_KILLS=50 makes the test longer."""

import hashlib
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

from dunnage_cache.manifest import Manifest

KILL_COUNT = int(os.environ.get("DUNNAGE_TEST_KILLS", "6"))
PROCESS_COUNT = 4
WORKER_PATH = Path(__file__).with_name("kill_worker.py")


def start_worker(seed, sample_count, log):
    command = [sys.executable, WORKER_PATH, str(seed), str(sample_count)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)


def kill_worker(worker):
    """Return whether the worker was still running."""
    with worker:
        worker.kill()
    return worker.returncode == -signal.SIGKILL


def test_killed_processes_leave_no_wrong_result(tmp_path, home, monkeypatch):
    (location := tmp_path / "shared").mkdir()
    monkeypatch.setenv("DUNNAGE_SHARED_CACHE", str(location))
    monkeypatch.setenv("DUNNAGE_SHARED_CACHE_MODE", "read-write")
    monkeypatch.setenv("DUNNAGE_CACHE_MAX_SIZE", "6MB")
    generator, log_path = random.Random(0), tmp_path / "log"
    with log_path.open("a") as log:
        workers = [start_worker(seed, 10**6, log) for seed in range(PROCESS_COUNT)]
        try:
            for seed in range(PROCESS_COUNT, PROCESS_COUNT + KILL_COUNT):
                worker = workers[index := generator.randrange(PROCESS_COUNT)]
                worker.stdout.readline()
                time.sleep(generator.uniform(0, 0.1))  # The assertions hold for any delay.
                assert kill_worker(worker), log_path.read_text()
                workers[index] = start_worker(seed, 10**6, log)
        finally:
            were_running = [kill_worker(worker) for worker in workers]
        assert all(were_running), log_path.read_text()

        hit_counts = []
        for final_home in (home, tmp_path / "other home"):
            monkeypatch.setenv("DUNNAGE_HOME", str(final_home))
            with start_worker(0, KILL_COUNT, log) as worker:
                hit_counts.append(sum(map(int, worker.stdout)))
            assert worker.returncode == 0, log_path.read_text()
    assert "Traceback" not in log_path.read_text()
    assert hit_counts[1] > 0
    for path in location.glob("v3/files/*/[!.]*"):
        assert hashlib.sha256(path.read_bytes()).hexdigest() == path.name
    for path in location.glob("v3/entries/*/*.json"):
        assert Manifest.from_bytes(path.read_bytes()).key == path.stem
