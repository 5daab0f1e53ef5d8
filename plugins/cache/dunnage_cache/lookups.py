"""Track the entries that one session finds and stores, and describe them to the history."""

from collections.abc import Mapping
from functools import partial
from typing import Literal

from dunnage_cache.identity import CallIdentity
from dunnage_cache.key import CallKey
from dunnage_cache.manifest import Manifest
from dunnage_state import CacheLookup, EntryDescription


class LookupLog:
    """The entries of one session. It references no pin, so it may outlive the call.

    Attributes:
        is_expired: Whether the last entry that was found is older than `max_age`.
        is_fetched: Whether an entry came from the secondary cache.
        lazy_paths: The manifest's path of each lazy output, by its location.
    """

    is_expired = False
    is_fetched = False
    _found: EntryDescription | None = None
    _stored: EntryDescription | None = None

    def __init__(self) -> None:
        self.lazy_paths: dict[str, str] = {}

    def record_entry(self, entry_id: str, created_at: float, manifest: Manifest | None, *, is_expired: bool) -> None:
        """Record an entry under the call's key. `manifest` is None if only its values were read."""
        get_digest = partial(_get_file_digest, manifest, self.lazy_paths)
        self._found = EntryDescription(entry_id, created_at, "shared" if self.is_fetched else None, get_digest)
        self.is_expired = is_expired

    def record_stored(self, manifest: Manifest, *, is_converted: bool) -> None:
        """Record a new entry. `is_converted` is whether it replaces an entry of an older format."""
        source: Literal["run", "legacy"] = "legacy" if is_converted else "run"
        get_digest = partial(_get_file_digest, manifest, self.lazy_paths)
        self._stored = EntryDescription(manifest.id, manifest.created_at, source, get_digest)

    def describe(self, identity: CallIdentity, key: CallKey) -> CacheLookup:
        return CacheLookup(identity.components, key.file_digests, self._found, self.is_expired, self._stored)


def _get_file_digest(manifest: Manifest | None, lazy_paths: Mapping[str, str], location: str) -> str | None:
    path = lazy_paths.get(location, "")
    return manifest.get_digest(path) if manifest and (path in manifest.files or path in manifest.objects) else None
