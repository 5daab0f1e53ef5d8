import asyncio
import threading
from fractions import Fraction
from typing import Any

import pytest

from dunnage import DataFrame, Dir, File, Plugins, TypeEngine
from dunnage.errors import NoTransformerError, TypeTransformerFailedError
from dunnage.testing.stores import write_tree
from dunnage.types.literals import Binary, Blob
from dunnage_flyteidl import literal_from_proto, literal_to_proto, type_to_proto

LARGE_VALUE = bytes(20_000)


@pytest.fixture
def engine():
    return TypeEngine.default()


@pytest.mark.parametrize("value", [None, Fraction(1, 3), {1: {(2, 3)}}, LARGE_VALUE], ids=type)
def test_any_value_round_trips_inline(engine, value):
    literal = engine.to_literal(value, Any)
    assert isinstance(literal, Binary)
    assert engine.to_python_value(literal, Any) == value


def test_lambda_round_trips(engine):
    literal = engine.to_literal({"increment": lambda number: number + 1}, dict[str, Any])
    assert engine.to_python_value(literal, dict[str, Any])["increment"](1) == 2


def test_large_pickle_is_uploaded_to_store(engine, store):
    literal = engine.to_literal([LARGE_VALUE], Any)
    assert isinstance(literal, Blob)
    assert literal.uri.startswith(store)
    assert engine.to_python_value(literal, Any) == [LARGE_VALUE]


def test_files_inside_pickle_are_uploaded(engine, store, tmp_path):
    file = File(write_tree(tmp_path, {"a": b"1"}) / "a")
    decoded = engine.to_python_value(engine.to_literal({"file": file, "duplicate": file}, Any), Any)
    assert [decoded["file"]] == [decoded["duplicate"]] == list(Dir(store).walk_sync())
    assert file.path == str(tmp_path / "a")


def test_pickle_requires_any_type_and_plugin(engine):
    with pytest.raises(NoTransformerError):
        engine.to_literal(Fraction(1, 3), Fraction)
    with pytest.raises(NoTransformerError, match="dunnage-pickle"):
        TypeEngine(Plugins(installed=False)).to_literal(1, Any)


def test_non_pickle_literal_is_rejected(engine):
    pickled = engine.to_literal(1, Any).value
    for literal in (Binary(pickled, "msgpack"), engine.to_literal(File("a"), File)):
        with pytest.raises(TypeTransformerFailedError, match="expected a pickle"):
            engine.to_python_value(literal, Any)


@pytest.mark.parametrize("python_type", [Any, Any | None, list[Any]], ids=str)
def test_guess_python_type_returns_any(engine, python_type):
    assert engine.guess_python_type(engine.to_literal_type(python_type)) == python_type


def test_pickle_and_unpickle_errors_name_cause(engine):
    with pytest.raises(TypeTransformerFailedError, match=r"\[0\]: cannot pickle this lock"):
        engine.to_literal([threading.Lock()], list[Any])
    with pytest.raises(TypeTransformerFailedError, match="cannot unpickle"):
        engine.to_python_value(Binary(b"\x80"), Any)


@pytest.mark.parametrize("value", [Fraction(1, 3), LARGE_VALUE], ids=type)
def test_pickles_interoperate_with_flyte_sdk(engine, value, tmp_path, monkeypatch):
    from flyte._context import RawDataPath, internal_ctx
    from flyte.types import TypeEngine as FlyteEngine

    monkeypatch.setenv("DUNNAGE_STORAGE", str(tmp_path / "dunnage"))
    literal_type = FlyteEngine.to_literal_type(Any)
    assert type_to_proto(engine.to_literal_type(Any)) == literal_type
    assert asyncio.run(FlyteEngine.to_python_value(literal_to_proto(engine.to_literal(value, Any)), Any)) == value
    with internal_ctx().new_raw_data_path(RawDataPath(path=str(tmp_path / "sdk"))):
        sdk_literal = asyncio.run(FlyteEngine.to_literal(value, Any, literal_type))
    assert engine.to_python_value(literal_from_proto(sdk_literal), Any) == value


def test_pickle_from_version_0_1_is_loaded(engine):
    stored = (
        b"\x80\x05]\x94(\x8c\x12dunnage.files.file\x94\x8c\x04File\x94\x93\x94)\x81\x94}\x94(\x8c\x04path\x94"
        b"\x8c\x0cs3://b/a.csv\x94\x8c\x04name\x94\x8c\x05a.csv\x94\x8c\x06format\x94\x8c\x03csv\x94\x8c\x04hash\x94Nub"
        b"\x8c\x14dunnage.files.folder\x94\x8c\x03Dir\x94\x93\x94)\x81\x94}\x94(h\x06\x8c\x08s3://b/d\x94h\x08\x8c\x01d"
        b"\x94h\n\x8c\x00\x94h\x0cNub\x8c\x17dunnage.files.dataframe\x94\x8c\tDataFrame\x94\x93\x94)\x81\x94}\x94("
        b"\x8c\x03uri\x94\x8c\x08s3://b/t\x94h\n\x8c\x07parquet\x94h\x0cNube."
    )
    expected = [File("s3://b/a.csv", format="csv"), Dir("s3://b/d"), DataFrame("s3://b/t", "parquet")]
    assert engine.to_python_value(Binary(stored), Any) == expected
