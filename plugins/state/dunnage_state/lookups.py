"""The values through which a result cache describes a lookup to the history. Neither package imports the other."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple


class EntryDescription(NamedTuple):
    """A cache entry that a call has found or stored.

    Attributes:
        id: Distinguishes it from other entries with the same key.
        created_at: When the call that stored it ended, as a Unix timestamp.
        source: How this call added it to the local cache: by a `run`, from the `shared` cache, or by converting a
            `legacy` entry. It is None if the entry was already there.
        get_file_digest: Returns the digest of the lazy file at a location, or None for any other location.
    """

    id: str
    created_at: float
    source: Literal["run", "shared", "legacy"] | None
    get_file_digest: Callable[[str], str | None]


class CacheLookup(NamedTuple):
    """The state of one call's cache session.

    Attributes:
        components: The digest of each component of the call's identity, by name.
        file_digests: JSON data that identifies the content of each input file, by its target in the input directory.
        found: The last entry that the session found under the key, even if it was unusable.
        is_expired: Whether that entry was older than the task's `max_age`.
        stored: The entry that the session stored.
    """

    components: Mapping[str, str]
    file_digests: Mapping[str, object]
    found: EntryDescription | None
    is_expired: bool
    stored: EntryDescription | None


class DescribableSession(ABC):
    """A base class for a `CacheSession` whose misses `dunnage explain` can explain."""

    @abstractmethod
    def describe_lookup(self) -> CacheLookup:
        """Return the current state, without any I/O. It is also called after `close`."""
