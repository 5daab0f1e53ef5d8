"""From a SAM file to an indexed BAM and typed statistics, with samtools: python alignment_stats.py reads.sam"""

import sys
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field

from dunnage import File, Flag, Image, Sidecars, container_task


class Counts(BaseModel):
    total: int
    mapped: int
    duplicates: int
    mapped_percent: float | None = Field(alias="mapped %")


class Flagstat(BaseModel):
    passed: Counts = Field(alias="QC-passed reads")
    failed: Counts = Field(alias="QC-failed reads")


class Alignment(NamedTuple):
    bam: Annotated[File, Sidecars(".bai")]
    stats: Flagstat


@container_task(
    image=Image.from_base("debian:12-slim").with_apt_packages("samtools"),
    script="""
        samtools view --uncompressed {{.flags.min_quality}} {{.args.extra}} {{.paths.sam}} |
            samtools sort --threads {{.resources.cpu}} -o {{.outputs.bam}}.bam
        samtools index {{.outputs.bam}}.bam
        samtools flagstat --output-fmt json {{.outputs.bam}}.bam > {{.outputs.stats}}.json
    """,
)
def summarise(sam: File, min_quality: Annotated[int | None, Flag("--min-MQ")] = None, extra: str = "") -> Alignment:
    """Filter and sort alignments, and count them.

    Args:
        sam: The alignments.
        min_quality: Drop alignments with a lower mapping quality.
        extra: More arguments for `samtools view`.
    """
    raise NotImplementedError


if __name__ == "__main__":
    bam, stats = summarise(File(sys.argv[1]))
    print(f"{stats.passed.mapped} of {stats.passed.total} reads are mapped. Sorted: {bam.path}")
