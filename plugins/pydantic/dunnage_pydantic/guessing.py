"""Build models from JSON schemas, and the tuples and TypedDicts that Flyte wraps in models."""

from types import GenericAlias, NoneType
from typing import Any, ForwardRef, NamedTuple, NotRequired, TypedDict, Union, get_args

from pydantic import BaseModel, ConfigDict, Field, RootModel, create_model

from dunnage import TypeEngine
from dunnage.types import Schema
from dunnage.types.literals import LiteralType
from dunnage_records import NO_DEFAULT, PACKED_MODEL, GuessedField, SchemaReader

_make_named_tuple: Any = NamedTuple
_make_typed_dict: Any = TypedDict


def guess_model(literal_type: LiteralType, engine: TypeEngine) -> Any:
    return _ModelReader(literal_type, engine).guess_type()


class _ModelReader(SchemaReader):
    dialect = PACKED_MODEL

    def __init__(self, literal_type: LiteralType, engine: TypeEngine) -> None:
        super().__init__(literal_type, engine)
        self._model_by_forward_name: dict[str, Any] = {}

    def guess_type(self) -> Any:
        hint = super().guess_type()
        for model in filter(None, self._model_by_forward_name.values()):
            model.model_rebuild(_types_namespace=self._model_by_forward_name)
        is_record = "properties" in self.root_schema or hint in self._model_by_forward_name.values()
        return hint if is_record else RootModel[hint]  # type: ignore[valid-type]

    def read_class(self, schema: Schema) -> Any:
        wrapper_prefix, _, name = schema.get("title", "").partition("_")
        if wrapper_prefix == "TupleWrapper" and schema is self.root_schema:
            return GenericAlias(tuple, tuple(field.hint for field in self.read_fields(schema)))
        if wrapper_prefix == "NamedTupleWrapper" and schema is self.root_schema and name.isidentifier():
            if len(schema.get("required", ())) == len(schema["properties"]):
                return _make_named_tuple(name, [(field.key, field.hint) for field in self.read_fields(schema)])
        elif wrapper_prefix == "TypedDictWrapper" and name.isidentifier():
            return self._read_typed_dict(name, schema)
        return super().read_class(schema)

    def is_valid_field_name(self, name: str) -> bool:
        return (
            super().is_valid_field_name(name)
            and not name.startswith(("_", "model_"))
            and name != "Config"
            and not hasattr(BaseModel, name)
        )

    def declare_class(self, name: str) -> ForwardRef:
        """Return a forward reference. Pydantic evaluates it, so its name is generated and not taken from the schema."""
        forward_name = f"Guessed{len(self._model_by_forward_name)}"
        self._model_by_forward_name[forward_name] = None
        return ForwardRef(forward_name)

    def define_class(self, declaration: Any, name: str, fields: list[GuessedField], schema: Schema) -> type:
        definitions: dict[str, Any] = {}
        for field in fields:
            options: dict[str, Any] = {"alias": field.key} if field.key != field.name else {}
            if field.default_factory:
                options["default_factory"] = field.default_factory
            elif field.default is not NO_DEFAULT:
                options["default"] = field.default
            definitions[field.name] = field.hint, Field(**options)
        config = ConfigDict(serialize_by_alias=True, extra="allow" if schema.get("additionalProperties") else "forbid")
        model: type = create_model(name, __config__=config, __doc__=schema.get("description"), **definitions)
        self._model_by_forward_name[declaration.__forward_arg__] = model
        return model

    def _read_typed_dict(self, name: str, schema: Schema) -> Any:
        required_keys = schema.get("required", ())
        hints = {
            field.key: field.hint if field.key in required_keys else _make_not_required_hint(field)
            for field in self.read_fields(schema)
        }
        match schema.get("additionalProperties"):
            case None:
                return _make_typed_dict(name, hints)
            case False:
                return _make_typed_dict(name, hints, closed=True)
            case item_schema:
                return _make_typed_dict(name, hints, extra_items=self.read_schema(item_schema))


def _make_not_required_hint(field: GuessedField) -> Any:
    """Return the hint of an optional key. A default of None means that None represents the missing key, not a value."""
    if field.default is None and (members := tuple(hint for hint in get_args(field.hint) if hint is not NoneType)):
        return NotRequired[Union[members]]  # noqa: UP007
    return NotRequired[field.hint]
