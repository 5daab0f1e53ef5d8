"""The graph of what a task refers to. `container.graph` defines the format of its nodes and expressions."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from dunnage.errors import DefinitionError
from dunnage_python.container.source import Source
from dunnage_python.shipping.guards import Guards
from dunnage_python.shipping.locations import is_module_namespace, is_user_namespace
from dunnage_python.shipping.sources import SourceFile, read_module_file

type Expression = Any
type Binding = list[Any]
type Namespace = Mapping[str, Any]


class Graph(ABC):
    """One traversal from a task's function.

    Attributes:
        task_body: The task's function, without its decorators.
        task_namespace: The globals of the task's own module, whose top-level code is never shipped.
        shipped_packages: The packages that are shipped even if they are installed.
        whole_names: The modules that an earlier traversal found to be imported in the container.
        whole_modules: The entry of each module that the container imports from its source, by name.
        modules: The entries of the modules of which only the names in use are shipped.
        bindings: The names that an import in the container reads from `modules`.
        source_digests: The digest of each of `sources`.
        module_digests: The digest of the file of each of `modules`, except the task's own.
        lines: The text of each shipped line, by file name and line number, for tracebacks.
        is_in_annotation: Whether the current value is only named by an annotation.
    """

    def __init__(
        self, task_body: FunctionType, shipped_packages: Collection[str], whole_names: Collection[str]
    ) -> None:
        self.task_body = task_body
        self.task_namespace: Namespace = task_body.__globals__
        self.shipped_packages = shipped_packages
        self.whole_names = whole_names
        self.guards = Guards()
        self.nodes: list[Any] = []
        self.whole_modules: dict[str, dict[str, Any]] = {}
        self.modules: list[dict[str, Any]] = []
        self.bindings: list[Binding] = []
        self.sources: list[Source] = []
        self.source_digests: list[str] = []
        self.module_digests: dict[str, str] = {}
        self.lines: dict[str, dict[int, str]] = {}
        self.is_in_annotation = False
        self._node_indexes: dict[int, tuple[int, object]] = {}  # Each entry keeps its object, and so its id, alive.
        self._module_indexes: dict[int, int] = {}
        self._user_namespaces: dict[int, tuple[bool, Namespace]] = {}
        self._path: list[str] = []

    @abstractmethod
    def encode(self, value: Any) -> Expression:
        """Return the expression that rebuilds `value`. Raises DefinitionError."""

    def add_node(self, value: object, make_node: Callable[[], list[Expression]]) -> Expression:
        """Return a reference to the node of `value`. `make_node` runs once, and may encode `value` again."""
        if id(value) not in self._node_indexes:
            self._node_indexes[id(value)] = (index := len(self.nodes)), value
            self.nodes.append(None)
            self.nodes[index] = make_node()
        return ["node", self._node_indexes[id(value)][0]]

    def add_source(self, source: Source, digest: str, file: SourceFile) -> int:
        lines = file.lines[source.line - 1 : source.line + source.text.rstrip("\n").count("\n")]
        self.lines.setdefault(source.filename, {}).update(enumerate(lines, source.line))
        self.sources.append(source)
        self.source_digests.append(digest)
        return len(self.sources) - 1

    def is_shipped(self, namespace: Namespace) -> bool:
        """Return whether the definitions in `namespace` are shipped, and not imported from the image."""
        if id(namespace) not in self._user_namespaces:
            package = str(namespace.get("__name__")).partition(".")[0]
            is_shipped = namespace is self.task_namespace or package in self.shipped_packages
            self._user_namespaces[id(namespace)] = is_shipped or is_user_namespace(namespace), namespace
        return self._user_namespaces[id(namespace)][0]

    def is_whole(self, namespace: Namespace) -> bool:
        return namespace is not self.task_namespace and namespace.get("__name__") in self.whole_names

    def add_module(self, namespace: Namespace, import_name: str | None = None) -> Expression:
        """Return the expression of a shipped module. `import_name` is another name by which it is imported."""
        name = namespace.get("__name__") or "__main__"
        if self.is_whole(namespace):
            return ["import", name]
        if id(namespace) not in self._module_indexes:
            self._module_indexes[id(namespace)] = len(self.modules)
            is_importable = namespace is self.task_namespace or is_module_namespace(namespace)
            package, is_package = namespace.get("__package__"), "__path__" in namespace
            self.modules.append(
                {"name": name, "package": package, "is_package": is_package, "import_names": [name] * is_importable}
            )
            if (parent := sys.modules.get(name.rpartition(".")[0])) and not self.is_whole(vars(parent)):
                self.add_module(vars(parent))
        index = self._module_indexes[id(namespace)]
        if import_name and import_name not in self.modules[index]["import_names"]:
            self.modules[index]["import_names"].append(import_name)
        return ["module", index]

    def add_module_digest(self, namespace: Namespace) -> None:
        """Put the whole file of one of the user's modules in the cache key, unless it is the task's own."""
        if (
            namespace is not self.task_namespace
            and is_user_namespace(namespace)
            and (file := read_module_file(namespace))
        ):
            self.module_digests[namespace["__name__"]] = file.digest

    @contextmanager
    def enter_name(self, name: str, *, is_in_annotation: bool = False) -> Iterator[None]:
        """Add `name` to the path in the errors of the block."""
        self._path.append(name)
        previous, self.is_in_annotation = self.is_in_annotation, is_in_annotation
        yield
        self.is_in_annotation = previous
        self._path.pop()

    def format_path(self) -> str:
        """Return the names that lead from the task to the current value, or to the one that raised."""
        return " -> ".join(self._path)


def make_unshippable_error(value: object, reason: object) -> DefinitionError:
    cls = type(value)
    name = f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")
    return DefinitionError(
        f"a value of type {name} cannot be sent to a container ({reason}). "
        "Create it in the task, or in a function that has @functools.cache."
    )
