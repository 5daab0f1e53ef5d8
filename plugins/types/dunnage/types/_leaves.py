"""Find the values, such as futures, inside a call's arguments."""

from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from dunnage.storage import Reference

IMMUTABLE_TYPES = frozenset([type(None), bool, int, float, str, bytes])


def iterate_leaves(value: Any) -> Iterator[Any]:
    """Yield each distinct object in the lists, dicts, tuples and records of `value`, except immutable scalars."""
    stack, visited = [value], set()
    while stack:
        if type(value := stack.pop()) not in IMMUTABLE_TYPES and id(value) not in visited:
            visited.add(id(value))
            items = value if isinstance(value, dict | frozendict | list | tuple) else get_fields(value) or None
            if items is None:
                yield value
            else:
                stack += reversed(list(items.values()) if isinstance(items, dict | frozendict) else items)


def find_futures(value: Any) -> list[Future[Any]]:
    return [leaf for leaf in iterate_leaves(value) if isinstance(leaf, Future)]


def get_fields(value: Any) -> dict[str, Any]:
    """Return the fields of an instance of a dataclass, a Pydantic model or an attrs class, by name."""
    if isinstance(value, Reference):  # It is a dataclass, but reading a field may write its file.
        return {}
    cls = type(value)
    names = getattr(cls, "__dataclass_fields__", None) or getattr(cls, "__pydantic_fields__", None)
    names = names or [attribute.name for attribute in getattr(cls, "__attrs_attrs__", ())]
    return {name: getattr(value, name) for name in names if hasattr(value, name)}
