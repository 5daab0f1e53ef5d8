"""Choose how each value is shipped: by value, as source, or as a name that the container imports."""

import base64
import enum
import functools
import inspect
import sys
import types
import typing
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from dunnage.errors import DefinitionError
from dunnage.storage import Reference
from dunnage_python.container.shims import is_dunnage_module
from dunnage_python.shipping.classes import find_class_namespace, make_class_node
from dunnage_python.shipping.functions import make_function_node, make_wrapper_node
from dunnage_python.shipping.graph import Expression, Graph, Namespace, make_unshippable_error
from dunnage_python.shipping.names import encode_dunnage_name, encode_module
from dunnage_python.shipping.reducers import reduce_object, reduce_type_hint

_JSON_CLASSES = frozenset([types.NoneType, bool, float, str])
_MAX_JSON_INT = 2**63
_CACHE_WRAPPER_CLASS = type(functools.cache(len))


class GraphEncoder(Graph):
    """Encodes any value. An immutable built-in value has no node, so the digest does not depend on its identity."""

    _enclosing_aliases: tuple[object, ...] = ()

    def encode(self, value: Any) -> Expression:
        cls = type(value)
        if cls in _JSON_CLASSES:
            return value
        if cls is int:
            return value if abs(value) < _MAX_JSON_INT else ["int", hex(value)]
        if cls is bytes:
            return ["bytes", base64.b64encode(value).decode()]
        if cls is tuple:
            return ["tuple", *map(self.encode, value)]
        if cls is frozenset:
            return ["call", self.encode(cls), ["tuple", *map(self.encode, sorted(value, key=_get_sort_key))]]
        if cls is frozendict:
            return ["frozendict", list(map(self.encode, value)), list(map(self.encode, value.values()))]
        if cls in (list, set, dict):
            return self.add_node(value, lambda: self._make_collection_node(value))
        if isinstance(value, ModuleType):
            return encode_module(self, value)
        return self._encode_type_hint(value) or self._encode_definition(value) or self._encode_instance(value)

    def _make_collection_node(self, value: Any) -> list[Expression]:
        if type(value) is dict:
            return [["dict", [], []], ["entries", *self._encode_entries(value)]]
        items = self.guards.read_items(lambda: value)
        items = sorted(items, key=_get_sort_key) if type(value) is set else items
        return [["call", self.encode(type(value))], ["items", list(map(self.encode, items))]]

    def _encode_entries(self, mapping: Any) -> tuple[list[Expression], list[Expression]]:
        keys, values = self.guards.read_entries(mapping)
        return list(map(self.encode, keys)), list(map(self.encode, values))

    def _encode_type_hint(self, hint: Any) -> Expression | None:
        if isinstance(hint, typing.TypeAliasType):
            if hint in (enclosing := self._enclosing_aliases):
                return self.encode(Any)
            self._enclosing_aliases = (*enclosing, hint)
            expression = self.encode(hint.__value__)
            self._enclosing_aliases = enclosing
            return expression
        if typing.get_origin(hint) is typing.Annotated:
            inner, *metadata = typing.get_args(hint)
            metadata = [item for item in metadata if not is_dunnage_module(_get_module_name(item))]
            if not metadata:
                return self.encode(inner)
            return [
                "call",
                ["import", "operator", "getitem"],
                ["import", "typing", "Annotated"],
                self.encode((inner, *metadata)),
            ]
        if reduction := reduce_type_hint(hint):
            return ["call", self.encode(reduction[0]), *map(self.encode, reduction[1])]
        return None

    def _encode_definition(self, value: Any) -> Expression | None:
        """Return the expression of a function or a class of the user's, or of anything that a library names."""
        if isinstance(value, FunctionType):
            namespace: Namespace | None = value.__globals__
        else:
            namespace = find_class_namespace(self, value) if isinstance(value, type) else None
        if namespace is not None and self.is_shipped(namespace):
            if isinstance(value, FunctionType):
                return self.add_node(value, lambda: make_function_node(self, value))
            return self.add_node(value, lambda: make_class_node(self, value, namespace))
        if isinstance(value, Reference):
            raise DefinitionError(f"{value!r} is a constant, so its content would not be staged. Pass it as an input.")
        if is_dunnage_module(_get_module_name(value if namespace is not None else type(value))):
            return encode_dunnage_name(self, getattr(value, "__name__", type(value).__name__))
        return next(self._iterate_library_names(value), None) or self._encode_wrapper(value)

    def _is_shipped_name(self, module_name: str) -> bool:
        return module_name in sys.modules and self.is_shipped(vars(sys.modules[module_name]))

    def _iterate_library_names(self, value: Any) -> Iterator[Expression]:
        """Yield the imports of `value`, the shortest module name first, since a private module may be renamed."""
        owner = getattr(value, "__self__", None) if inspect.isroutine(value) else None
        module_name = _get_module_name(value if getattr(value, "__module__", None) or owner is None else owner)
        parts = module_name.split(".")
        candidates = [parts[0].lstrip("_"), *(".".join(parts[: index + 1]) for index in range(len(parts)))]
        if isinstance(value, type):
            candidates.append("types")
        for candidate in dict.fromkeys(candidates):
            module = sys.modules.get(candidate)
            if module is None or self.is_shipped(vars(module)):
                continue
            for name in _list_own_names(value, module):
                if _get_nested_attribute(module, name) is value:
                    yield ["import", candidate, *name.split(".")]

    def _encode_wrapper(self, value: Any) -> Expression | None:
        if isinstance(value, type | types.MethodType | staticmethod | classmethod) or not callable(value):
            return None
        if not isinstance(function := inspect.unwrap(value), FunctionType) or function is value:
            if type(value) is not _CACHE_WRAPPER_CLASS:
                return None
        elif not isinstance(value, FunctionType) and self._is_shipped_name(type(value).__module__):
            return None
        if type(value) is _CACHE_WRAPPER_CLASS:
            decorator = ["keyword_call", ["import", "functools", "lru_cache"], value.cache_parameters()]
            return self.add_node(value, lambda: [["call", decorator, self.encode(value.__wrapped__)]])
        if not self.is_shipped(function.__globals__):
            return None
        if isinstance(getattr(value, "registry", None), types.MappingProxyType):
            return self.add_node(value, lambda: self._make_dispatcher_node(value))
        return self.add_node(value, lambda: make_wrapper_node(self, value, function))

    def _make_dispatcher_node(self, dispatcher: Any) -> list[Expression]:
        registrations = zip(*self._encode_entries(dispatcher.registry), strict=True)
        creation = ["call", ["import", "functools", "singledispatch"], self.encode(dispatcher.__wrapped__)]
        return [creation, *(["call", "register", *registration] for registration in registrations)]

    def _encode_instance(self, value: Any) -> Expression:
        if isinstance(value, enum.Enum):
            if type(value).__members__.get(value.name) is value:
                return ["attribute", self.encode(type(value)), value.name]
            return ["call", self.encode(type(value)), self.encode(value.value)]
        if isinstance(value, type | FunctionType):
            raise DefinitionError(
                f"{value.__qualname__} cannot be imported from {value.__module__}, so it cannot be shipped. "
                "Create it in the task, or in a function that has @functools.cache."
            )
        return self.add_node(value, lambda: self._make_instance_node(value))

    def _make_instance_node(self, value: Any) -> list[Expression]:
        try:
            reduction = reduce_object(value)
        except RecursionError:
            raise
        except Exception as error:  # A user's `__reduce__` may raise anything.
            raise make_unshippable_error(value, error) from None
        if isinstance(reduction, str):
            if self._is_shipped_name(module_name := _get_module_name(value)):
                raise make_unshippable_error(value, "its __reduce__ returns a name")
            return [["import", module_name, *reduction.split(".")]]
        self.guards.watch_reduction(value, reduction)
        constructor, arguments, state, items, entries = reduction
        steps = [["call", self.encode(constructor), *map(self._encode_copy, arguments)]]
        if items:
            steps.append(["items", list(map(self.encode, items))])
        if entries:
            steps.append(["entries", *(list(map(self.encode, column)) for column in zip(*entries, strict=True))])
        if state is not None:
            steps.append(["state", self._encode_copy(state)])
        return steps

    def _encode_copy(self, value: Any) -> Expression:
        """Encode a collection that a constructor reads at once, so it must be complete even in a cycle."""
        if type(value) is dict:
            return ["dict", *self._encode_entries(value)]
        if type(value) is list:
            return ["list", *map(self.encode, self.guards.read_items(lambda: value))]
        return ["tuple", *map(self._encode_copy, value)] if type(value) is tuple else self.encode(value)


def _get_module_name(value: Any) -> str:
    name = getattr(value, "__module__", None)
    return name if isinstance(name, str) else type(value).__module__


def _get_nested_attribute(owner: Any, qualname: str) -> Any:
    for name in qualname.split("."):
        owner = getattr(owner, name, None)
    return owner


def _list_own_names(value: Any, module: ModuleType) -> list[str]:
    """Return the names that `module` may have for `value`. An instance of a private class may be a singleton."""
    if module is types or (type(value).__name__.startswith("_") and not callable(value)):
        return [name for name, item in vars(module).items() if item is value]
    if not callable(value) and not isinstance(value, sentinel):
        return []
    return [
        name for attribute in ("__qualname__", "__name__") if isinstance(name := getattr(value, attribute, None), str)
    ]


def _get_sort_key(value: Any) -> str:
    """Return a key that puts the items of a set in the same order in every process."""
    if isinstance(value, tuple | frozenset):
        keys = list(map(_get_sort_key, value))
        return repr(keys if isinstance(value, tuple) else sorted(keys))
    if isinstance(value, type | FunctionType):
        return value.__qualname__
    if " at 0x" in (text := repr(value)) and not isinstance(value, str):
        return _get_sort_key((type(value), *getattr(value, "__dict__", {}).items()))
    return text
