"""Give the files of an entry paths of their own, in the home's `outputs` directory."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
lazy import shutil

from dunnage.hookspecs import FileMaterializer, WriteErrorWrapper
from dunnage.storage import Scratch
from dunnage_cache.entry import EntryFileSystem, StoredEntry
from dunnage_cache.pins import create_private_directory
from dunnage_cache.store import ResultStore, verify_path
from dunnage_state import get_digest_recorder, hold_lock

_MAX_REUSED_DIRECTORY_COUNT = 8
# Caching a digest includes a wait for the file system's clock. Hashing a smaller copy later takes less time.
_MIN_BYTES_TO_RECORD = 16 * 1024 * 1024


def format_directory(store: ResultStore, task_name: str, manifest_id: str, *, shares_inodes: bool) -> str:
    """Return the directory in which every hit of one entry expects its copies."""
    prefix = re.sub(r"[^\w-]+", "-", task_name, flags=re.ASCII)[:60]
    timestamp = time.strftime("%Y%m%d-%H%M%S", time.localtime(int(manifest_id[:8], 16)))
    return f"{store.home}/outputs/{prefix}-{timestamp}-{manifest_id[8:]}{'-linked' * shares_inodes}"


def join_path(directory: str, path: str) -> str:
    """Return the location in `directory` of a manifest's `path`. No output's name starts with a dot."""
    return directory + (path.removeprefix("outputs") if path.startswith("outputs") else f"/.{path}")


def select_directory(entry: StoredEntry, base: str, paths: Mapping[str, str]) -> tuple[str, list[str]]:
    """Return the first variant of `base` in which none of `paths` has changed, and those that it lacks.

    `paths` maps each path in the manifest to the path under which it is returned.
    """
    for directory in _iterate_directories(base):
        states = {
            path: verify_path(join_path(directory, alias), entry.get_digest(path)) for path, alias in paths.items()
        }
        if False not in states.values():
            break
    with suppress(FileNotFoundError):
        os.utime(directory)  # `dunnage clean --outputs --older-than` must see that it is in use.
    return directory, [path for path, is_intact in states.items() if is_intact is None]


def create_copies(entry: StoredEntry, directory: str, paths: Mapping[str, str], *, shares_inodes: bool) -> None:
    """Create each of `paths` that does not exist in `directory`. Each appears atomically, in order."""
    materializer = FileMaterializer(file_system := EntryFileSystem(entry), is_cached=True, shares_inodes=shares_inodes)
    recorder = get_digest_recorder(materializer)
    with WriteErrorWrapper(directory), Scratch() as scratch:
        for parent in (os.path.dirname(directory), locks := f"{entry.store.home}/locks"):
            create_private_directory(parent)
        with hold_lock(f"{locks}/outputs", directory):
            for path, alias in paths.items():
                if os.path.lexists(destination := join_path(directory, alias)):
                    continue
                materializer.materialize(file_system.resolve_entry_path(path), staged := scratch.allocate_path(), path)
                materializer.ensure_directory(os.path.dirname(destination))
                shutil.move(staged, destination)
                if shares_inodes or entry.get_size(path) >= _MIN_BYTES_TO_RECORD:
                    recorder.record(destination)
        recorder.finish()


def _iterate_directories(base: str) -> Iterator[str]:
    yield base
    yield from (f"{base}-{number}" for number in range(2, _MAX_REUSED_DIRECTORY_COUNT + 1))
    yield f"{base}-{os.urandom(6).hex()}"
