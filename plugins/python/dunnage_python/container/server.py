"""Serve request after request through FIFOs in the output directory.

The function's stdout and stderr are two more FIFOs, so nothing that it prints can be mistaken for a report. All that
it prints is in them before the report is written, so the caller needs no delimiter between the logs of two calls.
"""

import os
import re
import resource
import stat
import time
from contextlib import suppress

from .protocol import (
    FIFO_NAMES,
    FRAME_HEADER,
    READY_LINE,
    REPORT_FIFO,
    REQUEST_FIFO,
    STDERR_FIFO,
    STDOUT_FIFO,
    Report,
    Settings,
    get_frame_size,
    pack_report,
    unpack_frame,
)
from .runner import Runner, flush_streams

_OOM_COUNTER_PATHS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
_OOM_COUNT_PATTERN = re.compile(rb"^oom_kill (\d+)", re.MULTILINE)
_MIN_SECONDS_FOR_PEAK_MEMORY = 0.25  # Reading it would be a large part of a shorter call.


def serve_requests(runner: Runner, settings: Settings) -> None:
    """Return when the caller closes the request FIFO."""
    paths = {name: f"{settings.outputs}/{name}" for name in FIFO_NAMES}
    umask = os.umask(0)
    with suppress(OSError):  # The caller then finds no FIFO, and uses a new container for each request.
        for path in paths.values():
            os.mkfifo(path, 0o666)
    os.umask(umask)
    os.write(1, READY_LINE)
    with open(paths[REQUEST_FIFO], "rb") as requests, open(paths[REPORT_FIFO], "wb") as reports:
        for name, descriptor in ((STDOUT_FIFO, 1), (STDERR_FIFO, 2)):
            with open(paths[name], "wb") as stream:
                os.dup2(stream.fileno(), descriptor)
        oom_counter = _open_oom_counter() if settings.has_own_cgroup else None
        while header := requests.read(FRAME_HEADER.size):
            parts = unpack_frame(header + requests.read(get_frame_size(header) - len(header)))
            reports.write(pack_report(_run_request(runner, settings, parts, oom_counter)))
            reports.flush()


def _run_request(runner: Runner, settings: Settings, parts: list[bytes], oom_counter: int | None) -> Report:
    """`parts` has a name and the content of `inputs.json` for each item."""
    pairs = zip(parts[::2], parts[1::2], strict=True)
    items = [runner.make_item(index, name.decode(), data) for index, (name, data) in enumerate(pairs)]
    start_time, initial_cpu_seconds = time.monotonic(), _get_cpu_seconds()
    results = runner.run_items(items)
    flush_streams()
    runner.clear_work_directory()
    for item, result in zip(items, results, strict=True):
        if result.has_files:
            _grant_to_caller(item.outputs, os.stat(settings.outputs))
    is_long = time.monotonic() - start_time >= _MIN_SECONDS_FOR_PEAK_MEMORY
    oom_match = oom_counter is not None and _OOM_COUNT_PATTERN.search(os.pread(oom_counter, 4096, 0))
    return Report(
        results,
        _get_cpu_seconds() - initial_cpu_seconds,
        _read_peak_memory() if is_long else None,
        bool(oom_match and int(oom_match[1])),
    )


def _grant_to_caller(directory: str, caller_status: os.stat_result) -> None:
    """Let the caller, who owns the file of `caller_status`, read, move and delete the tree at `directory`."""
    if os.geteuid() == caller_status.st_uid:
        return
    for parent, _, names in os.walk(directory):
        for path in (parent, *(f"{parent}/{name}" for name in names)):
            mode = os.lstat(path).st_mode
            try:
                os.lchown(path, caller_status.st_uid, caller_status.st_gid)
            except OSError:
                if not stat.S_ISLNK(mode):
                    os.chmod(path, mode | (0o777 if stat.S_ISDIR(mode) else 0o444))


def _get_cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _read_peak_memory() -> int | None:
    """Return the peak resident bytes of this process. `ru_maxrss` would include that of the caller on the host."""
    with suppress(OSError), open("/proc/self/status") as status:
        for line in status:
            if line.startswith("VmHWM:"):
                return 1024 * int(line.split()[1])
    return None


def _open_oom_counter() -> int | None:
    """Return a descriptor of the file in which this process's cgroup counts OOM kills."""
    for path in _OOM_COUNTER_PATHS:
        with suppress(OSError), open(f"{os.path.dirname(path)}/cgroup.procs") as members:
            if str(os.getpid()) in members.read().split():
                return os.open(path, os.O_RDONLY)
    return None
