"""The handle of one attempt of a call that shares its container, as an item of a batch or in a worker."""

import copy
import os
import shutil
import stat
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from dunnage.backends import Handle, Monitor, OneShotEvent, Outcome, Request, Workspace
from dunnage.errors import ContainerFailed, OutputError
from dunnage.hookspecs import ContainerEntry, ContainerFileSystem
from dunnage_python.container.protocol import ItemResult


@dataclass(frozen=True)
class ItemOutcome(Outcome):
    """An outcome that includes the item's `result`, which is None if the container ended without a report."""

    result: ItemResult | None = None


class ItemHandle(Handle):
    """Passes itself to `submit`, and returns the outcome that it is then given.

    Args:
        submit: Calls `finish` before it returns or, if `is_asynchronous`, later on another thread.
        scratch_paths: The input files that were written for this call alone.
        needs_files: Whether the cache or a destination reads the outputs, which must then be on disk.

    Attributes:
        on_stop: Is set while the item runs. It returns whether the container is stopped too, and `finish` will follow.
    """

    monitor: Monitor

    def __init__(
        self,
        request: Request,
        submit: Callable[[ItemHandle], None],
        scratch_paths: Collection[str],
        *,
        is_asynchronous: bool,
        needs_files: bool,
    ) -> None:
        self.workspace: Workspace = Workspace(request.scratch)
        self.request = request
        self.scratch_paths = scratch_paths
        self.is_stopped = False
        self.on_stop: Callable[[], bool] = lambda: False
        self._submit = submit
        self._is_asynchronous = is_asynchronous
        self._needs_files = needs_files
        self._done = OneShotEvent()
        self._lock = threading.Lock()
        self._outcome: ItemOutcome | BaseException | None = None
        self._has_directory = False

    def start(self, monitor: Monitor) -> Iterator[OneShotEvent]:
        self.monitor = monitor
        if self._is_asynchronous:
            self._submit(self)
            yield self._done

    def run(self, monitor: Monitor) -> Outcome:
        if not self._is_asynchronous:
            self._submit(self)
        with self._lock:
            outcome = self._outcome
        if self.is_stopped or outcome is None:
            raise ContainerFailed(f"task {self.request.task!r} was stopped")
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def stop(self) -> None:
        self.is_stopped = True
        if not self.on_stop():
            self._done.set()

    def take_output_directory(self, path: str) -> None:
        """Move the item's output directory out of the container's workspace."""
        with self._lock:
            if self.is_stopped:  # Its scratch path may have been removed already.
                return
            os.mkdir(self.workspace.root, 0o700)
            shutil.move(path, self.workspace.outputs)
            if not stat.S_ISDIR(os.lstat(self.workspace.outputs).st_mode):
                os.unlink(self.workspace.outputs)
                raise OutputError(f"task {self.request.task!r} replaced its output directory")
            self._has_directory = True

    def set_outcome(self, outcome: ItemOutcome | BaseException) -> None:
        """An error is copied, since each call sets its own `record` on it."""
        if isinstance(original := outcome, BaseException) and self._is_asynchronous:
            outcome = copy.copy(original).with_traceback(original.__traceback__)
            outcome.__cause__ = original.__cause__
        self._outcome = outcome

    def finish(self) -> None:
        """Resume the call."""
        self.on_stop = lambda: False
        self._done.set()

    def open_file_system(self, directories: Mapping[str, str]) -> ContainerFileSystem:
        assert isinstance(self._outcome, ItemOutcome)
        contents = self._outcome.result.contents if self._outcome.result else {}
        if not (self._has_directory or self._needs_files):
            return _MemoryFileSystem(self.workspace, directories, contents)
        _write_outputs(self.workspace, contents)
        return super().open_file_system(directories)

    def close(self) -> None:
        with self._lock:  # Wait for `take_output_directory`.
            self.is_stopped = True
        if self._has_directory or self._needs_files:
            self.workspace.remove()


class _MemoryFileSystem(ContainerFileSystem):
    """An output directory of regular files, which are written to `workspace` only if a converter needs a path."""

    def __init__(self, workspace: Workspace, directories: Mapping[str, str], contents: Mapping[str, bytes]) -> None:
        super().__init__(os.path.dirname(workspace.root), directories, output_names=contents)
        self._workspace = workspace
        self._contents = {f"{self.output_directory}/{name}": content for name, content in contents.items()}

    def resolve(self, path: str) -> ContainerEntry:
        if path not in self._contents:
            raise OutputError(f"it leads to {path}, which does not exist")
        status = os.stat_result((stat.S_IFREG | 0o644, 0, 0, 1, 0, 0, len(self._contents[path]), 0, 0, 0))
        return ContainerEntry(path, self._workspace.outputs + path.removeprefix(self.output_directory), status)

    def read_file(self, file: ContainerEntry) -> bytes:
        return self._contents[file.path]

    def fetch_file(self, file: ContainerEntry) -> str:
        if not os.path.exists(file.local_path):
            _write_outputs(self._workspace, {os.path.basename(file.path): self._contents[file.path]})
        return file.local_path


def _write_outputs(workspace: Workspace, contents: Mapping[str, bytes]) -> None:
    os.makedirs(workspace.outputs, exist_ok=True)
    for name, content in contents.items():
        with open(f"{workspace.outputs}/{name}", "xb") as file:  # This mode follows no symlink of the container's.
            file.write(content)
