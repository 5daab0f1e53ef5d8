"""Hash the local files that go into an image, and copy them into the build context."""

import hashlib
import marshal
import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dunnage.errors import ImageError
from dunnage.storage import ensure_private_directory, is_escaping_symlink
from dunnage_images.dockerignore import DOCKERIGNORE_NAME, read_ignore_rules

type _Entry = tuple[str, os.stat_result]  # a relative path and its status


@dataclass(frozen=True)
class Source:
    """A local file or directory.

    Attributes:
        path: Its absolute path.
        is_directory: Whether it must be a directory rather than a regular file.
        dockerfile: The Dockerfile whose build context it is, if any. Its modes are then preserved, as in
            `docker build`. Otherwise the copy is world-readable, and only the executable bit is preserved.
    """

    path: str
    is_directory: bool = False
    dockerfile: str = ""

    def compute_digest(self) -> str:
        """Return a digest of the names, modes and content. The files are read only if the status of one has changed."""
        start_time_ns = time.time_ns()
        root, entries = self._scan_entries()
        stat_fields = [
            (name, status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            for name, status in entries
        ]
        # Later marshal versions can encode equal values differently.
        fingerprint = hashlib.sha256(marshal.dumps(stat_fields, 2)).hexdigest()
        cache_path = self._get_digest_cache_path()
        with suppress(FileNotFoundError):
            if (fields := cache_path.read_text().split())[::2] == [fingerprint, "end"]:
                return fields[1]
        digest = self._hash_entries(root, entries)
        if all(_is_ctime_stable(status, start_time_ns) for _, status in entries):
            cache_path.write_text(f"{fingerprint} {digest} end")
        return digest

    def copy_to(self, destination: str) -> str:
        """Copy the file, or the directory's contents, to the new directory `destination`. Return the copy's digest."""
        root, entries = self._scan_entries()
        os.makedirs(destination)
        for name, status in entries:
            if stat.S_ISDIR(status.st_mode):
                os.mkdir(f"{destination}/{name}")
            else:
                is_symlink = stat.S_ISLNK(status.st_mode)
                shutil.copyfile(f"{root}/{name}", f"{destination}/{name}", follow_symlinks=not is_symlink)
        digest = self._hash_entries(destination, entries)
        for name, status in reversed(entries):
            if not stat.S_ISLNK(status.st_mode):
                os.chmod(f"{destination}/{name}", self._get_mode_in_image(status))
        os.chmod(destination, 0o755)
        return digest

    def _get_digest_cache_path(self) -> Path:
        # The hash of this string is a stored file name, so the string must not change.
        key = f"Source(path={self.path!r}, is_folder={self.is_directory!r}, dockerfile={self.dockerfile!r})"
        return ensure_private_directory("images") / _hash_text(key)

    def _scan_entries(self) -> tuple[str, list[_Entry]]:
        """Return a root directory and the included entries under it, sorted, each directory before its contents."""
        status = os.stat(self.path)
        if not (stat.S_ISDIR if self.is_directory else stat.S_ISREG)(status.st_mode):
            raise ImageError(f"the image's source {self.path} is not a {'directory' if self.is_directory else 'file'}")
        if not self.is_directory:
            root, name = os.path.split(self.path)
            return root, [(name, status)]
        rules, rule_prefix = None, ""
        if ignore_file := self._find_ignore_file():
            rules = read_ignore_rules(ignore_file)
            rule_prefix = "".join(f"{part}/" for part in Path(self.path).relative_to(ignore_file.parent).parts)

        def walk_directory(prefix: str) -> Iterator[_Entry]:
            with os.scandir(f"{self.path}/{prefix}") as listing:
                children = sorted(listing, key=lambda child: child.name)
            for child in children:
                name = prefix + child.name
                is_included = not (rules and rules.is_excluded(rule_prefix + name))
                if child.is_dir(follow_symlinks=False):
                    should_descend = is_included or (rules and rules.may_include_descendants(rule_prefix + name))
                    descendants = list(walk_directory(f"{name}/")) if should_descend else []
                    if is_included or descendants:
                        yield name, child.stat(follow_symlinks=False)
                        yield from descendants
                elif is_included and (child.is_symlink() or child.is_file()):  # A layer cannot contain a socket.
                    yield name, child.stat(follow_symlinks=False)

        entries = list(walk_directory(""))
        if rule_prefix and not entries and os.listdir(self.path):
            raise ImageError(f"{ignore_file} excludes all of the image's source {self.path}")
        # A Dockerfile determines which files are copied, and where, so any target may be valid.
        if not self.dockerfile:
            self._validate_symlinks(entries)
        return self.path, entries

    def _validate_symlinks(self, entries: list[_Entry]) -> None:
        """Raise ImageError if a symlink would not resolve to the same content in the image as on this machine."""
        if not (symlink_names := [name for name, status in entries if stat.S_ISLNK(status.st_mode)]):
            return
        real_root = os.path.realpath(self.path)
        copied_names = {".", *(name for name, _ in entries)}
        for name in symlink_names:
            target = os.readlink(path := f"{self.path}/{name}")
            resolved_name = os.path.relpath(os.path.realpath(path), real_root)
            if is_escaping_symlink(path, self.path):
                raise ImageError(
                    f"{path} links to {target}, which the container cannot follow: a symlink must be relative and "
                    f"stay within the image's source {self.path}. Replace it with a copy (`cp -RL`), or list it in "
                    f"{DOCKERIGNORE_NAME}."
                )
            if resolved_name not in copied_names and os.path.exists(path):
                raise ImageError(
                    f"{path} links to {target}, which is not copied into the image. Make {DOCKERIGNORE_NAME} "
                    "exclude both or neither."
                )

    def _find_ignore_file(self) -> Path | None:
        directory = Path(self.path)
        if self.dockerfile:
            candidates = [Path(self.dockerfile + DOCKERIGNORE_NAME), directory / DOCKERIGNORE_NAME]
        else:
            candidates = [parent / DOCKERIGNORE_NAME for parent in (directory, *directory.parents)]
        return next(filter(os.path.isfile, candidates), None)

    def _hash_entries(self, root: str, entries: list[_Entry]) -> str:
        records = [
            (name, self._get_mode_in_image(status), _describe_content(f"{root}/{name}", status))
            for name, status in entries
        ]
        return _hash_text(repr(records))

    def _get_mode_in_image(self, status: os.stat_result) -> int:
        if self.dockerfile:
            return stat.S_IMODE(status.st_mode)
        return 0o755 if status.st_mode & 0o111 else 0o644


def _describe_content(path: str, status: os.stat_result) -> str:
    """Return a file's digest, or a marker for a symlink or a directory. These strings determine image tags."""
    if stat.S_ISREG(status.st_mode):
        with open(path, "rb", buffering=0) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return f"link {os.readlink(path)}" if stat.S_ISLNK(status.st_mode) else "folder"


def _is_ctime_stable(status: os.stat_result, now_ns: int) -> bool:
    """Return whether the file system's clock has advanced, so that any further write changes the file's ctime."""
    resolution_ns = 20_000_000 if status.st_ctime_ns % 1_000_000_000 else 2_000_000_000
    return status.st_ctime_ns + resolution_ns < now_ns


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()
