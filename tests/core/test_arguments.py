"""Validation of the arguments of a call."""

import os
from typing import Any

import pytest

from dunnage import Dir, File, Stdout, container_task
from dunnage.errors import InputError
from tests.support import make_host_task


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "missing inputs: n, l"),
        ({"n": "5", "l": []}, "input n: expected int"),
        ({"n": True, "l": []}, "input n: expected int"),
        ({"n": 1, "l": ["a", 2]}, r"input l\[1\]: expected str"),
        ({"n": 1, "l": ["\ud800"]}, "input l"),
        ({"n": 1, "l": [], "m": 1}, "no input 'm'"),
    ],
)
def test_invalid_arguments_raise_before_backend_is_loaded(arguments, message):
    with pytest.raises(InputError, match=message):
        make_host_task("true", {"n": int, "l": list[str]}, backend="not-installed")(**arguments)


@pytest.mark.parametrize("key", ["../x", "a/b", "", ".."])
def test_dict_key_that_is_invalid_file_name_raises_input_error(key):
    with pytest.raises(InputError, match="cannot be the name of a file"):
        make_host_task("true", {"d": dict[str, File]})({key: __file__})


def test_file_in_any_input_placeholder_raises_input_error():
    task = make_host_task("echo {{.inputs.v}}", {"v": Any}, {"o": Stdout})
    assert task(5) == "5"
    with pytest.raises(InputError, match="staged as a file"):
        task(File(__file__))


def test_path_of_wrong_type_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="is a directory, not a file"):
        make_host_task("true", {"f": File})(tmp_path)
    with pytest.raises(InputError, match="is a file, not a directory"):
        make_host_task("true", {"d": Dir})(__file__)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="is a FIFO, not a file"):
        make_host_task("true", {"f": File})(tmp_path / "pipe")


def test_unannotated_parameter_accepts_any_value():
    with pytest.warns(UserWarning, match="no type annotation"):

        @container_task(image="unused", script="cat /var/inputs/x", backend="host")
        def print_value(x) -> Stdout: ...

    assert [print_value("a"), print_value({"k": [1]})] == ["a", '{"k": [1]}']
