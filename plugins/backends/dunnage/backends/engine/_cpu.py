"""Measure the CPU time of a container's command from its cgroup."""

import time
from pathlib import Path

from dunnage.backends._machine import read_counters, read_kernel_file

_MAX_UNSAMPLED_FRACTION = 0.1


class CpuMeter:
    """Reads a cgroup's CPU counter, which covers all its processes.

    The cgroup disappears when its container exits, so the last sample substitutes for the final value.

    Attributes:
        cgroup: The container's cgroup for the `cpuacct` controller, or None if this process cannot access it.
    """

    def __init__(self) -> None:
        self.cgroup: Path | None = None
        self.reset(is_new_container=True)

    def reset(self, *, is_new_container: bool) -> None:
        """Start the measurement of a new command."""
        self._initial_seconds = self._sampled_seconds = 0.0 if is_new_container else self._read_counter()
        self._start_time = self._sample_time = time.monotonic()
        self._removal_time: float | None = None
        self._is_sample_final = False

    def take_sample(self) -> None:
        if not self.cgroup:
            return
        is_empty = not read_kernel_file(f"{self.cgroup}/cgroup.procs")  # Podman keeps an empty cgroup for a moment.
        if (cpu_seconds := self._read_counter()) is not None:
            self._sampled_seconds, self._sample_time, self._is_sample_final = cpu_seconds, time.monotonic(), is_empty
        else:
            self._removal_time = self._removal_time or time.monotonic()

    def measure_seconds(self) -> float | None:
        """Return the CPU time of the command that has exited, or None if too much of its runtime was not sampled."""
        self.take_sample()
        if not self.cgroup or self._initial_seconds is None or self._sampled_seconds is None:
            return None
        if self._removal_time and not self._is_sample_final:
            runtime_seconds = self._removal_time - self._start_time
            if self._removal_time - self._sample_time > _MAX_UNSAMPLED_FRACTION * runtime_seconds:
                return None
        return self._sampled_seconds - self._initial_seconds

    def _read_counter(self) -> float | None:
        if not self.cgroup:
            return None
        if nanoseconds := read_kernel_file(f"{self.cgroup}/cpuacct.usage"):
            return int(nanoseconds) / 1e9
        microseconds = read_counters(f"{self.cgroup}/cpu.stat").get("usage_usec")
        return None if microseconds is None else microseconds / 1e6
