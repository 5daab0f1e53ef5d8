"""Split what a batched function returns into the results of its items."""

from collections.abc import Iterator, Sequence
from typing import Any


class BatchResultError(Exception):
    """The function returned something other than one result for each item."""


def split_batch_result(returned: Any, item_count: int) -> list[Any]:
    """Return the items of a sequence, an iterator or an array. Raises BatchResultError for another type or length."""
    is_array = hasattr(returned, "__array__") and getattr(returned, "ndim", 0) > 0 and not hasattr(returned, "columns")
    if isinstance(returned, (str, bytes, bytearray)) or not (is_array or isinstance(returned, (Sequence, Iterator))):
        raise BatchResultError(f"with batch_size, the function must return a list, not {type(returned).__name__}")
    if len(values := list(returned)) != item_count:
        raise BatchResultError(
            f"the function returned a list of length {len(values)} for a batch of size {item_count}. "
            "It must return one result for each item, in the same order."
        )
    return values
