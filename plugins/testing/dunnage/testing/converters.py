"""The conformance suite for output converters."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import pytest

from dunnage import TypeEngine
from dunnage._definition.redactor import Redactor
from dunnage._staging.outputs.file_system import OUTPUTS, ContainerFileSystem
from dunnage._staging.outputs.materializer import FileMaterializer
from dunnage._staging.outputs.reader import OutputReader
from dunnage._staging.outputs.writer import OutputWriter
from dunnage.errors import OutputError
from dunnage.storage import Scratch

__all__ = ["ConverterSuite"]

Convert = Callable[[Callable[[Path], object]], Any]


class ConverterSuite:
    """Subclass it as `TestMyConverter`, and set the three attributes. It needs no backend."""

    python_type: ClassVar[Any]
    readable: ClassVar[Sequence[tuple[bytes, Any]]]
    """Pairs of a file's content and the value that it converts to."""
    unreadable: ClassVar[Sequence[bytes]]

    def same(self, first: Any, second: Any) -> bool:
        """Return whether two values are equal. Override it for a type whose `==` does not return a bool."""
        return type(first) is type(second) and bool(first == second)

    @pytest.fixture
    def engine(self) -> TypeEngine:
        return TypeEngine()

    @pytest.fixture
    def convert(self, engine: TypeEngine, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Convert:
        """Return a function that creates an output, converts it, and deletes the workspace, as a call does."""
        monkeypatch.setenv("DUNNAGE_HOME", str(tmp_path / "home"))
        reader = OutputReader({"o": self.python_type}, engine)

        def convert(create_output: Callable[[Path], object]) -> Any:
            with Scratch() as scratch:
                file_system = ContainerFileSystem(scratch.allocate_path(), {"/var/outputs": OUTPUTS})
                Path(file_system.root, OUTPUTS).mkdir(parents=True)
                create_output(Path(file_system.root, OUTPUTS, "o"))
                with OutputWriter(FileMaterializer(file_system), "suite", None, engine.storage) as writer:
                    return reader.read(writer, {}, Redactor(()))["o"]

        return convert

    def test_readable_content_converts_to_expected_value(self, convert: Convert) -> None:
        assert self.readable
        for content, expected in self.readable:
            assert self.same(convert(_make_file_writer(content)), expected), content

    def test_unreadable_content_raises_output_error(self, convert: Convert) -> None:
        assert self.unreadable
        for content in self.unreadable:
            with pytest.raises(OutputError, match="/var/outputs/o"):
                convert(_make_file_writer(content))

    def test_empty_directory_raises_output_error(self, convert: Convert) -> None:
        with pytest.raises(OutputError, match="/var/outputs/o"):
            convert(Path.mkdir)

    def test_symlink_to_host_file_raises_output_error(self, convert: Convert, tmp_path: Path) -> None:
        (private := tmp_path / "private").write_bytes(self.readable[0][0])
        with pytest.raises(OutputError, match="outside"):
            convert(lambda path: path.symlink_to(private))


def _make_file_writer(content: bytes) -> Callable[[Path], object]:
    return lambda path: path.write_bytes(content)
