"""Locate one declared output among a container's files, and convert it."""

import posixpath
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from dunnage._definition.annotations import Flag, Glob, find_metadata
from dunnage._definition.redactor import Redactor
from dunnage._staging.outputs.file_system import ContainerFileSystem
from dunnage._staging.outputs.output import DeclaredOutput, OutputType
from dunnage._staging.outputs.reader import read_head
from dunnage._staging.outputs.writer import OutputWriter
from dunnage._system.scratch import Scratch
from dunnage._types.engine import TypeEngine
from dunnage._types.sidecars import Sidecars, find_sidecars
from dunnage.errors import DefinitionError, DunnageError, InputError, NoTransformerError, OutputError, StorageError
from dunnage.types._output import Output, get_natural_sort_key
from dunnage.types._output_files import OutputFiles

_MAX_DISPLAYED_NAMES = 10
_MAX_EXCERPT_BYTES = 80
_MAX_SCANNED_BYTES = 1024 * 1024


class StandardOutput(DeclaredOutput):
    """An output that is read from the output directory. `output_names` are the names of all the task's outputs."""

    def __init__(
        self, name: str, python_type: Any, output_type: OutputType, engine: TypeEngine, output_names: Collection[str]
    ) -> None:
        if find_metadata(python_type, Flag):
            raise DefinitionError("a Flag formats an input, and means nothing on an output")
        self.name = name
        self.type = output_type
        self.glob = find_metadata(python_type, Glob)
        self.sidecars: list[Sidecars] = []
        with suppress(NoTransformerError):  # The type may have only a converter.
            self.sidecars = find_sidecars(engine.transformer(python_type))
        self._output_names = output_names

    def read(self, files: OutputFiles, present_names: Sequence[str], redactor: Redactor) -> Any:
        paths = self._find_paths(files, present_names)
        files.writer.set_alias(str(paths), self.name, files.writer.file_names.get(self.name))
        return None if paths is None else _convert_output(self, paths, files, redactor)

    def _find_paths(self, files: OutputFiles, present_names: Sequence[str]) -> str | dict[str, str] | None:
        """Return its container path, the paths that its Glob collects by name, or None if it is absent."""
        directory = files.file_system.output_directory
        if self.glob:
            matches = self._match_glob(files.file_system, self.glob.pattern, present_names)
        elif self.name in present_names:
            matches = {self.name: f"{directory}/{self.name}"}
        else:
            names = [name for name in present_names if name.startswith(f"{self.name}.")]
            matches = {name: f"{directory}/{name}" for name in names if name not in self._output_names}
        if self.sidecars:
            matches = self._exclude_sidecars(matches)

        if not matches and self.type.is_optional:
            return None
        if self.glob and self.type.is_collection:
            return matches
        subject = f"output {self.name}: {directory}/{self.glob.pattern if self.glob else self.name}"
        if not matches:
            problem = "matches nothing" if self.glob else "was not written"
            raise OutputError(f"{subject} {problem}. The directory contains {_format_names(present_names)}.")
        main_path, *other_paths = sorted(matches.values(), key=len)
        if other_paths and (self.glob or not all(path.startswith(f"{main_path}.") for path in other_paths)):
            problem = "is for one file, and" if self.glob else "is missing, and"
            raise OutputError(f"{subject} {problem} several match: {_format_names(list(matches))}.")
        files.extensions[main_path] = [path.removeprefix(main_path) for path in other_paths]
        return main_path

    def _match_glob(
        self, file_system: ContainerFileSystem, pattern: str, present_names: Sequence[str]
    ) -> dict[str, str]:
        """Search the output directory, and also `{{.outputs.NAME}}`, which the command may have written into."""
        directory = file_system.output_directory
        subdirectory = f"{directory}/{self.name}"
        has_subdirectory = self.name in present_names and file_system.resolve(subdirectory).is_dir
        names_by_path: dict[str, str] = {}
        for root in [subdirectory, directory] if has_subdirectory else [directory]:
            for path in file_system.glob(root, pattern.split("/")):
                names_by_path.setdefault(path, path.removeprefix(f"{root}/"))
        if has_subdirectory and self.type.is_collection:
            names_by_path.pop(subdirectory, None)
        matches = sorted(names_by_path.items(), key=lambda match: get_natural_sort_key(match[1]))
        paths_by_name = {name: path for path, name in matches}
        if len(paths_by_name) < len(matches):
            raise OutputError(
                f"output {self.name}: {pattern} matches files of one name in {directory} and in {subdirectory}"
            )
        return paths_by_name

    def _exclude_sidecars(self, matches: dict[str, str]) -> dict[str, str]:
        sidecar_paths = {
            posixpath.join(posixpath.dirname(path), name)
            for sidecars in self.sidecars
            for path in matches.values()
            for name, _ in sidecars.list_names(posixpath.basename(path))
        }
        return {name: path for name, path in matches.items() if path not in sidecar_paths}


class GlobMatches(Output):
    """The files that a Glob collects, which a converter reads as one directory."""

    def __init__(self, paths: dict[str, str], files: OutputFiles) -> None:
        self.path = files.file_system.output_directory
        self._files = files
        self._entry = files.file_system.resolve(self.path)
        self._paths = paths

    def children(self) -> dict[str, str]:
        return self._paths


def read_outputs(
    outputs: Mapping[str, StandardOutput], directories: Collection[str], writer: OutputWriter, redactor: Redactor
) -> dict[str, Any]:
    file_system = writer.materializer.file_system

    def is_unused(name: str) -> bool:
        """An empty directory that was created for an optional output counts as absent."""
        if name not in directories or not outputs[name].type.is_optional:
            return False
        entry = file_system.resolve(f"{file_system.output_directory}/{name}")
        return entry.is_dir and not file_system.list_names(entry)

    present_names = [name for name in file_system.list_names() if not is_unused(name)]
    with Scratch() as scratch, OutputFiles(writer, scratch) as files:
        return {name: output.read(files, present_names, redactor) for name, output in outputs.items()}


def _convert_output(output: StandardOutput, paths: str | dict[str, str], files: OutputFiles, redactor: Redactor) -> Any:
    files.locations = files.writer.locations[output.name] = []
    try:
        with ExitStack() as stack:
            for transaction in files.writer.transactions:
                stack.enter_context(transaction.stage_output(output.name, paths, files.writer.materializer))
            return output.type.convert(Output(paths, files) if isinstance(paths, str) else GlobMatches(paths, files))
    except StorageError, InputError:  # The destination is at fault, not the output.
        raise
    except Exception as error:  # A converter, a validator or a user's class may raise anything.
        subject = f"output {output.name} ({paths if isinstance(paths, str) else output.glob})"
        reason = str(error) if isinstance(error, DunnageError) else f"{type(error).__name__}: {error}"
        all_paths = [paths] if isinstance(paths, str) else paths.values()
        if redactor.max_match_length and any(_contains_secret(files.file_system, path, redactor) for path in all_paths):
            # `reason` may quote a truncated secret, which the redactor would not match.
            raise OutputError(f"{subject} is not of its type, and contains a secret") from None
        excerpt = _format_excerpt(files.file_system, paths, reason) if isinstance(paths, str) else ""
        raise OutputError(f"{subject}: {reason}{excerpt}") from error


def _contains_secret(file_system: ContainerFileSystem, path: str, redactor: Redactor) -> bool:
    content = read_head(file_system, path, _MAX_SCANNED_BYTES)
    return redactor.redact(content) != content


def _format_excerpt(file_system: ContainerFileSystem, path: str, reason: str) -> str:
    text = read_head(file_system, path, _MAX_EXCERPT_BYTES).decode(errors="replace")
    return "" if text.strip() in reason else f". It begins {text!r}"


def _format_names(names: Sequence[str]) -> str:
    suffix = f" and {len(names) - _MAX_DISPLAYED_NAMES} more" if len(names) > _MAX_DISPLAYED_NAMES else ""
    return ", ".join(map(repr, names[:_MAX_DISPLAYED_NAMES])) + suffix if names else "nothing"
