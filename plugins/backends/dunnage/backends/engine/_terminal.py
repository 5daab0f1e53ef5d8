"""Connect a container to this process's standard streams, which may be a terminal or pipes."""

import os
import select
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from dunnage._definition.streams import Stream
from dunnage._system.threads import start_thread
from dunnage.backends.engine._cold import ColdHandle
from dunnage.backends.engine._container import Container
from dunnage.errors import BackendUnavailable

_STDIN_FILENO = 0
_POLL_SECONDS = 0.1


def run_attached(handle: ColdHandle, container: Container, task_name: str) -> int:
    """Run `container`, which belongs to `handle`, on this process's standard streams, and return its exit code."""
    has_terminal = os.isatty(_STDIN_FILENO)
    handle.start_container(stdin=True, tty=has_terminal)
    exit_event = threading.Event()
    with (
        _use_raw_mode() if has_terminal else nullcontext(),
        open(1, "wb", closefd=False) as stdout,
        open(2, "wb", closefd=False) as stderr,
    ):
        input_thread = start_thread("stdin", _forward_input, container, has_terminal, exit_event)
        try:
            for stream, chunk in container.read_output():
                file = stdout if stream is Stream.STDOUT else stderr
                file.write(chunk)
                file.flush()
        finally:
            exit_event.set()
            input_thread.join(2 * _POLL_SECONDS)
    exit_code = container.wait_for_outcome(task_name, allow_disconnect=not has_terminal).exit_code
    container.take_file_ownership()
    return exit_code


def _forward_input(container: Container, has_terminal: bool, exit_event: threading.Event) -> None:
    """Forward stdin and the terminal's size. A blocking read would consume input typed after the container exits."""
    size = os.terminal_size((0, 0))
    with suppress(OSError):  # Reading a closed terminal raises, whereas a pipe returns EOF.
        while not exit_event.is_set():
            if has_terminal and size != (size := os.get_terminal_size(_STDIN_FILENO)):
                with suppress(BackendUnavailable):
                    container.engine.resize_terminal(container.name, size.columns, size.lines)
            if select.select([_STDIN_FILENO], [], [], _POLL_SECONDS)[0]:
                if not (data := os.read(_STDIN_FILENO, 65536)):
                    break
                container.streams.send_input(data)
    container.streams.close_input()


@contextmanager
def _use_raw_mode() -> Iterator[None]:
    """Put the terminal in raw mode, so that every key, including Ctrl-C, reaches the container."""
    original_attributes = termios.tcgetattr(_STDIN_FILENO)
    tty.setraw(_STDIN_FILENO, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(_STDIN_FILENO, termios.TCSADRAIN, original_attributes)
