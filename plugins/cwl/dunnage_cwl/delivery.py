"""Move the outputs of a call to the runner's output directory, and describe them as a CWL output object."""

import hashlib
import itertools
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dunnage import Dir, File
from dunnage_cwl.description.model import Json
from dunnage_cwl.expressions import format_value
from dunnage_cwl.files import make_file_object


def deliver_outputs(outputs: dict[str, Any], output_directory: str) -> Json:
    """Return the output object. No existing file is replaced: a name that is taken goes in a numbered subdirectory."""
    groups = list(dict.fromkeys(_iterate_groups(outputs)))
    use_counts = Counter(path for group in groups for path in group)
    destinations: dict[tuple[Path, ...], Path] = {}
    # A file that is inside another output, or in several groups, is copied before that is moved.
    for group in sorted(groups, key=lambda group: -len(group[0].parts)):
        directories = (Path(output_directory, str(index) if index > 1 else "") for index in itertools.count(1))
        directory = destinations[group] = next(directory for directory in directories if _is_free(directory, group))
        directory.mkdir(exist_ok=True)
        for path in group:
            use_counts[path] -= 1
            if not use_counts[path] and not any(use_counts[parent] for parent in path.parents):
                path.move_into(directory)
            elif path.is_dir():
                shutil.copytree(path, directory / path.name)
            else:
                shutil.copy2(path, directory)
    return {name: _describe_value(value, destinations) for name, value in outputs.items()}


def _is_free(directory: Path, group: tuple[Path, ...]) -> bool:
    is_usable = directory.is_dir() or not os.path.lexists(directory)
    return is_usable and not any(os.path.lexists(directory / path.name) for path in group)


def _get_group(reference: File[Any] | Dir[Any]) -> tuple[Path, ...]:
    return tuple(Path(member.path) for member in (reference, *getattr(reference, "secondary_files", ())))


def _iterate_groups(value: Any) -> Iterator[tuple[Path, ...]]:
    if isinstance(value, File | Dir):
        yield _get_group(value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_groups(item)


def _describe_value(value: Any, destinations: dict[tuple[Path, ...], Path]) -> Any:
    if isinstance(value, File | Dir):
        group = _get_group(value)
        primary, *secondary_files = (_describe_path(destinations[group] / path.name) for path in group)
        fields = {"format": value.format, "secondaryFiles": secondary_files}
        return primary | {name: field for name, field in fields.items() if field}
    if isinstance(value, float) and value.is_integer() and "e" in repr(value):
        return int(format_value(value))  # CWL writes numbers with no exponent.
    if isinstance(value, dict):
        return {key: _describe_value(item, destinations) for key, item in value.items()}
    return [_describe_value(item, destinations) for item in value] if isinstance(value, list) else value


def _describe_path(path: Path) -> Json:
    file = make_file_object(str(path), is_dir=path.is_dir())
    if path.is_dir():
        return file | {"listing": [_describe_path(child) for child in sorted(path.iterdir())]}
    with path.open("rb") as stream:
        checksum = hashlib.file_digest(stream, lambda: hashlib.sha1(usedforsecurity=False)).hexdigest()
    del file["dirname"]
    return file | {"size": path.stat().st_size, "checksum": f"sha1${checksum}"}
