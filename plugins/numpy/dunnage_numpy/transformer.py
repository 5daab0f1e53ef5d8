"""Convert an array to and from a `.npy` file. Nothing is pickled or unpickled."""

from typing import IO, Any, get_args, get_origin

import numpy

from dunnage import File, TypeEngine, TypeTransformer
from dunnage.errors import TypeTransformerFailedError
from dunnage.types import ContainerForm, decode_readable_file, get_relocation, make_mismatch_error
from dunnage.types.hints import expand
from dunnage.types.literals import BlobType, LiteralType, LiteralValue

_FORMAT = "NumpyArray"  # Flyte's name for it


class ArrayTransformer(TypeTransformer[Any]):
    """Checks the dtype and the number of dimensions that `ndarray[tuple[int, int], dtype[float32]]` declares.

    A Python task ships `read_file` and `write_file` to its container, so their syntax must be valid in Python 3.10.
    """

    form = ContainerForm.FILE
    file_name = "array.npy"

    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        super().__init__(python_type, engine)
        self._files = engine.transformer(File)
        self.parts = (self._files,)
        shape, dtype = (*get_args(expand(python_type)), Any, Any)[:2]
        is_fixed_shape = get_origin(shape) is tuple and ... not in get_args(shape)
        self._dimension_count = len(get_args(shape)) if is_fixed_shape else None
        self._scalar_classes = _list_scalar_classes(next(iter(get_args(dtype)), Any))

    @property
    def name(self) -> str:
        return "ndarray"

    @staticmethod
    def read_file(path: str) -> Any:
        with open(path, "rb") as stream:
            return _read_array(stream)

    @staticmethod
    def write_file(array: Any, path: str) -> None:
        if type(array) not in (numpy.ndarray, numpy.memmap):
            raise ValueError(f"expected ndarray, got a {type(array).__name__}, whose class a .npy file does not keep")
        if array.dtype.hasobject:
            raise ValueError(
                f"an array of dtype {array.dtype} would be pickled. Convert it with astype, or use a list."
            )
        with open(path, "wb") as stream:
            numpy.save(stream, array, allow_pickle=False)

    def to_json(self, value: Any) -> Any:
        return self._files.to_json(self._save(value))

    def from_json(self, data: Any) -> Any:
        return self._load(decode_readable_file(data, self.engine))

    def to_text(self, value: Any) -> str:
        return self._files.to_text(self._save(value))

    def from_text(self, text: str) -> Any:
        return self.from_json(text)

    def json_schema(self) -> dict[str, Any]:
        return self._files.json_schema()

    def get_literal_type(self) -> LiteralType:
        return LiteralType(BlobType(False, _FORMAT))

    def to_literal(self, value: Any) -> LiteralValue:
        return self._files.to_literal(self._save(value))

    def to_python_value(self, literal: LiteralValue) -> Any:
        return self._load(self._files.to_python_value(literal))

    def _save(self, value: Any) -> File:
        if not isinstance(value, numpy.ndarray):
            raise make_mismatch_error("ndarray", value)
        try:
            self.write_file(self._validate(value), path := get_relocation().scratch_path())
        except ValueError as error:
            raise TypeTransformerFailedError(str(error)) from None
        return File(path, self.file_name, _FORMAT)

    def _load(self, file: File) -> Any:
        try:
            with file.open_sync() as stream:
                array = _read_array(stream)
        except Exception as error:  # NumPy's parser of the header raises many classes.
            raise TypeTransformerFailedError(f"cannot read it as a .npy file without pickle: {error}") from error
        return self._validate(array)

    def _validate(self, array: Any) -> Any:
        if not any(numpy.issubdtype(array.dtype, cls) for cls in self._scalar_classes):
            expected = " or ".join(cls.__name__ for cls in self._scalar_classes)
            raise TypeTransformerFailedError(f"expected an array of {expected}, got one of {array.dtype}")
        if self._dimension_count not in (None, array.ndim):
            raise TypeTransformerFailedError(
                f"expected {self._dimension_count} dimensions, got the shape {array.shape}"
            )
        return array


def _read_array(stream: IO[bytes]) -> Any:
    return numpy.lib.format.read_array(stream, allow_pickle=False)


def _list_scalar_classes(hint: Any) -> list[type[Any]]:
    """Return the scalar classes that the argument of `numpy.dtype[...]` allows."""
    cls = get_origin(hint) or hint
    if isinstance(cls, type) and issubclass(cls, numpy.generic):
        return [cls]
    return [cls for member in get_args(hint) for cls in _list_scalar_classes(member)] or [numpy.generic]
