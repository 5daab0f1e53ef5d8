"""Manage all containers of one backend, both active and idle."""

import json
from collections.abc import Callable
from contextlib import closing

from dunnage._execution.backend import Handle
from dunnage._execution.request import Request
from dunnage._system.owner import OWNER_LABEL
from dunnage._system.threads import map_concurrently
from dunnage.backends.engine._api import Engine
from dunnage.backends.engine._cold import ColdHandle
from dunnage.backends.engine._container import SHARED_DIRECTORIES_LABEL, Container, ContainerTracker
from dunnage.backends.engine._networks import NetworkPool
from dunnage.backends.engine._removal import remove_container
from dunnage.backends.engine._sharing import FileSharingProbe
from dunnage.backends.engine._terminal import run_attached
from dunnage.backends.engine._warm import WarmHandle, WarmPool


class ContainerManager:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._tracker = ContainerTracker(engine)
        self._sharing_probe = FileSharingProbe(self._tracker)
        self._warm_pool = WarmPool(self._tracker, self._sharing_probe)
        self._network_pool = NetworkPool(self._tracker, self._sharing_probe)

    def create_handle(self, request: Request) -> Handle:
        if request.options.reuse:
            return WarmHandle(request, self._warm_pool)
        return ColdHandle(request, Container(self._tracker), self._sharing_probe, self._network_pool)

    def open_shell(self, request: Request) -> int:
        container = Container(self._tracker)
        with closing(ColdHandle(request, container, self._sharing_probe)) as handle:
            return run_attached(handle, container, request.task)

    def remove_orphans(self, is_orphan: Callable[[str], bool], thread_count: int) -> int:
        def remove_orphan(name: str) -> None:
            shared_directories = json.loads(labels_by_name[name].get(SHARED_DIRECTORIES_LABEL, "{}"))
            remove_container(self._engine, name, shared_directories, is_running=True)

        labels_by_name = self._engine.list_containers(OWNER_LABEL)
        orphan_names = [name for name, labels in labels_by_name.items() if is_orphan(labels[OWNER_LABEL])]
        return len(map_concurrently(remove_orphan, orphan_names, thread_count))

    def close(self) -> None:
        # No thread can be started during interpreter shutdown, so the idle shells are sent `exit` to stop in parallel.
        warm_containers = self._warm_pool.idle_pool.pop_all()
        networks = self._network_pool.idle_pool.pop_all()
        for warm_container in warm_containers:
            warm_container.container.streams.send_input(b"exit\n")
        for network in networks:
            network.container.streams.send_input(b"exit\n")
        self._tracker.close()
        for warm_container in warm_containers:
            warm_container.workspace.remove()
