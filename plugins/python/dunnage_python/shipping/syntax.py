"""Queries on syntax trees and code objects."""

import ast
import dis
import hashlib
import inspect
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType
from typing import Any, NamedTuple

from dunnage_python.container.source import list_nested_code

type Chain = tuple[str, ...]
"""The attributes that follow a name: `("path", "join")` for `os.path.join`."""

type Chains = dict[str, list[Chain]]

_IGNORED_FIELDS = frozenset(["ctx", "kind", "type_comment", "type_ignores"])
_BUILT_IN_DECORATORS = frozenset(["property", "staticmethod", "classmethod"])


class Import(NamedTuple):
    """One name of an import statement.

    Attributes:
        bound_name: The name that it binds.
        module: The module that it imports, with a leading dot for each level if it is relative.
        attribute: The name after `from MODULE import`, or "".
        is_aliased: Whether it has `as`.
    """

    bound_name: str
    module: str
    attribute: str
    is_aliased: bool


def hash_tree(node: ast.AST) -> str:
    """Return a digest that ignores comments and layout. Unlike `ast.dump`, it omits each field that is empty, so a
    field that a later Python adds does not change it."""
    return hashlib.sha256(json.dumps(_serialize_tree(node)).encode()).hexdigest()


def _serialize_tree(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_serialize_tree, node))
    if isinstance(node, ast.Constant):
        value = node.value
        return {type(value).__name__: hex(value) if type(value) is int else value if type(value) is str else str(value)}
    if not isinstance(node, ast.AST):
        return node
    fields = {name: value for name, value in sorted(ast.iter_fields(node)) if value and name not in _IGNORED_FIELDS}
    return [type(node).__name__, {name: _serialize_tree(value) for name, value in fields.items()}]


def find_chains(nodes: Iterable[ast.AST]) -> Chains:
    """Return the longest attribute chains that start at each name in `nodes`, in any scope."""
    chains: dict[str, set[Chain]] = {}
    pending = list(nodes)
    while pending:
        node, attributes = pending.pop(), list[str]()
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            chains.setdefault(node.id, set()).add(tuple(attributes))
        else:
            pending += ast.iter_child_nodes(node)
    return {name: sorted(chains[name]) for name in sorted(chains)}


def find_annotation_chains(root: ast.AST) -> Chains:
    """Return the chains in the annotations that a library may evaluate: of fields, and of decorated functions."""
    annotations: list[ast.AST] = []
    for node in ast.walk(root):
        if isinstance(node, ast.ClassDef):
            annotations += [statement.annotation for statement in node.body if isinstance(statement, ast.AnnAssign)]
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and any(
            getattr(decorator, "id", None) not in _BUILT_IN_DECORATORS for decorator in node.decorator_list
        ):
            annotations += list_annotations(node).values()
    for node in [part for annotation in annotations for part in ast.walk(annotation)]:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            with suppress(SyntaxError, ValueError):
                annotations.append(ast.parse(node.value, mode="eval"))
    return find_chains(annotations)


def list_annotations(function: ast.FunctionDef | ast.AsyncFunctionDef) -> dict[str, ast.expr]:
    annotations = {node.arg: node.annotation for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    return {name: node for name, node in (annotations | {"return": function.returns}).items() if node}


def list_imports(nodes: Iterable[ast.AST]) -> Iterator[Import]:
    """Yield the imports among `nodes`, including calls of `import_module` with a constant."""
    for node in nodes:
        match node:
            case ast.Import(names=aliases):
                for alias in aliases:
                    yield Import(alias.asname or alias.name.partition(".")[0], alias.name, "", bool(alias.asname))
            case ast.ImportFrom(names=aliases):
                module = "." * node.level + (node.module or "")
                yield from (
                    Import(alias.asname or alias.name, module, alias.name, bool(alias.asname)) for alias in aliases
                )
            case ast.Call(
                func=ast.Attribute(attr="import_module") | ast.Name(id="import_module" | "__import__"),
                args=[ast.Constant(value=str(module))],
            ):
                yield Import("", module, "", True)


def walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes below `node`, but not those inside a nested function or class."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
            yield from walk_scope(child)


class GlobalNames:
    """The global names that `code` and the code inside it use.

    Attributes:
        loaded: The names that it reads.
        stored: The names that it assigns, as a global or in a class body.
        immediate: The names that it reads without a call of a nested function.
    """

    def __init__(self, code: CodeType) -> None:
        self.loaded: set[str] = set()
        self.stored: set[str] = set()
        self.immediate: set[str] = set()
        self._add_code(code, is_immediate=True)

    def _add_code(self, code: CodeType, *, is_immediate: bool) -> None:
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
                self.loaded.add(instruction.argval)
                if is_immediate:
                    self.immediate.add(instruction.argval)
            elif instruction.opname in ("STORE_GLOBAL", "STORE_NAME"):
                self.stored.add(instruction.argval)
        for nested in list_nested_code(code):
            is_function = nested.co_flags & inspect.CO_OPTIMIZED and not nested.co_name.startswith("<generic")
            self._add_code(nested, is_immediate=is_immediate and not is_function)
        self.loaded.discard("__annotations__")  # A class body reads its own.
