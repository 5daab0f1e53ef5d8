"""The backend that runs calls on an `Engine`."""

import threading
from collections.abc import Callable
from contextlib import closing

from dunnage._definition.options import Options
from dunnage._execution.backend import Backend, Handle, ImageBuilder, ImageMonitor, PullProgress
from dunnage._execution.request import Capacity, Request, ResolvedImage
from dunnage.backends.engine._api import Engine
from dunnage.backends.engine._images import EngineImageResolver
from dunnage.errors import BackendUnavailable, DefinitionError
lazy from dunnage.backends._machine import local_gpus
lazy from dunnage.backends.engine._manager import ContainerManager


class EngineBackend(Backend):
    """Runs calls on an `Engine`, and handles mounts, remote transfers, output ownership and warm containers."""

    options = frozenset(
        {"entrypoint", "mounts", "network", "platform", "pull", "resources", "reuse", "sandbox", "user", "workdir"}
    )

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._image_resolver = EngineImageResolver(engine)
        self._lock = threading.Lock()
        self._manager: ContainerManager | None = None
        self._is_closed = False

    def resolve(self, image: str, options: Options, progress: PullProgress) -> ResolvedImage:
        return self._image_resolver.resolve_image(image, options, progress)

    def resolve_recipe(self, builder: ImageBuilder, options: Options, monitor: ImageMonitor) -> ResolvedImage:
        return builder.build(monitor, self)

    def prepare(self, request: Request) -> Handle:
        if not request.argv:
            raise DefinitionError(f"task {request.task!r} has no command, and its image has no ENTRYPOINT or CMD")
        return self._get_manager().create_handle(request)

    def open_shell(self, request: Request) -> int:
        return self._get_manager().open_shell(request)

    def capacity(self) -> Capacity:
        # Engines do not report a GPU count, so it is known only for the local machine.
        return Capacity(*self.engine.get_machine_resources(), local_gpus() if self.engine.shares_kernel() else 0)

    def remove_orphans(self, is_orphan: Callable[[str], bool]) -> int:
        return self._get_manager().remove_orphans(is_orphan, self.concurrency)

    def describe(self) -> str:
        return self.engine.describe()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        with closing(self.engine):
            if self._manager:
                self._manager.close()

    def _get_manager(self) -> ContainerManager:
        """Return the manager, creating it on first use: it is slow to import, and cache hits do not need it."""
        with self._lock:
            if self._manager is None:
                if self._is_closed:
                    raise BackendUnavailable("the backend has been closed")
                self._manager = ContainerManager(self.engine)
            return self._manager
