"""Outputs that a `Glob` selects."""

from pathlib import Path
from typing import Annotated

import pytest

from dunnage import Dir, File, Glob, Sidecars, Stdout
from dunnage.errors import DefinitionError, OutputError
from tests.support import make_host_task

pytestmark = pytest.mark.usefixtures("write_files")

Bam = Annotated[File, Sidecars(".bai", "^.dict?")]


def test_glob_returns_sorted_files_with_sidecars(run_twice):
    script = "cd {{.outputs.o}}; for n in 10 2 .1; do touch $n.bam $n.bam.bai; done; touch ../3.bam ../3.bam.bai"

    def read_output(files):
        return [(file.name, Path(f"{file.path}.bai").exists()) for file in files]

    matches = run_twice(script, {}, {"o": Annotated[list[Bam], Glob("*.bam*")]}, {}, read_output)
    assert matches == [("2.bam", True), ("3.bam", True), ("10.bam", True)]


@pytest.mark.parametrize(
    ("python_type", "pattern", "expected"),
    [
        (int, "*_n.txt", 1),
        (list[int], "*.json", [1, 2]),
        (File, "*/*.log", "x.log"),
        (Dir, "s?b", "sub"),
        (File | None, "*.bam", None),
        (list[File], "*.bam", []),
        (list[File] | None, "*.bam", None),
        (dict[str, File], "**/*.log", {"a.log": "a.log", "sub/x.log": "x.log"}),
    ],
)
def test_glob_converts_matches_to_declared_type(python_type, pattern, expected):
    def get_names(value):
        return (
            {key: get_names(item) for key, item in value.items()}
            if isinstance(value, dict)
            else getattr(value, "name", value)
        )

    script = "cd /var/outputs; mkdir sub; echo 1 > s_n.txt; echo [1,2] > r.json; touch a.log sub/x.log; ln -s /etc up"
    task = make_host_task(script, outputs={"o": Annotated[python_type, Glob(pattern)]}, cache="auto")
    assert get_names(task()) == get_names(task()) == expected


def test_glob_for_one_file_with_many_or_no_matches_raises_output_error():
    with pytest.raises(OutputError, match=r"\*\.bam is for one file, and several match: 'a\.bam', 'b\.bam'"):
        make_host_task("cd /var/outputs; touch a.bam b.bam", outputs={"o": Annotated[File, Glob("*.bam")]})()
    with pytest.raises(OutputError, match=r"\*\.bam matches nothing\. The directory contains 'a\.sam'"):
        make_host_task("touch /var/outputs/a.sam", outputs={"o": Annotated[File, Glob("*.bam")]})()


@pytest.mark.parametrize("pattern", ["[^u]*.fq", "s[[:digit:]].fq", "s[a[:digit:]].fq", "s\\*.fq", "*.{fq,fa}", "a/**"])
def test_glob_with_shell_only_syntax_is_rejected(pattern):
    with pytest.raises(DefinitionError, match=r"Write \[!a\] to exclude"):
        Glob(pattern)


@pytest.mark.parametrize("pattern", ["[!u]*.fq", "s[0-9].fq", "[s^]*.fq", "s[[].fq", "s?[.]fq"])
def test_glob_selects_same_files_as_shell(pattern):
    script = f"cd /var/outputs; touch s1.fq s2.fq 's[.fq' ^.fq unmatched.fq; echo {pattern}"
    result = make_host_task(script, outputs={"files": Annotated[list[File], Glob(pattern)], "names": Stdout})()
    assert sorted(file.name for file in result.files) == sorted(result.names.split())
