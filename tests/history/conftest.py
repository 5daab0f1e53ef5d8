import subprocess
import sys

from tests.cli.conftest import run_cli, working_directory  # noqa: F401
from tests.engines import IMAGE
from tests.support import make_shell_task, wait_until

TASK_SOURCE = """
from dunnage import ContainerTask
task = ContainerTask("sh", "i", ["sh", "-c", "{{.inputs.script}}"], {"script": str}, local_logs=False)
"""


def make_task(script, inputs=None, **options):
    """Return a `make_shell_task` that prints no logs. Its default backend is `host`, through `DUNNAGE_BACKEND`."""
    return make_shell_task(script, inputs, image=IMAGE, local_logs=False, **options)


def wait_for_recorded_calls(finished_count):
    """Wait until the history has `finished_count` finished calls, and return all its calls."""

    def is_count_reached():
        calls[:] = run_cli("runs", "--json").json_lines
        return sum(call["finished_at"] is not None for call in calls) == finished_count

    calls = []
    wait_until(is_count_reached)
    return calls


def run_python(code, **options):
    """Run `code` in a subprocess, after `TASK_SOURCE`."""
    return subprocess.run([sys.executable, "-c", TASK_SOURCE + code], capture_output=True, text=True, **options)
