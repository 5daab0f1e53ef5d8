"""Limits on the total resources of the calls that run at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from dunnage._definition.resources import Quantity, Resources
from dunnage.errors import DefinitionError


class Limits(NamedTuple):
    """Bounds on the sum of all running calls. None leaves a bound to the backend."""

    cpu: float | None = None
    memory: int | None = None
    gpu: int | None = None
    calls: int | None = None


_NO_LIMITS = Limits()
# All threads share the default. Only a `then` function has a copy.
active_limits: ContextVar[dict[object, Limits]] = ContextVar("limits", default={})  # noqa: B039


def get_current_limits() -> Limits:
    """Return the limits of the innermost `limits` block."""
    return next(reversed(active_limits.get().copy().values()), _NO_LIMITS)


@contextmanager
def limits(
    *, cpu: Quantity | None = None, memory: Quantity | None = None, gpu: int | None = None, calls: int | None = None
) -> Iterator[None]:
    """Limit the total resources of running calls. The default limits are the capacity of the backend's machine.

    It applies to the calls and maps that any thread makes inside the block, even if they run after it. An inner block
    changes only the bounds that it names. A cluster has its own scheduler, so only `calls` applies there.
    """
    for name, count in {"gpu": gpu, "calls": calls}.items():
        if count is not None and (type(count) is not int or count < 1):
            raise DefinitionError(f"the limit on {name} must be an int >= 1, got {count!r}")
    amounts = Resources(cpu, memory)
    changes = Limits(amounts.cpu_limit, amounts.memory_limit, gpu, calls)._asdict()
    blocks = active_limits.get()
    blocks[block := object()] = get_current_limits()._replace(
        **{name: value for name, value in changes.items() if value}
    )
    try:
        yield
    finally:
        del blocks[block]
