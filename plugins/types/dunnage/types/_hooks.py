"""The entry point: offers for the built-in types. Their priority is low, so another plugin's offer overrides them.

Every program imports this module, so it refers to the transformers by name and imports none of them.
"""

from collections import OrderedDict, abc, deque
from collections.abc import Callable
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

from dunnage._types.hints import get_base_type, is_union, unwrap
from dunnage._types.relocation import Temporary
from dunnage._types.sidecars import Sidecars
from dunnage.hookspecs import hookimpl
from dunnage.plugins import Offer, Priority
from dunnage.storage._dir import Dir
from dunnage.storage._file import File

# The classes that each origin accepts. Decoding returns the first.
SEQUENCE_CLASSES: dict[Any, tuple[type[Any], ...]] = {
    list: (list,),
    tuple: (tuple,),
    deque: (deque,),
    set: (set, frozenset),
    frozenset: (frozenset, set),
    abc.Sequence: (list, tuple),
    abc.MutableSequence: (list,),
    abc.Set: (set, frozenset),
    abc.MutableSet: (set,),
}
_TABLE_CLASSES = {("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table")}


def _match_exactly(*classes: Any) -> Callable[[Any], bool]:
    """Return a predicate for `classes`. A subclass does not match, since it would be decoded as its base class."""
    return lambda hint: any(get_base_type(hint) is cls for cls in classes)


def _match_by_name(module: str, *names: str) -> Callable[[Any], bool]:
    """Return a predicate for the classes called `names` in `module`, without importing that module."""
    return lambda hint: isinstance(hint, type) and hint.__module__.split(".")[0] == module and hint.__name__ in names


def _is_subclass(hint: Any, *bases: type) -> bool:
    return isinstance(cls := get_base_type(hint), type) and issubclass(cls, bases)


def _is_file_or_dir(hint: Any) -> bool:
    if get_origin(hint) is Annotated:
        is_file = _is_subclass(unwrap(hint), File)
        return _is_subclass(unwrap(hint), File, Dir) and all(
            item is Temporary or (is_file and isinstance(item, Sidecars)) for item in hint.__metadata__
        )
    return _is_subclass(hint, File, Dir)


def _is_dataframe(hint: Any) -> bool:
    if get_origin(hint) is Annotated:
        return _is_dataframe(unwrap(hint)) and any(isinstance(item, dict) for item in hint.__metadata__)
    return any(map(_match_by_name("dunnage", "DataFrame"), getattr(get_base_type(hint), "__mro__", ())))


def _is_table_class(hint: Any) -> bool:
    return isinstance(hint, type) and (hint.__module__.split(".")[0], hint.__name__) in _TABLE_CLASSES


def _is_sequence(hint: Any) -> bool:
    is_fixed_tuple = get_origin(hint) is tuple and hasattr(hint, "__args__") and ... not in get_args(hint)
    return not is_fixed_tuple and _match_exactly(*SEQUENCE_CLASSES)(hint)


_PREDICATES: dict[str, Callable[[Any], bool]] = {
    "scalars:NoneTransformer": _match_exactly(NoneType),
    "scalars:BoolTransformer": _match_exactly(bool),
    "scalars:IntTransformer": _match_exactly(int),
    "scalars:FloatTransformer": _match_exactly(float),
    "scalars:StrTransformer": _match_exactly(str),
    "bytes:BytesTransformer": _match_exactly(bytes),
    "textual:DecimalTransformer": _match_by_name("decimal", "Decimal"),
    "textual:PathTransformer": _match_by_name(
        "pathlib", "Path", "PosixPath", "PurePath", "PurePosixPath", "PureWindowsPath"
    ),
    "textual:UUIDTransformer": _match_by_name("uuid", "UUID"),
    "sequences:SequenceTransformer": _is_sequence,
    "mappings:MappingTransformer": _match_exactly(dict, frozendict, OrderedDict, abc.Mapping, abc.MutableMapping),
    "unions:UnionTransformer": is_union,
    "untyped:AnyTransformer": _match_exactly(Any),
    "references:ReferenceTransformer": _is_file_or_dir,
    "dataframes:DataFrameTransformer": _is_dataframe,
}


@hookimpl
def dunnage_transformers() -> list[Offer]:
    return [
        *(Offer(predicate, f"dunnage.types._{target}", Priority.BUILT_IN) for target, predicate in _PREDICATES.items()),
        Offer(
            lambda hint: unwrap(hint) is not hint,
            "dunnage.types._wrappers:make_unwrapped_transformer",
            Priority.FALLBACK,
        ),
        # This offer only names the missing package, so even another plugin's fallback overrides it.
        Offer(_is_table_class, "dunnage.types._dataframes:reject_table_class", Priority.FALLBACK - 1),
    ]


@hookimpl
def dunnage_converters() -> list[Offer]:
    return [Offer("default", "dunnage.types._converters:StandardConverterFactory", Priority.BUILT_IN)]
