"""A task's signature: its inputs, their defaults, its outputs and its documentation."""

import inspect
import typing
import warnings
from collections import namedtuple
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, ClassVar

lazy import docstring_parser

from dunnage.errors import DefinitionError, InputError, suggest_name
lazy from dunnage._types.literals import LiteralValue

REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Docstring:
    """A docstring in Google, NumPy or Sphinx style, parsed on first use."""

    text: str

    @cached_property
    def _parsed(self) -> docstring_parser.Docstring:
        return docstring_parser.parse(self.text)

    @property
    def short_description(self) -> str | None:
        """Its first line."""
        return self._parsed.short_description

    @property
    def long_description(self) -> str | None:
        """The prose after its first line."""
        return self._parsed.long_description

    @property
    def input_descriptions(self) -> dict[str, str]:
        """The description of each parameter, by name."""
        return {item.arg_name: item.description or "" for item in self._parsed.params}

    @property
    def output_descriptions(self) -> dict[str | None, str]:
        """The description of each output, by name, or under None if the docstring names none."""
        return {item.return_name: item.description or "" for item in self._parsed.many_returns}


@dataclass(frozen=True)
class NativeInterface:
    """A task's signature.

    Attributes:
        inputs: Each input's type and default, by name. `inspect.Parameter.empty` means no default. An unannotated
            parameter has that marker for its type too, which is read as `Any`.
        outputs: Each output's type, by name.
        docstring: The documentation of the task and its variables.
        output_tuple: The NamedTuple that a function declared as its result.
    """

    inputs: dict[str, tuple[Any, Any]]
    outputs: dict[str, Any]
    docstring: Docstring | None = None
    _remote_defaults: Mapping[str, LiteralValue] | None = field(default=None, repr=False)
    output_tuple: type[Any] | None = field(default=None, repr=False, compare=False)

    # Marks a default whose value is a literal in `remote_defaults`.
    has_default: ClassVar[Any] = sentinel("NativeInterface.has_default")

    @classmethod
    def from_callable(cls, function: Callable[..., Any]) -> NativeInterface:
        """Read a function's parameters, result and docstring."""
        name = getattr(function, "__name__", repr(function))
        hints = _get_type_hints(function, name)
        inputs = {}
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise DefinitionError(f"{name}: every input must be named, so '{parameter}' cannot be one")
            if parameter.name not in hints:
                message = f"{name}: parameter {parameter.name!r} has no type annotation, so it is treated as Any"
                warnings.warn(message, stacklevel=2)
            inputs[parameter.name] = (hints.get(parameter.name, parameter.empty), parameter.default)

        result = hints.get("return", type(None))
        is_named_tuple = isinstance(result, type) and issubclass(result, tuple) and hasattr(result, "_fields")
        if is_named_tuple:
            outputs = dict.fromkeys(result._fields, Any) | _get_type_hints(result, result.__name__)
        else:
            outputs = {f"o{index}": part for index, part in enumerate(_split_return_type(result))}
        text = inspect.getdoc(function)
        return cls(inputs, outputs, Docstring(text) if text else None, output_tuple=result if is_named_tuple else None)

    @classmethod
    def from_types(
        cls,
        inputs: Mapping[str, tuple[Any, Any]],
        outputs: Mapping[str, Any],
        default_inputs: Mapping[str, LiteralValue] | None = None,
    ) -> NativeInterface:
        """Create an interface from `(type, default)` pairs. `default_inputs` has a literal for each `has_default`."""
        for name, declared in inputs.items():
            if not isinstance(declared, tuple) or len(declared) != 2:
                raise DefinitionError(f"input {name!r} must be a pair of its type and its default, not {declared!r}")
            if declared[1] is cls.has_default and name not in (default_inputs or {}):
                raise DefinitionError(f"input {name!r} is marked has_default, but default_inputs has no value for it")
        return cls(dict(inputs), dict(outputs), _remote_defaults=default_inputs)

    @property
    def remote_defaults(self) -> Mapping[str, LiteralValue]:
        """The defaults that are known only as Flyte literals."""
        return self._remote_defaults or {}

    def has_outputs(self) -> bool:
        """Return whether it declares any output."""
        return bool(self.outputs)

    def required_inputs(self) -> list[str]:
        """Return the names of the inputs that have no default."""
        return [name for name, (_, default) in self.inputs.items() if default is REQUIRED]

    def num_required_inputs(self) -> int:
        """Return the number of inputs that have no default."""
        return len(self.required_inputs())

    def get_input_types(self) -> dict[str, Any]:
        """Return each input's type, by name."""
        return {name: python_type for name, (python_type, _) in self.inputs.items()}

    def convert_to_kwargs(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return the arguments by name. Defaults are not filled in."""
        if len(args) > len(self.inputs):
            raise InputError(f"too many arguments: got {len(args)} for the inputs {list(self.inputs)}")
        by_position = dict(zip(self.inputs, args, strict=False))
        for name in by_position.keys() & kwargs.keys():
            raise InputError(f"input {name!r} is given twice, by position and by name")
        self.check_names(kwargs)
        return by_position | kwargs

    def signature(self) -> inspect.Signature:
        """Return the signature of a function with these inputs and outputs."""
        parameters: list[inspect.Parameter] = []
        kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
        for name, (python_type, default) in self.inputs.items():
            if default is REQUIRED and any(earlier.default is not REQUIRED for earlier in parameters):
                kind = inspect.Parameter.KEYWORD_ONLY
            try:
                parameters.append(inspect.Parameter(name, kind, default=default, annotation=python_type))
            except ValueError:  # an input such as "min-length" can be passed only with **
                return inspect.Signature([inspect.Parameter("inputs", inspect.Parameter.VAR_KEYWORD)])
        return inspect.Signature(parameters, return_annotation=self.result_type)

    @property
    def result_type(self) -> Any:
        """The type of what a call returns."""
        outputs = tuple(self.outputs.values())
        return self.output_tuple or (tuple[outputs] if len(outputs) > 1 else next(iter(outputs), None))  # type: ignore[valid-type]

    def pack_outputs(self, outputs: Mapping[str, Any]) -> Any:
        """Pack `outputs` as a call returns them: None, the only output, or a named tuple."""
        if self.output_tuple or len(outputs) > 1:
            return (self.output_tuple or _make_outputs_class(tuple(outputs)))(*outputs.values())
        return next(iter(outputs.values()), None)

    def check_complete(self, inputs: Mapping[str, Any]) -> None:
        """Raise InputError if `inputs` lacks a required input."""
        if missing := [name for name in self.required_inputs() if name not in inputs]:
            raise InputError(f"missing input{'s' * (len(missing) > 1)}: {', '.join(missing)}")

    def check_names(self, inputs: Mapping[str, Any]) -> None:
        """Raise InputError if a key of `inputs` is not a declared input."""
        for name in inputs.keys() - self.inputs.keys():
            raise InputError(f"there is no input {name!r}. {suggest_name(name, self.inputs)}")


def _split_return_type(result: Any) -> tuple[Any, ...]:
    if result is type(None):
        return ()
    parts = typing.get_args(result)
    return parts if typing.get_origin(result) is tuple and parts and ... not in parts else (result,)


def _get_type_hints(owner: Any, name: str) -> dict[str, Any]:
    try:
        return typing.get_type_hints(owner, localns=_find_defining_scope(owner), include_extras=True)
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise DefinitionError(f"{name}: cannot resolve an annotation: {error}") from error


def _find_defining_scope(owner: Any) -> dict[str, Any] | None:
    """Return the locals of the running function that defines `owner`, which string annotations may name."""
    scope = getattr(owner, "__qualname__", "").rpartition(".<locals>.")[0]
    frame = inspect.currentframe() if scope else None
    while frame and (frame.f_code.co_qualname, frame.f_globals.get("__name__")) != (scope, owner.__module__):
        frame = frame.f_back
    return dict(frame.f_locals) if frame else None


@cache
def _make_outputs_class(names: tuple[str, ...]) -> Any:
    fields = namedtuple("Outputs", names, rename=True)  # type: ignore[misc]
    # Pickle could not find the class by its name.
    return type(
        "Outputs", (fields,), {"__slots__": (), "__reduce__": lambda self: (_restore_outputs, (names, tuple(self)))}
    )


def _restore_outputs(names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _make_outputs_class(names)(*values)
