"""A container's logs: forwarded to the plugins line by line, with a tail retained for errors. Memory is bounded."""

import logging
from collections.abc import Callable, Collection

from dunnage._definition.redactor import Redactor
from dunnage._definition.streams import Stream
from dunnage._staging.outputs.output import MAX_OUTPUT_BYTES
from dunnage.errors import strip_escapes

logger = logging.getLogger("dunnage")

_TAIL_BYTES = 16 * 1024
_MAX_MESSAGE_LENGTH = 4000
_MAX_LINE_BYTES = 64 * 1024


class Logs:
    """Takes the two streams in chunks, and passes `on_lines` complete lines that are safe to print.

    Attributes:
        captured: The exact bytes of each stream that is an output. Those are not forwarded.
    """

    def __init__(
        self,
        on_lines: Callable[[Stream | None, str], None],
        redactor: Redactor,
        captured_streams: Collection[Stream] = (),
    ) -> None:
        self.captured = {stream: bytearray() for stream in captured_streams}
        self.redactor = redactor
        self._on_lines = on_lines
        self._partial_lines = dict.fromkeys(Stream, b"")
        self._tail = b""

    def write(self, stream: Stream, chunk: bytes) -> None:
        if stream in self.captured and len(self.captured[stream]) <= MAX_OUTPUT_BYTES:
            self.captured[stream] += chunk
        data = self._partial_lines[stream] + chunk
        # A progress bar ends its lines with a carriage return. A last one may be half of CRLF.
        end = self.redactor.find_safe_end(data, max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1)
        if len(data) - end > _MAX_LINE_BYTES + 2 * self.redactor.max_match_length:
            data = self.redactor.redact(data)
            end = max(len(data) - self.redactor.max_match_length, 0)  # the rest may begin a secret
        self._partial_lines[stream] = data[end:]
        self._emit_lines(stream, data[:end])

    def finish(self) -> str:
        """Flush the last lines, and return the tail of both streams."""
        for stream, rest in self._partial_lines.items():
            self._emit_lines(stream, rest and rest + b"\n")
        self._partial_lines = dict.fromkeys(Stream, b"")
        return self._sanitize(self._tail, keep_colours=False)

    def log_message(self, message: str) -> None:
        """Log a message from Dunnage itself."""
        message = self._sanitize(self.redactor.redact(message.encode(errors="replace")), keep_colours=False)
        if len(message) > _MAX_MESSAGE_LENGTH:
            message = f"{message[:_MAX_MESSAGE_LENGTH]}..."
        logger.info("%s", message)
        self._on_lines(None, f"{message}\n")

    def _emit_lines(self, stream: Stream, lines: bytes) -> None:
        if not lines:
            return
        lines = self.redactor.redact(lines)
        self._tail = (self._tail + lines[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        if stream not in self.captured:
            self._on_lines(stream, self._sanitize(lines, keep_colours=True).removesuffix("\n") + "\n")

    def _sanitize(self, lines: bytes, *, keep_colours: bool) -> str:
        text = lines.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
        if self.redactor.max_match_length:
            # An escape in the middle of a secret, as from `grep --color`, prevents the first redaction from matching.
            stripped = strip_escapes(text)
            if (redacted := self.redactor.redact_text(stripped)) != stripped:
                return redacted
        return strip_escapes(text, keep_colours=keep_colours)
