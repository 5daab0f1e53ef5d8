"""Find the source of a function or a class, and verify that it is the source of the code in this process."""

import __future__

import ast
import inspect
import linecache
import os
import sys
import time
import tokenize
import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType
from typing import Any

from dunnage.errors import DefinitionError
from dunnage_python.container.source import Source
from dunnage_python.shipping.locations import is_user_namespace
from dunnage_python.shipping.syntax import Import, hash_tree, list_imports, walk_scope

type FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_START_TIME = time.time()
_snapshots: dict[str, tuple[object, str]] = {}  # a module's spec and text, by file name
_module_code: dict[object, CodeType] = {}  # of the run that took each snapshot, by file name
_scanned_specs: dict[str, object] = {}  # by module name


class SourceFile:
    """One version of a file or of a notebook cell."""

    def __init__(self, filename: str, text: str) -> None:
        self.filename = filename
        self.text = text
        self.lines = [f"{line}\n" for line in text.split("\n")]
        self._code: dict[tuple[int, int], frozenset[CodeType]] = {}

    @cached_property
    def tree(self) -> ast.Module:
        """Raises SyntaxError."""
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(self.text, self.filename)

    @cached_property
    def digest(self) -> str:
        return hash_tree(self.tree)

    @cached_property
    def imports(self) -> list[Import]:
        """The imports that bind global names."""
        return list(list_imports(walk_scope(self.tree)))

    @cached_property
    def _definitions(self) -> dict[int, list[tuple[Any, tuple[Any, ...]]]]:
        """Each function and class with the definitions that enclose it, by its first line."""
        definitions: dict[int, list[tuple[Any, tuple[Any, ...]]]] = {}
        try:
            pending: list[tuple[ast.AST, tuple[Any, ...]]] = [(self.tree, ())]
        except SyntaxError, ValueError:
            return {}
        for node, parents in pending:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef):
                line = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
                definitions.setdefault(line, []).append((node, parents))
                parents = (*parents, node)
            pending += [(child, parents) for child in ast.iter_child_nodes(node)]
        return definitions

    def find_function(self, code: CodeType) -> tuple[FunctionNode, str] | None:
        """Return the node of `code`, and the name of the innermost class that encloses it."""
        candidates = [
            (node, parents)
            for node, parents in self._definitions.get(code.co_firstlineno, ())
            if getattr(node, "name", "<lambda>") == code.co_name and not isinstance(node, ast.ClassDef)
        ]
        if not candidates:
            return None
        # Of several lambdas on a line, it is the innermost one whose body has the most of the instructions.
        node, parents = max(candidates, key=lambda pair: (_count_instructions(code, pair[0]), len(pair[1])))
        return node, next((parent.name for parent in reversed(parents) if isinstance(parent, ast.ClassDef)), "")

    def find_class(self, cls: type) -> tuple[ast.ClassDef, tuple[Any, ...]] | None:
        """Return the node of `cls`, and the definitions that enclose it."""
        for node, parents in self._definitions.get(vars(cls).get("__firstlineno__", 0), ()):
            if isinstance(node, ast.ClassDef) and node.name == cls.__name__:
                return node, parents
        return None

    def compiles_to(self, code: CodeType) -> bool:
        """Return whether this is the source of `code`. IPython compiles each top-level statement separately."""
        flags = code.co_flags & __future__.annotations.compiler_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        try:
            body = self.tree.body
            index = next((index for index, node in enumerate(body) if (node.end_lineno or 0) >= code.co_firstlineno), 0)
            return code in self._compile(-1, flags) or code in self._compile(index, flags)
        except SyntaxError, ValueError:
            return False

    def extract(self, node: Any, lines: list[str] | None = None) -> Source:
        """Return the text of a class with its decorators, or of a function without them. `lines` replace the file's."""
        first_line = node.lineno
        if isinstance(node, ast.ClassDef) and node.decorator_list:
            first_line = node.decorator_list[0].lineno
            while not self.lines[first_line - 1].lstrip().startswith("@"):
                first_line -= 1
        selected = (lines or self.lines)[first_line - 1 : node.end_lineno]
        if isinstance(node, ast.Lambda):
            selected[-1] = f"{selected[-1].encode()[: node.end_col_offset].decode()})"
            selected[0] = "(".ljust(node.col_offset) + selected[0].encode()[node.col_offset :].decode()
        return Source("".join(selected), self.filename, first_line)

    def _compile(self, index: int, flags: int) -> frozenset[CodeType]:
        """Return all the code objects of the top-level statement at `index`, or of the file if that is -1."""
        if (index, flags) not in self._code:
            module = self.tree if index < 0 else ast.Module(self.tree.body[index : index + 1], [])
            with warnings.catch_warnings(action="ignore"):
                codes = [compile(module, self.filename, "exec", flags, dont_inherit=True)]
            for code in codes:
                codes += [item for item in code.co_consts if isinstance(item, CodeType)]
            self._code[index, flags] = frozenset(codes)
        return self._code[index, flags]


load_source_file = lru_cache(maxsize=1024)(SourceFile)


def snapshot_sources(namespace: Mapping[str, Any]) -> None:
    """Read the files of the user's imported modules and of `namespace`, so that later edits have no effect."""
    for name, module in list(sys.modules.items()):
        attributes = _get_attributes(module)
        if _scanned_specs.get(name, attributes) is not (spec := attributes.get("__spec__")):
            _scanned_specs[name] = spec
            if is_user_namespace(attributes):
                read_module_file(attributes)
    frame = inspect.currentframe()
    while frame and not (frame.f_globals is namespace and frame.f_code.co_name == "<module>"):
        frame = frame.f_back
    # A script has no spec, and `runpy` or IPython's `%run` may run it again after an edit.
    if frame and _module_code.get(filename := namespace.get("__file__")) is not frame.f_code:
        _module_code[filename] = frame.f_code
        _snapshots.pop(str(filename), None)
    read_module_file(namespace)


def read_module_file(namespace: Mapping[str, Any]) -> SourceFile | None:
    """Return the file of a module, as it was when it was first read after the module's import or reload."""
    filename, spec = namespace.get("__file__"), namespace.get("__spec__")
    if not isinstance(filename, str) or not filename.endswith(".py"):
        return None
    if filename not in _snapshots or _snapshots[filename][0] is not spec:
        _snapshots[filename] = spec, read_text(filename, namespace)
    return load_source_file(filename, _snapshots[filename][1])


def read_text(filename: str, namespace: Mapping[str, Any] = frozendict()) -> str:
    """Return the current text of a file or a cell, or "" if it has none."""
    try:
        with tokenize.open(filename) as file:
            return file.read()
    except OSError, SyntaxError, ValueError:
        return "".join(linecache.getlines(filename, dict(namespace)))


def locate_function(function: FunctionType) -> tuple[SourceFile, FunctionNode, str]:
    """Return the file and the node of `function`, and the name of its class. Raises DefinitionError."""
    code = function.__code__
    file = locate_code(code, function.__globals__)
    if found := file.find_function(code):
        return file, *found
    raise make_no_source_error(code.co_qualname)


def locate_code(code: CodeType, namespace: Mapping[str, Any]) -> SourceFile:
    """Return the version of a file that `code` was compiled from. Raises DefinitionError."""
    files = []
    for file in _iterate_versions(code, namespace):
        if file.compiles_to(code) or (file.text and _is_rewritten_on_import(file.filename, namespace)):
            return file
        files.append(file)
    if not any(file.text for file in files) or code.co_filename.startswith("<"):
        raise make_no_source_error(code.co_qualname)
    raise make_edited_error(code.co_filename)


def iterate_cells() -> Iterator[SourceFile]:
    """Yield the cells that a notebook has run, newest first."""
    for filename, entry in reversed(list(linecache.cache.items())):
        if len(entry) == 4 and entry[1] is None:
            yield load_source_file(filename, "".join(entry[2]))
    for entry in reversed(list(getattr(linecache, "_interactive_cache", {}).values())):
        yield load_source_file(entry[3], "".join(entry[2]))


def make_edited_error(filename: str) -> DefinitionError:
    return DefinitionError(f"{filename} has changed since it was imported. Restart the program, or reload that module.")


def make_no_source_error(name: str) -> DefinitionError:
    return DefinitionError(f"the source of {name} is not available. Define it in a .py file or a notebook cell.")


def unwrap_function(value: Any) -> FunctionType | None:
    """Return the innermost function in a method descriptor or a decorator's result."""
    for name in ("fget", "__func__", "func", "__wrapped__"):
        inner = inspect.getattr_static(value, name, None) and getattr(value, name, None)
        if callable(inner) and inner is not value and not isinstance(value, type):
            return unwrap_function(inner)
    return value if isinstance(value, FunctionType) else None


def _iterate_versions(code: CodeType, namespace: Mapping[str, Any]) -> Iterator[SourceFile]:
    filename = code.co_filename
    if (snapshot := read_module_file(namespace)) and os.path.basename(snapshot.filename) == os.path.basename(filename):
        yield snapshot
    yield load_source_file(filename, read_text(filename, namespace))
    if get_interactive_lines := getattr(linecache, "_getlines_from_code", None):  # `python -c` and the REPL
        yield load_source_file(filename, "".join(get_interactive_lines(code)))


def _is_rewritten_on_import(filename: str, namespace: Mapping[str, Any]) -> bool:
    """Return whether an import hook such as pytest's compiled a file that has not been edited since."""
    loader = namespace.get("__loader__")
    has_hook = namespace.get("__spec__") is not None and type(loader) is not SourceFileLoader
    return has_hook and os.path.isfile(filename) and os.path.getmtime(filename) < _START_TIME


def _get_attributes(module: object) -> Mapping[str, Any]:
    """Return `vars(module)` without triggering the import of a lazy module."""
    try:
        attributes: Mapping[str, Any] = object.__getattribute__(module, "__dict__")
    except AttributeError:
        return {"__spec__": False}
    return attributes


def _count_instructions(code: CodeType, node: Any) -> int:
    body = node.body if isinstance(node, ast.Lambda) else node
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return sum(
        None not in (line, end_line, column, end_column) and start <= (line, column) and (end_line, end_column) <= end
        for line, end_line, column, end_column in code.co_positions()
    )
