"""Helpers that run rendered commands in the locally installed shells. In a script, `§` means `{{.inputs.v}}`."""

import os
import shutil
import subprocess

import pytest

from dunnage.command import CommandTemplate

SHELLS = ["dash", "bash", "busybox sh"]


def make_template(argv, **options):
    """Return a template with the single input `v`."""
    return CommandTemplate([token.replace("§", "{{.inputs.v}}") for token in argv], ["v"], **options)


def make_script_template(shell, script):
    return make_template([*shell.split(), "-c", script])


def run_command(command, directory):
    """Return the standard output of `command`. Fail if a payload was executed, which creates a file named `ran`."""
    if shutil.which(command.argv[0]) is None:
        pytest.skip(f"{command.argv[0]} is not installed")
    env = {"PATH": os.environ["PATH"], "HOME": str(directory), "LC_ALL": "C.UTF-8", **command.env}
    process = subprocess.run(
        command.argv, env=env, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, timeout=30
    )
    assert not (directory / "ran").exists(), command
    return process.stdout.decode(errors="replace")
