"""How an output is parsed, by its declared type."""

import ipaddress
import json
import pickle
from collections import UserList
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

import attrs
import numpy
import pytest

from dunnage import File, Offer, Plugins, TypeEngine
from dunnage.errors import DefinitionError, OutputError, PluginError
from dunnage.plugins import Plugin
from dunnage.types import Sidecars
from tests.support.conversions import ENGINE, expect_rejection, read_output

NUMBERS = "1.000000000000000001 4503599627370497.5 1e400 -1e400 1e-400 3.0 3.00 1.10 -0.0 0e5 25e-1 12e2 0.1 2.5e-7"


@dataclass
class Sum:
    total: Decimal
    share: float
    extra: Any


@pytest.mark.parametrize("cls", [int, float, Decimal])
def test_number_in_json_parses_like_top_level_number(cls):
    def get_outcome(parse, *arguments):
        try:
            return repr(parse(*arguments))
        except OutputError, ValueError:
            return "rejected"

    for text in NUMBERS.split():
        expected = get_outcome(lambda text: [ENGINE.transformer(cls).from_text(text)], text)
        assert get_outcome(read_output, f"[{text}]", list[cls]) == expected, text
        assert get_outcome(ENGINE.transformer(list[cls]).from_text, f"[{text}]") == expected, text


def test_floats_next_to_decimal_field_are_plain_floats():
    value = read_output('{"total": 0.10, "share": 0.10, "extra": 0.10}', Sum)
    assert (str(value.total), type(value.share), type(value.extra)) == ("0.10", float, float)
    assert type(pickle.loads(pickle.dumps(read_output("[1e-400]", list)[0]))) is float


@pytest.mark.parametrize("python_type", [int, str, list[int], list[str]], ids=str)
def test_utf16_output_is_rejected(python_type):
    text = {list[int]: "[1]", list[str]: '["1"]'}.get(python_type, "1")
    with pytest.raises(OutputError, match=r"not UTF-8 text \(byte 0\)"):
        read_output(text.encode("utf-16"), python_type)


@pytest.mark.parametrize("python_type", [int, str, list[int], list[str]], ids=str)
@pytest.mark.parametrize("invalid_bytes", [b"\xff", b"\xed\xa0\x80"], ids=["invalid_start_byte", "surrogate"])
def test_invalid_utf8_output_is_rejected(python_type, invalid_bytes):
    with pytest.raises(OutputError, match=r"not UTF-8 text \(byte 2\)"):
        read_output(b'["' + invalid_bytes + b'"]', python_type)


def test_json_output_may_start_with_utf8_byte_order_mark():
    assert read_output('["é"]'.encode("utf-8-sig"), list[str]) == ["é"]


class Name:
    def __init__(self, text):
        self.text = text


class Typed:
    def __init__(self, text: "str | bytes", *, strict: bool = False):
        self.text = text


class Port(int):
    pass


class Report:
    def __init__(self, pages, title=""): ...


class PageCount:
    def __init__(self, pages: int): ...


class Names:
    def __init__(self, names: "list[int | str]"): ...


class Switch:
    def __init__(self, on): ...

    def __bool__(self): ...


@attrs.define
class Title:
    text: str


def test_class_with_text_constructor_is_called_with_output():
    assert read_output("1/3\n", Fraction) == Fraction(1, 3)
    assert read_output("10.0.0.0/8\n", ipaddress.IPv4Network) == ipaddress.IPv4Network("10.0.0.0/8")
    assert read_output("10.0.0.1\n", ipaddress.IPv4Address) == ipaddress.IPv4Address("10.0.0.1")
    assert [read_output("80\n", Port), read_output("a\n", Name).text, read_output("a\n", Typed).text] == [80, "a", "a"]


@pytest.mark.parametrize("cls", [Report, PageCount, Names, Switch, Title, UserList, numpy.bool_, bytearray, Plugins])
def test_class_without_text_constructor_is_rejected_at_definition(cls):
    with pytest.raises(DefinitionError, match="no transformer handles"):
        read_output("false", cls)


def test_text_constructor_is_not_used_if_plugin_is_broken():
    plugins = Plugins()
    plugins.add("dunnage_converters", Offer(lambda hint: 1 / 0, "never:loaded"), "faulty")
    assert read_output("[1]", list[int], TypeEngine(plugins)) == [1]
    with pytest.raises(PluginError, match=r"'faulty'.*ZeroDivisionError"):
        read_output("a", Name, TypeEngine(plugins))

    plugins = Plugins()
    plugins.loaded.append(Plugin("names", "acme-names", {}, "ImportError: not_there"))
    with pytest.raises(DefinitionError, match="'names' of acme-names failed to load"):
        read_output("a", Name, TypeEngine(plugins))


def test_collection_of_class_with_converter_reads_directory_or_json():
    plugins = Plugins()
    plugins.add("dunnage_converters", Offer(int, lambda hint, engine: lambda output: len(output.read_text())))
    assert read_output({"a": "x", "b": "xx"}, dict[str, int], TypeEngine(plugins)) == {"a": 1, "b": 2}
    assert read_output("[7]", list[int], TypeEngine(plugins)) == [7]


def test_file_list_is_in_natural_order_without_sidecars():
    names = ["1.bam", "s2.bam", "s10.bam"]
    contents = {name + suffix: name for name in names for suffix in ("", ".bai")}
    files = read_output(contents, list[Annotated[File, Sidecars(".bai")]])
    assert [Path(file).read_text() for file in files] == names


def test_output_file_is_bound_to_storage_of_task_engine():
    engine = TypeEngine()
    assert read_output("a", File, engine).storage is engine.storage


@dataclass
class Count:
    n: int


@dataclass
class Named:
    n: str
    name: str


def test_union_ranking_for_input_is_not_reused_for_output():
    engine, data = TypeEngine(), {"n": 1, "name": "a"}
    with expect_rejection("n: expected str"):
        engine.transformer(Count | Named).from_json(data)
    # Count would accept this data as an output, where the unknown key "name" is ignored.
    with pytest.raises(OutputError, match="expected str"):
        read_output(json.dumps(data), Count | Named, engine)
