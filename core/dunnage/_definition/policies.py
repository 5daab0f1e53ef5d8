"""The policies for a call's timeouts, retries and caching."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Literal

from dunnage._definition.resources import Quantity, parse_quantity
from dunnage.errors import ContainerFailed, DefinitionError, OutputError, TaskTimeout

Duration = timedelta | float


def to_seconds(duration: Duration | None) -> float:
    """Return `duration` in seconds, or 0 for None."""
    return duration.total_seconds() if isinstance(duration, timedelta) else duration or 0


def _check_duration(name: str, value: object) -> None:
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, timedelta | int | float) or not 0 <= to_seconds(value) < 1e9:
        raise DefinitionError(f"{name} must be a number of seconds or a timedelta, and not negative: got {value!r}")


@dataclass(frozen=True)
class Timeout:
    """Time limits, each in seconds or as a timedelta. Zero or None is no limit.

    Attributes:
        max_runtime: For one attempt's command.
        max_queued_time: For one attempt's wait to start, in Dunnage's queue and in a cluster's.
        deadline: For the whole call: its waits and all its attempts.
    """

    max_runtime: Duration | None = None
    max_queued_time: Duration | None = None
    deadline: Duration | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            _check_duration(f"timeout ({name})", value)


@dataclass(frozen=True)
class Backoff:
    """The delays between a call's attempts, each in seconds or as a timedelta.

    Attributes:
        base: The first delay.
        factor: The ratio of each delay to the previous one.
        cap: The maximum delay.
    """

    base: Duration
    factor: float = 1.0
    cap: Duration | None = None

    def __post_init__(self) -> None:
        _check_duration("Backoff base", self.base)
        _check_duration("Backoff cap", self.cap)
        if not isinstance(self.factor, int | float) or not self.factor >= 1:
            raise DefinitionError(f"Backoff factor must be at least 1, not {self.factor!r}")
        if self.factor > 1 and self.cap is None:
            raise DefinitionError("a Backoff with a factor above 1 needs a cap")

    def delay(self, retry: int) -> float:
        """Return the delay in seconds before the retry with this index."""
        growth = math.exp(min(retry * math.log(self.factor), 100))  # bounded, since floats overflow
        return min(to_seconds(self.base) * growth, math.inf if self.cap is None else to_seconds(self.cap))


@dataclass(frozen=True)
class RetryStrategy:
    """When a failed attempt is followed by another.

    Attributes:
        count: How many more attempts may follow the first.
        backoff: The delays between them.
        on: Only these exit statuses are retried. Running out of memory counts as 137. By default every failure is.
        memory_factor: The ratio of each retry's memory to that of the previous attempt.
        max_memory: The amount at which `memory_factor` stops increasing the memory.
        timeout_factor: The ratio of each retry's `max_runtime` to that of the previous attempt.
        max_interruptions: How many attempts that end in `JobInterrupted` are repeated without using `count`.
    """

    count: int
    backoff: Backoff | None = None
    on: Iterable[int] | int | None = None
    memory_factor: float = 1
    max_memory: Quantity | None = None
    timeout_factor: float = 1
    max_interruptions: int = 3

    def __post_init__(self) -> None:
        if type(self.count) is not int or self.count < 0:
            raise DefinitionError(f"retries must be an int >= 0 or a RetryStrategy, got {self.count!r}")
        if type(self.max_interruptions) is not int or self.max_interruptions < 0:
            raise DefinitionError(f"max_interruptions must be an int >= 0, got {self.max_interruptions!r}")
        if not isinstance(self.backoff, Backoff | None):
            raise DefinitionError(f"backoff must be a Backoff, not {self.backoff!r}")
        if self.on is not None:
            statuses = tuple(self.on) if isinstance(self.on, Iterable) else (self.on,)
            if not statuses or not all(type(status) is int and 0 < status < 256 for status in statuses):
                raise DefinitionError(f"RetryStrategy.on must contain exit statuses from 1 to 255, got {self.on!r}")
            object.__setattr__(self, "on", statuses)
        for name, factor in (("memory_factor", self.memory_factor), ("timeout_factor", self.timeout_factor)):
            if not isinstance(factor, int | float) or not 1 <= factor < math.inf:
                raise DefinitionError(f"{name} must be at least 1, not {factor!r}")
        if self.max_memory is not None and parse_quantity("max_memory", self.max_memory) < 2**20:
            raise DefinitionError(f"max_memory={self.max_memory!r} is under a mebibyte; write '512Mi' or '2Gi'")
        if self.max_memory and self.memory_factor == 1:
            raise DefinitionError("max_memory requires a memory_factor above 1")

    def scale_timeout(self, timeout: Timeout, attempt_index: int) -> Timeout:
        """Return the timeout of the attempt with this index, given that of the first."""
        growth = self.timeout_factor ** min(attempt_index, 100 / math.log(self.timeout_factor + 1))  # floats overflow
        return replace(timeout, max_runtime=min(to_seconds(timeout.max_runtime) * growth, 1e8))

    def should_retry(self, error: Exception) -> bool:
        """Return whether an attempt that failed with `error` is retried."""
        if not isinstance(self.on, tuple):
            return isinstance(error, ContainerFailed | TaskTimeout | OutputError)
        if not isinstance(error, ContainerFailed):
            return False
        return error.exit_code in self.on or (error.oom_killed and 137 in self.on)


@dataclass(frozen=True)
class Cache:
    """Whether results are stored, and what makes two calls the same.

    Attributes:
        behavior: `auto` keys on all that the container can see. `override` keys on the task's name and
            `version_override` instead of its image, command and options.
        serialize: Concurrent equal calls run once; the others wait for that result.
        ignored_inputs: Inputs that are left out of the key.
        salt: Any text. Changing it invalidates earlier results.
        max_age: Older results are not used.
        files: With `copy`, every output is a copy that you may change. With `link`, or its alias `share`, a large one
            is a read-only hard link to the cached file, unless the file system can clone it.
        ignored_resources: The names in `{{.resources.NAME}}` whose values are left out of the key.
    """

    behavior: Literal["auto", "override", "disable"]
    version_override: str | None = None
    serialize: bool = False
    ignored_inputs: Iterable[str] | str = ()
    salt: str = ""
    max_age: Duration | None = None
    files: Literal["copy", "link", "share"] = "copy"
    ignored_resources: Iterable[str] | str = ()

    def __post_init__(self) -> None:
        if self.behavior not in ("auto", "override", "disable"):
            raise DefinitionError(f"cache must be 'auto', 'override', 'disable' or a Cache, not {self.behavior!r}")
        if (self.behavior == "override") != bool(self.version_override) and self.enabled:
            raise DefinitionError("cache behavior 'override' and version_override go together")
        if self.files not in ("copy", "link", "share"):
            raise DefinitionError(f"cache files must be 'copy' or 'link', not {self.files!r}")
        object.__setattr__(self, "files", "copy" if self.files == "copy" else "link")
        _check_duration("cache max_age", self.max_age)
        for field, names in (("ignored_inputs", self.ignored_inputs), ("ignored_resources", self.ignored_resources)):
            object.__setattr__(self, field, (names,) if isinstance(names, str) else tuple(names))
        for name in set(self.ignored_resources) - {"cpu", "memory_mib"}:
            raise DefinitionError(f"cache ignored_resources takes 'cpu' and 'memory_mib', not {name!r}")

    @property
    def enabled(self) -> bool:
        """Whether results are stored and looked up."""
        return self.behavior != "disable"
