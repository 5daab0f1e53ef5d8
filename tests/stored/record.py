"""Record the DUNNAGE_HOME that a release writes, as a snapshot in `homes/`.

Usage, from the root of the repository:

    python -m tests.stored.record PYTHON RELEASE

PYTHON is the interpreter of an environment in which the release is installed with its default plugins and the extras
`dataframe` and `pickle`. RELEASE is the release's commit. The snapshot is `homes/RELEASE-pythonX.Y.json`, and the tests
find it by themselves. Record each new release on each version of Python that it supports. Never record a release's
snapshot with other code, or edit one to make a test pass: it stands for the data on users' disks.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.stored.snapshots import SNAPSHOT_DIRECTORY, write_snapshot

REPOSITORY_ROOT = Path(__file__).parents[2]
RECORDED_DIRECTORIES = ("home/cache", "home/history", "home/leftovers", "home/published", "project/results")


def make_calls():
    """Make all calls and print the snapshot's metadata. This runs in the release's interpreter."""
    from tests.stored import tasks

    os.environ.update(tasks.RECORDING_ENVIRONMENT, DUNNAGE_HISTORY="off")
    tasks.write_input_files(".")
    failures = []
    with ExitStack() as stack:
        tasks.patch_host_identity(stack)
        for name, case in (tasks.CASES | tasks.CASES_BY_HOST_IDENTITY).items():
            try:
                for expected_cached in (False, True):
                    result = tasks.run_case(name, case)
                    outputs = tasks.read_outputs(result, case)
                    if (result.cached, outputs) != (expected_cached, case.expected):
                        raise AssertionError(f"cached={result.cached}, outputs={outputs!r:.200}")
            except Exception as error:
                failures.append(f"case {name}: {error!r}")
        if failures:
            sys.exit("\n".join(failures))
        if tasks.HAS_FORMAT_2_API:
            tasks.publish_outputs("recording")
            os.environ["DUNNAGE_HISTORY"] = "on"
            tasks.run_history_calls()
    metadata = {
        "python": "{}.{}".format(*sys.version_info),
        "has_format_2_api": tasks.HAS_FORMAT_2_API,
        "cases": list(tasks.CASES),
    }
    print(json.dumps(metadata))


def record_home(python, release):
    """Run `make_calls` with the interpreter `python`, and return the path of the snapshot."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory).resolve()
        (root / "project").mkdir()
        environment = {
            "PATH": os.defpath,
            "PYTHONPATH": str(REPOSITORY_ROOT),
            "DUNNAGE_HOME": str(root / "home"),
            "DO_NOT_TRACK": "1",
        }
        command = [os.path.abspath(python), "-c", "from tests.stored.record import make_calls; make_calls()"]
        metadata = json.loads(subprocess.check_output(command, cwd=root / "project", env=environment, umask=0o022))
        path = SNAPSHOT_DIRECTORY / f"{release}-python{metadata['python']}.json"
        directories = [directory for directory in RECORDED_DIRECTORIES if (root / directory).is_dir()]
        write_snapshot(path, root, directories, {"release": release} | metadata)
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python")
    parser.add_argument("release")
    print(record_home(**vars(parser.parse_args())))
