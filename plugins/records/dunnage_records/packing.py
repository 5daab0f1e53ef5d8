"""The MessagePack packer. It uses msgspec, which takes half the time of msgpack for the same bytes."""

from typing import Any

from msgspec import msgpack

_SCALAR_CONVERSIONS: frozendict[type, Any] = frozendict(
    {str: str.__str__, int: int.__int__, float: float.__float__, bytes: bytes}
)


def packb(data: Any) -> bytes:
    """Return the MessagePack of plain `data`."""
    return msgpack.encode(data, enc_hook=_convert_subclass)


def unpackb(content: bytes, *, strict_map_key: bool) -> Any:
    """Return the data in `content`. Keys of any type are accepted."""
    return msgpack.decode(content)


def _convert_subclass(value: object) -> object:
    """Return an instance of a subclass of a scalar type, such as `numpy.float64`, as that type."""
    for cls, convert in _SCALAR_CONVERSIONS.items():
        if isinstance(value, cls):
            return convert(value)
    raise TypeError(f"cannot serialize {type(value).__name__!r}")
