"""A task's access to the shared cache: whether it may use it, and whether an entry fits its output types."""

import json
import logging
import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from dunnage import PodTemplate
from dunnage.errors import DefinitionError, DunnageError, StorageError
from dunnage.hookspecs import TaskDefinition
from dunnage.storage import Storage, is_remote, redact_credentials, to_local_path
from dunnage_cache.manifest import FileRecord, Manifest
from dunnage_cache.secondary import SecondaryCache
from dunnage_cache.shared import SharedCache
from dunnage_cache.shared_locations import DirectoryLocation, StoreLocation

_MODE_VARIABLE = "DUNNAGE_SHARED_CACHE_MODE"

logger = logging.getLogger("dunnage")
_is_shareable: WeakKeyDictionary[TaskDefinition, bool] = WeakKeyDictionary()
_open_lock = threading.Lock()


class _TaskSharedCache(SecondaryCache):
    """Validates the values in a manifest, which a hit returns without converting them."""

    def __init__(self, cache: SharedCache, task: TaskDefinition) -> None:
        self._cache = cache
        self._task = task

    def load_manifest(self, key: str) -> Manifest | None:
        manifest = self._cache.load_manifest(key)
        if manifest and manifest.values is not None and not self._are_valid_values(manifest.values):
            logger.warning("ignoring the shared cache entry %s: task %r has other output types", key, self._task.name)
            return None
        return manifest

    def fetch_file(self, record: FileRecord, destination: str) -> bool:
        return self._cache.fetch_file(record, destination)

    def save(self, manifest: Manifest, paths: Mapping[str, str]) -> None:
        self._cache.save(manifest, paths)

    def _are_valid_values(self, values: Mapping[str, Any]) -> bool:
        task = self._task
        if list(values) != list(task.interface.outputs):
            return False
        try:
            for name, hint in task.interface.outputs.items():
                task.engine.transformer(hint).to_json(values[name])
        except DunnageError:
            return False
        return True


def get_shared_cache(task: TaskDefinition, location: str) -> SecondaryCache | None:
    """Return the cache at `location`, or None if `task` must not use it. Invalid settings raise DefinitionError."""
    with _open_lock:
        cache = _open_cache(location, os.environ.get(_MODE_VARIABLE) or "read-only", task.engine.storage)
    if task not in _is_shareable:
        if reason := _find_exclusion_reason(task):
            logger.info("task %r does not use the shared cache, because it has %s", task.name, reason)
        _is_shareable[task] = not reason
    return _TaskSharedCache(cache, task) if _is_shareable[task] else None


@lru_cache(maxsize=8)
def _open_cache(location: str, mode: str, storage: Storage) -> SharedCache:
    if mode not in ("read-only", "read-write"):
        raise DefinitionError(f"{_MODE_VARIABLE} must be read-only or read-write, got {mode!r}")
    is_writable = mode == "read-write"
    try:
        if is_remote(location):
            if is_writable:
                storage.check_writable(location)
            return SharedCache(StoreLocation(location, storage), is_writable=is_writable)
        if not location.startswith(("/", "~", "file://")):
            raise StorageError("it must be an absolute path, or a URI such as s3://bucket/prefix")
        return SharedCache(DirectoryLocation(to_local_path(location)), is_writable=is_writable)
    except StorageError as error:
        raise DefinitionError(f"DUNNAGE_SHARED_CACHE={redact_credentials(location)} is invalid: {error}") from error


def _find_exclusion_reason(task: TaskDefinition) -> str | None:
    options = task.options
    if options.secrets or options.service_account or _may_have_secrets(options.pod_template):
        return "secrets or a service account"
    # Its key has the task's name in place of the image and the command, and another user's task may have that name.
    if options.cache.version_override:
        return "a version_override"
    input_hints = [transformer.python_type for transformer in task.transformers.values()]
    for hint in (*input_hints, *task.interface.outputs.values()):
        with suppress(DunnageError):  # A type that has no literal has no pickle.
            if "PythonPickle" in repr(task.engine.to_literal_type(hint)):
                return "a pickled input or output"
    return None


def _may_have_secrets(template: str | PodTemplate | None) -> bool:
    """The content of a template that is specified by name is unknown here."""
    if not isinstance(template, PodTemplate):
        return template is not None
    spec = {name: value for name, value in template.spec().items() if name != "imagePullSecrets"}
    text = json.dumps(spec, default=str).lower()
    return "secret" in text or "serviceaccount" in text


def _reset_after_fork() -> None:
    global _open_lock
    _open_lock = threading.Lock()


os.register_at_fork(after_in_child=_reset_after_fork)
