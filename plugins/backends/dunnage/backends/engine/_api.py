"""The interface of a container engine's client."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar

from dunnage.errors import BackendUnavailable, ImageError
lazy from dunnage.backends.engine._spec import ContainerSpec

_RESPONSE_TIMEOUT_SECONDS = 300.0
_CLEANUP_TIMEOUT_SECONDS = 15.0
_is_cleaning_up = ContextVar("is_cleaning_up", default=False)


def get_response_timeout() -> float:
    """Return the timeout in seconds that an `Engine` must apply to its next request."""
    return _CLEANUP_TIMEOUT_SECONDS if _is_cleaning_up.get() else _RESPONSE_TIMEOUT_SECONDS


@contextmanager
def use_cleanup_timeout() -> Iterator[None]:
    """Shorten this thread's response timeout, so that an unresponsive engine cannot block a call or the exit."""
    token = _is_cleaning_up.set(True)
    try:
        yield
    finally:
        _is_cleaning_up.reset(token)


class EngineError(BackendUnavailable):
    """The engine returned an error response. `status` is the HTTP status code."""

    def __init__(self, message: str, status: int = 500) -> None:
        super().__init__(message)
        self.status = status


class Engine(ABC):
    """The client of a container engine. The mappings that it returns follow the schemas of Docker's API.

    Each method raises EngineError for an error response, and BackendUnavailable if no response arrives within
    `get_response_timeout()` seconds.
    """

    can_join_networks: ClassVar[bool] = False
    """Whether a container can join another's network with a separate `/etc/hosts`, and either can be removed first."""

    @abstractmethod
    def inspect_image(self, reference: str, platform: str | None) -> Mapping[str, Any]:
        """Return a local image's metadata. If `Id` covers several platforms, `VariantId` identifies the variant."""

    @abstractmethod
    def pull_image(self, reference: str, platform: str | None) -> Iterator[Mapping[str, Any]]:
        """Pull an image with no timeout, and yield the progress records, including error records."""

    @abstractmethod
    def create_container(self, spec: ContainerSpec) -> Sequence[str]:
        """Create a container, and return the engine's warnings."""

    @abstractmethod
    def attach_container(self, name: str, stdin: bool) -> socket.socket:
        """Return a connection to the container's stdout and stderr, and to its stdin if `stdin` is true."""

    @abstractmethod
    def start_container(self, name: str) -> None:
        """Start a container."""

    @abstractmethod
    def resize_terminal(self, name: str, columns: int, lines: int) -> None:
        """Set the size of a container's terminal."""

    @abstractmethod
    def wait_for_exit(self, name: str) -> int:
        """Return the exit code of a container that has exited or is about to."""

    @abstractmethod
    def inspect_container(self, name: str) -> Mapping[str, Any]:
        """Return a container's metadata."""

    @abstractmethod
    def kill_container(self, name: str) -> None:
        """Send SIGKILL to a container."""

    @abstractmethod
    def remove_container(self, name: str) -> None:
        """Force-remove a container and its volumes."""

    @abstractmethod
    def list_containers(self, label: str) -> dict[str, Mapping[str, str]]:
        """Return a mapping from the name or id of each container that has `label` to all of its labels."""

    @abstractmethod
    def put_archive(self, name: str, path: str, archive: Iterable[bytes]) -> None:
        """Extract a tar stream into the container's directory `path`, preserving the owners of its entries."""

    @abstractmethod
    def get_archive(self, name: str, path: str) -> Generator[bytes]:
        """Yield a tar stream of the container's file or directory `path`. Closing it must close the response."""

    def client_command(self, verb: str) -> list[str]:
        """Return the argv prefix that runs `verb`, such as `build`, `push` or `version`, with Docker's arguments."""
        raise ImageError("this engine cannot build images")

    def stream_memory_stats(self, name: str) -> Iterator[Mapping[str, Any]]:
        """Yield a container's `memory_stats` as they are measured, or nothing if they do not itemize page cache."""
        return iter(())

    def reports_oom(self) -> bool:
        """Return whether a container's `OOMKilled` is true whenever the OOM killer killed any of its processes."""
        return True

    def can_skip_network_setup(self) -> bool:
        """Return whether the engine implements `ContainerSpec.skips_network_setup`."""
        return False

    def get_data_directory(self) -> str | None:
        """Return the directory on the engine's machine that holds the files that containers write, if it is known."""
        return None

    def was_signalled(self, name: str, state: Mapping[str, Any]) -> bool:
        """Return whether a client is known to have sent a signal to a container that has exited with `state`."""
        return False

    def accepts_platform(self, metadata: Mapping[str, Any], platform: str) -> bool:
        """Return whether the engine uses an image for `platform`, although its `metadata` names another platform."""
        return False

    @abstractmethod
    def shares_kernel(self) -> bool:
        """Return False if the engine is known to run in a virtual machine or on another machine."""

    @abstractmethod
    def get_machine_resources(self) -> tuple[int, int]:
        """Return the CPU count of the engine's machine, and its memory in bytes."""

    @abstractmethod
    def get_caller_ids(self) -> tuple[int, int] | None:
        """Return the uid and gid in a container that map to those of this process, or None if they are unmapped."""

    @abstractmethod
    def describe(self) -> str:
        """Return the engine's name, version and address."""

    @abstractmethod
    def close(self) -> None:
        """Close the connections."""
