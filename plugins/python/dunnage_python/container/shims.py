"""Substitutes for what the shipped code uses of Dunnage and of Python 3.15, neither of which is in the image."""

from __future__ import annotations

import builtins
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, NoReturn

MARKER_NAMES = frozenset(["FileName", "Flag", "Glob", "Sidecars", "Temporary"])


@dataclass(init=False)
class _PathReference:
    path: str
    name: str | None = None
    format: str = ""
    hash: str | None = None

    def __init__(self, path: Any, name: str | None = None, format: str = "", hash: str | None = None) -> None:
        self.path = os.fsdecode(path)
        self.name = os.path.basename(self.path.rstrip("/")) if name is None else name
        self.format = format
        self.hash = hash

    def __class_getitem__(cls, content: object) -> type:
        return cls

    def __fspath__(self) -> str:
        return os.path.abspath(os.path.expanduser(self.path))

    @classmethod
    def from_local_sync(cls, local_path: Any) -> Any:
        return cls(os.path.abspath(local_path))

    def download_sync(self) -> str:
        return os.fspath(self)


@dataclass(init=False)
class File(_PathReference):
    """The part of `dunnage.File` that applies to a local file."""

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "data") -> File:
        path = os.path.join(tempfile.mkdtemp(dir="."), os.path.basename(name))
        with open(path, "wb") as file:
            file.write(data)
        return cls(os.path.abspath(path))

    @classmethod
    def from_stream(cls, stream: IO[bytes], name: str = "data") -> File:
        import shutil

        file = cls.from_bytes(b"", name)
        with file.open_sync("wb") as destination:
            shutil.copyfileobj(stream, destination)
        return file

    @property
    def size(self) -> int:
        return os.path.getsize(self)

    def exists_sync(self) -> bool:
        return os.path.isfile(self)

    def open_sync(self, mode: str = "rb", **options: Any) -> IO[Any]:
        return open(self, mode, **(options if "b" in mode else {"encoding": "utf-8", **options}))

    def read_bytes(self) -> bytes:
        with open(self, "rb") as file:
            return file.read()

    def read_text(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        with open(self, encoding=encoding, errors=errors) as file:
            return file.read()


@dataclass(init=False)
class Dir(_PathReference):
    """The part of `dunnage.Dir` that applies to a local directory."""

    @classmethod
    def empty(cls) -> Dir:
        return cls(os.path.abspath(tempfile.mkdtemp(dir=".")))

    @property
    def size(self) -> int:
        return sum(file.size for file in self.walk_sync())

    def exists_sync(self) -> bool:
        return os.path.isdir(self)

    def walk_sync(self, recursive: bool = True, max_depth: int | None = None) -> Iterator[File]:
        depth_limit = max_depth if recursive else 1
        for key, path in sorted(walk_files(os.fspath(self))):
            if depth_limit is None or key.count("/") < depth_limit:
                yield File(path)

    def list_files_sync(self) -> list[File]:
        return list(self.walk_sync(recursive=False))

    def get_file_sync(self, file_name: str) -> File | None:
        file = File(os.path.join(self, file_name))
        return file if file.exists_sync() else None


@dataclass
class DataFrame:
    """The path of a Parquet table."""

    uri: str | None = None
    format: str | None = ""
    hash: str | None = None

    def __fspath__(self) -> str:
        return os.path.abspath(self.uri or "")

    def download_sync(self) -> str:
        return os.fspath(self)

    def open(self, table_type: type) -> NoReturn:
        raise TypeError(
            f"a Python task cannot call DataFrame.open. Declare the input as {table_type.__module__.partition('.')[0]}."
            f"{table_type.__name__}, or pass os.fspath(frame) to a Parquet reader."
        )


def walk_files(directory: str) -> Iterator[tuple[str, str]]:
    """Yield the relative path and the path of each file in `directory`, at any depth."""
    for parent, _, names in os.walk(directory, followlinks=True):
        for name in names:
            path = os.path.join(parent, name)
            yield os.path.relpath(path, directory), path


SHIMS = {"File": File, "Dir": Dir, "DataFrame": DataFrame, "walk_files": walk_files}


class Placeholder:
    """Any other name of Dunnage. A user's module may define tasks with it at import, but nothing may run them."""

    import_depth = 0

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Placeholder:
        if name.startswith("__"):
            raise AttributeError(name)
        return Placeholder(f"{self._name}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> Placeholder:
        if not Placeholder.import_depth and self._name not in MARKER_NAMES:
            raise RuntimeError(f"{self._name} cannot be called in a Python task: Dunnage is not in the container")
        if self._name == "python_task" and args and callable(args[0]):
            task = Placeholder(f"the task {args[0].__name__}")
            vars(task)["local"] = args[0]
            return task
        return self

    def __getitem__(self, key: object) -> Placeholder:
        return self

    def __iter__(self) -> NoReturn:
        raise RuntimeError(f"{self._name} has no value in a Python task: Dunnage is not in the container")

    def __or__(self, other: object) -> Placeholder:
        return self

    __ror__ = __or__


@contextmanager
def allow_placeholder_calls() -> Iterator[None]:
    Placeholder.import_depth += 1
    try:
        yield
    finally:
        Placeholder.import_depth -= 1


def get_shim(name: str) -> Any:
    """Return the attribute `name` of any module of Dunnage."""
    if name.startswith("__"):
        raise AttributeError(name)
    return SHIMS.get(name) or Placeholder(name)


def is_dunnage_module(name: str) -> bool:
    package = name.partition(".")[0]
    return package == "dunnage" or package.startswith("dunnage_")


class _FrozenDict(dict):  # type: ignore[type-arg]
    def _reject_mutation(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a frozendict is immutable")

    __setitem__ = __delitem__ = clear = pop = popitem = setdefault = update = _reject_mutation

    def __ior__(self, other: Any) -> Any:  # type: ignore[misc]
        return _FrozenDict({**self, **other})

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return _FrozenDict, (dict(self),)


def make_frozendict(entries: Iterable[tuple[Any, Any]]) -> Any:
    return getattr(builtins, "frozendict", _FrozenDict)(entries)
