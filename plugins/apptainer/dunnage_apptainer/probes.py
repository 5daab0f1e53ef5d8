"""Detect what Apptainer supports by starting containers, since it depends on the kernel, the site and the user."""

import os
import threading
from collections.abc import Sequence
from subprocess import CompletedProcess

from dunnage.storage import Scratch
from dunnage_apptainer import startup
from dunnage_apptainer.flags import format_mount_flag, get_isolation_flags
from dunnage_apptainer.program import Program

# Neither is 0, after which Apptainer would go on to run the image's shell.
_EXIT_TRUE, _EXIT_FALSE = 3, 4


class Prober:
    """Evaluates shell conditions in containers that run no program of their image, and caches the results."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._lock = threading.Lock()
        self._results: dict[tuple[str, ...], CompletedProcess[str]] = {}

    def find_startup_error(self, image_path: str, flags: Sequence[str] = ()) -> str:
        """Return the error with which a container of the image fails to start with `flags`, or "" if it starts."""
        result = self._run_probe(image_path, "true", flags)
        return (result.stderr or f"status {result.returncode}") if result.returncode != _EXIT_TRUE else ""

    def is_directory_missing(self, image_path: str, image_id: str, directory: str) -> bool:
        """Return whether `directory` is missing in a container of the image."""
        condition = f"[ -d {startup.quote_word(directory)} ]"
        return self._run_probe(image_path, condition, (), image_id).returncode == _EXIT_FALSE

    def _run_probe(
        self, image_path: str, condition: str, flags: Sequence[str], image_id: str = ""
    ) -> CompletedProcess[str]:
        key = (image_path, image_id, condition, *flags)
        if result := self._results.get(key):
            return result
        with self._lock, Scratch() as scratch:
            if result := self._results.get(key):
                return result
            os.mkdir(directory := scratch.allocate_path())
            scripts = {
                startup.IMAGE_ENV_SCRIPT: "",
                startup.LAST_SCRIPT: f"{condition} || exit {_EXIT_FALSE}; exit {_EXIT_TRUE}",
            }
            mount_flags = [format_mount_flag(startup.write_script(directory, *script)) for script in scripts.items()]
            result = self._program.run_command(
                "exec", *get_isolation_flags(), *flags, *mount_flags, image_path, startup.UNREACHABLE_COMMAND
            )
            if result.returncode in (_EXIT_TRUE, _EXIT_FALSE):  # A failure of Apptainer itself may be transient.
                self._results[key] = result
            return result
