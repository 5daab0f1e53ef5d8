"""A task exposes its function's metadata, and `fake` replaces its container in tests."""

import asyncio
import inspect
import subprocess
import sys
import warnings
from concurrent.futures import Future
from typing import NamedTuple

import pytest

from dunnage import File, container_task
from dunnage.errors import BackendUnavailable, ContainerFailed, DefinitionError, InputError, OutputError
from dunnage.testing import fake

define_task = container_task(image="i", script="exit 1", backend="not-installed")


class Split(NamedTuple):
    part: File
    size: int


@define_task
def double(n: int, times: int = 2) -> int:
    """Multiply."""


@define_task
def split(text: str) -> Split: ...


def test_task_exposes_function_metadata():
    def local_function(n: int) -> int: ...

    task = define_task(local_function)
    assert task.__wrapped__ is local_function
    for wrapper in (task, task.aio, task.override(retries=1)):
        assert (wrapper.__qualname__, wrapper.__module__) == (local_function.__qualname__, __name__)
        assert inspect.signature(wrapper) == inspect.signature(local_function)
    assert inspect.iscoroutinefunction(task.aio)


def test_container_task_rejects_async_function():
    async def count() -> int: ...

    with pytest.raises(DefinitionError, match=r"await count\.aio"):
        define_task(count)


@pytest.mark.parametrize(
    ("body", "expects_warning"),
    [
        *((body, False) for body in ("...", "pass", '"Doc."', '"Doc."; ...', "raise NotImplementedError('task')")),
        *((body, True) for body in ("return n * 2", "return 0", "return 'x'", "print('hi')", '"Doc."; return n')),
    ],
)
def test_container_task_warns_only_if_body_has_code(body, expects_warning):
    exec(f"def task(n: int) -> int: {body}", scope := {})
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        define_task(scope["task"])
    assert ["never runs" in str(warning.message) for warning in caught_warnings] == [True] * expects_warning


def test_fake_applies_to_every_call_method():
    existing_override = double.override(cache="auto")
    with fake(double, lambda n, times: n * times) as calls:
        assert (double(1), existing_override(2, 3)) == (2, 6)
        assert double.override(reuse=True).run({"n": 3}).outputs["o0"] == 6
        assert list(double.map({"n": n} for n in range(4, 30))) == list(range(8, 60, 2))
        assert (asyncio.run(double.aio(30)), double.submit(double.submit(31)).result()) == (60, 124)
    assert [call["n"] for call in calls] == [*range(1, 32), 62]
    assert calls[1] == {"n": 2, "times": 3}
    with pytest.raises(BackendUnavailable):
        double(1)


def test_fake_of_override_does_not_affect_original():
    renamed_task = double.override(name="other")
    with fake(double, lambda n, times: 1), fake(renamed_task, lambda n, times: 2):
        assert (double(0), renamed_task(0)) == (1, 2)


def test_fake_validates_input_and_output_types():
    with fake(double, lambda n, times: "4") as calls:
        with pytest.raises(InputError):
            double("2")
        assert calls == []
        with pytest.raises(OutputError, match="o0: expected int"):
            double(2)
    with fake(split, lambda text: (__file__, len(text))):
        assert split("abc") == Split(File(__file__), 3)
    with fake(split, lambda text: 3), pytest.raises(OutputError, match="the outputs are"):
        split("abc")


def test_fake_propagates_exception():
    def raise_failure(n, times):
        raise ContainerFailed("simulated failure", 3)

    with fake(double, raise_failure):
        [error] = double.map([{"n": 1}], return_exceptions=True)
    assert (error.exit_code, error.item) == (3, 0)


def test_fake_does_not_import_pytest():
    code = "import sys; from dunnage.testing import fake; print('pytest' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_fake_applies_to_calls_that_start_after_its_block():
    argument = Future()
    with fake(double, lambda n, times: -n):
        future, results = double.submit(argument), double.map([{"n": 2}])
    argument.set_result(1)
    assert (future.result(), list(results)) == (-1, [-2])
