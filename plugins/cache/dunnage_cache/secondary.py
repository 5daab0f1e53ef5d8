"""The interface of a cache that is queried after the local one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from dunnage_cache.manifest import FileRecord, Manifest


class SecondaryCache(ABC):
    """Holds manifests by key, and files by digest. Its methods are thread-safe, and report a failure as a miss."""

    @abstractmethod
    def load_manifest(self, key: str) -> Manifest | None:
        """Return the entry with this key, or None."""

    @abstractmethod
    def fetch_file(self, record: FileRecord, destination: str) -> bool:
        """Write the content of `record` to the new local path `destination`. The caller verifies it."""

    @abstractmethod
    def save(self, manifest: Manifest, paths: Mapping[str, str]) -> None:
        """Store an entry. `paths` has a local path for each file's digest, which is valid until this returns."""
