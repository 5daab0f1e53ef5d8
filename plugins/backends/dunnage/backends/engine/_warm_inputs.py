"""Deliver a call's files to a warm container.

A mount cannot be added to a running container. So a warm container starts with slots: scratch files and directories
that are mounted read-only and overwritten with the sources of each call. Only large sources are mounted directly.
"""

import os
import stat
from collections.abc import Hashable
from pathlib import Path

from dunnage._execution.request import Request
from dunnage._staging.inputs.sources import Source
from dunnage._system import scratch
from dunnage._system.home import temporary_root
from dunnage._system.trees import get_fingerprint
from dunnage.backends._mounts import can_read_in_place, should_copy_source
from dunnage.backends._sources import copy_source, get_size_within, walk_source
from dunnage_state import get_seconds_until_stable, get_stable_fingerprint

# Up to these limits, copying is faster than starting a new container.
_MAX_COPIED_BYTES_PER_CALL = 128 * 1024 * 1024
_MAX_COPIED_ENTRIES_PER_DIRECTORY = 1000
_MAX_COMPARED_FILE_BYTES = 64 * 1024


class InputLayout:
    """How each source of a request reaches a warm container, which determines the containers that can serve it.

    Attributes:
        copied_sources: The sources that are copied into the input directory, as in a cold call.
        slot_sources: The sources that are copied into slots.
        mounted_sources: The large sources. Their container serves only calls that pass the same ones.
        pinned_file_ids: The file id of each of the caller's paths whose disk space the container pins, even when idle.
        temporary_root: The directory of the `temporary_outputs` block that the call was made in, if any.
        key: Equal for calls that can share a container, provided that it has enough slots.
    """

    def __init__(self, request: Request) -> None:
        self.copied_sources: list[Source] = []
        self.slot_sources: list[Source] = []
        self.mounted_sources: list[Source] = []
        pinned_paths = [str(mount.source) for mount in request.options.mounts]
        remaining_bytes = _MAX_COPIED_BYTES_PER_CALL
        for source in request.sources:
            if should_copy_source(source, request):
                self.copied_sources.append(source)
            elif (size := get_size_within(source, remaining_bytes, _MAX_COPIED_ENTRIES_PER_DIRECTORY)) is not None:
                remaining_bytes -= size
                self.slot_sources.append(source)
            else:
                pinned_paths.append(source.location)
                (self.mounted_sources if can_read_in_place(source, request) else self.slot_sources).append(source)
        self.pinned_file_ids = {path: get_file_id(path) for path in pinned_paths}
        self.temporary_root = temporary_root.get()
        self.key: Hashable = (
            self.temporary_root is None,  # What a temporary call leaves in a container must not reach a cached one.
            (request.task, request.image.id, request.options.container_key),
            (*request.secrets.items(), *request.gpus),
            tuple(source.location for source in self.mounted_sources),
            tuple(self.pinned_file_ids.items()),
        )

    @property
    def pins_temporary_files(self) -> bool:
        """Whether a container would keep a file readable after its `temporary_outputs` block has deleted it."""
        root = self.temporary_root
        return root is not None and any(Path(path).is_relative_to(root.resolve()) for path in self.pinned_file_ids)

    def count_required_slots(self, is_dir: bool) -> int:
        return sum(source.is_dir == is_dir for source in self.slot_sources)


class Slot:
    """A scratch file or directory that a warm container has mounted read-only, and that is refilled for each call."""

    def __init__(self, path: str, is_dir: bool) -> None:
        self.path = path
        self._fingerprints: list[str] = []
        self._has_reliable_fingerprints = False
        if is_dir:
            os.mkdir(path)
        else:
            Path(path).write_text("unused")

    def copy_source(self, source: Source, *, for_any_user: bool) -> None:
        """Overwrite the slot with `source`, unless it is known to contain an up-to-date copy.

        A write through a memory map may not update a file's timestamps. So small files are compared by content. Large
        files are flushed, after which any write changes their fingerprints. A flush is slow, so it is deferred until
        the same source is passed a second time.
        """
        entries = list(walk_source(source))
        fingerprints = [get_fingerprint(status) for _, _, status in entries]
        files = [entry for entry in entries if stat.S_ISREG(entry[2].st_mode)]
        small_files = [(name, path) for name, path, status in files if status.st_size <= _MAX_COMPARED_FILE_BYTES]
        large_files = [(path, status) for _, path, status in files if status.st_size > _MAX_COMPARED_FILE_BYTES]
        is_same_source = fingerprints == self._fingerprints
        if (
            is_same_source
            and self._has_reliable_fingerprints
            and all(self._has_same_content(name, path) for name, path in small_files)
        ):
            return
        self._fingerprints = fingerprints
        is_stable = not any(get_seconds_until_stable(status) for _, _, status in entries)
        self._has_reliable_fingerprints = is_stable and all(
            is_same_source and get_stable_fingerprint(path) == get_fingerprint(status) for path, status in large_files
        )
        os.chmod(self.path, 0o700)
        if source.is_dir and not clear_directory(self.path):
            raise OSError(f"cannot delete the contents of {self.path}")
        copy_source(source, self.path, for_any_user=for_any_user)

    def erase(self) -> bool:
        """Delete the copy of the last source, and return whether that succeeded."""
        self._fingerprints = []
        os.chmod(self.path, 0o700)
        if os.path.isdir(self.path):
            return clear_directory(self.path)
        os.truncate(self.path, 0)
        return True

    def _has_same_content(self, relative_path: str, source_path: str) -> bool:
        return Path(self.path, relative_path).read_bytes() == Path(source_path).read_bytes()


def get_file_id(path: str) -> tuple[int, int] | None:
    """Return the device and inode of `path`, or None. A mount pins the inode, so a replaced file needs a new mount."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def clear_directory(directory: str) -> bool:
    """Delete the contents of `directory`, and return whether that succeeded."""
    return all(scratch.remove_path(f"{directory}/{name}") for name in os.listdir(directory))
