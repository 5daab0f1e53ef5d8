"""Describe and validate the files and directories that a caller passes as inputs."""

import os
import stat
import time
from dataclasses import dataclass, field
from typing import Any

from dunnage._staging.inputs.versions import SourceVersion
from dunnage._system.trees import describe_file_type, is_escaping_symlink, walk
from dunnage.errors import InputError
from dunnage.storage._lazy import LazyContent


@dataclass(frozen=True)
class Source:
    """A file or directory of the caller, to be mounted or copied into the input directory.

    Attributes:
        location: A local path with symlinks resolved, or a URI.
        target: Its path relative to the input directory.
        is_dir: Whether it is a directory.
        writable: Whether the command gets a copy that it may modify. Symlinks are followed when that copy is made.
        content: Set if it is in the result cache, in which case `location` may not exist. A backend never sees it set.
    """

    location: str
    target: str
    is_dir: bool
    writable: bool = False
    content: LazyContent | None = field(default=None, compare=False, repr=False)

    @property
    def parents(self) -> list[str]:
        """The ancestor directories of `target`, outermost first."""
        parts = self.target.split("/")
        return ["/".join(parts[:depth]) for depth in range(1, len(parts))]

    def validate(self) -> None:
        """Raise InputError if the container would not see the same content at `location` as the caller."""
        check_path(self.location, is_dir=self.is_dir, follow_links=self.writable)


class SourceTracker:
    """The local files of one call, each validated once. Every plan of the call sees them as the first one did.

    Attributes:
        real_paths: The resolved path of each validated location, by that location, `is_dir` and `writable`.
        has_sidecar: Whether each sidecar existed, by its location.
        scratch_paths: The files that the call's transformers wrote. Nothing else can change them.
        versions: The version of every other file, by its resolved path and `writable`.
        remote_sources: The sources that are URIs. `remote_listings` has their versions, once they are known.
    """

    def __init__(self) -> None:
        self.real_paths: dict[tuple[str, bool, bool], str] = {}
        self.has_sidecar: dict[str, bool] = {}
        self.scratch_paths: set[str] = set()
        self.versions: dict[tuple[str, bool], SourceVersion] = {}
        self.remote_sources: list[Source] = []
        self.remote_listings: dict[str, Any] = {}

    def get_seconds_until_stable(self) -> float:
        """Return the time until any write to any of the files changes its ctime. It may be negative."""
        return max((version.stable_time for version in self.versions.values()), default=0) - time.time()

    def check_unchanged(self, *, trusts_ctime: bool = False) -> None:
        """Raise InputError if a file has changed since it was validated."""
        for version in self.versions.values():
            version.check_unchanged(trusts_ctime=trusts_ctime)


def check_path(path: str, *, is_dir: bool, follow_links: bool) -> bool:
    """Validate `path` as `Source.validate` does. Return whether it is a symlink, which saves the caller an `lstat`."""
    try:
        mode = os.lstat(path).st_mode
        if is_symlink := stat.S_ISLNK(mode):
            mode = os.stat(path).st_mode
        if not (stat.S_ISDIR(mode) if is_dir else stat.S_ISREG(mode)):
            raise InputError(f"{path} is {describe_file_type(mode)}, not a {'directory' if is_dir else 'file'}")
        if is_dir and not follow_links:
            for _, entry in walk(path):
                if entry.is_symlink():
                    _check_symlink(entry.path, path)
    except FileNotFoundError as error:
        raise InputError(f"{error.filename} does not exist") from None
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}") from None
    return is_symlink


def _check_symlink(path: str, directory: str) -> None:
    # In a mounted directory, a symlink that escapes it would dangle or resolve to a file of the image.
    if is_escaping_symlink(path, directory):
        raise InputError(
            f"{path} links to {os.readlink(path)}, which the container cannot follow: a symlink must be relative and "
            "stay within the directory. Add this input to writable_inputs to copy it with its symlinks followed, "
            "or pass its files as a list[File] or dict[str, File]."
        )
