"""`future[key]`."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from dunnage._execution.futures import GraphFuture, TaskFuture
from dunnage._types.hints import get_base_type, get_type_name, is_union, unwrap
from dunnage.graphs._nodes import DerivedFuture, Node, get_label, get_origin


def select_item(source: GraphFuture[Any], key: Any) -> GraphFuture[Any]:
    """Return a future of the output that `key` selects, or else of `source.result()[key]`."""
    hint = source._declared_type
    while unwrap(hint) is not hint:
        hint = unwrap(hint)
    if isinstance(source, TaskFuture):
        if source._is_tuple and isinstance(key, int):
            return source._select_output(list(source._outputs)[key])
        if isinstance(key, str) and (key in source._outputs or (source._outputs and not _accepts_key(hint, key))):
            return source._select_output(key)
    if not _accepts_key(hint, key):
        raise TypeError(
            f"a future of {get_type_name(hint)} has no item {key!r}. Pass the future itself, or use future.then(...)."
        )
    label = f"{get_label(source)}[{key if isinstance(key, int) else '…'}]"
    node = Node([source])
    future = DerivedFuture[Any](node, _get_item_type(hint, key), label)

    def set_result() -> None:
        result = source.result()
        node.origin = get_origin([source])
        try:
            item = result[key]
        except IndexError:
            raise IndexError(f"{label} is out of range: the length of the result is {len(result)}") from None
        node.set_result(item)

    node.wait_for([source], set_result)
    return future


def _accepts_key(hint: Any, key: Any) -> bool:
    """Return False if `key` selects no item from any value of the type `hint`. A str or bytes has no items."""
    cls = get_base_type(hint)
    if cls is Any or is_union(hint) or not isinstance(cls, type):
        return True
    if issubclass(cls, Sequence):
        return isinstance(key, int | slice) and not issubclass(cls, str | bytes)
    return hasattr(cls, "__getitem__")


def _get_item_type(hint: Any, key: Any) -> Any:
    cls, arguments = get_base_type(hint), get_args(hint)
    if cls in (list, Sequence) or (cls is tuple and ... in arguments):
        return hint if isinstance(key, slice) else next(iter(arguments), Any)
    return arguments[1] if cls in (dict, frozendict, Mapping) and arguments else Any
