"""Distinguish the user's modules, which are shipped, from libraries, which the image provides."""

import functools
import importlib.util
import os
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from dunnage_python.container.shims import is_dunnage_module

_LIBRARY_DIRECTORY_NAMES = frozenset(["site-packages", "dist-packages"])
_STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")


def is_user_namespace(namespace: Mapping[str, Any]) -> bool:
    """Return whether `namespace` is the globals of a script, a notebook, or a module that is not installed."""
    name, spec = namespace.get("__name__") or "__main__", namespace.get("__spec__")
    path = namespace.get("__file__") or next(iter(namespace.get("__path__") or ()), None)
    if not isinstance(path, str):  # A library may create a submodule that has no file.
        package = sys.modules.get(name.partition(".")[0])
        if package is not None and vars(package) is not namespace and "." in name:
            return is_user_namespace(vars(package))
        return spec is None and name not in sys.stdlib_module_names
    return is_user_path(path, name)


def is_module_namespace(namespace: Mapping[str, Any]) -> bool:
    """Return whether `namespace` is the globals of a module in `sys.modules`."""
    return getattr(sys.modules.get(namespace.get("__name__", "")), "__dict__", None) is namespace


def is_user_path(path: str, module_name: str) -> bool:
    """Return whether the module `module_name`, which is at `path`, is the user's."""
    if is_dunnage_module(module_name) or path.startswith(_STANDARD_LIBRARY):
        return False
    if not _LIBRARY_DIRECTORY_NAMES.isdisjoint(path.split(os.sep)):
        return False
    depth = module_name.count(".") + 1 + os.path.basename(path).startswith("__init__.")
    root = os.path.abspath(os.path.join(path, *[os.pardir] * depth))
    return module_name.partition(".")[0] not in _list_installed_names(root)


def find_spec(name: str) -> ModuleSpec | None:
    """Return the spec of the module `name`, without importing it or its parents."""
    if spec := getattr(sys.modules.get(name), "__spec__", None):
        return spec if isinstance(spec, ModuleSpec) else None
    parent_name, _, child_name = name.rpartition(".")
    if not parent_name:
        return None if name in sys.modules else importlib.util.find_spec(name)
    parent = find_spec(parent_name)
    # With the full name, the spec of a namespace package would require its parent to be imported.
    locations = list(parent.submodule_search_locations or ()) if parent else []
    if spec := PathFinder.find_spec(child_name, locations):
        spec.name = name
        if spec.origin is None:
            spec.submodule_search_locations = [os.path.join(location, child_name) for location in locations]
    return spec


@functools.cache
def _list_installed_names(directory: str) -> frozenset[str]:
    """Return the top-level modules that `pip install --target` has put in `directory`."""
    names = set[str]()
    try:
        for entry in os.listdir(directory):
            if entry.endswith(".dist-info"):
                with open(os.path.join(directory, entry, "RECORD"), encoding="utf-8") as record:
                    names.update(line.partition("/")[0].partition(".")[0] for line in record)
    except OSError:
        pass
    return frozenset(names)
