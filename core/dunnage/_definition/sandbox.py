"""Confine a container that processes untrusted input."""

from dataclasses import dataclass

from dunnage._definition.policies import Duration, Timeout, to_seconds
from dunnage._definition.resources import Quantity, Resources, parse_quantity
from dunnage.errors import DefinitionError


@dataclass(frozen=True)
class Sandbox:
    """The limits of a confined container. `sandbox=True` is `Sandbox()`.

    It always has no network, no capabilities, no way to gain privileges, a user that is not root, and a read-only root
    file system with a writable `/tmp`.

    Attributes:
        pids: The maximum number of processes and threads.
        memory: The memory limit, unless the task's `resources` set one. What is written to `/tmp` counts.
        timeout: The maximum runtime, unless the task's `timeout` sets one.
        max_output: The maximum size of what it writes to its input and output directories, and of what it prints.
    """

    pids: int = 256
    memory: Quantity = "1Gi"
    timeout: Duration = 300
    max_output: Quantity = "1Gi"

    def __post_init__(self) -> None:
        if type(self.pids) is not int or self.pids < 1:
            raise DefinitionError(f"a Sandbox's pids must be an int >= 1, got {self.pids!r}")
        if not to_seconds(Timeout(self.timeout).max_runtime) or not Resources(memory=self.memory).memory:
            raise DefinitionError("a Sandbox always has a timeout and a memory limit")
        if self.max_output_bytes < 1:
            raise DefinitionError(f"max_output={self.max_output!r} is under a byte; write '512Mi' or '2Gi'")

    @property
    def max_output_bytes(self) -> int:
        """`max_output` as a number."""
        return int(parse_quantity("max_output", self.max_output))
