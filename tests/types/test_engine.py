import importlib
import multiprocessing
import os
import pickle
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any, Literal, NewType, Union

import numpy
import pytest
from pydantic import BaseModel

from dunnage import DataFrame, Dir, File, Offer, Plugins, TypeEngine, TypeTransformer
from dunnage.errors import NoTransformerError, PluginError, TypeTransformerFailedError
from dunnage.testing.transformers import TransformerSuite
from dunnage.types import ContainerForm
from dunnage.types.literals import Binary, Struct
from tests.support.conversions import (
    ENGINE,
    assert_round_trip,
    expect_rejection,
    from_json,
    round_trip_literal,
    to_json,
)
from tests.support.type_cases import Assets, Box, Label, Node, Point, Tree, User

type Pairs[T] = list[tuple[T, T]]
type Nested = Union[int, list["Nested"]]
type Points = list["Point"]
type Nothing = None


class Unknown:
    pass


def test_equal_hints_with_different_behaviour_get_separate_transformers():
    assert ENGINE.transformer(int | str) is ENGINE.transformer(int | str)
    assert [ENGINE.transformer(hint).from_text("5") for hint in (int | str, str | int)] == [5, "5"]
    assert [repr(ENGINE.transformer(hint).from_text("1")) for hint in (Literal[1], Literal[True])] == ["1", "True"]


@pytest.mark.parametrize(
    ("python_type", "value"),
    [
        (NewType("Id", int), 1),
        (Annotated[int, {"unhashable": []}], 1),
        (Pairs[str], [("a", "b")]),
        (Nested, [1, [2, [3]]]),
        (Points, [Point(1, 2.0)]),
        (Nothing, None),
        (list, [1, "a", {"k": [None]}]),
        (tuple[()], ()),
        (dict[tuple[int, str], float], {(1, "a"): 0.5}),
        (list[float] | list[str], ["a"]),
        (Point | Label | None, Label("x")),
    ],
    ids=str,
)
def test_supported_hint_round_trips(python_type, value):
    assert_round_trip(value, python_type)


@pytest.mark.parametrize("first_hint", [Nested, list[Nested], Node | None], ids=str)
def test_recursive_type_is_independent_of_build_order(first_hint):
    engine = TypeEngine()
    engine.transformer(first_hint)
    for hint in (Nested, list[Nested], Node, Node | None):
        assert engine.to_literal_type(hint) == TypeEngine().to_literal_type(hint)
        assert engine.transformer(hint).json_schema() == TypeEngine().transformer(hint).json_schema()


TYPE_STATEMENT_MODULE = """
from __future__ import annotations
from dataclasses import dataclass
from datetime import date
from pydantic import BaseModel

type Document = dict[str, Document] | list[Document] | int | None
type Many[T] = list[T]

@dataclass
class Bag[T]:
    items: Many[T]
    inner: Bag[T] | None = None

class Report[T](BaseModel):
    days: Many[T]
    body: Document

CASES = [
    (Document, {"a": [1, None]}),
    (Bag[date], Bag([date.min], Bag([date.max]))),
    (Report[date], Report[date](days=[date.min], body={"a": [1]})),
]
"""


def test_type_statements_and_type_parameters_round_trip(tmp_path, monkeypatch):
    (tmp_path / "type_statements.py").write_text(TYPE_STATEMENT_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    for python_type, value in importlib.import_module("type_statements").CASES:
        assert_round_trip(value, python_type)


def test_union_prefers_member_that_leaves_value_unchanged():
    assert repr(round_trip_literal([1], list[float] | list[int])) == "[1]"


def test_bytes_rejects_untagged_pickle_literal():
    pickled = pickle.dumps(b"abc", 5)
    assert round_trip_literal(pickled) == pickled
    with expect_rejection("expected bytes, got a serialized Python object"):
        ENGINE.to_python_value(Binary(pickled), bytes)


def test_union_of_table_classes_with_pending_upload_is_rejected_as_ambiguous(tmp_path, monkeypatch):
    pandas, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")
    monkeypatch.setenv("DUNNAGE_STORAGE", str(tmp_path))
    table_union, table = pandas.DataFrame | polars.DataFrame, polars.DataFrame({"a": [1]})
    for python_type, value in ((table_union, table), (Box[table_union], Box(table))):
        with pytest.raises(TypeTransformerFailedError, match="would be read back as"):
            round_trip_literal(value, python_type)


def test_numpy_scalars_convert_to_numbers():
    assert repr(to_json([(numpy.int64(1), numpy.float32(0.5))], list[tuple[int, float]])) == "[[1, 0.5]]"


def test_container_form_follows_type():
    expected_forms = {
        File: ContainerForm.FILE,
        list[Dir]: ContainerForm.FILES,
        dict[str, File]: ContainerForm.FILES,
        list[list[File]]: ContainerForm.JSON,
    }
    assert {hint: ENGINE.transformer(hint).form for hint in expected_forms} == expected_forms
    assert ENGINE.transformer(list[File] | None).variant_for([]).form is ContainerForm.FILES
    assert ENGINE.transformer(Any).variant_for(b"").form is ContainerForm.BYTES
    assert [ENGINE.transformer(hint).may_contain_files for hint in (Node, list[Assets])] == [False, True]


def test_unknown_type_error_has_field_path_and_register_hint():
    @dataclass
    class Holder:
        items: list[Unknown]

    for _ in range(2):
        with pytest.raises(NoTransformerError, match=r"(?s)^items: no transformer handles Unknown.*register\(Unknown"):
            ENGINE.transformer(Holder)


def test_packed_literal_without_records_plugin_names_package():
    engine = TypeEngine(Plugins(installed=False))
    assert engine.transformer(dict[int, str]).to_json({1: "a"}) == {"1": "a"}
    with pytest.raises(PluginError, match="need dunnage-records"):
        engine.to_literal({1: "a"}, dict[int, str])


def make_engine_without(plugin_name):
    plugins = Plugins()
    plugins.loaded = [plugin for plugin in plugins.loaded if plugin.name != plugin_name]
    return TypeEngine(plugins)


def test_transformer_without_types_plugin_names_package():
    with pytest.raises(NoTransformerError, match=r"^no transformer handles int\. Install dunnage-types\.$"):
        make_engine_without("types").transformer(int)


def test_guess_without_records_plugin_names_package():
    with pytest.raises(NoTransformerError, match=r"^no plugin has a Python type for .* Install dunnage-records\.$"):
        make_engine_without("records").guess_python_type(ENGINE.to_literal_type(int))


def test_table_conversion_without_dataframe_plugin_names_package(monkeypatch):
    pandas = pytest.importorskip("pandas")
    monkeypatch.setattr(TypeEngine, "_default", make_engine_without("dataframe"))
    message = r"^no transformer handles DataFrame\. Install dunnage-dataframe\.$"
    with pytest.raises(NoTransformerError, match=message):
        TypeEngine.default().transformer(list[pandas.DataFrame])
    with pytest.raises(NoTransformerError, match=message):
        DataFrame.from_local_sync(pandas.DataFrame())
    with pytest.raises(NoTransformerError, match=message):
        DataFrame("table.parquet").open(pandas.DataFrame).all_sync()


def test_dataframe_repr_has_module_path_that_cache_keys_strip():
    assert re.fullmatch(r"<class 'dunnage(\.[a-z_]+)*\.DataFrame'>", repr(DataFrame))


def test_threads_share_transformer_of_recursive_type():
    engine, tree = TypeEngine(), Tree(value=1, children=[Tree(value=2)])

    def get_tree_transformer(_):
        assert engine.to_python_value(engine.to_literal([tree], list[Tree]), list[Tree]) == [tree]
        return engine.transformer(Tree)

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(get_tree_transformer, range(32)))) == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_child_forked_during_build_can_build_transformer():
    build_started, build_may_finish, plugins = threading.Event(), threading.Event(), Plugins()

    def build_slowly(hint, engine):
        build_started.set()
        build_may_finish.wait()
        return engine.transformer(int)

    plugins.add("dunnage_transformers", Offer(Unknown, build_slowly))
    engine = TypeEngine(plugins)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(engine.transformer, Unknown)
        build_started.wait()
        child = multiprocessing.get_context("fork").Process(target=engine.transformer, args=(list[str],), daemon=True)
        child.start()
        build_may_finish.set()
    child.join(60)
    assert child.exitcode == 0


def test_cyclic_value_is_rejected():
    cyclic_node = Node(1)
    cyclic_node.next = cyclic_node
    for convert in (to_json, round_trip_literal):
        with expect_rejection(
            f"the value exceeds the recursion limit ({sys.getrecursionlimit()}) or contains a reference cycle"
        ):
            convert(cyclic_node)


def test_set_encoding_is_independent_of_hash_seed():
    code = "import dunnage; print(dunnage.TypeEngine().transformer(set[str | int]).to_text({*'abcdefg', 1}))"
    environments = [os.environ | {"PYTHONHASHSEED": seed} for seed in "12"]
    assert len({subprocess.check_output([sys.executable, "-c", code], env=env) for env in environments}) == 1


def test_generic_struct_literal_is_decoded():
    assert repr(ENGINE.to_python_value(Struct({"x": 1.0, "y": 2.0}), Point)) == "Point(x=1, y=2.0)"
    assert ENGINE.to_python_value(Struct({"name": "a"}), Point | User) == User(name="a")


def test_to_literal_uploads_each_file_once_without_mutating_value(tmp_path, monkeypatch):
    class Job(BaseModel):
        files: dict[str, list[File]]

    (source := tmp_path / "a.txt").write_text("hi")
    monkeypatch.setenv("DUNNAGE_STORAGE", str(store := tmp_path / "store"))
    job = Job(files={"k": [File(str(source)), File(str(source))]})
    decoded = round_trip_literal(job)
    assert [file.path for file in decoded.files["k"]] == 2 * [str(path) for path in store.rglob("a.txt")]
    assert job.files["k"][0].path == str(source)


class ArrayTransformer(TypeTransformer):
    def to_json(self, value):
        if not isinstance(value, numpy.ndarray):
            raise TypeTransformerFailedError(f"expected an array, got {value!r}")
        return value.tolist()

    def from_json(self, data):
        return numpy.array(self.engine.transformer(list[float]).from_json(data))


class TestMinimalTransformer(TransformerSuite):
    python_type, values = numpy.ndarray, [numpy.array([1.5, 2.0])]

    @pytest.fixture
    def engine(self):
        plugins = Plugins()
        plugins.add("dunnage_transformers", Offer(numpy.ndarray, ArrayTransformer))
        return TypeEngine(plugins)

    def same(self, first, second):
        return isinstance(first, numpy.ndarray) and numpy.array_equal(first, second)


def test_annotated_metadata_selects_transformer():
    assert from_json([[1.0]], list[Annotated[numpy.ndarray, ArrayTransformer]])[0].shape == (1,)


class TestTypeRegisteredAsText(TransformerSuite):
    python_type, values = Fraction, [Fraction(1, 3), Fraction(5)]

    @pytest.fixture
    def engine(self):
        engine = TypeEngine()
        engine.register(Fraction, to_json=str, from_json=Fraction, schema={"type": "string"})
        return engine


class TestTypeRegisteredAsJson(TransformerSuite):
    python_type, values = range, [range(3), range(1, 9, 2)]

    @pytest.fixture
    def engine(self):
        engine = TypeEngine()
        engine.register(
            range, to_json=lambda value: (value.start, value.stop, value.step), from_json=lambda data: range(*data)
        )
        return engine


def test_second_registration_replaces_first():
    engine = TypeEngine()
    for width in (1, 2):
        engine.register(Point, to_json=lambda point, width=width: [point.x] * width, from_json=lambda data: None)
        assert engine.transformer(list[Point]).to_json([Point(7, 0)]) == [[7] * width]


def test_call_with_file_int_and_str_imports_no_other_transformer():
    code = """if True:
        import sys
        from dunnage import ContainerTask, File
        types = {"file": File, "number": int, "text": str}
        command = ["cp", "-RL", "/var/inputs/.", "/var/outputs"]
        task = ContainerTask("t", "i", command, inputs=types, outputs=types, backend="host", cache="auto")
        assert task(file=sys.argv[1], number=1, text="a")[1:] == (1, "a")
        print(*sys.modules)
    """
    loaded = set(subprocess.check_output([sys.executable, "-c", code, __file__], text=True).split())
    unused_modules = {
        f"dunnage.types.{name}" for name in ("_bytes", "_dataframes", "_mappings", "_sequences", "_unions")
    }
    assert "dunnage.types._scalars" in loaded
    assert not loaded & (unused_modules | {"dunnage_records.transformer", "msgspec", "pydantic"})


def test_transformer_suite_names_method_to_override_for_arrays():
    array = numpy.array([1, 2])
    with pytest.raises(pytest.fail.Exception, match=r"cannot compare ndarray values .* override `same`"):
        TransformerSuite().same(array, array)
