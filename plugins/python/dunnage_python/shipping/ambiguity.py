"""Reject a type whose JSON does not determine its value, such as `date | str`."""

import itertools
from typing import Any

from dunnage.errors import DefinitionError

type Entry = dict[str, Any]
"""The description of one type, which `container.codec.Codec` reads."""


class AmbiguityChecker:
    """Checks the entries of a schema, which refer to `entries` and `objects` by index."""

    def __init__(self, entries: list[Entry], objects: list[Any]) -> None:
        self._entries = entries
        self._objects = objects

    def check(self, entry: Entry) -> None:
        """Raise if two values of different classes have the same JSON."""
        if entry["codec"] == "mapping":
            key = self._entries[entry["key"]]
            if key["codec"] in ("union", "choice") and {"str"} < set(key["json_types"]):
                raise DefinitionError(f"the keys of {entry['name']} are sent as text, so {key['name']} is ambiguous")
        for first, second in itertools.combinations([self._entries[index] for index in entry.get("members", ())], 2):
            if not self._are_distinct(first, second):
                raise DefinitionError(
                    f"a Python task cannot distinguish {first['name']} from {second['name']}, because their JSON can "
                    "be equal. Declare one of them, or a union of classes that have a Literal field as a tag."
                )

    def _are_distinct(self, first: Entry, second: Entry) -> bool:
        if set(first["json_types"]).isdisjoint(second["json_types"]) or all(map(self._is_plain, (first, second))):
            return True
        if first["codec"] == second["codec"] == "choice":
            return {repr(data) for _, data in first["choices"]}.isdisjoint(repr(data) for _, data in second["choices"])
        if "tags" not in first or "tags" not in second or first.get("is_root") or second.get("is_root"):
            return False
        has_tag = any(set(tags).isdisjoint(second["tags"].get(key, tags)) for key, tags in first["tags"].items())
        return has_tag or {field["key"] for field in first["fields"]} != {field["key"] for field in second["fields"]}

    def _is_plain(self, entry: Entry) -> bool:
        """Return whether each value of a type is its own JSON data."""
        pending, visited = [entry], set[int]()
        for part in pending:
            is_plain = part["codec"] in ("any", "primitive", "union", "typed_dict") or part.get("is_plain")
            if part["codec"] in ("sequence", "mapping"):
                has_text_keys = "key" not in part or "str" in self._entries[part["key"]]["json_types"]
                is_plain = has_text_keys and self._objects[part["class"]] in (list, dict)
            if not is_plain:
                return False
            indexes = {*part.get("members", ()), *(field["type"] for field in part.get("fields", ()))}
            indexes.update(part[name] for name in ("key", "item", "extra") if name in part)
            pending += [self._entries[index] for index in indexes - visited]
            visited |= indexes
        return True
