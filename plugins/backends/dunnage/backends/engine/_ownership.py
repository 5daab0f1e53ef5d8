"""Give the caller ownership of the files that a container wrote as another user.

The engine changes the owners when it extracts an archive: an entry for an existing directory sets its owner, and an
entry for a new hard link sets the owner of the linked file. This copies no data, and needs neither a second container
nor a shell.
"""

import io
import os
import posixpath
import stat
import tarfile
from collections.abc import Mapping

from dunnage._staging.outputs.file_system import OUTPUTS
from dunnage.backends.engine._api import Engine

_MAX_COPIED_OUTPUT_BYTES = 32 * 1024 * 1024

type _Entries = list[tuple[str, os.stat_result]]


def take_ownership(engine: Engine, container_name: str, shared_directories: Mapping[str, str]) -> None:
    """Let the caller read and delete everything in `shared_directories`, which maps container paths to local paths."""
    if os.geteuid() == 0:
        return
    for container_path, local_path in shared_directories.items():
        _take_root_ownership(engine, container_name, container_path, local_path)
        previous_paths: list[str] = []
        is_complete = False
        while not is_complete:  # Each pass makes directories readable that the previous pass could not list.
            entries, is_complete = _find_unowned_entries(local_path)
            paths = [path for path, _ in entries]
            if paths in ([], previous_paths):
                break
            previous_paths = paths
            _change_owner(engine, container_name, container_path, local_path, entries)


def _take_root_ownership(engine: Engine, container_name: str, container_path: str, local_path: str) -> None:
    """Restore the owner and mode of a shared directory itself, which `tar -x` and `cp -a` overwrite."""
    # Docker ignores an entry for ".", and Podman does not see a mount from its parent directory, so try both.
    for parent, name in ((container_path, "."), posixpath.split(container_path)):
        if (status := os.stat(local_path)).st_uid != os.geteuid():
            _change_owner(engine, container_name, parent, local_path, [(name, status)])
    if (status := os.stat(local_path)).st_uid == os.geteuid() and ~status.st_mode & 0o700:
        os.chmod(local_path, status.st_mode | 0o700)


def _find_unowned_entries(root: str) -> tuple[_Entries, bool]:
    """Return the entries below `root` that the caller can neither delete nor cheaply copy.

    The second result is whether every directory was readable. Entries that the caller owns are made readable.
    """
    unowned_entries: _Entries = []
    is_complete = True
    uid, pending_prefixes = os.geteuid(), [""]
    while pending_prefixes:
        prefix = pending_prefixes.pop()
        for name in os.listdir(f"{root}/{prefix}"):
            path = f"{root}/{prefix}{name}"
            status = os.lstat(path)
            is_dir = stat.S_ISDIR(status.st_mode)
            if not is_dir and not stat.S_ISREG(status.st_mode):
                continue
            if status.st_uid == uid:
                required_mode = 0o700 if is_dir else 0o400
                if ~status.st_mode & required_mode:
                    os.chmod(path, status.st_mode | required_mode)
            elif is_dir or not os.access(path, os.R_OK) or _is_large_output(root, status):
                unowned_entries.append((prefix + name, status))
            if is_dir and os.access(path, os.R_OK | os.X_OK):
                pending_prefixes.append(f"{prefix}{name}/")
            elif is_dir:
                is_complete = False
    return unowned_entries, is_complete


def _is_large_output(root: str, status: os.stat_result) -> bool:
    return status.st_size > _MAX_COPIED_OUTPUT_BYTES and os.path.basename(root) == OUTPUTS


def _change_owner(engine: Engine, container_name: str, container_path: str, local_path: str, entries: _Entries) -> None:
    caller_ids = engine.get_caller_ids()
    link_names = []
    with io.BytesIO() as archive:
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for path, status in entries:
                member = tarfile.TarInfo(path)
                member.uid, member.gid = caller_ids or (0, 0)
                member.mtime = status.st_mtime
                if stat.S_ISDIR(status.st_mode):
                    member.type, member.mode = tarfile.DIRTYPE, 0o777
                else:
                    link_names.append(f".dunnage-{os.urandom(8).hex()}")
                    member.type, member.name, member.linkname = tarfile.LNKTYPE, link_names[-1], path
                    member.mode = status.st_mode & 0o777 | (0o600 if caller_ids else 0o644)
                tar.addfile(member)
        engine.put_archive(container_name, container_path, [archive.getvalue()])
    for link_name in link_names:
        os.unlink(f"{local_path}/{link_name}")
