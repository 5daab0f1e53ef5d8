"""Ship the values of the global names, and of the attributes of modules, that a definition uses."""

import builtins
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CellType, LazyImportType, ModuleType
from typing import Any

from dunnage.errors import DefinitionError
from dunnage_python.container.shims import MARKER_NAMES, SHIMS, is_dunnage_module
from dunnage_python.shipping.graph import Binding, Expression, Graph, Namespace
from dunnage_python.shipping.guards import MISSING
from dunnage_python.shipping.locations import find_spec, is_user_path
from dunnage_python.shipping.sources import iterate_cells, read_module_file
from dunnage_python.shipping.syntax import Chain, Chains, GlobalNames, Import


def bind_globals(
    graph: Graph, namespace: Namespace, names: GlobalNames, chains: Chains, annotation_chains: Chains, *, is_class: bool
) -> list[Binding]:
    """Return the bindings of the global `names` of a definition. A class runs its body when it is defined."""
    graph.add_module_digest(namespace)
    bindings = []
    for name in sorted(names.loaded - ({"__name__"} - chains.keys())):
        mode = "immediate" if is_class and name in names.immediate else "deferred"
        found = bind_name(graph, namespace, name, chains.get(name, [()]), mode)
        if not found and name not in names.stored and (name == "globals" or not hasattr(builtins, name)):
            with graph.enter_name(name):
                if name == "globals":
                    raise DefinitionError("only the names that the source mentions are shipped. Use a dict instead.")
                raise DefinitionError("that name is not defined. Define it before the task is called.")
        bindings += found
    for name in annotation_chains:
        if name not in names.loaded:
            bindings += bind_name(graph, namespace, name, annotation_chains[name], "annotation")
    return bindings


def bind_name(graph: Graph, namespace: Namespace, name: str, chains: list[Chain], mode: str) -> list[Binding]:
    """Return the bindings that define `name` in a shipped module, or none if it is not defined."""
    if (value := graph.guards.read_name(namespace, name)) is MISSING:
        return []
    with graph.enter_name(name, is_in_annotation=mode == "annotation"):
        owner = graph.add_module(namespace)
        if expression := _find_library_import(graph, namespace, name, value):
            return [[mode, owner, name, expression], *_import_submodules(expression, chains, mode)]
        try:
            value = value.resolve() if isinstance(value, LazyImportType) else value
        except ImportError as error:
            raise DefinitionError(
                f"{error}. To import a module only in the container, do so in the function."
            ) from error
        expression, bindings = _encode_reference(graph, value, chains, mode)
        return [[mode, owner, name, expression], *bindings]


def encode_cells(
    graph: Graph, cells: Mapping[str, CellType], chains: Chains
) -> tuple[dict[str, Expression], list[Binding]]:
    """Return the expression of each cell of a closure, and the bindings for the modules in them."""
    expressions, bindings = {}, list[Binding]()
    for name, cell in sorted(cells.items()):
        steps = []
        with graph.enter_name(name):
            for value in graph.guards.read_items(lambda cell=cell: _list_contents(cell)):  # type: ignore[misc]
                expression, module_bindings = _encode_reference(graph, value, chains.get(name, [()]), "deferred")
                steps.append(["attribute", "cell_contents", expression])
                bindings += module_bindings
        expressions[name] = graph.add_node(cell, [["cell"], *steps].copy)
    return expressions, bindings


def encode_module(graph: Graph, module: ModuleType) -> Expression:
    """Return the expression of a module of which any attribute may be used."""
    namespace = vars(module)
    if not graph.is_shipped(namespace):
        if is_dunnage_module(module.__name__):
            encode_dunnage_name(graph, module.__name__)
        return ["import", module.__name__]

    def make_node() -> list[Expression]:
        graph.add_module_digest(namespace)
        names = sorted(name for name in graph.guards.read_items(namespace.keys) if not name.startswith("__"))
        bindings = [binding for name in names for binding in bind_name(graph, namespace, name, [()], "annotation")]
        return [graph.add_module(namespace), ["bindings", bindings]]

    return graph.add_node(module, make_node)


def encode_dunnage_name(graph: Graph, name: str) -> Expression:
    """Return the expression of the shim of one of Dunnage's own classes or functions."""
    if name not in SHIMS and name not in MARKER_NAMES and not graph.is_in_annotation:
        raise DefinitionError(
            f"{name} is part of Dunnage, which is not in the container. A task's body can use only File, Dir and "
            "DataFrame. Call other tasks from your program, or call a Python task's body with its `local` method."
        )
    return ["import", "dunnage", name]


def resolve_module_name(statement: Import, namespace: Namespace) -> str | None:
    """Return the absolute name of the module that `statement` imports, or None if it has none."""
    try:
        return importlib.util.resolve_name(statement.module, namespace.get("__package__"))
    except ImportError:
        return None


def _encode_reference(graph: Graph, value: Any, chains: list[Chain], mode: str) -> tuple[Expression, list[Binding]]:
    """Return the expression of a value of which only `chains` are used, and the bindings that they require."""
    attributes = {chain[0] if chain else None for chain in chains}
    if attributes == {"local"} and is_dunnage_module(type(value).__module__) and hasattr(value, "__wrapped__"):
        return ["keyword_call", ["import", "types", "SimpleNamespace"], {"local": graph.encode(value.__wrapped__)}], []
    if not isinstance(value, ModuleType):
        return graph.encode(value), []
    namespace = vars(value)
    if not graph.is_shipped(namespace):
        expression = ["import", value.__name__]
        if not is_dunnage_module(value.__name__):
            return expression, _import_submodules(expression, chains, mode)
        for attribute in attributes:
            encode_dunnage_name(graph, attribute or value.__name__)
        return expression, []
    if None in attributes or "__dict__" in attributes:
        return graph.add_module(namespace), [[mode, None, "", encode_module(graph, value)]]
    graph.add_module_digest(namespace)
    return graph.add_module(namespace), bind_attributes(graph, namespace, chains, mode)


def bind_attributes(graph: Graph, namespace: Namespace, chains: list[Chain], mode: str) -> list[Binding]:
    """Return the bindings of the attributes of a shipped module at which `chains` start."""
    return [
        binding
        for name in sorted({chain[0] for chain in chains if chain})
        for binding in bind_name(graph, namespace, name, [chain[1:] for chain in chains if chain[:1] == (name,)], mode)
    ]


def _import_submodules(module: Expression, chains: list[Chain], mode: str) -> list[Binding]:
    return [[mode, None, "", ["submodules", module, *chain]] for chain in chains if len(chain) > 1]


def _find_library_import(graph: Graph, namespace: Namespace, name: str, value: Any) -> Expression | None:
    """Return the user's own import of a library's object, which is its public name. It resolves no lazy import."""
    for statement in _iterate_imports(namespace):
        if statement.bound_name != name or statement.module.startswith(".") or is_dunnage_module(statement.module):
            continue
        package = statement.module.partition(".")[0]
        module_name = statement.module if statement.attribute or statement.is_aliased else package
        if isinstance(value, LazyImportType):
            spec = find_spec(package)
            location = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
            is_user = bool(
                location and spec and spec.origin not in ("built-in", "frozen") and is_user_path(location, package)
            )
            is_match = package not in graph.shipped_packages and not is_user
        else:
            module = sys.modules.get(module_name)
            imported = getattr(module, statement.attribute, MISSING) if statement.attribute else module
            is_match = module is not None and imported is value and not graph.is_shipped(vars(module))
        if is_match:
            return ["import", module_name, *filter(None, [statement.attribute])]
    return None


def _iterate_imports(namespace: Namespace) -> Iterator[Import]:
    file = read_module_file(namespace)
    for candidate in [file] if file else iterate_cells():
        with suppress(SyntaxError, ValueError):
            yield from reversed(candidate.imports)


def _list_contents(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []
