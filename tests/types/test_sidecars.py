import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NewType

import pydantic
import pytest

from dunnage import Dir, File, TypeEngine
from dunnage.errors import DefinitionError
from dunnage.types import Relocation, Sidecars
from tests.support.conversions import ENGINE, expect_rejection

INDEX = Sidecars(".bai")
Bam = Annotated[File, INDEX]


@dataclass
class Sample:
    reads: Bam
    others: Annotated[list[File], INDEX]


class Model(pydantic.BaseModel):
    reads: Bam = pydantic.Field(description="aligned")
    maybe: Annotated[File | None, INDEX]


class ValidatedModel(pydantic.BaseModel):
    reads: Annotated[File, INDEX, pydantic.BeforeValidator(lambda data: data)]


class LabellingRelocation(Relocation):
    def move(self, reference):
        return f"{reference.path} without sidecars"

    def move_with_sidecars(self, reference, sidecars):
        return f"{reference.path} with {sidecars}"


def test_list_names_applies_patterns():
    sidecars = Sidecars(".fai", "^.dict", "^^.len?", ".gzi?", "^.gz", "^.gz.gzi")
    assert sidecars.list_names("a.fa.gz") == [
        ("a.fa.gz.fai", True),
        ("a.fa.dict", True),
        ("a.len", False),
        ("a.fa.gz.gzi", True),
    ]
    assert Sidecars("^.dict").list_names("genome") == [("genome.dict", True)]
    assert Sidecars("^.dict").list_names(".hidden") == [(".hidden.dict", True)]


def test_sidecars_has_repr_equality_and_pickle_support():
    assert repr(Sidecars(".bai", "^.dict?")) == "Sidecars('.bai', '^.dict?')"
    assert {pickle.loads(pickle.dumps(INDEX)), Sidecars(".bai")} == {INDEX}


@pytest.mark.parametrize(
    "patterns", [(), ("",), ("bai",), ("*.bai",), ("./a",), (".",), ("?.a",), (".a^",), ([".bai"],), (".a", ".a?")]
)
def test_invalid_patterns_are_rejected(patterns):
    with pytest.raises(DefinitionError):
        Sidecars(*patterns)


@pytest.mark.parametrize("hint", [str, Dir, list[int], Sample])
def test_sidecars_on_type_without_file_is_rejected(hint):
    with pytest.raises(DefinitionError, match=r"applies to a File, but .* contains none"):
        ENGINE.transformer(Annotated[hint, INDEX])


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Bam, "a"),
        (Annotated[Bam, "other metadata", Sidecars(".bai?")], "a"),
        (Annotated[NewType("Reads", File), INDEX], "a"),
        (Annotated[File | None, INDEX], "a"),
        (Annotated[File, INDEX, pydantic.Field(description="aligned")], "a"),
        (Annotated[dict[str, list[File]], INDEX], {"k": ["a"]}),
        (list[Bam | None], ["a", None]),
        (Sample, {"reads": "a", "others": ["a"]}),
        (Model, {"reads": "a", "maybe": "a"}),
        (ValidatedModel, {"reads": "a"}),
    ],
)
def test_relocation_receives_sidecars_at_any_depth(hint, value):
    transformer = ENGINE.transformer(hint)
    decoded = transformer.from_json(value)
    with LabellingRelocation():
        for relocated in (repr(transformer.from_json(value)), repr(transformer.to_json(decoded))):
            assert "a with Sidecars('.bai')" in relocated
            assert "without sidecars" not in relocated


def test_to_literal_uploads_sidecars_to_directory_of_file(tmp_path, monkeypatch):
    monkeypatch.setenv("DUNNAGE_STORAGE", str(tmp_path / "store"))
    for name in ("a.bam", "a.bam.bai", "a.dict", "a.other"):
        (tmp_path / name).write_text(name)
    hint = Annotated[File, Sidecars(".bai", "^.dict", ".csi?")]
    directory = Path(TypeEngine().to_literal(tmp_path / "a.bam", hint).uri).parent
    assert directory.is_relative_to(tmp_path / "store")
    assert {path.name: path.read_text() for path in directory.iterdir()} == {
        name: name for name in ("a.bam", "a.bam.bai", "a.dict")
    }
    with expect_rejection(f"{tmp_path}/a.other has no sidecar a.other.bai"):
        TypeEngine().to_literal(tmp_path / "a.other", hint)
