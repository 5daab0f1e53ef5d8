"""Route each call of a Python task: to a container of its own, to a worker, or to a batch."""

import os
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from dunnage import Options, TypeTransformer
from dunnage.backends import Backend, Handle, Outcome, PullProgress, Request, ResolvedImage
from dunnage.hookspecs import ContainerFileSystem, Program, ResolvedCall, TaskDefinition
from dunnage.types import set_restoring
from dunnage_python.container.protocol import REPORT_FILE
from dunnage_python.execution.application import APPLICATION_FILE, Application
from dunnage_python.shipping import Shipment
lazy from dunnage.backends import Batcher
lazy from dunnage_python.execution.cold import read_report
lazy from dunnage_python.execution.errors import make_failure_error, make_no_result_error
lazy from dunnage_python.execution.items import ItemHandle, ItemOutcome
lazy from dunnage_python.execution.launcher import Launcher
lazy from dunnage_python.execution.warm import can_keep_workers

# How long a batch that is not full waits for its next call. Each batch without a worker costs a container.
WARM_LINGER_SECONDS = 0.02
COLD_LINGER_SECONDS = 0.2


def derive_definition(declared: TaskDefinition, shipment: Shipment, *, is_batched: bool) -> TaskDefinition:
    """Return the definition that runs `shipment`. Its digest is a token of the command, and so in the cache key."""
    plugin_options = dict(declared.options.plugin_options)
    batch_size = plugin_options.pop("batch_size", 1)
    options = replace(declared.options, reuse=False, metadata_format="JSON", plugin_options=frozendict(plugin_options))
    application = Application(shipment.payload, options, is_batched=is_batched)
    program = PythonProgram(declared.name, application, batch_size, reuse=declared.options.reuse)
    tokens = ["python3", "-u", f"{options.input_data_dir}/{APPLICATION_FILE}", shipment.digest]
    description = f"Python code {shipment.digest[:12]}"
    return TaskDefinition(
        declared.name, declared.image, tokens, declared.interface, options, description, declared, program
    )


class PythonProgram(Program):
    """One version of a Python task's code."""

    def __init__(self, task_name: str, application: Application, batch_size: int, *, reuse: bool) -> None:
        self.batch_size = batch_size
        self._task_name = task_name
        self._application = application
        self._reuse = reuse
        self._lock = threading.Lock()
        self._batchers: WeakValueDictionary[Hashable, Batcher[ItemHandle]] = WeakValueDictionary()

    def route_call(self, call: ResolvedCall, scheduler: Any, concurrency: int | None) -> tuple[Backend, Any]:
        backend, application = call.backend, self._application
        uses_workers = self._reuse and can_keep_workers(backend)
        if not uses_workers and not application.is_batched:

            def prepare_call(request: Request) -> Handle:
                return backend.prepare(application.add_to_request(request, "call", request.files))

            return _RoutedBackend(prepare_call, backend), scheduler
        is_sized = bool(concurrency or call.task.options.resources.cpu)
        launcher = Launcher(backend, application, uses_workers=uses_workers, waits_for_worker=not is_sized)
        submit: Callable[[ItemHandle], None]
        if application.is_batched:
            scheduler = self._get_batcher(call, scheduler, concurrency, launcher, uses_workers).create_scheduler()
            submit = scheduler.submit_item
        else:
            submit = launcher.run_item
        prepare_item = partial(
            ItemHandle,
            submit=submit,
            scratch_paths=call.inputs.tracker.scratch_paths,
            is_asynchronous=application.is_batched,
            needs_files=bool(call.task.options.cache.enabled or call.targets),
        )
        return _RoutedBackend(prepare_item), scheduler

    def encode_input(self, transformer: TypeTransformer[Any], value: Any) -> Any:
        with set_restoring(True):
            return transformer.variant_for(value).to_json(value)

    def check_outcome(self, outcome: Outcome, file_system: ContainerFileSystem, logs: str) -> None:
        if isinstance(outcome, ItemOutcome):
            result = outcome.result
        else:
            report = read_report(file_system, self._task_name, 1)
            result = report.results[0] if report else None
            if result and result.failure:
                with suppress(OSError):  # It is no partial output.
                    os.unlink(f"{file_system.root}/outputs/{REPORT_FILE}")
        if outcome.oom_killed:  # The core reports it, and it may have caused an exception.
            return
        if result and result.failure:
            raise make_failure_error(self._task_name, result.failure, logs)
        if result is None and not outcome.exit_code:
            raise make_no_result_error(self._task_name, logs)

    def _get_batcher(
        self, call: ResolvedCall, scheduler: Any, concurrency: int | None, launcher: Launcher, uses_workers: bool
    ) -> Batcher[ItemHandle]:
        """Return the batcher of the calls that can share a container with `call`."""
        key = (call.task, scheduler, call.image.id, tuple(call.secrets.items()), concurrency)
        with self._lock:
            if (batcher := self._batchers.get(key)) is None:
                batcher = self._batchers[key] = Batcher(
                    scheduler,
                    launcher.run_items,
                    self.batch_size,
                    WARM_LINGER_SECONDS if uses_workers else COLD_LINGER_SECONDS,
                    concurrency=concurrency,
                    starts_only_call=uses_workers,
                )
        return batcher


class _RoutedBackend(Backend):
    """Prepares the attempts of one call. With no `backend`, the call's paths are always the declared ones."""

    def __init__(self, prepare: Callable[[Request], Handle], backend: Backend | None = None) -> None:
        self._prepare = prepare
        self._backend = backend

    def resolve(self, image: str, options: Options, progress: PullProgress) -> ResolvedImage:
        raise NotImplementedError("a call is routed after its image has been resolved")

    def prepare(self, request: Request) -> Handle:
        return self._prepare(request)

    def get_data_directories(self, scratch: str) -> tuple[str, str] | None:
        return self._backend.get_data_directories(scratch) if self._backend else None
