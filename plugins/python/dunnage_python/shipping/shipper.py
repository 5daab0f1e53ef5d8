"""Build the payload of a task and its digest, and rebuild them when anything in them has changed."""

import hashlib
import json
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from dunnage import NativeInterface, TypeEngine
from dunnage.errors import DefinitionError
from dunnage_python.shipping.guards import Guards
from dunnage_python.shipping.schema import Schema
from dunnage_python.shipping.sources import snapshot_sources, unwrap_function
lazy from dunnage_python.shipping.encoder import GraphEncoder
lazy from dunnage_python.shipping.graph import Graph
lazy from dunnage_python.shipping.imports import add_imported_module

# Increment this when the same payload can give another result. Every cached result of a Python task then misses.
_FORMAT_VERSION = 1


class Shipment(NamedTuple):
    """What a container needs to run a function.

    Attributes:
        digest: Identifies the behaviour of the code. It covers no file name, line number or comment.
        payload: The argument of `container.loading.load`.
    """

    digest: str
    payload: bytes


class Shipper:
    """Ships one task's function. Create it when the task is defined, because it reads the user's source files then.

    Attributes:
        interface: The task's interface, with the annotations by which the caller reads its outputs.
    """

    def __init__(self, function: Callable[..., Any], interface: NativeInterface, engine: TypeEngine) -> None:
        body = unwrap_function(function)
        if body is None:
            raise DefinitionError(f"a Python task must be a function that is defined with `def`, got {function!r}")
        self._function, self._body, self._name, self._namespace = function, body, body.__name__, body.__globals__
        try:
            self._schema = Schema(interface, engine)
        except DefinitionError as error:
            raise DefinitionError(f"{self._name}: {error}") from error
        self.interface = self._schema.interface
        self._lock = threading.RLock()
        self._latest: tuple[Shipment, Guards] | None = None
        snapshot_sources(self._namespace)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process may lack the source files, so it gets the current shipment."""
        return _restore_shipper, (self.ship(), self.interface)

    def ship(self) -> Shipment:
        """Return the shipment of the function as it is now. It is the same object while nothing has changed."""
        if (latest := self._latest) and latest[1].are_satisfied():
            return latest[0]
        with self._lock:
            if self._latest is latest or self._latest is None:
                graph, roots = self._traverse()
                shipment = self._make_shipment(graph, roots)
                self._latest = latest[0] if latest and latest[0] == shipment else shipment, graph.guards
        return self._latest[0]

    def _traverse(self) -> tuple[Graph, Any]:
        """A module that turns out to be shipped whole changes how its definitions are shipped, so this may repeat."""
        own_package = (self._namespace.get("__package__") or self._namespace.get("__name__") or "").partition(".")[0]
        packages = ({own_package} - sys.stdlib_module_names - {"__main__"}) | self._schema.codec_packages
        whole_names: set[str] = set()
        while True:
            graph = GraphEncoder(self._body, packages, whole_names)
            graph.add_module(self._namespace)
            try:
                for name in sorted(whole_names):
                    with graph.enter_name(f"import {name}"):
                        add_imported_module(graph, name)
                roots = graph.encode((self._function, *self._schema.objects))
            except (DefinitionError, RecursionError, SyntaxError) as error:
                if graph.whole_modules.keys() <= whole_names:
                    subject = f"{self._name} uses {graph.format_path()}" if graph.format_path() else self._name
                    reason = "its value is nested too deeply" if isinstance(error, RecursionError) else error
                    raise DefinitionError(f"{subject}: {reason}") from None
            if graph.whole_modules.keys() <= whole_names:
                return graph, roots
            whole_names = whole_names | graph.whole_modules.keys()

    def _make_shipment(self, graph: Graph, roots: Any) -> Shipment:
        document = {
            "version": _FORMAT_VERSION,
            "roots": roots,
            "nodes": graph.nodes,
            "bindings": graph.bindings,
            "whole_modules": graph.whole_modules,
            "schema": self._schema.data,
        }
        text = json.dumps(document, separators=(",", ":"))
        digests = json.dumps([graph.source_digests, sorted(graph.module_digests.values())])
        locations = json.dumps({"sources": graph.sources, "lines": graph.lines, "modules": graph.modules})
        return Shipment(
            hashlib.sha256(f"{text}{digests}".encode()).hexdigest(), f"{text[:-1]},{locations[1:]}".encode()
        )


def _restore_shipper(shipment: Shipment, interface: NativeInterface) -> Shipper:
    shipper = object.__new__(Shipper)
    shipper.interface, shipper._latest = interface, (shipment, Guards())
    return shipper
