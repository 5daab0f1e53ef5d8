"""Flyte's literal types, and the literals that the core uses. `dunnage.types.literals` exports these and the rest."""

import enum
from dataclasses import dataclass
from typing import Any

type LiteralValue = Any
MESSAGEPACK = "msgpack"


class Simple(enum.Enum):
    """The literal types that have no parameters."""

    NONE = enum.auto()
    INTEGER = enum.auto()
    FLOAT = enum.auto()
    STRING = enum.auto()
    BOOLEAN = enum.auto()
    DATETIME = enum.auto()
    DURATION = enum.auto()
    BINARY = enum.auto()
    STRUCT = enum.auto()


class CompoundType:
    """The base class of the literal types that have parameters."""


@dataclass(frozen=True)
class LiteralType:
    """The type of a literal. `metadata` is a JSON schema, and `tag` identifies a variant of a union."""

    kind: Simple | CompoundType
    metadata: dict[str, Any] | None = None
    annotations: dict[str, Any] | None = None
    tag: str = ""


@dataclass(slots=True)
class Binary:
    """The bytes of `value`, in the format that `tag` names."""

    value: bytes
    tag: str = ""


@dataclass(slots=True)
class Struct:
    """Flyte's generic struct: a JSON object in which every number is a float."""

    fields: dict[str, Any]
