"""Ship a function: its source, and the current values of its defaults, its closure and its global names."""

import ast
import inspect
from collections.abc import Mapping
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from dunnage.errors import DefinitionError
from dunnage.storage import Reference
from dunnage_python.container.shims import is_dunnage_module
from dunnage_python.container.source import Source, compile_function
from dunnage_python.shipping.graph import Expression, Graph, Namespace
from dunnage_python.shipping.imports import add_imports
from dunnage_python.shipping.names import bind_globals, bind_name, encode_cells
from dunnage_python.shipping.sources import SourceFile, locate_function
from dunnage_python.shipping.syntax import (
    Chains,
    GlobalNames,
    find_annotation_chains,
    find_chains,
    hash_tree,
    list_annotations,
)

# Their decorators return the function itself, or an object that is shipped by other means.
_TRANSPARENT_MODULES = ("abc", "builtins", "typing", "typing_extensions", "atexit")


class _Analysis(NamedTuple):
    node: Any
    code: CodeType
    digest: str
    names: GlobalNames
    chains: Chains
    annotation_chains: Chains


def make_function_node(graph: Graph, function: FunctionType) -> list[Expression]:
    file, node, class_name = locate_function(function)
    graph.guards.read_items(lambda: (function.__code__, function.__defaults__, function.__kwdefaults__))
    graph.guards.read_entries(vars(function))
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    steps = _make_source_node(graph, file, file.extract(node), function.__globals__, cells, class_name)
    defaults, keyword_defaults = function.__defaults__, function.__kwdefaults__
    if function is graph.task_body:  # A call passes every input, so a default that is a file is staged and not shipped.
        defaults = defaults and tuple(map(_omit_files, defaults))
        keyword_defaults = keyword_defaults and {name: _omit_files(item) for name, item in keyword_defaults.items()}
    attributes: dict[str, Any] = {"__defaults__": defaults, "__kwdefaults__": keyword_defaults}
    attributes |= {"__name__": function.__name__, "__qualname__": function.__qualname__, **vars(function)}
    if wrapped := attributes.get("__wrapped__"):
        attributes["__doc__"] = function.__doc__
    for name, value in attributes.items():
        if callable(value) and getattr(wrapped, "__dict__", {}).get(name) is value:  # `functools.wraps` copied it.
            steps.append(["attribute", name, ["attribute", graph.encode(wrapped), name]])
        elif value is not None:
            with graph.enter_name("its defaults" if name.endswith("defaults__") else name):
                steps.append(["attribute", name, graph.encode(value)])
    return steps


def make_wrapper_node(graph: Graph, wrapper: Any, function: FunctionType) -> list[Expression]:
    """Ship what a library's decorator made of `function`, by applying that decorator again in the container."""
    file, node, class_name = locate_function(function)
    namespace, decorators = function.__globals__, getattr(node, "decorator_list", [])
    decorators = [decorator for decorator in reversed(decorators) if _is_from_library(graph, decorator, namespace)]
    layers = [wrapper]
    while layers[-1] is not function:
        layers.append(layers[-1].__wrapped__)
    depth = sum(not isinstance(layer, FunctionType) or not graph.is_shipped(layer.__globals__) for layer in layers)
    if isinstance(node, ast.Lambda) or depth > len(decorators):
        raise DefinitionError(
            f"a library has wrapped {function.__qualname__} in a {type(wrapper).__name__}, which cannot be shipped. "
            "Apply the wrapper as a decorator whose name is global, or create it in the task."
        )
    decorator = decorators[depth - 1]
    source = Source(f"(lambda: {ast.unparse(decorator)})", file.filename, decorator.lineno)
    get_decorator = graph.add_node(source, lambda: _make_source_node(graph, file, source, namespace, {}, class_name))
    # A decorator such as `pydantic.validate_call` reads the annotations.
    annotations = list_annotations(node)
    bindings = [
        binding
        for name, chains in find_chains(annotations.values()).items()
        for binding in bind_name(graph, namespace, name, chains, "annotation")
    ]
    texts = ["dict", list(annotations), list(map(ast.unparse, annotations.values()))]
    bindings += [
        ["deferred", graph.encode(layer), "__annotations__", texts]
        for layer in layers[1:]
        if isinstance(layer, FunctionType)
    ]
    decorated = graph.add_node(annotations, lambda: [graph.encode(layers[1]), ["bindings", bindings]])
    return [["call", ["call", get_decorator], decorated]]


def _omit_files(default: Any) -> Any:
    items = default if isinstance(default, list | tuple) else [default]
    return None if any(isinstance(item, Reference) for item in items) else default


def _make_source_node(
    graph: Graph, file: SourceFile, source: Source, namespace: Namespace, cells: Mapping[str, CellType], class_name: str
) -> list[Expression]:
    analysis = _analyze_function(source, tuple(cells), class_name)
    source_index, module = graph.add_source(source, analysis.digest, file), graph.add_module(namespace)
    used_cells = {name: cells[name] for name in analysis.code.co_freevars}
    cell_expressions, bindings = encode_cells(graph, used_cells, analysis.chains)
    bindings += bind_globals(
        graph, namespace, analysis.names, analysis.chains, analysis.annotation_chains, is_class=False
    )
    add_imports(graph, analysis.node, namespace)
    return [["function", source_index, module, cell_expressions, class_name], ["bindings", bindings]]


@lru_cache(maxsize=4096)
def _analyze_function(source: Source, free_names: tuple[str, ...], class_name: str) -> _Analysis:
    node, code = source.parse(), compile_function(source, list(free_names), class_name)
    chains = find_chains(node.body if isinstance(node.body, list) else [node.body])
    return _Analysis(node, code, hash_tree(node), GlobalNames(code), chains, find_annotation_chains(node))


def _is_from_library(graph: Graph, decorator: ast.expr, namespace: Namespace) -> bool:
    while isinstance(decorator, ast.Call):
        decorator = decorator.func
    for name, [attributes, *_] in find_chains([decorator]).items():
        value = namespace.get(name)
        for attribute in attributes:
            value = getattr(value, attribute, None)
        module = inspect.getmodule(value) if value is not None else None
        if (
            module
            and module.__name__.lstrip("_") not in _TRANSPARENT_MODULES
            and not is_dunnage_module(module.__name__)
        ):
            return not graph.is_shipped(vars(module))
    return False
