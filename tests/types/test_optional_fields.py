"""Optional types, compared with the literal types and payloads of the installed Flyte SDK."""

import asyncio
from dataclasses import make_dataclass
from typing import Annotated, Optional, TypedDict

import pytest
from flyte.types import TypeEngine as SdkTypeEngine
from pydantic import Field, create_model

from dunnage_flyteidl import literal_to_proto, type_to_proto
from tests.support.conversions import ENGINE
from tests.support.type_cases import Color

# Each hint has its own Field, because typing caches `Annotated[None | str, x]` as `Annotated[str | None, x]`.
CONSTRAINED_OPTIONALS = {
    "pattern_on_union": Annotated[str | None, Field(pattern="^a")],
    "pattern_on_optional": Annotated[Optional[str], Field(pattern="^a")],
    "pattern_on_member": Annotated[str, Field(pattern="^a")] | None,
    "pattern_on_union_with_none_first": Annotated[None | str, Field(pattern="^a")],  # noqa: RUF036
    "pattern_on_member_with_none_first": None | Annotated[str, Field(pattern="^a")],
    "description_on_union": Annotated[str | None, Field(pattern="^a", min_length=1, description="Code")],
    "description_on_member": Annotated[str, Field(pattern="^a", min_length=1, description="Code")] | None,
    "bounds_on_union": Annotated[int | None, Field(gt=0, le=5)],
}


@pytest.mark.parametrize("hint", CONSTRAINED_OPTIONALS.values(), ids=CONSTRAINED_OPTIONALS)
def test_literal_type_of_constrained_optional_equals_sdk(hint):
    required_field, default_field = create_model("Model", code=(hint, ...)), create_model("Model", code=(hint, None))
    for python_type in (hint, list[hint], required_field, default_field):
        assert type_to_proto(ENGINE.to_literal_type(python_type)) == SdkTypeEngine.to_literal_type(python_type)


@pytest.mark.parametrize(
    "hint",
    [Optional[Color], Color | None, None | Color, Color | int | None],
    ids=["optional", "pipe", "none_first", "three_members"],
)
@pytest.mark.parametrize("item", [Color.GREEN, None])
def test_payload_of_optional_enum_field_equals_sdk(hint, item):
    model = create_model("Model", color=(hint, ...))
    dataclass = make_dataclass("Record", [("color", hint)])
    typed_dict = TypedDict("Row", {"color": hint})  # noqa: UP013
    for python_type in (model, dataclass, typed_dict):
        value = python_type(color=item)
        expected = asyncio.run(SdkTypeEngine.to_literal(value, python_type, SdkTypeEngine.to_literal_type(python_type)))
        assert literal_to_proto(ENGINE.to_literal(value, python_type)) == expected


@pytest.mark.parametrize("hint", [Optional[Color], Color | None, None | Color], ids=["optional", "pipe", "none_first"])
def test_literal_type_of_model_with_optional_enum_equals_sdk(hint):
    model = create_model("Model", color=(hint, ...))
    assert type_to_proto(ENGINE.to_literal_type(model)) == SdkTypeEngine.to_literal_type(model)
