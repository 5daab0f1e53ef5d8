"""The transformers of `Annotated`, aliases, `NewType` and other hints that wrap a type."""

from typing import Annotated, Any

from dunnage._types.engine import TypeEngine, TypeTransformer
from dunnage._types.hints import expand, get_type_name, rewrite, unwrap, walk
from dunnage._types.relocation import Temporary
from dunnage._types.sidecars import Sidecars
from dunnage.errors import DefinitionError
from dunnage.storage._dir import Dir
from dunnage.storage._file import File


def make_unwrapped_transformer(python_type: Any, engine: TypeEngine) -> TypeTransformer[Any]:
    """Return the transformer of the type that `python_type` wraps. `Annotated[T, SomeTransformer]` selects one."""
    inner = unwrap(python_type)
    metadata = getattr(python_type, "__metadata__", ())
    if sidecars := [item for item in metadata if isinstance(item, Sidecars)]:
        if not any(map(_is_file, walk(inner := expand(inner)))):
            raise DefinitionError(f"{sidecars[0]!r} applies to a File, but {get_type_name(inner)} contains none")
        inner = rewrite(inner, lambda part: Annotated[part, *sidecars] if _is_file(part) else part)
    if any(item is Temporary for item in metadata):
        if not any(map(_is_file_or_dir, walk(inner := expand(inner)))):
            raise DefinitionError(
                f"Temporary applies to a File or a Dir, but {get_type_name(inner)} contains none. "
                "In a class, annotate the field instead."
            )
        inner = rewrite(inner, lambda part: Annotated[part, Temporary] if _is_file_or_dir(part) else part)
    if classes := [item for item in metadata if isinstance(item, type) and issubclass(item, TypeTransformer)]:
        *inner_classes, outer_class = classes
        return outer_class(Annotated[inner, *inner_classes] if inner_classes else inner, engine)
    return engine.transformer(inner)


def _is_file_or_dir(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, (File, Dir))


def _is_file(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, File)
