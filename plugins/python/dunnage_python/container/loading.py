"""Load a payload: install the user's modules, and build the task's function and the codecs of its values."""

from __future__ import annotations

import builtins
import json
import linecache
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .files import Directories, FileContext
from .graph import GraphLoader
from .outputs import OutputEncoder
from .shims import allow_placeholder_calls, get_shim, is_dunnage_module
from .source import LAZY_ANNOTATIONS, Source
from .values import make_codecs

_replaced_modules: list[ModuleType | None] = []  # The worker's own `__main__` must stay alive.


class Program:
    """A task's function, with the conversions of its inputs and its result."""

    def __init__(self, function: Callable[..., Any], schema: dict[str, Any], objects: list[Any]) -> None:
        codecs = make_codecs(schema["types"], objects)
        self.function = function
        self.output_names = list(schema["outputs"])
        self._inputs = {name: codecs[index] for name, index in schema["inputs"].items()}
        self._outputs = OutputEncoder(schema, codecs)

    def decode(self, data: dict[str, Any], directories: Directories) -> dict[str, Any]:
        """Return the function's arguments, from the content of `inputs.json`."""
        context = FileContext(directories)
        return {name: codec.decode(data[name], context) for name, codec in self._inputs.items()}

    def encode(self, result: Any, directories: Directories) -> dict[str, bytes]:
        """Write the files in `result`, and return the content of each other output. Raises ResultError."""
        return self._outputs.encode(result, FileContext(directories))


class _Importer:
    """Imports the user's modules that are shipped whole, and the shim of each module of Dunnage."""

    def __init__(self, payload: dict[str, Any], graph: GraphLoader) -> None:
        self._modules = payload["whole_modules"]
        self._sources = [Source(*source) for source in payload["sources"]]
        self._graph = graph

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._modules and not is_dunnage_module(name):
            return None
        is_package = name not in self._modules or self._modules[name]["is_package"]
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        entry = self._modules.get(module.__name__)
        if entry is None:
            vars(module)["__getattr__"] = get_shim
        elif entry["source"] is not None:
            text, filename, _ = self._sources[entry["source"]]
            module.__file__ = filename
            flags = LAZY_ANNOTATIONS if sys.version_info < (3, 14) else 0
            with allow_placeholder_calls():
                exec(compile(text, filename, "exec", flags, dont_inherit=True), vars(module))
            self._graph.bind(entry["bindings"])


def load(payload: bytes) -> Program:
    """Return the program in `payload`. A process can load only one."""
    document = json.loads(payload)
    for filename, lines_by_number in document["lines"].items():
        lines = [lines_by_number.get(str(number + 1), "\n") for number in range(max(map(int, lines_by_number)))]
        linecache.cache[filename] = (0, None, lines, filename)
    modules = _install_modules(document["modules"])
    graph = GraphLoader(document["nodes"], [Source(*source) for source in document["sources"]], modules)
    sys.meta_path.insert(0, _Importer(document, graph))
    graph.bind(document["bindings"])
    function, *objects = graph.load(document["roots"])
    return Program(function, document["schema"], objects)


def _install_modules(entries: list[dict[str, Any]]) -> list[ModuleType]:
    """Create an empty module for each one of which only some names are shipped."""
    modules, modules_by_name = [], {}
    for entry in entries:
        module = ModuleType(entry["name"])
        vars(module).update(__package__=entry["package"], __builtins__=vars(builtins))
        if entry["is_package"]:
            module.__path__ = []
        modules.append(module)
        for name in entry["import_names"]:
            _replaced_modules.append(sys.modules.get(name))
            sys.modules[name] = modules_by_name[name] = module
    for name, module in modules_by_name.items():
        parent, _, child = name.rpartition(".")
        if parent in modules_by_name:
            setattr(modules_by_name[parent], child, module)
    return modules
