"""Probe Jobs, which read an image's metadata or a task's data from the cluster without running the image's program.

Kubernetes does not report an image's ENTRYPOINT or CMD. The first probe has an environment that exceeds the kernel's
limit, so `execve` fails and the runtime's error message names the program. If that program comes from the image, the
second probe mounts a stub over it, which records its arguments.
"""

import math
import os
import posixpath
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain

from dunnage import Options, PodTemplate, to_seconds
from dunnage.backends import check_image_step
from dunnage.errors import DefinitionError, ImageError, TaskTimeout
from dunnage_kubernetes import scripts
from dunnage_kubernetes.api import POLL_INTERVAL_SECONDS, CancelCheck
from dunnage_kubernetes.cluster import Cluster
from dunnage_kubernetes.helper import HelperContainer
from dunnage_kubernetes.job import Job
from dunnage_kubernetes.manifest import CONTROL_VOLUME, JobBuilder

MARKER_ARGUMENT = "dunnage-probe"
"""An argument that replaces CMD. If the runtime tries to execute it, the image has no ENTRYPOINT."""

_EXIT_TIMEOUT_SECONDS = 120
_EMPTY_DIRECTORY = "/.dunnage-probe/a/b/c"  # nested, so that a program such as ../run resolves inside it
# With this PATH, the lookup of a relative program name fails, and the error message contains that name.
_BASE_ENVIRONMENT = {"PATH": _EMPTY_DIRECTORY}
_OVERSIZED_ENVIRONMENT = {"A": "x" * 128, "B": "$(A)" * 128, "C": "$(B)" * 129}  # over 2 MiB after expansion
_PROGRAM_PATTERN = re.compile(
    r'exec: "(.+?)": |executable file `(.+?)` not found|exec (/.*): argument list|process `(/.*)`: Argument list'
)


@dataclass(frozen=True)
class ImageProber:
    """Runs the probes of one image. Their pods have the node constraints and the user of the task's pod."""

    cluster: Cluster
    reference: str
    options: Options
    template: PodTemplate
    check_cancelled: CancelCheck

    def probe_image_id(self) -> str:
        """Return the image id that a node reports. This works with any container runtime."""
        with self._run_job(self._make_noop_builder(replace(self.options, secrets=()))) as job:
            return self._get_image_id(job)

    def read_cluster_data(self) -> tuple[list[bytes], str]:
        """Return the values of the task's secrets, and a digest of its template's data or "" if there is none."""
        builder = self._make_noop_builder(self.options)
        has_data = not self.options.cache.version_override and builder.mount_template_data()
        if not (builder.has_secrets or has_data):
            return [], ""
        with self._run_job(builder) as job:
            helper = HelperContainer(job)
            digest = helper.run_script("list the template's volumes", scripts.HASH_TEMPLATE_DATA) if has_data else b""
            return helper.read_secrets() if builder.has_secrets else [], digest.decode()

    def probe_start_error(self, arguments: list[str]) -> tuple[str, str]:
        """Return the image id, and the runtime's error message that names the program."""
        try:
            with self._run_job(self._make_builder(self.options, arguments, _OVERSIZED_ENVIRONMENT)) as job:
                return self._get_image_id(job), job.wait_for_termination().get("message", "")
        except DefinitionError as error:
            if "(CreateContainerError)" not in str(error):
                raise
            raise self._make_probe_error(str(error)) from None  # CRI-O leaves the container waiting, with no image id.

    def probe_argv(self, start_error: str, arguments: list[str], digest: str) -> tuple[str, ...]:
        """Return the argv that the image with `digest` executes. `start_error` comes from `probe_start_error`."""
        if not (match := _PROGRAM_PATTERN.search(start_error)):
            raise self._make_probe_error(start_error)
        if (program := match[match.lastindex or 0]) == MARKER_ARGUMENT:
            return (MARKER_ARGUMENT,)
        options = replace(self.options, secrets=())
        builder = self._make_builder(options, arguments, {"LD_LIBRARY_PATH": scripts.BIN_DIR})
        builder.add_helper(self.cluster.settings.helper_image)
        program_path = posixpath.normpath(posixpath.join(_EMPTY_DIRECTORY, program))
        stub_mount = {"name": CONTROL_VOLUME, "subPath": scripts.ARGV_STUB, "mountPath": program_path}
        builder.primary["volumeMounts"].append(stub_mount)
        with self._run_job(builder) as job:
            exit_code = job.wait_for_termination()["exitCode"]
            if exit_code or not ("@" in self.reference or self._get_image_id(job).endswith(digest)):
                job.check_alive()
                raise self._make_probe_error(job.pod.describe_termination(job.primary_name))
            recorded_argv = HelperContainer(job).run_script("read the image's command line", scripts.READ_ARGV)
        return (program, *os.fsdecode(recorded_argv).split("\0")[1:-1])

    def _make_noop_builder(self, options: Options) -> JobBuilder:
        """Return a builder whose primary container runs the injected shell and exits immediately."""
        builder = self._make_builder(options, [":"], {})
        builder.primary["command"] = [*scripts.INJECTED_SHELL, "-c"]
        builder.add_helper(self.cluster.settings.helper_image)
        return builder

    def _make_builder(self, options: Options, arguments: list[str], environment: dict[str, str]) -> JobBuilder:
        options = replace(options, sandbox=None)
        if self.cluster.is_gke:  # Autopilot rejects a pod that selects a GPU node but requests no GPU.
            options = replace(options, resources=replace(options.resources, gpu=None))
        return JobBuilder("probe", self.reference, options, self.template, is_gke=self.cluster.is_gke).configure_probe(
            args=arguments,
            env=[{"name": name, "value": value} for name, value in (_BASE_ENVIRONMENT | environment).items()],
            workingDir=_EMPTY_DIRECTORY,
            terminationMessagePolicy="FallbackToLogsOnError",
        )

    def _get_image_id(self, job: Job) -> str:
        if not (image_id := job.pod.get_container_status(job.primary_name).get("imageID")):
            job.check_alive()
            detail = job.pod.describe_termination(job.primary_name)
            raise ImageError(f"the cluster reported no digest for {self.reference}: {detail}")
        return str(image_id)

    @contextmanager
    def _run_job(self, builder: JobBuilder) -> Iterator[Job]:
        """Yield a Job whose primary container has terminated.

        The core's timers start after image resolution, so this enforces `max_queued_time` and `deadline` itself.
        """
        check_image_step(f"{self.reference} must be inspected in a pod")
        description, start_time = f"a task of the image {self.reference}", time.monotonic()
        timeouts = {name: to_seconds(getattr(self.options.timeout, name)) for name in ("max_queued_time", "deadline")}
        pending_messages, exit_deadline = ["its pod has not started"], math.inf

        def check_timeouts() -> None:
            self.check_cancelled()
            if time.monotonic() > exit_deadline and not job.pod.get_termination(job.primary_name):
                raise self._make_probe_error(f"its probe did not exit within {_EXIT_TIMEOUT_SECONDS} s")
            for name, timeout in timeouts.items():
                if 0 < timeout < time.monotonic() - start_time:
                    raise TaskTimeout(f"{description} exceeded its {name} of {timeout:g} s: {pending_messages[-1]}")

        job = Job(self.cluster, builder, description, check_timeouts)
        try:
            for event in chain(
                job.create(pending_messages.append),
                job.wait_until_ready(
                    lambda pod: pod.get_termination(job.primary_name) or pod.is_running(job.primary_name),
                    pending_messages.append,
                ),
            ):
                while not event.wait(POLL_INTERVAL_SECONDS):
                    check_timeouts()
            exit_deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
            job.wait_for_termination()
            yield job
        finally:
            job.delete()

    def _make_probe_error(self, cause: str) -> ImageError:
        return ImageError(
            f"cannot read the ENTRYPOINT and CMD of {self.reference} from its registry or from the cluster "
            f"({cause.strip()}). Log in to the registry with `docker login`, or give the task a command and set its "
            "option entrypoint to the image's ENTRYPOINT, or to [] for none."
        )
