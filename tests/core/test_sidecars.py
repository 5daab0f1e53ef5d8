"""Sidecars of input and output files."""

from pathlib import Path
from typing import Annotated

import pytest

from dunnage import File, Sidecars, Stdout
from dunnage.errors import InputError
from tests.support import make_host_task

pytestmark = pytest.mark.usefixtures("write_files")

Bam = Annotated[File, Sidecars(".bai", "^.dict?")]
STDOUT_OUTPUT = {"o": Stdout}


def test_sidecars_are_staged_and_returned(run_twice, write_files):
    write_files("s.bam", "s.bam.bai", "s.dict")
    script = """f={{.paths.bam}}; o={{.outputs.o}}
        cp "$f" "$o.bam"; cp "$f.bai" "$o.bam.bai"; cp "${f%.bam}.dict" "$o.dict" """

    def read_output(bam):
        return bam.name, {path.name: path.read_text() for path in Path(bam).parent.iterdir()}

    expected = "o.bam", {"o.bam": "s.bam;", "o.bam.bai": "s.bam.bai;", "o.dict": "s.dict;"}
    assert run_twice(script, {"bam": Bam}, {"o": Bam}, {"bam": "s.bam"}, read_output) == expected


def test_sidecars_are_at_default_paths_and_in_cache_key(write_files):
    write_files("s.bam", "s.bam.bai")
    task = make_host_task(
        "cd /var/inputs; cat bam.bai all/0.bai", {"bam": Bam, "all": list[Bam]}, STDOUT_OUTPUT, cache="auto"
    )
    assert task("s.bam", ["s.bam"]) == "s.bam.bai;s.bam.bai;"
    Path("s.bam.bai").write_text("new;")
    assert task("s.bam", ["s.bam"]) == "new;new;"
    with pytest.raises(InputError, match=r"input all.*t\.bam has no t\.bam\.bai beside it"):
        task("s.bam", write_files("t.bam"))


def test_files_that_extend_output_name_are_returned_with_it(run_twice):
    def read_output(file):
        return file.name, sorted(path.name for path in Path(file).parent.iterdir())

    script = "cd /var/outputs; touch o.vcf.gz o.vcf.gz.tbi other"
    assert run_twice(script, {}, {"o": File}, {}, read_output) == ("o.vcf.gz", ["o.vcf.gz", "o.vcf.gz.tbi"])
