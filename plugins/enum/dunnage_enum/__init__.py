"""Enums and Literal types as Dunnage inputs and outputs."""

import enum
from typing import Any, Literal, get_origin

from dunnage import Offer, hookimpl
from dunnage.plugins import Priority
lazy from dunnage.types.literals import EnumType


def _is_enum_type(literal_type: Any) -> bool:
    return isinstance(literal_type.kind, EnumType)


def _is_literal(hint: Any) -> bool:
    return get_origin(hint) is Literal


@hookimpl
def dunnage_transformers() -> list[Offer]:
    return [
        Offer(enum.Enum, "dunnage_enum.transformer:EnumTransformer", Priority.FAMILY),
        Offer(
            _is_literal,
            "dunnage_enum.literal_transformer:LiteralTransformer",
            Priority.BUILT_IN,
        ),
    ]


@hookimpl
def dunnage_type_guessers() -> list[Offer]:
    return [Offer(_is_enum_type, "dunnage_enum.transformer:guess_enum", Priority.FAMILY)]
