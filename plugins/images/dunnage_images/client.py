"""Run `docker` or `podman`. Unlike the engine's API, they support BuildKit secrets and every credential store."""

import os
import queue
import subprocess
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from dunnage.backends import ImageMonitor, Redactor, ResolvedImage, start_thread
from dunnage.backends.engine import Engine
from dunnage.errors import ImageError

_POLL_SECONDS = 0.1
_MAX_LOG_LINES = 2000


class EngineCli:
    """The command-line client of one engine. `redacted_values` are removed from its output."""

    def __init__(self, engine: Engine, monitor: ImageMonitor, redacted_values: Sequence[bytes] = ()) -> None:
        self._engine = engine
        self._monitor = monitor
        self._redactor = Redactor(redacted_values)

    def run_command(
        self,
        subcommand: str,
        *arguments: str,
        format_error: Callable[[], str] | None = None,
        on_line: Callable[[str], None] | None = None,
        cwd: str | None = None,
        extra_env: Mapping[str, str] | None = None,
    ) -> None:
        """Run `subcommand`, and pass each line of its output to `on_line`.

        If it fails, raise ImageError with the message `format_error()` and with the output in `logs`.
        """
        command = [*self._engine.client_command(subcommand), *arguments]
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=cwd,
                env={**os.environ, **(extra_env or {})},
            )
        except OSError as error:
            raise ImageError(f"building an image needs the `{command[0]}` command: {error.strerror}") from error
        log_lines: deque[str] = deque(maxlen=_MAX_LOG_LINES)
        line_queue: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        try:
            start_thread("image-log", _enqueue_lines, process, line_queue)
            while raw_line := self._wait_for_line(line_queue):
                line = self._redactor.redact(raw_line).decode(errors="replace").rstrip().rpartition("\r")[2]
                log_lines.append(line)
                if on_line and line:
                    on_line(line)
            exit_code = process.wait()
        finally:
            process.kill()  # The engine aborts a build when its client disconnects.
            process.wait()
        if exit_code:
            image_error = ImageError(format_error() if format_error else f"`{command[0]} {subcommand}` failed")
            image_error.logs = "\n".join(filter(None, log_lines))
            raise image_error

    def _wait_for_line(self, line_queue: queue.SimpleQueue[bytes]) -> bytes:
        while True:
            self._monitor.check()
            try:
                return line_queue.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue


def format_image_id(image: ResolvedImage) -> str:
    """Return the command-line argument that identifies exactly this image."""
    return f"sha256:{image.reference or image.id}"


def _enqueue_lines(process: subprocess.Popen[bytes], line_queue: queue.SimpleQueue[bytes]) -> None:
    assert process.stdout
    with process.stdout:
        for line in process.stdout:
            line_queue.put(line)
    line_queue.put(b"")
