"""The content of a File or a Dir that is in the result cache, and has no path of its own yet."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any, Self
lazy from concurrent.futures import Future


class LazyContent(ABC):
    """What a result cache returns in place of a path. Pickling it creates the path, and copying it does not.

    Attributes:
        location: The path that `create_path` is expected to return. It may not exist.
        digest: The digest of the file at that path, if it is known without creating the file.
    """

    location: str
    digest: str | None = None

    @property
    @abstractmethod
    def size(self) -> int:
        """The size of the file, or the total size of a directory's files, in bytes."""

    @abstractmethod
    def create_path(self) -> str:
        """Return the path of a copy that the caller owns, with its sidecars in the same directory."""

    @abstractmethod
    def find_sibling(self, name: str) -> LazyContent | None:
        """Return the file `name` that the same call returned in the same directory, if there is one."""

    @abstractmethod
    def start_restore(self) -> Future[Any] | None:
        """If the content was deleted, start to produce it again, and return a future of that."""

    @abstractmethod
    def open_source(self) -> AbstractContextManager[str]:
        """Enclose a call that has it as an input, and yield a path that must only be read."""

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (self.create_path(),)

    def __deepcopy__(self, memo: object) -> Self:
        return self
