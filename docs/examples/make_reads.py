"""Make a small genome, reads with known variants, and their sample sheet: python make_reads.py DIRECTORY [SAMPLES]

Each sample differs from the genome's two chromosomes by one base. DIRECTORY/expected.tsv lists these variants.
"""

import gzip
import random
import sys
from pathlib import Path

READ_LENGTH = 100
FRAGMENT_LENGTH = 300
VARIANT_SPACING = 500
COMPLEMENT = str.maketrans("ACGT", "TGCA")


def write_reads(output_directory: Path, sample: str, genome: dict[str, str]) -> None:
    fragments = [
        sequence[start : start + FRAGMENT_LENGTH]
        for sequence in genome.values()
        for start in range(0, len(sequence) - FRAGMENT_LENGTH, 7)
    ]
    reverse_complements = [fragment[::-1].translate(COMPLEMENT) for fragment in fragments]
    for mate, strands in {1: fragments, 2: reverse_complements}.items():
        records = [
            f"@{sample}.{n}\n{strand[:READ_LENGTH]}\n+\n{'I' * READ_LENGTH}\n" for n, strand in enumerate(strands)
        ]
        (output_directory / f"{sample}_{mate}.fq.gz").write_bytes(gzip.compress("".join(records).encode(), mtime=0))


def main(output_directory: Path, sample_count: int) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    generator, variant_count = random.Random(1), (sample_count + 1) // 2  # for each chromosome
    length = VARIANT_SPACING * (variant_count + 1)
    genome = {name: "".join(generator.choices("ACGT", k=length)) for name in ("chr1", "chr2")}
    (output_directory / "genome.fa").write_text("".join(f">{name}\n{bases}\n" for name, bases in genome.items()))
    sheet, expected = "id,r1,r2\n", ""
    for index in range(sample_count):
        sample, chromosome = f"s{index + 1}", f"chr{index // variant_count + 1}"
        sequence, position = genome[chromosome], VARIANT_SPACING * (index % variant_count + 1)
        base = sequence[position - 1]
        variant = base.translate(COMPLEMENT)
        write_reads(
            output_directory, sample, genome | {chromosome: sequence[: position - 1] + variant + sequence[position:]}
        )
        sheet += f"{sample},{sample}_1.fq.gz,{sample}_2.fq.gz\n"
        expected += f"{chromosome}\t{position}\t{base}\t{variant}\t{sample}\n"
    (output_directory / "samples.csv").write_text(sheet)
    (output_directory / "expected.tsv").write_text(expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 12)
