import io
from dataclasses import dataclass

import numpy
import pytest
from numpy.typing import NDArray

from dunnage import File, TypeEngine
from dunnage.errors import InputError, OutputError, TypeTransformerFailedError
from dunnage.testing.transformers import TransformerSuite
from tests.support import make_host_task, write_file


class TestArray(TransformerSuite):
    python_type = numpy.ndarray
    values = [
        numpy.arange(6, dtype=">i2").reshape(2, 3).T,
        numpy.arange(10.0)[::3],
        numpy.array(True),
        numpy.empty((0, 2), "float16"),
        numpy.array(["a", "é"]),
        numpy.array([(1, "2024-01-02")], [("id", "u1"), ("day", "datetime64[D]")]),
    ]
    wrong_values = [[1, 2], numpy.array([{}]), numpy.array(["a"], "T"), numpy.ma.array([1], mask=[True])]

    def same(self, first, second):
        return type(first) is type(second) and first.dtype == second.dtype and numpy.array_equal(first, second)


@dataclass
class Model:
    weights: NDArray[numpy.float32]


def test_array_reaches_command_as_npy_and_leaves_no_file(home):
    script = "head -c 6 /var/inputs/v | grep -q NUMPY && cp /var/inputs/v /var/outputs/o.npy"
    task = make_host_task(script, {"v": numpy.ndarray}, {"o": numpy.ndarray}, cache="auto")
    results = [task.run({"v": numpy.array([1, last])}) for last in (2, 2, 3)]
    assert [(result.outputs["o"].tolist(), result.cached) for result in results] == [
        ([1, 2], False),
        ([1, 2], True),
        ([1, 3], False),
    ]
    assert [*home.glob("outputs/*"), *home.glob("work/*")] == []


def test_array_in_dataclass_is_staged_as_file():
    task = make_host_task("cp /var/inputs/m /var/outputs/o", {"m": Model}, {"o": Model})
    assert task(Model(numpy.ones(2, "float32"))).weights.tolist() == [1, 1]
    with pytest.raises(InputError, match=r"m\.weights: expected an array of float32, got one of float64"):
        task(Model(numpy.ones(2)))


@pytest.mark.parametrize(
    ("hint", "valid", "invalid"),
    [
        (NDArray[numpy.floating], numpy.ones(1, "float16"), numpy.ones(1, "int8")),
        (NDArray[numpy.int8 | numpy.uint8], numpy.ones(1, "uint8"), numpy.ones(1, "int16")),
        (numpy.ndarray[tuple[int, int], numpy.dtype], numpy.ones((1, 1)), numpy.ones(1)),
    ],
)
def test_declared_dtype_and_dimensions_are_checked(hint, valid, invalid):
    transformer = TypeEngine.default().transformer(hint)
    assert transformer.from_json(transformer.to_json(valid)).dtype == valid.dtype
    with pytest.raises(TypeTransformerFailedError, match="expected"):
        transformer.to_json(invalid)


@pytest.mark.parametrize("kind", ["pickled", "truncated", "archive"])
def test_output_that_is_not_plain_npy_raises_output_error(kind, tmp_path):
    save = numpy.savez if kind == "archive" else numpy.save
    save(stream := io.BytesIO(), numpy.array([{}] if kind == "pickled" else [1, 2]))
    path = write_file(tmp_path / "array", stream.getvalue()[: -1 if kind == "truncated" else None])
    task = make_host_task("cp /var/inputs/v /var/outputs/o", {"v": File}, {"o": numpy.ndarray})
    with pytest.raises(OutputError, match=r"cannot read it as a \.npy file without pickle"):
        task(File(path))
