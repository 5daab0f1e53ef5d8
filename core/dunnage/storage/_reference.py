"""The base classes of references to files, directories and tables."""

import copy
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from dunnage.storage._lazy import LazyContent
from dunnage.storage._locations import get_base_name, redact_credentials, to_local_path
from dunnage.storage._transfers import Storage

AnyPath = str | os.PathLike[str]


class Reference(ABC):
    """The base class of values that point to a file, a directory or a table. Creating one does no I/O."""

    @property
    @abstractmethod
    def location(self) -> str | None:
        """Its path or URI."""

    @abstractmethod
    def at(self, location: str) -> Self:
        """Return a copy that points to `location`."""

    @property
    def lazy_content(self) -> LazyContent | None:
        """Its content, if that is in the result cache and has no path yet."""
        return None

    @property
    def storage(self) -> Storage:
        """The `Storage` that reads and writes it: that of the `TypeEngine` that created it, or else the default."""
        bound_storage: Storage | None = _get_state(self).get("_storage")
        return bound_storage or Storage.default()

    def bind(self, storage: Storage) -> Self:
        """Make this reference use `storage` for I/O, and return it."""
        if storage is not self.storage:
            _get_state(self)["_storage"] = storage
        return self


_get_state, _set_state = vars(Reference)["__dict__"].__get__, vars(Reference)["__dict__"].__set__


def _resolve_state(reference: Reference) -> dict[str, Any]:
    """Return the instance dictionary of `reference`, after replacing a LazyContent by its path."""
    state: dict[str, Any] = _get_state(reference)
    if type(content := state.get("path", "")) is not str and isinstance(content, LazyContent):
        state["path"] = content.create_path()
    return state


class _PathField:
    def __get__(self, reference: Reference | None, owner: type) -> Any:
        if reference is None or "path" not in (state := _get_state(reference)):
            raise AttributeError("path")  # On the class, this tells `dataclass` that the field has no default.
        return path if type(path := state["path"]) is str else _resolve_state(reference)["path"]

    def __set__(self, reference: Reference, path: object) -> None:
        _get_state(reference)["path"] = path


@dataclass
class PathReference[Content = Any](Reference):
    """The fields that File and Dir share."""

    path: str
    name: str | None = None
    format: str = ""
    hash: str | None = None

    if TYPE_CHECKING:

        def __init__(self, path: AnyPath, name: str | None = None, format: str = "", hash: str | None = None): ...

    else:
        path = _PathField()
        __dict__ = property(_resolve_state, _set_state)  # Some serializers read the fields from it.

    def __class_getitem__(cls, content: object) -> type[Self]:
        """Return `cls`. The argument of `File[Literal["csv"]]` is for readers and type checkers, not serializers."""
        return cls

    def __post_init__(self) -> None:
        if type(path := self.path) is not str:
            path = self.path = path.path if isinstance(path, PathReference) else os.fsdecode(path)
        if self.name is None:
            self.name = get_base_name(path)

    @property
    def location(self) -> str:
        """Its path or URI."""
        return self.path

    @property
    def lazy_content(self) -> LazyContent | None:
        """Its content, if that is in the result cache and has no path yet."""
        content = _get_state(self)["path"]
        return content if type(content) is not str and isinstance(content, LazyContent) else None

    def at(self, location: str | LazyContent) -> Self:
        """Return a copy that points to `location`. A `name` that is the base name of `path` is updated to match."""
        relocated = copy.copy(self)
        _get_state(relocated)["path"] = location
        if self.name == get_base_name(peek_location(self)):
            relocated.name = get_base_name(location if isinstance(location, str) else location.location)
        return relocated

    def __repr__(self) -> str:
        path = "<lazy>" if self.lazy_content else repr(redact_credentials(self.path))
        return f"{type(self).__qualname__}(path={path}, name={self.name!r}, format={self.format!r}, hash={self.hash!r})"

    def __str__(self) -> str:
        _resolve_state(self)
        return repr(self)

    def __fspath__(self) -> str:
        return to_local_path(self.path)


def peek_location(reference: Reference) -> str:
    """Return the location that `reference` has, or would have if it is lazy. This creates no file."""
    return content.location if (content := reference.lazy_content) else reference.location or ""
