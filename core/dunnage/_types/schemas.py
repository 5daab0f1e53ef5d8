"""Assemble a JSON schema whose shared and recursive parts are in `$defs`."""

import re
from collections.abc import Callable, Hashable
from typing import Any

type Schema = dict[str, Any]


class Definitions:
    """Collects the `$defs` of one schema while it is built."""

    def __init__(self) -> None:
        self._names: dict[Hashable, str] = {}
        self._schemas: dict[str, Schema] = {}
        self._pending_names: set[str] = set()
        self._recursive_names: set[str] = set()

    def define(self, key: Hashable, title: str, build_schema: Callable[[], Schema], shared: bool = False) -> Schema:
        """Return the schema of the type `key`, or a `$ref` to it if it is `shared` or recursive."""
        name = self._names.get(key) or self._assign_name(key, title)
        if name in self._pending_names:
            self._recursive_names.add(name)
        elif name not in self._schemas:
            self._pending_names.add(name)
            schema = build_schema()
            self._pending_names.remove(name)
            if not shared and name not in self._recursive_names:
                return schema
            self._schemas[name] = schema
        return {"$ref": f"#/$defs/{name}"}

    def attach_to(self, root: Schema) -> Schema:
        """Return `root` with its `$defs`. A root `$ref` is inlined, since Flyte reads its title and properties."""
        if root.keys() == {"$ref"}:
            name = root["$ref"].removeprefix("#/$defs/")
            root = self._schemas[name] if name in self._recursive_names else self._schemas.pop(name)
        return {"$defs": self._schemas, **root} if self._schemas else root

    def _assign_name(self, key: Hashable, title: str) -> str:
        name = re.sub(r"\W", "_", title, flags=re.ASCII)
        while name in self._names.values():
            name += "_"
        self._names[key] = name
        return name
