"""One CWL tool and a map of it, each timed as a complete process and compared with cwltool on the same description."""

import json
import resource
import shutil
import time
from functools import partial
from pathlib import Path

from tests.benchmarks.tables import Speedup
from tests.benchmarks.timing import make_trial, measure_medians, run_command
from tests.engines import IMAGE

ITEM_COUNT = 100
TOOL = {
    "cwlVersion": "v1.2",
    "class": "CommandLineTool",
    "requirements": {"DockerRequirement": {"dockerPull": IMAGE}, "InlineJavascriptRequirement": {}},
    "baseCommand": "sort",
    "inputs": {"table": {"type": "File", "inputBinding": {}}},
    "stdout": "$(inputs.table.nameroot + '.sorted')",
    "outputs": {"lines": "stdout"},
}
SCATTER = {
    "cwlVersion": "v1.2",
    "class": "Workflow",
    "requirements": {"ScatterFeatureRequirement": {}},
    "inputs": {"tables": "File[]"},
    "outputs": {"lines": {"type": "File[]", "outputSource": "sort/lines"}},
    "steps": {"sort": {"run": "sort.cwl", "scatter": "table", "in": {"table": "tables"}, "out": ["lines"]}},
}


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def write_inputs(directory):
    names = [f"table{index}.txt" for index in range(ITEM_COUNT)]
    for index, name in enumerate(names):
        (directory / name).write_text(f"b\na{index}\n")
    files = [{"class": "File", "path": name} for name in names]
    documents = {
        "sort.cwl": TOOL,
        "scatter.cwl": SCATTER,
        "one.json": {"table": files[0]},
        "all.json": {"tables": files},
    }
    for name, document in documents.items():
        (directory / name).write_text(json.dumps(document))
    (directory / "sheet.csv").write_text("\n".join(["table", *names]))


def verify_outputs(paths, count):
    assert [Path(path).read_text() for path in paths] == [f"a{index}\nb\n" for index in range(count)]


def run_job(runner, *arguments, directory, output_count):
    command = [runner, "--outdir", "out", *arguments]
    outputs = json.loads(run_command(command, directory, DUNNAGE_HOME=str(directory / "home")))["lines"]
    verify_outputs([file["path"] for file in (outputs if isinstance(outputs, list) else [outputs])], output_count)
    shutil.rmtree(directory / "out")


def measure_cwl(engines, directory):
    write_inputs(directory)
    run_tool = partial(run_job, directory=directory, output_count=1)

    def run_new_description():
        shutil.rmtree(directory / "home/cwl", ignore_errors=True)
        run_tool("dunnage-cwl-runner", "sort.cwl", "one.json")

    # The CPU time omits that of the engine's daemon, and depends less on the machine's other load.
    for suffix, clock in (("", time.perf_counter), (", CPU time of the client", get_child_cpu_seconds)):
        first, repeated, baseline = measure_medians(
            5,
            make_trial(run_new_description, clock=clock),
            make_trial(run_tool, "dunnage-cwl-runner", "sort.cwl", "one.json", clock=clock),
            make_trial(run_tool, "cwltool", "sort.cwl", "one.json", clock=clock),
        )
        yield Speedup(f"One CWL tool{suffix}", repeated, "cwltool", baseline)
        yield Speedup(f"One CWL tool, first load of its description{suffix}", first, "cwltool", baseline)


def measure_cwl_map(engines, directory):
    write_inputs(directory)

    def run_map(*options):
        command = ["dunnage", "map", *options, "sort.cwl", "sheet.csv"]
        lines = run_command(command, directory, DUNNAGE_HOME=str(directory / "home")).splitlines()
        verify_outputs([json.loads(line)["outputs"]["lines"] for line in lines], ITEM_COUNT)

    run_scatter = partial(run_job, "cwltool", "--parallel", directory=directory, output_count=ITEM_COUNT)
    trials = make_trial(run_map), make_trial(run_map, "--reuse"), make_trial(run_scatter, "scatter.cwl", "all.json")
    cold, reused, baseline = measure_medians(1, *trials, warm_up=False)
    for suffix, seconds in (("", cold), (" with `--reuse`", reused)):
        yield Speedup(
            f"A map of {ITEM_COUNT} CWL calls{suffix}", seconds, "A scatter of `cwltool --parallel`", baseline
        )
