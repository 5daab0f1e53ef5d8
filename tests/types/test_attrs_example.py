from __future__ import annotations

import runpy
from pathlib import Path
from types import SimpleNamespace
from typing import Generic, TypeVar

import attrs
import pytest

from dunnage import File, Plugins, TypeEngine
from dunnage.testing.transformers import TransformerSuite
from tests.support.conversions import expect_rejection, read_output

EXAMPLE_PATH = Path(__file__).parents[2] / "docs/examples/dunnage-attrs/dunnage_attrs.py"
T = TypeVar("T")


@attrs.define
class Tree(Generic[T]):
    value: T
    children: list[Tree[T]] = attrs.Factory(list)
    _comment: str | None = None


@attrs.frozen
class Report:
    pages: int = attrs.field(validator=attrs.validators.gt(0))
    file: File | None = None


class TestAttrs(TransformerSuite):
    python_type, values = Tree[int], [Tree(1), Tree(1, [Tree(2, [Tree(3)], "private")])]
    wrong_values = [Tree("1"), Report(1), None]

    @pytest.fixture
    def engine(self):
        plugins = Plugins()
        plugins.register(SimpleNamespace(dunnage_transformers=runpy.run_path(EXAMPLE_PATH)["dunnage_transformers"]))
        return TypeEngine(plugins)

    def test_invalid_data_error_names_field_or_class(self, engine):
        with expect_rejection("children[0].value: expected int"):
            engine.transformer(Tree[int]).from_json({"value": 1, "children": [{"value": 0.5}]})
        with expect_rejection("not a valid Report"):
            engine.transformer(Report).from_json({"pages": 0})

    def test_output_with_unknown_key_is_decoded(self, engine):
        assert read_output('{"pages": 3, "author": "x"}', Report, engine) == Report(3)
