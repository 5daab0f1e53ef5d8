"""Find the processes that a command started, including daemons that left its process group.

Each command gets a unique marker variable in its environment, which its descendants inherit. A process that was started
without the marker, as Apptainer's FUSE helpers are, is found by its parent or session id. This requires Linux's /proc.
"""

import os
import re
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from dunnage._system.owner import current_owner
from dunnage.backends._cpu_time import CpuSamples
from dunnage.backends._machine import read_counters, read_kernel_file

_MARKER_PREFIX = "DUNNAGE_CALL_"
_MARKER_PATTERN = re.compile(rf"(?:^|\0){_MARKER_PREFIX}\w+=([^\0]*)")
_UPPER_DIRECTORY = re.compile(r"[^\0]*fuse-overlayfs\0.*?upperdir=([^,\0]*)")
_MAX_ATTEMPTS = 100


class Descendants:
    """The processes of one command. Create the instance before the command starts.

    Attributes:
        marker: The name and value of the variable to add to the command's environment.
        session_id: The id of the command's session. The caller sets it if the command is a session leader.
        cpu_samples: The processes' CPU time, which `measure_memory` and `kill` sample.
    """

    def __init__(self) -> None:
        # The name is unique, so that a command that itself uses Dunnage propagates both markers.
        self._marker_name = _MARKER_PREFIX + os.urandom(8).hex()
        self.marker = self._marker_name, current_owner()
        self.session_id = ""
        self.cpu_samples = CpuSamples()
        self._preexisting_pids = _list_pids()

    def measure_memory(self) -> int:
        """Return the processes' total memory in bytes, counting shared pages once and excluding the page cache."""
        self.cpu_samples.add_sample(pids := self._find_pids(), self.session_id)
        rollups = (read_counters(f"/proc/{pid}/smaps_rollup") for pid in pids)
        return 1024 * sum(rollup.get("Pss_Anon", 0) + rollup.get("Pss_Shmem", 0) for rollup in rollups)

    def kill(self) -> None:
        self.cpu_samples.add_sample(pids := self._find_pids(), self.session_id)
        # A process may fork between the scan and the signal.
        for _ in range(_MAX_ATTEMPTS):
            if not _kill_processes(pids):
                return
            pids = self._find_pids()

    def _find_pids(self) -> set[str]:
        pids = _list_pids()
        self._preexisting_pids &= pids  # The kernel may reuse the pid of a process that has exited.
        new_pids = pids - self._preexisting_pids
        marked_pids = {pid for pid in new_pids if self._marker_name in _read_environment(pid)}
        return _include_descendants(marked_pids, new_pids, self.session_id)


def open_container_root(pid: int) -> int | None:
    """Return a descriptor on the file system that stores the writes to the root directory of a descendant of `pid`.

    Return None if there is none yet. A FUSE file system hides its size from other user namespaces, so the descriptor
    is then that of the upper directory of its server.
    """
    pids = [str(pid)]
    for descendant_pid in pids:
        upper_directory = _UPPER_DIRECTORY.match(read_kernel_file(f"/proc/{descendant_pid}/cmdline"))
        path = f"/proc/{descendant_pid}/root{upper_directory[1] if upper_directory else ''}"
        with suppress(OSError):
            if not os.path.samefile(path, "/") and os.statvfs(path).f_blocks:
                return os.open(path, os.O_PATH)
        with suppress(OSError):
            for thread_id in os.listdir(directory := f"/proc/{descendant_pid}/task"):
                pids += read_kernel_file(f"{directory}/{thread_id}/children").split()
    return None


def kill_orphans(is_orphan: Callable[[str], bool]) -> int:
    """Kill the processes of every command whose owner satisfies `is_orphan`, and return their count."""
    pids = _list_pids()
    marked_pids = {
        pid for pid in pids if any(map(is_orphan, _MARKER_PATTERN.findall(read_kernel_file(f"/proc/{pid}/environ"))))
    }
    return _kill_processes(_include_descendants(marked_pids, pids))


def _include_descendants(marked_pids: set[str], candidate_pids: set[str], session_id: str = "") -> set[str]:
    """Return `marked_pids` and, transitively, the live `candidate_pids` whose parent or session leader is among them.

    The candidates in the session `session_id` are included too.
    """
    pids_by_ancestor = defaultdict(list)
    for pid in candidate_pids - marked_pids:
        if (status := _read_status(pid)) and status[0] != "Z":
            _, parent_pid, _, leader_pid = status
            pids_by_ancestor[parent_pid].append(pid)
            pids_by_ancestor[leader_pid].append(pid)
    reachable_pids = [*marked_pids, *pids_by_ancestor.pop(session_id, ())]
    for pid in reachable_pids:  # Breadth-first search: the list grows during the iteration.
        reachable_pids += pids_by_ancestor.pop(pid, ())
    return set(reachable_pids)


def _read_status(pid: str) -> list[str]:
    """Return the state, parent pid, process group id and session id of `pid`, or [] if it does not exist."""
    return read_kernel_file(f"/proc/{pid}/stat").rpartition(") ")[2].split()[:4]


def _list_pids() -> set[str]:
    try:
        return set(filter(str.isdecimal, os.listdir("/proc")))
    except OSError:
        return set()


def _read_environment(pid: str) -> str:
    if environment := read_kernel_file(f"/proc/{pid}/environ"):
        return environment
    # During execve, a process briefly has an empty environment and an empty command line.
    for _ in range(_MAX_ATTEMPTS):
        if read_kernel_file(f"/proc/{pid}/cmdline") or _read_status(pid)[:1] not in (["R"], ["D"]):
            break
        time.sleep(0.0005)
    return read_kernel_file(f"/proc/{pid}/environ")


def _kill_processes(pids: Iterable[str]) -> int:
    killed_count = 0
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(int(pid), signal.SIGKILL)
            killed_count += 1
    return killed_count
