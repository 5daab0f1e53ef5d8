"""Submit the graph in graph.json. Each call that runs appends its name to executed.log."""

import json
import os
from functools import partial
from pathlib import Path
from typing import Annotated

import dunnage
from dunnage import ContainerTask, File, Temporary

futures = []
for node in json.loads(Path("graph.json").read_text()):
    # A constant output makes the dependent calls hit although this one runs.
    source = "" if node["is_constant"] else "{{.paths.files}}"
    script = f"""
        echo {node["name"]} >> {os.getcwd()}/executed.log  # version {node["version"]}
        {{ echo {node["name"]}; cat /dev/null {source} | cksum; }} > {{{{.outputs.o0}}}}
    """
    task = ContainerTask(
        node["name"],
        image="unused",
        cache="auto" if node["is_cached"] else "disable",
        local_logs=False,
        inputs={"files": list[File], "parameter": int},
        outputs={"o0": Annotated[File, Temporary] if node["kind"] == "temporary" else File},
        publish={"o0": f"results/{node['name']}.txt"} if node["kind"] == "published" else {},
        command=["sh", "-ec", script],
    )
    submit = partial(task.submit, parameter=node["parameter"])
    files = [File(f"inputs/{node['name']}"), *(futures[index] for index in node["parents"])]
    if node["link"] == "then":
        futures.append(dunnage.gather(files).then(submit))
    else:
        futures.append(submit(dunnage.gather(files, skip_failed=True) if node["link"] == "gather" else files))
