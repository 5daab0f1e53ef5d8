"""The hooks that a plugin may implement, and the classes that their targets subclass or receive.

A registration hook returns offers, so that nothing heavy is imported until it is selected. An observer hook is called
from many threads at once, and an exception that it raises is logged and does not propagate.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Literal

import pluggy

lazy from dunnage._definition.options import OptionArguments, OptionSpec
lazy from dunnage._definition.parsers import parse_location
lazy from dunnage._definition.streams import Stream
lazy from dunnage._execution.caching import CachedFiles, CacheSession, ResultCache
lazy from dunnage._execution.commands import CommandCompiler, CommandSpec, CompiledCommand, Program
lazy from dunnage._execution.definition import TaskDefinition
lazy from dunnage._execution.record import CallRecord
lazy from dunnage._execution.steps import ResolvedCall
lazy from dunnage._staging.inputs.plan import InputPlan, PlannedInput
lazy from dunnage._staging.inputs.remote import Download, DownloadCache, Listing, RemoteInputs, is_versioned
lazy from dunnage._staging.outputs.destinations import (
    OutputDestination,
    OutputTransaction,
    WriteErrorWrapper,
    check_destination,
)
lazy from dunnage._staging.outputs.file_system import ContainerEntry, ContainerFileSystem, RemoteFiles
lazy from dunnage._staging.outputs.materializer import LARGE_FILE_BYTES, FileMaterializer
lazy from dunnage._staging.outputs.output import ConverterFactory, DeclaredOutput, OutputType
lazy from dunnage._system.progress import Progress
lazy from dunnage.plugins import Offer
lazy from dunnage.task import ContainerTask

__all__ = [
    "LARGE_FILE_BYTES",
    "CacheSession",
    "CachedFiles",
    "CommandCompiler",
    "CommandSpec",
    "CompiledCommand",
    "ContainerEntry",
    "ContainerFileSystem",
    "ConverterFactory",
    "DeclaredOutput",
    "Download",
    "DownloadCache",
    "FileMaterializer",
    "InputPlan",
    "Listing",
    "OptionArguments",
    "OptionSpec",
    "OutputDestination",
    "OutputTransaction",
    "OutputType",
    "PlannedInput",
    "Program",
    "RemoteFiles",
    "RemoteInputs",
    "ResolvedCall",
    "ResultCache",
    "Stream",
    "TaskDefinition",
    "WriteErrorWrapper",
    "check_destination",
    "dunnage_backends",
    "dunnage_call_finished",
    "dunnage_call_log",
    "dunnage_call_queued",
    "dunnage_call_started",
    "dunnage_command_compilers",
    "dunnage_configurations",
    "dunnage_converters",
    "dunnage_download_caches",
    "dunnage_graphs",
    "dunnage_image_builders",
    "dunnage_input_formats",
    "dunnage_options",
    "dunnage_output_destinations",
    "dunnage_packers",
    "dunnage_progress",
    "dunnage_result_caches",
    "dunnage_stores",
    "dunnage_task_serializers",
    "dunnage_transformers",
    "dunnage_type_guessers",
    "hookimpl",
    "is_versioned",
    "parse_location",
]

hookspec = pluggy.HookspecMarker("dunnage")
hookimpl = pluggy.HookimplMarker("dunnage")

_CALL_EVENTS = ("queued", "resolved", "started", "log", "finished")
OBSERVER_HOOKS = frozenset(["dunnage_progress", *(f"dunnage_call_{event}" for event in _CALL_EVENTS)])

Encoding = Literal["json", "yaml", "binary"]


class TaskSerializer(ABC):
    """Serializes and deserializes task definitions in one format."""

    @abstractmethod
    def dump(self, task: ContainerTask[..., Any], encoding: Encoding, **context: str) -> bytes:
        """Serialize `task`. `context` holds registration details, such as the project and the domain."""

    @abstractmethod
    def load(self, data: bytes, encoding: Encoding) -> ContainerTask[..., Any]:
        """Deserialize a runnable task. Raises DefinitionError if `data` is corrupt or has another format."""


@hookspec
def dunnage_backends() -> Iterable[Offer]:
    """Offer backends, by name. The target is a `Backend` class."""
    raise NotImplementedError


@hookspec
def dunnage_options() -> Iterable[Offer]:
    """Offer task options, by name. The target is an `OptionSpec`."""
    raise NotImplementedError


@hookspec
def dunnage_configurations() -> Iterable[Offer]:
    """Offer the source of settings outside the code, under the name `config`.

    `target(name, image, options, plugins)` returns None, or an object like `dunnage_config.TaskConfiguration`.
    """
    raise NotImplementedError


@hookspec
def dunnage_command_compilers() -> Iterable[Offer]:
    """Offer the compiler of commands and scripts, under the name `default`. The target is a `CommandCompiler` class."""
    raise NotImplementedError


@hookspec
def dunnage_result_caches() -> Iterable[Offer]:
    """Offer the result cache, under the name `default`. The target is a `ResultCache` class."""
    raise NotImplementedError


@hookspec
def dunnage_output_destinations() -> Iterable[Offer]:
    """Offer destinations for outputs, by the option that enables each. `target(task)` is an `OutputDestination`."""
    raise NotImplementedError


@hookspec
def dunnage_transformers() -> Iterable[Offer]:
    """Offer transformers, by type. `target(python_type, engine)` returns a `TypeTransformer`."""
    raise NotImplementedError


@hookspec
def dunnage_converters() -> Iterable[Offer]:
    """Offer output converters, by type. `target(python_type, engine)` returns a function from an `Output` to a value.

    The offer named `default` is the `ConverterFactory` class that selects among the others.
    """
    raise NotImplementedError


@hookspec
def dunnage_type_guessers() -> Iterable[Offer]:
    """Offer Python types, by a predicate on the literal type. `target(literal_type, engine)` returns the type."""
    raise NotImplementedError


@hookspec
def dunnage_packers() -> Iterable[Offer]:
    """Offer codecs for binary literals, by the literal's tag. The target has `packb` and `unpackb`, like msgpack."""
    raise NotImplementedError


@hookspec
def dunnage_stores() -> Iterable[Offer]:
    """Offer blob stores, by URI scheme. `target()` returns a `Store`."""
    raise NotImplementedError


@hookspec
def dunnage_download_caches() -> Iterable[Offer]:
    """Offer the cache of remote inputs, under the name `default`. The target is a `DownloadCache` class."""
    raise NotImplementedError


@hookspec
def dunnage_graphs() -> Iterable[Offer]:
    """Offer the code behind maps and futures, under the name `default`. The target is a module of `dunnage.graphs`."""
    raise NotImplementedError


@hookspec
def dunnage_input_formats() -> Iterable[Offer]:
    """Offer formats for the file of all inputs, by `metadata_format`. `target(inputs)` returns its name and bytes."""
    raise NotImplementedError


@hookspec
def dunnage_task_serializers() -> Iterable[Offer]:
    """Offer serialization formats for tasks, by name. `target()` returns a `TaskSerializer`."""
    raise NotImplementedError


@hookspec
def dunnage_image_builders() -> Iterable[Offer]:
    """Offer the image builder, under the name `default`. `target(image, options)` returns an `ImageBuilder`."""
    raise NotImplementedError


@hookspec
def dunnage_call_queued(record: CallRecord) -> None:
    """Observe a new call. It may still wait for futures among its arguments, and for resources."""


@hookspec
def dunnage_call_resolved(record: CallRecord, call: ResolvedCall, cache: CacheSession | None) -> None:
    """Observe a call before its cache lookup. `call` contains secrets, and must be released when the call finishes."""


@hookspec
def dunnage_call_started(record: CallRecord) -> None:
    """Observe the start of an attempt. A cache hit, or a call with invalid inputs, makes no attempt."""


@hookspec
def dunnage_call_log(record: CallRecord, stream: Stream | None, text: str) -> None:
    """Observe complete lines that the container printed or, if `stream` is None, a message from Dunnage.

    Secrets are redacted, and terminal escapes other than colours are removed. A stream that is an output is omitted.
    """


@hookspec
def dunnage_call_finished(record: CallRecord) -> None:
    """Observe the end of a call, with any status. It is called once for each call, before the caller resumes."""


@hookspec
def dunnage_progress(progress: Progress) -> None:
    """Observe the start of a pull or a transfer, and its end, when `progress.is_over` is true."""
