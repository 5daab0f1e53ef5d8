"""Run a warm call: one attempt in a container that is reused across calls."""

import logging
import re
from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from weakref import WeakValueDictionary

from dunnage._execution.backend import Handle, Monitor
from dunnage._execution.request import Outcome, Request
from dunnage.backends._disk import DiskMonitor
from dunnage.backends._workspace import Workspace
from dunnage.backends.engine import _shell as shell
from dunnage.backends.engine._api import EngineError
from dunnage.backends.engine._cold import ColdHandle, is_missing_executable_error
from dunnage.backends.engine._container import Container, ContainerTracker, make_disconnect_error
from dunnage.backends.engine._pool import IdlePool, PoolScaler
from dunnage.backends.engine._sharing import FileSharingProbe, is_missing_bind_error
from dunnage.backends.engine._warm_container import ReuseUnsupportedError, WarmContainer, get_per_call_workdir
from dunnage.backends.engine._warm_inputs import InputLayout

logger = logging.getLogger("dunnage")

_STALL_TIMEOUT_SECONDS = 0.1
_MAX_TOTAL_WAIT_SECONDS = 2.0
_SHELL_VARIABLE_PATTERN = re.compile(r"[A-Za-z_]\w*(=|$)", re.ASCII)


@dataclass
class WarmPool:
    """The state that the warm calls of one backend share. `unsupported_image_ids` are the images that must run cold."""

    tracker: ContainerTracker
    sharing_probe: FileSharingProbe
    idle_pool: IdlePool[WarmContainer] = field(default_factory=IdlePool)
    unsupported_image_ids: set[str] = field(default_factory=set)
    scalers: WeakValueDictionary[Hashable, PoolScaler] = field(default_factory=WeakValueDictionary)


class WarmHandle(Handle):
    """Runs an attempt in a warm container, or delegates to a `ColdHandle` if the container cannot be reused."""

    def __init__(self, request: Request, pool: WarmPool) -> None:
        self.workspace = Workspace(request.scratch)
        self._request = request
        self._pool = pool
        self._warm_container: WarmContainer | None = None
        self._cold_handle: ColdHandle | None = None
        self._is_stopped = False
        self._is_reusable = False
        self._scaler_permit = ExitStack()

    def run(self, monitor: Monitor) -> Outcome:
        request, pool, layout = self._request, self._pool, InputLayout(self._request)
        scaler = pool.scalers.setdefault(layout.key, PoolScaler(_STALL_TIMEOUT_SECONDS, _MAX_TOTAL_WAIT_SECONDS))
        idle_container = scaler.acquire(
            lambda: pool.idle_pool.pop_matching(lambda candidate: candidate.can_serve(layout)), lambda: self._is_stopped
        )
        self._scaler_permit.callback(scaler.release)
        warm_container = self._warm_container = idle_container or self._start_warm_container(layout)
        if warm_container is None:
            self._scaler_permit.close()
            self._cold_handle = ColdHandle(request, Container(pool.tracker), pool.sharing_probe)
            self.workspace = self._cold_handle.workspace
            self._propagate_stop()
            return self._cold_handle.run(monitor)
        scaler.record_call_start()
        self._propagate_stop()
        self.workspace, container = warm_container.workspace, warm_container.container
        warm_container.stage_inputs(request, layout)
        self.workspace.other_directories = container.list_written_directories()
        monitor.started()
        with DiskMonitor(self.workspace) as disk_monitor:
            outcome = shell.run_command(
                container, request.argv, request.variables, get_per_call_workdir(request), monitor.log
            )
        is_shell_alive = outcome is not None
        outcome = outcome or container.wait_for_outcome(request.task, allow_disconnect=False)
        if not is_shell_alive and outcome.exit_code == shell.EOF_EXIT_CODE:
            raise make_disconnect_error(request.task)
        monitor.ended()
        container.take_file_ownership()
        self._is_reusable = is_shell_alive and not outcome.oom_killed
        return replace(outcome, disk_was_full=disk_monitor.was_full)

    def stop(self) -> None:
        self._is_stopped = True
        self._propagate_stop()

    def salvage(self) -> None:
        self._is_reusable = False
        if self._cold_handle:
            self._cold_handle.salvage()
        elif self._warm_container:
            self._warm_container.container.kill()

    def close(self) -> None:
        # Drop the reference first, so that a late `stop` cannot affect the container's next call.
        warm_container, self._warm_container = self._warm_container, None
        if self._cold_handle:
            self._cold_handle.close()
        with self._scaler_permit:
            if warm_container and self._is_reusable and warm_container.reset_workspace() and not self._is_stopped:
                self._pool.idle_pool.add(warm_container)
            elif warm_container:
                warm_container.remove()

    def fetch_input(self, name: str) -> None:
        if self._cold_handle:
            self._cold_handle.fetch_input(name)

    def _propagate_stop(self) -> None:
        if not self._is_stopped:
            return
        if self._cold_handle:
            self._cold_handle.stop()
        elif warm_container := self._warm_container:
            warm_container.container.stop()

    def _start_warm_container(self, layout: InputLayout) -> WarmContainer | None:
        """Return a new warm container, or None if the call must run cold."""
        request = self._request
        if request.image.id in self._pool.unsupported_image_ids:
            return None
        for variable in (*request.image.env, *request.options.env_vars, *request.secret_variables):
            if not _SHELL_VARIABLE_PATTERN.match(variable):
                name = variable.partition("=")[0]
                logger.info("task %r runs cold: %s is not a valid shell variable name", request.task, name)
                return None
        warm_container = self._warm_container = WarmContainer(Container(self._pool.tracker), layout)
        try:
            # A virtual machine may cache the previous size or content of a slot that is overwritten.
            if not warm_container.container.engine.shares_kernel():
                raise ReuseUnsupportedError("the engine runs in a virtual machine or on another machine")
            warm_container.start(request)
            return warm_container
        except ReuseUnsupportedError as error:
            fallback_reason = str(error)
        except EngineError as error:
            if is_missing_bind_error(error) and warm_container.workspace.root in str(error):
                fallback_reason = "the engine cannot access this machine's files"
            else:  # Any other error recurs in the cold call, which reports it.
                fallback_reason = "its image has no /bin/sh" if is_missing_executable_error(error) else ""
        warm_container.remove()
        if fallback_reason and not self._is_stopped:
            self._pool.unsupported_image_ids.add(request.image.id)
            logger.warning("task %r runs in a new container for each call, since %s", request.task, fallback_reason)
        return None
