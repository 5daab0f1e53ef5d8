"""The side effects of a resolved call: its cache lookups, its attempts and its output files. `Call` schedules them."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any
lazy import shlex

from dunnage._definition.resources import Resources
from dunnage._definition.streams import Stream
from dunnage._execution.attempt import Attempt, Cancellation, Deadline
from dunnage._execution.backend import Handle
from dunnage._execution.caching import CachedFiles, CacheSession, get_result_cache
from dunnage._execution.events import Steps
from dunnage._execution.partial_outputs import save_partial_outputs
from dunnage._execution.remedies import add_remedies
from dunnage._execution.reporting import CallReporter
from dunnage._execution.request import Request, ResolvedImage
from dunnage._execution.steps import ResolvedCall, build_request
from dunnage._staging.inputs.remote import RemoteInputs
from dunnage._staging.outputs.destinations import OutputTransaction
from dunnage._staging.outputs.file_system import INPUTS, OUTPUTS, ContainerFileSystem
from dunnage._staging.outputs.materializer import FileMaterializer
from dunnage._staging.outputs.writer import OutputWriter
from dunnage.errors import DunnageError, OutputError
from dunnage.storage import is_remote
lazy from dunnage._execution.logs import Logs


class CallExecutor:
    """Produces the outputs of `call`. It computes the cache key and reserves the targets when it is created.

    It registers the release of all its resources with `cleanup`.
    """

    _get_result_cache = staticmethod(get_result_cache)

    def __init__(
        self, call: ResolvedCall, reporter: CallReporter, cancellation: Cancellation, cleanup: ExitStack
    ) -> None:
        self.backend = call.backend
        self._call = call
        self._task = task = call.task
        self._reporter = reporter
        self._record = reporter.record
        self._cancellation = cancellation
        self._cleanup = cleanup
        self._remote = RemoteInputs(task.engine.storage, cancellation.check)
        self._remote.listings = call.inputs.tracker.remote_listings
        if call.inputs.tracker.remote_sources:
            cleanup.callback(self._remote.close)
        self._cache: CacheSession | None = None
        self._locked_job_key = ""
        self._transactions: list[OutputTransaction] = []
        if (result_cache := self._get_result_cache(task)) is not None:
            self._cache = result_cache.open_session(call, self._remote)
            cleanup.callback(self._cache.close)
        for option, targets in call.targets.items():
            cache_key = None if self._cache is None else self._cache.key
            transaction = task.destinations[option].begin(targets, call.inputs, self._record.label, cache_key)
            cleanup.callback(transaction.close)
            self._transactions.append(transaction)
        task.engine.plugins.notify("dunnage_call_resolved", record=self._record, call=call, cache=self._cache)

    def load_cached_outputs(self, *, refresh_key: bool = False) -> dict[str, Any] | None:
        """Return the outputs of an equal call, or None on a cache miss."""
        if self._cache is None:
            return None
        if refresh_key:
            self._cache.refresh_key()
        entry = self._cache.load(accepts_values=self._task.output_reader.are_scalars and not self._transactions)
        if entry is not None:  # The key must be that of the files as they were when the call was made.
            self._call.inputs.tracker.check_unchanged(trusts_ctime=not refresh_key)
        outputs = self._restore_outputs(entry) if isinstance(entry, CachedFiles) else entry
        self._record.cached = outputs is not None
        return outputs

    def replace_image(self, image: ResolvedImage) -> None:
        """Run `image`, which has the content of the call's image."""
        self._call, self._record.image_id = self._call._replace(image=image), image.id

    def try_lock(self) -> bool:
        """Return False while an equal call is running under `Cache(serialize=True)`, or as a detached job."""
        if self._cache is None:
            return True
        backend, key = self._call.backend, self._cache.key
        is_detached = self._task.options.detach and not self._record.is_temporary
        if backend.detaches_jobs and is_detached and key != self._locked_job_key:
            if (unlock := backend.try_lock_job(key)) is None:
                return False
            self._locked_job_key = key
            self._cleanup.callback(unlock)
        return self._cache.try_lock()

    def check_destinations(self) -> None:
        """Raise now if writing the outputs would fail after the run."""
        for transaction in self._transactions:
            transaction.check_writable()

    def restore_inputs(self) -> list[Future[Any]]:
        """Start to produce again each lazy input whose content the cache has deleted."""
        contents = [source.content for source in self._call.inputs.sources if source.content]
        return [future for content in contents if (future := content.start_restore())]

    def build_request(self, resources: Resources, retry: int, gpus: Sequence[int], *, is_only_call: bool) -> Request:
        """Return the request for the attempt that follows `retry` failures."""
        call, options, scratch = self._call, self._task.options, self._call.inputs.scratch.allocate_path()
        if resources is not options.resources:
            options = replace(options, resources=resources)
        if options.retries.timeout_factor != 1:
            options = replace(options, timeout=options.retries.scale_timeout(options.timeout, retry))
        return build_request(
            call.task,
            call.inputs,
            call.image,
            options,
            self.backend.get_data_directories(scratch),
            scratch=scratch,
            secrets=call.secrets,
            gpus=gpus,
            backend_options=call.backend_options,
            remote=self._remote,
            is_only_call=is_only_call,
            job_key=self._locked_job_key if self._cache and self._cache.key == self._locked_job_key else "",
            run_id=self._record.run,
            label=self._record.label,
            check_inputs=call.inputs.tracker.check_unchanged,
        )

    def run_attempt(
        self, request: Request, start_by: Deadline | None, end_by: Deadline | None, on_exit: Callable[[], None]
    ) -> Steps[dict[str, Any]]:
        """Run the container once, and return its outputs. `on_exit` is called if the command exits by itself."""
        record, cancellation = self._record, self._cancellation
        (tracker := self._call.inputs.tracker).check_unchanged()
        logs = self._start_logs(request := self._open_lazy_sources(request))
        with closing(self.backend.prepare(self._download_sources(request))) as handle:
            attempt = Attempt(request, handle, logs, record, cancellation, start_by, end_by)
            try:
                cancellation.handle = handle
                cancellation.check()
                outcome = yield from attempt.run()
                cancellation.check()
                on_exit()
                record.exit_code, record.peak_memory = outcome.exit_code, outcome.peak_memory
                record.cpu_seconds = outcome.cpu_seconds
                tracker.check_unchanged()
                file_system = self._open_file_system(request, handle)
                attempt.check_outcome(outcome, file_system)
                shares_inodes = self._cache is not None and self._task.options.cache.files == "link"
                materializer = FileMaterializer(file_system, shares_inodes=shares_inodes)
                cache = self._cache
                store = (lambda outputs: None) if cache is None else partial(cache.store, materializer, logs.captured)
                return self._read_outputs(materializer, logs.captured, store)
            except DunnageError as error:
                cancellation.check()
                add_remedies(error, request)
                if not attempt.has_exited:
                    handle.salvage()
                saved = save_partial_outputs(handle, request.options.output_data_dir, record.id)
                record.leftovers = saved or record.leftovers
                raise
            finally:
                cancellation.handle = None

    def _start_logs(self, request: Request) -> Logs:
        """Record the start of an attempt, and return the sink for its logs."""
        record, script = self._record, self._task.script
        record.status, record.request, record.resources = "running", request, request.options.resources
        record.started_at = record.started_at or time.time()
        record.attempts += 1
        record.exit_code = record.peak_memory = record.cpu_seconds = record.job_id = record.node = None
        record.command = self._reporter.redactor.redact_text(script.strip() if script else shlex.join(request.argv))
        self._task.engine.plugins.notify("dunnage_call_started", record=record)
        logs = self._reporter.open_logs(self._task.output_reader.streams.values())
        assignments = "".join(f"{name}={shlex.quote(value)} " for name, value in request.variables.items())
        logs.log_message(f"{request.task}: {record.command if script else assignments + record.command}")
        return logs

    def _open_lazy_sources(self, request: Request) -> Request:
        """Return `request` with each lazy source at its path in the cache, whose content the key names."""
        paths = {
            source.target: self._cleanup.enter_context(source.content.open_source())
            for source in self._call.inputs.sources
            if source.content
        }
        if not paths:
            return request
        sources = [
            replace(source, location=paths.get(source.target, source.location), content=None)
            for source in request.sources
        ]
        return replace(request, sources=sources)

    def _download_sources(self, request: Request) -> Request:
        """Return `request` with each remote source replaced by a local copy."""
        if self._call.backend.runs_in_cluster or not any(is_remote(source.location) for source in request.sources):
            return request
        copies = self._remote.download(request.sources)
        sources = [replace(source, location=copies.get(source.location, source.location)) for source in request.sources]
        return replace(request, sources=sources)

    def _open_file_system(self, request: Request, handle: Handle) -> ContainerFileSystem:
        # On the host the actual directories differ from the declared ones, and an output may refer to either.
        directories: dict[str, str] = {}
        for options in (self._task.options, request.options):
            directories |= {options.output_data_dir: OUTPUTS, options.input_data_dir: INPUTS}
        return handle.open_file_system(directories)

    def _restore_outputs(self, entry: CachedFiles) -> dict[str, Any] | None:
        root = entry.materializer.file_system.root
        try:
            return self._read_outputs(entry.materializer, entry.captured, entry.on_read)
        except (OutputError, OSError) as error:
            # The entry may not match a class that has changed, or may have been pruned during the read.
            if isinstance(error, OutputError) or not os.path.exists(root):
                return None
            raise

    def _read_outputs(
        self,
        materializer: FileMaterializer,
        captured: Mapping[Stream, bytes | bytearray],
        before_commit: Callable[[dict[str, Any]], object],
    ) -> dict[str, Any]:
        task, defer_file = self._task, partial(self._cache.defer_file, materializer) if self._cache else None
        with OutputWriter(
            materializer, task.name, task.options.output_dir, task.engine.storage, self._transactions, defer_file
        ) as writer:
            writer.file_names = task.command.render_file_names(self._call.inputs)
            outputs = task.output_reader.read(writer, captured, self._reporter.redactor)
            if materializer.file_system.has_read_inputs:
                self._call.inputs.tracker.check_unchanged()
            before_commit(outputs)
        self._record.output_locations = writer.locations
        return outputs
