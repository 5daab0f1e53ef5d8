"""Ship a class: its source, and the attributes that were assigned after its definition."""

import abc
import ast
import enum
import sys
from collections.abc import Iterator
from types import CellType, FunctionType
from typing import Any, is_typeddict

from dunnage.errors import DefinitionError
from dunnage_python.container.source import compile_class
from dunnage_python.shipping.class_bodies import RewrittenClass, is_plain_attribute, list_bound_names
from dunnage_python.shipping.graph import Expression, Graph, Namespace
from dunnage_python.shipping.imports import add_imports
from dunnage_python.shipping.locations import is_module_namespace
from dunnage_python.shipping.names import bind_globals, encode_cells
from dunnage_python.shipping.sources import (
    SourceFile,
    iterate_cells,
    locate_code,
    make_edited_error,
    make_no_source_error,
    read_module_file,
    unwrap_function,
)
from dunnage_python.shipping.syntax import GlobalNames, find_annotation_chains, find_chains, hash_tree, walk_scope

_GENERATED_NAMES = frozenset(["_abc_impl", "_is_protocol", "_is_runtime_protocol"])


def find_class_namespace(graph: Graph, cls: type) -> Namespace | None:
    """Return the globals of the module that defines `cls`, which need not be in `sys.modules`."""
    if cls.__module__ == graph.task_namespace.get("__name__"):
        return graph.task_namespace
    return getattr(sys.modules.get(cls.__module__), "__dict__", None)


def make_class_node(graph: Graph, cls: type, namespace: Namespace) -> list[Expression]:
    is_imported = graph.is_whole(namespace) and "<locals>" not in cls.__qualname__
    class_import = ["import", cls.__module__, *cls.__qualname__.split(".")]
    if "__firstlineno__" not in vars(cls):
        return [class_import if is_imported else _encode_generated_class(graph, cls)]
    graph.guards.read_items(lambda: vars(cls).values())
    functions = list(_iterate_own_functions(cls))
    namespace = functions[0].__globals__ if functions else namespace
    file, node, parents = _locate_class(cls, namespace, functions)
    if is_imported:  # Its module defines it in the container, but what it uses must have the caller's values.
        dependencies = [
            ["deferred", None, "", graph.encode(item)]
            for item in (*cls.__bases__, *functions)
            if getattr(item, "__name__", "") != "__annotate__"
        ]
        steps, replaced_names = [class_import, ["bindings", dependencies]], set[str]()
    else:
        rewritten = RewrittenClass(cls, node, file)
        steps = [_encode_class_statement(graph, cls, rewritten, namespace, functions, parents)]
        replaced_names = rewritten.replaced_names
    for name, value in _iterate_assigned_attributes(graph, cls, node, functions):
        if name not in replaced_names:
            with graph.enter_name(name):
                steps.append(["attribute", name, graph.encode(value)])
    return steps


def _encode_class_statement(
    graph: Graph,
    cls: type,
    rewritten: RewrittenClass,
    namespace: Namespace,
    functions: list[FunctionType],
    parents: tuple[Any, ...],
) -> Expression:
    tree = rewritten.source.parse()
    chains, annotation_chains = find_chains([tree]), find_annotation_chains(tree)
    cells = {name: cell for name, cell in _find_cells(cls, functions).items() if name in chains}
    names = GlobalNames(compile_class(rewritten.source, [*cells, *rewritten.variables], cls.__qualname__))
    _reject_enclosing_locals(graph, names, parents)

    source, module = graph.add_source(rewritten.source, hash_tree(tree), rewritten.file), graph.add_module(namespace)
    cell_expressions, bindings = encode_cells(graph, cells, chains)
    for variable, (name, value) in rewritten.variables.items():
        with graph.enter_name(name):
            cell_expressions[variable] = ["constant_cell", graph.encode(value)]
    annotation_chains = {name: annotation_chains[name] for name in annotation_chains if name not in cells}
    bindings += bind_globals(graph, namespace, names, chains, annotation_chains, is_class=True)
    add_imports(graph, tree, namespace)
    return ["class", source, module, cell_expressions, cls.__qualname__, bindings]


def _encode_generated_class(graph: Graph, cls: Any) -> Expression:
    """Return the expression of a class from a functional API, such as `collections.namedtuple`."""
    if isinstance(cls, enum.EnumType):
        members = tuple((name, member.value) for name, member in cls.__members__.items())  # type: ignore[var-annotated]
        return ["call", graph.encode(cls.__bases__[-1]), cls.__name__, graph.encode(members)]
    if "_field_defaults" in vars(cls):
        keywords = {"typename": cls.__name__, "field_names": cls._fields, "defaults": (*cls._field_defaults.values(),)}
        return [
            "keyword_call",
            ["import", "collections", "namedtuple"],
            {name: graph.encode(value) for name, value in keywords.items()},
        ]
    if is_typeddict(cls):
        return graph.encode(dict)
    raise make_no_source_error(cls.__qualname__)


def _iterate_own_functions(cls: type) -> Iterator[FunctionType]:
    """Yield the functions that the class statement compiled, including the one that evaluates its annotations."""
    for function in filter(None, map(unwrap_function, list(vars(cls).values()))):
        code, module_name = function.__code__, function.__globals__.get("__name__")
        is_nested = code.co_qualname.startswith(f"{cls.__qualname__}.") and module_name == cls.__module__
        if is_nested and code.co_filename != "<string>":
            yield function


def _locate_class(
    cls: type, namespace: Namespace, functions: list[FunctionType]
) -> tuple[SourceFile, ast.ClassDef, tuple[Any, ...]]:
    files = [locate_code(function.__code__, namespace) for function in functions]
    module_file = read_module_file(namespace)
    for file in files or ([module_file] if module_file else iterate_cells()):
        if (found := file.find_class(cls)) and (files or _has_same_names(cls, found[0])):
            return file, *found
    raise make_edited_error(module_file.filename) if module_file else make_no_source_error(cls.__qualname__)


def _has_same_names(cls: type, node: ast.ClassDef) -> bool:
    """Compare the fields and attributes of a class that has no code by which to verify its source."""
    if any(isinstance(part, ast.For | ast.While | ast.If | ast.Try | ast.Delete) for part in node.body):
        return True
    annotated_names = {ast.unparse(part.target) for part in node.body if isinstance(part, ast.AnnAssign)}
    bound_names, member_names = set(list_bound_names(node)), getattr(cls, "_member_map_", {}).keys()
    public_names = {name for name in bound_names - annotated_names if not name.startswith("_") and name != "Config"}
    fields = {name for name in vars(cls).get("__annotations__", annotated_names) if not name.startswith("_")}
    has_same_fields = is_typeddict(cls) or fields == {name for name in annotated_names if not name.startswith("_")}
    return has_same_fields and member_names <= bound_names and public_names <= {*vars(cls), *member_names}


def _find_cells(cls: type, functions: list[FunctionType]) -> dict[str, CellType]:
    """Return the variables of an enclosing function that the methods and the annotations have captured."""
    accessors = [
        part for value in vars(cls).values() if isinstance(value, property) for part in (value.fset, value.fdel)
    ]
    return {
        name: cell
        for function in (*functions, *filter(None, map(unwrap_function, accessors)))
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        if name not in ("__class__", "__classdict__", cls.__name__, *(item.__name__ for item in cls.__type_params__))
    }


def _reject_enclosing_locals(graph: Graph, names: GlobalNames, parents: tuple[Any, ...]) -> None:
    """A variable that only the class statement read has no value any more, and a global may have the same name."""
    functions = [parent for parent in parents if not isinstance(parent, ast.ClassDef)]
    for node in (node for function in functions for node in walk_scope(function)):
        match node:
            case (
                ast.Name(id=name, ctx=ast.Store())
                | ast.arg(arg=name)
                | ast.FunctionDef(name=name)
                | ast.ClassDef(name=name)
            ):
                pass
            case ast.alias():
                name = node.asname or node.name
            case _:
                continue
        if name in names.loaded - names.stored:
            with graph.enter_name(name):
                raise DefinitionError(
                    f"the class statement uses that local variable of {getattr(functions[-1], 'name', 'a lambda')}, "
                    "whose value was not kept. Define the class, or the variable, at the top level of the module."
                )


def _iterate_assigned_attributes(
    graph: Graph, cls: type, node: ast.ClassDef, functions: list[FunctionType]
) -> Iterator[tuple[str, Any]]:
    """Yield the attributes that the class statement may not reproduce. Those that a library generates are omitted."""
    bound_names, has_plain_metaclass = set(list_bound_names(node)), type(cls) in (type, abc.ABCMeta)
    generates_private_names = not has_plain_metaclass or issubclass(cls, tuple)
    for name, value in sorted(vars(cls).items()):
        if name in _GENERATED_NAMES or name in getattr(cls, "_member_map_", ()):
            continue
        if is_plain_attribute(name, value):
            if name in bound_names or (
                (not name.startswith("_") or not generates_private_names) and name != "model_config"
            ):
                yield name, value
        elif isinstance(value, FunctionType | staticmethod | classmethod | property):
            function = unwrap_function(value)
            if function and function not in functions and _is_written_by_user(graph, function):
                yield name, value


def _is_written_by_user(graph: Graph, function: FunctionType) -> bool:
    """`dataclasses` compiles a method from a string, and `attrs` gives it a copy of the module's globals."""
    namespace = function.__globals__
    is_module = namespace is graph.task_namespace or is_module_namespace(namespace)
    return is_module and graph.is_shipped(namespace) and function.__code__.co_filename != "<string>"
