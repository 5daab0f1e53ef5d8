"""The owner ID that labels the containers and directories of a process, and a test for whether that process is dead."""

import os
from functools import cache
from pathlib import Path
from zlib import crc32

OWNER_LABEL = "dunnage.owner"


def current_owner() -> str:
    """Return the owner ID of this process, `machine_id.pid.start_time`, which is a valid Kubernetes label value."""
    return _format_owner(os.getpid())


def is_owner_dead(owner: str) -> bool:
    """Return whether the process `owner` has certainly exited. A process on another machine is treated as alive."""
    machine_id, _, process_id = owner.partition(".")
    pid, _, start_time = process_id.partition(".")
    if machine_id != _get_machine_id() or not pid.isdecimal():
        return False
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return _read_start_time(int(pid)) not in (start_time, "0")


@cache
def _format_owner(pid: int) -> str:
    return f"{_get_machine_id()}.{pid}.{_read_start_time(pid)}"


@cache
def _get_machine_id() -> str:
    """Return an ID for this machine and PID namespace, since a PID is meaningful only in its own namespace."""
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    identity = f"{os.uname().nodename} {_read_text_or_empty('/etc/machine-id')} {namespace}"
    return f"{crc32(identity.encode()):08x}"


def _read_start_time(pid: int) -> str:
    """Return the start time of process `pid`, which detects PID reuse, or "0" if it is unknown."""
    fields = _read_text_or_empty(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return "0" if not fields else "zombie" if fields[0] == "Z" else fields[19]


def _read_text_or_empty(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
