"""Helpers that several test directories share."""

import time
from pathlib import Path

from dunnage import ContainerTask

# Loops until the shell has used 0.3 s of CPU time. Fields 14 and 15 of its `stat` are utime and stime.
USE_CPU_SCRIPT = "until read -r line </proc/self/stat; set -- $line; [ $((${14} + ${15})) -ge 30 ]; do :; done"


def make_shell_task(script, inputs=None, outputs=None, *, name="test", **options):
    """Return a task that runs `script` with `sh -c`. `options` may replace `command`, and must include `image`."""
    return ContainerTask(name, inputs=inputs, outputs=outputs, **{"command": ["sh", "-c", script], **options})


def make_host_task(script, inputs=None, outputs=None, **options):
    """Return a `make_shell_task` that runs on the host backend and prints no logs."""
    return make_shell_task(
        script, inputs, outputs, **{"image": "unused", "backend": "host", "local_logs": False, **options}
    )


def write_file(path, content="x"):
    """Write text or bytes to `path`, create its missing parent directories, and return it as a Path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def wait_until(condition, timeout=30):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(0.05)
    return value
