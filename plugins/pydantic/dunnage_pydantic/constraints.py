"""Apply Pydantic's constraints to an `Annotated` type, inside or outside a model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import NoneType
from typing import Annotated, Any, Union, get_args

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from dunnage import TypeEngine, TypeTransformer
from dunnage.types import (
    ContainerForm,
    Convert,
    Definitions,
    Dialect,
    DialectTransformer,
    Schema,
    make_unwrapped_transformer,
)
from dunnage.types.hints import get_base_type, is_union, unwrap
from dunnage.types.literals import LiteralType, LiteralValue, UnionType
from dunnage_pydantic.metadata import changes_representation, controls_type_matching, enables_coercion, iter_metadata
from dunnage_pydantic.type_adapter import AnnotatedAdapterTransformer, wrap_pydantic_error

_DESCRIPTION_KEYWORDS = ("description", "examples")
_CONSTRAINT_KEYWORDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "minItems", "maxItems", "minProperties", "maxProperties"),
)
_NULL_SCHEMA = {"type": "null"}
_CONSTRAINABLE_MODULES = ("builtins", "datetime", "decimal", "uuid")


def make_annotated_transformer(hint: Any, engine: TypeEngine) -> TypeTransformer[Any]:
    if any(changes_representation(metadata) or enables_coercion(metadata) for metadata in iter_metadata(hint)):
        return AnnotatedAdapterTransformer(hint, engine)
    return ConstrainedTransformer(hint, engine)


class WrappingTransformer(DialectTransformer[Any]):
    """Delegates to `inner`, with one hook that runs before encoding and one that runs after decoding."""

    inner: TypeTransformer[Any]

    def __init__(self, python_type: Any, engine: TypeEngine, inner: TypeTransformer[Any]) -> None:
        super().__init__(python_type, engine)
        self.inner, self.parts, self.form = inner, (inner,), inner.form

    def preprocess_value(self, value: Any) -> Any:
        return value

    def postprocess_value(self, value: Any) -> Any:
        return value

    @cached_property
    def tag(self) -> str:
        return self.inner.tag

    @property
    def classes(self) -> Collection[type]:
        return self.inner.classes

    def count_unknown_keys(self, keys: Collection[Any]) -> int | None:
        return self.inner.count_unknown_keys(keys)

    def discriminators(self) -> Mapping[str, tuple[str, ...]]:
        return self.inner.discriminators()

    def build_encoder(self, dialect: Dialect) -> Convert:
        encode = self.inner.encoder(dialect)
        return lambda value: encode(self.preprocess_value(value))

    def build_decoder(self, dialect: Dialect) -> Convert:
        decode = self.inner.decoder(dialect)
        return lambda data: self.postprocess_value(decode(data))

    def schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        return self.inner.schema(dialect, definitions)

    def to_text(self, value: Any) -> str:
        return self.inner.to_text(self.preprocess_value(value))

    def from_text(self, text: str) -> Any:
        return self.postprocess_value(self.inner.from_text(text))

    def get_literal_type(self) -> LiteralType:
        return self.inner.get_literal_type()

    def to_literal(self, value: Any) -> LiteralValue:
        return self.inner.to_literal(self.preprocess_value(value))

    def to_python_value(self, literal: LiteralValue) -> Any:
        return self.postprocess_value(self.inner.to_python_value(literal))


class ConstrainedTransformer(WrappingTransformer):
    """Validates a type such as `Annotated[int, Field(gt=0)]`, both when encoding and when decoding."""

    def __init__(self, python_type: Any, engine: TypeEngine) -> None:
        unwrapped_type = unwrap(python_type)
        super().__init__(unwrapped_type, engine, make_unwrapped_transformer(python_type, engine))
        self._metadata = [metadata for metadata in iter_metadata(python_type) if not controls_type_matching(metadata)]
        self._adapter: TypeAdapter[Any] = TypeAdapter(self._add_metadata(_erase_type_arguments(unwrapped_type)))
        self._validate = self._adapter.validator.validate_python
        if all(isinstance(metadata, FieldInfo) for metadata in self._metadata):
            # The metadata is only a description, so there is nothing to validate.
            self.passthrough_classes = self.inner.passthrough_classes

        # The variant's transformer reads and writes a container's files, so each variant needs the constraints.
        self._variants = (
            [self]
            if len(self.inner.variants) == 1
            else [
                member if member.python_type is NoneType else engine.transformer(self._add_metadata(member.python_type))
                for member in self.inner.variants
            ]
        )

    @property
    def variants(self) -> Sequence[TypeTransformer[Any]]:
        return self._variants

    def variant_for(self, value: Any) -> TypeTransformer[Any]:
        return self if len(self.inner.variants) == 1 else self.inner.variant_for(self.preprocess_value(value))

    def preprocess_value(self, value: Any) -> Any:
        self.postprocess_value(value)
        return value

    def postprocess_value(self, value: Any) -> Any:
        try:
            return self._validate(value)
        except Exception as error:
            raise wrap_pydantic_error(error, self.name) from error

    def schema(self, dialect: Dialect, definitions: Definitions) -> Schema:
        schema = super().schema(dialect, definitions)
        members = schema.get("anyOf", ())
        if len(members) != 2 or _NULL_SCHEMA not in members:
            return schema | self._keywords
        # Pydantic puts the constraints of `X | None` on X, and only the description on the union.
        constraints = _select_keywords(self._keywords, _CONSTRAINT_KEYWORDS)
        members = [member if member == _NULL_SCHEMA else member | constraints for member in members]
        return schema | {"anyOf": members} | _select_keywords(self._keywords, _DESCRIPTION_KEYWORDS)

    def get_literal_type(self) -> LiteralType:
        literal_type = super().get_literal_type()
        if len(self._variants) == 1 or not isinstance(literal_type.kind, UnionType):
            return _add_keywords(literal_type, self._keywords)
        # Flyte puts a constraint on each variant that it applies to, and only the description on the union.
        variant_types = tuple(
            _add_keywords(
                variant_type, _select_keywords(variant.get_literal_type().metadata or {}, _CONSTRAINT_KEYWORDS)
            )
            for variant_type, variant in zip(literal_type.kind.variants, self._variants, strict=True)
        )
        union_type = replace(literal_type, kind=UnionType(variant_types))
        return _add_keywords(union_type, _select_keywords(self._keywords, _DESCRIPTION_KEYWORDS))

    def _add_metadata(self, hint: Any) -> Any:
        return Annotated[hint, *self._metadata] if self._metadata else hint

    @cached_property
    def _keywords(self) -> Schema:
        """The JSON Schema keywords that Pydantic generates for the metadata."""
        schema = self._adapter.json_schema()
        schema = schema | schema.get("anyOf", [{}])[0]
        # A length constraint on bytes does not hold for their base64 text.
        is_bytes = self.form is ContainerForm.BYTES
        keywords = _DESCRIPTION_KEYWORDS if is_bytes else (*_DESCRIPTION_KEYWORDS, *_CONSTRAINT_KEYWORDS)
        return {keyword: schema[keyword] for keyword in keywords if keyword in schema}


def _select_keywords(schema: Schema, keywords: Collection[str]) -> Schema:
    return {keyword: value for keyword, value in schema.items() if keyword in keywords}


def _add_keywords(literal_type: LiteralType, keywords: Schema) -> LiteralType:
    return replace(literal_type, metadata=(literal_type.metadata or {}) | keywords or None)


def _erase_type_arguments(hint: Any) -> Any:
    """Return the outermost type of `hint`, which is all that a constraint needs. Transformers validate the items."""
    if is_union(hint):
        return Union[tuple(map(_erase_type_arguments, get_args(hint)))]  # noqa: UP007
    if (unwrapped := unwrap(hint)) is not hint:
        return _erase_type_arguments(unwrapped)
    cls = get_base_type(hint)
    return cls if isinstance(cls, type) and cls.__module__ in _CONSTRAINABLE_MODULES else Any
