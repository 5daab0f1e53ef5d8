"""The conformance suite for transformers. Subclass `TransformerSuite` in a pytest module, and set its attributes."""

import copy
import dataclasses
import json
from collections.abc import Sequence
from types import GenericAlias
from typing import Any, ClassVar

import pytest

from dunnage import TypeEngine, TypeTransformer
from dunnage.errors import TypeTransformerFailedError
from dunnage.types import ContainerForm

__all__ = ["TransformerSuite"]

_MALFORMED_DATA: list[Any] = [None, True, -1, 2.5, "", "{", "\0", [], [[None]], {}, {"": {}}]


class TransformerSuite:
    """Tests of a transformer. The schema test needs jsonschema, and the nesting tests need the default plugins.

    Attributes:
        python_type: The type under test.
        values: Valid values, which must round-trip unchanged.
        wrong_values: Values that must be rejected.
    """

    python_type: ClassVar[Any]
    values: ClassVar[Sequence[Any]]
    wrong_values: ClassVar[Sequence[Any]] = (object(),)

    @pytest.fixture
    def engine(self) -> TypeEngine:
        """Override this to register a type manually."""
        return TypeEngine()

    @pytest.fixture
    def transformer(self, engine: TypeEngine) -> TypeTransformer[Any]:
        """Return the transformer under test."""
        assert self.values, "a TransformerSuite needs some values"
        return engine.transformer(self.python_type)

    def same(self, first: Any, second: Any) -> bool:
        """Override this for a type whose `==` does not return a bool, such as an array."""
        try:
            return type(first) is type(second) and bool(first == second)
        except (TypeError, ValueError) as error:
            pytest.fail(f"cannot compare {type(first).__name__} values with `==`, so override `same`: {error}")

    def test_json_round_trips(self, transformer: TypeTransformer[Any]) -> None:
        for value in self.values:
            assert self.same(transformer.from_json(json.loads(json.dumps(transformer.to_json(value)))), value)

    def test_text_round_trips(self, transformer: TypeTransformer[Any]) -> None:
        for value in self.values:
            variant = transformer.variant_for(value)
            assert variant.form in (ContainerForm.BYTES, ContainerForm.FILE) or self.same(
                variant.from_text(variant.to_text(value)), value
            )

    def test_literal_round_trips(self, engine: TypeEngine) -> None:
        assert engine.to_literal_type(self.python_type) == engine.to_literal_type(self.python_type)
        for value in self.values:
            assert self.same(
                engine.to_python_value(engine.to_literal(value, self.python_type), self.python_type), value
            )

    def test_equal_values_have_equal_json(self, transformer: TypeTransformer[Any]) -> None:
        for value in (value for value in self.values if transformer.variant_for(value).form is not ContainerForm.FILE):
            assert json.dumps(transformer.to_json(value)) == json.dumps(transformer.to_json(copy.deepcopy(value)))

    def test_conversion_does_not_mutate_value(self, engine: TypeEngine, transformer: TypeTransformer[Any]) -> None:
        for value in self.values:
            original = copy.deepcopy(value)
            transformer.to_json(value)
            engine.to_literal(value, self.python_type)
            assert self.same(value, original)

    def test_json_matches_schema(self, transformer: TypeTransformer[Any]) -> None:
        validator = pytest.importorskip("jsonschema").Draft202012Validator
        validator.check_schema(transformer.json_schema())
        for value in self.values:
            validator(transformer.json_schema()).validate(transformer.to_json(value))

    def test_invalid_value_is_rejected(self, transformer: TypeTransformer[Any]) -> None:
        for value in self.wrong_values:
            for convert in (transformer.to_json, transformer.to_text, transformer.to_literal):
                with pytest.raises(TypeTransformerFailedError):
                    convert(value)

    def test_malformed_data_raises_only_transformer_error(self, transformer: TypeTransformer[Any]) -> None:
        for data in _MALFORMED_DATA:
            for parse, argument in ((transformer.from_json, data), (transformer.from_text, str(data))):
                try:
                    value = parse(argument)
                except TypeTransformerFailedError:
                    continue
                transformer.to_json(value)  # A parsed value must be valid.

    def test_error_includes_path_of_invalid_item(self, engine: TypeEngine) -> None:
        with pytest.raises(TypeTransformerFailedError) as caught:
            engine.transformer(GenericAlias(list, (self.python_type,))).to_json([self.values[0], self.wrong_values[0]])
        assert caught.value.path.startswith("[1]")

    @pytest.mark.parametrize("record_kind", ["dataclass", "model"])
    def test_value_round_trips_inside_record(self, engine: TypeEngine, record_kind: str) -> None:
        items = GenericAlias(list, (self.python_type,))
        if record_kind == "dataclass":
            record_class = dataclasses.make_dataclass("Holder", [("items", items)])
        else:
            create_model = pytest.importorskip("pydantic").create_model
            record_class = create_model("Holder", __config__={"arbitrary_types_allowed": True}, items=(items, ...))
        value, transformer = record_class(items=list(self.values)), engine.transformer(record_class)
        from_json = transformer.from_json(json.loads(json.dumps(transformer.to_json(value))))
        for restored in (from_json, engine.to_python_value(engine.to_literal(value, record_class), record_class)):
            assert all(self.same(*pair) for pair in zip(restored.items, self.values, strict=True))
