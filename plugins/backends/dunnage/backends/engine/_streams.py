"""The attached connection to a container's standard streams."""

import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress

from dunnage._definition.streams import Stream

_FRAME_HEADER = struct.Struct(">BxxxL")
_READ_BYTES = 256 * 1024
_STREAMS_BY_ID = frozendict({stream.value: stream for stream in Stream})


class AttachedStreams:
    """Reads and writes an attached socket. Without `tty`, the engine multiplexes stdout and stderr in frames."""

    def __init__(self, connection: socket.socket, *, tty: bool) -> None:
        self.socket = connection
        self._tty = tty
        self._buffer = bytearray()
        self._was_reset = False
        self._is_disconnected = False
        connection.settimeout(None)

    @property
    def is_truncated(self) -> bool:
        """Whether the connection is known to have dropped before the end of the output."""
        return self._was_reset or bool(self._buffer)

    def send_input(self, data: bytes) -> None:
        with suppress(OSError):  # The output then ends too, and the container's state gives the cause.
            self.socket.sendall(data)

    def close_input(self) -> None:
        with suppress(OSError):  # SSLSocket.shutdown would disable reading too.
            socket.socket.shutdown(self.socket, socket.SHUT_WR)

    def is_idle(self) -> bool:
        """Return whether the connection is open and has no unread data."""
        self.socket.settimeout(0)
        try:
            self.socket.recv(1)
        except OSError as error:
            return not isinstance(error, ConnectionError) and not self._buffer
        finally:
            self.socket.settimeout(None)
        return False

    def read_output(self, before_receive: Callable[[], None]) -> Iterator[tuple[Stream, bytes]]:
        """Yield chunks of output until the connection closes. Call `before_receive` before each blocking read."""
        buffer = self._buffer
        while not self._is_disconnected:
            while len(buffer) >= _FRAME_HEADER.size:
                stream_id, size = _FRAME_HEADER.unpack_from(buffer)
                if len(buffer) < (frame_end := _FRAME_HEADER.size + size):
                    break
                chunk = bytes(buffer[_FRAME_HEADER.size : frame_end])
                del buffer[:frame_end]
                yield _STREAMS_BY_ID.get(stream_id, Stream.STDERR), chunk
            try:
                before_receive()
                data = self.socket.recv(_READ_BYTES)
            except OSError, ValueError:  # A ValueError means that another thread has closed the socket.
                self._was_reset = True
                return
            if not data:
                return
            if self._tty:
                yield Stream.STDOUT, data
            else:
                buffer += data

    def disconnect(self) -> None:
        """Interrupt `read_output` from another thread, even if the engine is unresponsive."""
        self._is_disconnected = True
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
