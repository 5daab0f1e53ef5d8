"""TypedDicts with `extra_items` or `closed` (PEP 728)."""

import json
from collections import defaultdict
from dataclasses import dataclass, make_dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Annotated, Any, Generic, Never, NoReturn, NotRequired, ReadOnly, TypedDict, TypeVar

import pydantic
import pytest
import typing_extensions
from jsonschema import validate

from dunnage import File
from dunnage.errors import DefinitionError, NoTransformerError, OutputError
from dunnage.testing.transformers import TransformerSuite
from dunnage_formats import Csv, JsonLines, Toml, Tsv, Yaml
from tests.support import make_host_task, write_file
from tests.support.conversions import (
    ENGINE,
    Prefixing,
    assert_round_trip,
    expect_rejection,
    from_json,
    get_payload,
    read_output,
    to_json,
)
from tests.support.type_cases import Color

T = TypeVar("T")
pytestmark = pytest.mark.filterwarnings("ignore:Extra items on TypedDict class")
COUNTS = {"sample": "a", "chr1": 3, "chr2": 5}


class Counts(TypedDict, extra_items=int):
    sample: str


class InheritedCounts(Counts):
    chr1: NotRequired[int]


class ReadOnlyCounts(TypedDict, extra_items=ReadOnly[int]):
    sample: str


class AnyItems(TypedDict, extra_items=ReadOnly[object]):
    sample: str


class NarrowedCounts(AnyItems, extra_items=int): ...


class MultiplyInheritedCounts(AnyItems, Counts): ...


class Items[V](TypedDict, extra_items=V):
    sample: str


class OldStyleItems(TypedDict, Generic[T], extra_items=T):
    sample: str


class GenericChild[V](Items[V]): ...


class ConcreteChild(Items[int]): ...


class QuotedCounts(TypedDict, extra_items="int"):
    sample: str


class ExtensionsCounts(typing_extensions.TypedDict, extra_items=int):
    sample: str


class InheritedExtensionsCounts(ExtensionsCounts): ...


FunctionalCounts = TypedDict("FunctionalCounts", {"sample": str}, extra_items=int)  # noqa: UP013
GENERIC_BASE_TYPES = [GenericChild[int], ConcreteChild]
COUNTS_TYPES = [
    *(Counts, InheritedCounts, ReadOnlyCounts, NarrowedCounts, MultiplyInheritedCounts, QuotedCounts),
    *(Items[int], OldStyleItems[int], *GENERIC_BASE_TYPES),
    *(ExtensionsCounts, InheritedExtensionsCounts, FunctionalCounts),
]


class Closed(TypedDict, closed=True):
    sample: str


class InheritedClosed(Closed): ...


class ClosedChild(AnyItems, closed=True): ...


class NoReturnItems(TypedDict, extra_items=ReadOnly[NoReturn]):
    sample: str


class ExtensionsClosed(typing_extensions.TypedDict, closed=True):
    sample: str


CLOSED_TYPES = [Closed, InheritedClosed, ClosedChild, Items[Never], NoReturnItems, ExtensionsClosed]


class Open(TypedDict, closed=False):
    sample: str


class Tree(TypedDict, extra_items=list["Tree"]):
    size: int


def make_wrapper_classes(hint):
    return make_dataclass("Wrapper", [("item", hint)]), pydantic.create_model("Wrapper", item=(hint, ...))


class TestExtraItems(TransformerSuite):
    python_type, values = Counts, [{"sample": "a"}, COUNTS]
    wrong_values = [{"sample": "a", "chr1": "3"}, {"sample": "a", 1: 3}, {"chr1": 3}, None]


@pytest.mark.parametrize("hint", COUNTS_TYPES)
def test_extra_items_are_preserved_in_json_literal_and_output(hint):
    assert to_json(COUNTS, hint) == from_json(COUNTS, hint) == get_payload(COUNTS, hint) == COUNTS
    assert_round_trip(COUNTS, hint)
    assert read_output(json.dumps(COUNTS), hint) == COUNTS


@pytest.mark.parametrize("hint", COUNTS_TYPES)
def test_extra_item_of_wrong_type_is_rejected_with_its_key(hint):
    for convert in (to_json, from_json, get_payload):
        with expect_rejection("['chr2']: expected int, got '5'"):
            convert(COUNTS | {"chr2": "5"}, hint)
    assert ENGINE.transformer(hint).json_schema()["additionalProperties"] == {"type": "integer"}
    assert ENGINE.to_literal_type(hint).metadata["additionalProperties"] == {"type": "integer"}


@pytest.mark.parametrize("hint", CLOSED_TYPES)
def test_closed_typed_dict_rejects_extra_key(hint):
    assert read_output('{"sample": "a"}', hint) == {"sample": "a"}
    with pytest.raises(OutputError, match="has no field 'chr1'"):
        read_output(json.dumps(COUNTS), hint)
    for convert in (to_json, from_json, get_payload):
        with expect_rejection(f"{hint.__name__} has no field 'chr1'"):
            convert(COUNTS, hint)
    assert ENGINE.to_literal_type(hint).metadata["additionalProperties"] is False


def test_open_typed_dict_ignores_extra_key_in_output():
    assert read_output(json.dumps(COUNTS), Open) == {"sample": "a"}
    assert "additionalProperties" not in ENGINE.to_literal_type(Open).metadata


@pytest.mark.parametrize(
    ("item_type", "item", "data"),
    [
        (Any, [1, {"key": None}], [1, {"key": None}]),
        (None, None, None),
        (date, date(2024, 1, 2), "2024-01-02"),
        (Color, Color.RED, "RED"),
        (Counts, COUNTS, COUNTS),
    ],
)
def test_extra_item_is_converted_by_its_type(item_type, item, data):
    hint = TypedDict("Row", {"sample": str}, extra_items=item_type)  # noqa: UP013
    value = {"sample": "a", "other": item}
    assert to_json(value, hint) == get_payload(value, hint) == {"sample": "a", "other": data}
    assert_round_trip(value, hint)
    validate(to_json(value, hint), ENGINE.transformer(hint).json_schema())


def test_none_extra_item_is_not_treated_as_missing_key():
    class Row(TypedDict, extra_items=int | None):
        year: NotRequired[int]

    assert get_payload({"yaer": None}, Row) == {"year": None, "yaer": None}
    assert_round_trip({"yaer": None}, Row)


def test_recursive_extra_items_round_trip():
    value = {"size": 1, "left": [{"size": 2, "right": [{"size": 3}]}]}
    assert_round_trip(value, Tree)
    with expect_rejection("['left'][0].size: expected int"):
        from_json({"size": 1, "left": [{"size": "2"}]}, Tree)


def test_unresolvable_extra_items_type_is_rejected():
    class Row(TypedDict, extra_items="Undefined"): ...  # noqa: F821

    with pytest.raises(NoTransformerError, match="cannot evaluate the extra_items of Row: name 'Undefined'"):
        ENGINE.transformer(Row)


@pytest.mark.parametrize("hint", COUNTS_TYPES)
def test_extra_items_are_preserved_in_dataclass_and_model(hint):
    dataclass_type, model = make_wrapper_classes(hint)
    for cls in [dataclass_type] if hint in GENERIC_BASE_TYPES else [dataclass_type, model]:
        value = from_json({"item": COUNTS}, cls)
        assert value.item == COUNTS
        assert to_json(value) == get_payload(value) == {"item": COUNTS}
        assert_round_trip(value)
        validate({"item": COUNTS}, ENGINE.transformer(cls).json_schema())


@pytest.mark.parametrize("hint", GENERIC_BASE_TYPES)
def test_model_whose_validator_would_drop_extra_items_is_rejected(hint):
    class Redeclared(hint, extra_items=int): ...

    with expect_rejection(f"Pydantic would drop the extra items that {hint.__name__} inherits"):
        ENGINE.transformer(pydantic.create_model("Wrapper", items=list[hint]))
    assert from_json({"item": COUNTS}, pydantic.create_model("Wrapper", item=Redeclared)).item == COUNTS


@pytest.mark.parametrize("hint", GENERIC_BASE_TYPES)
def test_pydantic_dataclass_or_annotation_that_would_drop_extra_items_is_rejected(hint):
    pydantic_dataclass = pydantic.dataclasses.dataclass(make_dataclass("Wrapper", [("item", hint)]))
    for python_type in (pydantic_dataclass, Annotated[hint, pydantic.BeforeValidator(dict)]):
        with expect_rejection(f"Pydantic would drop the extra items that {hint.__name__} inherits"):
            ENGINE.transformer(python_type)


def test_extra_items_use_representation_of_enclosing_class():
    class Durations(TypedDict, extra_items=timedelta): ...

    dataclass_type, model = make_wrapper_classes(Durations)
    assert to_json(dataclass_type({"align": timedelta(minutes=1)})) == {"item": {"align": 60.0}}
    assert to_json(model(item={"align": timedelta(minutes=1)})) == {"item": {"align": "PT1M"}}


def test_closed_typed_dict_in_dataclass_and_model_rejects_extra_key():
    for cls in make_wrapper_classes(Closed):
        with pytest.raises(OutputError, match="item: Closed has no field 'chr1'"):
            read_output(json.dumps({"item": COUNTS}), cls)


def test_extra_items_are_preserved_in_field_delegated_to_mashumaro():
    @dataclass
    class Sample:
        counts: Counts

    @dataclass
    class Report:
        daily: tuple[date, Counts, Sample]
        by_name: defaultdict[str, Counts]

        class Config:
            serialization_strategy = {date: {"serialize": date.toordinal, "deserialize": date.fromordinal}}

    value = Report((date(1, 1, 2), COUNTS, Sample(COUNTS)), defaultdict(None, a=COUNTS))
    data = {"daily": [2, COUNTS, {"counts": COUNTS}], "by_name": {"a": COUNTS}}
    assert to_json(value) == data
    assert from_json(data, Report) == value


def test_files_in_extra_items_are_relocated_once():
    value = {"sample": "a", "reads": File("/a")}
    delegated_to_mashumaro = make_dataclass("Wrapper", [("item", defaultdict[str, Items[File]])])
    with Prefixing():
        for cls in make_wrapper_classes(Items[File]):
            assert to_json(cls(item=value))["item"]["reads"]["path"] == "/moved/a"
        data = to_json(delegated_to_mashumaro(defaultdict(None, key=value)))
    assert data["item"]["key"]["reads"]["path"] == "/moved/a"


def test_files_in_extra_items_are_staged_and_collected(tmp_path):
    script = """
        cat "$(sed 's/.*"path": *"\\([^"]*\\)".*/\\1/' /var/inputs/files)" > /var/outputs/copy.txt
        echo '{"sample": "b", "copy": "copy.txt"}' > /var/outputs/copies
    """
    task = make_host_task(script, {"files": Items[File]}, {"copies": Items[File]})
    copies = task(files={"sample": "a", "reads": File(str(write_file(tmp_path / "reads.txt", "ACGT")))})
    assert (list(copies), Path(copies["copy"]).read_text()) == (["sample", "copy"], "ACGT")


@dataclass
class Failure:
    code: int = 0


@pytest.mark.parametrize(
    "hint", [Counts | Failure, Failure | Counts, Open | Counts | Failure, Closed | Counts | Failure]
)
def test_union_selects_member_with_extra_items_only_if_required_keys_are_present(hint):
    assert read_output(json.dumps(COUNTS), hint) == COUNTS
    assert_round_trip(COUNTS, hint)
    assert read_output('{"code": 1, "message": "x"}', hint) == Failure(1)
    with pytest.raises(OutputError, match=r"\['chr1'\]: expected int"):
        read_output('{"sample": "a", "chr1": "x"}', hint)


@pytest.mark.parametrize("hint", [Counts, AnyItems, Items[timedelta]])
def test_guessed_type_preserves_extra_items(hint):
    item = {"sample": "a", "other": timedelta(1) if hint == Items[timedelta] else 3}
    for python_type, value in [(hint, item), *((cls, cls(item=item)) for cls in make_wrapper_classes(hint))]:
        guessed_type = ENGINE.guess_python_type(ENGINE.to_literal_type(python_type))
        guessed_value = ENGINE.to_python_value(ENGINE.to_literal(value, python_type), guessed_type)
        assert get_payload(guessed_value, guessed_type) == get_payload(value, python_type)


def test_guessed_type_of_closed_typed_dict_is_closed():
    assert ENGINE.guess_python_type(ENGINE.to_literal_type(Closed)).__closed__ is True


@pytest.mark.parametrize(
    ("output_format", "text"),
    [
        (Csv(), "sample,chr1,chr2\n007,03,5\n"),
        (Csv(header=["chr1", "sample", "chr2"]), "3,007,5\n"),
        (Tsv(), "# title\n#Sample\tchr1\tchr2\n007\t3\t5\n"),
        (JsonLines(), '{"sample": "007", "chr1": 3, "chr2": 5}'),
        (Yaml(), "- {sample: 007, chr1: 3, chr2: 5}"),
    ],
)
def test_row_format_decodes_extra_items_and_rejects_them_if_closed(output_format, text):
    assert read_output(text, Annotated[list[Counts], output_format]) == [COUNTS | {"sample": "007"}]
    with pytest.raises(OutputError, match=r"line \d.*Closed has no field 'chr1'"):
        read_output(text, Annotated[list[Closed], output_format])


def test_extra_items_in_document_are_parsed_by_their_type():
    assert read_output("sample: a\ncode: 007", Annotated[Items[str], Yaml()]) == {"sample": "a", "code": "007"}
    assert read_output('sample = "a"\nchr1 = 3\nchr2 = 5', Annotated[Counts, Toml()]) == COUNTS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sample,chr1\na,x\n", "line 2, column 'chr1': expected int, got 'x'"),
        ("sample,chr1\na,\n", "line 2, column 'chr1': '' denotes a missing value"),
        ("sample,chr1,chr1\na,1,2\n", "line 1: two columns have the same name: 'chr1'"),
    ],
)
def test_invalid_extra_column_is_rejected(text, message):
    with pytest.raises(OutputError, match=message):
        read_output(text, Annotated[list[Counts], Csv()])


def test_table_without_required_fields_may_have_only_extra_columns():
    class Row(TypedDict, extra_items=int | None):
        total: NotRequired[int]

    class OnlyExtraItems(TypedDict, extra_items=int): ...

    assert read_output("chr1,chr2\n3,NA\n", Annotated[Row, Csv()]) == {"chr1": 3, "chr2": None}
    assert read_output("chr1\n3\n", Annotated[OnlyExtraItems, Csv()]) == {"chr1": 3}
    with pytest.raises(DefinitionError, match="the row type must be a class with fields"):
        read_output("3\n", Annotated[OnlyExtraItems, Csv(header=False)])
