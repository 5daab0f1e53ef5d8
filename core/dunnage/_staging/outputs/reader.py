"""Find each declared output, and convert it to its type."""

from collections.abc import Collection, Mapping
from typing import Any

from dunnage._definition.annotations import Glob, find_metadata
from dunnage._definition.redactor import Redactor
from dunnage._definition.streams import Stream, get_stream
from dunnage._staging.outputs.file_system import ContainerFileSystem
from dunnage._staging.outputs.output import DeclaredOutput, check_size, decode_text, make_converter_factory
from dunnage._staging.outputs.writer import OutputWriter
from dunnage._types.engine import TypeEngine
from dunnage.errors import DefinitionError, OutputError, TypeTransformerFailedError

ERROR_FILE = "_ERROR"
_MAX_ERROR_BYTES = 1024 * 1024


class OutputReader:
    """Reads a task's outputs. It is built once for the task.

    Args:
        names_in_command: The outputs whose paths appear in the command line.

    Attributes:
        streams: The outputs that are Stdout or Stderr.
        declared: All other outputs.
        directories: The directories that must exist in the output directory before the command starts.
        are_scalars: Whether each output is a stream or a scalar, so that the cache can store values instead of files.
    """

    def __init__(self, outputs: Mapping[str, Any], engine: TypeEngine, names_in_command: Collection[str] = ()) -> None:
        self._names = list(outputs)
        self.streams = {name: stream for name, declared in outputs.items() if (stream := get_stream(declared))}
        self.declared: dict[str, DeclaredOutput] = {}
        for name, python_type in outputs.items():
            try:
                if name not in self.streams:
                    self._converters = make_converter_factory(engine)
                    self.declared[name] = self._converters.declare_output(name, python_type, outputs.keys())
                elif name in names_in_command or find_metadata(python_type, Glob) is not None:
                    raise DefinitionError("it is what the command prints, so it has no file")
            except (TypeTransformerFailedError, DefinitionError) as error:
                raise DefinitionError(f"output {name}: {error}") from error
        self.directories = [
            name for name, output in self.declared.items() if name in names_in_command and output.type.is_directory
        ]
        self.are_scalars = all(output.type.is_scalar for output in self.declared.values())

    def read(
        self, writer: OutputWriter, captured: Mapping[Stream, bytes | bytearray], redactor: Redactor
    ) -> dict[str, Any]:
        """Return the value of each output, in their declared order."""
        values = {name: _decode_stream(name, captured[stream]) for name, stream in self.streams.items()}
        if self.declared:
            values |= self._converters.read_outputs(self.declared, self.directories, writer, redactor)
        return {name: values[name] for name in self._names}


def read_error_file(file_system: ContainerFileSystem) -> str | None:
    """Return the text of the `_ERROR` file, or None if the container wrote none."""
    if ERROR_FILE not in file_system.list_names():
        return None
    return read_head(file_system, ERROR_FILE, _MAX_ERROR_BYTES).decode(errors="replace").strip()


def _decode_stream(name: str, content: bytes | bytearray) -> str:
    try:
        check_size(len(content))
        return decode_text(content)
    except OutputError as error:
        raise OutputError(f"output {name}: {error}") from None


def read_head(file_system: ContainerFileSystem, path: str, size: int) -> bytes:
    """Return the first `size` bytes of a file, or none if it is unreadable."""
    try:
        if (entry := file_system.find(path)).is_dir:
            return b""
        with open(file_system.fetch_file(entry), "rb") as file:
            return file.read(size)
    except OutputError, OSError:
        return b""
