"""A library for plugins that keep state between processes: SQLite files, file locks and content digests."""

lazy from dunnage_state.database import CorruptDatabaseError, Database, open_home_database
lazy from dunnage_state.digests import (
    ContentDigest,
    clear_digests,
    combine_digests,
    compute_digest,
    compute_file_digest,
    format_digest,
    store_digest,
)
lazy from dunnage_state.fingerprints import get_seconds_until_stable, get_stable_fingerprint
lazy from dunnage_state.holds import add_hold, is_held, remove_expired_holds
lazy from dunnage_state.locks import hold_lock, try_lock
lazy from dunnage_state.lookups import CacheLookup, DescribableSession, EntryDescription
lazy from dunnage_state.recording import DigestRecorder, get_digest_recorder
lazy from dunnage_state.usage import measure_freeable_bytes

__all__ = [
    "CacheLookup",
    "ContentDigest",
    "CorruptDatabaseError",
    "Database",
    "DescribableSession",
    "DigestRecorder",
    "EntryDescription",
    "add_hold",
    "clear_digests",
    "combine_digests",
    "compute_digest",
    "compute_file_digest",
    "format_digest",
    "get_digest_recorder",
    "get_seconds_until_stable",
    "get_stable_fingerprint",
    "hold_lock",
    "is_held",
    "measure_freeable_bytes",
    "open_home_database",
    "remove_expired_holds",
    "store_digest",
    "try_lock",
]
