"""Run a cold call: one attempt in a new container."""

import errno
import math
import os
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from posixpath import relpath

from dunnage._definition.secrets import SECRETS_DIRECTORY
from dunnage._execution.backend import Handle, Monitor
from dunnage._execution.request import Outcome, Request
from dunnage.backends._disk import DiskMonitor
from dunnage.backends._mounts import Bind, get_option_binds, get_shared_directories, plan_mounts
from dunnage.backends._output_limit import OutputLimit, get_directory_sizes
from dunnage.backends._workspace import Workspace
from dunnage.backends.archives import get_entry_sizes, pack, unpack
from dunnage.backends.engine._api import EngineError, use_cleanup_timeout
from dunnage.backends.engine._container import Container
from dunnage.backends.engine._loopback import prepare_network_file_binds
from dunnage.backends.engine._networks import Network, NetworkPool
from dunnage.backends.engine._sharing import FileSharingProbe, is_missing_bind_error
from dunnage.errors import BackendUnavailable, ContainerFailed, InputError

_PARTIAL_OUTPUT_TIMEOUT_SECONDS = 60
_TEST_WRITE_BYTES = 256 * 1024  # An engine frees some space when a container exits.


class ColdHandle(Handle):
    """Mounts the inputs and outputs if the engine can access local files, and otherwise transfers them as archives."""

    def __init__(
        self,
        request: Request,
        container: Container,
        sharing_probe: FileSharingProbe,
        network_pool: NetworkPool | None = None,
    ) -> None:
        self.workspace: Workspace = Workspace(request.scratch)
        self._request = request
        self._container = container
        self._sharing_probe = sharing_probe
        self._network_pool = network_pool
        self._network: Network | None = None
        self._uses_archives = False
        self._output_limit: OutputLimit | None = None
        self._has_fetched_outputs = False
        self._fetched_inputs: set[str] = set()

    def run(self, monitor: Monitor) -> Outcome:
        container, pool = self._container, self._network_pool
        with pool.acquire_network(self._request, container.is_stopped) if pool else nullcontext() as self._network:
            self.start_container()
            if pool and self._network:
                pool.record_call_start(self._network)
            output_limit = self._output_limit
            assert output_limit
            monitor.started()
            with output_limit.monitor_directories(self.stop), DiskMonitor(self.workspace) as disk_monitor:
                for stream, chunk in container.read_output(samples_usage=self.measures_usage):
                    output_limit.count_printed(chunk)
                    monitor.log(stream, chunk)
                outcome = container.wait_for_outcome(self._request.task, allow_disconnect=True)
            monitor.ended()
        container.take_file_ownership()
        output_limit.check()
        self._fetch_outputs()
        return replace(outcome, disk_was_full=disk_monitor.was_full or self._is_remote_write_rejected())

    def start_container(self, *, stdin: bool = False, tty: bool = False) -> None:
        """Stage the inputs, and create and start the container."""
        self._stdin, self._tty = stdin, tty
        self.workspace.create()
        try:
            if not self._try_create_with_mounts():
                self._create_with_archives()
            self._output_limit = OutputLimit(self._request, self._get_entry_sizes)
            self.workspace.other_directories = self._container.list_written_directories()
            self._container.start()
        except EngineError as error:
            raise _make_start_error(self._request, error) from error

    def stop(self) -> None:
        self._container.stop()

    def salvage(self) -> None:
        has_exited = self._container.kill()
        with use_cleanup_timeout(), suppress(BackendUnavailable, OSError):
            if self._request.options.sandbox and not (
                has_exited and self._output_limit and self._output_limit.allows_partial_outputs()
            ):
                self.workspace.remove()
            elif has_exited:
                self._fetch_outputs(time.monotonic() + _PARTIAL_OUTPUT_TIMEOUT_SECONDS)

    def close(self) -> None:
        self._container.remove()
        self.workspace.remove()

    def fetch_input(self, name: str) -> None:
        if self._uses_archives and name not in self._fetched_inputs:
            self._fetched_inputs.add(name)
            try:
                self._fetch_path(f"{self._request.options.input_data_dir}/{name}", self.workspace.inputs)
            except EngineError as error:
                if error.status != 404:
                    raise

    def _try_create_with_mounts(self) -> bool:
        """Create the container with bind mounts. Return False if the engine cannot access local files."""
        request, workspace = self._request, self.workspace
        # A virtual machine may cache the size or content of a path that it has read before, so it gets new copies.
        needs_copies = bool(request.sources) and not self._container.engine.shares_kernel()
        if needs_copies and not self._sharing_probe.can_mount_local_files(request):
            return False
        binds = plan_mounts(request, workspace, copy_inputs=needs_copies)
        if self._network:
            binds += prepare_network_file_binds(workspace, binds, self._network.files)
            request = replace(request, options=replace(request.options, network=self._network.mode))
        try:
            self._create_container(request, binds, workspace)
        except EngineError as error:
            if not is_missing_bind_error(error):
                raise
            workspace.remove()
            workspace.mount_points.clear()
            workspace.create()
            return False
        return True

    def _create_with_archives(self) -> None:
        request, container, options = self._request, self._container, self._request.options
        self._uses_archives = True
        self._create_container(request, get_option_binds(request), None)
        secret_files = {secret.path: value for secret, value in request.secrets.items() if secret.path}
        input_archive = pack(request.files, request.sources, for_any_user=not request.runs_as_root)
        put_archive = partial(container.engine.put_archive, container.name)
        if options.sandbox:  # Only the volumes are writable.
            if secret_files:
                relative_files = {relpath(path, SECRETS_DIRECTORY): value for path, value in secret_files.items()}
                put_archive(SECRETS_DIRECTORY, pack(relative_files, ()))
        else:
            root_entries = {options.input_data_dir: None, options.output_data_dir: None, **secret_files}
            put_archive("/", pack({path.lstrip("/"): content for path, content in root_entries.items()}, ()))
        put_archive(options.input_data_dir, input_archive)
        if output_directories := dict.fromkeys(request.output_directories):
            put_archive(options.output_data_dir, pack(output_directories, ()))

    def _create_container(self, request: Request, binds: Sequence[Bind], workspace: Workspace | None) -> None:
        volumes = () if workspace else _list_volume_paths(request)
        self._container.create(
            request, request.argv, binds, workspace, volumes=volumes, stdin=self._stdin, tty=self._tty
        )

    def _is_remote_write_rejected(self) -> bool:
        """Return whether the engine's disk, which this process may be unable to sample, is full."""
        try:
            if self._uses_archives:
                archive = pack({".dunnage-test-write": bytes(_TEST_WRITE_BYTES)}, ())
                self._container.engine.put_archive(self._container.name, self._request.options.input_data_dir, archive)
        except EngineError as error:
            return any(os.strerror(code).lower() in str(error).lower() for code in (errno.ENOSPC, errno.EDQUOT))
        return False

    def _fetch_outputs(self, deadline: float = math.inf) -> None:
        if self._uses_archives and not self._has_fetched_outputs:
            self._has_fetched_outputs = True
            self._fetch_path(f"{self._request.options.output_data_dir}/.", self.workspace.outputs, deadline)

    def _get_entry_sizes(self) -> Generator[int]:
        """Yield sizes for `OutputLimit`. A directory that is remote or unreadable is measured through the engine."""
        directories = get_shared_directories(self._request, self.workspace)

        def get_sizes_from_engine(local_path: str) -> Iterator[int]:
            [container_path] = [
                container_root + local_path.removeprefix(local_root)
                for container_root, local_root in directories.items()
                if local_path.startswith(local_root)
            ]
            with closing(self._container.engine.get_archive(self._container.name, container_path)) as archive:
                yield from get_entry_sizes(archive)

        if self._uses_archives:
            for local_path in directories.values():
                yield from get_sizes_from_engine(local_path)
        else:
            yield from get_directory_sizes(directories.values(), get_sizes_from_engine)

    def _fetch_path(self, container_path: str, destination: str, deadline: float = math.inf) -> None:
        # The engine locks the container until the response is closed.
        with closing(self._container.engine.get_archive(self._container.name, container_path)) as archive:
            unpack(_enforce_deadline(archive, deadline), destination)


def is_missing_executable_error(error: EngineError) -> bool:
    return "exec: " in str(error) or "executable" in str(error)


def _list_volume_paths(request: Request) -> list[str]:
    """Return the directories that are filled from archives. A sandbox's root is read-only, so secrets need a volume."""
    options = request.options
    has_secret_files = options.sandbox and any(secret.path for secret in request.secrets)
    return [options.input_data_dir, options.output_data_dir, *([SECRETS_DIRECTORY] if has_secret_files else [])]


def _enforce_deadline(chunks: Iterable[bytes], deadline: float) -> Iterator[bytes]:
    for chunk in chunks:
        if time.monotonic() > deadline:
            raise BackendUnavailable("the download of the container's files timed out")
        yield chunk


def _make_start_error(request: Request, error: EngineError) -> ContainerFailed | InputError:
    """Return the error for a container that did not start, with the exit code that `docker run` would return."""
    message = str(error)
    if is_missing_bind_error(error):
        return InputError(
            f"a source in mounts does not exist on the engine's machine, or is inaccessible there: {message}"
        )
    exit_code = 125
    if is_missing_executable_error(error):
        exit_code = 126 if "permission denied" in message.lower() else 127
    return ContainerFailed(f"task {request.task!r} could not start (status {exit_code}): {message}", exit_code)
