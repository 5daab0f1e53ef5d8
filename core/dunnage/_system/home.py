"""The home directory, which contains Dunnage's work directories, outputs and cache."""

import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path

lazy from platformdirs import user_data_path

temporary_root: ContextVar[Path | None] = ContextVar("temporary_root", default=None)


def get_variable(name: str) -> str | None:
    """Return `os.environ.get(name)`. That raises and catches KeyError twice, and a cache hit reads ten variables."""
    value = os.environ._data.get(name.encode())  # type: ignore[attr-defined]
    return None if value is None else value.decode(sys.getfilesystemencoding(), "surrogateescape")


def get_home() -> Path:
    """Return `DUNNAGE_HOME`, or the platform's per-user data directory if it is unset."""
    home = get_variable("DUNNAGE_HOME")
    if not home:
        return _get_default_home()
    return _normalize_path(home if home.startswith("/") else os.path.abspath(os.path.expanduser(home)))


def ensure_private_directory(name: str) -> Path:
    """Return the subdirectory `name` of the home directory, creating it with mode 0700 if it is missing."""
    directory = _join_path(get_home(), name)
    if not os.path.isdir(directory):
        directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.mkdir(mode=0o700, exist_ok=True)
    return directory


def ensure_result_directory(name: str) -> Path:
    """Return a directory for files that outlive their call, under `temporary_root` if set, else under the home."""
    if (root := temporary_root.get()) is None:
        return ensure_private_directory(name)
    (directory := root / name).mkdir(exist_ok=True)  # This fails after the `temporary_outputs` block has exited.
    return directory


@lru_cache(maxsize=1)  # Each task call reads the home several times, and constructing a Path is slow.
def _normalize_path(absolute_path: str) -> Path:
    return Path(os.path.normpath(absolute_path))


_join_path: Callable[[Path, str], Path] = lru_cache(maxsize=16)(Path.joinpath)


@cache
def _get_default_home() -> Path:
    return user_data_path("dunnage", appauthor=False)
