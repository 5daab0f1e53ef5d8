"""Validate a tree against the schema of its CWL version, with the parsers that cwl-utils generates from it."""

import re
from collections.abc import Iterator
from typing import Any

from cwl_utils.parser import cwl_v1_0, cwl_v1_1, cwl_v1_2
from schema_salad.exceptions import SchemaSaladException
from schema_salad.fetcher import Fetcher
from schema_salad.runtime import LoadingOptions

from dunnage.errors import DefinitionError
from dunnage_cwl.description.documents import format_position, join_url

PARSERS: dict[str, Any] = {"v1.0": cwl_v1_0, "v1.1": cwl_v1_1, "v1.2": cwl_v1_2}
_FIELD_MESSAGE = re.compile(r"(?:the|invalid field) `([^`]+)`")
_MAX_MESSAGE_COUNT = 10


class _OfflineFetcher(Fetcher):
    """Imports are already resolved, and links are not checked, so validation needs no I/O."""

    def fetch_text(self, url: str, content_types: list[str] | None = None) -> str:
        raise SchemaSaladException(f"expected an object, got the reference {url}")

    def check_exists(self, url: str) -> bool:
        return True

    def urljoin(self, base_url: str, url: str) -> str:
        return join_url(base_url, url)


def validate_object(node: Any, class_name: str, version: str, namespaces: dict[str, str]) -> None:
    """Raise DefinitionError unless `node` is a valid instance of the CWL class `class_name`."""
    # A document of an earlier version may use a later requirement as a hint.
    parser = PARSERS[version] if hasattr(PARSERS[version], class_name) else cwl_v1_2
    url = f"file:///{class_name}"
    options = LoadingOptions(fetcher=_OfflineFetcher(), namespaces=namespaces, fileuri=url, loaders=parser._loaders)
    position = format_position(node, "class")
    try:
        getattr(parser, class_name).fromDoc(node, url, options, docRoot=url)
    except SchemaSaladException as error:
        messages = list(dict.fromkeys(_iterate_messages(error, position, class_name)))
        lines = [f"invalid CWL {version}:", *messages[:_MAX_MESSAGE_COUNT]]
        raise DefinitionError(("\n  " if messages[1:] else " ").join(lines)) from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:  # The parsers assume some fields' types.
        raise DefinitionError(f"invalid CWL {version}: {position}: {class_name}: {error!r}") from None


def _iterate_messages(error: SchemaSaladException, position: str, field: str) -> Iterator[str]:
    """Yield each leaf of a tree of errors, with the innermost position and field."""
    if error.file and error.start:
        position = f"{error.file}:{error.start[0]}"
    if match := _FIELD_MESSAGE.search(error.message):
        field = match[1]
    for child in error.children:
        yield from _iterate_messages(child, position, field)
    if not error.children:
        yield f"{position}: {field}: {' '.join(error.message.split())}"
