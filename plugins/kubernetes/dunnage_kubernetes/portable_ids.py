"""A persistent map from an image's digest to its portable id, so that a cache key does not depend on the registry."""

from collections.abc import Callable

from dunnage_state import open_home_database

_SCHEMA = ("CREATE TABLE images (key TEXT PRIMARY KEY, portable_id TEXT) WITHOUT ROWID",)


class PortableIdCache:
    def __init__(self) -> None:
        self._ids: dict[str, str] = {}

    def get_portable_id(self, digest: str, platform: str | None, known_id: str, fetch_id: Callable[[], str]) -> str:
        """Return `known_id`, or else the stored id. `fetch_id` is called once for a home, even if it returns ""."""
        key = f"{digest} {platform or ''}"
        if key not in self._ids or (known_id and not self._ids[key]):
            database = open_home_database("cache/kubernetes-images.sqlite", _SCHEMA)
            rows = database.query("SELECT portable_id FROM images WHERE key = ?", key)
            portable_id = known_id or (rows[0][0] if rows else fetch_id())
            if rows != [(portable_id,)]:
                database.query("REPLACE INTO images VALUES (?, ?)", key, portable_id)
            self._ids[key] = portable_id
        return self._ids[key]
