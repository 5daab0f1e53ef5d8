"""Inspect an input that may be local, remote or still in the result cache."""

import os
import posixpath
from typing import Any

from dunnage import Dir, File
from dunnage.errors import InputError
from dunnage.storage import EMPTY_DIR, Storage, get_base_name, is_remote, to_local_path
from dunnage_cwl.description.model import Json
from dunnage_cwl.files import MAX_CONTENTS_BYTES, decode_contents, make_file_object, rename_secondary_file

type Reference = File[Any] | Dir[Any]


def find_secondary_file(primary: Reference, name: str, cwd: str, storage: Storage) -> Reference | None:
    """Return what is staged as `name` beside `primary`. If that is staged under another name, so is this."""
    source_name = get_base_name(content.location if (content := primary.lazy_content) else primary.path)
    candidates = dict.fromkeys([rename_secondary_file(name, str(primary.name), source_name), name])
    return next(filter(None, (_find_sibling(primary, candidate, cwd, storage) for candidate in candidates)), None)


def _find_sibling(primary: Reference, relative_path: str, cwd: str, storage: Storage) -> Reference | None:
    """Return the file or directory at `relative_path` from the directory of `primary`, if it exists."""
    if content := primary.lazy_content:
        sibling = content.find_sibling(relative_path)
        return File(relative_path).at(sibling) if sibling else None
    location = posixpath.join(posixpath.dirname(_get_location(primary, cwd)), relative_path)
    if not is_remote(location):
        return Dir(location) if os.path.isdir(location) else File(location) if os.path.exists(location) else None
    return File(location) if storage.stat(location) else None


def load_contents(file: Reference, cwd: str, storage: Storage, version: str | None) -> Json:
    """Return the field `size` of `file`, and also `contents` as the CWL `version` defines it, unless that is None."""
    if version is None and file.lazy_content:
        return {"size": file.lazy_content.size}
    resolved: File[Any] = File(_get_location(file, cwd)).bind(storage)
    if version is None:
        return {"size": resolved.size}
    try:
        with resolved.open_sync() as stream:
            return {"size": resolved.size, "contents": decode_contents(stream.read(MAX_CONTENTS_BYTES + 1), version)}
    except ValueError as error:
        raise InputError(f"cannot load the contents of the input file {file.name}: {error}") from None


def load_listing(directory: Reference, container_path: str, cwd: str, storage: Storage, *, is_deep: bool) -> list[Json]:
    """Return the field `listing` of a directory that is staged at `container_path`."""
    if (location := _get_location(directory, cwd)) == EMPTY_DIR:
        return []
    if not is_remote(location):
        return _list_local(location, container_path, is_deep=is_deep)
    listings: dict[str, list[Json]] = {container_path: []}
    for entry in storage.list(location):
        path = container_path
        for name in entry.key.split("/")[: None if is_deep else 1]:
            parent, path = path, f"{path}/{name}"
            if path == f"{container_path}/{entry.key}":
                listings[parent].append(make_file_object(path, is_dir=False) | {"size": entry.size})
            elif path not in listings:
                listings[path] = []
                fields = {"listing": listings[path]} if is_deep else {}
                listings[parent].append(make_file_object(path, is_dir=True) | fields)
    return listings[container_path]


def _list_local(local_path: str, container_path: str, *, is_deep: bool) -> list[Json]:
    listing = []
    for entry in sorted(os.scandir(local_path), key=lambda entry: entry.name):
        file = make_file_object(f"{container_path}/{entry.name}", is_dir=entry.is_dir())
        if entry.is_file():
            file["size"] = entry.stat().st_size
        elif is_deep and entry.is_dir():
            if f"{os.path.realpath(local_path)}/".startswith(f"{os.path.realpath(entry.path)}/"):
                raise InputError(f"cannot list {entry.path}: it links to a directory that contains it")
            file["listing"] = _list_local(entry.path, file["path"], is_deep=True)
        listing.append(file)
    return listing


def _get_location(reference: Reference, cwd: str) -> str:
    """A lazy `reference` stays lazy, since the call's plan has staged it as such."""
    if content := reference.lazy_content:
        return content.create_path()
    if is_remote(path := reference.path) or path == EMPTY_DIR:
        return path
    return to_local_path(path if path.startswith(("~", "file:")) else os.path.join(cwd, path))
