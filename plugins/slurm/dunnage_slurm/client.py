"""Run Slurm's command-line tools, which need no service other than the controller and have selectable columns."""

import os
import re
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import batched

from dunnage.errors import BackendUnavailable
from dunnage_slurm.jobs import JobStatus

# An allowlist: Slurm may store a job's environment in its database, and other variables alter the tools' behaviour.
INHERITED_VARIABLES = (
    *("SLURM_CONF", "SLURM_CONF_SERVER", "USER", "LOGNAME", "KRB5CCNAME"),
    *(f"SBATCH_{name}" for name in ("ACCOUNT", "CONSTRAINT", "PARTITION", "QOS", "RESERVATION", "TIMELIMIT", "WCKEY")),
)
# A requeued job would reuse the workspace of its first run. Each of Dunnage's retries has a new workspace.
_FIXED_SBATCH_FLAGS = ("--parsable", "--no-requeue", "--export=ALL", "--chdir=/", "--output=/dev/null")
_POLL_SECONDS = 0.1
_MAX_JOB_IDS_PER_COMMAND = 1000


class CommandFailed(BackendUnavailable):
    """A Slurm command failed. The message is its stderr."""


class SlurmClient:
    """Runs the Slurm commands. The constructor raises BackendUnavailable if they are not on PATH.

    Attributes:
        has_reached_controller: Whether any `sbatch` or `squeue` has succeeded.
    """

    def __init__(self, environment: Mapping[str, str]) -> None:
        for program in ("sbatch", "squeue", "scancel"):
            if not shutil.which(program):
                raise BackendUnavailable(f"{program} is not on PATH. The slurm backend runs on a cluster's login node.")
        self.has_reached_controller = False
        inherited_variables = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
        self._environment = {**environment, **inherited_variables}

    @cached_property
    def cluster_name(self) -> str:
        """The cluster's name, or "" if it cannot be read."""
        with suppress(CommandFailed):
            if match := re.search(r"(?m)^ClusterName *= *(\S+)", self._run_command(["scontrol", "show", "config"])):
                return match[1]
        return ""

    def submit_job(self, name: str, flags: Sequence[str], script: str, is_stopped: Callable[[], bool]) -> str:
        """Submit a job and return its id, or "" if sbatch printed none. The job may exist even if this raises."""
        stdout = self._run_command(["sbatch", *flags, *_FIXED_SBATCH_FLAGS, f"--job-name={name}"], script, is_stopped)
        self.has_reached_controller = True
        # A site's plugin may print lines before the id, and the cluster's name may follow it.
        job_id = stdout.strip().rpartition("\n")[2].partition(";")[0]
        return job_id if job_id.isdecimal() else ""

    def query_queue(self) -> list[JobStatus]:
        """Return the statuses of this user's jobs, including those that ended in the last few minutes."""
        stdout = self._run_command(
            ["squeue", "--me", "--all", "--array", "--states=all", "--noheader", "--format=%i|%T|%r|%P|%N|%j"]
        )
        self.has_reached_controller = True
        rows = [line.split("|", 5) for line in stdout.splitlines()]
        return [JobStatus(*row) for row in rows if len(row) == 6]

    def query_accounting(self, job_ids: Sequence[str]) -> list[JobStatus]:
        """Return the statuses that `sacct` has for `job_ids`. Ignore its failure, since accounting is optional."""
        statuses = []
        command = ["sacct", "--allocations", "--noheader", "--parsable2", "--format=JobID,State"]
        with suppress(CommandFailed):
            for batch in batched(job_ids, _MAX_JOB_IDS_PER_COMMAND, strict=False):
                for line in self._run_command([*command, f"--jobs={','.join(batch)}"]).splitlines():
                    job_id, _, state = line.partition("|")
                    state, _, uid = state.partition(" by ")  # as in "CANCELLED by 1000"
                    statuses.append(JobStatus(job_id, state, cancelling_uid=uid))
        return statuses

    def cancel_jobs(self, job_ids: Sequence[str]) -> None:
        """Cancel jobs. A job that has already ended is not an error."""
        for batch in batched(job_ids, _MAX_JOB_IDS_PER_COMMAND, strict=False):
            indexes_by_id: defaultdict[str, list[str]] = defaultdict(list)
            for job_id, _, index in (job_id.partition("_") for job_id in batch):
                indexes_by_id[job_id] += [index] if index else []
            # Each argument is one request to the controller, so the elements of an array share one.
            arguments = [f"{key}_[{','.join(indexes)}]" if indexes else key for key, indexes in indexes_by_id.items()]
            self._run_command(["scancel", "--quiet", *arguments])

    def describe_cluster(self) -> str:
        """Return Slurm's version and the partitions. Raise CommandFailed if the controller is unreachable."""
        partitions = self._run_command(["sinfo", "--noheader", "--format=%P"]).split()
        return f"{self._run_command(['sbatch', '--version']).strip()}, with the partitions {', '.join(partitions)}"

    def _run_command(
        self, command: Sequence[str], stdin_text: str = "", is_stopped: Callable[[], bool] = lambda: False
    ) -> str:
        try:
            with tempfile.TemporaryFile() as stdin:
                stdin.write(os.fsencode(stdin_text))
                stdin.seek(0)
                process = subprocess.Popen(
                    command,
                    env=self._environment,
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    errors="replace",
                    start_new_session=True,  # Ctrl-C must not kill the scancel that it triggers.
                )
        except OSError as error:
            raise CommandFailed(f"cannot execute {command[0]}: {error}") from error
        with process:
            while True:
                try:
                    stdout, stderr = process.communicate(timeout=_POLL_SECONDS)
                    break
                except subprocess.TimeoutExpired:
                    if is_stopped():
                        process.kill()
        if process.returncode:
            raise CommandFailed(
                "; ".join(stderr.splitlines()) or f"{command[0]} exited with status {process.returncode}"
            )
        return stdout
