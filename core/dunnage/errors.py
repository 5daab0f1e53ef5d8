"""Every error that Dunnage raises."""

import re
from collections.abc import Iterable
from typing import Any, Self
lazy from difflib import get_close_matches

lazy from dunnage._execution.record import CallRecord

__all__ = [
    "BackendUnavailable",
    "ContainerFailed",
    "DefinitionError",
    "DependencyFailed",
    "DunnageError",
    "FileTemplateError",
    "ImageError",
    "InputError",
    "JobInterrupted",
    "NoTransformerError",
    "OutputError",
    "PluginError",
    "ResultUnavailable",
    "StorageError",
    "TaskTimeout",
    "TypeTransformerFailedError",
    "strip_escapes",
    "suggest_name",
]

_COLOUR = r"\x1b\[[0-9;:]{0,64}m"
_ESCAPE = r"""(?x:
    (?: \x1b \[ | \x9b ) [0-?]* [ -/]* [@-~]                                        # moves the cursor, or erases
  | (?: \x1b [\]PX^_] | [\x90\x98\x9d-\x9f] ) [^\a\x1b\x9c\n]* (?: \a | \x1b \\ )?  # sets a title, a link or the like
  | \x1b [ -/]* [0-~]
  | [\x00-\x08\x0b-\x1a\x1c-\x1f\x7f]+
  | [\x1b\x80-\x9f]
)"""
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"


class DunnageError(Exception):
    """The base of all Dunnage's errors. Its message contains no terminal escape or control character.

    Attributes:
        item: The index of the failed item, if a map raised this.
        record: The record of the call that failed, if a call raised this.
        logs: The end of what the container printed, if it ran.
    """

    item: int | None = None
    record: CallRecord | None = None
    logs: str = ""

    def __str__(self) -> str:
        lines = [self._format_message() if self.item is None else f"item {self.item}: {self._format_message()}"]
        if self.record and self.record.inputs and not isinstance(self, InputError):
            lines.append(f"The call was {self.record.label}")
        if self.record and self.record.leftovers:
            lines.append(f"Partial outputs: {self.record.leftovers}")
        if log_lines := self.logs.splitlines():
            # A tool that rejects its arguments prints the cause first, and then a long usage text.
            excerpt = log_lines if len(log_lines) <= 21 else [*log_lines[:5], "…", *log_lines[-15:]]
            lines += ["Its last log lines:", *(f"  {line[-500:]}" for line in excerpt)]
        return strip_escapes("\n".join(lines))

    def _format_message(self) -> str:
        return super().__str__()


class DefinitionError(DunnageError, ValueError):
    """A task's definition or one of its options is invalid, regardless of the call's arguments."""


class FileTemplateError(DefinitionError, AssertionError):
    """A text placeholder names an input that is a file. It is an AssertionError too, as in the Flyte SDK."""


class InputError(DunnageError, ValueError, TypeError):
    """A call's arguments are invalid, so nothing was started, or an input file changed before the call ended."""


class OutputError(DunnageError):
    """The container succeeded, but a declared output is missing or unreadable."""


class TypeTransformerFailedError(DunnageError, TypeError, ValueError):
    """A value does not match its type. `path` leads from the outermost value to the invalid field."""

    def __init__(self, reason: str, path: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.path = path

    def prepend_path(self, segment: str) -> Self:
        """Prepend a segment such as `.field` or `[3]` to `path`, and return this error."""
        self.path = segment + self.path
        return self

    def _format_message(self) -> str:
        return f"{self.path.removeprefix('.')}: {self.reason}" if self.path else self.reason


class NoTransformerError(TypeTransformerFailedError):
    """No installed plugin handles a type."""


class PluginError(DunnageError):
    """A plugin is broken, missing, or tied with another."""


class StorageError(DunnageError, OSError):
    """A file could not be read from, or written to, its store."""


class ContainerFailed(DunnageError):
    """The container exited with a non-zero status, ran out of memory, or wrote an `_ERROR` file.

    Attributes:
        exit_code: Its exit status.
        oom_killed: Whether one of its processes was killed for lack of memory.
    """

    def __init__(self, message: str, exit_code: int | None = None, logs: str = "", oom_killed: bool = False) -> None:
        super().__init__(message)
        self.exit_code = exit_code
        self.logs = logs
        self.oom_killed = oom_killed


class JobInterrupted(ContainerFailed):
    """A cluster preempted the job, or its node failed. `RetryStrategy.max_interruptions` limits these retries."""


class TaskTimeout(DunnageError, TimeoutError):
    """A call exceeded one of its timeouts. If its container had started, it was killed."""


class DependencyFailed(DunnageError):
    """A call did not run, because a future among its arguments failed. `__cause__` is the first failure."""


class ImageError(DunnageError):
    """The image is missing, or could not be pulled, built or pushed."""


class BackendUnavailable(DunnageError):
    """No backend could be reached, or the connection was lost during the run."""


class ResultUnavailable(BaseException):
    """Under `dunnage plan`, replaces the result of a call that would run. `except Exception` does not catch it."""

    def report_retrieval(self) -> None:
        """Is called when `future.exception()` is about to return this error. It may raise."""

    def report_skipped(self, function: object, call_ids: Iterable[str]) -> None:
        """Is called for each `then` function that this prevents from running, with the calls behind its argument."""


def suggest_name(name: Any, valid_names: Iterable[str]) -> str:
    """Return a hint for an unknown `name`: the closest of `valid_names`, or else all of them."""
    names = list(valid_names)
    if close := get_close_matches(str(name), names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"There are: {', '.join(names)}." if names else "There are none."


def strip_escapes(text: str, *, keep_colours: bool = False) -> str:
    """Return `text` without terminal escapes, and without control characters other than tab and line feed."""
    if not re.search(_CONTROL, text):  # This search is many times as fast as the one below.
        return text
    return re.sub(f"(?!{_COLOUR}){_ESCAPE}" if keep_colours else _ESCAPE, "", text)
