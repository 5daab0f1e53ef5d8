"""Record the digests of a call's large output files, so that each is hashed at most once."""

import os
import time
from contextlib import suppress
from weakref import WeakKeyDictionary

from dunnage.hookspecs import ContainerEntry, FileMaterializer
from dunnage.storage import walk
from dunnage_state.digests import ContentDigest, compute_file_digest, hash_file, store_digest
from dunnage_state.fingerprints import get_seconds_until_stable


class DigestRecorder:
    """Stores the digests of the large files that one materializer creates.

    Each new hard link changes a file's fingerprint, which would otherwise invalidate its stored digest.
    """

    def __init__(self, materializer: FileMaterializer) -> None:
        self._origins = materializer.origins
        self._digests: dict[tuple[int, int], ContentDigest] = {}  # by the inode of the origin
        self._roots: set[str] = set()
        self._stable_at = 0.0

    def add_origin(self, path: str) -> str:
        """Return the SHA-256 of a source file at `path`. Call it before a link to that changes its fingerprint."""
        status = os.stat(path)
        self._digests[status.st_dev, status.st_ino] = content = compute_file_digest(path, status)
        self._origins[(status.st_dev, status.st_ino), status.st_mtime_ns] = ContainerEntry(path, path, status)
        return content.digest

    def hash_file(self, path: str, status: os.stat_result) -> ContentDigest:
        """Return the digest of a file that the materializer created. A large source file is hashed at most once."""
        if (source := self._origins.get(((status.st_dev, status.st_ino), status.st_mtime_ns))) is None:
            return hash_file(path, status)
        if source.digest:
            return ContentDigest(source.digest, source.digest)
        if (origin := (source.status.st_dev, source.status.st_ino)) not in self._digests:
            self._digests[origin] = hash_file(path, status)
        return self._digests[origin]

    def record(self, root: str) -> None:
        """Store the digest of each large file that the materializer created at or below `root`."""
        if not self._origins:
            return
        self._roots.add(root)
        for path in [entry.path for _, entry in walk(root)] if os.path.isdir(root) else [root]:
            status = os.lstat(path)
            if ((status.st_dev, status.st_ino), status.st_mtime_ns) in self._origins:
                store_digest(status, self.hash_file(path, status))
                self._stable_at = max(self._stable_at, time.monotonic() + min(get_seconds_until_stable(status), 2))

    def finish(self, *extra_roots: str) -> None:
        """Record the digests again once the workspace is deleted, and wait until an edit would change a fingerprint."""
        for root in self._roots.union(extra_roots):
            with suppress(OSError):  # a staging directory that was renamed, or an entry that was pruned
                self.record(root)
        self._roots.clear()
        if (delay_seconds := self._stable_at - time.monotonic()) > 0:
            time.sleep(delay_seconds)


_recorders: WeakKeyDictionary[FileMaterializer, DigestRecorder] = WeakKeyDictionary()


def get_digest_recorder(materializer: FileMaterializer) -> DigestRecorder:
    """Return the recorder of `materializer`, which all plugins share."""
    return _recorders.get(materializer) or _recorders.setdefault(materializer, DigestRecorder(materializer))
