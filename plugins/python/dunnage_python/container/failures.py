"""Describe an exception for the caller, with only the user's frames in its traceback."""

import os
import sys
import traceback

from .protocol import Failure

_PACKAGE_DIRECTORY = os.path.dirname(__file__)
_MAX_SUMMARY_LENGTH = 4_000
_MAX_TRACEBACK_LENGTH = 32_000


def describe_exception(error: BaseException, kind: str) -> Failure:
    """Return `error` as a `Failure` of this `kind`."""
    description = traceback.TracebackException.from_exception(error)
    user_frames = [frame for frame in description.stack if not frame.filename.startswith(_PACKAGE_DIRECTORY)]
    description.stack = traceback.StackSummary.from_list(user_frames)
    lines = list(description.format_exception_only())
    # The location of a SyntaxError precedes the line with its type, and is indented.
    summary = next(line for line in lines if not line.startswith(" ")).strip()
    return Failure(
        kind,
        _truncate_middle(summary, _MAX_SUMMARY_LENGTH),
        _truncate_middle("".join(description.format()).rstrip(), _MAX_TRACEBACK_LENGTH),
        "{}.{}".format(*sys.version_info),
        (error.name or "") if isinstance(error, ModuleNotFoundError) else "",
        isinstance(error, SyntaxError) and kind == "loading",
    )


def _truncate_middle(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length // 2]}\n...\n{text[-max_length // 2 :]}"
