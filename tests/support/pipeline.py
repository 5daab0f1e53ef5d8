"""Generate input for the example pipeline, and parse its result. `provide_debian` lets an engine build its image."""

import csv
import gzip
import subprocess
import sys
from pathlib import Path

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "docs/examples"
PIPELINE_COMMAND = [sys.executable, EXAMPLES_DIRECTORY / "variants.py", "data/samples.csv", "data/genome.fa"]
VCF_PATH = "results/cohort.vcf.gz"


def make_reads(directory, sample_count):
    subprocess.run([sys.executable, EXAMPLES_DIRECTORY / "make_reads.py", directory, str(sample_count)], check=True)


def read_expected_variants(directory):
    return [line.split("\t") for line in Path(directory, "expected.tsv").read_text().splitlines()]


def assert_summary_matches_vcf(summary_path):
    samples, variants = read_called_variants(VCF_PATH)
    chromosomes = sorted({variant[0] for variant in variants})
    with open(summary_path) as file:
        header, *rows = csv.reader(file)
    assert header == ["sample", *chromosomes]
    assert rows == [
        [sample, *(str(sum(row[0] == name and sample in row[4:] for row in variants)) for name in chromosomes)]
        for sample in samples
    ]


def read_called_variants(vcf_path):
    """Return the sample names in order, and the variants in the format of `read_expected_variants`.

    A variant is a list of its chromosome, its position, its two alleles and the samples that have it.
    """
    lines = gzip.decompress(Path(vcf_path).read_bytes()).decode().splitlines()
    header, *rows = (line.split("\t") for line in lines if not line.startswith("##"))
    samples = header[9:]
    return samples, [
        [*row[:2], *row[3:5], *(name for name, call in zip(samples, row[9:], strict=True) if call[:3] != "0/0")]
        for row in rows
    ]
