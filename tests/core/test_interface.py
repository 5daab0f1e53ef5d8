from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import pytest

from dunnage import ContainerTask, File, NativeInterface
from dunnage.errors import DefinitionError, InputError


class Stats(NamedTuple):
    total: int
    mean: float


def summarise(text: File, limit: Annotated[int, "words"] = 10, *, label: str | None = None) -> Stats:
    """Summarise a text.

    Looks at each word once.

    Args:
        text: What to read.

    Returns:
        The totals.
    """


INTERFACE = NativeInterface.from_callable(summarise)


def test_from_callable_reads_inputs():
    assert INTERFACE.inputs["text"] == (File, inspect.Parameter.empty)
    assert INTERFACE.inputs["label"] == (str | None, None)
    assert INTERFACE.get_input_types() == {"text": File, "limit": Annotated[int, "words"], "label": str | None}
    assert (INTERFACE.required_inputs(), INTERFACE.num_required_inputs()) == (["text"], 1)


@pytest.mark.parametrize(
    ("annotation", "outputs"),
    [
        ("None", {}),
        ("dict[str, int]", {"o0": dict[str, int]}),
        ("tuple[int, str]", {"o0": int, "o1": str}),
        ("tuple[int, ...]", {"o0": tuple[int, ...]}),
        ("Stats", {"total": int, "mean": float}),
    ],
)
def test_from_callable_reads_outputs(annotation, outputs):
    def function(): ...

    function.__annotations__ = {"return": annotation}
    interface = NativeInterface.from_callable(function)
    assert (interface.outputs, interface.has_outputs()) == (outputs, bool(outputs))


def test_from_callable_parses_docstring():
    docstring = INTERFACE.docstring
    assert (docstring.short_description, docstring.long_description) == (
        "Summarise a text.",
        "Looks at each word once.",
    )
    assert docstring.input_descriptions == {"text": "What to read."}
    assert docstring.output_descriptions == {None: "The totals."}


def test_from_callable_with_postponed_annotations_resolves_local_class():
    @dataclass
    class Local:
        n: int

    def function(value: Local) -> list[Local]: ...

    interface = NativeInterface.from_callable(function)
    assert (interface.get_input_types(), interface.outputs) == ({"value": Local}, {"o0": list[Local]})


def test_from_callable_with_unannotated_parameter_warns():
    with pytest.warns(UserWarning, match="'x' has no type annotation"):
        assert NativeInterface.from_callable(lambda x: None).get_input_types() == {"x": inspect.Parameter.empty}


def test_from_callable_with_variadic_or_unresolved_parameter_raises():
    def variadic(*files: File): ...

    def unresolved(x: Nowhere): ...  # noqa: F821

    with pytest.raises(DefinitionError, match=r"\*files"):
        NativeInterface.from_callable(variadic)
    with pytest.raises(DefinitionError, match="Nowhere"):
        NativeInterface.from_callable(unresolved)


def test_convert_to_kwargs_binds_and_validates_arguments():
    assert INTERFACE.convert_to_kwargs("f", 3, label="x") == {"text": "f", "limit": 3, "label": "x"}
    with pytest.raises(ValueError, match="too many"):
        INTERFACE.convert_to_kwargs(1, 2, 3, 4)
    with pytest.raises(InputError, match="'text' is given twice"):
        INTERFACE.convert_to_kwargs("f", text="g")
    with pytest.raises(InputError, match=r"no input 'limt'. Did you mean 'limit'\?"):
        INTERFACE.convert_to_kwargs("f", limt=1)


def test_from_types_with_remote_defaults_applies_them():
    inputs = {"n": (int, NativeInterface.has_default)}
    with pytest.raises(ValueError, match="'n'"):
        NativeInterface.from_types(inputs, {})
    interface = NativeInterface.from_types(inputs, {"o": int}, {"n": 7})
    task = ContainerTask.from_interface(
        "t", "unused", ["cp", "/var/inputs/n", "/var/outputs/o"], interface, backend="host"
    )
    assert (interface.required_inputs(), task(), task(8)) == ([], 7, 8)
