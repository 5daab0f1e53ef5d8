"""Test support for Apptainer and for a private Slurm cluster."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tests.engines import make_busybox_layer, make_image_archive

CLUSTER_SCRIPT = Path(__file__).with_name("slurm-node.sh")
# .ci/install-tools installs Apptainer where every user can execute it.
PATH = f"{os.environ['PATH']}:/opt/dunnage-apptainer/bin:/usr/sbin:/sbin"
WAIT_FOR_LATCH = "echo started; echo >> /latch/starts; until [ -e /latch/released ]; do sleep 0.05; done; "


class ProcessInfo(NamedTuple):
    name: str
    parent_pid: int


def get_skip_reason(*, for_slurm=False):
    """Return the reason why these tests cannot run on this host, or None."""
    programs = ["apptainer", "busybox", *(["slurmctld", "slurmd", "slurmdbd", "munged", "mariadbd"] * for_slurm)]
    if missing_programs := [name for name in programs if not shutil.which(name, path=PATH)]:
        return f"these tests need {', '.join(missing_programs)}; .ci/install-tools installs them"
    return "a private Slurm cluster needs root" if for_slurm and os.geteuid() else None


def write_image_archive(path, layer=None, **config):
    """Write an image in the format of `docker save`, and return its reference. `config` is its OCI configuration."""
    path.write_bytes(make_image_archive("localhost/archived:test", layer or make_busybox_layer(), **config))
    return f"docker-archive:{path}"


def find_command_lines(substring):
    """Return the command lines of this host's processes that contain `substring`."""
    result = subprocess.run(["ps", "-eww", "-o", "args="], capture_output=True, errors="replace", check=True)
    return [line for line in result.stdout.splitlines() if substring in line]


def list_processes():
    """Return a ProcessInfo for each process that is not a zombie, keyed by pid."""
    processes = {}
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            name, _, fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").partition("(")[2].rpartition(") ")
            if not fields.startswith("Z"):
                processes[int(pid)] = ProcessInfo(name, int(fields.split()[1]))
    return processes


def find_orphaned_fuse_helpers():
    """Return the pids of FUSE helpers whose Apptainer has exited. Apptainer starts none for root."""
    processes = list_processes()
    starter_pids = {pid for pid, process in processes.items() if process.name.startswith("starter")}
    return {
        pid
        for pid, process in processes.items()
        if process.name.startswith(("squashfuse", "fuse-overlayfs")) and process.parent_pid not in starter_pids
    }


class Cluster:
    """The cluster that slurm-node.sh runs in `directory`."""

    def __init__(self, directory):
        self.directory = Path(directory)

    @classmethod
    @contextmanager
    def start_temporary(cls):
        cluster = cls(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))  # Unix socket paths have a length limit.
        try:
            cluster.run_script("up")
            yield cluster
        finally:
            cluster.run_script("down")

    def run_script(self, subcommand, *arguments):
        subprocess.run([CLUSTER_SCRIPT, subcommand, self.directory, *arguments], check=True)

    def run_client(self, program, *arguments):
        return subprocess.check_output([self.directory / "bin" / program, *arguments], text=True).strip()

    def list_job_ids(self, *states):
        """Return the ids of the jobs in `states`, by default of all jobs that have not ended."""
        return self.run_client("squeue", "-rho", "%i", *([f"--states={','.join(states)}"] if states else [])).split()

    def count_invocations(self, program):
        return (self.directory / "commands").read_text().split().count(program)

    @contextmanager
    def stop_temporarily(self, daemon):
        self.run_script("stop", daemon)
        try:
            yield
        finally:
            self.run_script("start", daemon)
