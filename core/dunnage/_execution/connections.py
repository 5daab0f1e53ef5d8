"""Select a backend, reuse it for later calls, and clean up after it when the process ends."""

import os
import threading
from collections.abc import Iterable
from weakref import WeakKeyDictionary, WeakSet

from dunnage._execution.backend import Backend
from dunnage._execution.definition import TaskDefinition
from dunnage._execution.images import ImageResolver
from dunnage._execution.scheduler import Scheduler
from dunnage._system import scratch
from dunnage._system.home import get_variable
from dunnage._system.owner import current_owner
from dunnage._system.reaper import Reaper
from dunnage.errors import BackendUnavailable, DefinitionError, DunnageError, PluginError, suggest_name
from dunnage.plugins import Plugins

AUTOMATIC_BACKENDS = ("docker", "podman", "apptainer")

Environment = dict[str, str | None]


class Connection:
    """A backend in use, with its scheduler.

    Attributes:
        environments: For each name that selects it, including None, the variables that the selection depends on.
    """

    def __init__(self, name: str, factory: type[Backend]) -> None:
        self.name = name
        self.is_closed = False
        self.backend = backend = factory()
        self.reaper = Reaper(name)
        self.scheduler = Scheduler(backend)
        self.environments: dict[str | None, Environment] = {
            name: _read_environment(["DUNNAGE_HOME", *backend.environment])
        }
        self._factory = factory
        self._registries: WeakSet[Plugins] = WeakSet()
        self._resolvers: WeakKeyDictionary[TaskDefinition, ImageResolver] = WeakKeyDictionary()

    def is_offered_by(self, plugins: Plugins) -> bool:
        """Tasks with different registries share a backend, and so its scheduler, if both offer the same class."""
        if plugins not in self._registries and plugins.load_by_name("dunnage_backends", self.name) is self._factory:
            self._registries.add(plugins)
        return plugins in self._registries

    def get_resolver(self, task: TaskDefinition) -> ImageResolver:
        """Return the image resolver of `task`. Raises DefinitionError if this backend cannot apply its options."""
        if resolver := self._resolvers.get(task):
            return resolver
        if unsupported := sorted(set(task.options.list_backend_options()) - self.backend.options):
            raise DefinitionError(f"the {self.name} backend cannot apply the option {' or '.join(unsupported)}")
        self.backend.check_options(task.options.backend_options.get(self.name, {}))
        return self._resolvers.setdefault(task, ImageResolver(task, self.backend))


_lock = threading.RLock()
_connections: list[Connection] = []
# The reapers of backends that could not be closed, which try again once this process has ended. They are
# referenced here because garbage collection would close their pipes, which starts them.
_waiting_reapers: list[Reaper] = []


def connect(name: str | None, plugins: Plugins) -> Connection:
    """Connect to the backend `name`, or else DUNNAGE_BACKEND, or else the first available automatic backend."""
    name = name or get_variable("DUNNAGE_BACKEND") or None
    if connection := _find_connection(name, plugins):
        return connection
    with _lock:
        return _find_connection(name, plugins) or (
            _open_connection(name, plugins) if name else _open_first_available(plugins)
        )


def load_backend_class(name: str, plugins: Plugins) -> type[Backend]:
    """Return the backend class that a plugin offers under `name`."""
    backend_class: type[Backend] | None = plugins.load_by_name("dunnage_backends", name)
    if backend_class is None:
        raise BackendUnavailable(
            f"no backend named {name!r} is installed; if there is one, its package is dunnage-{name}. "
            f"{suggest_name(name, plugins.list_names('dunnage_backends'))}{plugins.format_load_errors()}"
        )
    return backend_class


def close_connections() -> None:
    """Close every backend, and remove this process's scratch directories."""
    with _lock:
        while _connections:
            connection = _connections.pop()
            connection.is_closed = True
            try:
                connection.backend.close()
            except DunnageError:
                _waiting_reapers.append(connection.reaper)
            else:
                connection.reaper.cancel()
        scratch.remove_orphans(current_owner().__eq__)


def _find_connection(name: str | None, plugins: Plugins) -> Connection | None:
    for connection in _connections:
        environment = connection.environments.get(name)
        if (
            environment is not None
            and environment == _read_environment(environment)
            and connection.is_offered_by(plugins)
        ):
            return connection
    return None


def _open_connection(name: str, plugins: Plugins) -> Connection:
    connection = Connection(name, load_backend_class(name, plugins))
    _connections.append(connection)
    return connection


def _open_first_available(plugins: Plugins) -> Connection:
    failures = []
    variables = ["DUNNAGE_HOME"]
    for name in AUTOMATIC_BACKENDS:
        if name not in plugins.list_names("dunnage_backends"):
            failures.append(f"\n  {name}: it requires the package dunnage-{name}")
            continue
        try:
            variables += load_backend_class(name, plugins).environment
            connection = connect(name, plugins)
        except (BackendUnavailable, PluginError) as error:
            failures.append(f"\n  {name}: {error}")
        else:
            connection.environments[None] = _read_environment(variables)
            return connection
    raise BackendUnavailable(
        f"no container engine can be reached. Tried:{''.join(failures)}\n"
        "Start Docker or install Podman. To run the command with this machine's tools instead, "
        f"set DUNNAGE_BACKEND=host.{plugins.format_load_errors()}"
    )


def _read_environment(variables: Iterable[str]) -> Environment:
    return {variable: get_variable(variable) for variable in variables}


def _reset_after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    while _connections:
        _waiting_reapers.append(_connections.pop().reaper)
    while _waiting_reapers:
        _waiting_reapers.pop().disown()


os.register_at_fork(after_in_child=_reset_after_fork)
