"""The cache of the current home, and one call's access to it."""

import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from dunnage import to_seconds
from dunnage.errors import DunnageError, OutputError
from dunnage.hookspecs import (
    CachedFiles,
    CacheSession,
    ContainerEntry,
    FileMaterializer,
    RemoteInputs,
    ResolvedCall,
    ResultCache,
    Stream,
    TaskDefinition,
)
from dunnage.runtime import PruneResult
from dunnage.storage import LazyContent, ensure_private_directory, get_variable, read_file
from dunnage_cache.entry import EntryFiles, EntryFileSystem, StoredEntry
from dunnage_cache.eviction import evictor, read_max_size
from dunnage_cache.identity import CallIdentity, IdentityBuilder
from dunnage_cache.key import CallKey
from dunnage_cache.lookups import LookupLog
from dunnage_cache.manifest import Manifest, make_manifest_id, parse_values
from dunnage_cache.pins import Pin
from dunnage_cache.regeneration import Producer, generations
from dunnage_cache.store import ResultStore, open_store, parse_manifest
from dunnage_state import CacheLookup, DescribableSession, compute_digest, try_lock
lazy from dunnage_cache.ingestion import Ingestion
lazy from dunnage_cache.lazy import LazyFile, LazyResult
lazy from dunnage_cache.legacy import LegacyEntry, LegacyStore
lazy from dunnage_cache.legacy_keys import LegacyKeys
lazy from dunnage_cache.pruning import prune_store
lazy from dunnage_cache.shared_tasks import get_shared_cache
lazy from dunnage_state import get_digest_recorder

logger = logging.getLogger("dunnage")

_STREAMS = [(stream.name, stream) for stream in Stream]
_MAX_INLINE_BYTES = 1024  # of the files of the outputs whose values a manifest contains


class LocalResultCache(ResultCache):
    """Serves one task, and memoizes the parts of its keys that all its calls share."""

    def __init__(self) -> None:
        self._identity_builder: IdentityBuilder | None = None
        self._legacy_keys: LegacyKeys | None = None

    def open_session(self, call: ResolvedCall, remote: RemoteInputs) -> CacheSession:
        self._identity_builder = self._identity_builder or IdentityBuilder(call.task)
        return self._get_session_class()(call, remote, self._identity_builder, self._get_legacy_keys)

    def has_entry(self, key: str) -> bool:
        return open_store().read_manifest(key) is not None

    def prune(
        self, max_idle_seconds: float | None, max_size: int | None, task: str | None, dry_run: bool
    ) -> PruneResult:
        return prune_store(open_store(), max_idle_seconds, max_size, task, dry_run)

    def _get_session_class(self) -> type[LocalCacheSession]:
        return LocalCacheSession

    def _get_legacy_keys(self, task: TaskDefinition) -> LegacyKeys:
        self._legacy_keys = self._legacy_keys or LegacyKeys(task)
        return self._legacy_keys


class LocalCacheSession(CacheSession, DescribableSession):
    """Looks in the local store, then among the entries of older formats, and then in the secondary cache."""

    def __init__(
        self,
        call: ResolvedCall,
        remote: RemoteInputs,
        identity_builder: IdentityBuilder,
        get_legacy_keys: Callable[[TaskDefinition], LegacyKeys],
    ) -> None:
        self._call = call
        self._task = call.task
        self._policy = call.task.options.cache
        self._remote = remote
        self._identity_builder = identity_builder
        self._get_legacy_keys = get_legacy_keys
        self._store = self._open_store()
        shared_location = get_variable("DUNNAGE_SHARED_CACHE")
        self._secondary = get_shared_cache(call.task, shared_location) if shared_location else None
        self._unlock: Callable[[], None] | None = None
        self._pins: list[Pin] = []
        self._materializer: FileMaterializer | None = None
        self._result: LazyResult | None = None
        self._entry: StoredEntry | None = None
        self._converted_entry: LegacyEntry | None = None
        self._log = LookupLog()
        self._has_missed = False
        self._has_succeeded = False
        self._compute_key(uses_versions=True)

    @property
    def key(self) -> str:
        return self._key

    def refresh_key(self) -> None:
        self._compute_key(uses_versions=False)

    def load(self, *, accepts_values: bool) -> CachedFiles | dict[str, Any] | None:
        content, used_at = self._store.read_manifest_file(self._key)
        hit: CachedFiles | dict[str, Any] | None = None
        if accepts_values and (found := parse_values(content, self._key)):
            hit = self._accept_values(*found)
        elif manifest := parse_manifest(content, self._key):
            hit = self._open_entry(manifest)
        if hit is not None:
            self._store.mark_used(self._key, used_at)
            return hit
        self._has_missed = True
        return self._load_legacy_entry() or self._load_secondary_entry(accepts_values)

    def describe_lookup(self) -> CacheLookup:
        return self._log.describe(self._identity, self._state)

    def try_lock(self) -> bool:
        if not self._policy.serialize:
            return True
        self._unlock = self._unlock or try_lock(ensure_private_directory("locks") / "cache", self.key)
        return self._unlock is not None

    def defer_file(
        self,
        source: FileMaterializer,
        path: str,
        entry: ContainerEntry,
        sidecar_name: str | None,
        is_temporary: bool,
        alias: str | None,
    ) -> LazyContent | None:
        file = self._get_result(source).defer_file(path, entry, sidecar_name, is_temporary, alias)
        if file:
            self._log.lazy_paths[file.location] = file.path
        return file

    def store(
        self, materializer: FileMaterializer, captured: Mapping[Stream, bytes | bytearray], outputs: Mapping[str, Any]
    ) -> None:
        """Store the result, unless an input was written during the run, which may then have read partial content."""
        self._has_succeeded = True
        try:
            state, identity = self._observe_call({}, uses_versions=False)
            is_unchanged = (identity, state.file_versions) == (self._identity, self._state.file_versions)
        except DunnageError, OSError:
            is_unchanged = False
        if is_unchanged:
            self._store_files(materializer, captured, outputs)
        else:
            logger.info("the result of task %r was not cached: an input changed while it ran", self._task.name)
            self._get_result(materializer).write_all()

    def close(self) -> None:
        try:
            if self._result:
                self._result.discard()
            if self._converted_entry:
                with suppress(OSError):  # The call has succeeded, and `prune_cache` can delete the entry later.
                    LegacyStore(self._store).delete_entries([self._converted_entry])
            if (materializer := self._materializer) and materializer.origins:
                # A later call that takes a returned file as its input then need not hash it.
                get_digest_recorder(materializer).finish(*materializer.result_directories)
            for file in () if self._has_succeeded else self._lazy_digests:
                file.record_use(has_succeeded=False)
            self._pins, self._result = [], None
            evictor.delete_consumed()
            if self._has_missed:
                evictor.enforce_limit(self._store)
        finally:
            if self._unlock:
                self._unlock()

    def _open_store(self) -> ResultStore:
        evictor.set_limit(store := open_store(), read_max_size())
        return store

    def _compute_key(self, *, uses_versions: bool) -> None:
        self._lazy_digests: dict[LazyFile, str] = {}
        self._state, self._identity = self._observe_call(self._lazy_digests, uses_versions=uses_versions)
        self._key = self._identity.key

    def _observe_call(self, lazy_digests: dict[LazyFile, str], *, uses_versions: bool) -> tuple[CallKey, CallIdentity]:
        """Read the call's input files, and add the digest of each lazy one to `lazy_digests`."""

        def get_lazy_digest(content: LazyContent) -> str:
            if not isinstance(content, LazyFile):  # It is from another plugin's cache.
                return content.digest or compute_digest(content.create_path()).digest
            return lazy_digests.setdefault(content, content.get_digest())

        state = CallKey(self._call, self._remote, get_lazy_digest, uses_versions=uses_versions)
        return state, self._identity_builder.build_identity(state)

    def _confirm_lazy_inputs(self) -> bool:
        digests = self._lazy_digests
        self._has_succeeded = not digests or all(file.confirm_use(digest) for file, digest in digests.items())
        return self._has_succeeded

    def _is_expired(self, created_at: float) -> bool:
        return bool(max_age := self._policy.max_age) and time.time() - created_at > to_seconds(max_age)

    def _accept_values(self, values: dict[str, Any], created_at: float, entry_id: str) -> dict[str, Any] | None:
        self._log.record_entry(entry_id, created_at, None, is_expired=self._is_expired(created_at))
        return values if not self._log.is_expired and self._confirm_lazy_inputs() else None

    def _open_entry(self, manifest: Manifest) -> CachedFiles | None:
        self._log.record_entry(
            manifest.id, manifest.created_at, manifest, is_expired=self._is_expired(manifest.created_at)
        )
        if self._log.is_expired:
            return None
        entry = StoredEntry(self._store, manifest, self._secondary)
        self._pins = self._store.pins.acquire(stored.name for stored in manifest.objects.values())
        absent_roots = self._verify_objects(manifest)
        streams = [stream for name, stream in _STREAMS if name in manifest.files]
        if absent_roots is None or (absent_roots and generations.get_running(self._key)):
            return None
        if not all(entry.ensure_object(stream.name) for stream in streams):
            return None
        captured = {
            stream: read_file(entry.get_local_path(stream.name), manifest.files[stream.name].size) for stream in streams
        }
        file_system = EntryFileSystem(entry, is_complete=not absent_roots)
        materializer = FileMaterializer(file_system, is_cached=True, shares_inodes=self._policy.files == "link")
        self._reset_result(materializer, entry)
        return CachedFiles(materializer, captured, partial(self._accept_entry, entry, materializer, bool(absent_roots)))

    def _verify_objects(self, manifest: Manifest) -> list[str] | None:
        """Return the objects that are evicted or not fetched. If one is damaged, delete the entry and return None."""
        absent_roots = []
        for root, stored in manifest.objects.items():
            if is_intact := self._store.verify_object(stored):
                continue
            if is_intact is None and not self._store.index.has_object(stored.name):
                absent_roots.append(root)
            elif not self._store.verify_object(stored):  # Another call may have just stored it.
                logger.info("a cached result of task %r is damaged, and is deleted", self._task.name)
                self._store.delete_manifests([manifest.key])
                self._store.discard_object(stored.name)
                return None
        return absent_roots

    def _accept_entry(
        self, entry: StoredEntry, materializer: FileMaterializer, has_absent_content: bool, outputs: object
    ) -> None:
        files, result = materializer.file_system.remote, self._result
        is_incomplete = (isinstance(files, EntryFiles) and files.is_incomplete) or (result and result.is_incomplete)
        if is_incomplete or not self._confirm_lazy_inputs():
            raise OutputError("the cache entry cannot be used")
        if result:
            result.attach(entry, Producer(self._call) if has_absent_content else None)
        if regeneration := generations.get_running(self._key):
            regeneration.result = entry, self._pins

    def _load_legacy_entry(self) -> CachedFiles | None:
        legacy_store = LegacyStore(self._store)
        if not legacy_store.has_entries():
            return None
        includes_format1 = legacy_store.has_entries(of_format1=True)
        keys = self._get_legacy_keys(self._task).list_keys(self._state, includes_format1=includes_format1)
        if (entry := legacy_store.find_entry(keys, to_seconds(self._policy.max_age))) is None:
            return None
        if (files := legacy_store.open_entry(entry, shares_inodes=self._policy.files == "link")) is None:
            return None

        def convert_entry(outputs: Mapping[str, Any]) -> None:
            os.stat(files.materializer.file_system.root)  # If another process has deleted it, the read was incomplete.
            if not self._confirm_lazy_inputs():
                raise OutputError("the cache entry cannot be used")
            if self._store_files(files.materializer, files.captured, outputs, entry.created_at):
                self._converted_entry = entry

        return files._replace(on_read=convert_entry)

    def _load_secondary_entry(self, accepts_values: bool) -> CachedFiles | dict[str, Any] | None:
        if self._secondary is None or generations.get_running(self._key):
            return None
        manifest = self._secondary.load_manifest(self._key)
        if manifest is None or manifest.key != self._key or self._is_expired(manifest.created_at):
            return None
        self._store.write_manifest(manifest)
        self._log.is_fetched = True
        if accepts_values and manifest.values is not None:
            return self._accept_values(dict(manifest.values), manifest.created_at, manifest.id)
        return self._open_entry(manifest)

    def _reset_result(self, materializer: FileMaterializer, entry: StoredEntry | None) -> None:
        """Start a new read of the outputs, as after an unusable entry or a failed attempt."""
        if self._result:
            self._result.discard()
        self._materializer, self._entry, self._result = materializer, entry, None

    def _get_result(self, materializer: FileMaterializer) -> LazyResult:
        if materializer is not self._materializer:
            self._reset_result(materializer, None)
        if self._result is None:
            manifest_id = self._entry.manifest.id if self._entry else make_manifest_id()
            self._result = LazyResult(self._store, self._call, manifest_id, materializer, self._entry)
        return self._result

    def _store_files(
        self,
        materializer: FileMaterializer,
        captured: Mapping[Stream, bytes | bytearray],
        outputs: Mapping[str, Any],
        created_at: float | None = None,
    ) -> bool:
        """Return whether the entry was stored. `created_at` is set for an entry of an older format."""
        result, file_system = self._get_result(materializer), materializer.file_system
        if any(".." in path.split("/") for path in file_system.accessed):
            result.write_all()  # The target of such a path depends on symlinks that the entry would not have.
            return False
        template = Manifest(
            self._identity, result.manifest_id, self._task.name, created_at or time.time(), file_system.directories, {}
        )
        with ExitStack() as stack:
            try:
                staging_path = stack.enter_context(self._store.allocate_staging_path())
                may_move = not created_at and not self._call.targets  # A destination reads the workspace afterwards.
                may_move &= not file_system.remote.keeps_outputs
                ingestion = Ingestion(self._store, materializer, staging_path, result.outputs, may_move=may_move)
                manifest = ingestion.stage(template, captured)
            except (DunnageError, OSError) as error:  # The call has succeeded, and its result must not be lost.
                logger.warning("the result of task %r was not cached: %s", self._task.name, error)
                result.write_all()
                return False
            self._pins = ingestion.pins
            ingestion.commit(manifest)
        # An output may contain a secret, and a manifest must not.
        is_inlined = self._task.output_reader.are_scalars and not self._task.options.secrets
        is_inlined &= sum(record.size for record in manifest.files.values()) <= _MAX_INLINE_BYTES
        manifest = replace(
            manifest, temporary=result.list_temporary_roots(manifest), values=outputs if is_inlined else None
        )
        result.attach(entry := StoredEntry(self._store, manifest, self._secondary), None)
        self._log.record_stored(manifest, is_converted=created_at is not None)
        try:
            ingestion.record_digests(manifest)
            result.order_sidecars(entry)
            self._save_entry(entry)
        except OSError as error:
            logger.warning("the result of task %r was not cached: %s", self._task.name, error)
            return False
        return True

    def _save_entry(self, entry: StoredEntry) -> None:
        manifest = entry.manifest
        self._store.index.add_objects(manifest.objects.values())
        if regeneration := generations.get_running(self._key):
            regeneration.result = entry, self._pins
            # An old entry that is complete again stays, since later calls have used its other outputs.
            if all(self._store.has_object(stored.name) for stored in regeneration.manifest.objects.values()):
                manifest = regeneration.manifest
                entry = StoredEntry(self._store, manifest, self._secondary)
        self._store.write_manifest(manifest)
        if self._secondary:
            self._secondary.save(
                manifest, {record.digest: entry.get_local_path(path) for path, record in manifest.files.items()}
            )
