"""A directory of converted images that processes, hosts and users can share.

`ID.sif` is an image, and `HASH.json` maps a key to an image. Both are written by an atomic rename, and an image is
immutable, so readers take no lock.
"""

import errno
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from dunnage.backends import current_owner
from dunnage.storage import remove_path
from dunnage_state import hold_lock

_STAGING_PREFIX = "partial-"
_LOCKS_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class StoreEntry(NamedTuple):
    """The image that a key maps to. The field names are keys in the stored JSON.

    Attributes:
        id: The identifier of the image's content.
        config: The OCI configuration, or None if the image was not converted from an OCI image.
        written_at: The entry's creation time, which distinguishes it from an earlier entry for the same image.
        portable_id: See `ResolvedImage`. It is "" if the image has none, and None if an older Dunnage converted it.
    """

    id: str
    config: dict[str, Any] | None
    written_at: float = 0
    portable_id: str | None = ""


class ImageStore:
    """A store in `directory`, which is created on the first write."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def get_sif_path(self, image_id: str) -> Path:
        """Return the path of an image's SIF file, which may not exist."""
        return self.directory / f"{image_id}.sif"

    def find_entry(self, key: str) -> StoreEntry | None:
        """Return the entry for `key`, or None if it is missing or malformed."""
        try:
            fields = json.loads((self.directory / f"{_hash_key(key)}.json").read_bytes())
            fields = {"portable_id": None} | fields
            return StoreEntry(*(fields[field] for field in StoreEntry._fields))
        except FileNotFoundError, ValueError, KeyError, TypeError:
            return None

    def add_entry(self, key: str, entry: StoreEntry, staging_directory: Path) -> StoreEntry:
        """Map `key` to `entry`, and return the entry as stored. `staging_directory` comes from `lock_entry`."""
        entry = entry._replace(written_at=time.time())
        (staged_file := staging_directory / "entry.json").write_text(json.dumps({"name": key, **entry._asdict()}))
        self.commit_file(staged_file, self.directory / f"{_hash_key(key)}.json")
        return entry

    def commit_file(self, staged_file: Path, destination: Path) -> None:
        """Sync and rename `staged_file`. It becomes world-readable: the mode of the directory restricts access."""
        with staged_file.open("rb") as file:
            os.fsync(file.fileno())
        staged_file.chmod(0o644)
        staged_file.replace(destination)

    @contextmanager
    def lock_entry(self, key: str, on_wait: Callable[[], object]) -> Iterator[Path]:
        """Lock `key` and yield a temporary staging directory. `on_wait` may raise to stop waiting for the lock."""
        self.directory.mkdir(parents=True, exist_ok=True)
        staging_directory = self.directory / f"{_STAGING_PREFIX}{current_owner()}-{os.urandom(4).hex()}"
        with ExitStack() as stack:
            try:
                stack.enter_context(hold_lock(self.directory / f"{_hash_key(key)}.lock", on_wait=on_wait))
            except OSError as error:
                # Lustre can be mounted without locks. Two processes may then convert the same image, which is safe.
                if error.errno not in _LOCKS_UNSUPPORTED_ERRNOS:
                    raise
            stack.callback(remove_path, str(staging_directory))
            staging_directory.mkdir(mode=0o700)
            yield staging_directory

    def remove_orphans(self, is_orphan: Callable[[str], bool]) -> None:
        """Delete the staging directories whose owner satisfies `is_orphan`."""
        for path in self.directory.glob(f"{_STAGING_PREFIX}*"):
            if is_orphan(path.name.removeprefix(_STAGING_PREFIX).rpartition("-")[0]):
                remove_path(str(path))


def _hash_key(key: str) -> str:
    return sha256(os.fsencode(key)).hexdigest()[:32]
