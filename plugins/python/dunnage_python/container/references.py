"""The codecs of values that are one file or directory."""

from __future__ import annotations

import os
from typing import Any

from .codec import Codec
from .files import FileContext, validate_file_name
from .result_errors import ResultError, make_mismatch_error
from .shims import DataFrame, Dir, File


class FileCodec(Codec):
    """A File or a Dir. Its data is its path at the top level of the inputs, and elsewhere an object."""

    def decode(self, data: Any, context: FileContext) -> Any:
        fields = {"path": data} if isinstance(data, str) else data
        return self.cls(**fields | {"path": context.resolve_input(fields["path"])})

    def encode(self, value: Any, context: FileContext) -> Any:
        file, name = self._coerce(value), self.get_file_name(value)
        path = context.add_output(os.fspath(file), name, is_dir=isinstance(file, Dir), sidecars=self.entry["sidecars"])
        return {"path": path, "name": name, "format": file.format, "hash": file.hash}

    def get_file_name(self, value: Any) -> str:
        file = self._coerce(value)
        return validate_file_name(os.path.basename(os.fspath(file)) if file.name in ("", ".", "..") else file.name)

    def _coerce(self, value: Any) -> Any:
        if isinstance(value, Dir if issubclass(self.cls, Dir) else File):
            return value
        if isinstance(value, (str, os.PathLike)) and not isinstance(value, (File, Dir)):
            return self.cls(value)
        raise make_mismatch_error(f"a {self.name} or a path", value)


class FileBackedCodec(Codec):
    """A value that the shipped `read_file` and `write_file` of its transformer store in a file."""

    location_key = "path"

    def decode(self, data: Any, context: FileContext) -> Any:
        return self.read(context.resolve_input(data if isinstance(data, str) else data[self.location_key]))

    def encode(self, value: Any, context: FileContext) -> Any:
        if not isinstance(value, self.cls):
            raise make_mismatch_error(self.name, value)
        path, declared_path = context.allocate_path(self.get_file_name(value))
        try:
            self.write(value, path)
        except (TypeError, ValueError, NotImplementedError) as error:
            raise ResultError(str(error)) from None
        return {self.location_key: declared_path}

    def get_file_name(self, value: Any) -> str:
        name: str = self.entry["file_name"]
        return name

    def read(self, path: str) -> Any:
        return self.get_function("read_file")(path)

    def write(self, value: Any, path: str) -> None:
        self.get_function("write_file")(value, path)

    def get_function(self, name: str) -> Any:
        return self.objects[self.entry[name]]


class TableCodec(FileBackedCodec):
    """A pandas, Polars or Arrow table. The shipped methods of its transformer do not use `self`."""

    location_key = "uri"

    def read(self, path: str) -> Any:
        return self.get_function("from_arrow")(None, self.get_function("read_table")(path))

    def write(self, value: Any, path: str) -> None:
        import pyarrow.parquet

        pyarrow.parquet.write_table(self.get_function("to_arrow")(None, value), path)
        if difference := self.get_function("find_difference")(None, value, self.read(path)):
            raise ValueError(f"this table cannot be stored exactly as Parquet: {difference}")


class TableReferenceCodec(FileBackedCodec):
    """A `dunnage.DataFrame`."""

    location_key = "uri"

    def read(self, path: str) -> Any:
        return self.cls(path, "parquet")

    def encode(self, value: Any, context: FileContext) -> Any:
        if not isinstance(value, (str, os.PathLike)):
            raise make_mismatch_error("a DataFrame or a path. To return a table, declare its own class", value)
        path = context.add_output(os.path.abspath(value), self.get_file_name(value), is_dir=os.path.isdir(value))
        return {"uri": path, "format": value.format if isinstance(value, DataFrame) else "parquet"}
