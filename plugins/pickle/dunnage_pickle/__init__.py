"""Pickle for Dunnage's unannotated and Any values."""

from inspect import Parameter
from typing import Any

from dunnage import Offer, hookimpl

TAG = "FlytePickle"


@hookimpl
def dunnage_transformers() -> list[Offer]:
    return [Offer(lambda hint: hint is Any or hint is Parameter.empty, "dunnage_pickle.transformer:PickleTransformer")]


@hookimpl
def dunnage_type_guessers() -> list[Offer]:
    return [Offer(_has_pickled_variant, "dunnage_pickle.transformer:guess_union_type")]


def _has_pickled_variant(literal_type: Any) -> bool:
    return any(variant.tag == TAG for variant in getattr(literal_type.kind, "variants", ()))
