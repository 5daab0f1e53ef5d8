"""Merge the values that several layers give one option."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

from dunnage import Cache, Image, Mount, Resources


@dataclass(frozen=True)
class PartialValue:
    """Some fields of a dataclass, such as `resources = { cpu = 2 }`.

    Attributes:
        base: The instance that supplies the fields that no layer sets.
        changes: The fields that are set, by name.
    """

    base: Any
    changes: Mapping[str, Any]

    @classmethod
    def from_instance(cls, instance: Any) -> PartialValue:
        """A field of `instance` counts as set unless it has its default value."""
        values = ((field, getattr(instance, field.name)) for field in fields(instance) if field.init)
        return cls(instance, {field.name: value for field, value in values if value != field.default})

    def has_class_of(self, other: PartialValue) -> bool:
        """Return whether both set the fields of the same class."""
        return type(self.base) is type(other.base)


@dataclass(frozen=True)
class MergedResourceFunction:
    """A function that computes `resources` for each call, with the fields that other layers set.

    Attributes:
        function: The function, which takes inputs by name.
        defaults: The fields that weaker layers set.
        overrides: The fields that stronger layers set.
    """

    function: Callable[..., Any]
    defaults: Mapping[str, Any] = frozendict()
    overrides: Mapping[str, Any] = frozendict()

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def __call__(self, /, **inputs: Any) -> Any:
        if not isinstance(resources := self.function(**inputs), Resources):
            return resources  # The caller reports the wrong type.
        return Resources(**{**self.defaults, **PartialValue.from_instance(resources).changes, **self.overrides})


def merge_values(weaker: Any, stronger: Any) -> Any:
    """Merge tables by key, and mounts by target. In any other case, return `stronger`."""
    if isinstance(weaker, PartialValue) and isinstance(stronger, PartialValue) and weaker.has_class_of(stronger):
        changes = _merge_tables(weaker.changes, stronger.changes)
        if isinstance(stronger.base, Cache) and stronger.changes.get("behavior") == "auto":
            changes.pop("version_override", None)  # It is valid only with the behavior that `stronger` replaces.
        return PartialValue(stronger.base, changes)
    if isinstance(weaker, PartialValue) and isinstance(stronger, MergedResourceFunction):
        return replace(stronger, defaults=frozendict(weaker.changes))
    if isinstance(weaker, MergedResourceFunction) and isinstance(stronger, PartialValue):
        return replace(weaker, overrides=frozendict({**weaker.overrides, **stronger.changes}))
    if isinstance(weaker, Mapping) and isinstance(stronger, Mapping):
        return _merge_tables(weaker, stronger)
    if _is_mount_list(weaker) and _is_mount_list(stronger):
        return tuple({mount.target: mount for mount in (*weaker, *stronger)}.values())
    return stronger


def to_mergeable(value: Any) -> Any:
    """Return the parsed `value` of an option in the form that `merge_values` takes."""
    if isinstance(value, Resources) and (function := getattr(value, "function", None)):
        return MergedResourceFunction(function)
    if isinstance(value, Image):
        return {"reference": value} | {
            name: getattr(value, name) for name in ("registry", "name") if getattr(value, name) != getattr(Image, name)
        }
    return PartialValue.from_instance(value) if is_dataclass(value) and not isinstance(value, type) else value


def build_value(merged: Any) -> Any:
    """Return the option's value for a result of `merge_values`."""
    if isinstance(merged, MergedResourceFunction) and not (merged.defaults or merged.overrides):
        return merged.function
    return replace(merged.base, **merged.changes) if isinstance(merged, PartialValue) else merged


def _merge_tables(weaker: Mapping[str, Any], stronger: Mapping[str, Any]) -> dict[str, Any]:
    return {**weaker, **{key: merge_values(weaker.get(key), value) for key, value in stronger.items()}}


def _is_mount_list(value: Any) -> bool:
    return isinstance(value, tuple) and all(isinstance(item, Mount) for item in value)
