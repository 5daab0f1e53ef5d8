"""The classes that a plugin implements to cache the results of calls."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from dunnage._definition.policies import Duration, to_seconds
from dunnage._definition.streams import Stream
from dunnage._execution.definition import TaskDefinition
from dunnage._execution.steps import ResolvedCall
from dunnage._staging.inputs.remote import RemoteInputs
from dunnage._staging.outputs.file_system import ContainerEntry
from dunnage._staging.outputs.materializer import FileMaterializer
from dunnage.plugins import Plugins
from dunnage.storage import LazyContent


class CachedFiles(NamedTuple):
    """A cache entry, from which the core converts the outputs again.

    Attributes:
        materializer: Creates the caller's files from those that the outputs were read from.
        captured: The content of each stream that is an output.
        on_read: Is called with the outputs before they are committed. It raises OutputError to make the call a miss.
    """

    materializer: FileMaterializer
    captured: Mapping[Stream, bytes]
    on_read: Callable[[Mapping[str, Any]], object] = lambda outputs: None


@dataclass(frozen=True)
class PruneResult:
    """What `prune_cache` deleted, or would delete.

    Attributes:
        entries: The number of results.
        bytes: The space that is freed. A file that is in use or has another hard link is not counted.
    """

    entries: int
    bytes: int


class CacheSession(ABC):
    """One call's access to the cache. The core always calls `close`, after it has deleted the workspace."""

    @property
    @abstractmethod
    def key(self) -> str:
        """The call's cache key."""

    @abstractmethod
    def refresh_key(self) -> None:
        """Compute the key again, since an input file may have changed while the call waited."""

    @abstractmethod
    def load(self, *, accepts_values: bool) -> CachedFiles | dict[str, Any] | None:
        """Return the entry's files, or None on a miss. With `accepts_values`, it may return the outputs by name."""

    @abstractmethod
    def try_lock(self) -> bool:
        """Return False if the task has `Cache(serialize=True)` and an equal call is running."""

    def defer_file(
        self,
        source: FileMaterializer,
        path: str,
        entry: ContainerEntry,
        sidecar_name: str | None,
        is_temporary: bool,
        alias: str | None,
    ) -> LazyContent | None:
        """Take over the returned file at container path `path`, or a sidecar of it. With None, the core writes it.

        `alias` is the workspace path under which a file with a `FileName` is returned.
        """
        return None

    @abstractmethod
    def store(
        self, materializer: FileMaterializer, captured: Mapping[Stream, bytes | bytearray], outputs: Mapping[str, Any]
    ) -> None:
        """Store the files that `outputs` were read from. It raises only if a deferred file would be lost."""

    @abstractmethod
    def close(self) -> None:
        """End the session, and release its lock."""


class ResultCache(ABC):
    """Stores and finds results. The core creates an instance for each task that enables the cache."""

    @abstractmethod
    def open_session(self, call: ResolvedCall, remote: RemoteInputs) -> CacheSession:
        """Compute the key of `call`. `remote` reports the versions of its remote inputs."""

    def has_entry(self, key: str) -> bool:
        """Return whether a result is known to be stored under `key`."""
        return False

    @abstractmethod
    def prune(
        self, max_idle_seconds: float | None, max_size: int | None, task: str | None, dry_run: bool
    ) -> PruneResult:
        """Delete entries as `dunnage.runtime.prune_cache` specifies."""


_task_caches: WeakKeyDictionary[TaskDefinition, ResultCache] = WeakKeyDictionary()


def get_result_cache(task: TaskDefinition) -> ResultCache | None:
    """Return the cache of `task`, or None if its `cache` option is disabled."""
    if not task.options.cache.enabled:
        return None
    if (cache := _task_caches.get(task)) is None:
        cache = _task_caches[task] = _load_cache(task.engine.plugins, "the option 'cache'")
    return cache


def _load_cache(plugins: Plugins, feature: str) -> ResultCache:
    cache: ResultCache = plugins.load_default("dunnage_result_caches", feature, "dunnage-cache")()
    return cache


def prune_cache(
    *, older_than: Duration | None = None, max_size: int | None = None, task: str | None = None, dry_run: bool = False
) -> PruneResult:
    """Delete cached results: all of them, unless `older_than` or `max_size` selects some.

    Args:
        older_than: Delete those that have not been used for this long.
        max_size: Delete the least recently used, until the total size of the rest is at most this many bytes.
        task: Consider only the results that the task of this name stored.
        dry_run: Count them, and delete nothing.
    """
    cache = _load_cache(Plugins.default(), "prune_cache")
    return cache.prune(None if older_than is None else to_seconds(older_than), max_size, task, dry_run)
