"""The classes that a plugin implements to put output files somewhere other than the call's output directory."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager

from dunnage._staging.inputs.plan import InputPlan
from dunnage._staging.outputs.file_system import ContainerEntry
from dunnage._staging.outputs.materializer import FileMaterializer
from dunnage.errors import DunnageError, StorageError
from dunnage.storage import Storage, is_remote, to_local_path


class OutputTransaction(ABC):
    """Writes one call's outputs to a destination, completely or not at all.

    Each read of the outputs stages them, calls `prepare` and `commit` if it succeeds, and always calls `reset`. A
    retry, or a run after an unusable cache entry, reads them again. `commit` sets `committed_locations`, by output.
    """

    committed_locations: Mapping[str, list[str]] = frozendict()

    @abstractmethod
    def check_writable(self) -> None:
        """Raise, before the container runs, if `commit` would fail."""

    @abstractmethod
    def stage_output(
        self, name: str, paths: str | Mapping[str, str], materializer: FileMaterializer
    ) -> AbstractContextManager[None]:
        """Enclose the conversion of output `name`. `paths` is its container path, or a Glob's matches by name."""

    @abstractmethod
    def stage_file(self, path: str, entry: ContainerEntry, sidecar_name: str | None) -> str | None:
        """Stage the file at container path `path`, or a sidecar of it. Return its final location, or None to skip."""

    @abstractmethod
    def prepare(self) -> None:
        """Raise if the staged files cannot be committed."""

    @abstractmethod
    def commit(self) -> None:
        """Move the staged files to their final locations."""

    @abstractmethod
    def reset(self) -> None:
        """Delete whatever is still staged."""

    @abstractmethod
    def close(self) -> None:
        """End the transaction. It is called at the end of the call, after the workspace is deleted."""


class OutputDestination(ABC):
    """Directs some of one task's outputs to locations that the task's options select."""

    @abstractmethod
    def resolve_targets(self, inputs: InputPlan) -> Mapping[str, str]:
        """Return the path or URI of each output that it handles, by name. It must have no side effects."""

    def list_known_locations(self, targets: Mapping[str, str]) -> list[str]:
        """Return the paths and URIs that a call with these `targets` is known to write, and no other call may."""
        return []

    @abstractmethod
    def begin(
        self, targets: Mapping[str, str], inputs: InputPlan, label: str, cache_key: str | None
    ) -> OutputTransaction:
        """Return the transaction that writes to `targets` for the call that the other arguments identify."""


class WriteErrorWrapper(AbstractContextManager[None]):
    """Converts an OSError from writing to `destination` into StorageError, which is not retried."""

    def __init__(self, destination: str) -> None:
        self._destination = destination

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError) and not isinstance(error, DunnageError):
            raise StorageError(f"the outputs cannot be written to {self._destination}: {error}") from error


def check_destination(option: str, directory: str, storage: Storage) -> None:
    """Raise StorageError, naming `option`, if files could not be created in `directory`, a path or a URI."""
    if is_remote(directory):
        storage.check_writable(directory)
        return
    ancestor = to_local_path(directory)
    while not os.path.lexists(ancestor):
        ancestor = os.path.dirname(ancestor)
    if not os.path.isdir(ancestor) or not os.access(ancestor, os.W_OK | os.X_OK):
        raise StorageError(f"{option} {directory} cannot be used: {ancestor} is not a writable directory")
