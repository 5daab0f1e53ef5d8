"""Run a group of items in a worker: find or start one, give it the items' files, and return it to the pool."""

import itertools
import logging
import os
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from weakref import WeakSet, WeakValueDictionary

from dunnage.backends import (
    Backend,
    DiskMonitor,
    Outcome,
    ProcessBackend,
    Request,
    Source,
    Timer,
    Workspace,
    get_size_within,
)
from dunnage.backends.engine import EngineBackend, IdlePool, PoolScaler
from dunnage.runtime import add_shutdown_callback
from dunnage.storage import make_scratch_path, remove_path
from dunnage_python.container.protocol import pack_frame
from dunnage_python.execution.application import Application, derive_shared_request
from dunnage_python.execution.cold import Ending, parse_report
from dunnage_python.execution.item_group import ItemGroup
from dunnage_python.execution.items import ItemHandle
from dunnage_python.execution.worker import Worker, WorkerUnreachableError
from dunnage_state import compute_digest

logger = logging.getLogger("dunnage")

# Another worker loads the function's state again, so calls wait longer for a busy one than for a warm container.
_STALL_TIMEOUT_SECONDS = 1.0
_MAX_TOTAL_WAIT_SECONDS = 8.0
_FIRST_CALL_TIMEOUT_SECONDS = 10.0
# A mount cannot be added to a running container. Beyond these limits, a new container is faster than a copy.
_MAX_COPIED_BYTES = 1024**3
_MAX_COPIED_ENTRIES = 10_000


class _WorkerKey(NamedTuple):
    task: tuple[Backend, str]
    payload: bytes
    container: Hashable


_idle_workers: IdlePool[Worker] = IdlePool()
_scalers: WeakValueDictionary[_WorkerKey, PoolScaler] = WeakValueDictionary()
_unreachable_backends: WeakSet[Backend] = WeakSet()
_item_numbers = itertools.count()


def can_keep_workers(backend: Backend) -> bool:
    """Return whether the containers of `backend` share this machine's kernel and files, as far as that is known."""
    if backend in _unreachable_backends:
        return False
    return isinstance(backend, ProcessBackend) or (
        isinstance(backend, EngineBackend) and backend.engine.shares_kernel()
    )


def run_in_worker(
    group: ItemGroup, backend: Backend, application: Application, waits_for_worker: bool
) -> Ending | None:
    """Like `run_in_new_container`, but return None if no worker can run the items.

    With `waits_for_worker`, the items wait for a busy worker unless its calls are slow or the load is sustained.
    """
    if backend in _unreachable_backends or not all(map(_can_copy_sources, group.items)):
        return None
    request = group.items[0].request
    key = _WorkerKey((backend, request.task), application.payload, _describe_container(request))
    scaler = _scalers.get(key) or _scalers.setdefault(key, PoolScaler(_STALL_TIMEOUT_SECONDS, _MAX_TOTAL_WAIT_SECONDS))
    pop_idle_worker = partial(_idle_workers.pop_matching, lambda idle: idle.key == key)
    worker = scaler.acquire(pop_idle_worker, lambda: not waits_for_worker or group.is_stopped())
    is_new, is_reusable, first_call_timer = worker is None, False, None
    try:
        if worker is None and group.is_stopped():
            return Outcome(0), None
        worker = worker or _start_worker(key, request, application)
        with group.stop_with(worker.stop):
            if is_new and not worker.connect(group.log):
                return worker.get_outcome(), None
            if is_new:  # The first call probably loads a model, so its duration says nothing about the others.
                first_call_timer = Timer(_FIRST_CALL_TIMEOUT_SECONDS, scaler.record_call_start)
            else:
                scaler.record_call_start()
            outcome, report = _exchange_items(worker, group)
        has_loaded = report is not None and not ((failure := report.results[0].failure) and failure.kind == "loading")
        is_reusable = has_loaded and not group.is_stopped()
        return outcome, report
    except WorkerUnreachableError:
        _unreachable_backends.add(backend)
        logger.warning(
            "task %r keeps no worker, since its container cannot share FIFOs with this machine", request.task
        )
        return None
    finally:
        if first_call_timer:
            first_call_timer.cancel()
        try:
            if worker and is_reusable:
                _idle_workers.add(worker)
            elif worker:
                worker.remove()
        finally:
            scaler.release()


def _describe_container(request: Request) -> Hashable:
    """Return what a worker's process may have observed, other than the code and the inputs."""
    options = request.options
    mount_versions: list[Hashable] = []
    for mount in options.mounts:
        with suppress(OSError):
            # A worker may have a mount's content in memory, and must not use it under the key of newer content.
            if options.cache.enabled and mount.in_cache_key and not options.cache.version_override:
                mount_versions.append(compute_digest(str(mount.source)).digest)
            status = os.stat(mount.source)
            mount_versions.append((status.st_dev, status.st_ino))
    return (
        (request.image.id, options.container_key, options.entrypoint),
        (*request.secrets.items(), *request.gpus, *mount_versions),
        # What a temporary call leaves in memory must not reach a cached one, and a new salt must discard it too.
        (options.cache.enabled, options.cache.salt, options.cache.version_override),
    )


def _start_worker(key: _WorkerKey, request: Request, application: Application) -> Worker:
    def is_outdated(worker: Worker) -> bool:
        return isinstance(worker.key, _WorkerKey) and worker.key.task == key.task and worker.key.payload != key.payload

    while outdated_worker := _idle_workers.pop_matching(is_outdated):  # It may hold a GPU's memory.
        outdated_worker.remove()
    backend = key.task[0]
    # As the only call, it gets a network of its own instead of occupying one from the engine's pool.
    request = replace(derive_shared_request(request, backend, make_scratch_path()), is_only_call=True)
    request = application.add_to_request(request, "serve", {}, has_own_cgroup=isinstance(backend, EngineBackend))
    return Worker(key, backend.prepare(request))


def _exchange_items(worker: Worker, group: ItemGroup) -> Ending:
    # No path is used twice, since the function may memoize what it has read from one.
    names = [str(next(_item_numbers)) for _ in group.items]
    workspace, parts, input_directories = worker.workspace, [], []
    try:
        for name, item in zip(names, group.items, strict=True):
            parts += [name.encode(), item.request.files["inputs.json"] or b""]
            if None in item.request.files.values():
                input_directories.append(f"{workspace.inputs}/{name}")
                _stage_inputs(item, input_directories[-1])
        group.started()
        with DiskMonitor(workspace) as disk_monitor:
            frame = worker.exchange(pack_frame(parts), group.log)
            report = parse_report(frame, group.items[0].request.task, len(names)) if frame is not None else None
            disk_monitor.has_outputs = bool(report and any(result.has_files for result in report.results))
        group.ended()
    finally:
        for directory in input_directories:
            remove_path(directory)
    if report is None:
        return replace(worker.get_outcome(), peak_memory=None, cpu_seconds=None), None
    outcome = Outcome(0, report.oom_killed, True, report.peak_memory, disk_monitor.was_full, report.cpu_seconds)
    if report.oom_killed:
        return outcome, None
    for name, item, result in zip(names, group.items, report.results, strict=True):
        if result.has_files:
            item.take_output_directory(f"{workspace.outputs}/{name}")
            remove_path(f"{workspace.outputs}/{name}")  # A stopped item leaves it.
    return outcome, report


def _split_sources(item: ItemHandle) -> tuple[Sequence[Source], Sequence[Source]]:
    """Return the sources that must be copied, and those that only this call uses, such as the file of an array."""
    scratch_paths = set(map(os.path.realpath, item.scratch_paths))
    copied_sources: list[Source] = []
    linked_sources: list[Source] = []
    for source in item.request.sources:
        is_linked = source.location in scratch_paths and not source.is_dir and not source.writable
        (linked_sources if is_linked else copied_sources).append(source)
    return copied_sources, linked_sources


def _can_copy_sources(item: ItemHandle) -> bool:
    if not item.request.sources:
        return True
    remaining_bytes = _MAX_COPIED_BYTES
    for source in _split_sources(item)[0]:
        if (size := get_size_within(source, remaining_bytes, _MAX_COPIED_ENTRIES)) is None:
            return False
        remaining_bytes -= size
    return True


def _stage_inputs(item: ItemHandle, destination: str) -> None:
    """Assemble the item's input directory where the container cannot interfere, and rename it to `destination`."""
    request, staging = item.request, Workspace(make_scratch_path())
    copied_sources, linked_sources = _split_sources(item)
    try:
        staging.create()
        staging.write_files({path: None for path, content in request.files.items() if content is None})
        staging.copy_sources(copied_sources, for_any_user=not request.runs_as_root)
        for source in linked_sources:
            try:
                os.chmod(source.location, 0o444)
                os.link(source.location, f"{staging.inputs}/{source.target}")
            except OSError:  # The file system has no hard links.
                staging.copy_source(source)
        os.rename(staging.inputs, destination)
    finally:
        remove_path(staging.root)


def _remove_idle_workers() -> None:
    workers = _idle_workers.pop_all()
    for worker in workers:
        worker.stop()
    for worker in workers:
        worker.remove()


def _reset_after_fork() -> None:
    global _idle_workers
    _idle_workers = IdlePool()
    _scalers.clear()


add_shutdown_callback(_remove_idle_workers)
os.register_at_fork(after_in_child=_reset_after_fork)
