"""Run the benchmarks, and print the tables of docs/performance.md."""

import argparse
import compileall
import logging
import os
import pkgutil
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dunnage import runtime
from tests.benchmarks.tables import print_tables
from tests.engines import Engines, get_skip_reason

# Each part is a function that takes the engines and an empty directory, and yields rows. It is imported on demand.
DEFAULT_PARTS = {
    "values": "values:measure_values",  # Runs first, because the other parts fragment the heap, which slows it.
    "calls": "calls:measure_docker",
    "pipelines": "pipelines:measure_pipelines",
    "files": "files:measure_files",
    "features": "features:measure_features",
}
SLOW_PARTS = {
    "cwl": "cwl:measure_cwl",
    "cwl-map": "cwl:measure_cwl_map",
    "podman": "calls:measure_podman",
    "waiting": "calls:measure_waiting",
    "python-tasks": "python_tasks:measure_python_tasks",
    "transfers": "transfers:measure_transfers",
    "shared-cache": "shared_cache:measure_shared_cache",
    "scale": "scale:measure_scale",
    "submits": "scale:measure_waiting_submits",
    "feature-growth": "features:measure_growth",
    "value-growth": "values:measure_growth",
}
PARTS = DEFAULT_PARTS | SLOW_PARTS
PARTS_WITHOUT_ENGINES = {"values", "value-growth", "transfers"}


@contextmanager
def start_private_engines():
    engines = Engines.start()
    try:
        os.environ.update(engines.environment)
        yield engines
    finally:
        runtime.shutdown()
        engines.stop()


def compile_packages():
    """Precompile Dunnage, as pip does the baselines. pip skips editable installs, and Python may not write bytecode."""
    root = Path(__file__).parents[2]
    for package in [root / "core/dunnage", *root.glob("plugins/*/dunnage*")]:
        compileall.compile_dir(package, quiet=1)


def run_part(name, engines, directory):
    start_time = time.perf_counter()
    print(f"\n## {name}")
    with tempfile.TemporaryDirectory(dir=directory) as part_directory:
        print_tables(pkgutil.resolve_name(f"tests.benchmarks.{PARTS[name]}")(engines, Path(part_directory)))
    print(f"\n{name} took {time.perf_counter() - start_time:.0f} s", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    parts_help = f"default: {', '.join(DEFAULT_PARTS)}; only when named: {', '.join(SLOW_PARTS)}"
    parser.add_argument("parts", nargs="*", default=list(DEFAULT_PARTS), metavar="PART", help=parts_help)
    parts = parser.parse_args().parts
    if unknown_parts := set(parts) - set(PARTS):
        parser.error(f"unknown part {', '.join(unknown_parts)}; choose from {', '.join(PARTS)}")

    # Reset every Dunnage setting to its default, and disable telemetry.
    for name in [name for name in os.environ if name.startswith("DUNNAGE_")]:
        del os.environ[name]
    os.environ.update(DUNNAGE_BACKEND="docker", DO_NOT_TRACK="1", AWS_EC2_METADATA_DISABLED="true")
    logging.getLogger("dunnage.progress").addHandler(logging.NullHandler())  # Progress is tracked, but not printed.
    compile_packages()

    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        os.environ["DUNNAGE_HOME"] = os.path.join(directory, "home")
        engines = None
        for name in parts:
            if name not in PARTS_WITHOUT_ENGINES and not engines:
                if reason := get_skip_reason():
                    print(f"\n{name} is skipped, since {reason}", file=sys.stderr)
                    continue
                engines = stack.enter_context(start_private_engines())
            run_part(name, engines, directory)


if __name__ == "__main__":
    main()
