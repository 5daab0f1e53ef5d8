"""Ship the user's modules that are imported inside a body. Their top-level code runs in the container."""

import ast
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec
from typing import Any

from dunnage.errors import DefinitionError
from dunnage_python.container.source import Source
from dunnage_python.shipping.graph import Binding, Graph, Namespace
from dunnage_python.shipping.guards import MISSING
from dunnage_python.shipping.locations import find_spec, is_user_path
from dunnage_python.shipping.names import bind_attributes, encode_module, resolve_module_name
from dunnage_python.shipping.sources import SourceFile, load_source_file, read_module_file, read_text
from dunnage_python.shipping.syntax import find_chains, list_imports, walk_scope


def add_imports(graph: Graph, root: ast.AST, namespace: Namespace) -> None:
    """Ship the user's modules that any statement in `root` imports. `namespace` is where `root` is defined."""
    for statement in list_imports(ast.walk(root)):
        if not (name := resolve_module_name(statement, namespace)):
            continue
        with graph.enter_name(f"import {name}"):
            add_imported_module(graph, name)
            if statement.attribute not in ("", "*"):
                add_imported_module(graph, f"{name}.{statement.attribute}")
            # The task's own module and its packages are never run, so the names that are read from them are shipped.
            base_name = name if statement.attribute or statement.is_aliased else name.partition(".")[0]
            if (base := _find_caller_namespace(graph, base_name)) is None:
                continue
            chains = find_chains([root]).get(statement.bound_name, [()])
            if statement.attribute:
                chains = [(statement.attribute, *chain) for chain in chains]
            if () in chains or statement.attribute == "*":
                graph.bindings.append(["deferred", None, "", encode_module(graph, sys.modules[base["__name__"]])])
            else:
                graph.bindings += bind_attributes(graph, base, chains, "deferred")


def _find_caller_namespace(graph: Graph, name: str) -> Namespace | None:
    """Return the globals of the module `name` if it is the task's own module, or a package that contains that."""
    own = graph.task_namespace
    if name == own.get("__name__"):
        return own
    if f"{own.get('__package__')}.".startswith(f"{name}.") and name in sys.modules:
        return vars(sys.modules[name])
    spec, own_path = find_spec(name), own.get("__file__")
    return (
        own
        if spec and spec.origin and own_path and os.path.realpath(spec.origin) == os.path.realpath(own_path)
        else None
    )


def add_imported_module(graph: Graph, name: str) -> None:
    """Make the module `name` and its packages importable in the container, if they are the user's."""
    if name in graph.whole_modules:
        return
    if (namespace := _find_caller_namespace(graph, name)) is not None:
        graph.add_module(namespace, name)
    elif (spec := find_spec(name)) and spec.has_location and spec.origin and _is_shipped(graph, spec.origin, name):
        _add_whole_module(graph, name, spec, spec.origin)
    elif "." in name:
        add_imported_module(graph, name.rpartition(".")[0])
        return
    else:
        return
    while name := name.rpartition(".")[0]:
        add_imported_module(graph, name)
        if _find_caller_namespace(graph, name) is None:  # A namespace package has no source.
            graph.whole_modules.setdefault(name, {"source": None, "is_package": True, "bindings": []})


def _is_shipped(graph: Graph, path: str, name: str) -> bool:
    return name.partition(".")[0] in graph.shipped_packages or is_user_path(path, name)


def _add_whole_module(graph: Graph, name: str, spec: ModuleSpec, path: str) -> None:
    if not path.endswith(".py"):
        raise DefinitionError(f"{path} is not Python source, so it cannot be shipped. Install it in the image.")
    loaded = vars(sys.modules[name]) if name in sys.modules else None
    graph.guards.read_name(sys.modules, name)
    if loaded and (file := read_module_file(loaded)):
        graph.guards.read_name(loaded, "__spec__")  # A reload replaces it.
    else:
        if os.path.isfile(path):
            graph.guards.watch_file(path)
        file = load_source_file(path, read_text(path))
    is_package = spec.submodule_search_locations is not None
    source = graph.add_source(Source(file.text or "\n", path, 1), file.digest, file)
    entry = graph.whole_modules[name] = {"source": source, "is_package": is_package, "bindings": []}
    add_imports(graph, file.tree, {"__package__": name if is_package else name.rpartition(".")[0]})
    if loaded:
        entry["bindings"] = list(_bind_changed_literals(graph, file, loaded))


def _bind_changed_literals(graph: Graph, file: SourceFile, namespace: Namespace) -> Iterator[Binding]:
    """Yield a binding for each constant that the source assigns a literal, and the caller has changed since."""
    mention_counts = Counter(
        node.id for node in walk_scope(file.tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    )
    state_names = {name for node in ast.walk(file.tree) if isinstance(node, ast.Global) for name in node.names}
    for name, literal in _iterate_literals(file.tree):
        value = graph.guards.read_name(namespace, name)
        if mention_counts[name] > 1 or value is MISSING:
            continue
        if type(value) is type(literal) and repr(value) == repr(literal):
            if isinstance(value, list | dict | set | tuple):
                graph.guards.watch_repr(value)
        elif literal is not None or name not in state_names:  # Otherwise it is state that a function initializes.
            with graph.enter_name(name):
                yield ["deferred", ["import", namespace["__name__"]], name, graph.encode(value)]


def _iterate_literals(tree: ast.Module) -> Iterator[tuple[str, Any]]:
    for statement in tree.body:
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
            ):
                with suppress(ValueError, TypeError):
                    yield name, ast.literal_eval(value)
