"""The normalized description of a tool. It is JSON data with CWL's field names, and has no shorthand or reference."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dunnage.errors import DefinitionError

type Json = dict[str, Any]
type CwlType = str | list[CwlType] | Json
"""The name of a primitive type, the members of a union, or the schema of an array, a record or an enum."""


class UnsupportedFeatureError(DefinitionError):
    """A valid description requires a feature that Dunnage does not implement."""


@dataclass(frozen=True)
class Description:
    """A CommandLineTool.

    Attributes:
        url: The URL of its document.
        version: Its `cwlVersion`.
        process: Its fields. `inputs` and `outputs` are lists of parameters, with `name`, `python_name` and `type`.
        requirements: Its requirements, and the hints that are implemented, by class.
        required_classes: The keys of `requirements` that are not hints.
        namespaces: Its `$namespaces`.
        schemas: The URLs in its `$schemas`.
    """

    url: str
    version: str
    process: Json
    requirements: dict[str, Json]
    required_classes: list[str]
    namespaces: dict[str, str]
    schemas: list[str]

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the description and all that it imports. It does not depend on the document's directory."""
        parts = [self.version, self.process, self.requirements, self.required_classes, self.namespaces, self.schemas]
        directory = json.dumps(self.url.rpartition("/")[0])[:-1]
        return hashlib.sha256(json.dumps(parts).replace(f"{directory}/", '"').encode()).hexdigest()

    @cached_property
    def source_code(self) -> str:
        """The text of its expressions and their libraries, to search for the values that they may read."""
        libraries = self.get_setting("InlineJavascriptRequirement", "expressionLib") or []
        strings = re.findall(r'"(?:[^"\\]|\\.)*"', json.dumps([self.process, self.requirements]))
        return "\n".join([*libraries, *(json.loads(text) for text in strings if "$(" in text or "${" in text)])

    def get_setting(self, requirement_class: str, field: str) -> Any:
        """Return a field of a requirement, or None."""
        return self.requirements.get(requirement_class, {}).get(field)

    def expand_prefix(self, name: str) -> str:
        """Return the IRI of a name such as `edam:format_1929`."""
        prefix, colon, rest = name.partition(":")
        return self.namespaces[prefix] + rest if colon and prefix in self.namespaces else name


def to_list(value: Any) -> list[Any]:
    """Return the items of a field that may be null, one item or a list."""
    return [] if value is None else value if isinstance(value, list) else [value]
