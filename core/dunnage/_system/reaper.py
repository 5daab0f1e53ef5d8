"""Remove the containers and scratch paths of a process that was killed, for example by SIGKILL.

A shell blocks on a pipe from that process. The process writes a line to the pipe after its own cleanup. If the shell
reads end-of-file instead, it executes this module.
"""

import os
import subprocess
import sys
import time
from contextlib import closing, suppress

from dunnage._system import scratch
from dunnage._system.owner import current_owner
from dunnage.plugins import Plugins

# Cleanup is repeated because a container that was being created when the process died appears later.
_CLEANUP_DELAYS_SECONDS = (0, 1, 3)


class Reaper:
    """The shell subprocess that monitors this process on behalf of one backend."""

    def __init__(self, backend_name: str) -> None:
        command = [sys.executable, "-P", "-m", __name__, backend_name, current_owner()]
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", 'read line || exec "$@"', "dunnage-reaper", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # The shell must not receive the terminal's SIGINT.
        )

    def cancel(self) -> None:
        """Cancel the cleanup, and wait for the shell to exit."""
        self._process.communicate(b"\n")

    def disown(self) -> None:
        """Close a forked child's copy of the pipe, which would otherwise keep it open after the parent has died."""
        assert self._process.stdin
        self._process.stdin.close()
        self._process.returncode = 0


def reap_orphans(backend_name: str, owner: str) -> None:
    backend_class = Plugins().load_by_name("dunnage_backends", backend_name)
    for delay_seconds in _CLEANUP_DELAYS_SECONDS:
        time.sleep(delay_seconds)
        # There is no process to report an error to, and the next attempt may succeed.
        with suppress(Exception):
            if backend_class:
                with closing(backend_class()) as backend:
                    backend.remove_orphans(owner.__eq__)
        scratch.remove_orphans(owner.__eq__)


if __name__ == "__main__":
    reap_orphans(*sys.argv[1:])
