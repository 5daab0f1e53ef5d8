"""Detect that anything in a shipment was rebound or mutated, at a fraction of the cost of shipping it again."""

import os
from collections.abc import Callable, Mapping
from operator import is_
from typing import Any

from dunnage_python.shipping.reducers import reduce_object

MISSING = sentinel("MISSING")


class Guards:
    """The conditions under which a shipment stays valid. A false alarm costs only time."""

    def __init__(self) -> None:
        self._checks: list[Callable[[], bool]] = []

    def are_satisfied(self) -> bool:
        try:
            return all(check() for check in self._checks)
        except Exception:  # A collection has another length, or a user's `__reduce__` has raised.
            return False

    def read_name(self, namespace: Mapping[str, Any], name: str) -> Any:
        """Return the value of `name`, or MISSING, and watch it."""
        value = namespace.get(name, MISSING)
        self._checks.append(lambda: namespace.get(name, MISSING) is value)
        return value

    def read_items(self, get_items: Callable[[], Any]) -> list[Any]:
        """Return the items of the collection that `get_items` returns, and watch their identities."""
        items = list(get_items())
        self._checks.append(lambda: all(map(is_, get_items(), items, strict=True)))
        return items

    def read_entries(self, mapping: Mapping[Any, Any]) -> tuple[list[Any], list[Any]]:
        """Return the keys and the values of `mapping`, and watch them."""
        return self.read_items(mapping.keys), self.read_items(mapping.values)

    def watch_reduction(self, value: Any, reduction: tuple[Any, ...]) -> None:
        self._checks.append(lambda: _are_equivalent(reduce_object(value), reduction))

    def watch_repr(self, literal: object) -> None:
        text = repr(literal)
        self._checks.append(lambda: repr(literal) == text)

    def watch_file(self, path: str) -> None:
        version = _get_file_version(path)
        self._checks.append(lambda: _get_file_version(path) == version)


def _get_file_version(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _are_equivalent(current: Any, previous: Any) -> bool:
    """Compare two results of `reduce_object`. An object that is in both has a guard of its own."""
    if current is previous:
        return True
    if (cls := type(current)) is not type(previous):
        return False
    if cls in (str, bytes, bytearray, int):
        return bool(current == previous)
    if cls in (float, complex):
        return repr(current) == repr(previous)
    if cls is dict:
        return _are_equivalent(list(current.items()), list(previous.items()))
    if cls in (tuple, list, set, frozenset):
        return len(current) == len(previous) and all(map(_are_equivalent, current, previous, strict=True))
    return not callable(current) and _are_equivalent(reduce_object(current), reduce_object(previous))
