"""Resolve the relative paths in a sheet or an inputs file."""

import os

from dunnage.errors import TypeTransformerFailedError
from dunnage.storage import EMPTY_DIR, Reference
from dunnage.types import Relocation, get_location


def get_base_directory(path: str) -> str:
    """Return the parent directory of `path`. For a pipe return "", which means the working directory."""
    is_pipe = path == "-" or path.startswith(("/dev/fd/", "/dev/stdin", "/proc/"))
    return "" if is_pipe else os.path.dirname(path)


class RelativePathResolver(Relocation):
    """Inside its `with` block, resolves a relative path against the one of `base_directories` that contains it.

    Absolute paths and URLs are unchanged.
    """

    def __init__(self, *base_directories: str) -> None:
        self._base_directories = list(dict.fromkeys(base_directories))

    def find_existing_paths(self, location: str) -> list[str]:
        """Return one path for each distinct existing file that `location` may refer to."""
        paths = (os.path.join(base, os.path.expanduser(location)) for base in reversed(self._base_directories))
        return list({os.path.realpath(path): path for path in paths if os.path.exists(path)}.values())

    def move(self, reference: Reference) -> str:
        """Return the location of `reference`, as a path that is valid in the working directory."""
        location = get_location(reference)
        if self._base_directories == [""] or location.startswith(("/", "~/")):
            return location
        if "://" in location or location == EMPTY_DIR:
            return location
        matches = self.find_existing_paths(location)
        default_path = os.path.join(self._base_directories[0], location)
        if len(matches) > 1:
            raise TypeTransformerFailedError(f"{location} may be {' or '.join(matches)}. Write its absolute path")
        if not matches and os.path.exists(location):
            raise TypeTransformerFailedError(
                f"{default_path} does not exist. A path is relative to the directory of the file that contains it, "
                f"so write {os.path.relpath(location, self._base_directories[0])}"
            )
        return matches[0] if matches else default_path

    get_readable_location = move
