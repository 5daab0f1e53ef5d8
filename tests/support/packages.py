"""Build the member packages, and install them into virtual environments outside the checkout."""

import contextlib
import os
import re
import subprocess
import sys
import tarfile
import tomllib
import venv
from pathlib import Path

from flit_core import buildapi

ROOT = Path(__file__).parents[2]
MEMBER_DIRECTORIES = {"core": ROOT / "core"} | {
    path.parent.name: path.parent for path in sorted(ROOT.glob("plugins/*/pyproject.toml"))
}
SUBPACKAGES = ["backends", "command", "graphs", "plan", "testing", "types"]


def run_command(*command, **options):
    """Assert that `command` succeeds, and return its standard output."""
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def run_uv(*arguments, **options):
    environment = os.environ | {"UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"}
    return run_command(sys.executable, "-m", "uv", *arguments, env=environment, **options)


def read_dependencies(member):
    return tomllib.loads((MEMBER_DIRECTORIES[member] / "pyproject.toml").read_text())["project"]["dependencies"]


def list_libraries(members):
    """Return the direct and transitive requirements of `members` that are on an index."""
    libraries = set()
    for requirement in {requirement for member in members for requirement in read_dependencies(member)}:
        match = re.match(r"dunnage-(\w+)", requirement)
        libraries.update(list_libraries([match[1]]) if match else [requirement])
    return sorted(libraries)


def build_member_wheels(output_directory):
    """Build each member's sdist, and its wheel from that sdist, as `make wheels` does but without a subprocess."""
    for source_directory in MEMBER_DIRECTORIES.values():
        with contextlib.chdir(source_directory):
            sdist_name = buildapi.build_sdist(output_directory)
        with tarfile.open(output_directory / sdist_name) as sdist:
            sdist.extractall(output_directory / "sources")
        with contextlib.chdir(output_directory / "sources" / sdist_name.removesuffix(".tar.gz")):
            buildapi.build_wheel(output_directory)


class VirtualEnvironment:
    """Only `libraries` come from an index, so an install fails if it would look for a member there."""

    def __init__(self, directory, libraries=()):
        self.directory = directory
        self.python = directory / "bin/python"
        venv.create(directory, symlinks=True)
        if libraries:
            self.run_uv_pip("install", *libraries)

    def run_pip(self, *arguments):
        return run_command(sys.executable, "-m", "pip", "--python", self.python, *arguments)

    def run_uv_pip(self, *arguments):
        return run_uv("pip", *arguments, "--python", self.python)

    def run_python(self, code):
        return run_command(self.python, "-c", code, cwd=self.directory)

    def install_with_pip(self, *arguments):
        self.run_pip("install", "--no-index", "--no-build-isolation", "--no-cache-dir", "--no-compile", *arguments)

    def install_members(self, wheel_directory, *members):
        names = [f"dunnage-{member}" for member in members]
        self.run_uv_pip("install", "--no-index", "--no-cache", "--find-links", wheel_directory, *names)
