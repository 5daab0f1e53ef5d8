"""The lifecycle of one container, from creation to removal."""

import json
import os
import select
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from dunnage._definition.streams import Stream
from dunnage._execution.request import Outcome, Request
from dunnage._system.owner import OWNER_LABEL, current_owner
from dunnage.backends._disk import list_writable_mounts
from dunnage.backends._mounts import Bind, get_shared_directories
from dunnage.backends._sources import walk_source
from dunnage.backends._workspace import Workspace
from dunnage.backends.engine._api import Engine, EngineError, get_response_timeout, use_cleanup_timeout
from dunnage.backends.engine._cpu import CpuMeter
from dunnage.backends.engine._loopback import prepare_network_file_binds, should_skip_network_setup
from dunnage.backends.engine._memory import MemoryMeter, OomWatcher
from dunnage.backends.engine._ownership import take_ownership
from dunnage.backends.engine._removal import remove_container, terminate_container
from dunnage.backends.engine._spec import ContainerSpec
from dunnage.backends.engine._streams import AttachedStreams
from dunnage.errors import BackendUnavailable, ContainerFailed, DefinitionError

SHARED_DIRECTORIES_LABEL = "dunnage.folders"
_SANDBOX_ULIMIT = 4096
_SIGKILL_EXIT_CODE = 137
_EXIT_GRACE_SECONDS = 5  # A busy engine may report a container as running for this long after its output ends.


class ContainerTracker:
    """Tracks the containers of one backend that may exist, so that the remaining ones can be removed at exit."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.containers: set[Container] = set()
        self.is_closed = False

    def close(self) -> None:
        """Remove all containers and reject new ones. If this raises, the reaper process removes the rest."""
        self.is_closed = True
        for container in self.containers.copy():
            container.stop()
            if not container.remove():
                break
        if self.containers:
            raise BackendUnavailable(f"the engine did not remove {len(self.containers)} containers")


class Container:
    """One container on the engine of `tracker`. It does not exist there until `create` is called."""

    def __init__(self, tracker: ContainerTracker, name_prefix: str = "dunnage") -> None:
        self.engine = tracker.engine
        self.name = f"{name_prefix}-{os.urandom(8).hex()}"
        self.cpu_meter = CpuMeter()
        self.memory_meter = MemoryMeter(self.engine, self.name, self.cpu_meter)
        self._tracker = tracker
        self._shared_directories: Mapping[str, str] = {}
        self._streams: AttachedStreams | None = None
        self._oom_watcher: OomWatcher | None = None
        self._creation_lock = threading.Lock()
        self._is_creation_pending = False
        self._is_running = False
        self._is_stopped = False

    @property
    def streams(self) -> AttachedStreams:
        assert self._streams
        return self._streams

    def create(
        self,
        request: Request,
        argv: Sequence[str],
        binds: Sequence[Bind],
        workspace: Workspace | None,
        *,
        volumes: Sequence[str] = (),
        stdin: bool = False,
        tty: bool = False,
    ) -> None:
        """Create the container. `workspace` is given if `binds` mount its input and output directories."""
        options, image = request.options, request.image
        self._shared_directories = get_shared_directories(request, workspace) if workspace else {}
        skips_network_setup = False
        if workspace and should_skip_network_setup(self.engine, request):
            binds, skips_network_setup = [*binds, *prepare_network_file_binds(workspace, binds)], True
        self._spec = ContainerSpec(
            name=self.name,
            image=image.reference or image.id,
            argv=argv,
            env=request.environment,
            labels={
                OWNER_LABEL: current_owner(),
                "dunnage.task": request.task,
                SHARED_DIRECTORIES_LABEL: json.dumps(self._shared_directories),
            },
            binds=binds,
            options=options,
            volumes=volumes,
            image_volumes=image.volumes,
            ulimits=_get_ulimits(request),
            platform=options.platform if image.reference else None,
            gpus=request.gpus,
            stdin=stdin,
            tty=tty,
            skips_network_setup=skips_network_setup,
        )
        with self._creation_lock:
            self._tracker.containers.add(self)
            if self._is_stopped or self._tracker.is_closed:
                raise _make_stopped_error(request.task)
            # The flag stays set after an interrupt or a timeout, because the engine may still create the container.
            self._is_creation_pending = True
            try:
                warnings = self.engine.create_container(self._spec)
            except EngineError:
                self._is_creation_pending = False
                raise
            self._is_creation_pending = False
        if warnings:
            self._verify_limits(request.task, warnings)

    def list_written_directories(self) -> list[str]:
        """Return the local directories that hold what it writes outside its input and output directories."""
        directories = [self.engine.get_data_directory(), *list_writable_mounts(self._spec.options)]
        return [os.fspath(path) for path in directories if path] if self.engine.shares_kernel() else []

    def start(self) -> None:
        # Attach before starting, so that no output is lost although the engine stores none.
        connection = self.engine.attach_container(self.name, self._spec.stdin)
        self._streams = AttachedStreams(connection, tty=self._spec.tty)
        if not self.engine.reports_oom():
            self.memory_meter.locate_cgroup()  # Podman creates the cgroup when a client attaches.
            with suppress(OSError):
                self._oom_watcher = OomWatcher(self.memory_meter.cgroup) if self.memory_meter.cgroup else None
        self.engine.start_container(self.name)
        self._is_running = True
        self.memory_meter.reset()
        self.cpu_meter.reset(is_new_container=True)
        if self._is_stopped:
            self.stop()

    def read_output(self, *, samples_usage: bool = True) -> Iterator[tuple[Stream, bytes]]:
        """Yield chunks of stdout and stderr until the connection closes, and monitor memory between them."""
        return self.streams.read_output(lambda: self._monitor_memory_until_readable(samples_usage))

    def wait_for_outcome(self, task_name: str, *, allow_disconnect: bool) -> Outcome:
        """Wait until the engine reports that the container has exited, and return the outcome.

        The end of the output does not prove an exit, because a dropped connection looks the same. If the connection
        dropped while the container runs, raise BackendUnavailable unless `allow_disconnect` is true.
        """
        exit_code, is_disconnected = _SIGKILL_EXIT_CODE, self.streams.is_truncated
        try:
            start_time = time.monotonic()
            while True:
                peak_memory = self.memory_meter.measure_peak()
                self.cpu_meter.take_sample()
                if self._oom_watcher:
                    self._oom_watcher.read_events()
                state = self._get_state(task_name)
                if not state.get("Running") or _has_finished_before(state):
                    break
                elapsed_seconds = time.monotonic() - start_time
                is_disconnected = is_disconnected or elapsed_seconds > _EXIT_GRACE_SECONDS
                if is_disconnected and not allow_disconnect:
                    raise make_disconnect_error(task_name)
                time.sleep(min(elapsed_seconds / 4 + 0.002, 1))
                if elapsed_seconds > 1:
                    self.memory_meter.take_sample()
            if state.get("Running") or state.get("Status") == "stopping" or self.engine.was_signalled(self.name, state):
                raise _make_external_stop_error(task_name, state)
            exit_code, started_at = self.engine.wait_for_exit(self.name), state.get("StartedAt")
            self._is_running = False
            state = self._get_state(task_name)
            if state.get("StartedAt") != started_at:
                raise _make_external_stop_error(task_name, {})
        except EngineError as error:
            if error.status != 404:
                raise
            state = {"Status": "removing"}
        if state.get("Status") in ("removing", "dead"):
            raise _make_external_stop_error(task_name, {"ExitCode": exit_code})
        oom_killed = self._is_oom_killed(state, exit_code)
        cpu_seconds = self.cpu_meter.measure_seconds()
        return Outcome(
            exit_code,
            oom_killed,
            logs_are_complete=not is_disconnected,
            peak_memory=peak_memory,
            cpu_seconds=cpu_seconds,
        )

    def is_stopped(self) -> bool:
        return self._is_stopped

    def stop(self) -> None:
        """Interrupt `read_output` and `wait_for_outcome` without blocking. Only `kill` and `remove` kill processes."""
        self._is_stopped = True
        if self._streams:
            self._streams.disconnect()

    def take_file_ownership(self) -> None:
        take_ownership(self.engine, self.name, self._shared_directories)

    def kill(self) -> bool:
        """Kill the container and take ownership of its files. Return False if it never started or the engine failed."""
        if self._streams:
            self.stop()
            with use_cleanup_timeout(), suppress(BackendUnavailable):
                terminate_container(self.engine, self.name, self._shared_directories)
                self._is_running = False
                return True
        return False

    def remove(self) -> bool:
        """Remove the container, and return whether the engine responded. An unconfirmed removal is retried at exit."""
        if self._streams:
            self._streams.socket.close()
        if self._oom_watcher:
            self._oom_watcher.close()
        with use_cleanup_timeout():
            if not self._creation_lock.acquire(timeout=get_response_timeout()):
                return False
            try:
                if self in self._tracker.containers:
                    existed = remove_container(
                        self.engine, self.name, self._shared_directories, is_running=self._is_running
                    )
                    if existed or not self._is_creation_pending:
                        self._tracker.containers.discard(self)
            except BackendUnavailable as error:
                return isinstance(error, EngineError)
            finally:
                self._creation_lock.release()
        return True

    def _verify_limits(self, task_name: str, warnings: Sequence[str]) -> None:
        """Raise DefinitionError for each limit that the engine ignored, which it reports only as a warning."""
        options = self._spec.options
        requested_limits = {
            "memory in the option resources": ("Memory", options.resources.memory_limit),
            "cpu in the option resources": ("CpuQuota", self._spec.cpu_quota),
            "pids in the option sandbox": ("PidsLimit", options.sandbox),
        }
        host_config = self.engine.inspect_container(self.name)["HostConfig"]
        ignored_limits = [
            name for name, (key, limit) in requested_limits.items() if limit and (host_config.get(key) or 0) <= 0
        ]
        if ignored_limits:
            raise DefinitionError(
                f"task {task_name!r}: the engine cannot apply {' or '.join(ignored_limits)}. "
                f"A rootless engine requires cgroups v2 with delegation. Engine warnings: {' '.join(warnings)}"
            )

    def _monitor_memory_until_readable(self, samples_usage: bool) -> None:
        meter, oom_watcher = self.memory_meter, self._oom_watcher
        socket_descriptor = self.streams.socket.fileno()
        poll = select.poll()
        poll.register(socket_descriptor, select.POLLIN)
        if oom_watcher:
            poll.register(oom_watcher, oom_watcher.event_mask)
        while True:
            timeout_milliseconds = meter.samples.get_seconds_until_due() * 1000 if samples_usage else None
            ready_descriptors = {descriptor for descriptor, _ in poll.poll(timeout_milliseconds)}
            if oom_watcher and ready_descriptors - {socket_descriptor} and not oom_watcher.read_events():
                poll.unregister(oom_watcher)
            if samples_usage and not meter.samples.get_seconds_until_due():
                meter.take_sample()
            if socket_descriptor in ready_descriptors:
                return

    def _is_oom_killed(self, state: Mapping[str, Any], exit_code: int) -> bool:
        if state.get("OOMKilled") or self.engine.reports_oom():
            return bool(state.get("OOMKilled"))
        if self._oom_watcher:
            self._oom_watcher.read_events()
            return self._oom_watcher.oom_killed
        # Neither the engine nor the cgroup reports OOM kills, so infer one from a SIGKILL under a memory limit.
        return exit_code == _SIGKILL_EXIT_CODE and self._spec.options.resources.memory_limit is not None

    def _get_state(self, task_name: str) -> Mapping[str, Any]:
        if self._is_stopped:
            raise _make_stopped_error(task_name)
        state: Mapping[str, Any] = self.engine.inspect_container(self.name)["State"]
        return state


def _get_ulimits(request: Request) -> dict[str, int]:
    if not (sandbox := request.options.sandbox):
        return {}
    writable_sizes = [
        status.st_size for source in request.sources if source.writable for _, _, status in walk_source(source)
    ]
    # No file within the sandbox's limits exceeds this size. It prevents one system call from filling the disk.
    memory_limit = request.options.resources.memory_limit or 0
    max_file_bytes = sandbox.max_output_bytes + memory_limit + max(writable_sizes, default=0)
    # If any ulimit is set, Podman 4 discards its configured ones and requests more than some machines allow.
    return {"fsize": max_file_bytes, "nofile": _SANDBOX_ULIMIT, "nproc": max(_SANDBOX_ULIMIT, sandbox.pids)}


def _has_finished_before(state: Mapping[str, Any]) -> bool:
    """Return whether `state` has a finish time. For a running container, that means that it was restarted."""
    return not state.get("FinishedAt", "0001").startswith("0001")


def _make_external_stop_error(task_name: str, state: Mapping[str, Any]) -> ContainerFailed:
    message = f"task {task_name!r} did not finish: its container was stopped, restarted or removed externally"
    return ContainerFailed(message, state.get("ExitCode") or _SIGKILL_EXIT_CODE)


def make_disconnect_error(task_name: str) -> BackendUnavailable:
    return BackendUnavailable(f"lost the connection to the stdout and stderr of task {task_name!r}")


def _make_stopped_error(task_name: str) -> ContainerFailed:
    return ContainerFailed(f"task {task_name!r} was stopped")
