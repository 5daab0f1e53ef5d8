"""Report a call to its caller and to the plugins that observe it, with its secrets redacted."""

import os
import time
import traceback
from collections.abc import Collection, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import cache
from pathlib import PurePath
from typing import Any
lazy import gc

from dunnage._definition.redactor import Redactor
from dunnage._definition.streams import Stream
from dunnage._execution.attempt import Cancelled
from dunnage._execution.definition import TaskDefinition
from dunnage._execution.record import CallRecord, Result
from dunnage._system.home import temporary_root
from dunnage._system.scratch import remove_path
from dunnage._types.checks import format_value
from dunnage.errors import DependencyFailed, DunnageError, InputError, StorageError, strip_escapes
from dunnage.storage import Reference
from dunnage.storage._locations import get_base_name, redact_credentials
from dunnage.storage._reference import peek_location
lazy from dunnage._execution.logs import Logs

_MAX_LABEL_LENGTH = 100
_MAX_VALUE_LENGTH = 40
_MAX_REFERENT_COUNT = 1000


class CallReporter:
    """Owns the record and the redactor of one call."""

    def __init__(self, task: TaskDefinition, arguments: object, item: int | None) -> None:
        self._plugins = task.engine.plugins
        self.redactor = Redactor(())
        for secret in task.options.secrets:
            with suppress(InputError):  # `resolve_call` reports this, unless the backend reads the secret itself.
                self.redactor.add([secret.read()])
        values = arguments if isinstance(arguments, (dict, Mapping)) else {}
        summaries = {
            name: _summarize_value(values[name], self.redactor) for name in task.interface.inputs if name in values
        }
        self.record = CallRecord(
            id=os.urandom(6).hex(),
            run=_get_run_id(os.getpid()),
            task=task.name,
            label=_format_label(task.name, ", ".join(f"{name}={value}" for name, value in summaries.items())),
            inputs=summaries,
            image=str(task.image),
            resources=task.options.resources,
            queued_at=time.time(),
            local_logs=task.options.local_logs,
            is_temporary=temporary_root.get() is not None,
            item=item,
        )
        self.apply_label(task, values)

    def apply_label(self, task: TaskDefinition, arguments: Mapping[str, Any]) -> None:
        """Replace the summary of the arguments by the option `label`, if it is set and its values are known."""
        if task.options.label:
            defaults = {name: default for name, (_, default) in task.interface.inputs.items()}
            if text := task.command.render_label(defaults | dict(arguments)):
                self.record.label = _format_label(task.name, self.redactor.redact_text(redact_credentials(text)))

    def open_logs(self, captured_streams: Collection[Stream] = ()) -> Logs:
        return Logs(self._notify_log, self.redactor, captured_streams)

    def log_message(self, message: str) -> None:
        self.open_logs().log_message(message)

    def finish(self, outcome: Result | BaseException) -> Result | BaseException:
        """Complete the record, notify the plugins, and return `outcome` as the caller receives it."""
        record = self.record
        if isinstance(outcome, BaseException):
            outcome = self._prepare_error(outcome)
            is_failure = isinstance(outcome, Exception) and not isinstance(outcome, CancelledError)
            is_skipped = isinstance(outcome, DependencyFailed) and not record.attempts
            record.status = "skipped" if is_skipped else "failed" if is_failure else "cancelled"
            if is_failure:
                record.error = (
                    str(outcome) if isinstance(outcome, DunnageError) else f"{type(outcome).__name__}: {outcome}"
                )
        else:
            record.status = "succeeded"
            if record.leftovers:  # of an earlier attempt
                remove_path(str(record.leftovers))
                record.leftovers = None
        record.finished_at = time.time()
        self._plugins.notify("dunnage_call_finished", record=record)
        record.request = None
        return outcome

    def _prepare_error(self, error: BaseException) -> BaseException:
        """Return an error that names its call, contains no secret, and references no large data."""
        if isinstance(error, Cancelled):
            return CancelledError()
        if isinstance(error, OSError) and not isinstance(error, DunnageError):
            cause, error = error, StorageError(f"task {self.record.task!r} cannot read or write its files: {error}")
            error.__cause__ = cause
        if isinstance(error, DunnageError):
            error.record, error.item = self.record, self.record.item
            if self.redactor.max_match_length and not isinstance(error, DependencyFailed):
                error.args = tuple(self.redactor.redact_text(str(part)) for part in error.args)
                error.__cause__ = error.__context__ = None
            # The frames of a traceback reference the call's inputs and all that it printed.
            chained: BaseException | None = error
            while chained and (chained is error or not isinstance(error, DependencyFailed)):
                traceback.clear_frames(chained.__traceback__)
                if chained.__suppress_context__:
                    chained.__context__ = None
                chained = chained.__cause__ or chained.__context__
        return error

    def _notify_log(self, stream: Stream | None, text: str) -> None:
        self._plugins.notify("dunnage_call_log", record=self.record, stream=stream, text=text)


@cache
def _get_run_id(pid: int) -> str:
    """Return a random id for this process. Caching by `pid` gives a forked child a new one."""
    return os.urandom(6).hex()


def _format_label(task_name: str, arguments: str) -> str:
    if len(arguments) > _MAX_LABEL_LENGTH:
        arguments = f"{arguments[:_MAX_LABEL_LENGTH]}…"
    text = f"{task_name}({arguments})"
    return text if text.isprintable() else " ".join(strip_escapes(text).encode(errors="replace").decode().split())


def _summarize_value(value: Any, redactor: Redactor, depth: int = 0) -> str:
    """Return a few characters that distinguish this value from those of other calls."""
    if value is None or isinstance(value, (int, float)):
        return format_value(value)
    if isinstance(value, str):
        # Paths of different samples usually differ at the end.
        text = redactor.redact_text(redact_credentials(value))
        return repr(text if len(text) <= _MAX_VALUE_LENGTH else f"…{text[-_MAX_VALUE_LENGTH:]}")
    if isinstance(value, Reference | PurePath):
        name = get_base_name(peek_location(value) if isinstance(value, Reference) else str(value))
        return redactor.redact_text(name)[-_MAX_VALUE_LENGTH:]
    if isinstance(value, list | tuple) and depth < 2:
        items = [_summarize_value(item, redactor, depth + 1) for item in value[:2]]
        return f"[{', '.join(items)}{f', … {len(value):,} in all' if len(value) > 2 else ''}]"
    if isinstance(value, Future) and (record := getattr(value, "record", None)):
        # Include only its first input, or the labels of a long chain would nest in each other.
        first, comma, _ = record.label.partition(", ")
        return f"{first}, …)" if comma else str(first)
    if isinstance(value, Future):
        return getattr(value, "_label", "future")
    if redactor.max_match_length:  # A truncated repr could contain part of a secret, which the redactor would miss.
        return "…"
    return (
        f"{type(value).__name__}(…)" if not isinstance(value, dict | set) and _is_large(value) else format_value(value)
    )


def _is_large(value: Any) -> bool:
    """Return whether `value` references so many objects that its repr would take longer than converting it."""
    referents, count = [value], 0
    while referents and count <= _MAX_REFERENT_COUNT:
        referents = gc.get_referents(*(item for item in referents if not isinstance(item, type | Reference)))
        count += len(referents)
    return count > _MAX_REFERENT_COUNT
