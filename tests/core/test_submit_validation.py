"""`submit` checks at once all that needs no result of a future."""

import datetime
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, TypedDict

import pytest

from dunnage import Dir, File, Sidecars, Stdout, TypeEngine, TypeTransformer
from dunnage.errors import InputError, StorageError
from tests.support import make_host_task


@dataclass
class Sample:
    name: str


@dataclass
class Report:
    name: str


class Pair(NamedTuple):
    reads: File
    count: int


class Row(TypedDict):
    reads: File
    count: int


class LenientInt(TypeTransformer):
    def to_json(self, value):
        return int(value)

    from_json = to_json


def make_pending_future(*output_types):
    outputs = {f"o{index}": output_type for index, output_type in enumerate(output_types)}
    return make_host_task("true", {"gate": int}, outputs).submit(Future())


def submit_value(python_type, value, **options):
    return make_host_task("true", {"v": python_type, "gate": int}, **options).submit(value, Future())


@pytest.mark.parametrize(
    ("python_type", "value", "message"),
    [
        (int, "x", "expected int"),
        (File, "/missing", "/missing does not exist"),
        (list[File], [Future(), "/missing"], "/missing does not exist"),
        (list[File] | None, [Future(), "/missing"], "/missing does not exist"),
        (Annotated[list[File], Sidecars(".idx")], [Future(), __file__], "has no .*idx"),
        (dict[str, list[int]], {"a": [Future(), "x"]}, "expected int"),
        (Pair, Pair(Future(), "x"), "expected int"),
        (Row, {"reads": Future(), "count": "x"}, "expected int"),
        (Any, [Future(), File("/missing")], "/missing does not exist"),
        (int, [Future()], "expected int, got a list that contains a future"),
    ],
)
def test_submit_with_invalid_constant_returns_failed_future_and_logs(python_type, value, message, caplog):
    with pytest.raises(InputError, match=f"input v.*{message}"):
        submit_value(python_type, value).result(timeout=0)
    assert "cannot run: input v" in caplog.text


def test_submit_with_constant_that_command_rejects_returns_failed_future():
    task = make_host_task("ls {{.inputs.first}} {{.inputs.second}}", {"first": str, "second": str})
    assert not task.submit(Future(), "name").done()
    with pytest.raises(InputError, match="second"):
        task.submit(Future(), "-l").result(timeout=0)


def test_submit_with_invalid_destination_returns_failed_future(tmp_path):
    with pytest.raises(InputError, match="cannot be part of a file's name"):
        submit_value(str, "a/b", outputs={"o": File}, publish={"o": f"{tmp_path}/{{{{.inputs.v}}}}"}).result(timeout=0)
    with pytest.raises(StorageError, match="not a writable directory"):
        submit_value(int, 1, output_dir=f"{__file__}/results").result(timeout=0)
    assert not submit_value(str, Future(), outputs={"o": File}, publish={"o": f"{tmp_path}/{{{{.inputs.v}}}}"}).done()


@pytest.mark.parametrize(
    ("output_type", "input_type"),
    [
        (Stdout, int),
        (float, int),
        (File, str),
        (Dir, File),
        (list[File], File),
        (File, list[File]),
        (list[int], list[File]),
        (dict[str, int], dict[str, str]),
        (Sample, Report),
        (File | None, int | None),
        (int, datetime.date),
    ],
)
def test_submit_with_future_of_incompatible_type_returns_failed_future(output_type, input_type):
    future = make_pending_future(output_type)
    with pytest.raises(InputError, match=r"input v: expected .*, got a future of"):
        submit_value(input_type, future).result(timeout=0)
    with pytest.raises(InputError, match=r"input v\[0\]: expected"):
        submit_value(list[input_type], [future]).result(timeout=0)


@pytest.mark.parametrize(
    ("output_type", "input_type"),
    [
        (int, float),
        (Stdout, File),
        (int | None, int),
        (int, int | str),
        (Any, int),
        (File, Any),
        (str, Literal["a"]),
        (Annotated[File, Sidecars(".idx")], File),
        (dict[str, str], Sample),
        (Row, dict[str, Any]),
        (tuple[File, int], Pair),
        (str, Annotated[int, LenientInt]),
    ],
)
def test_submit_with_future_of_compatible_type_waits(output_type, input_type):
    assert not submit_value(input_type, make_pending_future(output_type)).done()


def test_submit_with_future_of_several_outputs_checks_selected_output():
    future = make_pending_future(File, int)
    for value in (future, future.o1):
        assert isinstance(submit_value(File, value).exception(timeout=0), InputError)
    assert not submit_value(File, future.o0).done()


@pytest.mark.parametrize("has_future", [False, True])
def test_submit_converts_constant_as_often_as_direct_call(has_future):
    conversions, engine = [], TypeEngine()
    engine.register(Sample, to_json=lambda sample: conversions.append(sample) or sample.name, from_json=Sample)
    task = make_host_task("true", {"v": Sample, "gate": int}, engine=engine)
    task(Sample("a"), 0)
    expected_count = len(conversions)
    (gate := Future()).set_result(0)
    task.submit(Sample("a"), gate if has_future else 0).result()
    assert len(conversions) == 2 * expected_count
