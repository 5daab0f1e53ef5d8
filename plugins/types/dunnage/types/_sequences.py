"""The transformer of lists, sets and variable-length tuples."""

import json
from collections import deque
from collections.abc import Collection, Iterable
from itertools import islice
from operator import length_hint
from typing import Any, get_args

from dunnage._types.checks import Convert, format_value, make_mismatch_error
from dunnage._types.engine import ContainerForm, Dialect, TypeEngine
from dunnage._types.hints import get_base_type
from dunnage._types.literals import LiteralValue
from dunnage._types.packing import make_packed_type
from dunnage._types.schemas import Definitions, Schema
from dunnage.errors import TypeTransformerFailedError
from dunnage.types._context import is_restoring
from dunnage.types._dialect_transformer import DialectTransformer
from dunnage.types._hooks import SEQUENCE_CLASSES
lazy from dunnage.types import literals


def convert_items(convert: Convert, values: Collection[Any], keys: Iterable[Any] | None = None) -> list[Any]:
    """Apply `convert` to each of `values`. If one fails, prepend its index, or its key in `keys`, to the path."""
    remaining = iter(values)
    try:
        return [convert(value) for value in remaining]
    except TypeTransformerFailedError as error:
        # The index is computed only here, so that valid values do not pay for it.
        index = len(values) - length_hint(remaining) - 1
        error.prepend_path(f"[{index if keys is None else format_value(next(islice(keys, index, None)))}]")
        raise


class SequenceTransformer(DialectTransformer[Any]):
    """Converts a list, a set, a deque or a variable-length tuple.

    Attributes:
        item: The transformer of the items.
    """

    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        super().__init__(python_type, engine)
        self._accepted_classes = SEQUENCE_CLASSES[get_base_type(python_type)]
        self._class = self._accepted_classes[0]
        self._is_set = set in self._accepted_classes
        self._is_typed = bool(get_args(python_type))
        self.item = engine.transformer(get_args(python_type)[0] if self._is_typed else Any)
        self.parts = (self.item,)
        self.tag = "Typed List" if self._class is list else self._class.__name__
        if self._class is list and self.item.form is ContainerForm.FILE:
            self.form = ContainerForm.FILES

    @property
    def classes(self) -> Collection[type]:
        return self._accepted_classes

    def build_encoder(self, dialect: Dialect) -> Convert:
        encode_item = self.item.encoder(dialect.get_item_dialect(self))
        passthrough = self.item.passthrough_classes
        accepted_classes, is_set, is_deque = self._accepted_classes, self._is_set, self._class is deque

        def encode(value: Any) -> list[Any]:
            if not isinstance(value, accepted_classes):
                raise make_mismatch_error(self._class.__name__, value)
            items: Any = value
            if is_deque and items.maxlen is not None and is_restoring():
                raise TypeTransformerFailedError("this deque would arrive without its maxlen. Pass that separately.")
            data = list(items) if passthrough.issuperset(map(type, items)) else convert_items(encode_item, items)
            return _sort_items(data) if is_set else data

        return encode

    def build_decoder(self, dialect: Dialect) -> Convert:
        decode_item = self.item.decoder(dialect.get_item_dialect(self))
        passthrough, is_list = self.item.passthrough_classes, self._class is list

        def decode(data: Any) -> Any:
            if type(data) is not list:
                raise make_mismatch_error("a list", data)
            items = data.copy() if passthrough.issuperset(map(type, data)) else convert_items(decode_item, data)
            return items if is_list else self._build_collection(items)

        return decode

    def schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        schema = {"type": "array", "items": self.item.schema(dialect.get_item_dialect(self), definitions)}
        return schema | {"uniqueItems": True} if self._is_set else schema

    def get_literal_type(self) -> literals.LiteralType:
        return (
            literals.LiteralType(literals.CollectionType(self.item.get_literal_type()))
            if self._is_typed
            else make_packed_type({"type": "array"})
        )

    def to_literal(self, value: Any) -> LiteralValue:
        if not self._is_typed:
            return super().to_literal(value)
        if not isinstance(value, self._accepted_classes):
            raise make_mismatch_error(self._class.__name__, value)
        items: Any = value
        data = list(items) if self.item.are_literals(items) else convert_items(self.item.to_literal, items)
        return _sort_items(data) if self._is_set else data

    def to_python_value(self, literal: LiteralValue) -> Any:
        if not self._is_typed:
            return super().to_python_value(literal)
        if type(literal) is not list:
            raise make_mismatch_error("a collection", literal)
        item = self.item
        return self._build_collection(
            literal if item.are_literals(literal) else convert_items(item.to_python_value, literal)
        )

    def _build_collection(self, items: list[Any]) -> Any:
        try:
            return self._class(items)
        except TypeError as error:
            raise TypeTransformerFailedError(f"the items of a set must be hashable: {error}") from None


def _sort_items(items: list[Any]) -> list[Any]:
    """Sort the encoded `items` of a set into an order that is the same in every process."""
    item_classes = set(map(type, items))
    if item_classes in ({int}, {str}) or (item_classes == {float} and all(item == item for item in items)):
        return sorted(items)
    return sorted(items, key=lambda item: json.dumps(item, default=repr))
