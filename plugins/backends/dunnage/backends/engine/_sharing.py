"""Detect whether an engine can mount this machine's files."""

import threading
from dataclasses import replace

from dunnage._definition.options import Options
from dunnage._execution.request import Request
from dunnage._system.scratch import Scratch
from dunnage.backends._mounts import prepare_common_binds
from dunnage.backends._workspace import Workspace
from dunnage.backends.engine._api import EngineError
from dunnage.backends.engine._container import Container, ContainerTracker

_MISSING_BIND_MESSAGES = ("bind source path does not exist", "statfs ", "mounts denied")
_DENIED_BIND_MESSAGES = ('invalid mount config for type "bind"', "permission denied")


def is_missing_bind_error(error: EngineError) -> bool:
    """Return whether the engine cannot see a bind mount's source, as if it is remote or NFS squashes its root user."""
    text = str(error).lower()
    return any(part in text for part in _MISSING_BIND_MESSAGES) or all(part in text for part in _DENIED_BIND_MESSAGES)


class FileSharingProbe:
    """Distinguishes an engine in a virtual machine, which can mount local files, from a remote one. It probes once."""

    def __init__(self, tracker: ContainerTracker) -> None:
        self._tracker = tracker
        self._lock = threading.Lock()
        self._can_mount: bool | None = None

    def can_mount_local_files(self, request: Request) -> bool:
        with self._lock:
            if self._can_mount is None:
                self._can_mount = self._try_mount(request)
            return self._can_mount

    def _try_mount(self, request: Request) -> bool:
        probe_request = replace(request, options=Options(platform=request.options.platform), secrets={}, gpus=())
        container = Container(self._tracker)
        with Scratch() as scratch:
            workspace = Workspace(scratch.allocate_path())
            workspace.create()
            try:
                binds = prepare_common_binds(probe_request, workspace)
                container.create(probe_request, ["true"], binds, workspace)
            except EngineError as error:
                if not is_missing_bind_error(error):
                    raise
                return False
            finally:
                container.remove()
        return True
