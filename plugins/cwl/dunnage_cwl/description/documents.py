"""Parse YAML and JSON documents into trees that keep their line numbers, with `$import` and `$include` resolved."""

import hashlib
import posixpath
from typing import Any
from urllib.parse import quote, urldefrag, urljoin, urlsplit

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedBase
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean

from dunnage.errors import DefinitionError
from dunnage_cwl.description.urls import format_url, read_document, to_location

_MAX_NODE_COUNT = 2_000_000


class _Constructor(RoundTripConstructor):
    """CWL has no timestamps, so a scalar such as 2024-01-02 is a string."""


for _tag in ("timestamp", "value"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", RoundTripConstructor.construct_scalar)


class DocumentReader:
    """Reads one document and those that it refers to.

    Attributes:
        digests: The SHA-256 of the text of each document that was read, by URL.
    """

    def __init__(self) -> None:
        self.digests: dict[str, str] = {}
        self._import_stack: list[str] = []
        self._node_count = 0

    def read_tree(self, url: str) -> Any:
        """Return the tree of the document at `url`. Each File and Directory in it has an absolute `location`."""
        yaml = YAML()
        yaml.Constructor = _Constructor
        text = self._read_text(url)
        self._import_stack.append(url)
        try:
            return self._resolve_node(yaml.load(text), url)
        except YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            position = f"{format_url(url)}:{mark.line + 1}" if mark else format_url(url)
            raise DefinitionError(f"{position}: invalid YAML: {getattr(error, 'problem', None) or error}") from None
        except RecursionError:
            raise DefinitionError(f"{format_url(url)} exceeds the recursion limit or has a cyclic alias") from None
        finally:
            self._import_stack.pop()

    def _read_text(self, url: str) -> str:
        text = read_document(url)
        self.digests[url] = hashlib.sha256(text.encode()).hexdigest()
        return text

    def _resolve_node(self, node: Any, url: str) -> Any:
        self._node_count += 1
        if self._node_count > _MAX_NODE_COUNT:
            raise DefinitionError(f"{format_url(url)}: its aliases expand to more than {_MAX_NODE_COUNT:,} values")
        if not isinstance(node, CommentedBase) or not isinstance(node, dict | list):
            return bool(node) if isinstance(node, ScalarBoolean) else node
        node.lc.filename = format_url(url)
        node.lc.url = url
        if isinstance(node, list):
            return self._resolve_items(node, url)
        for directive in ("$import", "$include"):
            if directive in node:
                return self._resolve_directive(node, directive, url)
        for key, value in node.items():
            if (resolved := self._resolve_node(value, url)) is not value:
                node[key] = resolved
        if node.get("class") in ("File", "Directory"):
            _resolve_location(node, url)
        return node

    def _resolve_items(self, node: Any, url: str) -> Any:
        items: list[Any] = []
        positions: list[Any] = []
        for index, item in enumerate(node):
            resolved = self._resolve_node(item, url)
            is_spliced = isinstance(item, dict) and isinstance(resolved, list)  # It has imported a list.
            items += resolved if is_spliced else [resolved]
            positions += [node.lc.data[index]] * (len(items) - len(positions))
        list.__setitem__(node, slice(None), items)
        node.lc.data = dict(enumerate(positions))
        return node

    def _resolve_directive(self, node: Any, directive: str, base_url: str) -> Any:
        if not isinstance(node[directive], str):
            raise make_field_error(node, directive, "expected a path")
        url, fragment = urldefrag(join_url(base_url, node[directive]))
        if not has_same_origin(url, base_url):
            raise make_field_error(
                node, directive, f"{format_url(url)} is not read, because it is not where the document is. Use a copy."
            )
        if url in self._import_stack and directive == "$import":
            raise make_field_error(node, directive, f"{format_url(url)} imports itself")
        try:
            if directive == "$include":
                return self._read_text(url)
            tree = self.read_tree(url)
        except DefinitionError as error:
            raise make_field_error(node, directive, str(error)) from None
        if fragment and (tree := find_object(tree, fragment)) is None:
            raise make_field_error(node, directive, f"{format_url(url)} has no object {fragment!r}")
        return tree


def _resolve_location(node: Any, base_url: str) -> None:
    if isinstance(path := node.get("path"), str) and "location" not in node:
        node["location"] = path if "://" in path else quote(path)
        node.lc.data["location"] = node.lc.data.get("path", [node.lc.line, node.lc.col] * 2)
    node.pop("path", None)
    if isinstance(location := node.get("location"), str) and not location.startswith("_:"):
        node["location"] = join_url(base_url, location)


def join_url(base_url: str, reference: str) -> str:
    """Resolve `reference` against a URL of any scheme. `urljoin` ignores a base such as `s3://bucket/key`."""
    if "://" in reference or reference.startswith("file:"):
        return reference
    scheme, _, rest = base_url.partition("://")
    joined = urljoin(f"http://{rest}", reference if reference[:1] in ("/", "#", "") else f"./{reference}")
    return scheme + joined.removeprefix("http")


def has_same_origin(url: str, other_url: str) -> bool:
    """Return whether both URLs have the same scheme and host."""
    return urlsplit(url)[:2] == urlsplit(other_url)[:2]


def find_object(tree: Any, fragment: str) -> Any:
    """Return the object at the top level of `tree`, or in its `$graph`, whose `id` or `name` is `fragment`."""
    candidates = tree.get("$graph", [tree]) if isinstance(tree, dict) else tree
    for node in candidates if isinstance(candidates, list) else ():
        if isinstance(node, dict) and str(node.get("id", node.get("name"))).rpartition("#")[2] == fragment:
            return node
    return None


def get_document_name(url: str) -> str:
    """Return the file name in `url`, without its extension."""
    return posixpath.splitext(posixpath.basename(to_location(url).partition("?")[0]))[0]


def format_position(node: Any, key: str | int) -> str:
    """Return the file and the line of `node[key]`."""
    line = (node.lc.data or {}).get(key, [node.lc.line or 0])[0]
    return f"{node.lc.filename}:{line + 1}"


def make_field_error(
    node: Any, key: str, reason: str, error_class: type[DefinitionError] = DefinitionError
) -> DefinitionError:
    """Return an error that names the file, the line and the field of `node[key]`."""
    return error_class(f"{format_position(node, key)}: {key}: {reason}")


def to_plain_data(node: Any) -> Any:
    """Return a tree as JSON data of built-in classes."""
    if isinstance(node, dict):
        return {str(key): to_plain_data(value) for key, value in node.items()}
    if isinstance(node, list):
        return [to_plain_data(item) for item in node]
    for scalar_class in (bool, int, float):
        if isinstance(node, scalar_class):
            return scalar_class(node)
    return None if node is None else str(node)
