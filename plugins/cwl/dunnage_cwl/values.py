"""Convert the values in a document, which are defaults or the inputs of a job, to Python values."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from dunnage import Dir, File
from dunnage.errors import InputError
from dunnage.storage import get_base_name
from dunnage_cwl.description.model import Description, Json, to_list
from dunnage_cwl.description.urls import to_location
from dunnage_cwl.files import FileGroup, ListedDir, is_valid_name
from dunnage_cwl.schema import is_file_object, select_fields, select_item_type, select_type


def to_python_value(value: Any, cwl_type: Any, description: Description) -> Any:
    """Return `value` with each File and Directory as a reference, and without the keys that its records lack."""
    if is_file_object(value):
        return make_reference(value, description)
    if isinstance(value, list):
        item_type = select_item_type(cwl_type, value)
        return [to_python_value(item, item_type, description) for item in value]
    if isinstance(value, dict):
        types = {field["name"]: field["type"] for field in select_fields(cwl_type, value)}
        return {key: to_python_value(value[key], types[key], description) for key in value if key in types}
    if select_type(cwl_type, value) in ("float", "double") and 2**53 < abs(value) <= sys.float_info.max:
        return float(value)  # A call rejects an int that no float represents exactly.
    return value


def make_reference(file: Json, description: Description) -> File[Any] | Dir[Any]:
    """Return the reference for a File or Directory object. A literal is written to a temporary directory."""
    if not is_file_object(file):
        raise InputError(f"expected a File or a Directory, got {file!r}")
    location, name = file.get("location"), file.get("basename")
    if isinstance(location, str) and not location.startswith("_:"):
        path = to_location(location)
    else:
        name = _get_basename(file)
        path = _write_literal(file, Path(tempfile.mkdtemp(dir=_get_literal_directory().name)), name, description)
    if file["class"] == "Directory" and (names := _list_names(file)) is not None:
        directory = ListedDir(path, name)
        directory.names = names
        return directory
    if file["class"] == "Directory":
        return Dir(path, name)
    file_format = description.expand_prefix(str(file.get("format") or ""))
    if secondary_files := [make_reference(item, description) for item in to_list(file.get("secondaryFiles"))]:
        return FileGroup(path, name, file_format, secondary_files=secondary_files)
    return File(path, name, file_format)


def _get_basename(file: Json) -> str:
    """A literal that has no name gets one that depends only on its content."""
    if name := file.get("basename"):
        return str(name)
    if isinstance(location := file.get("location"), str) and not location.startswith("_:"):
        return get_base_name(to_location(location))
    return hashlib.sha256(json.dumps(file).encode()).hexdigest()[:16]


def _list_names(file: Json) -> Json | None:
    if not isinstance(listing := file.get("listing"), list):
        return None
    return {_get_basename(item): _list_names(item) for item in listing if is_file_object(item)}


@cache
def _get_literal_directory() -> tempfile.TemporaryDirectory[str]:
    """The directory is removed when the process exits."""
    return tempfile.TemporaryDirectory(prefix="dunnage-cwl-")


def _write_literal(file: Json, directory: Path, name: str, description: Description) -> str:
    if not is_valid_name(name):
        raise InputError(f"{name!r} cannot be the basename of a {file['class']}")
    path = directory / name
    if file["class"] == "File":
        if not isinstance(file.get("contents"), str):
            raise InputError("a File needs one of the fields location, path and contents")
        path.write_bytes(file["contents"].encode())
        return str(path)
    if not isinstance(file.get("listing"), list):
        raise InputError("a Directory needs one of the fields location, path and listing")
    path.mkdir()
    for item in file["listing"]:
        _copy_into(make_reference(item, description), path)
    return str(path)


def _copy_into(reference: File[Any] | Dir[Any], directory: Path) -> None:
    """Directories of the same name are merged."""
    path = directory / str(reference.name)
    if not is_valid_name(reference.name) or (
        os.path.lexists(path) and not (path.is_dir() and isinstance(reference, Dir))
    ):
        raise InputError(f"the listing of a Directory has an invalid or duplicate basename: {reference.name!r}")
    reference.download_sync(path)
    if os.path.isfile(reference.path):
        shutil.copymode(reference.path, path)
    for secondary in getattr(reference, "secondary_files", ()):
        _copy_into(secondary, directory)
