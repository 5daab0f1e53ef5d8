"""Pickle an engine with a task, for Dask, Ray and multiprocessing.

Only the parts that the task can use are included, so an unrelated lambda does not make pickling fail. The receiving
process loads the installed plugins itself, and builds each engine once for all the copies of the task.
"""

import pickle
import weakref
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from dunnage._types.engine import Registration, TypeEngine
from dunnage._types.hints import expand, get_base_type, get_type_name, walk
from dunnage.errors import TypeTransformerFailedError
from dunnage.plugins import ManualRegistration, Plugin, Plugins

_TYPE_HOOKS = ("dunnage_transformers", "dunnage_converters")
_original_engines: weakref.WeakValueDictionary[PortableEngine, TypeEngine] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class PortableEngine:
    """The picklable state from which an engine is rebuilt.

    Attributes:
        installed: Whether its registry has the installed plugins. None means the default registry.
        manual_plugins: The plugins that the program added to that registry.
        unsent_type_names: Registered classes that an untyped value may have, but whose functions cannot be pickled.
    """

    installed: bool | None
    manual_plugins: tuple[ManualRegistration, ...]
    registrations: tuple[Registration, ...]
    unsent_type_names: frozenset[str] = frozenset()

    def restore(self) -> TypeEngine:
        """Return the original engine in the process that has it, else an equivalent one."""
        return _original_engines.get(self) or _build_engine(self)


def make_portable(engine: TypeEngine, python_types: Iterable[Any]) -> PortableEngine | None:
    """Return the state of `engine` that `python_types` need, or None if any process's default engine is equivalent."""
    hints, is_open_ended = _find_reachable_hints(engine, python_types)
    is_default = engine.plugins is Plugins.default()
    manual_plugins = tuple(
        plugin.registration
        for plugin in engine.plugins.loaded
        if plugin.registration
        and (
            _may_match_any(plugin, hints)
            or (not is_default and (plugin.observers or plugin.offers.keys() - _TYPE_HOOKS))
            or (is_open_ended and "dunnage_transformers" in plugin.offers and _is_picklable(plugin.registration))
        )
    )
    class_ids = {id(cls) for base in map(get_base_type, hints) for cls in getattr(base, "__mro__", [base])}
    registrations, unsent_type_names = [], set(engine.unsent_type_names)
    for registration in engine.registrations.values():
        if id(registration.cls) in class_ids or (is_open_ended and _is_picklable(registration)):
            registrations.append(registration)
        elif is_open_ended:
            unsent_type_names.add(get_type_name(registration.cls))
    if engine is TypeEngine.default() and not (manual_plugins or registrations or unsent_type_names):
        return None
    installed = None if is_default else engine.plugins.installed
    state = PortableEngine(installed, manual_plugins, tuple(registrations), frozenset(unsent_type_names))
    if manual_plugins or registrations:  # Their tokens identify this engine.
        _original_engines[state] = engine
    return state


def _find_reachable_hints(engine: TypeEngine, python_types: Iterable[Any]) -> tuple[list[Any], bool]:
    """Return every hint inside `python_types`, and whether a value may have other classes too, as under `Any`."""
    hints = [part for python_type in python_types for part in walk(expand(python_type))]
    is_open_ended = False
    for hint in list(hints):
        with suppress(TypeTransformerFailedError):  # An output's type may have only a converter.
            for transformer in engine.transformer(hint).reachable:
                hints += walk(transformer.python_type)
                is_open_ended |= transformer.parts is None
    return hints, is_open_ended


def _may_match_any(plugin: Plugin, hints: list[Any]) -> bool:
    return any(offer.may_match(hint) for hook in _TYPE_HOOKS for offer in plugin.offers.get(hook, ()) for hint in hints)


def _is_picklable(value: object) -> bool:
    try:
        pickle.dumps(value)
    except Exception:
        return False
    return True


@lru_cache(maxsize=256)
def _build_engine(state: PortableEngine) -> TypeEngine:
    engine = TypeEngine(_build_registry(state.installed, state.manual_plugins))
    engine.registrations = {registration.cls: registration for registration in state.registrations}
    engine.unsent_type_names = state.unsent_type_names
    return engine


@lru_cache(maxsize=256)
def _build_registry(installed: bool | None, manual_plugins: tuple[ManualRegistration, ...]) -> Plugins:
    """Build a registry. It is cached so that engines share it, because each has its own connections to backends."""
    if installed is None:
        return Plugins.default().with_registrations(manual_plugins) if manual_plugins else Plugins.default()
    return Plugins(installed=installed).with_registrations(manual_plugins)
