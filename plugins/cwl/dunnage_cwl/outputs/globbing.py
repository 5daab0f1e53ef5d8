"""Match a POSIX glob pattern in a container's output directory."""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from dunnage.errors import OutputError
from dunnage.hookspecs import ContainerFileSystem


def match_glob(file_system: ContainerFileSystem, output_directory: str, pattern: str) -> list[str]:
    """Return the sorted container paths that match `pattern`, which may be absolute."""
    path = posixpath.normpath(posixpath.join(output_directory, pattern))
    if not f"{path}/".startswith(f"{output_directory}/"):
        raise OutputError(f"the glob {pattern!r} is outside the output directory {output_directory}")
    components = path.removeprefix(output_directory).split("/")[1:]
    paths = sorted(_match_components(file_system, output_directory, components))
    return [path for path in paths if file_system.resolve(path).is_dir] if pattern.endswith("/") else paths


def _match_components(file_system: ContainerFileSystem, path: str, components: list[str]) -> Iterator[str]:
    if not components:
        yield path
        return
    try:
        directory = file_system.resolve(path)
    except OutputError:  # A symlink that dangles or escapes has no children.
        return
    # `fnmatch` has no backslash escapes, and negates a set only with `!`.
    pattern = re.sub(r"\\(.)|\[\^", _translate_token, components[0])
    if not re.search(r"[*?\[]", pattern):  # Listing the directory for each of many names would take quadratic time.
        if directory.is_dir and file_system.lexists(f"{path}/{pattern}"):
            yield from _match_components(file_system, f"{path}/{pattern}", components[1:])
        return
    for name in file_system.list_names(directory) if directory.is_dir else ():
        if fnmatchcase(name, pattern) and (pattern.startswith((".", "[.]")) or not name.startswith(".")):
            yield from _match_components(file_system, f"{path}/{name}", components[1:])


def _translate_token(match: re.Match[str]) -> str:
    return "[!" if match[1] is None else f"[{match[1]}]" if match[1] in "*?[." else match[1]
