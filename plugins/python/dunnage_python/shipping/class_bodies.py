"""Rewrite the source of a class, so that its bases, attributes and defaults have the values that they have here.

Running the source again would evaluate them from global names that may have been rebound since.
"""

import ast
import dataclasses
import enum
from collections import Counter
from typing import Any

from dunnage_python.container.source import Source
from dunnage_python.shipping.sources import SourceFile, unwrap_function
from dunnage_python.shipping.syntax import walk_scope

_SIMPLE_STATEMENTS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Assign, ast.AnnAssign, ast.Pass)


class RewrittenClass:
    """The source of a class, in which expressions are replaced by variables.

    Attributes:
        file: The file that defines the class.
        source: The rewritten source.
        variables: The name of what each variable replaces, and its value, by the variable's name.
        replaced_names: The attributes whose current values are among `variables`.
    """

    def __init__(self, cls: type, node: ast.ClassDef, file: SourceFile) -> None:
        self.variables: dict[str, tuple[str, Any]] = {}
        self.replaced_names: set[str] = set()
        self._cls = cls
        self._edits: list[tuple[int, int, int, int, str]] = []
        self.file = file
        bases = vars(cls).get("__orig_bases__", cls.__bases__)
        if not node.type_params and len(bases) == len(node.bases):
            for base_node, base in zip(node.bases, bases, strict=True):
                if not isinstance(base_node, ast.Starred):
                    self._replace(base_node, getattr(base, "__name__", "a base class"), base)
        counts = Counter(list_bound_names(node))
        # Any other statement may mutate an attribute, and would do so twice.
        is_simple = all(
            isinstance(part, _SIMPLE_STATEMENTS)
            or (isinstance(getattr(part, "value", None), ast.Constant) and isinstance(part, ast.Expr))
            for part in node.body
        )
        for statement in node.body:
            match statement:
                case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) if counts[name] == 1:
                    self._replace_defaults(statement)
                case ast.ClassDef(name=name) if counts[name] == 1 and isinstance(vars(cls).get(name), type):
                    self._replace_nested_class(statement)
                case (
                    ast.Assign(targets=[ast.Name(id=name)], value=value)
                    | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
                ) if counts[name] == 1 and is_simple:
                    self._replace_assignment(name, value)
        self.source = self._apply_edits(node)

    def _add_variable(self, name: str, value: Any) -> str:
        self.variables[variable := f"_dunnage_{len(self.variables)}"] = name, value
        return variable

    def _replace(self, node: Any, name: str, value: Any) -> None:
        if not (isinstance(node, ast.Constant) and type(node.value) is type(value) and node.value == value):
            text = f"({self._add_variable(name, value)}{'\n' * (node.end_lineno - node.lineno)})"
            self._edits.append((node.lineno, node.col_offset, node.end_lineno, node.end_col_offset, text))

    def _replace_nested_class(self, node: Any) -> None:
        line = self.file.extract(node).line
        text = f"{node.name} = {self._add_variable(node.name, vars(self._cls)[node.name])}"
        self._edits.append(
            (line, node.col_offset, node.end_lineno, node.end_col_offset, text + "\n" * (node.end_lineno - line))
        )
        self.replaced_names.add(node.name)

    def _replace_defaults(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        function = unwrap_function(vars(self._cls).get(node.name))
        if function is None or function.__code__.co_qualname != f"{self._cls.__qualname__}.{node.name}":
            return
        subject = f"the defaults of {node.name}"
        for default, value in zip(reversed(node.args.defaults), reversed(function.__defaults__ or ()), strict=False):
            self._replace(default, subject, value)
        for parameter, keyword_default in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True):
            if keyword_default and parameter.arg in (values := function.__kwdefaults__ or {}):
                self._replace(keyword_default, subject, values[parameter.arg])

    def _replace_assignment(self, name: str, node: ast.expr) -> None:
        cls = self._cls
        if field := _find_field(cls, name):
            if not isinstance(node, ast.Call):
                self._replace(node, name, field.default)
            for keyword in getattr(node, "keywords", ()):
                if keyword.arg in ("default", "default_factory") and _is_field_call(node):
                    self._replace(keyword.value, name, getattr(field, keyword.arg))
        elif name in getattr(cls, "_field_defaults", ()) and "_fields" in vars(cls):
            self._replace(node, name, cls._field_defaults[name])  # type: ignore[attr-defined]
        elif isinstance(cls, enum.EnumType) and name in cls.__members__:
            value = cls.__members__[name].value  # type: ignore[var-annotated]
            if (
                type(value) in (int, float, str)
                and not isinstance(node, ast.Tuple)
                and "__new_member__" not in vars(cls)
            ):
                self._replace(node, name, value)
        elif (
            name in vars(cls) and is_plain_attribute(name, value := vars(cls)[name]) and cls not in type(value).__mro__
        ):
            self._replace(node, name, value)
            self.replaced_names.add(name)

    def _apply_edits(self, node: ast.ClassDef) -> Source:
        lines = list(self.file.lines)
        for line, column, end_line, end_column, text in sorted(self._edits, reverse=True):
            prefix, suffix = lines[line - 1].encode()[:column], lines[end_line - 1].encode()[end_column:]
            edited = f"{prefix.decode()}{text}{suffix.decode()}".removesuffix("\n")
            lines[line - 1 : end_line] = [f"{part}\n" for part in edited.split("\n")]
        return self.file.extract(node, lines)


def list_bound_names(node: ast.ClassDef) -> list[str]:
    """Return each name that a class body binds, once for each binding."""
    return [
        part.id if isinstance(part, ast.Name) else part.name
        for part in walk_scope(node)
        if isinstance(part, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        or (isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store))
    ]


def is_plain_attribute(name: str, value: Any) -> bool:
    return not name.startswith("__") and not hasattr(type(value), "__get__")


def _find_field(cls: type, name: str) -> Any:
    """Return the field `name` of a dataclass or a Pydantic model, or None."""
    if "__dataclass_fields__" in vars(cls):
        return next((field for field in dataclasses.fields(cls) if field.name == name), None)
    return vars(cls).get("__pydantic_fields__", {}).get(name)


def _is_field_call(node: Any) -> bool:
    return ast.unparse(node.func).rpartition(".")[2] in ("field", "Field")
