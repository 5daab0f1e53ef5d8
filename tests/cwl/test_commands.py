"""`dunnage-cwl-runner`, and the commands of `dunnage` with a description."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from dunnage_cwl.runner import main
from tests.support import write_file

COPY_TOOL = """
    baseCommand: cat
    inputs: {in-file: {type: File, inputBinding: {}}}
    stdout: copy.txt
    outputs: {out-file: stdout}
"""


@pytest.fixture
def run_runner(capsys):
    def run(*arguments):
        status = main(list(map(str, arguments)))
        output, errors = capsys.readouterr()
        return json.loads(output) if status == 0 else (status, errors)

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)


def run_dunnage(*arguments):
    return subprocess.check_output([sys.executable, "-m", "dunnage_cli", *arguments], text=True)


def test_runner_prints_output_object_and_replaces_no_file(write_tool, run_runner, tmp_path):
    write_file("jobs/a b.txt", "abc")
    arguments = (
        "--outdir",
        "out",
        write_tool(COPY_TOOL),
        write_file("jobs/j.yml", "in-file: {class: File, location: a%20b.txt}"),
    )
    assert run_runner(*arguments) == {
        "out-file": {
            "class": "File",
            "location": (tmp_path / "out/copy.txt").as_uri(),
            "path": str(tmp_path / "out/copy.txt"),
            "basename": "copy.txt",
            "nameroot": "copy",
            "nameext": ".txt",
            "size": 3,
            "checksum": "sha1$a9993e364706816aba3e25717850c26c9cd0d89d",
        }
    }
    assert run_runner(*arguments)["out-file"]["path"] == str(tmp_path / "out/2/copy.txt")
    assert sorted(path.name for path in Path("out").iterdir()) == ["2", "copy.txt"]


def test_runner_takes_tool_requirements_and_literals_from_job(write_tool, run_runner):
    write_tool("""
        baseCommand: [sh, -c, 'mkdir d; cat "$0" >d/f; echo " $1 $A" >>d/f']
        arguments: ["$(inputs.tree.listing[0].path)", $(inputs.day)]
        inputs: {tree: Directory, day: string}
        outputs: {d: {type: Directory, outputBinding: {glob: d}}, f: {type: File, outputBinding: {glob: d/f}}}
    """)
    job = """
        cwl:tool: tool.cwl
        cwl:requirements: [{class: EnvVarRequirement, envDef: {A: "no"}}]
        day: 2024-01-02
        tree:
          class: Directory
          listing: [{class: File, basename: z, contents: first}, {class: File, contents: second}]
    """
    outputs = run_runner(write_file("job.yml", job))
    for file in (outputs["f"], outputs["d"]["listing"][0]):
        assert Path(file["path"]).read_text() == "first 2024-01-02 no\n"


def test_runner_distinguishes_failure_from_unsupported_feature(write_tool, run_runner):
    assert run_runner(write_tool(COPY_TOOL)) == (1, "error: missing input: in_file\n")
    assert "no input 'infile'. Did you mean 'in-file'?" in run_runner("tool.cwl", write_file("j.yml", "infile: a"))[1]
    assert run_runner(write_file("flow.cwl", "cwlVersion: v1.2\nclass: Workflow"))[0] == 33


def test_run_map_and_plan_take_description(write_tool):
    write_tool(COPY_TOOL)
    write_file("a.txt", "abc")
    options = "--backend", "host", "--cache"
    outputs = json.loads(run_dunnage("run", *options, "tool.cwl", "--in-file", "a.txt"))
    assert Path(outputs["out_file"]).read_text() == "abc"
    row = json.loads(run_dunnage("map", *options, "tool.cwl", write_file("sheet.csv", "in-file\na.txt\n")))
    assert Path(row["outputs"]["out_file"]).read_text() == "abc"
    script = """if True:
        from dunnage_cwl import load_tool
        copy = load_tool("tool.cwl", backend="host", cache="auto")
        copy.submit(copy.submit(copy.submit("a.txt"))).result()
    """
    lines = run_dunnage("plan", "--json", write_file("pipeline.py", script)).splitlines()
    assert [json.loads(line)["status"] for line in lines] == ["cached", "run", "pending"]
