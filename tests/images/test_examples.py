"""Run the examples that build their images, with Debian's real packages."""

import gzip
import json
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
import wave
from pathlib import Path

import pytest

from dunnage import File
from tests.images import run_cli, write_files
from tests.support import write_file
from tests.support.indexes import MIRROR_DIRECTORY
from tests.support.pipeline import (
    EXAMPLES_DIRECTORY,
    PIPELINE_COMMAND,
    VCF_PATH,
    assert_summary_matches_vcf,
    make_reads,
    read_called_variants,
    read_expected_variants,
)

# Runs a script, and sends it SIGINT when the first alignment starts.
INTERRUPTING_RUNNER = """
import runpy, signal, sys, threading, dunnage

class InterruptPlugin:
    @dunnage.hookimpl
    def dunnage_call_started(self, record):
        if record.task == "align":
            # A signal for the process could be delivered to this thread, and would then not wake the main thread.
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            threading.main_thread().join()

dunnage.Plugins.default().register(InterruptPlugin())
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""

on_docker = pytest.mark.parametrize("backend", ["docker"], indirect=True)
on_podman = pytest.mark.parametrize("backend", ["podman"], indirect=True)


@pytest.fixture
def load_example(debian, backend, monkeypatch):
    monkeypatch.setenv("DUNNAGE_BACKEND", backend)
    return lambda name: runpy.run_path(EXAMPLES_DIRECTORY / name)


def read_new_call_statuses(seen_ids):
    """Return the status of each call that is not in `seen_ids`, by label. Add them to `seen_ids`."""
    all_calls = map(json.loads, run_cli("runs", "--json").stdout.splitlines())
    calls = [call for call in all_calls if call["id"] not in seen_ids]
    seen_ids.update(call["id"] for call in calls)
    return {call["label"]: "cached" if call["cached"] else call["status"] for call in calls}


@pytest.mark.any_engine
def test_pipeline_skips_corrupt_sample_and_keeps_results_after_interrupt(load_example):
    make_reads("data", 2)
    header, *rows = Path("data/samples.csv").read_text().splitlines()
    write_file("data/samples.csv", "\n".join([header, *reversed(rows)]))
    original_reads, seen_ids = Path("data/s1_2.fq.gz").read_bytes(), set()
    unaffected_calls = ["index(fasta=genome.fa)", "trim(s2)", "align(s2)"]
    cohort_calls = ["call_variants(chr1)", "call_variants(chr2)", "concatenate(cohort)", "summarize(cohort)"]

    write_file("data/s1_2.fq.gz", original_reads[: len(original_reads) // 2])
    partial_run = subprocess.run(PIPELINE_COMMAND, capture_output=True, text=True, check=True)
    assert "gather skipped item 1: trim(s1) failed" in partial_run.stderr
    expected_statuses = dict.fromkeys([*unaffected_calls, *cohort_calls], "succeeded")
    assert read_new_call_statuses(seen_ids) == expected_statuses | {"trim(s1)": "failed", "align(s1)": "skipped"}
    assert sorted(path.name for path in Path("results").glob("*.bam*")) == ["s2.bam", "s2.bam.bai"]
    assert Path(f"{VCF_PATH}.tbi").exists()
    assert read_called_variants(VCF_PATH) == (["s2"], read_expected_variants("data")[1:])
    assert os.path.samefile(partial_run.stdout.strip(), "results/summary.csv")
    assert_summary_matches_vcf("results/summary.csv")

    write_file("data/s1_2.fq.gz", original_reads)
    interrupted_run = subprocess.run([sys.executable, "-c", INTERRUPTING_RUNNER, *PIPELINE_COMMAND[1:]])
    assert interrupted_run.returncode == -signal.SIGINT
    statuses = read_new_call_statuses(seen_ids)
    assert [statuses[label] for label in ("trim(s1)", "align(s1)")] == ["succeeded", "cancelled"]

    plan = map(json.loads, run_cli("plan", "--json", *map(str, PIPELINE_COMMAND[1:])).stdout.splitlines())
    assert {line["label"]: line["status"] for line in plan} == (
        dict.fromkeys([*unaffected_calls, "trim(s1)"], "cached")
        | {"align(s1)": "run"}
        | dict.fromkeys(cohort_calls, "pending")
    )


def write_pdf(path, text):
    """Write a PDF of one small page that shows `text`."""
    content = f"BT /F1 14 Tf 20 30 Td ({text}) Tj ET"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 450 70] /Contents 4 0 R /Resources << /Font << /F1 5 0 R >> >> >>",
        f"<< /Length {len(content)} >>\nstream\n{content}\nendstream",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    document, offsets = "%PDF-1.4\n", ""
    for number, body in enumerate(objects, 1):
        offsets += f"{len(document):010} 00000 n \n"
        document += f"{number} 0 obj\n{body}\nendobj\n"
    trailer = f"trailer\n<< /Size 6 /Root 1 0 R >>\nstartxref\n{len(document)}\n%%EOF\n"
    write_file(path, f"{document}xref\n0 6\n0000000000 65535 f \n{offsets}{trailer}")


@on_docker
@pytest.mark.exhaustive
def test_embeddings_example_ranks_pdfs_and_loads_model_once(load_example):
    shutil.copytree(MIRROR_DIRECTORY / "models", "models", symlinks=True)  # The engines have no network.
    write_pdf("in/bank.pdf", "The central bank raised interest rates again.")
    write_pdf("in/cat.pdf", "A small kitten sleeps on the warm sofa.")
    command = [sys.executable, EXAMPLES_DIRECTORY / "embeddings.py", "in", "a young cat is taking a nap"]
    first_run, seen_ids = subprocess.run(command, capture_output=True, text=True), set()
    assert first_run.returncode == 0, first_run.stderr
    [(best_similarity, best_name), (other_similarity, _)] = map(str.split, first_run.stdout.splitlines())
    assert best_name == "cat.pdf"
    assert float(best_similarity) > 0.4 > 0.2 > float(other_similarity)
    assert first_run.stderr.count("Loading Xenova") == 1
    assert list(read_new_call_statuses(seen_ids).values()) == ["succeeded"] * 5

    assert subprocess.check_output(command, text=True) == first_run.stdout
    assert list(read_new_call_statuses(seen_ids).values()) == ["cached"] * 5


@on_podman
def test_samtools_example_returns_sorted_bam_and_stats(load_example):
    summarise, sam = load_example("alignment_stats.py")["summarise"], File(EXAMPLES_DIRECTORY / "reads.sam")
    bam, stats = summarise(sam)
    assert stats.passed.model_dump() == {"total": 4, "mapped": 3, "duplicates": 1, "mapped_percent": 75.0}
    assert re.findall(rb"read\d", gzip.decompress(Path(bam).read_bytes())) == [b"read2", b"read1", b"read3", b"read4"]
    assert Path(f"{bam.path}.bai").exists()
    assert summarise(sam, min_quality=30).stats.passed.total == 2
    assert summarise(sam, extra="--exclude-flags 'UNMAP,DUP'").stats.passed.total == 2


@on_docker
@pytest.mark.exhaustive
def test_imagemagick_example_resizes_images_and_reports_invalid_one(load_example):
    for name, (width, height) in {"a wide.pgm": (400, 200), "b.pgm": (300, 600)}.items():
        write_file(f"in/{name}", b"P5 %d %d 255\n" % (width, height) + bytes(width * height))
    write_file("in/invalid.png", "not an image")
    command = [sys.executable, EXAMPLES_DIRECTORY / "thumbnails.py", "in"]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert lines[0].startswith("a wide.pgm: 128x64 ")
    assert lines[1].startswith("b.pgm: 64x128 ")
    assert lines[2].startswith("invalid.png: failed: item 2:")
    assert Path(lines[1].split()[-1]).read_bytes().startswith(b"\x89PNG")


@on_docker
def test_jq_sqlite_and_sox_examples_return_typed_outputs(load_example):
    tasks = load_example("small_tools.py")
    write_files({"a.json": '{"n": 1}', "b.json": '{"n": 2}', "it's.csv": "who,n\nann,1\nbo,2\nann,4\n"})
    assert tasks["transform"](["a.json", "b.json"], '"\\(.n)!"') == ["1!", "2!"]
    assert tasks["transform"](["a.json", "b.json"], "map(.n) | add", slurp=True) == [3]
    sql = "select who, sum(n) as total from data where who = '{}' group by who"
    assert [tasks["query"]("it's.csv", sql.format(who)) for who in ("ann", "cy")] == [[{"who": "ann", "total": 5}], []]
    with wave.open("silence.wav", "w") as wave_file:
        wave_file.setparams((1, 2, 8000, 0, "NONE", ""))
        wave_file.writeframes(bytes(2 * 20_000))
    parts = tasks["split"]("silence.wav", 1, rate=4000, effects="vol 0.5")
    assert [(part.name, part.read_bytes()[:4]) for part in parts] == [(f"part00{n}.flac", b"fLaC") for n in (1, 2, 3)]
