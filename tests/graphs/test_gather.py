"""`gather`, indexing, and futures inside records."""

from concurrent.futures import Future
from dataclasses import dataclass
from typing import Annotated

import attrs
import pydantic
import pytest

from dunnage import File, gather
from dunnage.errors import ContainerFailed, InputError
from dunnage.graphs._arguments import replace_futures
from tests.support import make_host_task


@dataclass(frozen=True, slots=True)
class Counts:
    name: str
    values: list[int]


class Model(pydantic.BaseModel, frozen=True):
    counts: Counts
    total: int


def test_gather_keeps_order_and_keys(divide, gate):
    future = divide.submit(3)
    as_list, as_dict = gather(iter([gate, future, 7, ("a", future)])), gather({"b": gate, "a": future})
    future.result()
    gate.set_result(1)
    assert as_list.result() == [1, 4, 7, ("a", 4)]
    assert list(as_dict.result().items()) == [("b", 1), ("a", 4)]
    assert (gather([], skip_failed=True).result(), gather({}).result()) == ([], {})


def test_gather_with_failure_fails_at_once_and_cancels_nothing(divide, gate):
    assert isinstance(gather([gate, divide.submit(0)]).exception(), ContainerFailed)
    assert not gate.done()


def test_gather_with_skip_failed_omits_and_logs_items(divide, gate, caplog):
    gate.cancel()
    items = {"failed": divide.submit(divide.submit(0)), "cancelled": [gate], "valid": divide.submit(2)}
    assert gather(items, skip_failed=True).result() == {"valid": 6}
    assert "skipped item 'failed': divide(n=0) failed" in caplog.text
    assert "skipped item 'cancelled': it was cancelled" in caplog.text
    assert isinstance(gather([gate, divide.submit(0)], skip_failed=True).exception(), ContainerFailed)


def test_gather_with_invalid_argument_raises_type_error(divide):
    coroutine = divide.aio(1)
    for argument, message in [("ab", "a list or a dict"), ([coroutine], "asyncio.gather"), (gather([]), "then")]:
        with pytest.raises(TypeError, match=message):
            gather(argument)
    coroutine.close()


def test_gather_with_many_futures_completes():
    futures = [Future() for _ in range(20_000)]
    gathered = gather(futures)
    for index, future in enumerate(futures):
        future.set_result(index)
    assert gathered.result() == list(range(20_000))


def test_index_of_list_output_selects_item(make_echo_task):
    future = make_echo_task(Annotated[list[int], "metadata"]).submit([10, 20, 30])
    assert gather([future[0], future[-1], future[1:], future.o[1], future["o"]]).result() == [
        *(10, 30, [20, 30], 20, [10, 20, 30])
    ]
    with pytest.raises(IndexError, match=r"\[3\] is out of range: the length of the result is 3"):
        future[3].result()
    with pytest.raises(TypeError, match=r"future\.then"):
        list(future)
    with pytest.raises(KeyError, match="no output 'x'"):
        future["x"]


def test_index_of_dict_output_selects_value(make_echo_task):
    assert make_echo_task(dict[str, int]).submit({"a": 1})["a"].result() == 1


@pytest.mark.parametrize("python_type", [int, str, File])
def test_index_of_scalar_output_raises_type_error(make_echo_task, gate, python_type):
    with pytest.raises(TypeError, match="has no item 0"):
        make_echo_task(python_type).submit(gate)[0]


def test_index_and_iteration_of_several_outputs_select_outputs():
    task = make_host_task("echo [1] > /var/outputs/a; echo 2 > /var/outputs/b", outputs={"a": list[int], "b": int})
    first, second = future = task.submit()
    assert gather([first, second, future[0], future[-1], future[0][0]]).result() == [[1], 2, [1], 2, 1]


def test_submit_with_derived_future_of_wrong_type_fails_at_once(divide, make_echo_task, gate):
    number = divide.submit(gate)
    for python_type, argument, message in [
        (File, make_echo_task(list[int]).submit(gate)[0], "got a future of int"),
        (list[File], gather([number, number]), r"got a future of list\[int\]"),
        (dict[str, File], gather({"a": number}), "got a future of dict"),
        (Counts, Counts(number, []), "name: expected str, got a future of int"),
        (Model, Model.model_construct(counts=Counts("a", number), total=1), r"counts\.values: expected list"),
        (int, Counts("a", [number]), "expected int, got a Counts"),
    ]:
        with pytest.raises(InputError, match=message):
            make_echo_task(python_type).submit(argument).result(0)


def test_submit_with_futures_in_records_resolves_copies(divide, make_echo_task, gate):
    counts = Counts("a", [gate, 2])
    future = make_echo_task(Model).submit(Model.model_construct(counts=counts, total=divide.submit(4)))
    counts.values.append(9)
    gate.set_result(1)
    assert future.result() == Model(counts=Counts("a", [1, 2]), total=3)
    assert counts.values == [gate, 2, 9]
    assert make_echo_task(dict[str, int]).submit(gather({"a": divide.submit(4)})).result() == {"a": 3}


def test_replace_futures_in_attrs_class_returns_copy():
    @attrs.frozen
    class Box:
        value: int

    assert replace_futures(Box(gather([1])[0])) == Box(1)
