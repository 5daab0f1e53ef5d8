"""Output types that capture a container's standard output or standard error."""

import enum
from typing import Annotated, Any


class Stream(enum.IntEnum):
    """Standard output or standard error, by its file descriptor."""

    STDOUT = 1
    STDERR = 2


# These are plain aliases, since a `type` statement would hide their metadata.
Stdout = Annotated[str, Stream.STDOUT]
Stderr = Annotated[str, Stream.STDERR]


def get_stream(python_type: Any) -> Stream | None:
    """Return the stream that an output of this type captures, or None if the output is read from a file."""
    return next((item for item in getattr(python_type, "__metadata__", ()) if isinstance(item, Stream)), None)
