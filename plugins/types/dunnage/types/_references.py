"""Transformers for values that are one file or directory."""

import os
from collections.abc import Collection
from dataclasses import fields
from functools import reduce
from operator import or_
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from dunnage._types.checks import make_mismatch_error
from dunnage._types.engine import ContainerForm, TypeEngine, TypeTransformer
from dunnage._types.literals import LiteralValue
from dunnage._types.relocation import Relocation, Temporary, get_location, get_relocation
from dunnage._types.sidecars import Sidecars
from dunnage.errors import TypeTransformerFailedError, suggest_name
from dunnage.storage import redact_credentials
from dunnage.storage._dir import Dir
from dunnage.storage._file import File
from dunnage.storage._reference import Reference
lazy from dunnage.types import literals

_NULLABLE_STRING_SCHEMA = {"anyOf": [{"type": "string"}, {"type": "null"}]}


def relocate[R: Reference](reference: R, sidecars: Sidecars | None = None, *, is_temporary: bool = False) -> R:
    """Return `reference` at the location that the active relocation chooses. The argument is not mutated."""
    return get_relocation().relocate(reference, sidecars, is_temporary=is_temporary)


def decode_readable_file(data: Any, engine: TypeEngine) -> File:
    """Decode the File in `data` for a `from_json` that keeps only its content. It is readable until that returns."""
    with Relocation():  # A call would otherwise give the file a permanent path.
        file: File = engine.transformer(File).from_json(data)
    return file.at(get_relocation().get_readable_location(file))


class ReferenceKind(NamedTuple):
    """A reference class, with the names that Flyte uses for it in schemas and in a union's literal."""

    cls: type[Any]
    flyte_type: str
    tag: str
    description: str


class ReferenceTransformer(TypeTransformer[Any]):
    """Converts a File or a Dir.

    Attributes:
        sidecars: The sidecars that `Annotated[File, Sidecars(...)]` declares, or None.
    """

    form = ContainerForm.FILE
    _kinds: tuple[ReferenceKind, ...] = (
        ReferenceKind(File, "file", "File", "A file reference with an optional format type."),
        ReferenceKind(Dir, "dir", "Dir", "A directory reference with an optional format type."),
    )
    _non_nullable_fields: tuple[str, ...] = ("path", "format")

    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        super().__init__(python_type, engine)
        self._class, *metadata = get_args(python_type) if get_origin(python_type) is Annotated else (python_type,)
        self._base_class, self._flyte_type, self._name, self._description = next(
            kind for kind in self._kinds if issubclass(self._class, kind.cls)
        )
        self._defaults = {field.name: field.default for field in fields(self._base_class)}
        if len(fields(self._class)) != len(self._defaults):
            raise TypeTransformerFailedError(
                f"{self._class.__name__} adds fields to {self._base_class.__name__}, and they would be lost. "
                f"Define a class with a {self._base_class.__name__} field instead."
            )
        self._location_field = next(iter(self._defaults))
        declared = [item for item in metadata if isinstance(item, Sidecars)]
        self.sidecars: Sidecars | None = reduce(or_, declared) if declared else None
        self._is_temporary = any(item is Temporary for item in metadata)

    @property
    def name(self) -> str:
        return self._name

    @property
    def classes(self) -> Collection[type]:
        return (self._class,)

    def to_json(self, value: Any) -> dict[str, Any]:
        reference = relocate(self._coerce_reference(value), self.sidecars)
        return {name: getattr(reference, name) for name in self._defaults}

    def from_json(self, data: Any) -> Any:
        if isinstance(data, str):
            return self.from_text(data)
        if not isinstance(data, dict):
            raise make_mismatch_error(f"a path or an object with {self._location_field!r}", data)
        for name in data.keys() - self._defaults.keys():
            raise TypeTransformerFailedError(f"unknown field {name!r}. {suggest_name(name, self._defaults)}")
        if not isinstance(location := data.get(self._location_field), str):
            raise make_mismatch_error("a path", location).prepend_path(f".{self._location_field}")
        return self._relocate_and_bind(self._coerce_reference(self._class(**data)))

    def from_text(self, text: str) -> Any:
        return self._relocate_and_bind(self._class(text))

    def to_text(self, value: Any) -> str:
        return get_location(relocate(self._coerce_reference(value), self.sidecars))

    def json_schema(self) -> dict[str, Any]:
        properties: dict[str, dict[str, Any]] = {
            name: {
                **({"type": "string"} if name in self._non_nullable_fields else _NULLABLE_STRING_SCHEMA),
                "title": name.title(),
            }
            for name in self._defaults
        }
        for name, default in self._defaults.items():
            if name != "path":
                properties[name]["default"] = default
        return {
            "type": "object",
            "title": self._base_class.__name__,
            "description": self._description,
            "properties": properties,
            "required": ["path"],
            "x-flyte-type": self._flyte_type,
        }

    def get_literal_type(self) -> literals.LiteralType:
        return literals.LiteralType(literals.BlobType(self._base_class is Dir))

    def to_literal(self, value: Any) -> LiteralValue:
        reference = relocate(self._coerce_reference(value), self.sidecars)
        blob_type = literals.BlobType(self._base_class is Dir, reference.format)
        return literals.Blob(reference.path, blob_type, reference.hash or "")

    def to_python_value(self, literal: LiteralValue) -> Any:
        if not isinstance(literal, literals.Blob):
            raise make_mismatch_error("a blob literal", literal)
        if literal.type.multipart != (self._base_class is Dir):
            actual = "a directory" if literal.type.multipart else "a file"
            location = redact_credentials(literal.uri)
            raise TypeTransformerFailedError(f"expected a {self._base_class.__name__}, but {location} is {actual}")
        return self._read_literal(literal)

    def _read_literal(self, literal: LiteralValue) -> Any:
        return self._class(literal.uri, format=literal.type.format, hash=literal.hash or None).bind(self.engine.storage)

    def _relocate_and_bind(self, reference: Reference) -> Reference:
        return relocate(reference, self.sidecars, is_temporary=self._is_temporary).bind(self.engine.storage)

    def _coerce_reference(self, value: Any) -> Any:
        if type(value) is str:  # The checks against abstract classes are slow.
            return self._class(value)
        if not isinstance(value, self._base_class):
            if isinstance(value, (str, os.PathLike)) and not isinstance(value, Reference):
                return self._class(value)
            return self._make_reference(value)
        for name in self._defaults:
            if name == "path" and value.lazy_content:
                continue
            field = getattr(value, name)
            if not isinstance(field, str) and (field is not None or name in self._non_nullable_fields):
                raise make_mismatch_error("str", field).prepend_path(f".{name}")
        return value

    def _make_reference(self, value: Any) -> Reference:
        """Convert a `value` that is neither a reference of this kind nor a path. A subclass may accept some."""
        raise make_mismatch_error(f"a {self._base_class.__name__} or a path", value)
