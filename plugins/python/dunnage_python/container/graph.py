"""Rebuild the shipped functions, classes and constants.

An expression is a JSON scalar, or a list whose first item names a `_build_` method of `GraphLoader`. An object with
an identity is a node, which `["node", INDEX]` refers to.
"""

from __future__ import annotations

import base64
import functools
import importlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from .shims import make_frozendict
from .source import Source, compile_class, compile_function

_Action = Callable[[], object]


class _CycleError(Exception):
    """An expression requires the node at `index`, which is still being built."""

    def __init__(self, index: int) -> None:
        self.index = index


class GraphLoader:
    """Builds each node once, after its dependencies. An assignment that closes a cycle is deferred."""

    def __init__(self, nodes: list[Any], sources: list[Source], modules: list[ModuleType]) -> None:
        self._nodes = nodes
        self._sources = sources
        self._modules = modules
        self._values: dict[int, Any] = {}
        self._deferred: dict[int, list[_Action]] = {}  # by the index of each node that is being built
        self._failures: list[tuple[_Action, NameError | None]] = []

    def load(self, expression: Any) -> Any:
        """Return the value of `expression`."""
        try:
            value = self._build(expression)
        except _CycleError:
            raise RuntimeError(
                "a class or a constant of the task requires itself in order to be created. Create it in a function."
            ) from None
        self._retry_failures()
        return value

    def bind(self, bindings: Sequence[Any]) -> None:
        """Run `[mode, owner, name, value]` assignments of attributes. Without an owner, only build the value."""
        for mode, *binding in bindings:
            action = functools.partial(self._assign, *binding)
            if mode == "immediate":
                action()
            else:
                self._run_or_defer(functools.partial(_ignore_import_error, action) if mode == "annotation" else action)

    def _build(self, expression: Any) -> Any:
        if type(expression) is not list:
            return expression
        return getattr(self, f"_build_{expression[0]}")(*expression[1:])

    def _build_all(self, expressions: Sequence[Any]) -> list[Any]:
        return [self._build(item) if type(item) is list else item for item in expressions]

    def _assign(self, owner: Any, name: str, value: Any) -> None:
        built = self._build(value)
        if owner is not None:
            setattr(self._build(owner), name, built)

    def _run_or_defer(self, action: _Action) -> None:
        try:
            action()
        except _CycleError as cycle:
            self._deferred[cycle.index].append(action)
        except NameError as error:  # A constructor has called a function whose global names are not all bound yet.
            self._failures.append((action, error))

    def _retry_failures(self) -> None:
        while failures := self._failures:
            self._failures, node_count = [], len(self._values)
            for action, _ in failures:
                self._run_or_defer(action)
            if len(self._failures) >= len(failures) and len(self._values) == node_count:
                raise next(error for _, error in self._failures if error)

    def _build_node(self, index: int) -> Any:
        """A node is an expression that creates the object, followed by one for each step that fills it."""
        if index in self._values:
            return self._values[index]
        if index in self._deferred:
            raise _CycleError(index)
        creation, *steps = self._nodes[index]
        deferred = self._deferred.setdefault(index, [])
        try:
            value = self._values[index] = self._build(creation)
        except _CycleError as cycle:
            self._deferred[cycle.index] += deferred
            raise
        except NameError:
            self._failures += [(action, None) for action in deferred]
            raise
        finally:
            del self._deferred[index]
        for kind, *arguments in steps:
            self._run_or_defer(functools.partial(getattr(self, f"_fill_{kind}"), value, *arguments))
        for action in deferred:
            self._run_or_defer(action)
        return value

    def _build_int(self, digits: str) -> int:
        return int(digits, 16)

    def _build_bytes(self, text: str) -> bytes:
        return base64.b64decode(text)

    def _build_tuple(self, *items: Any) -> tuple[Any, ...]:
        return tuple(self._build_all(items))

    def _build_list(self, *items: Any) -> list[Any]:
        return self._build_all(items)

    def _build_dict(self, keys: list[Any], values: list[Any]) -> dict[Any, Any]:
        return dict(zip(self._build_all(keys), self._build_all(values), strict=True))

    def _build_frozendict(self, keys: list[Any], values: list[Any]) -> Any:
        return make_frozendict(self._build_dict(keys, values).items())

    def _build_call(self, function: Any, *arguments: Any) -> Any:
        return self._build(function)(*self._build_all(arguments))

    def _build_keyword_call(self, function: Any, keywords: dict[str, Any]) -> Any:
        return self._build(function)(**{name: self._build(value) for name, value in keywords.items()})

    def _build_attribute(self, owner: Any, name: str) -> Any:
        return getattr(self._build(owner), name)

    def _build_module(self, index: int) -> ModuleType:
        return self._modules[index]

    def _build_import(self, module_name: str, *names: str) -> Any:
        value = importlib.import_module(module_name)
        for name in names:
            if isinstance(value, ModuleType) and not hasattr(value, name):
                if not hasattr(value, "__path__"):
                    raise ImportError(f"cannot import name {name!r} from {value.__name__!r}", name=value.__name__)
                value = importlib.import_module(f"{value.__name__}.{name}")
            else:
                value = getattr(value, name)
        return value

    def _build_submodules(self, package: Any, *names: str) -> None:
        """Import the submodules in an attribute chain such as `xml.etree.ElementTree.parse`."""
        value = self._build(package)
        for name in names:
            if not isinstance(value, ModuleType) or not hasattr(value, "__path__"):
                return
            try:
                value = self._build_import(value.__name__, name)
            except ModuleNotFoundError as error:
                if error.name != f"{value.__name__}.{name}":
                    raise
                return

    def _build_cell(self) -> CellType:
        return CellType()

    def _build_function(self, source: int, module: Any, cells: dict[str, Any], class_name: str) -> FunctionType:
        return self._make_function(compile_function(self._sources[source], list(cells), class_name), module, cells)

    def _build_class(self, source: int, module: Any, cells: dict[str, Any], qualname: str, bindings: list[Any]) -> Any:
        self.bind(bindings)
        return self._make_function(compile_class(self._sources[source], list(cells), qualname), module, cells)()

    def _make_function(self, code: CodeType, module: Any, cells: dict[str, Any]) -> FunctionType:
        closure = tuple(self._build(cells[name]) for name in code.co_freevars)
        return FunctionType(code, vars(self._build(module)), closure=closure)

    def _build_constant_cell(self, value: Any) -> CellType:
        return CellType(self._build(value))

    def _fill_bindings(self, owner: Any, bindings: list[Any]) -> None:
        self.bind(bindings)

    def _fill_attribute(self, owner: Any, name: str, value: Any) -> None:
        setattr(owner, name, self._build(value))

    def _fill_items(self, collection: Any, items: list[Any]) -> None:
        built = self._build_all(items)
        collection.clear()  # A decorator that ran again may have registered an item.
        (collection.update if isinstance(collection, set) else collection.extend)(built)

    def _fill_entries(self, mapping: Any, keys: list[Any], values: list[Any]) -> None:
        entries = self._build_dict(keys, values)
        mapping.clear()
        for key, value in entries.items():
            mapping[key] = value

    def _fill_state(self, instance: Any, expression: Any) -> None:
        """Restore the state from `__reduce_ex__`, as `pickle` does."""
        state = self._build(expression)
        if hasattr(instance, "__setstate__"):
            instance.__setstate__(state)
            return
        attributes, slots = state if isinstance(state, tuple) else (state, None)
        if attributes:
            vars(instance).update(attributes)
        for name, value in (slots or {}).items():
            object.__setattr__(instance, name, value)

    def _fill_call(self, owner: Any, method: str, *arguments: Any) -> None:
        getattr(owner, method)(*self._build_all(arguments))


def _ignore_import_error(action: _Action) -> None:
    """An annotation may name a package that the image lacks."""
    with suppress(ImportError):
        action()
