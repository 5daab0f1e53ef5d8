"""Helpers that the tests of image recipes share."""

import os
import subprocess
import sys

from tests.support import write_file


def write_files(content_by_path):
    for path, content in content_by_path.items():
        write_file(path, content)


def run_cli(*arguments, expected_exit_code=0, **extra_env):
    """Run the `dunnage` command, assert its exit code, and return the CompletedProcess."""
    command = [sys.executable, "-m", "dunnage_cli", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | extra_env)
    assert result.returncode == expected_exit_code, result.stderr
    return result
