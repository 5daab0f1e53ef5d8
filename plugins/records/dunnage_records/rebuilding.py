"""Keep the fields of an instance that is rebuilt from data, although its `__post_init__` or validators run again."""

import copy
from collections.abc import Callable
from typing import Any


def restore_instance[T](build: Callable[[dict[str, Any]], T], values: dict[str, Any], names: list[str]) -> T:
    """Return `build(values)`, in which each of the fields `names` has its original value."""
    instance = build(copy.deepcopy(values))  # `build` may modify a value in place.
    for name in names:
        if name in values:
            object.__setattr__(instance, name, values[name])
    return instance
