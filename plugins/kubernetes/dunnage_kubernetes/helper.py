"""Run scripts in the helper container of a Job's pod."""

import base64
import errno
import stat
import time
from collections.abc import Callable, Generator, Iterable, Iterator

from dunnage.backends import Stream
from dunnage.errors import BackendUnavailable, ContainerFailed
from dunnage_kubernetes import scripts
from dunnage_kubernetes.api import TransientError
from dunnage_kubernetes.job import Job
from dunnage_kubernetes.manifest import HELPER_CONTAINER
from dunnage_kubernetes.pod_exec import CommandFailedError, Frame

_MAX_STDERR_BYTES = 2000
_NODE_TIMEOUT_SECONDS = 15 * 60  # Kubernetes evicts the pods of an unresponsive node after 5 minutes by default.


class HelperContainer:
    """The `action` parameter of each method completes the error message "the helper container could not ..."."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def call_with_retries[T](self, operation: Callable[[], T], *, is_resumable: bool = False) -> T:
        """Retry `operation` after a lost connection. That is safe because every script is idempotent."""
        job, first_timeout_time = self._job, None
        while True:
            try:
                return job.cluster.api.call_with_retries(operation, job.check_alive, is_resumable=is_resumable)
            except TransientError:
                if not job.pod.is_node_unresponsive:
                    raise
            first_timeout_time = first_timeout_time or time.monotonic()
            if time.monotonic() - first_timeout_time > _NODE_TIMEOUT_SECONDS:
                raise job.make_pod_error(f"is on the unresponsive node {job.pod.node_name}", is_interruption=True)

    def stream_frames(self, script: str, *arguments: object, stdin: Iterable[bytes] | None = None) -> Iterator[Frame]:
        """Run `script` once, and yield its standard output and standard error."""
        job, argv = self._job, ["sh", "-c", script, "dunnage", *map(str, arguments)]
        return job.cluster.exec_client.run_command(job.pod.name, HELPER_CONTAINER, argv, stdin, job.check_alive)

    def stream_stdout(
        self, action: str, script: str, *arguments: object, stdin: Iterable[bytes] | None = None
    ) -> Iterator[bytes]:
        """Run `script` once, and yield its standard output."""
        stderr_tail = b""
        try:
            for stream, chunk in self.stream_frames(script, *arguments, stdin=stdin):
                if stream is Stream.STDOUT:
                    yield chunk
                else:
                    stderr_tail = (stderr_tail + chunk)[-_MAX_STDERR_BYTES:]
        except CommandFailedError as error:
            self._job.check_alive()
            stderr_text = stderr_tail.decode(errors="replace").strip()
            raise CommandFailedError(f"the helper container could not {action} ({error}): {stderr_text}") from None

    def run_script(self, action: str, script: str, *arguments: object) -> bytes:
        """Run `script` with retries, and return its standard output."""
        return self.call_with_retries(lambda: b"".join(self.stream_stdout(action, script, *arguments)))

    def read_secrets(self) -> list[bytes]:
        encoded_values = self.run_script("read the secrets", scripts.READ_SECRETS).split(b",")[:-1]
        return list(map(base64.b64decode, encoded_values))

    def measure_entries(self) -> Generator[int]:
        """Yield the size of each entry in the input and output directories, for `Sandbox.max_output`.

        A sparse file counts with its apparent size, and hard links to one file count once.
        """
        seen_inodes, partial_stdout_line, partial_stderr_line = set(), b"", b""
        try:
            for stream, chunk in self.stream_frames(scripts.MEASURE_ENTRIES):
                if stream is Stream.STDERR:
                    *lines, partial_stderr_line = (partial_stderr_line + chunk).split(b"\n")
                    if not all(line.endswith(b"No such file or directory") for line in lines):
                        raise OSError(errno.EIO, "the helper container cannot list the directory")
                    continue
                *lines, partial_stdout_line = (partial_stdout_line + chunk).split(b"\n")
                for mode, size, block_count, inode in map(bytes.split, lines):
                    is_new_file = stat.S_ISREG(int(mode, 16)) and inode not in seen_inodes
                    seen_inodes.add(inode)
                    # Blocks allocated past the end of the file count, less a margin for file system preallocation.
                    yield max(int(size), int(block_count) * 512 // 2 - 4096) if is_new_file else 0
        except ContainerFailed as error:  # The thread that follows the logs reports this failure.
            raise BackendUnavailable(str(error)) from error
