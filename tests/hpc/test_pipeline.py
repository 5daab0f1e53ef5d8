import os
import shutil
import subprocess

import pytest

from tests.support import write_file
from tests.support.indexes import provide_debian
from tests.support.pipeline import (
    EXAMPLES_DIRECTORY,
    PIPELINE_COMMAND,
    VCF_PATH,
    assert_summary_matches_vcf,
    make_reads,
    read_called_variants,
    read_expected_variants,
)


def disable_sif_compression(directory, monkeypatch):
    """Wrap `mksquashfs`, whose compression would take most of the time of the test."""
    script = f'#!/bin/sh\nexec {shutil.which("mksquashfs")} "$@" -noDataCompression -noFragmentCompression\n'
    write_file(directory / "mksquashfs", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{directory}:{os.environ['PATH']}")


@pytest.mark.exhaustive
@pytest.mark.xdist_group("slurm")
@pytest.mark.parametrize("backend_name", ["slurm"])
def test_example_pipeline_runs_unmodified_and_is_cached(task_options, cluster, engines, tmp_path, monkeypatch):
    provide_debian(engines, "docker")
    disable_sif_compression(tmp_path / "bin", monkeypatch)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DUNNAGE_CONFIG", str(EXAMPLES_DIRECTORY / "dunnage.toml"))
    monkeypatch.setenv("DUNNAGE_PROFILE", "cluster")
    make_reads("data", 2)
    initial_submission_count = cluster.count_invocations("sbatch")
    summary_path = subprocess.check_output(PIPELINE_COMMAND, text=True).strip()
    assert read_called_variants(VCF_PATH) == (["s1", "s2"], read_expected_variants("data"))
    assert_summary_matches_vcf(summary_path)
    submission_count = cluster.count_invocations("sbatch")
    assert submission_count > initial_submission_count + 3
    assert subprocess.check_output(PIPELINE_COMMAND, text=True).strip() == summary_path
    assert cluster.count_invocations("sbatch") == submission_count
