"""The description of one cache entry. It is self-contained, and names its files by digest."""

import hashlib
import json
import math
import os
import posixpath
import re
import stat
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

from dunnage.hookspecs import Stream
from dunnage_cache.identity import CallIdentity
from dunnage_state import combine_digests, format_digest

_HEADER = b'{"format":3,"checksum":"%b","entry":'
_HEADER_LENGTH = len(_HEADER % (b"0" * 64))
_ROLES = ("outputs", "inputs")
_SHA256 = "[0-9a-f]{64}"
_decoder = json.JSONDecoder()


class FileRecord(NamedTuple):
    """A regular file. `digest` is the SHA-256 of its bytes, and `inode` is equal for hard links of each other."""

    digest: str
    size: int
    mode: int
    mtime_ns: int
    inode: int


class StoredObject(NamedTuple):
    """A file or a tree, which is stored once under `name`. `digest` is what `compute_digest` returns for it."""

    name: str
    digest: str
    size: int


@dataclass(frozen=True)
class Manifest:
    """The files that a call's outputs were read from. Paths start with `outputs` or `inputs`, or name a stream.

    Attributes:
        identity: The call's identity.
        id: Distinguishes this run from other runs of the same call. It starts with the time, as 8 hex digits.
        task: The name of the task that stored it.
        created_at: When the call ended, in seconds since the epoch.
        data_directories: Maps each container directory to `outputs` or `inputs`.
        files: The regular files, by path.
        directories: The paths of the directories.
        symlinks: The relative target of each symlink, by path. Each stays inside its tree.
        trees: The directories that are stored whole, so that they can be mounted.
        temporary: The files and trees that are marked Temporary.
        values: The outputs by name, if all are short scalars.
    """

    identity: CallIdentity
    id: str
    task: str
    created_at: float
    data_directories: Mapping[str, str]
    files: Mapping[str, FileRecord]
    directories: Sequence[str] = ("outputs",)
    symlinks: Mapping[str, str] = frozendict()
    trees: Sequence[str] = ()
    temporary: Sequence[str] = ()
    values: Mapping[str, Any] | None = None

    @property
    def key(self) -> str:
        return self.identity.key

    @cached_property
    def objects(self) -> dict[str, StoredObject]:
        """Each tree, and each file outside the trees, by path."""
        objects = {root: self._describe_tree(root, paths) for root, paths in self.tree_members.items()}
        for path, record in self.files.items():
            if self.find_root(path) == path:
                objects[path] = StoredObject(f"{record.digest}-{record.mode:o}", self.get_digest(path), record.size)
        return objects

    @cached_property
    def tree_members(self) -> dict[str, list[str]]:
        """The sorted paths of the descendants of each tree."""
        members: dict[str, list[str]] = {root: [] for root in self.trees}
        for path in sorted([*self.files, *self.directories, *self.symlinks]) if members else ():
            if (root := self.find_root(path)) != path:
                members[root].append(path)
        return members

    def find_root(self, path: str) -> str:
        """Return the tree that contains `path`, or else `path`."""
        ancestor = path if self.trees else ""
        while ancestor and ancestor not in self._tree_set:
            ancestor = ancestor.rpartition("/")[0]
        return ancestor or path

    def get_digest(self, path: str) -> str:
        """Return what `compute_digest` returns for the file or directory at `path`."""
        if path in self.files:
            return self._get_entry_digest(path)
        if path in self._tree_set:
            return self.objects[path].digest
        return self._combine_digests(path, self.list_descendants(path))

    def list_descendants(self, directory: str) -> list[str]:
        if directory in self._tree_set:
            return self.tree_members[directory]
        return [path for path in [*self.files, *self.directories, *self.symlinks] if path.startswith(f"{directory}/")]

    def to_bytes(self) -> bytes:
        """Return it as JSON, with a checksum."""
        # `parse_values` decodes only these fields.
        head = {"key": self.key, "created_at": self.created_at, "values": self.values, "id": self.id}
        data = head | {field.name: getattr(self, field.name) for field in fields(self)}
        data["identity"] = self.identity.components
        payload = json.dumps(data, separators=(",", ":"), default=dict).encode()
        return _HEADER % hashlib.sha256(payload).hexdigest().encode() + payload + b"}"

    @classmethod
    def from_bytes(cls, content: bytes, *, is_trusted: bool = False) -> Manifest:
        """Parse the result of `to_bytes`. Raise ValueError if it is damaged or, unless `is_trusted`, malformed."""
        if (payload := _extract_payload(content)) is None:
            raise ValueError("the manifest is damaged, or does not have format 3")
        try:
            data = _decoder.raw_decode(payload.decode())[0]
            data.pop("key", None)
            data["identity"] = CallIdentity(data["identity"])
            data["files"] = {path: FileRecord(*record) for path, record in data["files"].items()}
            manifest = cls(**data)
            if is_trusted or manifest._is_well_formed():
                return manifest
        except (AttributeError, LookupError, RecursionError, TypeError) as error:
            raise ValueError(f"the manifest has an invalid structure: {error}") from error
        raise ValueError("the manifest has an invalid name, path, file record or symlink")

    @cached_property
    def _tree_set(self) -> frozenset[str]:
        return frozenset(self.trees)

    def _get_entry_digest(self, path: str) -> str:
        if record := self.files.get(path):
            return format_digest(stat.S_IFREG | record.mode, record.digest)
        return (
            format_digest(stat.S_IFLNK, self.symlinks[path]) if path in self.symlinks else format_digest(stat.S_IFDIR)
        )

    def _combine_digests(self, root: str, paths: Iterable[str]) -> str:
        return combine_digests((path[len(root) + 1 :], self._get_entry_digest(path)) for path in paths)

    def _describe_tree(self, root: str, paths: Sequence[str]) -> StoredObject:
        digest = self._combine_digests(root, paths)
        records = [self.files[path] for path in paths if path in self.files]
        name = hashlib.sha256(f"{digest} {[record.mode for record in records]}".encode()).hexdigest()
        return StoredObject(f"{name}-tree", digest, sum({record.inode: record.size for record in records}.values()))

    def _is_well_formed(self) -> bool:
        directories, paths = set(self.directories), [*self.files, *self.directories, *self.symlinks]
        records_by_inode = {record.inode: record for record in self.files.values()}
        return (
            all(re.fullmatch(_SHA256, digest) for digest in self.identity.components.values())
            and bool(re.fullmatch("[0-9a-f]{16,32}", self.id) and self.key)
            and isinstance(self.task, str)
            and math.isfinite(self.created_at)
            and isinstance(self.values, dict | None)
            and all(isinstance(value, str | int | float | None) for value in (self.values or {}).values())
            and next(iter(self.data_directories.values()), None) == "outputs"
            and all(path.startswith("/") and role in _ROLES for path, role in self.data_directories.items())
            and "outputs" in directories
            and len(set(paths)) == len(paths)
            and all(self._is_valid_path(path, directories) for path in paths)
            and all(
                _is_valid_record(record) and records_by_inode[record.inode] == record for record in self.files.values()
            )
            and all(
                root in directories and self.find_root(posixpath.dirname(root)) not in self._tree_set
                for root in self.trees
            )
            and all(self._is_valid_symlink(path, directories) for path in self.symlinks)
            and all(path in self.objects for path in self.temporary)
        )

    def _is_valid_path(self, path: str, directories: set[str]) -> bool:
        parent, slash, name = path.rpartition("/")
        if not slash:
            return path in _ROLES if path in directories else path in Stream.__members__ and path in self.files
        return parent in directories and name not in ("", ".", "..") and "\0" not in name

    def _is_valid_symlink(self, path: str, directories: set[str]) -> bool:
        """A valid target is the shortest relative path to a file or a directory of the same tree."""
        parent, root = posixpath.dirname(path), self.find_root(path)
        target = posixpath.normpath(posixpath.join(parent, self.symlinks[path]))
        is_in_tree = root != path and target.startswith(f"{root}/") and (target in self.files or target in directories)
        return is_in_tree and self.symlinks[path] == posixpath.relpath(f"/{target}", f"/{parent}")


def parse_values(content: bytes, key: str) -> tuple[dict[str, Any], float, str] | None:
    """Return only the `values`, `created_at` and `id` of an intact local manifest of `key` that has values."""
    payload = _extract_payload(content)
    if payload is None or (end := payload.find(b',"identity":{')) < 0:  # Each value is a scalar, so none matches.
        return None
    head = _decoder.raw_decode(f"{payload[:end].decode()}}}")[0]
    has_values = head["key"] == key and head["values"] is not None and "id" in head
    return (head["values"], head["created_at"], head["id"]) if has_values else None


def _extract_payload(content: bytes) -> bytes | None:
    payload = content[_HEADER_LENGTH:-1]
    return payload if content.startswith(_HEADER % hashlib.sha256(payload).hexdigest().encode()) else None


def make_manifest_id() -> str:
    return f"{int(time.time()):08x}{os.urandom(6).hex()}"


def _is_valid_record(record: FileRecord) -> bool:
    numbers = record.size, record.mode, abs(record.mtime_ns), record.inode
    has_valid_numbers = all(type(number) is int and 0 <= number < 2**63 for number in numbers)
    return (
        has_valid_numbers and record.mode == record.mode & 0o775 | 0o600 and bool(re.fullmatch(_SHA256, record.digest))
    )
