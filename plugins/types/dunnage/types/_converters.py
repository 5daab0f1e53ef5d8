"""Select, once for each declared type, how an output is converted to a value."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import NoneType
from typing import Annotated, Any, Union, get_args, get_origin

from dunnage._definition.redactor import Redactor
from dunnage._definition.streams import get_stream
from dunnage._staging.outputs.output import ConverterFactory, OutputType
from dunnage._staging.outputs.writer import OutputWriter
from dunnage._types.engine import ContainerForm, TypeEngine, TypeTransformer
from dunnage._types.hints import expand, get_type_name, is_union, unwrap, walk
from dunnage._types.sidecars import Sidecars
from dunnage.errors import DefinitionError, NoTransformerError, OutputError, TypeTransformerFailedError
from dunnage.plugins import Offer
from dunnage.storage._dir import Dir
from dunnage.storage._file import File
from dunnage.types._context import convert_at, read_as_output
from dunnage.types._declared import StandardOutput, read_outputs
from dunnage.types._futures import check_futures
from dunnage.types._output import Converter, Output
lazy from dunnage.types import literals
lazy from dunnage.types._from_text import is_made_from_text

_HOOK = "dunnage_converters"
_SCALARS = (NoneType, bool, int, float, str)


class StandardConverterFactory(ConverterFactory):
    """Reads a type with the converter that a plugin offers for it, or else with its transformer."""

    def declare_output(self, name: str, python_type: Any, output_names: Collection[str]) -> StandardOutput:
        return StandardOutput(name, python_type, self._analyze_output(python_type), self.engine, output_names)

    def read_outputs(
        self, outputs: Mapping[str, Any], directories: Collection[str], writer: OutputWriter, redactor: Redactor
    ) -> dict[str, Any]:
        return read_outputs(outputs, directories, writer, redactor)

    def _analyze_output(self, python_type: Any) -> OutputType:
        all_members = _list_members(python_type)
        members = [member for member in all_members if member is not NoneType]
        if any(map(get_stream, members)):
            raise DefinitionError("a stream is always present, so it cannot be part of a union")
        convert = make_converter(python_type, self.engine)
        is_collection = bool(members) and all(_is_collection(member, self.engine) for member in members)
        return OutputType(
            convert,
            is_optional=len(members) < len(all_members),
            is_collection=is_collection,
            is_directory=is_collection or (bool(members) and all(map(_is_dir, members))),
            is_scalar=_is_scalar(python_type, self.engine),
        )

    def check_input(self, python_type: Any) -> None:
        for part in _find_annotated_parts(python_type, self.engine):
            metadata = ", ".join(map(repr, part.__metadata__))
            raise TypeTransformerFailedError(
                f"{metadata} says how an output is read, and an input is never written so. "
                f"Declare {get_type_name(unwrap(part))}, which the container sees as JSON, or a File."
            )

    def check_futures(
        self, transformer: TypeTransformer[Any], value: Any
    ) -> Iterator[tuple[TypeTransformer[Any], Any]]:
        return check_futures(transformer, value)


def make_converter(python_type: Any, engine: TypeEngine) -> Converter:
    """Return the function that reads an output of this type."""
    return partial(read_as_output, _build_converter(python_type, engine))


def _list_members(python_type: Any) -> tuple[Any, ...]:
    """Return the members of a union, or the type itself."""
    *_, bare = _iterate_layers(python_type)
    return get_args(bare) if is_union(bare) else (python_type,)


def _is_dir(python_type: Any) -> bool:
    *_, bare = _iterate_layers(python_type)
    return isinstance(bare, type) and issubclass(bare, Dir)


def _is_collection(python_type: Any, engine: TypeEngine) -> bool:
    """Return whether a type is a list or a dict with a file for each item, which is returned or converted."""
    *_, bare = layers = list(_iterate_layers(python_type))
    if any(_find_offer(layer, engine) for layer in layers):
        return False
    if any(_find_annotated_parts(bare, engine)):
        return True
    with suppress(NoTransformerError):
        return engine.transformer(bare).form is ContainerForm.FILES
    return False


def _is_scalar(python_type: Any, engine: TypeEngine) -> bool:
    """Return whether a type is a JSON scalar or a union of them, and only this package decides how it is read."""
    members = get_args(python_type) if is_union(python_type) else (python_type,)
    return all(member in _SCALARS for member in members) and all(
        not _find_offer(hint, engine) and type(engine.transformer(hint)).__module__.startswith(f"{__package__}.")
        for hint in (python_type, *members)
    )


def _build_converter(python_type: Any, engine: TypeEngine) -> Converter:
    *wrappers, bare = _iterate_layers(python_type)
    # The metadata of a union applies to its members instead.
    for hint in (bare,) if is_union(bare) else (*wrappers, bare):
        if offer := _find_offer(hint, engine):
            converter: Converter = offer.load()(python_type if hint is bare else hint, engine)
            return converter
    if is_union(bare):
        metadata = [item for wrapper in wrappers for item in getattr(wrapper, "__metadata__", ())]
        return _build_union_converter([_annotate_member(member, metadata) for member in get_args(bare)], engine)
    if any(_find_offer(part, engine) for part in walk(expand(bare))):
        return _build_collection_converter(python_type, bare, engine)
    try:
        return _build_form_converter(engine.transformer(python_type))
    except NoTransformerError:
        engine.plugins.find_offer(_HOOK, bare)  # This raises if a plugin's predicate did.
        # A plugin that failed to load may be the one that knows this class.
        if engine.plugins.format_load_errors() or not is_made_from_text(bare):
            raise
        return lambda output: bare(output.read_text())


def _build_union_converter(members: list[Any], engine: TypeEngine) -> Converter:
    """Try the members in order. Those read as JSON are tried as one union, which selects the best match."""
    json_members = [member for member in members if _is_read_as_json(member, engine)]
    converters = []
    # None comes last, so that an optional str can be the text "null".
    for member in sorted(members, key=lambda member: member is NoneType):
        if not any(member is other for other in json_members):
            converters.append(_build_converter(member, engine))
        elif member is json_members[0]:
            converters.append(_build_json_converter(engine.transformer(Union[*json_members])))
    return _build_first_match_converter(converters)


def _is_read_as_json(python_type: Any, engine: TypeEngine) -> bool:
    if any(_find_offer(part, engine) for part in walk(expand(python_type))):
        return False
    try:
        return all(variant.form is ContainerForm.JSON for variant in engine.transformer(python_type).variants)
    except NoTransformerError:
        return False


def _find_offer(hint: Any, engine: TypeEngine) -> Offer | None:
    """Return a plugin's converter. A predicate that raises is skipped, so that it cannot break other types."""
    return engine.plugins.find_offer(_HOOK, hint, ignore_errors=True)


def _build_collection_converter(python_type: Any, bare: Any, engine: TypeEngine) -> Converter:
    """Convert a type whose items have a converter. A list or a dict is a directory, with a file for each item."""
    origin, arguments = get_origin(bare), get_args(bare)
    is_dict = origin in (dict, frozendict, Mapping) and arguments[0] is str
    needs_directory = any(_find_annotated_parts(bare, engine))
    if not is_dict and origin not in (list, Sequence):
        if needs_directory:
            raise TypeTransformerFailedError(f"only a list or a dict[str, ...] can hold files to parse, not {bare}")
        return _build_form_converter(engine.transformer(python_type))
    read_item, read_file = _build_converter(arguments[-1], engine), None
    if not needs_directory:
        with suppress(NoTransformerError):
            read_file = _build_form_converter(engine.transformer(python_type))

    def convert(output: Output) -> Any:
        if read_file and (not output.is_dir or engine.transformer(python_type).form is ContainerForm.FILES):
            return read_file(output)
        items = {name: _read_child(read_item, name, output.at(path)) for name, path in output.children().items()}
        return (frozendict(items) if origin is frozendict else items) if is_dict else list(items.values())

    return convert


def _read_child(read: Converter, name: str, child: Output) -> Any:
    try:
        return convert_at(f"[{name!r}]", read, child)
    except OutputError as error:
        raise TypeTransformerFailedError(str(error), f"[{name!r}]") from error


def _find_annotated_parts(python_type: Any, engine: TypeEngine) -> Iterator[Any]:
    """Yield the parts of a type that have a converter only because of their annotation."""
    for part in walk(expand(python_type)):
        if get_origin(part) is Annotated and _find_offer(part, engine) and not _find_offer(unwrap(part), engine):
            yield part


def _annotate_member(member: Any, metadata: list[Any]) -> Any:
    """Return a member of a union, annotated with the union's metadata that applies to it."""
    has_file = any(isinstance(part, type) and issubclass(part, File) for part in walk(expand(member)))
    applicable = [item for item in metadata if has_file or not isinstance(item, Sidecars)]
    return Annotated[member, *applicable] if applicable and member is not NoneType else member


def _build_form_converter(transformer: TypeTransformer[Any]) -> Converter:
    match transformer.form:
        case ContainerForm.TEXT:
            # In a str, a byte-order mark is one more character.
            *_, bare = _iterate_layers(transformer.python_type)
            encoding = "utf-8" if bare is str else "utf-8-sig"
            return lambda output: transformer.from_text(output.read_text(encoding))
        case ContainerForm.JSON:
            return _build_json_converter(transformer)
        case ContainerForm.BYTES:
            return lambda output: transformer.from_json(output.read_bytes())
        case ContainerForm.FILE:
            return lambda output: transformer.from_text(output.path)
        case ContainerForm.FILES:
            declared = [sidecars for part in transformer.reachable if (sidecars := getattr(part, "sidecars", None))]
            if isinstance(transformer.get_literal_type().kind, literals.MapType):
                return lambda output: transformer.from_json(_list_main_files(output, declared))
            return lambda output: transformer.from_json(list(_list_main_files(output, declared).values()))


def _build_json_converter(transformer: TypeTransformer[Any]) -> Converter:
    return lambda output: transformer.from_json(output.read_json(all_digits=transformer.needs_all_digits))


def _list_main_files(directory: Output, declared: list[Sidecars]) -> dict[str, str]:
    """Return the entries of `directory`, except sidecars, which are relocated with their main files."""
    children = directory.children()
    sidecar_names = {sidecar for sidecars in declared for name in children for sidecar, _ in sidecars.list_names(name)}
    return {name: path for name, path in children.items() if name not in sidecar_names}


def _build_first_match_converter(converters: list[Converter]) -> Converter:
    def convert(output: Output) -> Any:
        reasons = []
        for converter in converters:
            try:
                return converter(output)
            except (OutputError, TypeTransformerFailedError, ValueError) as error:
                reasons.append(str(error))
        raise OutputError("; ".join(dict.fromkeys(reasons)))

    return convert


def _iterate_layers(python_type: Any) -> Iterator[Any]:
    """Yield a type and each type that it wraps, down to the bare type."""
    yield python_type
    if (inner := unwrap(python_type)) is not python_type:
        yield from _iterate_layers(inner)
