"""The plugin registry: it discovers plugins, and selects among their offers."""

import copy
import enum
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from types import ModuleType, SimpleNamespace
from typing import Any, ClassVar
lazy from importlib.metadata import EntryPoint, distributions

lazy import pluggy

from dunnage.errors import PluginError

__all__ = ["Offer", "Plugin", "Plugins", "Priority"]

_ENTRY_POINT_GROUP = "dunnage"
_STANDARD_PLUGINS = ("cache", "command", "publish", "types")
# These modules refer to the classes of every layer, so the registry loads them by name, as it does a plugin.
_HOOKSPECS_MODULE = "dunnage.hookspecs"
_CORE_PLUGIN_MODULE = "dunnage._builtin"

OfferKey = str | type | Callable[[Any], bool]


class Priority(enum.IntEnum):
    """The standard values of `Offer.priority`. An offer that matches fewer types has a higher priority.

    Attributes:
        DEFAULT: An offer that sets no priority. It outranks all that follow.
        BUILT_IN: An exact type, such as `int`, `list[T]` or `File`.
        FAMILY: Every subclass of some base class, such as `Enum`.
        STRUCTURE: Any class that declares its fields in some way.
        PROTOCOL: Any class that has some method.
        FALLBACK: Any type that no other offer matches.
    """

    DEFAULT = 0
    BUILT_IN = -10
    FAMILY = -20
    STRUCTURE = -30
    PROTOCOL = -40
    FALLBACK = -100


@dataclass(frozen=True)
class Offer:
    """One implementation that a plugin provides for a hook.

    Attributes:
        key: What it matches: a name, a class (with its subclasses), or a predicate on a type.
        target: The implementation, or `"module:attribute"` to import it only when the offer is selected.
        priority: The highest wins: see `Priority`. At equal priority the nearest base class wins, and any class
            outranks a predicate.
        plugin: The name of the plugin that offers it, which the registry sets.
    """

    key: OfferKey
    target: Any
    priority: int = Priority.DEFAULT
    plugin: str = ""

    def may_match(self, subject: Any) -> bool:
        """Return whether `key` matches the type `subject`. A predicate that raises counts as a match."""
        try:
            return _get_specificity(self.key, subject) is not None
        except Exception:
            return True

    def load(self) -> Any:
        """Return the target, importing it if it is a name."""
        if not isinstance(self.target, str):
            return self.target
        try:
            return resolve_name(self.target)
        except Exception as error:
            raise PluginError(f"plugin {self.plugin!r} cannot load {self.target}: {_format_error(error)}") from error


@dataclass(frozen=True)
class ManualRegistration:
    """The arguments of one `Plugins.register` or `Plugins.add`. Its token identifies it across processes.

    Attributes:
        source: An object with hooks, the name of such a module, or a hook's name with one offer.
    """

    name: str
    source: object = field(compare=False)
    token: bytes = field(default_factory=lambda: os.urandom(16))

    def load(self) -> Plugin:
        if isinstance(self.source, tuple):
            hook, offer = self.source
            return Plugin(self.name, "", {hook: [replace(offer, plugin=self.name)]}, registration=self)
        source = resolve_name(self.source) if isinstance(self.source, str) else self.source
        return replace(_inspect_plugin(source, self.name, ""), registration=self)


@dataclass(frozen=True)
class Plugin:
    """The result of loading one plugin.

    Attributes:
        name: Its entry point's name, or the name that it was registered under.
        distribution: The `importlib.metadata.Distribution` that installed it, or its name. Empty if none did.
        offers: Its offers, by hook.
        error: Why it failed to load, if it did.
        observers: Its observer hooks, by name.
        registration: How to register it again in another process, if it was registered manually.
    """

    name: str
    distribution: Any
    offers: dict[str, list[Offer]]
    error: str | None = None
    observers: dict[str, Callable[..., object]] = field(default_factory=dict)
    registration: ManualRegistration | None = None

    @property
    def package(self) -> str:
        """The name of its distribution. Reading it parses the metadata, which is slow."""
        return self.distribution if isinstance(self.distribution, str) else str(self.distribution.name)


class Plugins:
    """A registry of the offers of the core, of installed packages, and of manually registered plugins.

    Attributes:
        installed: If false, of the installed plugins it loads only `cache`, `command`, `publish` and `types`.
        loaded: Every plugin, including those that failed to load.
    """

    _default: ClassVar[Plugins | None] = None
    _default_lock: ClassVar = threading.RLock()

    def __init__(self, *, installed: bool = True) -> None:
        self.installed = installed
        self.loaded: list[Plugin] = []
        self._logged_failures: set[tuple[str, str]] = set()
        self._observer_index: tuple[list[Plugin], list[Plugin]] = [], []  # a copy of `loaded`, and those that observe
        self._load_plugin("core", "dunnage-core", lambda: resolve_name(_CORE_PLUGIN_MODULE))
        for entry in sorted(_find_entry_points(), key=lambda entry: entry.name):
            if installed or entry.name in _STANDARD_PLUGINS:
                self._load_plugin(entry.name, entry.dist or "", entry.load)

    @classmethod
    def default(cls) -> Plugins:
        """Return the registry that tasks use unless their `engine` option is set."""
        with cls._default_lock:
            if Plugins._default is None:
                Plugins._default = Plugins()
            return Plugins._default

    def register(self, plugin: object, name: str | None = None) -> None:
        """Add a module or an object that has hook implementations."""
        name = name or str(getattr(plugin, "__name__", type(plugin).__name__))
        try:
            registration = ManualRegistration(name, plugin.__name__ if isinstance(plugin, ModuleType) else plugin)
            self.loaded.append(replace(_inspect_plugin(plugin, name, ""), registration=registration))
        except Exception as error:
            raise PluginError(f"plugin {name!r} failed to load: {_format_error(error)}") from error

    def add(self, hook: str, offer: Offer, name: str = "registered by hand") -> None:
        """Add a single offer for `hook`."""
        self.loaded.append(ManualRegistration(name, (hook, offer)).load())

    def with_registrations(self, registrations: Iterable[ManualRegistration]) -> Plugins:
        """Return a copy with another process's manual registrations, which replace equivalent local ones."""
        added = [registration.load() for registration in registrations]
        replaced = [(plugin.name, plugin.offers.keys()) for plugin in added]
        plugins = copy.copy(self)
        plugins.loaded = [
            *(old for old in self.loaded if not old.registration or (old.name, old.offers.keys()) not in replaced),
            *added,
        ]
        return plugins

    def list_offers(self, hook: str) -> list[Offer]:
        """Return every offer for `hook`."""
        return [offer for plugin in self.loaded for offer in plugin.offers.get(hook, ())]

    def list_names(self, hook: str) -> list[str]:
        """Return the sorted names that are offered for `hook`."""
        return sorted({offer.key for offer in self.list_offers(hook) if isinstance(offer.key, str)})

    def load_by_name(self, hook: str, name: str) -> Any | None:
        """Return the target of the best offer whose key is `name`, or None."""
        ranked = [((offer.priority, 0), offer) for offer in self.list_offers(hook) if offer.key == name]
        if not ranked and (failed := [plugin for plugin in self.loaded if plugin.error and plugin.name == name]):
            raise PluginError(_format_load_errors(failed))
        offer = _select_offer(ranked, repr(name))
        return offer and offer.load()

    def load_default(self, hook: str, feature: str, package: str) -> Any:
        """Return the target named `default`. If there is none, raise PluginError: `feature` requires `package`."""
        if (target := self.load_by_name(hook, "default")) is None:
            raise PluginError(f"{feature} requires the package {package}.{self.format_load_errors()}")
        return target

    def load_by_type(self, hook: str, subject: Any) -> Any | None:
        """Return the target of the best offer for the type `subject`, or None."""
        offer = self.find_offer(hook, subject)
        return offer and offer.load()

    def find_offer(self, hook: str, subject: Any, *, ignore_errors: bool = False) -> Offer | None:
        """Return the best offer for the type `subject`, or None. If none matches and a predicate raised, raise."""
        ranked: list[tuple[tuple[int, float], Offer]] = []
        failure: tuple[Offer, Exception] | None = None
        for offer in self.list_offers(hook):
            try:
                if (specificity := _get_specificity(offer.key, subject)) is not None:
                    ranked.append(((offer.priority, specificity), offer))
            except Exception as error:
                failure = offer, error
        # A predicate that raises must not break the types that other plugins handle.
        if failure and not ranked and not ignore_errors:
            raise PluginError(f"plugin {failure[0].plugin!r} failed on {subject!r}: {_format_error(failure[1])}")
        return _select_offer(ranked, repr(subject))

    def notify(self, hook: str, **arguments: object) -> None:
        """Call each plugin's observer of `hook`. An observer's first exception is logged, and none propagates."""
        if self._observer_index[0] != self.loaded:
            self._observer_index = self.loaded.copy(), [plugin for plugin in self.loaded if plugin.observers]
        for plugin in self._observer_index[1]:
            if observer := plugin.observers.get(hook):
                try:
                    observer(**arguments)
                except Exception, SystemExit:
                    if (plugin.name, hook) not in self._logged_failures:
                        self._logged_failures.add((plugin.name, hook))
                        logging.getLogger("dunnage").exception("plugin %r failed in %s", plugin.name, hook)

    def format_load_errors(self) -> str:
        """Return a line for each plugin that failed to load, to append to an error about a missing offer."""
        report = _format_load_errors(plugin for plugin in self.loaded if plugin.error)
        return report and f"\n{report}"

    def _load_plugin(self, name: str, distribution: object, import_plugin: Callable[[], object]) -> None:
        try:
            self.loaded.append(_inspect_plugin(import_plugin(), name, distribution))
        except (Exception, SystemExit) as error:
            self.loaded.append(Plugin(name, distribution, {}, _format_error(error)))


class _HookSpecs(SimpleNamespace):
    """A namespace whose `dir()` has only hook specifications, since pluggy inspects every name in it."""

    def __dir__(self) -> Iterable[str]:
        return vars(self)


def _find_entry_points() -> Iterable[EntryPoint]:
    """`entry_points` takes twice as long: it parses every group, and imports zipfile for a path that does not exist."""
    entries: dict[tuple[str, str], EntryPoint] = {}
    for distribution in distributions(path=[path for path in sys.path if os.path.exists(path or ".")]):
        if _ENTRY_POINT_GROUP in (distribution.read_text("entry_points.txt") or ""):
            for entry in distribution.entry_points.select(group=_ENTRY_POINT_GROUP):
                entries.setdefault((entry.name, entry.module.partition(".")[0]), entry)  # A later copy is shadowed.
    return entries.values()


def _inspect_plugin(plugin: object, name: str, distribution: object) -> Plugin:
    hookspecs = resolve_name(_HOOKSPECS_MODULE)
    # Each plugin has a separate manager, so a registration that fails midway leaves no partial state.
    manager = pluggy.PluginManager("dunnage")
    manager.register(plugin, name)
    hooks = manager.get_hookcallers(plugin)
    if not hooks:
        raise ValueError("it implements no hook; is @hookimpl missing?")
    # Validate only against the specifications that it implements: parsing all of them would slow start-up.
    if specs := {hook.name: vars(hookspecs)[hook.name] for hook in hooks if hook.name in vars(hookspecs)}:
        manager.add_hookspecs(_HookSpecs(**specs))  # type: ignore[arg-type]
    manager.check_pending()
    observers = {hook.name: _get_observer(hook) for hook in hooks if hook.name in hookspecs.OBSERVER_HOOKS}
    offers = {
        hook.name: [replace(offer, plugin=name) for result in hook() for offer in result]
        for hook in hooks
        if hook.name not in observers
    }
    return Plugin(name, distribution, offers, observers=observers)


def _get_observer(hook: pluggy.HookCaller) -> Callable[..., object]:
    """Return a hook's only implementation if it takes every argument. Dispatch costs more than most observers."""
    first, *others = hook.get_hookimpls()
    is_plain = hook.spec and first.argnames == hook.spec.argnames and not (others or first.wrapper or first.hookwrapper)
    return first.function if is_plain else hook


def _get_specificity(key: OfferKey, subject: Any) -> float | None:
    """Return 0 for the exact class, less for a base class, the least for a predicate, and None for no match."""
    if isinstance(key, type):
        ancestors = subject.__mro__ if isinstance(subject, type) else ()
        return -ancestors.index(key) if key in ancestors else None
    return float("-inf") if callable(key) and key(subject) else None


def _select_offer(ranked: Iterable[tuple[tuple[int, float], Offer]], subject: str) -> Offer | None:
    ordered = sorted(ranked, key=lambda pair: pair[0], reverse=True)
    if len(ordered) > 1 and ordered[0][0] == ordered[1][0]:
        first, second = ordered[0][1].plugin, ordered[1][1].plugin
        raise PluginError(
            f"plugins {first!r} and {second!r} both offer {subject}. Remove one, or give its Offer a higher priority."
        )
    return ordered[0][1] if ordered else None


def _format_load_errors(failed: Iterable[Plugin]) -> str:
    return "\n".join(f"Plugin {plugin.name!r} of {plugin.package} failed to load: {plugin.error}" for plugin in failed)


def _format_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


# A thread that held the lock does not exist in a forked child, and would never release it.
os.register_at_fork(after_in_child=lambda: setattr(Plugins, "_default_lock", threading.RLock()))
