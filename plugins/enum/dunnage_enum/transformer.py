"""Convert enums. A member is encoded as its name, except where Flyte uses its value."""

import enum
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, reduce
from operator import or_
from typing import Any, Literal

from dunnage import TypeEngine
from dunnage.errors import TypeTransformerFailedError
from dunnage.types import (
    ContainerForm,
    Convert,
    Definitions,
    Dialect,
    DialectTransformer,
    Schema,
    make_mismatch_error,
    parse_json,
)
from dunnage.types.literals import EnumType, LiteralType, LiteralValue
from dunnage_records import FlyteDialect, make_inline_converter

_FAST_PATH_CLASSES = (str, int)


class EnumTransformer(DialectTransformer[enum.Enum]):
    """The name of a combination of flags is `READ|WRITE`, and that of the empty combination is `0`."""

    form = ContainerForm.TEXT
    tag = "DefaultEnumTransformer"

    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        super().__init__(python_type, engine)
        self._is_flag = issubclass(python_type, enum.Flag)
        self._member_by_name: dict[str, enum.Enum] = dict(python_type.__members__)
        self._names = tuple(name for name, member in self._member_by_name.items() if member.name == name)

    def build_encoder(self, dialect: Dialect) -> Convert:
        if self._is_flag:
            return self.to_text if self._uses_names(dialect) else lambda value: self._validate_member(value).value
        template = "{value} = {data_by_name}[({value} if type({value}) is {cls} else {validate}({value}))._name_]"
        return make_inline_converter(
            template, data_by_name=self._get_data_by_name(dialect), cls=self.python_type, validate=self._validate_member
        )

    def build_decoder(self, dialect: Dialect) -> Convert:
        lookups = (
            (self._find_by_name, self._find_by_value)
            if self._uses_names(dialect)
            else (self._find_by_value, self._find_by_name)
        )
        member_by_data = {
            data: self._member_by_name[name]
            for name, data in self._get_data_by_name(dialect).items()
            if type(data) in _FAST_PATH_CLASSES
        }
        template = """
            if type({value}) in {key_classes} and {value} in {member_by_data}:
                {value} = {member_by_data}[{value}]
            else:
                {value} = {resolve_member}({value})
        """
        return make_inline_converter(
            template,
            member_by_data=member_by_data,
            key_classes=_FAST_PATH_CLASSES,
            resolve_member=lambda data: self._resolve_member(data, *lookups),
        )

    def schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        if self._is_flag:
            return {"type": "string" if self._uses_names(dialect) else "integer"}
        if not self._uses_names(dialect):
            values = list(self._value_data_by_name.values())
            is_numeric = FlyteDialect.from_dialect(dialect).in_model and all(type(value) is int for value in values)
            return {"enum": values, "type": "integer"} if is_numeric else {"enum": values}
        schema = {"enum": list(self._names), "title": self.name, "type": "string"}
        return definitions.define(self, self.name, lambda: schema, shared=FlyteDialect.from_dialect(dialect).in_model)

    def to_text(self, value: enum.Enum) -> str:
        name = self._validate_member(value)._name_
        return (
            name if name in self._member_by_name or (name and self._find_by_name(name) is value) else str(value.value)
        )

    def from_text(self, text: str) -> enum.Enum:
        return self._resolve_member(text.strip(), self._find_by_name, self._find_by_value, self._find_by_json_value)

    def get_literal_type(self) -> LiteralType:
        return LiteralType(EnumType(self._names))

    def to_literal(self, value: enum.Enum) -> LiteralValue:
        return self.to_text(value)

    def to_python_value(self, literal: LiteralValue) -> enum.Enum:
        return self._resolve_member(literal, self._find_by_name, self._find_by_value)

    def _validate_member(self, value: Any) -> enum.Enum:
        if type(value) is not self.python_type:
            has_same_class_name = type(value).__name__ == self.name
            raise (
                self.make_class_error(value)
                if has_same_class_name
                else make_mismatch_error(f"a member of {self.name}", value)
            )
        member: enum.Enum = value
        return member

    def _get_data_by_name(self, dialect: Dialect) -> dict[str, Any]:
        return {name: name for name in self._names} if self._uses_names(dialect) else self._value_data_by_name

    def _uses_names(self, dialect: Dialect) -> bool:
        return FlyteDialect.from_dialect(dialect).uses_enum_names or not self._value_data_by_name

    @cached_property
    def _value_data_by_name(self) -> dict[str, Any]:
        """Each member's value as JSON data. Empty if the values are not distinct JSON, so that names must be used."""
        with suppress(TypeError, ValueError):
            data = {
                name: self.engine.transformer(Any).to_json(self._member_by_name[name].value) for name in self._names
            }
            if len({_make_value_key(value) for value in data.values()}) == len(data):
                return data
        return {}

    @cached_property
    def _member_by_value_key(self) -> dict[Any, enum.Enum]:
        return {_make_value_key(value): self._member_by_name[name] for name, value in self._value_data_by_name.items()}

    def _resolve_member(self, data: Any, *lookups: Callable[[Any], enum.Enum | None]) -> enum.Enum:
        for lookup in lookups:
            if (member := lookup(data)) is not None:
                return member
        raise make_mismatch_error(f"a member of {self.name} ({', '.join(self._names[:20])})", data)

    def _find_by_name(self, data: Any) -> enum.Enum | None:
        if type(data) is not str:
            return None
        if data in self._member_by_name or not self._is_flag:
            return self._member_by_name.get(data)
        members = [self._member_by_name.get(name.strip()) for name in data.split("|")]
        return self._find_by_json_value(data) if None in members else reduce(or_, members)

    def _find_by_value(self, data: Any) -> enum.Enum | None:
        with suppress(TypeError, ValueError):
            if not self._is_flag:
                return self._member_by_value_key.get(_make_value_key(data))
            number = self.engine.transformer(int).from_json(data)
            member: enum.Enum = self.python_type(number)
            if type(member) is self.python_type and member.value == number:
                return member
        return None

    def _find_by_json_value(self, text: str) -> enum.Enum | None:
        with suppress(TypeTransformerFailedError):
            return self._find_by_value(parse_json(text))
        return None


def _make_value_key(data: Any) -> Any:
    """Return a dict key for JSON `data`, under which 1.0 equals 1 but True does not."""
    return data if (type(data) in (str, int) or isinstance(data, float)) and data == data else (json.dumps(data),)


def guess_enum(literal_type: LiteralType, engine: TypeEngine) -> Any:
    """Return an enum whose values equal its names, or a `Literal` if a name is invalid for an enum member."""
    assert isinstance(literal_type.kind, EnumType)
    names = literal_type.kind.values
    if any(name.startswith("_") or name in ("", "mro") for name in names):
        return Literal[names]
    title = (literal_type.metadata or {}).get("title") or "Choice"
    return enum.StrEnum(title, {name: name for name in names}, module=__name__)
