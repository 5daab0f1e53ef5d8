"""Check the format of an input file against the formats that its parameter accepts."""

import logging
import os
from collections.abc import Sequence
from functools import lru_cache
lazy from xml.sax import SAXException

lazy import rdflib

from dunnage.errors import DefinitionError, InputError
from dunnage_cwl.description.model import Description
from dunnage_cwl.description.urls import format_url, to_location

logger = logging.getLogger("dunnage")


def check_format(description: Description, actual: str, accepted: Sequence[str]) -> None:
    """Raise InputError unless the IRI `actual` is one of `accepted`, or a subclass or an equivalent of one."""
    if actual in accepted:
        return
    paths = [to_location(url) for url in description.schemas if url.startswith("file:")]
    superclasses = _read_ontologies(tuple((path, _get_mtime(path)) for path in paths))
    ancestors = [actual]
    for name in ancestors:
        ancestors += superclasses.get(name, set()).difference(ancestors)
    if not set(ancestors).isdisjoint(accepted):
        return
    if len(paths) == len(description.schemas):
        raise InputError(f"expected a file whose format is {' or '.join(accepted)}, got the format {actual}")
    _warn_unchecked(description.url, actual, tuple(accepted))


@lru_cache(maxsize=256)
def _warn_unchecked(url: str, actual: str, accepted: tuple[str, ...]) -> None:
    message = "%s: the format %s is assumed to be a kind of %s, because a remote ontology in $schemas is never fetched"
    logger.warning(message, format_url(url), actual, " or ".join(accepted))


def _get_mtime(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError as error:
        raise DefinitionError(f"$schemas: cannot read {path}: {error.strerror}") from None


@lru_cache(maxsize=8)
def _read_ontologies(versions: tuple[tuple[str, int], ...]) -> dict[str, set[str]]:
    """Return the direct superclasses and the equivalents of each class. `versions` has a path and its mtime."""
    superclasses: dict[str, set[str]] = {}
    for path, _ in versions:
        graph = rdflib.Graph()
        try:
            with open(path, "rb") as file:  # The parser of JSON-LD, unlike these two, would fetch remote contexts.
                graph.parse(file, format="turtle" if path.endswith((".ttl", ".n3", ".nt")) else "xml")
        except (OSError, SyntaxError, ValueError, SAXException, rdflib.exceptions.Error) as error:
            raise DefinitionError(f"$schemas: cannot read {path} as RDF/XML or Turtle: {error}") from None
        equivalents = list(graph.subject_objects(rdflib.OWL.equivalentClass))
        pairs = [*graph.subject_objects(rdflib.RDFS.subClassOf), *equivalents, *(pair[::-1] for pair in equivalents)]
        for subclass, superclass in pairs:
            superclasses.setdefault(str(subclass), set()).add(str(superclass))
    return superclasses
