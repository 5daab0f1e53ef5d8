"""Find the local files that a command runs, loads or names, and compute their digest for the cache key.

Every word counts, wherever it occurs, which covers `xargs sort` and `subprocess.run(["sort"])` with no parser. A word
that only happens to name a program can cause a needless cache miss, but never a wrong hit.
"""

import fnmatch
import hashlib
import json
import os
import re
import stat
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from string import Template

from dunnage.storage import get_fingerprint
from dunnage_host.files import ProgramFile, describe_status, read_program
from dunnage_host.interpreters import INTERPRETERS, Interpreter
from dunnage_state import get_seconds_until_stable

_WORD_PATTERNS = tuple(map(re.compile, (r"[\w./~@%+-]+", r'"([^"\n]*)"', r"'([^'\n]*)'")))
_MODULE_SUFFIXES = (".py", ".pm", ".js", ".mjs", ".rb")
_SCRIPT_SUFFIXES = (*_MODULE_SUFFIXES, ".awk", ".bash", ".jar", ".jl", ".pl", ".r", ".sed", ".sh", ".so")
_MAX_MEMOIZED_SCANS = 1024
_MAX_PROBED_NAMES = 200
# A file that the command writes is not one of its inputs.
_OUTPUT_REDIRECTION = re.compile(r'>+ *(?:[\w./~@%+$-]+|"[^"`(\n]*")')

type _CommandKey = tuple[tuple[str, ...], frozendict[str, str], str | None, str | None]
type _Observation = tuple[str, bool, object]  # a path, and the argument and result of `_get_state` for it


class ProgramIndex:
    """Memoizes each command's digest for as long as no path that its scan examined has changed."""

    def __init__(self) -> None:
        self._results: dict[_CommandKey, tuple[list[_Observation], str]] = {}
        self._programs: dict[tuple[str, str], tuple[str, ProgramFile]] = {}

    def compute_digest(
        self,
        tokens: tuple[str, ...],
        variables: frozendict[str, str],
        workdir: str | None,
        input_path: str | None = None,
    ) -> str:
        """Return a digest of `variables`, and of the versions of the files that `tokens` may run, load or name.

        With `input_path`, it covers instead the files that this path leads to, or that `tokens` name below it.
        """
        key = tokens, variables, workdir, input_path
        observations, digest = self._results.get(key, ([], ""))
        if digest and all(_get_state(_try_stat(path), is_read) == state for path, is_read, state in observations):
            return digest
        scan = _Scan(variables, workdir, self._read_program)
        scan.add_command(tokens, input_path)
        digest = hashlib.sha256(json.dumps([dict(variables), scan.versions], sort_keys=True).encode()).hexdigest()
        if len(self._results) >= _MAX_MEMOIZED_SCANS:
            self._results.clear()
        if scan.is_stable():
            self._results[key] = scan.list_observations(), digest
        return digest

    def _read_program(self, path: str, status: os.stat_result, library_path: str) -> ProgramFile:
        key = os.path.realpath(path), library_path
        fingerprint, program = self._programs.get(key, ("", None))
        if program is None or fingerprint != get_fingerprint(status):
            is_stable = not get_seconds_until_stable(status)
            program = read_program(key[0], status, library_path)
            if is_stable:
                self._programs[key] = get_fingerprint(status), program
        return program


class _Scan:
    """A transitive search from the words of a command to programs, scripts, modules, libraries and packages.

    Attributes:
        versions: The version of each file that was found, by path.
    """

    def __init__(
        self,
        variables: frozendict[str, str],
        workdir: str | None,
        read_program: Callable[[str, os.stat_result, str], ProgramFile],
    ) -> None:
        self.versions: dict[str, str] = {}
        self._statuses: dict[str, os.stat_result | None] = {}
        self._unstable_paths: set[str] = set()
        self._variables, self._workdir, self._read_program = variables, workdir, read_program
        self._listings: dict[str, frozenset[str]] = {}
        self._pending_paths: list[str] = []
        self._names: set[str] = set()
        self._module_directories = {workdir} if workdir else set()

    def add_command(self, tokens: tuple[str, ...], input_path: str | None) -> None:
        names, paths = _split_words(tokens, self._variables, self._workdir)
        if input_path:
            paths = frozenset([input_path])
        else:
            self._names |= names
        self._pending_paths += paths
        # The command may add a directory that it names to PATH, or change to it. That may be too large to list.
        self._pending_paths += [f"{path}/{name}" for path in paths if self._is_dir(path) for name in names]
        search_path = self._resolve_directories(os.get_exec_path(self._variables))
        visited_paths: set[str] = set()
        while True:
            # Every match counts, and not only the first, since the command may reorder PATH.
            for directory in search_path if self._names else ():
                self._pending_paths += self._find_entries(directory, self._names)
            for directory in self._module_directories:
                self._add_modules(directory, self._names)
            if not (new_paths := set(self._pending_paths) - visited_paths):
                return
            visited_paths |= new_paths
            self._pending_paths.clear()
            for path in new_paths:
                self._add_program(path)

    def list_observations(self) -> list[_Observation]:
        """Return the state of each path that the scan examined."""
        return [
            (path, self._is_read(path), _get_state(status, self._is_read(path)))
            for path, status in self._statuses.items()
        ]

    def is_stable(self) -> bool:
        """Return whether any later change to the paths that were read changes their fingerprints."""
        return not any(map(self._is_read, self._unstable_paths))

    def _is_read(self, path: str) -> bool:
        return path in self.versions or path in self._listings

    def _add_program(self, path: str) -> None:
        status = self._stat(path)
        if not status or not stat.S_ISREG(status.st_mode):
            return
        if not (status.st_mode & 0o111 or path.lower().endswith(_SCRIPT_SUFFIXES)):
            if status.st_size:  # The files in /proc are empty, and their times are arbitrary.
                self._add_status(path)
            return
        program = self._read_program(path, status, self._variables.get("LD_LIBRARY_PATH", ""))
        self.versions[path] = program.version
        for library in program.libraries:
            self._add_status(library)
        if program.references:
            directory = os.path.dirname(os.path.realpath(path))
            names, paths = _split_words((program.references,), self._variables, None)
            self._names |= names
            self._pending_paths += [*paths, *self._find_entries(directory, names)]
            self._add_modules(directory, names)
        for interpreter in INTERPRETERS:
            if interpreter.program_pattern.fullmatch(os.path.basename(path)):
                self._add_packages(interpreter, path)

    def _add_packages(self, interpreter: Interpreter, program_path: str) -> None:
        """Add every installed package, since one may load any other. Source directories are searched by name."""
        prefixes = {os.path.dirname(os.path.dirname(path)) for path in (program_path, os.path.realpath(program_path))}
        entries = [entry for name in interpreter.variables for entry in self._variables.get(name, "").split(":")]
        directories = self._resolve_directories(entry.removesuffix("/*") for entry in entries if entry)
        self._pending_paths += directories  # An entry may be a jar.
        self._module_directories.update(directories)
        for pattern in interpreter.directory_globs:
            for root in [self._variables.get("HOME", "/")] if pattern.startswith("~/") else prefixes:
                directories += self._expand_glob(root, pattern.removeprefix("~/"))
        for directory in directories:
            for path in self._expand_glob(directory, interpreter.package_glob):
                self._add_status(path)
            # These files list the source directories of Python's editable installs.
            for path in self._expand_glob(directory, "*.pth") + self._expand_glob(directory, "__editable__*.py"):
                self._add_status(path)
                with suppress(OSError):
                    text = Path(path).read_text(errors="replace")
                    self._module_directories.update(re.findall(r"(?m)^/.+|(?<=': ')/[^']+(?=/)", text))

    def _add_modules(self, directory: str, names: Iterable[str]) -> None:
        """Add the source files of each module or package in `directory` that one of `names` may import."""
        stems = {name.partition(".")[0] for name in names}
        for entry in self._list_directory(directory):
            stem, _, extension = entry.partition(".")
            if stem in stems and entry.endswith((*_MODULE_SUFFIXES, ".so")):
                self._pending_paths.append(f"{directory}/{entry}")
            elif stem in stems and not extension:
                self._add_source_tree(f"{directory}/{entry}")

    def _add_source_tree(self, directory: str) -> None:
        """Add the modules in and below `directory`, unless it has none, as a directory of data does."""
        entries = self._list_directory(directory)
        if module_names := [entry for entry in entries if entry.endswith((*_MODULE_SUFFIXES, ".so"))]:
            self._pending_paths += [f"{directory}/{name}" for name in module_names]
            for path in [f"{directory}/{entry}" for entry in entries if entry.isidentifier()]:
                if not path.endswith("/__pycache__") and not os.path.islink(path):
                    self._add_source_tree(path)

    def _add_status(self, path: str) -> None:
        if path not in self.versions and (status := self._stat(path)):
            self.versions[path] = describe_status(os.path.realpath(path), status)

    def _resolve_directories(self, entries: Iterable[str]) -> list[str]:
        return list(filter(os.path.isabs, (os.path.join(self._workdir or "", entry) for entry in entries)))

    def _expand_glob(self, root: str, pattern: str) -> list[str]:
        paths = [root]
        for part in pattern.split("/"):
            paths = [
                os.path.join(path, name) for path in paths for name in fnmatch.filter(self._list_directory(path), part)
            ]
        return paths

    def _find_entries(self, directory: str, names: set[str] | frozenset[str]) -> Sequence[str]:
        is_listable = os.access(directory, os.R_OK) or not self._is_dir(directory)  # It may only be searchable.
        return [f"{directory}/{name}" for name in (names & self._list_directory(directory) if is_listable else names)]

    def _list_directory(self, path: str) -> frozenset[str]:
        if path not in self._listings:
            self._listings[path] = frozenset()
            if self._is_dir(path):
                with suppress(OSError):
                    self._listings[path] = frozenset(os.listdir(path))
        return self._listings[path]

    def _is_dir(self, path: str) -> bool:
        status = self._stat(path)
        return status is not None and stat.S_ISDIR(status.st_mode)

    def _stat(self, path: str) -> os.stat_result | None:
        if path not in self._statuses:
            status = self._statuses[path] = _try_stat(path)
            if status and get_seconds_until_stable(status):
                self._unstable_paths.add(path)
        return self._statuses[path]


def find_named_paths(texts: Iterable[str], variables: frozendict[str, str], workdir: str | None) -> frozenset[str]:
    """Return the existing paths that the words of `texts` name, directly or as programs on the PATH."""
    words = {word for text in texts for word in (text, *_WORD_PATTERNS[0].findall(text))}
    candidates = {os.path.join(workdir or "", word) for word in words if word.strip("/.")}
    names = [word for word in words if word.strip(".") and "/" not in word]
    for directory in os.get_exec_path(variables) if names else ():
        with suppress(OSError):  # Listing it costs as much as a few hundred `stat` calls.
            entries = names if len(names) < _MAX_PROBED_NAMES else words.intersection(os.listdir(directory))
            candidates.update(f"{directory}/{name}" for name in entries)
    return frozenset(path for path in candidates if path.startswith("/") and os.path.exists(path))


def _try_stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError, ValueError:
        return None


def _get_state(status: os.stat_result | None, is_read: bool) -> object:
    """Of a path that is not read, such as /tmp, only the type and the permissions matter."""
    return status and (get_fingerprint(status) if is_read else status.st_mode)


@lru_cache(maxsize=256)
def _split_words(
    tokens: tuple[str, ...], variables: frozendict[str, str], workdir: str | None
) -> tuple[frozenset[str], frozenset[str]]:
    """Return the file names and the absolute paths that occur in `tokens`, before or after `variables` are expanded."""
    tokens = tuple(_OUTPUT_REDIRECTION.sub("", token) for token in tokens)
    expanded_tokens = [Template(token).safe_substitute(variables) for token in tokens]
    texts = {*tokens, *expanded_tokens, *(token.replace('"', "") for token in expanded_tokens)}
    words = texts.union(*(pattern.findall(text) for pattern in _WORD_PATTERNS for text in texts))
    home = variables.get("HOME", "")
    paths = {os.path.join(workdir or "", home + word[1:] if word.startswith("~/") else word) for word in words}
    # A shell's `${name:-default}` leaves a hyphen before the word.
    paths |= {word[1:] for word in words if word.startswith("-/")}
    names = {os.path.basename(word).removeprefix("-") for word in words}
    return frozenset(names), frozenset(path for path in paths if path.startswith("/") and path.strip("/."))
