"""Convert the Python value of an input to CWL data. A str is a path only where the type has no string."""

import enum
import os
from collections.abc import Iterator, Mapping
from typing import Any

from dunnage import Dir, File
from dunnage.errors import InputError
from dunnage.storage import is_remote
from dunnage_cwl.description.model import to_list
from dunnage_cwl.references import Reference
from dunnage_cwl.schema import get_kind, select_type


class UnstagedFile(dict[str, Any]):
    """Matches the type File or Directory. It has the keys `class` and `reference`."""


def _iterate_candidates(value: Any, cwl_type: Any) -> Iterator[Any]:
    """Yield the CWL values that a Python value may stand for, starting with the one in which a str is no path."""
    members = to_list(cwl_type)
    if isinstance(value, File | Dir):
        yield UnstagedFile({"class": "Directory" if isinstance(value, Dir) else "File", "reference": value})
    elif isinstance(value, enum.Enum):
        yield from _iterate_candidates(value.value, cwl_type)
    elif isinstance(value, str | os.PathLike):
        if isinstance(value, str):
            yield str(value)
        path = os.fspath(value)
        classes: list[type[Reference]] = [cls for name, cls in (("File", File), ("Directory", Dir)) if name in members]
        if len(classes) != 1 and not is_remote(path):
            classes = [Dir if os.path.isdir(path) else File]
        for cls in classes:
            yield from _iterate_candidates(cls(path), cwl_type)
    elif isinstance(value, list | tuple):
        for item_type in [member["items"] for member in members if get_kind(member) == "array"] or ["Any"]:
            yield [to_cwl_value(item, item_type) for item in value]
    elif isinstance(value, Mapping):
        if value.get("class") in ("File", "Directory"):
            raise InputError(f"pass a dunnage.File or a dunnage.Dir, not a dict with the class {value['class']}")
        for fields in [member["fields"] for member in members if get_kind(member) == "record"] or [[]]:
            types = {field["name"]: field["type"] for field in fields}
            yield {key: to_cwl_value(item, types.get(key, "Any")) for key, item in value.items()}
    elif value is None or isinstance(value, bool):
        yield value
    elif isinstance(value, int | float):
        yield int(value) if isinstance(value, int) else float(value)


def to_cwl_value(value: Any, cwl_type: Any) -> Any:
    """Return the first candidate that matches `cwl_type`, or else the first candidate."""
    candidates = list(_iterate_candidates(value, cwl_type))
    if not candidates:
        raise InputError(f"a CWL tool takes only JSON data, files and directories, got {value!r:.200}")
    return next((candidate for candidate in candidates if select_type(cwl_type, candidate) is not None), candidates[0])
