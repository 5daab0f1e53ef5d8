"""The `Annotated` metadata classes that select an output's format."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from dunnage.errors import DefinitionError
from dunnage.types.hints import unwrap


@dataclass(frozen=True, repr=False)
class Format:
    """The base class of the format annotations."""

    def __repr__(self) -> str:
        """Omit default values. Cache keys contain this repr, so a new option must not change it."""
        changed_options = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in changed_options)})"

    @classmethod
    def split_hint(cls, hint: Any) -> tuple[Any, Self]:
        """Return the unwrapped type of `hint` and its format. Raise if `hint` has more than one format."""
        metadata = [
            item() if isinstance(item, type) and issubclass(item, Format) else item for item in hint.__metadata__
        ]
        formats = [item for item in metadata if isinstance(item, Format)]
        if len(formats) > 1:
            raise DefinitionError(f"an output must have one format, got {' and '.join(map(repr, formats))}")
        while (unwrapped := unwrap(hint)) is not hint:
            hint = unwrapped
        assert isinstance(formats[0], cls)
        return hint, formats[0]


@dataclass(frozen=True, repr=False, kw_only=True)
class Table(Format):
    """The options that `Csv` and `Tsv` share.

    Attributes:
        delimiter: The character between cells.
        header: True if the file has a header line. False if it has none, and its columns are the fields in order. For
            a file with no header and additional columns, the names of all its columns.
        missing: The cell values that denote None. The default is a common set, including an empty cell and `NA`.
        comment: The prefix of a comment line, or "" if the file has no comments. The default is `#`, for a line that
            cannot be a row.
        quoted: Whether a cell may be in double quotes. By default a `Tsv` is quoted if its header is.
        encoding: The encoding of the file.
    """

    delimiter: str = ","
    header: bool | Sequence[str] = True
    missing: Sequence[str] | None = None
    comment: str | None = None
    quoted: bool | None = None
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        if not isinstance(self.delimiter, str) or len(self.delimiter) != 1 or self.delimiter in '"\r\n':
            raise DefinitionError(
                f"delimiter must be one character other than a quote or a newline, got {self.delimiter!r}"
            )
        if not isinstance(self.comment, str | None) or not isinstance(self.quoted, bool | None):
            raise DefinitionError(
                f"comment must be a str and quoted must be a bool, got {self.comment!r} and {self.quoted!r}"
            )
        if not isinstance(self.header, bool):
            object.__setattr__(self, "header", _validate_strings("header", self.header))
        if self.missing is not None:
            object.__setattr__(self, "missing", _validate_strings("missing", self.missing))
        try:
            codecs.lookup(self.encoding)
        except LookupError, TypeError:
            raise DefinitionError(f"unknown encoding {self.encoding!r}") from None


@dataclass(frozen=True, repr=False, kw_only=True)
class Csv(Table):
    """Reads an output from comma-separated values: `Annotated[list[Row], Csv()]`. It takes the options of `Table`."""

    quoted: bool | None = True


@dataclass(frozen=True, repr=False, kw_only=True)
class Tsv(Table):
    """Reads an output from tab-separated values: `Annotated[list[Row], Tsv()]`. It takes the options of `Table`."""

    delimiter: str = "\t"


@dataclass(frozen=True, repr=False)
class JsonLines(Format):
    """Reads a list from a file with one JSON value on each line: `Annotated[list[Row], JsonLines()]`."""


@dataclass(frozen=True, repr=False)
class Yaml(Format):
    """Reads an output from YAML by its declared types, without implicit typing: `Annotated[Report, Yaml()]`."""


@dataclass(frozen=True, repr=False)
class Toml(Format):
    """Reads an output from TOML: `Annotated[Report, Toml()]`."""


def _validate_strings(option_name: str, strings: Any) -> tuple[str, ...]:
    if not isinstance(strings, list | tuple) or not all(isinstance(item, str) for item in strings):
        raise DefinitionError(f"{option_name} must be a list of str, got {strings!r}")
    return tuple(strings)
