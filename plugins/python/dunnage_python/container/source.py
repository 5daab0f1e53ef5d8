"""Compile one function or class from its source text. The caller runs this too, to find the names that it uses."""

from __future__ import annotations
import __future__

import ast
from types import CodeType
from typing import Any, NamedTuple

# Annotations are lazy for the caller, so they may name what is not defined yet, or not shipped.
LAZY_ANNOTATIONS: int = __future__.annotations.compiler_flag

_INDENTED_PREFIX = "if 1:\n"


class Source(NamedTuple):
    """A `def` statement, a `class` statement or a parenthesized lambda.

    Attributes:
        text: Its text, with the original indentation.
        filename: The file that it is from.
        line: The number of its first line.
    """

    text: str
    filename: str
    line: int

    def parse(self) -> Any:
        """Return its node, with the line numbers of the file."""
        is_indented = self.text[0].isspace()
        text = "\n" * (self.line - 1 - is_indented) + _INDENTED_PREFIX * is_indented + self.text
        node: Any = ast.parse(text, self.filename).body[0]
        node = node.body[0] if is_indented else node
        return node.value if isinstance(node, ast.Expr) else node


def compile_function(source: Source, free_names: list[str], class_name: str) -> CodeType:
    """Return the code of a function. `class_name` is the enclosing class, if any, which mangles private names."""
    node = source.parse()
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    if isinstance(node, ast.Lambda):
        body: list[ast.stmt] = [ast.copy_location(ast.Expr(node), node)]
    else:
        node.type_params = []
        body = [node] if node.name in free_names else [ast.parse(f"global {node.name}").body[0], node]
    header = f"class {class_name or '_'}:\n def _({', '.join(free_names)}): pass"
    module: Any = ast.parse(header)
    module.body[0].body[0].body = body
    return _compile_innermost(module, source.filename, depth=3)


def compile_class(source: Source, free_names: list[str], qualname: str) -> CodeType:
    """Return the code of a function that defines a class and returns it."""
    node = source.parse()
    node.body.insert(int(ast.get_docstring(node) is not None), ast.parse(f"__qualname__ = {qualname!r}").body[0])
    # The list makes each free name a local of the frame, where Pydantic looks for the names in annotations.
    names = ", ".join(free_names)
    module: Any = ast.parse(f"def _({names}):\n def define_class():\n  [{names}]\n  return {node.name}")
    module.body[0].body[0].body.insert(0, node)
    return _compile_innermost(module, source.filename, depth=2)


def list_nested_code(code: CodeType) -> list[CodeType]:
    """Return the code objects among the constants of `code`, except those that evaluate annotations."""
    return [item for item in code.co_consts if isinstance(item, CodeType) and item.co_name != "__annotate__"]


def _compile_innermost(module: ast.Module, filename: str, depth: int) -> CodeType:
    code: CodeType = compile(module, filename, "exec", LAZY_ANNOTATIONS, dont_inherit=True)
    for _ in range(depth):
        [code] = list_nested_code(code)
    return code
