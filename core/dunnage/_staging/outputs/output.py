"""The interface of the plugin that converts outputs, and the rules for text that streams share with it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

from dunnage._definition.annotations import Glob
from dunnage._definition.redactor import Redactor
from dunnage._staging.outputs.writer import OutputWriter
from dunnage._types.engine import TypeEngine, TypeTransformer
from dunnage._types.sidecars import Sidecars
from dunnage.errors import OutputError

# This applies to an output that is parsed. A File or a Dir has none.
MAX_OUTPUT_BYTES = 256 * 1024 * 1024


class OutputType(NamedTuple):
    """How an output of some type is read.

    Attributes:
        convert: Converts an `Output` to a value.
        is_optional: Whether the output may be absent.
        is_collection: Whether it is a list or a dict with one file for each item.
        is_directory: Whether the command writes it as a directory.
        is_scalar: Whether JSON represents its value exactly, and the same file always gives the same value.
    """

    convert: Callable[[Any], Any]
    is_optional: bool
    is_collection: bool
    is_directory: bool
    is_scalar: bool


class DeclaredOutput:
    """An output that is read from the output directory, with its `type` and the annotations that locate its files."""

    type: OutputType
    glob: Glob | None
    sidecars: list[Sidecars]


class ConverterFactory(ABC):
    """Builds the converter of any declared type, from the offered converters and the transformers of `engine`."""

    def __init__(self, engine: TypeEngine) -> None:
        self.engine = engine

    @abstractmethod
    def declare_output(self, name: str, python_type: Any, output_names: Collection[str]) -> DeclaredOutput:
        """Analyse one of a task's outputs. Raises DefinitionError or TypeTransformerFailedError."""

    @abstractmethod
    def read_outputs(
        self, outputs: Mapping[str, Any], directories: Collection[str], writer: OutputWriter, redactor: Redactor
    ) -> dict[str, Any]:
        """Convert each of `outputs`, which `declare_output` returned. `directories` were created before the run."""

    @abstractmethod
    def check_input(self, python_type: Any) -> None:
        """Raise TypeTransformerFailedError if an input's type has an annotation that applies only to outputs."""

    @abstractmethod
    def check_futures(
        self, transformer: TypeTransformer[Any], value: Any
    ) -> Iterator[tuple[TypeTransformer[Any], Any]]:
        """Check the declared type of each future in an input. Yield the other parts of `value`, to be validated."""


def make_converter_factory(engine: TypeEngine) -> ConverterFactory:
    cls = engine.plugins.load_default("dunnage_converters", "a typed input or output", "dunnage-types")
    factory: ConverterFactory = cls(engine)
    return factory


def check_size(size: int) -> None:
    if size > MAX_OUTPUT_BYTES:
        raise OutputError(f"it is over the limit of {MAX_OUTPUT_BYTES >> 20} MiB for a parsed output; declare a File")


def decode_text(content: bytes | bytearray, encoding: str = "utf-8", *, keep_end: bool = False) -> str:
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        name = encoding.upper().removesuffix("-SIG")
        raise OutputError(f"it is not {name} text (byte {error.start}); declare bytes or a File") from None
    if keep_end:
        return text
    return text[:-2] if text.endswith("\r\n") else text.removesuffix("\n")
