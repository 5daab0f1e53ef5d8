"""Hits from a shared cache on a loopback S3 server, timed as a complete process and compared with Snakemake's cache.

Each run starts with an empty home and working directory, and ends with every result as a local file. Snakemake may be
in another virtual environment, if its `bin` is on PATH. It needs snakemake-storage-plugin-s3.
"""

import os
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

from tests.benchmarks.tables import Speedup
from tests.benchmarks.timing import PROGRAMS_DIR, measure_medians, run_command
from tests.support import s3

CALL_COUNT = 1000
ROUND_COUNT = 3


def run_dunnage(directory):
    """Return the number of hits."""
    variables = {
        "DUNNAGE_HOME": str(directory / "home"),
        "DUNNAGE_SHARED_CACHE": f"s3://{s3.BUCKET}/dunnage",
        "DUNNAGE_SHARED_CACHE_MODE": "read-write",
    }
    return int(run_command(["python", PROGRAMS_DIR / "shared_hits.py", str(CALL_COUNT)], directory, **variables))


def run_snakemake(directory):
    """Return the number of hits."""
    command = [
        *("snakemake", "--snakefile", PROGRAMS_DIR / "shared_hits.smk", "--config", f"count={CALL_COUNT}"),
        *("--cores", "all", "--cache", "--storage-s3-endpoint-url", os.environ["AWS_ENDPOINT_URL"]),
        *("--default-storage-provider", "s3", "--default-storage-prefix", f"s3://{s3.BUCKET}/unused"),
    ]
    variables = {
        "XDG_CACHE_HOME": str(directory / "home"),
        "SNAKEMAKE_OUTPUT_CACHE": f"s3://{s3.BUCKET}/snakemake",
        "SNAKEMAKE_STORAGE_S3_ACCESS_KEY": s3.USER,
        "SNAKEMAKE_STORAGE_S3_SECRET_KEY": s3.PASSWORD,
    }
    (directory / "runs").touch()
    run_command(command, directory, **variables)
    return CALL_COUNT - (directory / "runs").stat().st_size


def time_and_verify_run(runner, parent_directory, expected_hit_count):
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        start_time = time.perf_counter()
        hit_count = runner(Path(directory))
        seconds = time.perf_counter() - start_time
        assert hit_count == expected_hit_count
        for n in range(CALL_COUNT):
            assert Path(directory, f"results/{n}.txt").read_text().split() == list(map(str, range(n, 2001)))
    return seconds


def measure_shared_cache(engines, directory):
    if missing_programs := [name for name in ("minio", "snakemake") if not shutil.which(name)]:
        raise RuntimeError(f"the shared cache benchmark needs {' and '.join(missing_programs)} on PATH")
    with s3.run_minio(directory) as port:
        settings = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}
        settings |= s3.make_environment(port) | {"AWS_EC2_METADATA_DISABLED": "true"}
        with mock.patch.dict(os.environ, settings, clear=True):
            runners = run_dunnage, run_snakemake
            for runner in runners:
                time_and_verify_run(runner, directory, 0)
            trials = (partial(time_and_verify_run, runner, directory, CALL_COUNT) for runner in runners)
            dunnage_seconds, snakemake_seconds = measure_medians(ROUND_COUNT, *trials, warm_up=False)
    title = f"{CALL_COUNT:,} hits from S3, each a small file"
    yield Speedup(title, dunnage_seconds, "Snakemake's between-workflow cache", snakemake_seconds)
