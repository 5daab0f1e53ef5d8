"""Relocate the files in a value that a user's serializer or validator converts, so that no transformer visits them.

This is the only code that traverses a value, and not its type, to find files.
"""

import copy
import dataclasses
from collections import deque
from collections.abc import Mapping
from typing import Any

from dunnage.errors import TypeTransformerFailedError
from dunnage.storage import Reference, Storage, peek_location
from dunnage.types import Relocation, Sidecars, get_location, get_relocation, relocate
from dunnage.types.hints import expand, walk


def relocate_nested_files(value: Any, storage: Storage) -> Any:
    """Return `value` with its files relocated. Copy only the containers that hold a file whose location changed."""
    if isinstance(value, Reference):
        return value if (relocated := relocate(value)) is value else relocated.bind(storage)
    if isinstance(value, dict):
        if changes := _relocate_members(value, storage):
            value = copy.copy(value)
            value.update(changes)
    elif isinstance(value, frozendict):
        if changes := _relocate_members(value, storage):
            value = type(value)({**value, **changes})
    elif isinstance(value, list | tuple | deque):
        if changes := _relocate_members(dict(enumerate(value)), storage):
            items = [changes.get(index, item) for index, item in enumerate(value)]
            value = getattr(value, "_make", type(value))(items)
    elif changes := _relocate_members(_get_field_values(value), storage):
        value = copy.copy(value)
        for name, item in changes.items():
            object.__setattr__(value, name, item)
    return value


def reject_sidecars(*hints: Any) -> None:
    """Raise if any of `hints` declares Sidecars, which `relocate_nested_files` cannot see in a value."""
    for part in (part for hint in hints for part in walk(expand(hint))):
        if any(isinstance(metadata, Sidecars) for metadata in getattr(part, "__metadata__", ())):
            raise TypeTransformerFailedError("a File with Sidecars cannot have a serializer or an enclosing format")


class IdempotentRelocation(Relocation):
    """Wraps the current relocation, so that a file that has been relocated is not relocated again."""

    def __init__(self) -> None:
        self._delegate = get_relocation()
        self._destinations: set[str] = set()

    def relocate[R: Reference](self, reference: R, sidecars: Sidecars | None, *, is_temporary: bool = False) -> R:
        if peek_location(reference) in self._destinations:
            return reference
        relocated = self._delegate.relocate(reference, sidecars, is_temporary=is_temporary)
        self._destinations.add(peek_location(relocated))
        return relocated

    def move(self, reference: Reference) -> str:
        if (location := get_location(reference)) not in self._destinations:
            self._destinations.add(location := self._delegate.move(reference))
        return location

    def move_with_sidecars(self, reference: Reference, sidecars: Sidecars) -> str:
        if (location := get_location(reference)) not in self._destinations:
            self._destinations.add(location := self._delegate.move_with_sidecars(reference, sidecars))
        return location

    def get_readable_location(self, reference: Reference) -> str:
        return self._delegate.get_readable_location(reference)

    def scratch_path(self) -> str:
        return self._delegate.scratch_path()


def _relocate_members(members: Mapping[Any, Any], storage: Storage) -> dict[Any, Any]:
    """Return the new value of each member that relocation changes."""
    return {key: new for key, old in members.items() if (new := relocate_nested_files(old, storage)) is not old}


def _get_field_values(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return vars(value) if hasattr(type(value), "model_fields") else {}
