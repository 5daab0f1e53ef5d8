"""Write local files and directories atomically.

The temporary copy is a sibling of its destination and not a `Scratch` path, since a rename cannot cross file systems.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from dunnage._system.scratch import remove_path
from dunnage._system.trees import walk
from dunnage.storage._locations import make_random_name


@contextmanager
def write_file_atomically(path: str) -> Iterator[str]:
    """Yield a temporary path, and rename it to `path` if the block succeeds."""
    path = os.path.realpath(path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{path} exists and is not a regular file")
    with _allocate_temporary_path(os.path.dirname(path)) as temporary_path:
        yield temporary_path
        os.replace(temporary_path, path)


@contextmanager
def write_directory_atomically(path: str) -> Iterator[str]:
    """Yield a temporary directory, and merge it into `path` if the block succeeds. Other files in `path` remain."""
    destination_exists = os.path.isdir(path)
    with _allocate_temporary_path(path if destination_exists else os.path.dirname(path)) as temporary_path:
        os.mkdir(temporary_path)
        yield temporary_path
        if not destination_exists:
            os.rename(temporary_path, path)
            return
        for relative_path, entry in list(walk(temporary_path)):
            if entry.is_dir():
                os.makedirs(f"{path}/{relative_path}", exist_ok=True)
            else:
                os.replace(entry.path, f"{path}/{relative_path}")


@contextmanager
def _allocate_temporary_path(directory: str) -> Iterator[str]:
    os.makedirs(directory, exist_ok=True)
    temporary_path = os.path.join(directory, f".partial-{make_random_name()}")
    try:
        yield temporary_path
    finally:
        remove_path(temporary_path)
