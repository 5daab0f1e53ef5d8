"""From reads to variants, with fastp, bwa, samtools, bcftools and pandas: python variants.py SHEET.csv GENOME.fa

The sheet has the columns id, r1 and r2. The results go to the directory `results`. make_reads.py makes test data.
"""

import gzip
import sys
from typing import Annotated, NamedTuple

from dunnage import File, FileName, Flag, Image, Resources, Sidecars, Temporary, container_task, gather
from dunnage_formats import Tsv, read_sheet
from dunnage_python import python_task

tools = Image.from_debian_base().with_apt_packages("fastp", "bwa", "samtools", "bcftools").with_pip_packages("pandas")

Genome = Annotated[File, Sidecars(".fai", ".amb", ".ann", ".bwt", ".pac", ".sa")]
Bam = Annotated[File, Sidecars(".bai")]
Vcf = Annotated[File, Sidecars(".tbi")]


class Sample(NamedTuple):
    id: str
    r1: File
    r2: File


class Region(NamedTuple):
    name: str


class Reference(NamedTuple):
    genome: Genome
    regions: Annotated[list[Region], Tsv(header=False)]


class Trimmed(NamedTuple):
    r1: Annotated[File, Temporary]
    r2: Annotated[File, Temporary]
    report: Annotated[File, FileName("{{.inputs.sample.id}}.fastp.html")]


@container_task(
    image=tools,
    cache="auto",
    script="""
        cp {{.paths.fasta}} {{.outputs.genome}}.fa
        bwa index {{.outputs.genome}}.fa
        samtools faidx {{.outputs.genome}}.fa
        cut -f 1 {{.outputs.genome}}.fa.fai > {{.outputs.regions}}
    """,
)
def index(fasta: File) -> Reference: ...


@container_task(
    image=tools,
    cache="auto",
    label="{{.inputs.sample.id}}",
    resources=Resources(cpu=2, memory="2Gi"),
    publish={"report": "results/"},
    script=r"""
        # fastp does not detect a truncated file.
        gzip --test {{.paths.sample.r1}} {{.paths.sample.r2}}
        fastp --thread {{.resources.cpu}} {{.flags.min_length}} \
            --in1 {{.paths.sample.r1}} --in2 {{.paths.sample.r2}} \
            --out1 {{.outputs.r1}}.fq.gz --out2 {{.outputs.r2}}.fq.gz --html {{.outputs.report}}.html
    """,
)
def trim(sample: Sample, min_length: Annotated[int | None, Flag("--length_required")] = None) -> Trimmed: ...


@container_task(
    image=tools,
    cache="auto",
    label="{{.inputs.sample_id}}",
    resources=Resources(cpu=4, memory="8Gi"),
    publish={"o0": "results/"},
    script=r"""
        bwa mem -t {{.resources.cpu}} -R '@RG\tID:{{.inputs.sample_id}}\tSM:{{.inputs.sample_id}}' \
            {{.flags.seed}} {{.args.extra}} {{.paths.genome}} {{.paths.r1}} {{.paths.r2}} |
            samtools sort -o {{.outputs.o0}}.bam
        samtools index {{.outputs.o0}}.bam
    """,
)
def align(
    sample_id: str,
    genome: Genome,
    r1: File,
    r2: File | None = None,
    seed: Annotated[int | None, Flag("-k")] = None,
    extra: str = "",
) -> Annotated[Bam, FileName("{{.inputs.sample_id}}.bam")]: ...


@container_task(
    image=tools,
    cache="auto",
    label="{{.inputs.region.name}}",
    script=r"""
        bcftools mpileup --regions={{.inputs.region.name}} --fasta-ref {{.paths.genome}} -Ou {{.paths.bams}} |
            bcftools call --multiallelic-caller --variants-only -Ob --output {{.outputs.o0}}.bcf
    """,
)
def call_variants(bams: list[Bam], genome: Genome, region: Region) -> File: ...


@container_task(
    image=tools,
    cache="auto",
    label="cohort",
    publish={"o0": "results/cohort.vcf.gz"},
    script="""
        bcftools concat -Oz --output {{.outputs.o0}}.vcf.gz {{.paths.parts}}
        bcftools index --tbi {{.outputs.o0}}.vcf.gz
    """,
)
def concatenate(parts: list[File]) -> Vcf: ...


@python_task(image=tools, cache="auto", label="cohort", publish={"o0": "results/"})
def summarize(vcf: Vcf) -> File:
    """Count the variants of each sample on each chromosome."""
    import pandas

    with gzip.open(vcf, "rt") as lines:
        columns = next(line for line in lines if line.startswith("#CHROM"))[1:].rstrip("\n").split("\t")
        calls = pandas.read_table(lines, names=columns, dtype=str).set_index("CHROM")
    # A sample's cell starts with its genotype, in which 0 is the reference allele.
    has_variant = calls[columns[9:]].apply(lambda cells: cells.str.match("[^:]*[1-9]"))
    counts = pandas.DataFrame(has_variant.groupby("CHROM").sum())
    counts.T.to_csv("summary.csv", index_label="sample")
    return File("summary.csv")


def main(sheet: File, fasta: File) -> File:
    """Call the variants of the samples in `sheet`, and return their summary. A sample that fails is left out."""
    genome, regions = index.submit(fasta)
    alignments = []
    for sample in read_sheet(sheet, Sample):
        trimmed = trim.submit(sample)
        alignments.append(align.submit(sample.id, genome, trimmed.r1, trimmed.r2))
    bams = gather(alignments, skip_failed=True)
    parts = regions.then(lambda regions: [call_variants.submit(bams, genome, region) for region in regions])
    return summarize.submit(concatenate.submit(parts)).result()


if __name__ == "__main__":
    print(main(*map(File, sys.argv[1:])).path)
