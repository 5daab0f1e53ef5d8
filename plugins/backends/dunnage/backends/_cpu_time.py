"""Measure the CPU time of a local command, including the processes that their parent never waits for."""

import os
from collections.abc import Iterable

from dunnage.backends._machine import read_kernel_file


class CpuSamples:
    """Supplements the resource usage from `wait4`, which omits daemons and the workers of a fork server.

    The kernel adds a process's CPU time to the parent that reaps it. An orphan is reaped outside the command, so its
    last sample is kept.
    """

    def __init__(self) -> None:
        self._exited_orphan_ticks = 0
        self._ticks_by_orphan: dict[str, int] = {}
        self._latest_ticks = 0
        self._max_ticks = 0

    def add_sample(self, pids: Iterable[str], leader_pid: str) -> None:
        """Record the CPU time of `pids`, the command's live processes. `leader_pid` is its first process."""
        # Parents usually have lower pids. Reading them first avoids counting a child that is reaped meanwhile twice.
        stat_lines = {pid: read_kernel_file(f"/proc/{pid}/stat") for pid in sorted(pids, key=int)}
        fields_by_pid = {pid: line.rpartition(") ")[2].split() for pid, line in stat_lines.items() if line}
        # The fields are utime, stime, cutime and cstime.
        ticks_by_pid = {pid: sum(map(int, fields[11:15])) for pid, fields in fields_by_pid.items()}
        self._exited_orphan_ticks += sum(
            ticks for pid, ticks in self._ticks_by_orphan.items() if pid not in ticks_by_pid
        )
        self._ticks_by_orphan = {
            pid: ticks
            for pid, ticks in ticks_by_pid.items()
            if pid != leader_pid and fields_by_pid[pid][1] not in ticks_by_pid
        }
        self._latest_ticks = self._exited_orphan_ticks + sum(ticks_by_pid.values())
        self._max_ticks = max(self._max_ticks, self._latest_ticks)

    def compute_total_seconds(self, leader_seconds: float) -> float:
        """Return the total CPU time. The latest sample must follow the `wait4` that returned `leader_seconds`."""
        ticks_per_second = os.sysconf("SC_CLK_TCK")
        return max(leader_seconds + self._latest_ticks / ticks_per_second, self._max_ticks / ticks_per_second)
