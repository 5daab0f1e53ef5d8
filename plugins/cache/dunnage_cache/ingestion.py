"""Move the files that a call's outputs were read from into the store."""

import os
import posixpath
import stat
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dunnage.errors import StorageError
from dunnage.hookspecs import ContainerEntry, FileMaterializer, Stream
from dunnage.storage import walk
from dunnage_cache.manifest import FileRecord, Manifest
from dunnage_cache.pins import Pin
from dunnage_cache.store import ResultStore
from dunnage_state import ContentDigest, get_digest_recorder, store_digest


class Ingestion:
    """Stages the accessed files of one workspace in `staging_path`, and then renames them to objects.

    The workspace remains readable until `commit`.

    Args:
        deferred_paths: The files and directories that the call returns lazily.
        may_move: Whether nothing else reads those from the workspace, so that they can be removed from it.
    """

    def __init__(
        self,
        store: ResultStore,
        materializer: FileMaterializer,
        staging_path: str,
        deferred_paths: Collection[str],
        *,
        may_move: bool,
    ) -> None:
        self._store = store
        self._materializer = materializer
        self._recorder = get_digest_recorder(materializer)
        self._staging_path = staging_path
        self._deferred_paths = deferred_paths
        self._may_move = may_move
        self._workspace_links: list[str] = []
        self._digests: dict[str, ContentDigest] = {}
        self._added_paths: dict[str, str] = {}  # by object name
        self.pins: list[Pin] = []

    def stage(self, template: Manifest, captured: Mapping[Stream, bytes | bytearray]) -> Manifest:
        """Return `template` with the staged files, and pin their objects."""
        os.makedirs(f"{self._staging_path}/outputs")
        trees = self._stage_accessed_files()
        for stream, content in captured.items():
            Path(self._staging_path, stream.name).write_bytes(content)
        manifest = replace(self._describe_staged_files(template), trees=trees)
        names = {stored.name for stored in manifest.objects.values()}
        self.pins = self._store.pins.acquire(names)
        for directory in {os.path.dirname(self._store.get_object_path(name)) for name in names}:
            os.makedirs(directory, exist_ok=True)  # `commit` then needs no more space.
        return manifest

    def commit(self, manifest: Manifest) -> None:
        for path in self._workspace_links:  # A container must not see an object that has a second link.
            with suppress(OSError):
                os.unlink(path)
        for root, stored in manifest.objects.items():
            # Only verifying an existing object uses a database. If that fails, its next use verifies it.
            with suppress(StorageError):
                if stored.name not in self._added_paths and self._store.add_object(
                    stored, f"{self._staging_path}/{root}"
                ):
                    self._added_paths[stored.name] = root

    def record_digests(self, manifest: Manifest) -> None:
        """Cache the digests of the new objects, so that verifying them reads nothing."""
        for name, root in self._added_paths.items():
            object_path, has_links = self._store.get_object_path(name), False
            for path in [root, *manifest.tree_members.get(root, ())]:
                if path in self._digests:
                    store_digest(status := os.stat(object_path + path[len(root) :]), self._digests[path])
                    has_links |= status.st_nlink > 1
            if has_links:  # Deleting the other link changes the fingerprint, so the recorder repeats this at the end.
                self._recorder.record(object_path)

    def _stage_accessed_files(self) -> list[str]:
        """Return the trees. A directory whose every child was read separately, as for a list of files, is not one."""
        file_system = self._materializer.file_system
        entries = {file_system.to_workspace_path(path): entry for path, entry in file_system.accessed.items()}
        trees: dict[str, None] = {}
        for path, entry in sorted(entries.items()):
            if trees and _has_ancestor(path, trees):
                continue
            if not entry.is_dir:
                self._stage_entry(path, entry, "stored files")
            elif path not in self._deferred_paths and all(
                f"{path}/{name}" in entries for name in file_system.list_names(entry)
            ):
                self._materializer.ensure_directory(f"{self._staging_path}/{path}")
            else:
                if path == "outputs":
                    os.rmdir(f"{self._staging_path}/outputs")
                self._stage_entry(path, entry, f"stored tree {path}")
                trees[path] = None
        return list(trees)

    def _stage_entry(self, path: str, entry: ContainerEntry, link_group: str) -> None:
        destination = f"{self._staging_path}/{path}"
        may_move = self._may_move and path in self._deferred_paths
        self._materializer.materialize(entry, destination, link_group, may_move=may_move)
        if may_move and not os.path.islink(entry.local_path):
            for staged_path, source in self._materializer.list_entries(entry, destination, keep_links=True).items():
                if not (source.is_dir or source.link) and os.path.samestat(source.status, os.lstat(staged_path)):
                    self._workspace_links.append(source.local_path)

    def _describe_staged_files(self, template: Manifest) -> Manifest:
        files, directories, symlinks = {}, [], {}
        by_inode: dict[int, tuple[FileRecord, ContentDigest]] = {}
        for path, entry in sorted(walk(self._staging_path), key=lambda pair: pair[0]):
            if entry.is_symlink():
                symlinks[path] = os.readlink(entry.path)
            elif entry.is_dir():
                directories.append(path)
            else:
                status = entry.stat()
                if status.st_ino not in by_inode:
                    content = self._recorder.hash_file(entry.path, status)
                    mode = stat.S_IMODE(status.st_mode) & 0o775 | 0o600
                    record = FileRecord(content.digest, status.st_size, mode, status.st_mtime_ns, len(by_inode) + 1)
                    by_inode[status.st_ino] = record, content
                files[path], self._digests[path] = by_inode[status.st_ino]
        return replace(template, files=files, directories=directories, symlinks=symlinks)


def _has_ancestor(path: str, directories: Collection[str]) -> bool:
    while path := posixpath.dirname(path):
        if path in directories:
            return True
    return False
