"""Find the data files that a command may read through a directory, a glob or the prefix of an index."""

import logging
import os
import re
import stat
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from string import Template

from dunnage.storage import get_home

MAX_ENTRY_COUNT = 100_000

# An absolute path at the start of a word, up to any wildcard, variable or placeholder.
_PATH_PREFIX = re.compile(r"""(?<![^\s=:,<(\['])~?/[\w.@%+-][\w./@%+-]*""")
_REDIRECTION = re.compile(r">+ *([\w./@%+-]+)")
_VIRTUAL_DIRECTORIES = ("/dev/", "/proc/", "/sys/")


@lru_cache(maxsize=256)
def find_command_paths(
    tokens: tuple[str, ...], variables: frozendict[str, str], workdir: str | None
) -> tuple[frozenset[str], frozenset[str]]:
    """Return the prefixes that a command may read, and the paths that it names only as targets of redirections."""
    text = "\n".join(Template(token).safe_substitute(variables).replace('"', "") for token in tokens)
    other_text = _REDIRECTION.sub("", text)
    directory = os.path.join(os.path.abspath(workdir), "") if workdir else ""
    targets = {os.path.join(directory, path) for path in _REDIRECTION.findall(text) if path not in other_text}
    return find_prefixes([other_text], variables).union(filter(None, [directory])), frozenset(targets)


def find_prefixes(texts: Iterable[str], variables: frozendict[str, str]) -> frozenset[str]:
    """Return the literal start of each absolute path in `texts`."""
    words = {word for text in texts if "/" in text for word in _PATH_PREFIX.findall(text)}
    prefixes = {variables.get("HOME", "") + word[1:] if word.startswith("~") else word for word in words}
    return frozenset(prefix for prefix in prefixes if not f"{prefix}/".startswith(_VIRTUAL_DIRECTORIES))


def list_data_versions(prefixes: Iterable[str], excluded_paths: Container[str] = ()) -> list[str]:
    """Return the version of each file whose path starts with one of `prefixes`.

    An empty file is omitted, since commands create those as locks and markers. If there are too many entries, the
    result is random, so that no call is a hit.
    """
    versions = []
    for prefix in sorted(prefixes):
        entries = list(islice(_walk_prefix(prefix), MAX_ENTRY_COUNT + 1))
        if len(entries) > MAX_ENTRY_COUNT:
            _warn_about_size(prefix)
            return [os.urandom(16).hex()]
        versions += [
            f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            for path, status in entries
            if stat.S_ISREG(status.st_mode) and status.st_size and path not in excluded_paths
        ]
    return sorted(versions)


def _walk_prefix(prefix: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the entries whose paths start with `prefix`, and follow symlinks. A program is not a prefix."""
    parent, name = os.path.split(prefix)
    if parent.endswith("bin") and os.path.isfile(prefix):
        return
    if not name and os.path.isdir(parent) and not _is_data_directory(parent, os.stat(parent)):
        return
    pending, visited_ids = [(parent, name)], set()
    for directory, name_prefix in pending:
        for path, status in _scan_directory(directory, name_prefix):
            yield path, status
            if _is_data_directory(path, status) and (status.st_dev, status.st_ino) not in visited_ids:
                visited_ids.add((status.st_dev, status.st_ino))
                pending.append((path, ""))


def _scan_directory(directory: str, name_prefix: str) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(OSError):
        names = sorted(name for name in os.listdir(directory) if name.startswith(name_prefix))
        # A word such as awk's `/u` is far more likely than a prefix of `/usr`.
        for name in {name_prefix}.intersection(names) if directory == "/" else names:
            with suppress(OSError):
                status = os.stat(path := os.path.join(directory, name))
                is_hidden = not name_prefix and (name.startswith(".") or name == "__pycache__")
                if not (is_hidden and stat.S_ISDIR(status.st_mode)):
                    yield path, status


def _is_data_directory(path: str, status: os.stat_result) -> bool:
    """Return whether `path` is a directory, other than a temporary one such as /tmp, or Dunnage's home."""
    return stat.S_ISDIR(status.st_mode) and not status.st_mode & stat.S_ISVTX and path != os.fspath(get_home())


@cache
def _warn_about_size(prefix: str) -> None:
    logging.getLogger("dunnage").warning(
        "A host call that names %s is never a cache hit, because that has more than %d entries. "
        "Name a smaller directory, or pass it in an input that Cache(ignored_inputs=...) lists.",
        prefix,
        MAX_ENTRY_COUNT,
    )
