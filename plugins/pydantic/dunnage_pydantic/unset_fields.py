"""Carry `model_fields_set`, which `exclude_unset` reads, in the data of a model that is restored."""

from collections.abc import Collection
from typing import Any

from dunnage.types import Convert, is_restoring

_UNSET_KEY = "__dunnage_unset__"  # A Python task's container has the same constant.


def wrap_encoder(encode: Convert, optional_names: Collection[str], coerce_to_instance: Convert) -> Convert:
    """Return an encoder that lists the fields among `optional_names` that an instance did not set."""

    def encode_with_unset_fields(value: Any) -> Any:
        if not is_restoring():
            return encode(value)
        data = encode(instance := coerce_to_instance(value))
        unset_names = [name for name in optional_names if name not in instance.model_fields_set]
        return data | {_UNSET_KEY: unset_names} if unset_names else data

    return encode_with_unset_fields


def wrap_decoder(decode: Convert, *, has_raw_input: bool) -> Convert:
    """Return a decoder that applies that list. With `has_raw_input`, Pydantic itself may read the nested models."""

    def decode_with_unset_fields(data: Any) -> Any:
        if not is_restoring():
            return decode(data)
        unset_names = (data := dict(data)).pop(_UNSET_KEY, ()) if type(data) is dict else ()
        instance = decode(_remove_unset_keys(data) if has_raw_input else data)
        instance.model_fields_set.difference_update(unset_names)
        return instance

    return decode_with_unset_fields


def _remove_unset_keys(data: Any) -> Any:
    if type(data) is dict:
        return {key: _remove_unset_keys(item) for key, item in data.items() if key != _UNSET_KEY}
    return list(map(_remove_unset_keys, data)) if type(data) is list else data
