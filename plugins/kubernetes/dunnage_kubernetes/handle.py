"""Run one attempt of a call as a Job."""

import math
import os
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial

from dunnage.backends import (
    Handle,
    JobRegistry,
    Monitor,
    OneShotEvent,
    Outcome,
    OutputLimit,
    RemoteInputs,
    Request,
    Stream,
    Workspace,
)
from dunnage.errors import (
    BackendUnavailable,
    ContainerFailed,
    DefinitionError,
    DunnageError,
    JobInterrupted,
    OutputError,
    TaskTimeout,
)
from dunnage.storage import is_remote
from dunnage_kubernetes import sandbox, scripts
from dunnage_kubernetes.adoption import JobRecorder
from dunnage_kubernetes.api import TransientError
from dunnage_kubernetes.cluster import Cluster
from dunnage_kubernetes.helper import HelperContainer
from dunnage_kubernetes.images import ClusterImage, ImageResolver
from dunnage_kubernetes.job import Job
from dunnage_kubernetes.manifest import HELPER_CONTAINER, JobBuilder
from dunnage_kubernetes.mirror import FileMirror, parse_listing
from dunnage_kubernetes.pod import Pod
from dunnage_kubernetes.pod_exec import CommandFailedError
from dunnage_kubernetes.staging import InputStager
from dunnage_kubernetes.transfers import MAX_UPLOAD_BYTES, Transfer, TransferClient

_POD_TIMEOUT_MARGIN_SECONDS = 2  # so that the timer of a caller that is still present expires first
_RECOVERY_TIMEOUT_SECONDS = 10


class JobHandle(Handle):
    """Runs one request as a Job. The outputs remain in the pod until the core fetches them."""

    def __init__(self, request: Request, cluster: Cluster, image_resolver: ImageResolver, jobs: JobRegistry) -> None:
        if request.options.sandbox:  # This process enforces `max_output`, so the Job must not outlive it.
            request = replace(request, job_key="")
        assert isinstance(request.image, ClusterImage)
        self.workspace: Workspace = Workspace(request.scratch)
        self._request, self._image, self._image_resolver = request, request.image, image_resolver
        reference, template = self._image.reference, self._image.template
        builder = JobBuilder(request.task, reference, request.options, template, is_gke=cluster.is_gke)
        builder.configure_task(cluster.settings.helper_image, request.run_id, is_detached=bool(request.job_key))
        self._has_secrets = builder.has_secrets
        self._job = Job(cluster, builder, f"task {request.task!r}", self._check_cancelled)
        self._recorder = JobRecorder(jobs, request, self._job)
        self._helper = HelperContainer(self._job)
        self._transfer_client = TransferClient(self._helper, request.storage)
        self._mirror = FileMirror(self._helper, self.workspace.root)
        self._log_offsets = dict.fromkeys(Stream, 0)
        self._listed_inputs: set[str] = set()
        self._cleanup = ExitStack()
        self._is_staging = self._may_be_running = self._is_stopped = self._is_unreachable = False
        self._failure: ContainerFailed | None = None
        self._recovery_deadline = math.inf

    def start(self, monitor: Monitor) -> Iterator[OneShotEvent]:
        request, job, recorder = self._request, self._job, self._recorder
        self._monitor = monitor
        with self._classify_errors():
            is_adopted = recorder.adopt_job(monitor, self._check_cancelled)
            if not recorder.may_start:
                self._command_script = self._build_command_script()
                remote_inputs = request.remote or self._cleanup.enter_context(
                    RemoteInputs(request.storage, self._check_cancelled)
                )
                self._stager = InputStager(request, remote_inputs, self._helper, self._transfer_client)
            if not is_adopted:
                recorder.create_record(monitor)
                yield from job.create(monitor.waiting)
            monitor.assigned(job.name)
            yield from job.wait_until_ready(self._is_pod_ready, monitor.waiting)

    def run(self, monitor: Monitor) -> Outcome:
        self.workspace.create()
        monitor.assigned(self._job.name, self._job.pod.node_name or "")
        with self._classify_errors():
            if self._has_secrets:
                monitor.add_secrets(self._helper.read_secrets())
            if self._recorder.may_start:
                self._transfer_client.is_enabled = self._recorder.has_curl
            else:
                self._prepare_pod()
            outcome = self._run_command(monitor)
        self._recorder.mark_collected()
        return outcome

    def stop(self) -> None:
        self._is_stopped = True
        self._job.wakeup.set()

    def salvage(self) -> None:
        if not self._may_be_running or self._must_leave_job():
            return
        self._is_stopped, self._recovery_deadline = False, time.monotonic() + _RECOVERY_TIMEOUT_SECONDS
        with suppress(DunnageError, OSError):
            self._helper.run_script("kill the command", scripts.KILL_COMMAND)
            self._may_be_running = False
            if self._output_limit.allows_partial_outputs():
                listing = self._helper.run_script("list the outputs", scripts.LIST_ENTRIES, "outputs")
                self._mirror.add_entries(parse_listing(listing))
        self._recovery_deadline = math.inf

    def close(self) -> None:
        self._cleanup.close()
        self.workspace.remove()
        if not self._recorder.has_job:
            return
        if self._must_leave_job():
            self._job.detach()
            return
        is_confirmed = self._recorder.delete_job(confirm_termination=self._may_be_running)
        may_retry = self._request.options.retries.count or isinstance(self._failure, JobInterrupted)
        prefix = f"task {self._request.task!r} was not retried"
        if may_retry and self._failure and self._job.was_cancelled and not self._is_stopped:
            raise BackendUnavailable(f"{prefix}: its Job {self._job.name} was deleted, as by `dunnage cancel`")
        if may_retry and not is_confirmed:
            raise BackendUnavailable(
                f"{prefix}: the cluster has not confirmed that the command in the pod {self._job.pod.name} has "
                "terminated"
            )

    def fetch_input(self, name: str) -> None:
        if name not in self._listed_inputs and "\0" not in name:
            self._listed_inputs.add(name)
            fetch_listing = partial(self._helper.run_script, "list an input", scripts.LIST_ENTRIES, f"inputs/{name}")
            with self._classify_errors():
                self._mirror.add_entries(self._helper.call_with_retries(lambda: parse_listing(fetch_listing())))

    def fetch_files(self, paths: Sequence[str]) -> None:
        is_output_dir_local = not is_remote(self._request.options.output_dir or "/")
        with self._classify_errors():
            self._mirror.fetch_contents(map(self._get_relative_path, paths), prefetch=is_output_dir_local)

    def upload_files(self, uris: Sequence[tuple[str, str]]) -> bool:
        transfers = [Transfer(self._get_relative_path(path), uri) for path, uri in uris]
        entries = [self._mirror.files.get(transfer.path) for transfer in transfers]  # A converter may add local files.
        can_upload = all(entry and entry.size <= MAX_UPLOAD_BYTES for entry in entries)
        with self._classify_errors():
            return can_upload and self._transfer_client.upload_files(transfers)

    def _prepare_pod(self) -> None:
        """Verify the pod, and stage the command and the inputs."""
        request, job = self._request, self._job
        self._is_staging = True
        if sandbox.is_offline(request.options):
            sandbox.verify_state(self._helper.run_script("inspect the pod", sandbox.READ_STATE), request.options)
        image_id = job.pod.get_container_status(job.primary_name).get("imageID", "")
        self._image_resolver.verify_node_image(self._image, request, image_id, self._check_cancelled)
        self._stager.stage_inputs(self._command_script)
        self._is_staging = False
        self._recorder.allow_start(has_curl=self._transfer_client.is_enabled)

    @contextmanager
    def _classify_errors(self) -> Iterator[None]:
        """Record whether an error means that the cluster ended the Job, or that the Job's state is unknown."""
        try:
            yield
        except ContainerFailed as error:
            self._failure = error
            raise
        except BackendUnavailable as error:
            if sandbox.NETWORK_INIT_CONTAINER in str(error) and "NET_ADMIN" in str(error):
                raise DefinitionError(
                    "cannot disable the pod's network for sandbox or network='none': the cluster rejects the init "
                    f"container with the capability NET_ADMIN. {error}"
                ) from None
            if self._recorder.may_start and not (self._is_stopped or isinstance(error, CommandFailedError)):
                self._is_unreachable = True
                raise BackendUnavailable(
                    f"{error}. The Job {self._job.name} is left in the cluster, and an equal call adopts it."
                ) from None
            raise

    def _must_leave_job(self) -> bool:
        return bool(self._request.job_key) and (self._is_unreachable or self._monitor.is_detaching)

    def _check_cancelled(self) -> None:
        if self._is_stopped or time.monotonic() > self._recovery_deadline:
            raise ContainerFailed(f"task {self._request.task!r} was stopped")
        if self._is_staging:
            self._check_early_exit(self._job.pod)

    def _check_early_exit(self, pod: Pod) -> None:
        """Raise if only the primary container has terminated. `Job.check_alive` reports the other failures."""
        primary_name = self._job.primary_name
        if pod.get_termination(primary_name) and not (pod.get_termination(HELPER_CONTAINER) or pod.describe_failure()):
            detail = pod.describe_termination(primary_name)
            raise ContainerFailed(f"task {self._request.task!r} could not start: {detail}")

    def _is_pod_ready(self, pod: Pod) -> bool:
        if self._recorder.may_start:  # The pod is adopted, and its command may have exited.
            return True
        self._check_early_exit(pod)
        return pod.is_running(HELPER_CONTAINER) and pod.is_running(self._job.primary_name)

    def _build_command_script(self) -> bytes:
        """Return the script that `scripts.PRIMARY_MAIN` sources to set the command's environment and argv."""
        request, argv = self._request, self._request.argv
        if request.entrypoint is None and not request.arguments:
            argv = list(self._image_resolver.get_default_argv(self._image, request.options, self._check_cancelled))
        if not argv:
            raise DefinitionError(f"task {request.task!r} has no command")
        export_lines = [f"export {name}={shlex.quote(value)}\n" for name, value in request.variables.items()]
        ulimit_line = sandbox.format_process_limit(request.options.sandbox) if request.options.sandbox else ""
        return os.fsencode(f"{ulimit_line}{''.join(export_lines)}set -- {shlex.join(argv)}\n")

    def _run_command(self, monitor: Monitor) -> Outcome:
        helper = self._helper
        self._output_limit = helper.call_with_retries(lambda: OutputLimit(self._request, helper.measure_entries))
        self._may_be_running = True
        monitor.started()
        with self._output_limit.monitor_directories(self.stop):
            succeeded, memory_stats = helper.call_with_retries(lambda: self._follow_command(monitor), is_resumable=True)
        self._may_be_running = False
        oom_killed = bool(memory_stats and memory_stats[0])
        peak_memory = memory_stats[1] if len(memory_stats) > 1 else None
        cpu_seconds = memory_stats[2] / 1e6 if len(memory_stats) > 2 else None
        if succeeded and memory_stats:  # Skip the node's status report, which takes about a second.
            return Outcome(0, oom_killed=oom_killed, peak_memory=peak_memory, cpu_seconds=cpu_seconds)
        termination = self._job.wait_for_termination()
        self._job.check_alive()
        oom_killed |= termination.get("reason") == "OOMKilled"
        return Outcome(termination["exitCode"], oom_killed=oom_killed, peak_memory=peak_memory, cpu_seconds=cpu_seconds)

    def _follow_command(self, monitor: Monitor) -> tuple[bool, list[int]]:
        """Forward the logs to `monitor` until the command exits, then mirror its outputs.

        Return whether it succeeded, and as much of `[oom_kill_count, peak_bytes, cpu_microseconds]` as is known.
        """
        timeout_seconds = self._recorder.timeout_seconds
        kill_delay_seconds = timeout_seconds and math.ceil(timeout_seconds) + _POD_TIMEOUT_MARGIN_SECONDS
        arguments = *self._log_offsets.values(), kill_delay_seconds, self._job.cluster.settings.lease_seconds
        for stream, chunk in self._helper.stream_frames(scripts.FOLLOW_LOGS, *arguments):
            self._log_offsets[stream] += len(chunk)
            self._output_limit.count_printed(chunk)
            monitor.log(stream, chunk)
        self._output_limit.check()
        summary, _, listing = self._helper.run_script("list the outputs", scripts.REPORT_RESULT).partition(b"\n")
        entries = parse_listing(listing)
        stdout_size, stderr_size, had_space, succeeded, timed_out, *memory_stats = map(int, summary.split())
        if [stdout_size, stderr_size] != list(self._log_offsets.values()):
            raise TransientError("the log stream from the pod was truncated")
        # Scripts often ignore a failed write, and a truncated output may still parse.
        if succeeded and not had_space:
            raise OutputError(
                f"task {self._request.task!r}: its node's disk or a volume was full, so outputs may be truncated"
            )
        self._mirror.add_entries(entries)
        if timed_out:
            self._may_be_running = False
            raise TaskTimeout(f"task {self._request.task!r} was stopped at its time limit of {timeout_seconds:g} s")
        return bool(succeeded), memory_stats

    def _get_relative_path(self, container_path: str) -> str:
        options = self._request.options
        if container_path.startswith(f"{options.output_data_dir}/"):
            return "outputs" + container_path.removeprefix(options.output_data_dir)
        return "inputs" + container_path.removeprefix(options.input_data_dir)
