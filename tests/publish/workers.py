"""Processes that publish on request, and that can be killed or paused at any step.

They are forked from a single-threaded server that has imported Dunnage, since a test may need a hundred of them.
"""

import itertools
import os
import signal
import socket
import subprocess
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from dunnage import runtime
from dunnage.errors import DunnageError
from dunnage_objectstore.store import ObjectStore
from dunnage_state import Database
from tests.publish.tasks import OUTPUT_TYPES, make_listing_task, make_writer_task

TIMEOUT_SECONDS = 120
KILLED = "killed"
PAUSED = "paused"
WRITE_EVENTS = {"os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink"}


class Worker:
    def __init__(self, connection):
        self._connection = connection
        connection.send((dict(os.environ), os.getcwd()))

    def submit(self, outputs, options, *arguments, kill_at=None, suspend_at=None):
        """Start a call. With two `arguments` it is of `make_writer_task`, and with three of `make_listing_task`.

        `kill_at` is the index of a write to the target or the index. `suspend_at` is the name of an audit event, which
        a space and a file name may follow.
        """
        self._connection.send((outputs, options, arguments, kill_at, suspend_at))

    def receive(self):
        """Return None for a success, or the error's message, PAUSED or KILLED."""
        assert self._connection.poll(TIMEOUT_SECONDS)
        try:
            return self._connection.recv()
        except EOFError:
            return KILLED

    def call(self, *arguments, **settings):
        self.submit(*arguments, **settings)
        return self.receive()

    def resume(self):
        self._connection.send("resume")

    def stop(self, request="exit"):
        """End the process with `request`, which is "exit" or "kill", and wait until it has released its locks."""
        if not self._connection.closed:
            try:
                self._connection.send(request)
                while self.receive() != KILLED:
                    pass
            except ConnectionError:
                pass
            self._connection.close()


class WorkerPool:
    def __enter__(self):
        self._socket, server_socket = socket.socketpair()
        with server_socket:
            command = [sys.executable, "-m", __name__]
            self._server = subprocess.Popen(command, stdin=server_socket, cwd=Path(__file__).parents[2])
        self._workers = []
        return self

    def __exit__(self, *exc_info):
        self._socket.close()
        self._server.wait(TIMEOUT_SECONDS)

    def start_worker(self):
        client_socket, worker_socket = socket.socketpair()
        with worker_socket:
            socket.send_fds(self._socket, [b"x"], [worker_socket.fileno()])
        self._workers.append(Worker(Connection(client_socket.detach())))
        return self._workers[-1]

    def stop_workers(self):
        while self._workers:
            self._workers.pop().stop("kill")


def install_step_hook(on_step):
    """Call `on_step(event, file_name)` before each write to `results`, to the publishing index or to a store."""
    results = os.path.realpath("results")

    def handle_audit_event(event, arguments):
        if event in WRITE_EVENTS and any(str(path).startswith(results) for path in arguments):
            on_step(event, os.path.basename(str(arguments[0])))

    def wrap_method(cls, name, is_step):
        def call_method(self, *arguments):
            if is_step(self):
                on_step(name, "")
            return method(self, *arguments)

        method = getattr(cls, name)
        setattr(cls, name, call_method)

    sys.addaudithook(handle_audit_event)
    wrap_method(Database, "write_many", lambda database: database.path.parent.name == "published")
    wrap_method(ObjectStore, "upload", lambda store: True)
    wrap_method(ObjectStore, "delete", lambda store: True)


def serve_calls(connection):
    environment, directory = connection.recv()
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)
    step_counter = kill_at = suspend_at = None

    def handle_step(event, name):
        nonlocal suspend_at
        if next(step_counter) == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
        if suspend_at in (event, f"{event} {name}"):
            suspend_at = None
            connection.send(PAUSED)
            if connection.recv() == "kill":
                os.kill(os.getpid(), signal.SIGKILL)

    install_step_hook(handle_step)
    while not isinstance(request := connection.recv(), str):
        outputs, options, arguments, kill_at, suspend_at = request
        step_counter = itertools.count()
        try:
            call_task(outputs, options, *arguments)
            connection.send(None)
        except DunnageError as error:
            connection.send(f"{type(error).__name__}: {error}")
    kill_at = None
    if request == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    runtime.shutdown()


def call_task(outputs, options, *arguments):
    """`outputs` is a key of OUTPUT_TYPES, or a dict of them by name."""
    if isinstance(outputs, str):
        output = OUTPUT_TYPES[outputs]
    else:
        output = {name: OUTPUT_TYPES[key] for name, key in outputs.items()}
    return (make_writer_task if len(arguments) == 2 else make_listing_task)(output, **options)(*arguments)


def serve_forks():
    make_writer_task(OUTPUT_TYPES["bam"], publish={"o": "unused"}, cache="auto").preview({"text": "", "files": "o"})
    for name in ("sqlite3", "dunnage._execution.call", "dunnage_cache.session", "dunnage_host.backend"):
        __import__(name)
    with socket.socket(fileno=os.dup(0)) as server_socket:
        while descriptors := socket.recv_fds(server_socket, 1, 1)[1]:
            if os.fork() == 0:
                try:
                    supervise_worker(Connection(descriptors[0]))
                except BaseException:
                    traceback.print_exc()
                finally:
                    os._exit(0)
            os.close(descriptors[0])
            os.waitpid(-1, os.WNOHANG)


def supervise_worker(connection):
    """Keep `connection` open until the worker is reaped, so that its end of file follows the release of its locks."""
    if (pid := os.fork()) == 0:
        serve_calls(connection)
    else:
        os.waitpid(pid, 0)


if __name__ == "__main__":
    serve_forks()
