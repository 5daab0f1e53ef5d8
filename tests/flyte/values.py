"""The values in recorded/sdk_values.json: CASES[name] = (python_type, value)."""

from typing import Annotated

from google.protobuf import json_format, struct_pb2
from pydantic import BaseModel, Field

from tests.support import type_cases

_STRUCT = json_format.ParseDict({"n": 1, "s": "x", "list": [True, None], "map": {"f": 2.5}}, struct_pb2.Struct())


class OptionalPatternModel(BaseModel):
    code: str | None = Field(None, pattern="^a", description="A code")
    null_first: None | str = None  # noqa: RUF036


CASES = type_cases.CASES | {
    "protobuf_struct": (struct_pb2.Struct, _STRUCT),
    "annotated_optional_pattern": (Annotated[str | None, Field(pattern="^a")], "a"),
    "optional_annotated_pattern": (Annotated[str, Field(pattern="^a")] | None, "a"),
    "pd_optional_pattern": (OptionalPatternModel, OptionalPatternModel(code="a")),
}
