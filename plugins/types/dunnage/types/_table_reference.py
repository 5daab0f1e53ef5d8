"""A reference to a table: one Parquet file, or a directory of part files."""

import copy
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self
lazy import asyncio

from dunnage._types.engine import TypeEngine
from dunnage.errors import TypeTransformerFailedError
from dunnage.storage import _locations as locations
from dunnage.storage._dir import Dir
from dunnage.storage._file import File
from dunnage.storage._reference import AnyPath, Reference
from dunnage.types.literals import Dataset, DatasetType


@dataclass
class DataFrame(Reference):
    """A reference to a table, which is one Parquet file or a directory of part files.

    Attributes:
        uri: Its path or URI.
        format: Its file format, such as "parquet".
        hash: A digest of its content, if the caller knows one.
    """

    uri: str | None = None
    format: str | None = ""
    hash: str | None = None

    if TYPE_CHECKING:

        def __init__(self, uri: AnyPath | None = None, format: str | None = "", hash: str | None = None): ...

    def __post_init__(self) -> None:
        if self.uri is not None:
            self.uri = os.fsdecode(self.uri)

    @property
    def location(self) -> str | None:
        return self.uri

    def at(self, location: str) -> Self:
        relocated = copy.copy(self)
        relocated.uri = location
        return relocated

    def __fspath__(self) -> str:
        return locations.to_local_path(self.uri or "")

    @classmethod
    def from_local_sync(cls, table: Any) -> Self:
        """Write an in-memory `table` as Parquet: to DUNNAGE_STORAGE if set, else to the local output directory."""
        literal = TypeEngine.default().to_literal(table, type(table))
        if not isinstance(literal, Dataset):
            raise TypeTransformerFailedError(f"expected a table, got {type(table).__name__}")
        return cls(literal.uri, literal.type.format)

    @classmethod
    def from_existing_remote(cls, remote_path: str, format: str = "") -> Self:
        """Return a reference to a table that is already in a store."""
        return cls(remote_path, format)

    def open[Table](self, table_type: type[Table]) -> TableReader[Table]:
        """Return a reader that loads the table as `table_type`: `frame.open(pandas.DataFrame).all_sync()`."""
        return TableReader(self, table_type)

    def exists_sync(self) -> bool:
        """Return whether the file or the directory exists."""
        return self._to_file_or_dir().exists_sync()

    def download_sync(self, local_path: AnyPath | None = None) -> str:
        """Copy the file or the directory, and return its path. Without `local_path`, a local table is not copied."""
        return self._to_file_or_dir().download_sync(local_path)

    @classmethod
    async def from_local(cls, table: Any) -> Self:
        """Run `from_local_sync` without blocking the event loop."""
        return await asyncio.to_thread(cls.from_local_sync, table)

    async def exists(self) -> bool:
        """Run `exists_sync` without blocking the event loop."""
        return await asyncio.to_thread(self.exists_sync)

    async def download(self, local_path: AnyPath | None = None) -> str:
        """Run `download_sync` without blocking the event loop."""
        return await asyncio.to_thread(self.download_sync, local_path)

    def _to_file_or_dir(self) -> File | Dir:
        file = File(self.uri or "").bind(self.storage)
        return file if file.exists_sync() else Dir(file.path).bind(self.storage)


@dataclass(frozen=True)
class TableReader[Table]:
    """Reads `frame` into an instance of `table_type`."""

    frame: DataFrame
    table_type: type[Table]

    def all_sync(self) -> Table:
        """Read the entire table into memory."""
        literal = Dataset(self.frame.uri or "", DatasetType(format=self.frame.format or ""))
        engine = TypeEngine.default()
        if self.frame.storage is not engine.storage:
            engine = TypeEngine(engine.plugins)
            engine.storage = self.frame.storage
        table: Table = engine.to_python_value(literal, self.table_type)
        return table

    async def all(self) -> Table:
        """Run `all_sync` without blocking the event loop."""
        return await asyncio.to_thread(self.all_sync)
