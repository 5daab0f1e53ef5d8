"""Flyte's representations of values. A field follows mashumaro's rules in a dataclass, and Pydantic's in a model."""

from dataclasses import dataclass, replace
from types import NoneType
from typing import Any

from dunnage import TypeTransformer
from dunnage.types import Dialect, Schema
from dunnage.types.hints import get_base_type, is_union

DATACLASS_TAG = "Object-Dataclass-Transformer"
MODEL_TAG = "Pydantic Transformer"


@dataclass(frozen=True)
class FlyteDialect(Dialect):
    """A dialect that records which kind of class encloses a value.

    Attributes:
        in_dataclass: The value is inside a dataclass, and inside no model.
        in_model: The value is inside a model, at any depth.
        uses_enum_names: An enum member is encoded as its name, not as its value.
        pads_missing_keys: A TypedDict's missing keys are encoded as None.
    """

    in_dataclass: bool = False
    in_model: bool = False
    uses_enum_names: bool = True
    pads_missing_keys: bool = False

    @staticmethod
    def from_dialect(dialect: Dialect) -> FlyteDialect:
        """Return the FlyteDialect for `dialect`. Outside any class, Flyte packs values as it does in a dataclass."""
        if isinstance(dialect, FlyteDialect):
            return dialect
        return PACKED_DATACLASS if dialect.packed else _JSON

    @property
    def prefers_text(self) -> bool:
        """Whether keys and bytes are encoded as text. The SDK serializes a model to JSON before it packs it."""
        return self.in_model

    def enter_dataclass(self) -> FlyteDialect:
        """Return the dialect of the fields of a dataclass that is encoded in this dialect."""
        return FlyteDialect(self.packed, in_dataclass=not self.in_model, in_model=self.in_model, uses_enum_names=False)

    def enter_model(self) -> FlyteDialect:
        """Return the dialect of the fields of a model that is encoded in this dialect."""
        inherits_enum_values = self.packed and self.in_model and not self.uses_enum_names
        return FlyteDialect(self.packed, in_model=True, uses_enum_names=not inherits_enum_values)

    def with_enum_values(self) -> FlyteDialect:
        """Return the dialect of the parts of a literal in which the SDK does not replace enum values with names."""
        return replace(self, uses_enum_names=False) if self.packed else self

    def get_item_dialect(self, container: TypeTransformer[Any]) -> Dialect:
        """Return the dialect of `container`'s items. The SDK uses enum names only in `list`, `dict` and `X | None`."""
        member_types = [member.python_type for member in container.variants]
        is_optional = len(member_types) == 2 and NoneType in member_types
        return self if is_optional or get_base_type(container.python_type) in (list, dict) else self.with_enum_values()

    def adapt_schema(self, transformer: TypeTransformer[Any], schema: Schema) -> Schema:
        """Return `schema` as Pydantic or mashumaro generates it, which is the form that the SDK can read."""
        if is_union(transformer.python_type):
            if not (self.packed and self.in_model):
                return schema
            # Pydantic lists null last. The SDK rebuilds only the first member of an anyOf, but every member of a oneOf.
            members = sorted(schema["anyOf"], key=lambda member: member == {"type": "null"})
            return {"oneOf" if getattr(transformer, "discriminator", None) else "anyOf": members}
        key_transformer, _ = transformer.parts or ()
        declares_key_type = self.in_dataclass and key_transformer.python_type is str
        return schema | {"propertyNames": {"type": "string"}} if declares_key_type else schema


_JSON = FlyteDialect()
PACKED_DATACLASS = FlyteDialect(packed=True, in_dataclass=True, uses_enum_names=False)
PACKED_MODEL = FlyteDialect(packed=True, in_model=True)
