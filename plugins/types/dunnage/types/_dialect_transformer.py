"""The base class of transformers whose encoding depends on the dialect."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from dunnage._types.checks import Convert, make_recursion_error
from dunnage._types.engine import JSON, Dialect, TypeEngine, TypeTransformer
from dunnage._types.schemas import Definitions, Schema


class DialectTransformer[T](TypeTransformer[T]):
    """A transformer that builds an encoder and a decoder for each dialect, as any type that contains others must."""

    parts: Sequence[TypeTransformer[Any]] | None = ()

    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        super().__init__(python_type, engine)
        self._encoders: dict[Dialect, Convert] = {}
        self._decoders: dict[Dialect, Convert] = {}

    @abstractmethod
    def build_encoder(self, dialect: Dialect) -> Convert:
        """Build the function that converts a value to data. The result is cached for each `dialect`."""

    @abstractmethod
    def build_decoder(self, dialect: Dialect) -> Convert:
        """Build the function that converts data to a value. The result is cached for each `dialect`."""

    @abstractmethod
    def schema(self, dialect: Dialect, definitions: Definitions) -> Schema: ...

    def encoder(self, dialect: Dialect) -> Convert:
        return self._encoders.get(dialect) or self._encoders.setdefault(dialect, self.build_encoder(dialect))

    def decoder(self, dialect: Dialect) -> Convert:
        return self._decoders.get(dialect) or self._decoders.setdefault(dialect, self.build_decoder(dialect))

    def to_json(self, value: T) -> Any:
        try:
            return self.encoder(JSON)(value)
        except RecursionError:
            raise make_recursion_error() from None

    def from_json(self, data: Any) -> T:
        try:
            value: T = self.decoder(JSON)(data)
        except RecursionError:
            raise make_recursion_error() from None
        return value

    def json_schema(self, dialect: Dialect = JSON) -> Schema:
        definitions = Definitions()
        return definitions.attach_to(self.schema(dialect, definitions))
