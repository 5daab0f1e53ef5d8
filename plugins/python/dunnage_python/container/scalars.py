"""The codecs of types that have no parts."""

from __future__ import annotations

import base64
import datetime
import enum
import functools
import numbers
import operator
import re
from collections.abc import Mapping
from typing import Any

from .codec import Codec
from .files import FileContext
from .result_errors import ResultError, make_mismatch_error

_PRIMITIVE_CLASSES = frozenset([type(None), bool, int, float, str])
_DURATION_PATTERN = r"(-?)P(?:(\d+)Y)?(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(?:\.(\d+))?S)?"


class PrimitiveCodec(Codec):
    """None, bool, int, float or str. NumPy's scalars are numbers, as in the type engine."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.passthrough_classes = frozenset([self.cls])

    def decode(self, data: Any, context: FileContext) -> Any:
        return data

    def encode(self, value: Any, context: FileContext) -> Any:
        if type(value) is self.cls:
            return value
        primitive = _to_primitive(value)
        if type(primitive) is self.cls:
            return primitive
        if self.cls is float and type(primitive) is int and abs(primitive) < 2**1023 and float(primitive) == primitive:
            return float(primitive)
        raise make_mismatch_error(self.name, value)


class AnyCodec(Codec):
    """A value with no declared type, which is JSON data."""

    passthrough_classes = _PRIMITIVE_CLASSES

    def decode(self, data: Any, context: FileContext) -> Any:
        return data

    def encode(self, value: Any, context: FileContext) -> Any:
        if type(primitive := _to_primitive(value)) in _PRIMITIVE_CLASSES:
            return primitive
        if isinstance(value, (list, tuple)):
            return [self.encode_at(f"[{index}]", item, context) for index, item in enumerate(value)]
        if isinstance(value, Mapping) and all(type(key) is str for key in value):
            return {key: self.encode_at(f"[{key!r}]", item, context) for key, item in value.items()}
        raise make_mismatch_error("JSON data with str keys, because its type is not declared", value)


class BytesCodec(Codec):
    def decode(self, data: Any, context: FileContext) -> bytes:
        if isinstance(data, dict):
            return base64.b64decode(data["base64"])
        return data.encode() if self.entry["prefers_text"] else base64.b64decode(data)

    def encode(self, value: Any, context: FileContext) -> Any:
        text = base64.b64encode(self.validate(value)).decode()
        return {"base64": text} if self.entry["prefers_text"] else text

    def validate(self, value: Any) -> bytes:
        if not isinstance(value, (bytes, bytearray)):
            raise make_mismatch_error("bytes", value)
        return bytes(value)


class TextCodec(Codec):
    """A path, a UUID or a decimal."""

    def decode(self, data: Any, context: FileContext) -> Any:
        return self.cls(data)

    def encode(self, value: Any, context: FileContext) -> Any:
        if not isinstance(value, self.cls):
            raise make_mismatch_error(self.name, value)
        return str(value)


class IsoCodec(Codec):
    """A datetime, a date or a time."""

    def decode(self, data: Any, context: FileContext) -> Any:
        return self.cls.fromisoformat(data.replace("Z", "+00:00"))  # Python 3.10 rejects the Z.

    def encode(self, value: Any, context: FileContext) -> Any:
        if not isinstance(value, self.cls) or (self.cls is datetime.date and isinstance(value, datetime.datetime)):
            raise make_mismatch_error(self.name, value)
        if getattr(value, "tzinfo", None) and value.utcoffset() is None:
            raise make_mismatch_error(f"a {self.name} that has a fixed UTC offset or no zone", value)
        return value.isoformat()


class DatetimeCodec(IsoCodec):
    """A datetime. As in RFC 9557, the name of its zone follows in brackets."""

    def decode(self, data: Any, context: FileContext) -> Any:
        text, _, zone_name = data.removesuffix("]").partition("[")
        value = super().decode(text, context)
        if not zone_name:
            return value
        import zoneinfo

        zone = zoneinfo.ZoneInfo(zone_name)
        local_value = value.replace(tzinfo=zone)
        return local_value if local_value.utcoffset() == value.utcoffset() else value.astimezone(zone)

    def encode(self, value: Any, context: FileContext) -> Any:
        text = super().encode(value, context)
        if zone_name := getattr(value.tzinfo, "key", None):
            return f"{text}[{zone_name}]"
        if value.tzinfo and value.tzinfo.utcoffset(None) is None:
            raise make_mismatch_error("a datetime with a ZoneInfo or a fixed UTC offset", value)
        return text


class TimedeltaCodec(Codec):
    def decode(self, data: Any, context: FileContext) -> Any:
        if not isinstance(data, str):
            return datetime.timedelta(seconds=data)
        sign, *counts, fraction = re.findall(_DURATION_PATTERN, data)[0]
        years, days, hours, minutes, seconds = (int(count or 0) for count in counts)
        duration = datetime.timedelta(years * 365 + days, seconds, int(fraction.ljust(6, "0")), 0, minutes, hours)
        return -duration if sign else duration

    def encode(self, value: Any, context: FileContext) -> Any:
        if not isinstance(value, datetime.timedelta):
            raise make_mismatch_error(self.name, value)
        if "float" in self.entry["json_types"] and abs(seconds := value.total_seconds()) < 1e9:
            return seconds
        return datetime.timedelta.__str__(value)


class ChoiceCodec(Codec):
    """An enum or a `Literal`. The entry has the data of each allowed value."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._choices = [(self.objects[index], data) for index, data in self.entry["choices"]]
        self._values_by_data = {repr(data): value for value, data in reversed(self._choices)}

    def decode(self, data: Any, context: FileContext) -> Any:
        return self._values_by_data[repr(data)]

    def encode(self, value: Any, context: FileContext) -> Any:
        primitive = _to_primitive(value)
        for choice, data in self._choices:
            if type(choice) is type(primitive) and choice == primitive:
                return data
        raise make_mismatch_error(self.name, value)

    def match_data(self, data: Any) -> int:
        return 2 * (repr(data) in self._values_by_data)


class FlagCodec(Codec):
    def decode(self, data: Any, context: FileContext) -> Any:
        if isinstance(data, int) or data.lstrip("-").isdigit():
            return self.cls(int(data))
        return functools.reduce(operator.or_, (self.cls[name] for name in data.split("|")))

    def encode(self, value: Any, context: FileContext) -> Any:
        if type(value) is not self.cls:
            raise make_mismatch_error(self.name, value)
        return value.value if "int" in self.entry["json_types"] else str(value.value)


class RegisteredCodec(AnyCodec):
    """A class that was passed to `TypeEngine.register`, whose functions are shipped."""

    passthrough_classes = frozenset()

    def decode(self, data: Any, context: FileContext) -> Any:
        return self.objects[self.entry["from_json"]](data)

    def encode(self, value: Any, context: FileContext) -> Any:
        if not isinstance(value, self.cls):
            raise make_mismatch_error(self.name, value)
        return AnyCodec(self.entry, self.codecs, self.objects).encode(
            self.objects[self.entry["to_json"]](value), context
        )


class AdapterCodec(Codec):
    """A type whose JSON is defined by Pydantic, such as a URL."""

    @functools.cached_property
    def _adapter(self) -> Any:
        import pydantic

        return pydantic.TypeAdapter(self.cls)

    def decode(self, data: Any, context: FileContext) -> Any:
        return self._adapter.validate_python(data, strict=False)

    def encode(self, value: Any, context: FileContext) -> Any:
        try:
            return self._adapter.dump_python(value, mode="json", by_alias=True, round_trip=True, warnings="error")
        except ValueError as error:
            raise ResultError(str(error)) from None


def _to_primitive(value: Any) -> Any:
    """Return the bool, int, float or str that equals `value`, or `value` itself if there is none."""
    if type(value) in _PRIMITIVE_CLASSES or isinstance(value, enum.Enum):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real) and (float(value) == value or value != value):
        return float(value)
    return bool(value) if type(value).__module__ == "numpy" and type(value).__name__ in ("bool", "bool_") else value
