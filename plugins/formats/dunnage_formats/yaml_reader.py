"""Decode YAML by the declared types. YAML's implicit typing would turn `007` into 7 and `no` into False."""

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import yaml

from dunnage.errors import OutputError, TypeTransformerFailedError
from dunnage.types import check_value_count, format_path_segment, format_value
from dunnage_formats.errors import make_line_error
from dunnage_formats.schema_node import SchemaNode
lazy from dunnage import Output, TypeEngine, TypeTransformer
lazy from dunnage_formats.formats import Yaml

_MAX_ALIASED_VALUES = 200_000
_TAG_PREFIX = "tag:yaml.org,2002:"
_CANONICAL_SCALARS = {"on": "true", "off": "false", ".inf": "inf", "+.inf": "inf", "-.inf": "-inf", ".nan": "nan"}
_YAML_1_1_OCTAL = re.compile(r"[+-]?0+[1-7][0-7]+")
_PREFIXED_INTEGER = re.compile(r"0x[0-9a-fA-F]{1,100}|0o[0-7]{1,100}")


def make_yaml_converter(python_type: Any, engine: TypeEngine) -> Callable[[Output], Any]:
    Yaml.split_hint(python_type)
    transformer = engine.transformer(python_type)
    reader = YamlReader(transformer)

    def convert(output: Output) -> Any:
        # Keep the final newline, which is part of the value if a block scalar ends the file.
        _check_node_count(text := output.read_text(keep_end=True))
        if not (documents := parse_yaml_documents(text)):
            raise TypeTransformerFailedError("the file contains no YAML document")
        root, *other_roots = documents
        if other_roots:
            raise _make_node_error(other_roots[0], "a second document starts here, but the output is a single value")
        data = reader.read(root)
        try:
            return transformer.from_json(data)
        except TypeTransformerFailedError as error:
            raise _make_node_error(_find_node(root, error.path), error) from error

    return convert


def _check_node_count(text: str) -> None:
    """Raise if `text` has too many nodes. A node takes as much memory as a collection does in other formats."""
    node_count = sum(map(text.count, ("- ", "-\n", ",", "[", "{", "? "))) + 2 * text.count(":")
    with suppress(OutputError):  # This estimate is fast, and too high if strings or comments contain those characters.
        return check_value_count(sys.getsizeof(text), 0, node_count)
    with suppress(yaml.YAMLError):  # `parse_yaml_documents` reports it.
        events = yaml.parse(text, yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader)
        for node_count, _ in enumerate(event for event in events if isinstance(event, yaml.NodeEvent)):
            if node_count % 100 == 0:
                check_value_count(sys.getsizeof(text), 0, node_count)
    return None


def parse_yaml_documents(text: str) -> list[yaml.Node]:
    """Return the root node of each non-empty document in `text`."""
    try:
        composer, roots = _Composer(text), []
        while composer.check_node() and (root := composer.get_node()):
            roots.append(root)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        assert mark
        raise make_line_error(mark.line + 1, f"invalid YAML: {error.problem}", mark.column + 1) from None
    except yaml.YAMLError as error:
        raise TypeTransformerFailedError(f"invalid YAML: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise TypeTransformerFailedError("the document exceeds the recursion limit") from None
    return [root for root in roots if root.tag != f"{_TAG_PREFIX}null"]


def list_yaml_entries(node: yaml.MappingNode) -> dict[str, yaml.Node]:
    """Return the entries of `node`, which override those that `<<` merges in. Raise for a duplicate key."""
    entries: dict[str, yaml.Node] = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _make_node_error(key, "a key must be a scalar. Quote a value that starts with {.")
        if key.value in entries:
            raise _make_node_error(key, f"duplicate key {key.value!r}")
        entries[key.value] = value
    if not any(key.tag == f"{_TAG_PREFIX}merge" for key, _ in node.value):
        return entries
    merge_node = entries.pop("<<")
    for source in merge_node.value if isinstance(merge_node, yaml.SequenceNode) else [merge_node]:
        if not isinstance(source, yaml.MappingNode):
            raise _make_node_error(source, "only a mapping can be merged with <<")
        entries = list_yaml_entries(source) | entries
    # Store the result, because merging again for each alias of this node would take exponential time.
    node.value = [(yaml.ScalarNode(f"{_TAG_PREFIX}str", key), value) for key, value in entries.items()]
    return entries


class YamlReader:
    """Converts YAML nodes to the JSON data that `transformer` expects."""

    def __init__(self, transformer: TypeTransformer[Any]) -> None:
        schema = transformer.json_schema()
        self._schema_node = SchemaNode([schema], schema, transformer.engine)

    def read(self, root: yaml.Node) -> Any:
        """Return the data of `root`, for the transformer's `from_json`."""
        visited_ids: set[int] = set()
        aliased_value_count = 0

        def read_node(node: yaml.Node, schema_node: SchemaNode) -> Any:
            nonlocal aliased_value_count
            aliased_value_count += id(node) in visited_ids
            if aliased_value_count > _MAX_ALIASED_VALUES:
                raise TypeTransformerFailedError(f"YAML aliases expand to more than {_MAX_ALIASED_VALUES:,} values")
            visited_ids.add(id(node))
            if not node.tag.startswith(_TAG_PREFIX):
                raise _make_node_error(node, f"the tag {node.tag} is unknown. Quote the value.")
            if isinstance(node, yaml.MappingNode):
                entries = list_yaml_entries(node)
                return {key: read_node(child, schema_node.get_child(key)) for key, child in entries.items()}
            if isinstance(node, yaml.SequenceNode):
                return [read_node(child, schema_node.get_child(index)) for index, child in enumerate(node.value)]
            return _parse_scalar_node(node, schema_node)

        try:
            return read_node(root, self._schema_node)
        except RecursionError:
            raise TypeTransformerFailedError(
                "the document exceeds the recursion limit or contains a reference cycle"
            ) from None


def _make_node_error(node: yaml.Node, reason: object) -> TypeTransformerFailedError:
    return make_line_error(node.start_mark.line + 1, reason, node.start_mark.column + 1)


def _find_node(node: yaml.Node, error_path: str) -> yaml.Node:
    """Return the deepest descendant of `node` along `error_path`."""
    children: list[tuple[str, yaml.Node]] = []
    if isinstance(node, yaml.SequenceNode):
        children = [(f"[{index}]", child) for index, child in enumerate(node.value)]
    elif isinstance(node, yaml.MappingNode):
        children = [
            (segment, child)
            for key, child in list_yaml_entries(node).items()
            for segment in (format_path_segment(key), f"[{format_value(key)}]")
        ]
    for segment, child in children:
        if error_path.startswith(segment) and (remainder := error_path.removeprefix(segment))[:1] in ("", ".", "["):
            return _find_node(child, remainder)
    return node


def _parse_scalar_node(node: Any, schema_node: SchemaNode) -> Any:
    text: str = node.value
    if node.tag == f"{_TAG_PREFIX}null":
        return None
    if node.style or text in schema_node.enum_strings:  # Only quoted and block scalars have a style.
        return text
    if "any" in schema_node.json_types and node.tag == f"{_TAG_PREFIX}float" and text.lower() in _CANONICAL_SCALARS:
        return float(_CANONICAL_SCALARS[text.lower()])
    if not schema_node.json_types.isdisjoint({"any", "string"}):
        # An emitter leaves a string such as `1e5` unquoted if its YAML version does not parse that as a number.
        is_string = node.tag == f"{_TAG_PREFIX}str" and schema_node.accepts_any_string
        return text if is_string else schema_node.parse_scalar(text)
    if _YAML_1_1_OCTAL.fullmatch(text):
        raise _make_node_error(
            node, f"{text} is octal in YAML 1.1 and decimal in 1.2. Remove its leading zeros, or declare a str."
        )
    is_prefixed = _PREFIXED_INTEGER.fullmatch(text)
    data = schema_node.parse_scalar(str(int(text, 0)) if is_prefixed else _CANONICAL_SCALARS.get(text.lower(), text))
    return text if isinstance(data, str) else data


class _Composer(yaml.composer.Composer, yaml.resolver.Resolver):
    """Builds nodes from libyaml's events. PyYAML's C composer can overflow the stack on a deeply nested document."""

    def __init__(self, text: str) -> None:
        yaml.composer.Composer.__init__(self)
        yaml.resolver.Resolver.__init__(self)
        parser: Any = (yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader)(text)
        self.check_event, self.peek_event, self.get_event = parser.check_event, parser.peek_event, parser.get_event
