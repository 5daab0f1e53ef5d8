"""Convert a field that has a dataclasses-json `encoder` or `decoder`."""

from typing import Any

from dunnage import TypeEngine
from dunnage.types import Convert, Definitions, Dialect, DialectTransformer, Schema, call_user_code
from dunnage_records import reject_sidecars, relocate_nested_files


class DataclassesJsonTransformer(DialectTransformer[Any]):
    """`encode` and `decode` define the field's JSON. A literal does not use them, because the Flyte SDK does not."""

    parts = None

    def __init__(self, python_type: Any, engine: TypeEngine, encode: Convert | None, decode: Convert | None) -> None:
        super().__init__(python_type, engine)
        reject_sidecars(python_type)
        self._encode, self._decode = encode, decode

    def build_encoder(self, dialect: Dialect) -> Convert:
        if dialect.packed or not (encode := self._encode):
            return self.engine.transformer(self.python_type).encoder(dialect)
        validate_data = self.engine.transformer(Any).encoder(dialect)
        return lambda value: validate_data(
            call_user_code(encode, relocate_nested_files(value, self.engine.storage), self.name)
        )

    def build_decoder(self, dialect: Dialect) -> Convert:
        if dialect.packed or not (decode := self._decode):
            return self.engine.transformer(self.python_type).decoder(dialect)

        def decode_field(data: Any) -> Any:
            if data is None:
                return None
            return relocate_nested_files(call_user_code(decode, data, self.name), self.engine.storage)

        return decode_field

    def schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        return self.engine.transformer(self.python_type).schema(dialect, definitions) if dialect.packed else {}
