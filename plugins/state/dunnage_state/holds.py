"""Holds, which keep a path in the home from deletion for as long as a directory exists, whichever processes die.

A hold is a symlink to that directory. The holds on a path are in a tree that mirrors the home.
"""

import hashlib
import os
from contextlib import suppress

from dunnage.storage import get_home


def add_hold(path: str, holder_directory: str) -> None:
    """Hold `path` until `holder_directory` is removed."""
    directory = _get_hold_directory(path)
    name = f".hold-{hashlib.sha256(os.fsencode(holder_directory)).hexdigest()[:16]}"
    while True:
        try:
            os.makedirs(directory, exist_ok=True)
            os.symlink(holder_directory, f"{directory}/{name}")
        except FileNotFoundError, FileExistsError:  # Another process may have removed the empty directory.
            if not os.path.islink(f"{directory}/{name}"):
                continue
        return


def is_held(path: str) -> bool:
    """Return whether `path`, or anything below it, is held."""
    return _find_hold(_get_hold_directory(path), removes_all_expired=False)


def remove_expired_holds() -> None:
    """Delete the holds whose directories no longer exist."""
    _find_hold(f"{get_home()}/holds", removes_all_expired=True)


def _get_hold_directory(path: str) -> str:
    home = os.path.realpath(get_home())  # Login nodes may reach it through different symlinks.
    return f"{home}/holds/{os.path.realpath(path).removeprefix(f'{home}/').lstrip('/')}"


def _find_hold(directory: str, *, removes_all_expired: bool) -> bool:
    try:
        entries = list(os.scandir(directory))
    except FileNotFoundError:
        return False
    has_hold = False
    for entry in entries:
        if not entry.is_symlink():
            has_hold |= _find_hold(entry.path, removes_all_expired=removes_all_expired)
        elif os.path.exists(entry.path):
            has_hold = True
        else:
            with suppress(FileNotFoundError):
                os.unlink(entry.path)
        if has_hold and not removes_all_expired:
            return True
    with suppress(OSError):  # It is not empty.
        os.rmdir(directory)
    return has_hold
