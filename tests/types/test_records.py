"""Behavior that all classes with named fields share."""

import enum
import json
from dataclasses import dataclass, make_dataclass
from typing import NamedTuple, NotRequired, TypedDict

import pydantic
import pytest

from dunnage.errors import OutputError, TypeTransformerFailedError
from tests.support.conversions import (
    ENGINE,
    assert_round_trip,
    expect_rejection,
    from_json,
    read_output,
    round_trip_literal,
    to_json,
)


@dataclass
class DataclassReport:
    total_reads: int = 0
    q30_rate: float = 0.0


class NamedTupleReport(NamedTuple):
    total_reads: int = 0
    q30_rate: float = 0.0


class TypedDictReport(TypedDict):
    total_reads: NotRequired[int]
    q30_rate: NotRequired[float]


class ModelReport(pydantic.BaseModel):
    total_reads: int = 0
    q30_rate: float = 0.0


@pytest.mark.parametrize("cls", [DataclassReport, NamedTupleReport, TypedDictReport, ModelReport])
def test_output_ignores_unknown_key_unless_misspelled(cls):
    text = '[{"total_reads": 5, "total_read": 1, "q20_rate": 1}, {"total_bases": 750}]'
    assert read_output(text, list[cls]) == [cls(total_reads=5), cls()]
    for key in ("totalReads", "total_raeds", "Total Read"):
        with pytest.raises(OutputError, match=f"no field '{key}'. Did you mean 'total_reads'"):
            read_output(json.dumps({key: 5}), cls)


@pytest.mark.parametrize("cls", [DataclassReport, NamedTupleReport, TypedDictReport])
def test_input_with_unknown_key_is_rejected(cls):
    with expect_rejection(f"{cls.__name__} has no field 'total_bases'"):
        from_json({"total_bases": 5}, cls)
    with pytest.raises(TypeTransformerFailedError, match="total_bases"):
        to_json({"total_bases": 5}, cls)


def test_invalid_data_of_one_union_member_is_not_decoded_as_another():
    @dataclass
    class Failure:
        code: int

    assert read_output('{"code": 1, "more": 2}', DataclassReport | Failure | None) == Failure(1)
    with pytest.raises(OutputError, match="code: expected int"):
        read_output('[{"code": "x"}]', list[DataclassReport | Failure])
    with pytest.raises(OutputError, match="code: expected int"):
        read_output('{"code": "x"}', DataclassReport | Failure)


def test_mistyped_default_round_trips():
    @dataclass
    class User:
        name: str = None
        tags: list[str] = ()
        friend: "User" = None

    class Account(pydantic.BaseModel):
        name: str = None

    class Pair(NamedTuple):
        name: str = None

    for cls in (User, Account, Pair):
        assert_round_trip(from_json({}, cls))
    assert from_json({"name": None}, User) == User()
    with expect_rejection("name: expected str"):
        to_json(User(1))


@pytest.mark.parametrize("make_hint", [lambda cls: cls, lambda cls: cls | None, lambda cls: cls | int | str])
def test_instance_of_redefined_class_is_reported_as_redefinition(make_hint):
    def define_classes():
        return make_dataclass("Cell", [("n", int)]), pydantic.create_model("Cell", n=int), enum.Enum("Cell", "n")

    for old_class, new_class in zip(define_classes(), define_classes(), strict=True):
        with expect_rejection("Cell was defined twice"):
            to_json(new_class.n if issubclass(new_class, enum.Enum) else new_class(n=1), make_hint(old_class))


CREATED_INSTANCES = []


@dataclass
class Weighted:
    children: "list[Weighted | Labelled]"
    value: float


@dataclass
class Labelled:
    children: "list[Weighted | Labelled]"
    value: str

    def __post_init__(self):
        CREATED_INSTANCES.append(self)


class Left(TypedDict):
    children: "list[Left | Right]"
    value: float


class Right(TypedDict):
    children: "list[Left | Right]"
    value: str


@pytest.mark.timeout(60)
@pytest.mark.parametrize("cls", [Labelled, Right])
def test_union_of_recursive_classes_is_converted_in_linear_time(cls):
    tree, invalid_tree = {"children": [], "value": "leaf"}, {"children": [], "value": None}
    for _ in range(40):
        tree, invalid_tree = {"children": [tree], "value": "node"}, {"children": [invalid_tree], "value": "node"}
    CREATED_INSTANCES.clear()
    value = ENGINE.transformer(cls).from_json(tree)
    assert len(CREATED_INSTANCES) <= 4 * 41
    assert to_json(round_trip_literal(value, cls), cls) == to_json(tree, cls) == tree
    for convert in (from_json, to_json):
        with expect_rejection("children[0]." * 40 + "value: expected"):
            convert(invalid_tree, cls)
