"""The operations that publishing needs from a disk or a store."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from dunnage.hookspecs import ContainerEntry, FileMaterializer
from dunnage_publish.index import Record
from dunnage_publish.publication import Publication
from dunnage_state import compute_file_digest


class Existing(NamedTuple):
    """What is at a location.

    Attributes:
        state: Text that changes with its content. On a disk it is the digest.
        digest: The digest of its content, or None for an object that Dunnage did not write.
        fingerprint: As in `Record`.
        has_links: Whether it is a local file with another hard link.
    """

    state: str
    digest: str | None
    fingerprint: str = ""
    has_links: bool = False

    def matches(self, record: Record | None) -> bool:
        """Return whether it is what `record` says was published."""
        return record is not None and (self.digest == record.digest or self.state == record.previous_state)


@dataclass
class Changes:
    """What one publication changes.

    Attributes:
        existing: What is at each location that it writes, leaves or removes.
        writes: The locations to write, with each directory before its contents.
        removals: The record of each location to remove. It may be missing already.
    """

    existing: dict[str, Existing] = field(default_factory=dict)
    writes: list[str] = field(default_factory=list)
    removals: dict[str, Record] = field(default_factory=dict)


class TargetWriter(ABC):
    """Reads the target of `publication`, and stages the files for it.

    Args:
        get_materializer: Returns one that reads the output's files, and creates no hard link to a file of the cache.
    """

    def __init__(self, publication: Publication, get_materializer: Callable[[], FileMaterializer]) -> None:
        self.publication = publication
        self._get_materializer = get_materializer

    def compute_source_digests(self, sources: Mapping[str, ContainerEntry]) -> dict[str, str]:
        """Return the digest that a copy of each regular file in `sources` would have."""
        if unknown_paths := [entry.path for entry in sources.values() if not entry.digest]:
            self._get_materializer().file_system.remote.fetch_files(unknown_paths)
        return {
            location: ("program " if entry.status.st_mode & 0o111 else "file ")
            + (entry.digest or compute_file_digest(entry.local_path, os.stat(entry.local_path)).digest)
            for location, entry in sources.items()
        }

    def exclude_symlinked(self, locations: Collection[str]) -> Collection[str]:
        """Return `locations` without those whose directory has become a symlink, and which name other files."""
        return locations

    @abstractmethod
    def ensure_directory(self) -> None:
        """Create the target's directory if it is missing."""

    @abstractmethod
    def inspect(
        self, locations: Collection[str], records: Mapping[str, Record], *, uses_fingerprints: bool = False
    ) -> dict[str, Existing]:
        """Return what is at those of `locations` that exist.

        With `uses_fingerprints`, a file with its record's fingerprint is not read. That can miss an edit within one
        clock tick of publishing, so it must not justify replacing or removing the file.
        """

    @abstractmethod
    def list_files(self, directory: str) -> list[str]:
        """Return the location of everything below `directory`, other than directories and Dunnage's own files."""

    @abstractmethod
    def stage(self, locations: Collection[str]) -> dict[str, str]:
        """Make the items at `locations` ready to be written, and return the digest of each that is a regular file."""

    @abstractmethod
    def inspect_written(self, digests: Mapping[str, str]) -> dict[str, Existing]:
        """Return what is at each location of `digests`, which has just been written."""

    @abstractmethod
    def discard(self) -> None:
        """Delete whatever is still staged."""


def format_link_digest(link_target: str) -> str:
    return f"link {link_target!a}"  # SQLite rejects the surrogates of a name that is not UTF-8.
