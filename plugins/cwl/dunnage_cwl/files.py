"""CWL's File and Directory objects, and the File that has secondary files."""

import posixpath
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, unquote

from dunnage import Dir, File
from dunnage_cwl.description.model import Json, to_list
from dunnage_cwl.expressions import Evaluator
from dunnage_cwl.scanner import has_expression
from dunnage_cwl.schema import is_file_object

MAX_CONTENTS_BYTES = 64 * 1024


class FileGroup(File[Any]):
    """A File with the secondary files that a CWL tool receives in the same directory, each under its `name`.

    Attributes:
        secondary_files: Those files and directories. They may be anywhere.
    """

    secondary_files: tuple[File[Any] | Dir[Any], ...] = ()

    def __init__(
        self,
        path: Any,
        name: str | None = None,
        format: str = "",
        hash: str | None = None,
        *,
        secondary_files: Iterable[File[Any] | Dir[Any]] = (),
    ) -> None:
        super().__init__(path, name, format, hash)
        self.secondary_files = tuple(secondary_files)


class ListedDir(Dir[Any]):
    """A Dir from a document that gives its `listing`, which expressions see whatever `loadListing` is.

    Attributes:
        names: The basenames in their order, each with its own `names` if it has a listing, or else None.
    """

    names: Json


def make_file_object(path: str, *, is_dir: bool) -> Json:
    """Return the object for a container path. Its `location` is that path, so no expression depends on a host path."""
    return set_path({"class": "Directory" if is_dir else "File"}, path, location=f"file://{quote(path)}")


def set_path(file: Json, path: str, **fields: Any) -> Json:
    """Set `path` and the fields that derive from it, and return `file`."""
    directory, basename = posixpath.split(path)
    file.update(fields, path=path, basename=basename)
    if file["class"] == "File":
        file["dirname"] = directory
        file["nameroot"], file["nameext"] = posixpath.splitext(basename)
    return file


def get_location_path(file: Json) -> str | None:
    """Return the path that the `location` of `file` names, or else its `path`. A literal has none."""
    location = file.get("location")
    if isinstance(location, str) and not location.startswith("_:"):
        return unquote(location.removeprefix("file://"), errors="surrogateescape")
    return path if isinstance(path := file.get("path"), str) else None


def is_valid_name(name: object) -> bool:
    """Return whether `name` is exactly one component of a path."""
    return isinstance(name, str) and name not in ("", ".", "..") and "/" not in name and "\0" not in name


def iterate_file_objects(value: Any, *, nested: bool = False) -> Iterator[Json]:
    """Yield each File and Directory in `value`. With `nested`, also yield their listings and secondary files."""
    if is_file_object(value):
        yield value
        if nested:
            yield from iterate_file_objects([value.get("secondaryFiles"), value.get("listing")], nested=True)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iterate_file_objects(item, nested=nested)


def iterate_secondary_files(
    parameter: Json, primary: Json, evaluator: Evaluator, *, is_required: bool
) -> Iterator[tuple[str | Json, bool]]:
    """Yield each secondary file that `parameter` declares, as a name or an object, and whether it is required."""
    field = f"secondaryFiles of {parameter['name']}"
    for declared in parameter["secondaryFiles"]:
        pattern, required = declared["pattern"], is_required
        if declared["required"] is not None:
            required = bool(evaluator.evaluate_as(declared["required"], field, (bool, type(None)), primary))
        if not has_expression(pattern):
            stem = primary["basename"]
            for _ in range(len(pattern) - len(pattern.lstrip("^"))):
                stem = stem.rpartition(".")[0] if "." in stem else stem
            yield stem + pattern.lstrip("^"), required
            continue
        for item in to_list(evaluator.evaluate(pattern, field, primary)):
            if not (item is None or isinstance(item, str) or is_file_object(item)):
                raise evaluator.make_error(field, f"expected a name, a File or a Directory, got {item!r}")
            if item:
                yield item, required


def rename_secondary_file(name: str, old_primary: str, new_primary: str) -> str:
    """Return the name of a secondary file after its primary is renamed: `a.bai` follows `a.bam` to `b.bai`."""
    while not name.startswith(old_primary) or name.removeprefix(old_primary)[:1].isalnum():
        if not (old_primary := old_primary.rpartition(".")[0]):
            return name
        new_primary = new_primary.rpartition(".")[0] or new_primary
    return new_primary + name.removeprefix(old_primary)


def decode_contents(data: bytes, version: str) -> str:
    """Return `contents` from the first `MAX_CONTENTS_BYTES + 1` bytes of a file. Raise ValueError if it has none."""
    if len(data) <= MAX_CONTENTS_BYTES:
        return data.decode()
    if version < "v1.2":  # Those versions specify truncation.
        return data[:MAX_CONTENTS_BYTES].decode(errors="ignore")
    raise ValueError("it is larger than 64 KiB, the limit of loadContents")
