"""A call's log file, which retains only the head and the tail of a large log."""

import os
import threading
from pathlib import Path

RETAINED_BYTES = 1024 * 1024
"""The number of bytes that are retained at each end of a log."""


class LogFile:
    """Appends to a file, and removes its middle when it grows too large.

    The file is complete after each write, so it can be tailed, and it survives a killed process. It is closed between
    writes, because thousands of calls may be running.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self._lock = threading.Lock()
        self._head_end_offset = 0
        self._tail_start_offset = 0
        self._omitted_byte_count = 0

    def append_text(self, text: str) -> None:
        """Append `text`, which consists of complete lines."""
        with self._lock, open(self.path, "ab", opener=_open_owner_only) as file:
            self.size += file.write(text.encode(errors="replace"))
        # Let the tail grow between truncations, to amortize the cost of copying it.
        if self.size > 6 * RETAINED_BYTES:
            self.truncate_middle()

    def truncate_middle(self) -> None:
        """Reduce the file to its head, a line with the number of omitted bytes, and its tail."""
        with self._lock:
            if self.size <= 2 * RETAINED_BYTES + 1024:
                return
            with open(self.path, "r+b") as file:
                if not self._head_end_offset:
                    head = file.read(RETAINED_BYTES)
                    self._head_end_offset = head.rfind(b"\n") + 1 or len(_drop_partial_characters(head))
                    self._tail_start_offset = self._head_end_offset
                file.seek(self.size - RETAINED_BYTES)
                tail = file.read()
                tail = _drop_partial_characters(tail[tail.find(b"\n", 0, -1) + 1 :])
                self._omitted_byte_count += self.size - len(tail) - self._tail_start_offset
                file.seek(self._head_end_offset)
                file.write(f"[... {self._omitted_byte_count:,} bytes of the log were omitted ...]\n".encode())
                self._tail_start_offset = file.tell()
                file.write(tail)
                self.size = file.truncate()


def _drop_partial_characters(data: bytes) -> bytes:
    return data.decode(errors="ignore").encode()


def _open_owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
