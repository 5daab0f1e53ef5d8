"""TypedDicts. Flyte wraps a top-level one in a model, in which missing keys are None."""

import sys
from collections.abc import Collection
from dataclasses import replace
from types import GenericAlias, NoneType, SimpleNamespace
from typing import (
    Any,
    Never,
    NoExtraItems,
    NoReturn,
    NotRequired,
    ReadOnly,
    Required,
    get_args,
    get_origin,
    get_type_hints,
)

from dunnage import TypeEngine
from dunnage.errors import NoTransformerError, TypeTransformerFailedError
from dunnage.types import Convert, Definitions, Dialect, Schema, convert_at, make_mismatch_error
from dunnage.types.hints import get_base_type, substitute, unwrap
from dunnage_records.dialects import MODEL_TAG, PACKED_MODEL, FlyteDialect
from dunnage_records.fields import Field
from dunnage_records.transformer import RecordTransformer


class TypedDictTransformer(RecordTransformer[Any]):
    """Converts a TypedDict. `extra_items=T` makes undeclared keys items of type T, and `closed=True` rejects them."""

    tag = "TypedDict"
    literal_tag = MODEL_TAG
    payload_dialect = replace(PACKED_MODEL, pads_missing_keys=True)

    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        super().__init__(python_type, engine)
        # None cannot represent a missing key if it is also a valid value of that key.
        self._paddable_keys = {
            field.name
            for field in self.fields
            if not field.required
            and not any(member.python_type in (NoneType, Any) for member in field.transformer.variants)
        }
        extra_item_hint = _find_extra_item_hint(python_type)
        self.is_closed = _is_never(extra_item_hint)
        self._extra_mapping_transformer = None
        if extra_item_hint is not NoExtraItems and not self.is_closed:
            self.extra_item_transformer = self.get_field_transformer("extra_items", extra_item_hint)
            self._extra_mapping_transformer = engine.transformer(GenericAlias(dict, (str, extra_item_hint)))
            self.parts = [*(field.transformer for field in self.fields), self.extra_item_transformer]

    def read_fields(self) -> list[Field]:
        required_keys = self.cls.__required_keys__
        return [
            self.field(name, required=_is_required(hint, default=name in required_keys))
            for name, hint in self.hints.items()
        ]

    @property
    def classes(self) -> Collection[type]:
        return (dict,)

    def get_field_dialect(self, dialect: Dialect) -> FlyteDialect:
        flyte_dialect = FlyteDialect.from_dialect(dialect)
        return flyte_dialect if flyte_dialect.pads_missing_keys else flyte_dialect.with_enum_values()

    def build(self, values: dict[str, Any]) -> Any:
        return values

    def handle_unknown_keys(self, unknown_items: dict[Any, Any], values: dict[str, Any]) -> None:
        if self.is_closed:
            self.reject_unknown_keys(unknown_items)
        else:
            super().handle_unknown_keys(unknown_items, values)

    def count_unknown_keys(self, keys: Collection[Any]) -> int | None:
        """Return the number of `keys` that are neither fields nor extra items.

        If a required key is missing, no key counts as an extra item. Otherwise this class would be the best match in a
        union for the data of every other member.
        """
        if self.extra_item_transformer and all(field.name in keys for field in self.fields if field.required):
            return 0
        return super().count_unknown_keys(keys)

    def build_encoder(self, dialect: Dialect) -> Convert:
        field_dialect = self.get_field_dialect(dialect)
        field_specs = [
            (field, self.format_field_path(field), field.transformer.encoder(field_dialect)) for field in self.fields
        ]
        padded_keys = self._paddable_keys if field_dialect.pads_missing_keys else ()
        extra_transformer = self._extra_mapping_transformer
        encode_extra_items = extra_transformer.encoder(field_dialect) if extra_transformer else None

        def encode(value: Any) -> dict[str, Any]:
            if not isinstance(value, dict):
                raise make_mismatch_error(self.name, value)
            extra_items = {key: value[key] for key in value if key not in self.known_keys}
            if extra_items and not encode_extra_items:
                self.reject_unknown_keys(extra_items)
            data = {}
            for field, path_segment, encode_field in field_specs:
                if field.name in value:
                    data[field.name] = convert_at(path_segment, encode_field, value[field.name])
                elif field.required:
                    raise TypeTransformerFailedError(f"missing required field of {self.name}", path_segment)
                elif field.name in padded_keys:
                    data[field.name] = None
            if encode_extra_items:
                data.update(encode_extra_items(extra_items))
            return data

        return encode

    def build_decoder(self, dialect: Dialect) -> Convert:
        decode_fields = self._build_fields_decoder(dialect)
        if not self._extra_mapping_transformer:
            return decode_fields
        decode_extra_items = self._extra_mapping_transformer.decoder(self.get_field_dialect(dialect))

        def decode(data: Any) -> Any:
            if type(data) is not dict:
                return decode_fields(data)
            extra_items = dict(data)
            field_items = {key: extra_items.pop(key) for key in self.known_keys if key in extra_items}
            return decode_fields(field_items) | decode_extra_items(extra_items)

        return decode

    def build_object_schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        schema = super().build_object_schema(dialect, definitions)
        field_dialect = self.get_field_dialect(dialect)
        if self.is_closed:
            schema["additionalProperties"] = False
        elif self.extra_item_transformer:
            item_schema = self.extra_item_transformer.schema(field_dialect, definitions)
            # Pydantic writes `true` for Any. In a dataclass, `true` would identify the schema as that of a model.
            schema["additionalProperties"] = (item_schema or True) if field_dialect.in_model else item_schema
        if field_dialect.pads_missing_keys:
            schema["title"] = f"TypedDictWrapper_{self.name}"
            for key in self._paddable_keys:
                field_schema = schema["properties"][key]
                has_field_title = "title" in field_schema and "properties" not in field_schema
                title = {"title": field_schema.pop("title")} if has_field_title else {}
                schema["properties"][key] = {"anyOf": [field_schema, {"type": "null"}], "default": None, **title}
        return schema

    def _build_fields_decoder(self, dialect: Dialect) -> Convert:
        """Return a decoder of the declared keys, which removes the None that pads a missing key."""
        decode = super().build_decoder(dialect)
        if not FlyteDialect.from_dialect(dialect).pads_missing_keys or not self._paddable_keys:
            return decode
        return lambda data: decode(
            {key: item for key, item in data.items() if item is not None or key not in self._paddable_keys}
            if type(data) is dict
            else data
        )


def _is_required(hint: Any, *, default: bool) -> bool:
    """Return whether `hint` is `Required`, or `default` if it is neither `Required` nor `NotRequired`.

    `__required_keys__` is unreliable, because Python does not detect these qualifiers in a string annotation.
    """
    while get_origin(hint) not in (Required, NotRequired):
        if (unwrapped := unwrap(hint)) is hint:
            return default
        hint = unwrapped
    return get_origin(hint) is Required


def _is_never(hint: Any) -> bool:
    while (unwrapped := unwrap(hint)) is not hint:
        hint = unwrapped
    return hint is Never or hint is NoReturn


def has_extra_items(typed_dict: type) -> bool:
    """Return whether a TypedDict declares or inherits `extra_items` that are not `Never`."""
    hint = _find_extra_item_hint(typed_dict)
    return hint is not NoExtraItems and not _is_never(hint)


def _find_extra_item_hint(hint: Any) -> Any:
    """Return the type of a TypedDict's extra items: `Never` if it is closed, and `NoExtraItems` if it is open.

    Both `closed` and `extra_items` are inherited, but the class attributes hold only the class's own arguments.
    """
    cls = get_base_type(hint)
    if getattr(cls, "__closed__", None):
        return Never
    type_arguments = dict(zip(getattr(cls, "__parameters__", ()), get_args(hint), strict=False))
    if getattr(cls, "__extra_items__", NoExtraItems) is not NoExtraItems:
        return substitute(_evaluate_extra_items(cls), type_arguments)
    bases = [base for base in getattr(cls, "__orig_bases__", ()) if hasattr(get_base_type(base), "__total__")]
    base_hints = [_find_extra_item_hint(substitute(base, type_arguments)) for base in bases]
    # Take the narrowest. Only a `ReadOnly` type can be narrowed by another base.
    return min(
        (base_hint for base_hint in base_hints if base_hint is not NoExtraItems),
        key=lambda base_hint: (not _is_never(base_hint), get_base_type(base_hint) is ReadOnly),
        default=NoExtraItems,
    )


def _evaluate_extra_items(cls: Any) -> Any:
    """Return the `extra_items` argument of `cls` with its forward references evaluated."""
    annotated_object = SimpleNamespace(__annotations__={"extra_items": cls.__extra_items__})
    global_names = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    local_names = {cls.__name__: cls, **{parameter.__name__: parameter for parameter in cls.__type_params__}}
    try:
        return get_type_hints(annotated_object, global_names, local_names, include_extras=True)["extra_items"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise NoTransformerError(
            f"cannot evaluate the extra_items of {cls.__name__}: {error}. Define the names in it at module level."
        ) from error
