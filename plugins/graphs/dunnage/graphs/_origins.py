"""Track which calls a derived future's result comes from, without referencing any result."""

from collections.abc import Iterable
from functools import cached_property


class Origin:
    """An immutable union of call ids. It is flattened on demand, so a long chain of unions takes linear time."""

    def __init__(self, parts: Iterable[Origin | str]) -> None:
        self._parts = tuple(parts)

    @staticmethod
    def merge(parts: Iterable[Origin | str]) -> Origin:
        """Return the union of `parts`. A single Origin is returned as it is, so that its `call_ids` are shared."""
        distinct = list(dict.fromkeys(parts))
        return distinct[0] if len(distinct) == 1 and isinstance(distinct[0], Origin) else Origin(distinct)

    @cached_property
    def call_ids(self) -> tuple[str, ...]:
        visited: dict[Origin | str, None] = {}
        stack: list[Origin | str] = [self]
        while stack:
            if (part := stack.pop()) not in visited:
                visited[part] = None
                if isinstance(part, Origin):
                    stack.extend(reversed(part._parts))
        return tuple(part for part in visited if isinstance(part, str))
