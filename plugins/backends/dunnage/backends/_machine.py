"""Read the local machine's resources and cgroups. Outside Linux, only the CPU count and memory size are available."""

import os
from glob import glob
from pathlib import Path

from dunnage._execution.request import Capacity

CGROUP_ROOT = Path("/sys/fs/cgroup")
_CPU_LIMIT_FILES = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")


def get_local_capacity() -> Capacity:
    """Return the resources available to this process, within its CPU affinity and cgroup limits."""
    cpu_limits: list[float] = [os.process_cpu_count() or 1]
    for cgroup in _list_cgroup_ancestry(find_cgroup("self", "cpu")):
        fields = " ".join(read_kernel_file(cgroup / name) for name in _CPU_LIMIT_FILES).split()
        if fields and fields[0].isdecimal():
            cpu_limits.append(int(fields[0]) / int(fields[1]))
    memory_limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for cgroup in _list_cgroup_ancestry(find_cgroup("self", "memory")):
        limit = read_kernel_file(cgroup / "memory.max") or read_kernel_file(cgroup / "memory.limit_in_bytes")
        if limit.isdecimal():
            memory_limits.append(int(limit))
    return Capacity(min(cpu_limits), min(memory_limits), local_gpus())


def local_gpus() -> int:
    """Return the number of NVIDIA GPUs on this machine."""
    return len(glob("/dev/nvidia[0-9]*"))


def find_cgroup(pid: int | str, controller: str) -> Path | None:
    """Return the directory of the cgroup of `pid` for `controller`, under cgroups v1 or v2."""
    unified_cgroup = None
    for line in read_kernel_file(f"/proc/{pid}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            return CGROUP_ROOT / controller / path.lstrip("/")
        if not controllers:
            unified_cgroup = CGROUP_ROOT / path.lstrip("/")
    return unified_cgroup


def read_kernel_file(path: str | Path) -> str:
    """Return the stripped text of a file in /proc or /sys, or "" if it is missing or disappears during the read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.readall()).strip()
    except OSError:
        return ""


def read_counters(path: str | Path) -> dict[str, int]:
    """Parse a file in /proc or /sys whose lines start with a name and an integer."""
    rows = (line.split() for line in read_kernel_file(path).splitlines())
    return {fields[0].rstrip(":"): int(fields[1]) for fields in rows if len(fields) > 1 and fields[1].isdecimal()}


def _list_cgroup_ancestry(cgroup: Path | None) -> list[Path]:
    if cgroup is None:
        return []
    return [directory for directory in (cgroup, *cgroup.parents) if directory.is_relative_to(CGROUP_ROOT)]
