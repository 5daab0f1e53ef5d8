"""A model that is constructed without Pydantic's validator equals the one that the validator constructs."""

from typing import Annotated, Literal

import pydantic
import pytest
from hypothesis import given, strategies as st
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PrivateAttr, field_validator, model_validator

from dunnage.errors import TypeTransformerFailedError
from dunnage_pydantic.construction import make_direct_builder
from tests.support.conversions import from_json, read_output
from tests.types.test_properties import SEEDED


class Leaf(BaseModel):
    a: float


class LiteralLeaf(BaseModel):
    a: Literal["x", 1]


HINTS = st.recursive(
    st.sampled_from(
        [int, float, str, bool, Literal["x", 1], float | int, int | str | None, bool | float, Leaf | LiteralLeaf]
    ),
    lambda inner: inner.flatmap(lambda hint: st.sampled_from([list[hint], dict[str, hint], hint | None])),
    max_leaves=3,
)
SCALARS = st.sampled_from([None, True, 0, 1, 1.0, 2.5, 2**70, "x", "1"])
DATA = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.fixed_dictionaries({"a": inner}), max_leaves=3
)


@SEEDED
@given(HINTS, st.lists(DATA, min_size=10, max_size=10))
def test_direct_builder_matches_validator_for_any_data(hint, samples):
    direct_model = pydantic.create_model("Model", f=hint)
    validated_model = pydantic.create_model("Model", __config__=ConfigDict(extra="ignore"), f=hint)
    assert (bool(make_direct_builder(direct_model)), bool(make_direct_builder(validated_model))) == (True, False)

    def decode_state(model, data):
        try:
            return repr(from_json({"f": data}, model).__getstate__())
        except TypeTransformerFailedError as error:
            return str(error)

    assert [decode_state(direct_model, data) for data in samples] == [
        decode_state(validated_model, data) for data in samples
    ]


def test_instances_share_no_state_with_each_other_or_input():
    model, data = pydantic.create_model("Model", items=list[int]), {"items": [1]}
    first, second = from_json(data, model), from_json(data, model)
    first.items.append(2)
    first.model_fields_set.clear()
    assert (data, second, second.model_fields_set) == ({"items": [1]}, model(items=[1]), {"items"})


def test_float_field_in_output_has_exact_class_float():
    assert type(read_output('{"a": 0.1}', Leaf).a) is float


class Stripped(BaseModel, str_strip_whitespace=True):
    a: str


class FieldValidated(BaseModel):
    a: str
    strip = field_validator("a")(lambda value: value.strip())


class MetadataValidated(BaseModel):
    a: Annotated[str, AfterValidator(str.strip)]


class ModelValidated(BaseModel):
    a: str

    @model_validator(mode="after")
    def strip(self):
        self.a = self.a.strip()
        return self


class PostInit(BaseModel):
    a: str

    def model_post_init(self, context):
        self.a = self.a.strip()


class CustomInit(BaseModel):
    a: str

    def __init__(self, a):
        super().__init__(a=a.strip())


@pytest.mark.parametrize("model", [Stripped, FieldValidated, MetadataValidated, ModelValidated, PostInit, CustomInit])
def test_model_validators_and_config_are_applied(model):
    assert from_json({"a": " x "}, model).a == "x"


def test_private_attributes_are_initialized_with_defaults():
    class Counted(BaseModel):
        a: int
        _history: list[int] = PrivateAttr(default_factory=list)

    assert from_json({"a": 1}, Counted)._history == []


@pytest.mark.filterwarnings("ignore:`json_encoders` is deprecated")
@pytest.mark.parametrize(
    ("field", "config", "data"),
    [
        ((str, Field(pattern="^x")), {}, "y"),
        ((str, None), {}, None),
        ((int, ...), {"json_encoders": {bytes: repr}}, "y"),
    ],
)
def test_data_that_fails_only_pydantic_validation_is_rejected(field, config, data):
    with pytest.raises(TypeTransformerFailedError):
        from_json({"a": data}, pydantic.create_model("Model", __config__=config, a=field))
