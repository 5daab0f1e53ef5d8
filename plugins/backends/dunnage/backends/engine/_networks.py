"""Reuse a network namespace across cold calls that send no packets.

Setting up and tearing down a container's network is most of the cost of a short call. So an idle holder container,
which runs only a shell, keeps a namespace alive, and the containers of cold calls join it one at a time. An
unprivileged container can change the state of a namespace only by sending packets, which the kernel counts. A namespace
whose counters have changed is never reused.

Starting the next container in advance would not speed up a stream of calls, because the engine would do the same work.
"""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from dunnage._definition.options import NOBODY_USER, Options
from dunnage._execution.request import Request
from dunnage._system.timers import Timer
from dunnage.backends.engine import _shell as shell
from dunnage.backends.engine._api import EngineError
from dunnage.backends.engine._container import Container, ContainerTracker
from dunnage.backends.engine._pool import IdlePool, PoolScaler
from dunnage.backends.engine._sharing import FileSharingProbe

_SHELL_TIMEOUT_SECONDS = 15.0
_IDLE_TIMEOUT_SECONDS = 10.0
_MAX_AGE_SECONDS = 60.0  # A network keeps its initial name servers, while those of the machine may change.
_STALL_TIMEOUT_SECONDS = 0.3  # This is roughly the cost of a dedicated network.
_SETUP_SECONDS = 1.0  # A busy engine is no sign of slow calls, and dedicated networks would only add to its load.
_MAX_TOTAL_WAIT_SECONDS = 15.0  # This is high because short calls are limited by CPU, not by the number of networks.
_INITIAL_POOL_SIZE = min((os.cpu_count() or 1) + 1, 4)  # This is enough to saturate the engine.

_NETWORK_FILE_PATHS = ("/etc/hosts", "/etc/hostname", "/etc/resolv.conf")


class NetworkHolderError(Exception):
    """The holder container's shell does not run, or cannot report the state of its network."""


class Network:
    """A network namespace, and the holder container that keeps it alive."""

    def __init__(self, tracker: ContainerTracker, image_id: str) -> None:
        self.container = Container(tracker, "dunnage-network")
        self.image_id = image_id
        self._created_at = time.monotonic()

    @property
    def mode(self) -> str:
        """The value of the option `network` that joins this namespace."""
        return f"container:{self.container.name}"

    def start(self, request: Request) -> None:
        """Start the holder. It uses only the image of `request`, because the engine may have no other image."""
        options = Options(user=NOBODY_USER, workdir="/", platform=request.options.platform)
        holder_request = replace(request, options=options, variables={}, secrets={}, gpus=())
        self.container.create(holder_request, shell.SHELL_ARGV, (), None, stdin=True)
        with self._enforce_shell_timeout():
            has_shell = shell.start_shell(self.container, has_memory_limit=False)
        # Runtimes with a separate kernel, such as gVisor and Kata, cannot share a network namespace.
        if not has_shell or self._query_shell("cat /proc/sys/kernel/osrelease").strip() != os.uname().release.encode():
            raise NetworkHolderError
        # Each call gets new copies of these. The engine would share writable ones between calls.
        self.files = frozendict({path: self._query_shell(f"cat {path}") for path in _NETWORK_FILE_PATHS})
        self._initial_counters = self._read_outgoing_counters()

    def has_sent_no_packets(self) -> bool:
        with suppress(NetworkHolderError):
            return self._read_outgoing_counters() == self._initial_counters
        return False

    def is_usable(self) -> bool:
        return not self.has_expired(0) and self.container.streams.is_idle()

    def has_expired(self, idle_seconds: float) -> bool:
        return idle_seconds > _IDLE_TIMEOUT_SECONDS or time.monotonic() - self._created_at > _MAX_AGE_SECONDS

    def remove(self) -> None:
        self.container.remove()

    def _read_outgoing_counters(self) -> list[bytes]:
        """Return the kernel's counters of outgoing packets. Other containers' traffic changes the incoming ones."""
        tables = self._query_shell("cat /proc/net/snmp*")
        names, values = re.findall(rb"\b[A-Z]\w+(?=\s)", tables), re.findall(rb"\b\d+", tables)
        counters = [value for name, value in zip(names, values, strict=False) if b"Out" in name]
        if not counters or len(names) != len(values):
            raise NetworkHolderError
        return counters

    def _query_shell(self, script: str) -> bytes:
        output = bytearray()
        with self._enforce_shell_timeout():
            if not shell.try_script(self.container, script, lambda stream, chunk: output.extend(chunk)):
                raise NetworkHolderError
        return bytes(output)

    @contextmanager
    def _enforce_shell_timeout(self) -> Iterator[None]:
        """Disconnect after a timeout, so that a paused holder or an unresponsive engine cannot block a call forever."""
        timer = Timer(_SHELL_TIMEOUT_SECONDS, self.container.stop)
        try:
            yield
        finally:
            timer.cancel()


class NetworkPool:
    """The networks of one backend. Each serves one image, whose shell could otherwise observe another image's calls."""

    def __init__(self, tracker: ContainerTracker, sharing_probe: FileSharingProbe) -> None:
        self.idle_pool: IdlePool[Network] = IdlePool()
        self._tracker = tracker
        self._sharing_probe = sharing_probe
        self._scalers: dict[str, PoolScaler] = {}
        self._unsupported_image_ids: set[str] = set()
        self._tasks_with_traffic: set[tuple[str, str]] = set()

    @contextmanager
    def acquire_network(self, request: Request, is_stopped: Callable[[], bool]) -> Iterator[Network | None]:
        """Yield a network for one container, or None if it needs a dedicated one. It must exit within the block."""
        if not (scaler := self._get_scaler(request)):
            yield None
            return
        image_id = request.image.id
        network = scaler.acquire(
            lambda: self.idle_pool.pop_matching(lambda candidate: candidate.image_id == image_id), is_stopped
        )
        try:
            if network is None and not scaler.has_slow_calls and not is_stopped():
                network = self._start_network(request)
            if network:
                scaler.record_call_start(_SETUP_SECONDS)
                yield network
                if network.has_sent_no_packets():
                    self.idle_pool.add(network)
                    network = None
                else:
                    self._tasks_with_traffic.add((image_id, request.task))
                return
        finally:
            scaler.release()
            if network:
                network.remove()
        yield None

    def record_call_start(self, network: Network) -> None:
        """Record that the command of the call that acquired `network` is running."""
        self._scalers[network.image_id].record_call_start()

    def _get_scaler(self, request: Request) -> PoolScaler | None:
        """Return the scaler of the request's image, or None if the request must not use a pooled network."""
        engine, image_id, options = self._tracker.engine, request.image.id, request.options
        if options.network or options.sandbox or not engine.can_join_networks:
            return None
        new_scaler = PoolScaler(_STALL_TIMEOUT_SECONDS, _MAX_TOTAL_WAIT_SECONDS, _INITIAL_POOL_SIZE)
        scaler = self._scalers.setdefault(image_id, new_scaler)
        # A holder is not worth starting for an image's first call if no other call may follow.
        is_only_call = scaler is new_scaler and request.is_only_call
        has_traffic = (image_id, request.task) in self._tasks_with_traffic
        if is_only_call or has_traffic or image_id in self._unsupported_image_ids:
            return None
        # The copies of the network's files must be mountable, and writable by the container's root user.
        if engine.shares_kernel() and engine.get_caller_ids() and self._sharing_probe.can_mount_local_files(request):
            return scaler
        return None

    def _start_network(self, request: Request) -> Network | None:
        if request.image.id in self._unsupported_image_ids:
            return None
        network = Network(self._tracker, request.image.id)
        try:
            network.start(request)
            return network
        except NetworkHolderError, EngineError:  # An error that also affects the call's container is reported there.
            self._unsupported_image_ids.add(request.image.id)
            network.remove()
            return None
