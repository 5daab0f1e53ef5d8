"""`dunnage-cwl-runner`, which has the standard `cwl-runner` command line."""

import argparse
import json
import os
import signal
import sys
import tempfile
from typing import Any

from dunnage import __version__
from dunnage.errors import DefinitionError, DunnageError, InputError, suggest_name
from dunnage_cwl.description.model import Description, UnsupportedFeatureError
from dunnage_cwl.description.urls import to_location, to_url
lazy from dunnage_cwl.delivery import deliver_outputs
lazy from dunnage_cwl.description.documents import DocumentReader, join_url, to_plain_data
lazy from dunnage_cwl.description.loading import load_description
lazy from dunnage_cwl.description.parameters import iterate_objects
lazy from dunnage_cwl.requirements import NO_IMAGE, select_image
lazy from dunnage_cwl.task import create_task
lazy from dunnage_cwl.values import to_python_value

EXIT_UNSUPPORTED = 33


def main(argv: list[str] | None = None) -> int:
    """Run one tool, print its output object, and return the exit status."""
    arguments = _build_parser().parse_args(argv)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if arguments.quiet:
        os.environ["DUNNAGE_PROGRESS"] = "off"
    try:
        outputs = _run_tool(arguments)
    except (DunnageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return EXIT_UNSUPPORTED if isinstance(error, UnsupportedFeatureError) else 1
    except KeyboardInterrupt:
        return 130
    print(json.dumps(outputs, indent=4))
    return 0


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dunnage-cwl-runner", description="Run a CWL CommandLineTool, and print its output object as JSON."
    )
    parser.add_argument("tool", help="the description, or a job that names it in the field cwl:tool")
    parser.add_argument("job", nargs="?", help="the input object, as YAML or JSON")
    parser.add_argument("--outdir", default=".", help="where the output files go (default: the current directory)")
    parser.add_argument("--quiet", action="store_true", help="print only errors and the output object")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.add_argument("--cache", action="store_true", help="reuse the result of an equal call")
    containers = parser.add_mutually_exclusive_group()
    containers.add_argument(
        "--default-container",
        metavar="IMAGE",
        help="the image for a tool that names none (default: run on this machine)",
    )
    containers.add_argument("--no-container", action="store_true", help="run on this machine, despite a hinted image")
    return parser


def _run_tool(arguments: argparse.Namespace) -> dict[str, Any]:
    description, job = _load_documents(arguments.tool, arguments.job)
    options: Any = {"local_logs": not arguments.quiet} | ({"cache": "auto"} if arguments.cache else {})
    image = select_image(description)
    if arguments.no_container and "DockerRequirement" in description.required_classes:
        raise UnsupportedFeatureError("the tool has a DockerRequirement, so it cannot run with --no-container")
    if image == NO_IMAGE and arguments.default_container:
        image = arguments.default_container
    elif image == NO_IMAGE or arguments.no_container:
        options["backend"] = "host"
    names = [parameter["name"] for parameter in description.process["inputs"]]
    for key in job:
        if key not in names and ":" not in key and not key.startswith("$"):  # Others are metadata.
            print(f"warning: the tool has no input {key!r}. {suggest_name(key, names)}", file=sys.stderr)
    inputs = {}
    for parameter in description.process["inputs"]:
        if (value := job.get(name := parameter["name"])) is not None:
            try:
                inputs[parameter["python_name"]] = to_python_value(value, parameter["type"], description)
            except InputError as error:
                raise InputError(f"input {name}: {error}") from None
    os.makedirs(output_directory := os.path.abspath(arguments.outdir), exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".dunnage-", dir=output_directory) as staging_directory:
        task = create_task(description, None, image, options | {"output_dir": staging_directory})
        values = task.run(inputs).outputs
        outputs = {item["name"]: values[item["python_name"]] for item in description.process["outputs"]}
        return deliver_outputs(outputs, output_directory)


def _load_documents(tool: str, job_path: str | None) -> tuple[Description, dict[str, Any]]:
    is_job_only = job_path is None and os.path.isfile(tool) and not tool.endswith(".cwl")
    if job_path is None and not is_job_only:
        return load_description(tool), {}
    job = DocumentReader().read_tree(url := to_url(job_path or tool)) or {}
    if not isinstance(job, dict):
        raise DefinitionError(f"{job_path or tool}:1: expected an object with a field for each input")
    if is_job_only and "cwl:tool" not in job:
        return load_description(tool), {}
    if is_job_only:
        location, separator, fragment = join_url(url, str(job["cwl:tool"])).partition("#")
        tool = to_location(location) + separator + fragment
    requirements = list(iterate_objects(job, "cwl:requirements", "class")) if "cwl:requirements" in job else []
    return load_description(tool, requirements), to_plain_data(job)
