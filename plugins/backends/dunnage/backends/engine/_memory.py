"""Monitor a container's memory: measure its peak usage, and detect OOM kills that the engine does not report."""

import os
import re
import select
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from dunnage._system.threads import start_thread
from dunnage.backends._machine import find_cgroup, read_counters, read_kernel_file
from dunnage.backends._sampling import MemorySamples
from dunnage.backends.engine._api import Engine
from dunnage.backends.engine._cpu import CpuMeter
from dunnage.errors import BackendUnavailable

_MIN_SAMPLE_INTERVAL_SECONDS = 0.02
_OOM_KILL_PATTERN = re.compile(r"^oom_kill [1-9]", re.MULTILINE)


class MemoryMeter:
    """Measures peak memory without the page cache, which the kernel reclaims under memory pressure.

    It reads the container's cgroup if this process can access it, and otherwise the engine's statistics. The cgroup's
    peak counter misses no spike but includes the page cache, so the largest sampled page cache is subtracted from it.
    It also locates and samples the cgroup of `cpu_meter`.
    """

    def __init__(self, engine: Engine, container_name: str, cpu_meter: CpuMeter) -> None:
        self._cpu_meter = cpu_meter
        self._engine = engine
        self._container_name = container_name
        self._has_started_stats_thread = False
        self._cgroup_peak_bytes = 0
        self.cgroup: Path | None = None
        self.reset()

    def reset(self) -> None:
        """Start the measurement of a new command."""
        self.samples = MemorySamples(_MIN_SAMPLE_INTERVAL_SECONDS)
        self._previous_peak_bytes = self._cgroup_peak_bytes
        self._max_page_cache_bytes = 0

    def locate_cgroup(self) -> None:
        """Set `cgroup` if it is accessible. The pid may be from another machine, so the path must contain the id."""
        metadata = self._engine.inspect_container(self._container_name)
        pid = metadata["State"].get("Pid", 0)
        if (cpu_cgroup := find_cgroup(pid, "cpuacct")) and metadata["Id"] in str(cpu_cgroup):
            self._cpu_meter.cgroup = cpu_cgroup
        cgroup = find_cgroup(pid, "memory")
        if cgroup and metadata["Id"] in str(cgroup) and (cgroup / "memory.stat").exists():
            self.cgroup = cgroup

    def take_sample(self) -> None:
        if not self.cgroup and not self._has_started_stats_thread:
            self._has_started_stats_thread = True
            with suppress(RuntimeError):  # No thread can be started during interpreter shutdown.
                start_thread("memory", self._collect_engine_stats)
        self.samples.add_sample(self._read_usage())
        self._cpu_meter.take_sample()

    def measure_peak(self) -> int | None:
        """Return the peak bytes of the command that has just exited, or None if there are too few samples."""
        # In a reused container, the peak counter describes this command only if it exceeded all previous commands.
        is_exact = self._read_cgroup_peak() > self._previous_peak_bytes and self._read_usage() is not None
        if not is_exact and not self.samples.is_sufficient:
            return None
        has_new_peak = self._cgroup_peak_bytes > self._previous_peak_bytes
        counter_bytes = self._cgroup_peak_bytes - self._max_page_cache_bytes if has_new_peak else 0
        return max(self.samples.max_bytes, counter_bytes) or None

    def _read_usage(self) -> int | None:
        """Return the cgroup's unreclaimable bytes, and update the maximums of its peak counter and page cache."""
        if not self.cgroup:
            return None
        used_bytes = _get_unreclaimable_bytes(read_counters(self.cgroup / "memory.stat"))
        if used_bytes is None:
            return None
        self._read_cgroup_peak()
        page_cache_bytes = self._read_counter("memory.current", "memory.usage_in_bytes") - used_bytes
        self._max_page_cache_bytes = max(self._max_page_cache_bytes, page_cache_bytes)
        return used_bytes

    def _read_cgroup_peak(self) -> int:
        peak_bytes = self._read_counter("memory.peak", "memory.max_usage_in_bytes")
        self._cgroup_peak_bytes = max(self._cgroup_peak_bytes, peak_bytes)
        return peak_bytes

    def _read_counter(self, v2_name: str, v1_name: str) -> int:
        if not self.cgroup:
            return 0
        return int(read_kernel_file(f"{self.cgroup}/{v2_name}") or read_kernel_file(f"{self.cgroup}/{v1_name}") or 0)

    def _collect_engine_stats(self) -> None:
        with suppress(BackendUnavailable):
            self.locate_cgroup()
            if not self.cgroup:
                for stats in self._engine.stream_memory_stats(self._container_name):
                    self.samples.add_sample(_get_unreclaimable_bytes(stats.get("stats") or {}))


class OomWatcher:
    """A pollable file that receives a cgroup's OOM notifications.

    The cgroup's counters disappear when its container exits, so call `read_events` each time a poll reports the file.

    Attributes:
        event_mask: The events to poll for.
        oom_killed: Whether the OOM killer has killed a process in the cgroup.
    """

    def __init__(self, cgroup: Path) -> None:
        self._cgroup = cgroup
        self._is_v2 = (cgroup / "memory.events").exists()
        self._notification_count = 0
        self.event_mask = select.POLLPRI if self._is_v2 else select.POLLIN
        self.oom_killed = False
        source = cgroup / "memory.events" if self._is_v2 else os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._file = open(source, "rb", buffering=0)  # noqa: SIM115
        if not self._is_v2:
            with open(cgroup / "memory.oom_control") as control_file:
                (cgroup / "cgroup.event_control").write_text(f"{self.fileno()} {control_file.fileno()}")

    def fileno(self) -> int:
        return self._file.fileno()

    def read_events(self) -> bool:
        """Update `oom_killed`, and return whether the cgroup still exists."""
        with suppress(OSError, ValueError):
            if self._is_v2:
                self.oom_killed |= bool(_OOM_KILL_PATTERN.search(os.pread(self.fileno(), 4096, 0).decode()))
                return True
            self._notification_count += int.from_bytes(self._file.read(8) or b"", "little")
            counters = read_kernel_file(self._cgroup / "memory.oom_control")
            # Under cgroups v1, removing the cgroup also sends one notification.
            has_oom_notification = self._notification_count > (0 if counters else 1)
            self.oom_killed |= has_oom_notification or bool(_OOM_KILL_PATTERN.search(counters))
            return bool(counters)
        return False

    def close(self) -> None:
        self._file.close()


def _get_unreclaimable_bytes(memory_stat: Mapping[str, int]) -> int | None:
    """Return the anonymous and shared memory in a `memory.stat` of cgroups v1 or v2."""
    anonymous_bytes = memory_stat.get("anon", memory_stat.get("rss"))
    return None if anonymous_bytes is None else anonymous_bytes + memory_stat.get("shmem", 0)
