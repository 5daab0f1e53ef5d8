"""Save the partial outputs of a failed call, since they may have taken hours to compute."""

import os
import stat
from contextlib import suppress
from pathlib import Path
lazy import shutil

from dunnage._execution.backend import Handle
from dunnage._system.home import ensure_result_directory
from dunnage._system.scratch import remove_path
from dunnage._system.trees import walk
from dunnage.errors import DunnageError


def save_partial_outputs(handle: Handle, output_directory: str, call_id: str) -> Path | None:
    """Move the outputs into the home, replacing an earlier attempt's. Return their directory, or None if empty.

    It only renames, so it works on a full disk. A failure here must not mask the call's error.
    """
    saved_directory = None
    with suppress(OSError, DunnageError, AttributeError):  # a handle that never ran may have no workspace
        outputs = handle.workspace.outputs
        handle.fetch_files([f"{output_directory}/{relative}" for relative in _sanitize_tree(outputs)])
        if names := os.listdir(outputs):
            directory = ensure_result_directory("leftovers") / call_id
            remove_path(str(directory))
            directory.mkdir()
            saved_directory = directory
            for name in names:
                shutil.move(f"{outputs}/{name}", directory / name)
    return saved_directory


def _sanitize_tree(directory: str) -> list[str]:
    """Remove special files, setuid bits, and links that could lead to this machine's files. Return the file paths."""
    files = []
    for relative, entry in list(walk(directory)):
        mode = entry.stat(follow_symlinks=False).st_mode
        if stat.S_ISREG(mode):
            files.append(relative)
            if mode & (stat.S_ISUID | stat.S_ISGID):
                with suppress(PermissionError):  # another user's file, in a directory that others cannot enter
                    os.chmod(entry.path, mode & 0o777)
        elif not stat.S_ISDIR(mode) and not (stat.S_ISLNK(mode) and _is_descendant_path(os.readlink(entry.path))):
            os.unlink(entry.path)
    return files


def _is_descendant_path(target: str) -> bool:
    return not os.path.isabs(target) and ".." not in target.split("/")
