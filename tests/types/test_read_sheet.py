"""`read_sheet`. The tests of `dunnage map` cover the rules that the two share."""

from dataclasses import dataclass
from typing import NamedTuple, NotRequired, TypedDict

import pydantic
import pytest

from dunnage import File
from dunnage.errors import DefinitionError, InputError
from dunnage_formats import read_sheet
from tests.support import write_file


class TupleSample(NamedTuple):
    id: str
    r1: File
    r2: File | None = None
    depth: int = 30


@dataclass
class DataclassSample:
    id: str
    r1: File
    r2: File | None = None
    depth: int = 30


class ModelSample(pydantic.BaseModel):
    id: str
    r1: File
    r2: File | None = None
    depth: int = pydantic.Field(30, gt=0)


class DictSample(TypedDict):
    id: str
    r1: File
    r2: NotRequired[File | None]
    depth: NotRequired[int]


@pytest.fixture(autouse=True)
def reads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return File(write_file(tmp_path / "run/reads/a.fq"))


@pytest.mark.parametrize("cls", [TupleSample, DataclassSample, ModelSample, DictSample])
def test_read_sheet_returns_records_with_absolute_paths(cls, reads):
    write_file(
        "run/s.csv", "\ufeffRun 7\r\nID;R1;R2;Depth;Operator\r\n007;reads/a.fq;NA;12;x\r\n\r\nb;reads/a.fq;;;\r\n"
    )
    assert read_sheet("run/s.csv", cls) == [cls(id="007", r1=reads, r2=None, depth=12), cls(id="b", r1=reads)]


@pytest.mark.parametrize("cls", [TupleSample, ModelSample])
def test_invalid_rows_are_listed_by_line_and_column(cls):
    write_file("run/s.csv", "id,R1,Depth\na,reads/a.fq,deep\nb,reads/b.fq,1\n,reads/a.fq,1\nd,reads,1\n")
    with pytest.raises(InputError) as error:
        read_sheet("run/s.csv", cls)
    heading, *lines = str(error.value).splitlines()
    assert heading.endswith("s.csv has 4 invalid rows.")
    positions = ["line 2, column 'Depth'", "line 3, column 'R1'", "line 4, column 'id'", "line 5, column 'R1'"]
    assert [line.strip().partition(":")[0] for line in lines] == positions


def test_unmapped_file_column_names_python_options(reads):
    write_file("run/s.csv", "id,r1,mate\na,reads/a.fq,reads/a.fq\n")
    with pytest.raises(InputError, match=r"Add columns=\{'r2': 'mate'\} to use it, or ignored_columns=\['mate'\]"):
        read_sheet("run/s.csv", TupleSample)
    assert read_sheet("run/s.csv", TupleSample, columns={"r2": "mate"}) == [("a", reads, reads, 30)]
    assert read_sheet("run/s.csv", TupleSample, ignored_columns=["mate"]) == [("a", reads, None, 30)]


def test_model_alias_and_validator_apply():
    class Aliased(pydantic.BaseModel):
        name: str = pydantic.Field(alias="Sample Name")

        @pydantic.model_validator(mode="after")
        def check_name(self):
            assert self.name != "b", "b is reserved"
            return self

    assert read_sheet(write_file("s.csv", "Sample Name\na\n"), Aliased)[0].name == "a"
    with pytest.raises(InputError, match=r"line 3: .*b is reserved"):
        read_sheet(write_file("s.csv", "Sample Name\na\nb\n"), Aliased)


def test_type_without_fields_raises_definition_error():
    with pytest.raises(DefinitionError, match="takes a NamedTuple"):
        read_sheet("s.csv", dict)
