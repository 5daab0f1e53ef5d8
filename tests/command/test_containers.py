"""Strict scripts in real containers."""

import random
import shutil
import subprocess

import pytest

from dunnage import File, Image, Stdout, container_task
from dunnage.errors import ContainerFailed
from tests.engines import IMAGE
from tests.support.indexes import DEBIAN, provide_debian


@pytest.fixture(scope="module")
def bam_directory(tmp_path_factory):
    """Return a directory that contains a BAM file of 12,000 reads, and a copy truncated to its first third."""
    if not shutil.which("samtools"):
        pytest.skip("samtools is not installed")
    rng, directory = random.Random(0), tmp_path_factory.mktemp("bam")
    reads = (f"r{n}\t4\t*\t0\t0\t*\t*\t0\t0\t{''.join(rng.choices('ACGT', k=50))}\t*\n" for n in range(12_000))
    content = subprocess.check_output(["samtools", "view", "-b", "-"], input="".join(reads).encode())
    (directory / "complete.bam").write_bytes(content)
    (directory / "truncated.bam").write_bytes(content[: len(content) // 3])
    return directory


@pytest.mark.any_engine
def test_script_with_truncated_bam_fails_in_image_without_bash(engines, backend, bam_directory):
    provide_debian(engines, backend)
    image = Image(DEBIAN).with_apt_packages("samtools").with_commands("rm /bin/bash")

    @container_task(
        image=image,
        script="readlink /proc/$$/exe; samtools view /var/inputs/bam | wc -l",
        backend=backend,
        cache="auto",
    )
    def count_reads(bam: File) -> Stdout: ...

    assert count_reads(File(str(bam_directory / "complete.bam"))) == "/usr/bin/dash\n12000"
    for _ in range(2):
        with pytest.raises(ContainerFailed, match=r"at line 1, stage 1 of 2 \(samtools\)") as exc_info:
            count_reads(File(str(bam_directory / "truncated.bam")))
        assert exc_info.value.exit_code == 1


@pytest.mark.parametrize("reuse", [False, True])
def test_script_in_busybox_fails_only_for_failed_stage(backend, reuse):
    @container_task(
        image=IMAGE,
        script="""
            yes {{.inputs.word}} | head -n 2
            echo a | grep b | wc -l
            sh -c 'exit $0' {{.inputs.status}} | cat
        """,
        backend=backend,
        reuse=reuse,
    )
    def run_pipelines(word: str, status: int) -> Stdout: ...

    assert run_pipelines("it's", 0).split() == ["it's", "it's", "0"]
    with pytest.raises(ContainerFailed, match=r"status 7 at line 3, stage 1 of 2 \(sh\)") as exc_info:
        run_pipelines("a", 7)
    assert exc_info.value.exit_code == 7
