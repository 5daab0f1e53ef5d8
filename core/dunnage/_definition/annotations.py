"""`Annotated` metadata that formats an input as a command-line flag, or locates an output."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_args

from dunnage._types.hints import is_union, unwrap
from dunnage.errors import DefinitionError

# A shell gives these a meaning that `fnmatch` does not, so they would silently select other files.
_UNSUPPORTED_GLOB_SYNTAX = re.compile(r"\*\*$|[{\\]|\[\^|\[[^]]*\[[:=.]")


@dataclass(frozen=True)
class Flag:
    """How `{{.flags.NAME}}` formats an input: `Annotated[int, Flag("-t")]`.

    Attributes:
        spelling: The flag. By default it is `--min-length` for `min_length`, and `-k` for `k`. One that ends in `=`
            is joined to its value.
        join: A separator. A list is then passed as one joined value, instead of one flag for each item.
        repeat: With False, a list follows one flag, as a word for each item. A tuple of fixed length always does.
        attached: Whether the value follows the flag with no space, as in `-Xmx2g`.
    """

    spelling: str | None = None
    join: str | None = None
    repeat: bool = True
    attached: bool = False

    def __post_init__(self) -> None:
        spelling = self.spelling
        if spelling is not None and (not isinstance(spelling, str) or [spelling] != spelling.split()):
            raise DefinitionError(f"a Flag's spelling must be one word, such as '-t' or '--threads=', not {spelling!r}")
        if not isinstance(self.join, str | None):
            raise DefinitionError(f"a Flag joins items with a str, such as ',', not {self.join!r}")
        if not self.repeat and self.join is None and self.is_attached:
            raise DefinitionError("a Flag that is attached to its value takes one word, so give it a join")

    @property
    def is_attached(self) -> bool:
        """Whether the flag and its value are one word."""
        return self.attached or (self.spelling or "").endswith("=")

    def format_flag(self, name: str) -> str:
        """Return the flag for the input `name`."""
        name = name.strip("_") or name  # a Python keyword such as `in` is declared as `in_`
        return self.spelling or (f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}")


@dataclass(frozen=True)
class Glob:
    """Finds an output by a pattern in the output directory: `Annotated[File, Glob("*.bam")]`.

    Attributes:
        pattern: As in a shell, with `*`, `?`, `[...]` and `[!...]`. `**/` matches any depth of directories.
    """

    pattern: str

    def __post_init__(self) -> None:
        pattern = self.pattern
        if not isinstance(pattern, str) or not {"", ".", ".."}.isdisjoint(pattern.split("/")) or "\0" in pattern:
            raise DefinitionError(f"a Glob is a pattern inside the output directory, such as '*.bam', not {pattern!r}")
        if _UNSUPPORTED_GLOB_SYNTAX.search(pattern):
            raise DefinitionError(
                f"Glob({pattern!r}): a pattern has only *, ?, [...], [!...] and **/, as in '**/*.bam'. It has no "
                "braces, backslashes, [^...] or classes such as [:digit:]. Write [!a] to exclude, and [*] for a star."
            )


def find_metadata[T](python_type: Any, cls: type[T]) -> T | None:
    """Return the `Annotated` metadata of class `cls` on a type, or on a member of its union."""
    metadata = list(_iterate_metadata(python_type))
    if any(item is cls for item in metadata):
        raise DefinitionError(f"{cls.__name__} must be instantiated: {cls.__name__}(...)")
    matches = list(dict.fromkeys(item for item in metadata if isinstance(item, cls)))
    if len(matches) > 1:
        raise DefinitionError(f"a type takes one {cls.__name__}, not {' and '.join(map(repr, matches))}")
    return matches[0] if matches else None


def _iterate_metadata(python_type: Any) -> Iterator[Any]:
    yield from getattr(python_type, "__metadata__", ())
    if (inner := unwrap(python_type)) is not python_type:
        yield from _iterate_metadata(inner)
    elif is_union(python_type):
        for member in get_args(python_type):
            yield from _iterate_metadata(member)
