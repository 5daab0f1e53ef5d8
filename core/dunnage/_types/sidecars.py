"""Sidecars: files that accompany a File in the same directory, such as its index."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from dunnage.errors import DefinitionError, TypeTransformerFailedError

_PATTERN = re.compile(r"\^*[._-][^/\0^?*]+\??")


@dataclass(frozen=True, init=False, repr=False)
class Sidecars:
    """Declares the files that accompany a File: `Annotated[File, Sidecars(".bai", "^.dict", ".crai?")]`.

    Attributes:
        patterns: Each is a suffix to append to the file's name. A leading `^` first removes the last extension, and
            may be repeated. A trailing `?` marks an optional sidecar.
    """

    patterns: tuple[str, ...]

    def __init__(self, *patterns: str) -> None:
        if not patterns:
            raise DefinitionError('Sidecars needs at least one suffix, as in Sidecars(".bai")')
        for pattern in patterns:
            if not isinstance(pattern, str) or not _PATTERN.fullmatch(pattern):
                raise DefinitionError(
                    f"invalid sidecar pattern {pattern!r}. A pattern is a suffix that starts with '.', '_' or '-', "
                    'and has no slash or wildcard: ".bai" is appended to the name, "^.dict" replaces its last '
                    'extension, and ".crai?" is optional.'
                )
        if len({pattern.removesuffix("?") for pattern in patterns}) < len(patterns):
            raise DefinitionError(f"Sidecars{patterns!r} has a duplicate pattern")
        object.__setattr__(self, "patterns", patterns)

    def __repr__(self) -> str:
        return f"Sidecars({', '.join(map(repr, self.patterns))})"

    def __or__(self, other: Sidecars) -> Sidecars:
        """Return the union of the patterns. A sidecar is required if either operand requires it."""
        merged = dict.fromkeys(self.patterns + other.patterns)
        return Sidecars(*(pattern for pattern in merged if not (pattern.endswith("?") and pattern[:-1] in merged)))

    def list_names(self, name: str) -> list[tuple[str, bool]]:
        """Return `(sidecar_name, is_required)` for each distinct sidecar of a file called `name`."""
        is_required: dict[str, bool] = {}
        for pattern in self.patterns:
            stem = name
            for _ in range(pattern.count("^")):
                stem = stem.rpartition(".")[0] or stem
            sidecar_name = stem + pattern.strip("^?")
            is_required[sidecar_name] = is_required.get(sidecar_name, False) or not pattern.endswith("?")
        is_required.pop(name, None)
        return list(is_required.items())

    def find_paths(self, path: str) -> list[str]:
        """Return the paths of the existing sidecars of the local file `path`. Raise if a required one is missing."""
        directory, name = os.path.split(path)
        sidecar_paths = []
        for sidecar_name, is_required in self.list_names(name):
            if os.path.isfile(sidecar_path := os.path.join(directory, sidecar_name)):
                sidecar_paths.append(sidecar_path)
            elif is_required:
                raise TypeTransformerFailedError(f"{path} has no sidecar {sidecar_name}, which {self!r} requires")
        return sidecar_paths


def list_renamed_sidecars(sidecars: Sidecars | None, old: str, new: str) -> list[tuple[str, str, bool]]:
    """Return `(old_name, new_name, is_required)` for each sidecar of a file that is renamed from `old` to `new`."""
    return [
        (old_name, new_name, is_required)
        for single in map(Sidecars, sidecars.patterns if sidecars else ())
        for (old_name, is_required), (new_name, _) in zip(single.list_names(old), single.list_names(new), strict=False)
    ]


class _Transformer(Protocol):
    @property
    def reachable(self) -> Iterable[object]: ...


def find_sidecars(transformer: _Transformer) -> list[Sidecars]:
    """Return the Sidecars that the type of `transformer` declares, at any depth."""
    return [sidecars for part in transformer.reachable if (sidecars := getattr(part, "sidecars", None))]
