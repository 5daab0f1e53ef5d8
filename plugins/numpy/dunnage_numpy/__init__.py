"""NumPy arrays as inputs and outputs of Dunnage tasks."""

import sys
from typing import Any, get_origin

from dunnage import Offer, hookimpl


def _is_array_type(hint: Any) -> bool:
    # A program that declares an array has already imported NumPy.
    cls = get_origin(hint) or hint
    return isinstance(cls, type) and cls is getattr(sys.modules.get("numpy"), "ndarray", None)


@hookimpl
def dunnage_transformers() -> list[Offer]:
    return [Offer(_is_array_type, "dunnage_numpy.transformer:ArrayTransformer")]
