"""Read the configuration file, and validate all of it."""

import os
import stat
import tomllib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from dunnage import Plugins
from dunnage.errors import DefinitionError
from dunnage_config.conversion import InvalidKeyError, check_keys, convert_value, join_key, suggest_valid_name
from dunnage_config.options import TableParser


class Table(NamedTuple):
    """The options of one table of the file.

    Attributes:
        origin: The file's path and the table's key, for messages.
        values: The parsed options by name. None unsets an option.
        pattern: The pattern of the task names that it applies to, or None if it holds defaults.
    """

    origin: str
    values: Mapping[str, Any]
    pattern: str | None = None


class Document(NamedTuple):
    """A validated file. Each list of tables is in file order."""

    path: str
    tables: list[Table]
    profiles: Mapping[str, list[Table]]

    def select_tables(self, profile: str | None) -> tuple[Table, ...]:
        """Return the top-level tables, followed by those of `profile`."""
        if profile is not None and profile not in self.profiles:
            hint = suggest_valid_name(profile, self.profiles)
            raise DefinitionError(f"{self.path}: there is no profile {profile!r}. {hint}")
        return (*self.tables, *(self.profiles[profile] if profile else ()))


def read_document(path: str, plugins: Plugins, *, is_explicit: bool) -> Document:
    """Read the file at `path`. `is_explicit` is whether DUNNAGE_CONFIG names it."""
    path = os.path.abspath(path)
    try:
        if not is_explicit:
            _check_owner(path)
        with open(path, "rb") as file:
            content = file.read()
    except OSError as error:
        subject = f"{path}, which DUNNAGE_CONFIG names" if is_explicit else path
        raise DefinitionError(f"cannot read {subject}: {error.strerror}") from None
    return _parse_document(path, content, plugins, len(plugins.loaded))


def _check_owner(path: str) -> None:
    """The file chooses images and mounts, so reject one that any user could have created, as in /tmp."""
    if os.lstat(path).st_uid not in (0, os.geteuid()) and os.stat(os.path.dirname(path)).st_mode & stat.S_IWOTH:
        raise DefinitionError(
            f"{path} belongs to another user, and its directory is world-writable. "
            f"Set DUNNAGE_CONFIG to its path to use it, or to {os.devnull} to ignore it."
        )


@lru_cache(4)
def _parse_document(path: str, content: bytes, plugins: Plugins, plugin_count: int) -> Document:
    """`plugin_count` is only part of the cache key, since a plugin that is registered later may add options."""
    parser = TableParser(os.path.dirname(path), plugins)
    try:
        data = tomllib.loads(content.decode("utf-8-sig"))
        check_keys("", data, ["defaults", "tasks", "profiles"])
        profiles = {}
        for name, profile in convert_value("profiles", data.get("profiles", {}), dict[str, dict[str, Any]]).items():
            check_keys(key := join_key("profiles", name), profile, ["defaults", "tasks"])
            profiles[name] = _parse_tables(path, key, profile, parser)
        return Document(path, _parse_tables(path, "", data, parser), profiles)
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise DefinitionError(f"{path}, line {line_number}: invalid UTF-8. Save the file as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise DefinitionError(f"{path}: invalid TOML: {error}{_describe_character(error)}") from None
    except InvalidKeyError as error:
        raise DefinitionError(f"{path}: {error}") from None


def _describe_character(error: tomllib.TOMLDecodeError) -> str:
    """Name the offending character if it is invisible, or resembles an ASCII character."""
    character = error.doc[error.pos : error.pos + 1]
    if character in ("", "\n") or (character.isascii() and character.isprintable()):
        return ""
    return f". The character there is {character!r} (U+{ord(character):04X})."


def _parse_tables(path: str, key: str, data: Mapping[str, Any], parser: TableParser) -> list[Table]:
    defaults_key, tasks_key = join_key(key, "defaults"), join_key(key, "tasks")
    defaults = convert_value(defaults_key, data.get("defaults", {}), dict)
    if isinstance(defaults.get("image"), str):
        raise InvalidKeyError(
            f"{defaults_key}.image",
            f'every task declares an image, so a default never applies. Set it in [{tasks_key}."*"].',
        )
    tables = [Table(f"{path} [{defaults_key}]", parser.parse_table(defaults_key, defaults))]
    for pattern, table in convert_value(tasks_key, data.get("tasks", {}), dict[str, dict[str, Any]]).items():
        table_key = join_key(tasks_key, pattern)
        tables.append(Table(f"{path} [{table_key}]", parser.parse_table(table_key, table), pattern))
    return tables
