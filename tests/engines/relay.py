"""A proxy for an engine's socket that simulates an unresponsive engine."""

import socket
import threading
from contextlib import suppress


class Relay:
    """Stops forwarding when it receives data that contains the bytes `suspend_trigger`, until `resume` is called."""

    def __init__(self, path, engine_socket_path):
        self.url = f"unix://{path}"
        self.suspend_trigger = None
        self.suspended = threading.Event()
        self._is_forwarding = threading.Event()
        self._is_forwarding.set()
        self._engine_socket_path = str(engine_socket_path)
        self._server = socket.create_server(str(path), family=socket.AF_UNIX)
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def suspend(self):
        self._is_forwarding.clear()
        self.suspended.set()

    def resume(self):
        self.suspend_trigger = None
        self._is_forwarding.set()

    def close(self):
        self.resume()
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client_socket, engine_socket = self._server.accept()[0], socket.socket(socket.AF_UNIX)
                engine_socket.connect(self._engine_socket_path)
                for sockets in ((client_socket, engine_socket), (engine_socket, client_socket)):
                    threading.Thread(target=self._forward_data, args=sockets, daemon=True).start()

    def _forward_data(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                if self.suspend_trigger and self.suspend_trigger in data:
                    self.suspend()
                self._is_forwarding.wait()
                target.sendall(data)
            self._is_forwarding.wait()
            target.shutdown(socket.SHUT_WR)
