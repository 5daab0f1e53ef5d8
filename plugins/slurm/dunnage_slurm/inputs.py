"""Keep the inputs of a detached job valid while no driver watches them."""

import hashlib
import os
import shutil
from collections.abc import Iterable
from dataclasses import replace

from dunnage.backends import Request, Source, Workspace
from dunnage.storage import get_home, walk
from dunnage_state import add_hold

# A program often rewrites its small inputs when it starts again, so a job gets copies of those.
_MAX_COPIED_FILE_BYTES = 1024 * 1024
_MAX_COPIED_FILE_COUNT = 256


def retain_sources(request: Request, workspace: Workspace) -> Request:
    """Return `request` with sources that outlive this process, and prevent the cache from deleting its own."""
    cache, work = (os.path.realpath(get_home() / name) for name in ("cache", "work"))
    copies_small_files = len(request.sources) <= _MAX_COPIED_FILE_COUNT

    def retain_source(index: int, source: Source) -> Source:
        if source.writable:  # It is copied in any case.
            return source
        path, copy_path = os.path.realpath(source.location), f"{workspace.root}/source-{index}"
        if path.startswith(f"{cache}/"):
            add_hold(path, workspace.root)
            return source
        if path.startswith(f"{work}/") and source.is_dir:
            shutil.copytree(path, copy_path, symlinks=True, copy_function=_link_or_copy)
        elif path.startswith(f"{work}/"):
            _link_or_copy(path, copy_path)
        elif copies_small_files and not source.is_dir and os.stat(path).st_size <= _MAX_COPIED_FILE_BYTES:
            shutil.copy2(path, copy_path)
        else:
            return source
        return replace(source, location=copy_path)

    return replace(request, sources=[retain_source(index, source) for index, source in enumerate(request.sources)])


def list_shared_paths(request: Request, workspace: Workspace) -> list[str]:
    """Return the paths outside `workspace` that the job reads in place, and whose content is in the cache key."""
    paths = [path for path in workspace.mount_points.values() if not path.startswith(f"{workspace.root}/")]
    paths += filter(os.path.isfile, [request.image.reference])  # A sandbox has too many files to list for each call.
    mounts = () if request.options.cache.version_override else request.options.mounts
    return paths + [str(mount.source) for mount in mounts if mount.read_only and mount.in_cache_key]


def compute_version(paths: Iterable[str]) -> str:
    """Return a digest of the names, sizes and times under `paths`, or "" if one of them cannot be read.

    An equal cache key is not enough for adoption: a file may have been changed while the job ran, and then restored.
    """
    digest, home = hashlib.sha256(), os.path.realpath(get_home())
    cache = os.path.realpath(get_home() / "cache")
    try:
        for path in paths:
            # `cp -p` and `mv` restore an mtime, but no ctime. That of a cached file changes with its hard links.
            is_cached = os.path.realpath(path).startswith(f"{cache}/")
            statuses = {"": os.stat(path)}
            if os.path.isdir(path):
                statuses |= {name: entry.stat(follow_symlinks=False) for name, entry in walk(path, excluded_path=home)}
            for name, status in sorted(statuses.items()):
                version = f"{status.st_size} {status.st_mtime_ns if is_cached else status.st_ctime_ns}"
                digest.update(os.fsencode(f"{name}\0{version}\0"))
    except OSError:
        return ""
    return digest.hexdigest()


def _link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)
