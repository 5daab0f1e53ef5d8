"""Choose the locations of the files inside a value, while a transformer converts that value.

A transformer passes each file reference to `get_relocation()`. So staging, output collection and uploads find files
at any depth without a traversal of their own, and a type that contains no files has no overhead.
"""

import os
from contextvars import ContextVar, Token
from typing import Self
lazy import shutil

from dunnage._types.sidecars import Sidecars
from dunnage.errors import TypeTransformerFailedError
from dunnage.storage._dir import Dir
from dunnage.storage._file import File
from dunnage.storage._locations import (
    EMPTY_DIR,
    get_configured_store,
    is_remote,
    join_location,
    make_local_path,
    make_location,
    to_local_path,
)
from dunnage.storage._reference import Reference
from dunnage.storage._transfers import Storage


class Temporary:
    """Marks an output whose content the cache deletes after its last use: `Annotated[File, Temporary]`."""


class Relocation:
    """Chooses the locations of the files inside values, during a `with` block. The base class changes none.

    Attributes:
        is_call_input: Whether the value is an input of a call, so that a transformer may check its remote files.
    """

    is_call_input = False
    _token: Token[Relocation]

    def relocate[R: Reference](self, reference: R, sidecars: Sidecars | None, *, is_temporary: bool = False) -> R:
        """Return `reference` at the location that `move` chooses. `is_temporary` is whether it is marked Temporary."""
        location = self.move_with_sidecars(reference, sidecars) if sidecars else self.move(reference)
        return reference if not reference.lazy_content and location == reference.location else reference.at(location)

    def move(self, reference: Reference) -> str:
        """Return the path or URI that `reference` has in the converted value."""
        return get_location(reference)

    def move_with_sidecars(self, reference: Reference, sidecars: Sidecars) -> str:
        """Like `move`, for a File whose `sidecars` must stay in the same directory as it."""
        return self.move(reference)

    def get_readable_location(self, reference: Reference) -> str:
        """Return a path or URI to read immediately, for a value that keeps the content and not `reference`."""
        return get_location(reference)

    def scratch_path(self) -> str:
        """Return an unused local path, for an in-memory value that must be written to a file before `move`."""
        os.mkdir(os.path.dirname(path := make_local_path("data")))
        return path

    def __enter__(self) -> Self:
        self._token = _current_relocation.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current_relocation.reset(self._token)


_DEFAULT_RELOCATION = Relocation()
_current_relocation: ContextVar[Relocation] = ContextVar("relocation", default=_DEFAULT_RELOCATION)


def get_relocation() -> Relocation:
    """Return the active relocation."""
    return _current_relocation.get()


def get_location(reference: Reference) -> str:
    """Return the path or URI of `reference`. Raise TypeTransformerFailedError if it is empty."""
    location = reference.location
    if not location:
        raise TypeTransformerFailedError(f"{reference!r} has no path or URI")
    return location


class UploadRelocation(Relocation):
    """Assigns each local file a location in DUNNAGE_STORAGE, and uploads them all if the `with` block succeeds.

    Inside another relocation it does nothing, and the outer one stays active.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._destinations: dict[str, str] = {}
        self._sidecar_uploads: dict[tuple[str, str], None] = {}
        self._scratch_directories: list[str] = []

    def move(self, reference: Reference) -> str:
        location = get_location(reference)
        store = get_configured_store()
        if store is None or is_remote(location) or location == EMPTY_DIR:
            return location
        path = to_local_path(location)
        if not os.path.exists(path):
            raise TypeTransformerFailedError(f"{location} does not exist, so it cannot be uploaded to {store}")
        if isinstance(reference, File if os.path.isdir(path) else Dir):
            actual = "a directory" if os.path.isdir(path) else "a file"
            raise TypeTransformerFailedError(f"expected a {type(reference).__name__}, but {location} is {actual}")
        if path.startswith(join_location(store, "")) and os.path.dirname(path) not in self._scratch_directories:
            return path
        if path not in self._destinations:
            self._destinations[path] = make_location(os.path.basename(path))
        return self._destinations[path]

    def move_with_sidecars(self, reference: Reference, sidecars: Sidecars) -> str:
        destination, location = self.move(reference), get_location(reference)
        if not is_remote(location) and (path := to_local_path(location)) in self._destinations:
            for sidecar in sidecars.find_paths(path):
                self._sidecar_uploads[sidecar, f"{destination.rpartition('/')[0]}/{os.path.basename(sidecar)}"] = None
        return destination

    def scratch_path(self) -> str:
        path = super().scratch_path()
        if get_configured_store():
            self._scratch_directories.append(os.path.dirname(path))
        return path

    def __enter__(self) -> Self:
        self._is_active = get_relocation() is _DEFAULT_RELOCATION
        return super().__enter__() if self._is_active else self

    def __exit__(self, *exception: object) -> None:
        if self._is_active:
            super().__exit__()
        try:
            if self._destinations and exception[0] is None:
                self._storage.upload([*self._destinations.items(), *self._sidecar_uploads])
        finally:
            for directory in self._scratch_directories:
                shutil.rmtree(directory, ignore_errors=True)
