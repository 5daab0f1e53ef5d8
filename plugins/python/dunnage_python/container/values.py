"""The codecs of collections and unions, and the table of all codecs."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .codec import Codec
from .files import FileContext
from .records import DataclassCodec, ModelCodec, RecordCodec, TupleCodec, TypedDictCodec
from .references import FileBackedCodec, FileCodec, TableCodec, TableReferenceCodec
from .result_errors import ResultError, make_mismatch_error
from .scalars import (
    AdapterCodec,
    AnyCodec,
    BytesCodec,
    ChoiceCodec,
    DatetimeCodec,
    FlagCodec,
    IsoCodec,
    PrimitiveCodec,
    RegisteredCodec,
    TextCodec,
    TimedeltaCodec,
)
from .shims import make_frozendict


class SequenceCodec(Codec):
    def decode(self, data: Any, context: FileContext) -> Any:
        item = self.codecs[self.entry["item"]]
        if item.passthrough_classes.issuperset(map(type, data)):
            return self.cls(data)
        return self.cls([item.decode(part, context) for part in data])

    def encode(self, value: Any, context: FileContext) -> Any:
        item = self.codecs[self.entry["item"]]
        if item.passthrough_classes.issuperset(map(type, self.validate(value))):
            return list(value)
        return [item.encode_at(f"[{index}]", part, context) for index, part in enumerate(value)]

    def validate(self, value: Any) -> Any:
        if not isinstance(value, tuple(self.objects[index] for index in self.entry["accepted_classes"])):
            raise make_mismatch_error(self.cls.__name__, value)
        return value


class MappingCodec(Codec):
    """A key whose data is not a str is its JSON text."""

    def decode(self, data: Any, context: FileContext) -> Any:
        key_codec, value_codec = self.codecs[self.entry["key"]], self.codecs[self.entry["item"]]
        parse_key = str if "str" in key_codec.entry["json_types"] else json.loads
        return (self.cls or make_frozendict)(
            (key_codec.decode(parse_key(key), context), value_codec.decode(item, context)) for key, item in data.items()
        )

    def encode(self, value: Any, context: FileContext) -> Any:
        key_codec, value_codec = self.codecs[self.entry["key"]], self.codecs[self.entry["item"]]
        data = {}
        for key, item in self.validate(value).items():
            segment = f"[{key!r}]"
            key_data = key_codec.encode_at(f"{segment}, as a key", key, context)
            if not isinstance(key_data, str):
                if isinstance(key_codec, AnyCodec):
                    raise make_mismatch_error("a str key, because the type of the keys is not declared", key)
                key_data = json.dumps(key_data)
            data[key_data] = value_codec.encode_at(segment, item, context)
        return data

    def validate(self, value: Any) -> Mapping[Any, Any]:
        if not isinstance(value, Mapping):
            raise make_mismatch_error("dict", value)
        return value


class UnionCodec(Codec):
    """The caller has checked that the data identifies the member."""

    def decode(self, data: Any, context: FileContext) -> Any:
        return max(self.list_members(), key=lambda member: member.match_data(data)).decode(data, context)

    def encode(self, value: Any, context: FileContext) -> Any:
        errors = []
        for member in sorted(self.list_members(), key=lambda member: member.cls is not type(value)):
            try:
                return member.encode(value, context)
            except ResultError as error:
                errors.append(error)
        raise next((error for error in errors if error.path), make_mismatch_error(self.name, value))

    def list_members(self) -> list[Codec]:
        return [self.codecs[index] for index in self.entry["members"]]


_CODEC_CLASSES: dict[str, type[Codec]] = {
    "adapter": AdapterCodec,
    "any": AnyCodec,
    "bytes": BytesCodec,
    "choice": ChoiceCodec,
    "dataclass": DataclassCodec,
    "file": FileCodec,
    "file_backed": FileBackedCodec,
    "flag": FlagCodec,
    "iso": IsoCodec,
    "datetime": DatetimeCodec,
    "mapping": MappingCodec,
    "model": ModelCodec,
    "primitive": PrimitiveCodec,
    "record": RecordCodec,
    "registered": RegisteredCodec,
    "sequence": SequenceCodec,
    "table": TableCodec,
    "table_reference": TableReferenceCodec,
    "text": TextCodec,
    "timedelta": TimedeltaCodec,
    "tuple": TupleCodec,
    "typed_dict": TypedDictCodec,
    "union": UnionCodec,
}


def make_codecs(entries: list[dict[str, Any]], objects: list[Any]) -> list[Codec]:
    codecs: list[Codec] = []
    for entry in entries:
        codecs.append(_CODEC_CLASSES[entry["codec"]](entry, codecs, objects))
    return codecs
