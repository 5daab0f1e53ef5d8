"""Conversion of references by the type engine, and lazy upload."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import jsonschema
import pydantic
import pytest

from dunnage import DataFrame, Dir, File, TypeEngine
from dunnage.errors import StorageError, TypeTransformerFailedError
from dunnage.testing.stores import read_tree, write_tree
from dunnage.types import ReferenceTransformer, Relocation, get_location


class Model(pydantic.BaseModel):
    file: File
    directory: Dir


@dataclass
class Bundle:
    files: dict[str, list[File]]
    optional_file: File | None
    model: Model


class RecordingRelocation(Relocation):
    def __init__(self):
        self.references = []

    def move(self, reference):
        self.references.append(reference)
        return f"/moved/{get_location(reference)}"


@pytest.fixture
def engine():
    return TypeEngine()


def round_trip(engine, value, python_type):
    return engine.to_python_value(engine.to_literal(value, python_type), python_type)


def test_to_literal_uploads_each_nested_file_once(engine, store, tmp_path):
    local_root = write_tree(tmp_path / "local", {"a/x.csv": b"a", "b/x.csv": b"b", "empty/": b""})
    first, second = File(local_root / "a/x.csv", format="csv"), File(local_root / "b/x.csv")
    bundle = Bundle(
        {"k": [first, second, File("s3://b/k")]}, first, Model(file=first, directory=Dir(local_root / "empty"))
    )
    original = copy.deepcopy(bundle)

    restored = round_trip(engine, bundle, Bundle)

    assert bundle == original
    assert restored.optional_file == restored.model.file == restored.files["k"][0]
    assert (restored.optional_file.name, restored.optional_file.format) == ("x.csv", "csv")
    assert restored.files["k"][2] == File("s3://b/k")
    assert [Path(file.download_sync()).read_bytes() for file in restored.files["k"][:2]] == [b"a", b"b"]
    assert read_tree(restored.model.directory.download_sync()) == {"/": b""}
    assert len(list(Dir(store).walk_sync())) == 2
    assert round_trip(engine, restored, Bundle) == restored


def test_to_literal_without_store_keeps_local_paths(engine, monkeypatch):
    monkeypatch.delenv("DUNNAGE_STORAGE", raising=False)
    assert round_trip(engine, ["a", Path("b"), File("c")], list[File]) == [File("a"), File("b"), File("c")]


def test_empty_dir_round_trips_without_upload(engine, store):
    assert round_trip(engine, Dir.empty(), Dir).is_empty


@pytest.mark.parametrize(("name", "message"), [("missing", "does not exist"), (".", "is a directory")])
def test_to_literal_with_invalid_file_raises_before_any_upload(engine, store, tmp_path, name, message):
    local_root = write_tree(tmp_path / "local", {"a": b"1"})
    with pytest.raises(TypeTransformerFailedError, match=rf"\[1\]: .*{message}"):
        engine.to_literal([File(local_root / "a"), File(local_root / name)], list[File])
    assert not Dir(store).exists_sync()


def test_to_literal_with_failed_upload_raises(engine, remote, tmp_path, monkeypatch):
    monkeypatch.setenv("DUNNAGE_STORAGE", "s3://no-such-bucket")
    with pytest.raises(StorageError, match="NoSuchBucket"):
        engine.to_literal(File(write_tree(tmp_path, {"a": b"1"}) / "a"), File)


def test_to_literal_in_active_relocation_does_not_upload(engine, store):
    with RecordingRelocation():
        assert engine.to_literal(File("a"), File).uri == "/moved/a"
    assert not Dir(store).exists_sync()


@pytest.mark.parametrize("reference_class", [File, Dir, DataFrame])
def test_each_conversion_relocates_reference_once(engine, reference_class):
    transformer = engine.transformer(reference_class)
    data = transformer.to_json(reference_class("a", hash="h"))
    jsonschema.validate(data, transformer.json_schema())
    assert transformer.from_json(data) == reference_class("a", hash="h")
    for convert, value in [
        (transformer.to_json, reference_class("a")),
        (transformer.to_literal, "a"),
        (transformer.from_json, data),
        (transformer.from_json, "a"),
        (transformer.from_text, "a"),
    ]:
        with RecordingRelocation() as recording:
            assert "/moved/a" in repr(convert(value))
        assert len(recording.references) == 1


@pytest.mark.parametrize(
    ("method", "value", "message"),
    [
        ("to_json", Dir("a"), "expected a File or a path, got Dir"),
        ("to_json", 3, "got 3"),
        ("to_json", "", "has no path or URI"),
        ("to_json", File("a", format=None), "format: expected str"),
        ("from_json", {"name": "a"}, "path: expected a path"),
        ("from_json", {"path": "a", "fromat": ""}, "Did you mean 'format'"),
        ("from_json", {"path": "a", "hash": 5}, "hash: expected str"),
        ("from_json", [], "expected a path or an object"),
        ("to_python_value", "a", "expected a blob"),
    ],
)
def test_reference_transformer_with_invalid_value_raises(engine, method, value, message):
    with pytest.raises(TypeTransformerFailedError, match=message):
        getattr(ReferenceTransformer(File, engine), method)(value)


def test_directory_literal_as_file_raises(engine):
    with pytest.raises(TypeTransformerFailedError, match="is a directory"):
        engine.to_python_value(engine.to_literal(Dir("s3://b/d"), Dir), File)


def test_literal_type_includes_declared_columns(engine):
    columns = engine.to_literal_type(Annotated[DataFrame, {"id": int}]).kind.columns
    assert columns == (("id", engine.to_literal_type(int)),)
