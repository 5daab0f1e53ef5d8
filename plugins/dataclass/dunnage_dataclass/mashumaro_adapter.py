"""Delegate to mashumaro: a field with a serialization strategy, or a type that no other transformer supports."""

import dataclasses
from contextlib import suppress
from functools import partial
from typing import Any

from mashumaro.codecs import BasicDecoder, BasicEncoder
from mashumaro.config import BaseConfig
from mashumaro.exceptions import InvalidFieldValue

from dunnage import TypeEngine, TypeTransformer
from dunnage.errors import NoTransformerError, TypeTransformerFailedError
from dunnage.types import Convert, Relocation, call_user_code, make_mismatch_error
from dunnage.types.hints import get_base_type, get_type_name, walk
from dunnage_records import FlyteDialect, RecordTransformer, reject_sidecars, relocate_nested_files


class MashumaroTransformer(TypeTransformer[Any]):
    """Converts a type with mashumaro's codecs.

    mashumaro coerces values silently. With `verifies_round_trip`, which is for conversions that run no user code, each
    result is converted back and compared.
    """

    def __init__(
        self,
        python_type: Any,
        engine: TypeEngine,
        field_options: dict[str, Any] | None = None,
        strategies: dict[Any, Any] | None = None,
        verifies_round_trip: bool = False,
    ) -> None:
        super().__init__(python_type, engine)
        reject_sidecars(python_type)
        self._verifies_round_trip = verifies_round_trip
        self._any_transformer = engine.transformer(Any)
        all_strategies = (
            _make_extra_item_strategies(python_type, engine)
            | _make_registration_strategies(python_type, engine)
            | (strategies or {})
        )
        self._wrapper_class = dataclasses.make_dataclass(
            "Wrapper",
            [("value", python_type, dataclasses.field(metadata=field_options))],
            namespace={
                "__module__": __name__,
                "Config": type("Config", (BaseConfig,), {"serialization_strategy": all_strategies}),
            },
        )
        try:
            self._encode_wrapper: Convert = BasicEncoder(self._wrapper_class).encode
            self._decode_wrapper: Convert = BasicDecoder(self._wrapper_class).decode
        except Exception as error:
            raise NoTransformerError(f"mashumaro cannot convert {get_type_name(python_type)}: {error}") from error

    def to_json(self, value: Any) -> Any:
        value = relocate_nested_files(value, self.engine.storage)
        data = self._encode_value(value)
        if self._verifies_round_trip and self._decode_data(data) != value:
            raise make_mismatch_error(get_type_name(self.python_type), value)
        return data

    def from_json(self, data: Any) -> Any:
        value = self._decode_data(data)
        if (
            self._verifies_round_trip
            and not isinstance(data, str)
            and self._encode_value(value) != self._any_transformer.to_json(data)
        ):
            raise make_mismatch_error(get_type_name(self.python_type), data)
        return relocate_nested_files(value, self.engine.storage)

    def _encode_value(self, value: Any) -> Any:
        if isinstance(self.python_type, type) and self._verifies_round_trip and not isinstance(value, self.python_type):
            raise make_mismatch_error(self.name, value)
        wrapper_data = call_user_code(self._encode_wrapper, self._wrapper_class(value), self.name)
        return self._any_transformer.to_json(wrapper_data["value"])

    def _decode_data(self, data: Any) -> Any:
        try:
            return self._decode_wrapper({"value": data}).value
        except InvalidFieldValue as error:
            raise make_mismatch_error(get_type_name(self.python_type), data) from error


def _make_registration_strategies(hint: Any, engine: TypeEngine) -> dict[Any, Any]:
    """Return a strategy for each class in `hint` that is registered with `engine`."""
    return {
        part: {"serialize": engine.transformer(part).to_json, "deserialize": engine.transformer(part).from_json}
        for part in walk(hint)
        if isinstance(part, type) and any(base in engine.registrations for base in part.__mro__)
    }


def _make_extra_item_strategies(hint: Any, engine: TypeEngine) -> dict[Any, Any]:
    """Return a strategy for each class in `hint` that is or contains a TypedDict with `extra_items` or `closed`.

    mashumaro ignores both arguments, and drops every undeclared key.
    """
    strategies, dialect = {}, FlyteDialect().enter_dataclass()
    for part in walk(hint):
        if any(hasattr(get_base_type(part), name) for name in ("__total__", "_fields", "__dataclass_fields__")):
            with suppress(NoTransformerError, TypeTransformerFailedError):
                transformer = engine.transformer(part)
                if any(map(_declares_extra_items, transformer.reachable)):
                    strategies[part] = {
                        "serialize": partial(_convert_without_relocation, transformer.encoder(dialect)),
                        "deserialize": partial(_convert_without_relocation, transformer.decoder(dialect)),
                    }
    return strategies


def _declares_extra_items(transformer: TypeTransformer[Any]) -> bool:
    return isinstance(transformer, RecordTransformer) and bool(
        transformer.is_closed or transformer.extra_item_transformer
    )


def _convert_without_relocation(convert: Convert, value: Any) -> Any:
    with Relocation():  # `relocate_nested_files` relocates the files of the whole field.
        return convert(value)
