"""Resolve a task's image on a backend, and share each result among the calls that may use it."""

import copy
import math
import re
import sys
import threading
import time
from collections.abc import Callable

from dunnage._definition.images import Image
from dunnage._definition.options import Options
from dunnage._execution.backend import Backend, ImageBuilder, ImageMonitor
from dunnage._execution.definition import TaskDefinition
from dunnage._execution.request import ResolvedImage
from dunnage.errors import DunnageError
from dunnage.plugins import Plugins

_CHECK_SECONDS = 0.1
_IMMUTABLE_REFERENCE = r"(?:(?:.+@)?sha256:)?[0-9a-f]{64}"


class ImageResolver:
    """Resolves the image of one task on one backend.

    A tag may move at any time, so a result is valid only for the calls that were made before the lookup started.
    Concurrent calls still share one lookup.

    Attributes:
        pinned_image: The last result, if a digest or an id names the image of a cached task. It serves cache lookups,
            but a miss must still `resolve` it, since the image may have been deleted.
    """

    pinned_image: ResolvedImage | None = None

    def __init__(self, task: TaskDefinition, backend: Backend) -> None:
        self._image = task.image
        self._tokens = task.tokens
        self._options = task.options
        self._plugins = task.engine.plugins
        self._builder = _make_builder(task.image, task.options, self._plugins) if task.image.is_recipe else None
        self._is_pinnable = task.options.cache.enabled and bool(re.fullmatch(_IMMUTABLE_REFERENCE, str(task.image)))
        self._backend = backend
        self._lock = threading.Lock()
        self._lookup_time = -math.inf
        self._result: ResolvedImage | DunnageError

    def resolve(self, as_of: float, check: Callable[[], None], log_message: Callable[[str], None]) -> ResolvedImage:
        """Return the image as of some monotonic time after `as_of`. `check` raises if the call is cancelled."""
        while not self._lock.acquire(timeout=_CHECK_SECONDS):  # another call's build may take minutes
            check()
        try:
            if self._lookup_time < as_of:
                now = time.monotonic()
                try:
                    self._result = self._look_up_image(ImageMonitor(check, log_message, self._plugins))
                except DunnageError as error:
                    self._result = error
                self._lookup_time = now
            result = self._result
        finally:
            self._lock.release()
        if isinstance(result, DunnageError):
            raise copy.copy(result) from result.__cause__  # Each call sets `record` on its copy.
        return result

    def _look_up_image(self, monitor: ImageMonitor) -> ResolvedImage:
        if self._builder:
            image = self._backend.resolve_recipe(self._builder, self._options, monitor)
        else:
            image = monitor.resolve(self._backend, self._image.uri, self._options)
        resolved = self._backend.resolve_programs(image, self._tokens, self._options)
        self.pinned_image = resolved if self._is_pinnable and resolved is image else None
        return resolved


def registry_uri(image: Image, options: Options) -> str:
    """Return a reference that another machine can pull. A recipe is built and pushed first, if necessary."""
    if not image.is_recipe:
        return image.uri
    plugins = options.plugins
    monitor = ImageMonitor(lambda: None, lambda line: print(line, file=sys.stderr), plugins)
    return _make_builder(image, options, plugins).push(monitor)


def _make_builder(image: Image, options: Options, plugins: Plugins) -> ImageBuilder:
    factory = plugins.load_default("dunnage_image_builders", "an image recipe", "dunnage-images")
    builder: ImageBuilder = factory(image, options)
    return builder
