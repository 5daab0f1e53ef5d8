"""The codecs of classes with fields. A field's entry has its `name`, its JSON `key` and its `type`."""

from __future__ import annotations

import copy
from typing import Any

from .codec import Codec
from .files import FileContext
from .result_errors import ResultError, make_mismatch_error

_UNSET_KEY = "__dunnage_unset__"  # It lists the fields that are not in a model's `model_fields_set`.


class TupleCodec(Codec):
    """A tuple of fixed length, or a named tuple."""

    def decode(self, data: Any, context: FileContext) -> Any:
        pairs = zip(self.entry["fields"], data, strict=True)
        items = (None if item is None else self.codecs[field["type"]].decode(item, context) for field, item in pairs)
        return tuple.__new__(self.cls, items)

    def encode(self, value: Any, context: FileContext) -> Any:
        fields = self.entry["fields"]
        is_other_class = hasattr(value, "_fields") and value._fields != getattr(self.cls, "_fields", value._fields)
        if not isinstance(value, tuple) or len(value) != len(fields) or is_other_class:
            raise make_mismatch_error(f"{self.name}, a tuple of {len(fields)}", value)
        return [
            None
            if item is None and field["defaults_to_none"]
            else self.codecs[field["type"]].encode_at(f"[{index}]", item, context)
            for index, (field, item) in enumerate(zip(fields, value, strict=True))
        ]


class RecordCodec(Codec):
    """A class that takes its fields as keyword arguments."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.fields = self.entry["fields"]
        self.keys = {field["key"] for field in self.fields}

    def decode(self, data: Any, context: FileContext) -> Any:
        return self.cls(**self.decode_fields(data, context))

    def encode(self, value: Any, context: FileContext) -> Any:
        if type(value) is not self.cls:
            raise make_mismatch_error(self.name, value)
        return self.encode_fields({field["name"]: getattr(value, field["name"]) for field in self.fields}, context)

    def match_data(self, data: Any) -> int:
        tags = self.entry["tags"]
        if type(data) is not dict or any(key in data and data[key] not in tags[key] for key in tags):
            return 0
        keys = data.keys() - {_UNSET_KEY}
        return 1 + (keys <= self.keys) + (keys == self.keys)

    def decode_fields(self, data: dict[str, Any], context: FileContext) -> dict[str, Any]:
        return {
            field["name"]: self.codecs[field["type"]].decode(data[field["key"]], context)
            for field in self.fields
            if field["key"] in data
        }

    def encode_fields(self, values: dict[str, Any], context: FileContext) -> dict[str, Any]:
        data = {}
        for field in self.fields:
            if (name := field["name"]) in values:
                is_null = values[name] is None and field["defaults_to_none"]
                codec = self.codecs[field["type"]]
                data[field["key"]] = None if is_null else codec.encode_at(f".{name}", values[name], context)
        return data


class DataclassCodec(RecordCodec):
    def decode(self, data: Any, context: FileContext) -> Any:
        values, parameters = self.decode_fields(data, context), self.entry["parameters"]
        if parameters is None:
            instance = object.__new__(self.cls)
        else:  # `__post_init__` may modify a value in place.
            arguments = copy.deepcopy(values) if self.entry["may_change_values"] else values
            instance = self.cls(**{name: arguments[name] for name in parameters if name in values})
        for name, value in values.items():  # `__post_init__` has already had its effect on these.
            object.__setattr__(instance, name, value)
        return instance


class TypedDictCodec(RecordCodec):
    def decode(self, data: Any, context: FileContext) -> Any:
        extra = self.codecs[self.entry["extra"]]
        extra_items = {key: extra.decode(item, context) for key, item in data.items() if key not in self.keys}
        return self.decode_fields(data, context) | extra_items

    def encode(self, value: Any, context: FileContext) -> Any:
        if not isinstance(value, dict):
            raise make_mismatch_error(self.name, value)
        extra, data = self.codecs[self.entry["extra"]], self.encode_fields(value, context)
        for key in value:
            if key not in self.keys:
                if not self.entry["allows_extra"]:
                    raise ResultError(f"{self.name} has no field {key!r}")
                data[key] = extra.encode_at(f"[{key!r}]", value[key], context)
        for field in self.fields:
            if field["is_required"] and field["key"] not in data:
                raise ResultError(f"missing required field {field['name']!r} of {self.name}")
        return data


class ModelCodec(RecordCodec):
    """A Pydantic model. `dumped` has the key of each field that has a serializer, by name."""

    def decode(self, data: Any, context: FileContext) -> Any:
        is_root, dumped = self.entry["is_root"], self.entry["dumped"]
        if is_root:
            root = self.decode_fields({"root": data}, context)["root"]
            instance = self.cls.model_construct(copy.deepcopy(root) if self.cls.__pydantic_post_init__ else root)
            vars(instance)["root"] = root
            return instance
        values = self.decode_fields(data, context)
        known_keys = {*self.keys, *self.entry["computed_keys"], *dumped.values(), _UNSET_KEY}
        extra_items = {key: item for key, item in data.items() if key not in known_keys}
        if dumped:
            dumped_values = {name: data[key] for name, key in dumped.items() if key in data}
            instance = self.cls.model_validate(extra_items | copy.deepcopy(values) | dumped_values, by_name=True)
        else:  # The validators have already had their effect on the values, and so has `model_post_init`.
            arguments = copy.deepcopy(values) if self.cls.__pydantic_post_init__ else values
            instance = self.cls.model_construct(**extra_items, **arguments)
        vars(instance).update(values)
        instance.model_fields_set.difference_update(data.get(_UNSET_KEY, ()))
        return instance

    def encode(self, value: Any, context: FileContext) -> Any:
        if type(value) not in (self.cls, self.cls.__pydantic_generic_metadata__["origin"]):
            raise make_mismatch_error(self.name, value)
        data = self.encode_fields(vars(value), context)
        if self.entry["is_root"]:
            return data["root"]
        if unset_names := [name for name in self.entry["optional_names"] if name not in value.model_fields_set]:
            data[_UNSET_KEY] = unset_names
        if self.entry["dumped"]:
            data |= value.model_dump(mode="json", include=set(self.entry["dumped"]), by_alias=True, round_trip=True)
        return data | self.codecs[self.entry["extra"]].encode(value.__pydantic_extra__ or {}, context)
