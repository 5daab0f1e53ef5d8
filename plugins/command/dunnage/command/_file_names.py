"""`FileName`, which names a returned file after a call's inputs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType
from typing import Any, get_args

from dunnage._definition.annotations import find_metadata
from dunnage._execution.commands import CommandSpec
from dunnage._types.engine import TypeEngine
from dunnage._types.hints import expand, is_union, unwrap, walk
from dunnage.errors import DefinitionError, TypeTransformerFailedError
from dunnage.storage import Dir, File
lazy from dunnage.command._text import TextTemplate


@dataclass(frozen=True)
class FileName:
    """Names a returned File or Dir, and its sidecars: `Annotated[File, FileName("{{.inputs.sample.id}}.bam")]`.

    Attributes:
        template: The name, with its extension. It may contain `{{.inputs.NAME}}`. It is not part of the cache key.
    """

    template: str

    def __post_init__(self) -> None:
        name = self.template
        if not isinstance(name, str) or not name.strip(".") or "/" in name or not name.isprintable():
            raise DefinitionError(
                f"a FileName is one name with no slash, such as 'a.bam', not {name!r}. `publish` selects a directory."
            )


def compile_file_names(spec: CommandSpec) -> dict[str, TextTemplate]:
    """Return the template of each output that has a FileName."""
    for name, python_type in spec.input_types.items():
        if any(_iterate_file_names(python_type)):
            raise DefinitionError(f"input {name}: a FileName names an output, and means nothing on an input")
    templates = {}
    for name, python_type in spec.output_types.items():
        hints = [python_type, *_list_field_hints(python_type, spec.options.engine or TypeEngine.default())]
        if not any(any(_iterate_file_names(hint)) for hint in hints):
            continue
        if not (file_name := find_metadata(python_type, FileName)) or not _is_one_file(python_type):
            raise DefinitionError(f"output {name}: a FileName applies only to an output that is one File or Dir")
        templates[name] = TextTemplate(f"the FileName of output {name}", file_name.template, spec.transformers)
    return templates


def _iterate_file_names(python_type: Any) -> Iterator[Any]:
    metadata = (item for hint in walk(expand(python_type)) for item in getattr(hint, "__metadata__", ()))
    return (item for item in metadata if item is FileName or isinstance(item, FileName))


def _list_field_hints(python_type: Any, engine: TypeEngine) -> list[Any]:
    """Return the annotations of the fields of the records in `python_type`."""
    with suppress(TypeTransformerFailedError, DefinitionError):  # The type may have only a converter.
        parts = engine.transformer(python_type).reachable
        return [hint for part in parts for hint in vars(part).get("hints", {}).values()]
    return []


def _is_one_file(python_type: Any) -> bool:
    if (inner := unwrap(python_type)) is not python_type:
        return _is_one_file(inner)
    if is_union(python_type):
        return all(member is NoneType or _is_one_file(member) for member in get_args(python_type))
    return isinstance(python_type, type) and issubclass(python_type, File | Dir)
