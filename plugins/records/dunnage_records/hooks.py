"""Hook implementations: transformers of tuples and TypedDicts, the MessagePack packer, and a type guesser."""

from typing import Any, get_args, get_origin

from dunnage import Offer, hookimpl
from dunnage.plugins import Priority


def _is_fixed_tuple(hint: Any) -> bool:
    return get_origin(hint) is tuple and hasattr(hint, "__args__") and ... not in get_args(hint)


def _is_subclass_with_attribute(hint: Any, base: type, attribute: str) -> bool:
    cls = get_origin(hint) or hint
    return isinstance(cls, type) and issubclass(cls, base) and hasattr(cls, attribute)


@hookimpl
def dunnage_transformers() -> list[Offer]:
    return [
        Offer(_is_fixed_tuple, "dunnage_records.tuples:TupleTransformer", Priority.BUILT_IN),
        Offer(
            lambda hint: _is_subclass_with_attribute(hint, tuple, "_fields"),
            "dunnage_records.tuples:NamedTupleTransformer",
            Priority.FAMILY,
        ),
        Offer(
            lambda hint: _is_subclass_with_attribute(hint, dict, "__total__"),
            "dunnage_records.typed_dicts:TypedDictTransformer",
            Priority.FAMILY,
        ),
    ]


@hookimpl
def dunnage_type_guessers() -> list[Offer]:
    return [Offer(lambda literal_type: True, "dunnage_records.guessing:guess_builtin_type", Priority.FALLBACK)]


@hookimpl
def dunnage_packers() -> list[Offer]:
    return [Offer("msgpack", "dunnage_records.packing", Priority.BUILT_IN)]
