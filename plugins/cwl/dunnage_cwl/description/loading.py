"""Load a description. The last one for each file is stored, since importing the validator outlasts most calls."""

import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dunnage import __version__
from dunnage.errors import DefinitionError
from dunnage.storage import ensure_private_directory, get_home
from dunnage_cwl.description.model import Description
from dunnage_cwl.description.urls import read_document, to_url
lazy from dunnage_cwl.description.documents import DocumentReader
lazy from dunnage_cwl.description.parsing import parse_description

HOME_SUBDIRECTORY = "cwl"
_FORMAT = 1  # Increment it when the same documents give another Description.


def load_description(reference: str, extra_requirements: Sequence[Any] = ()) -> Description:
    """Return the tool at `reference`, which is a path or a URL, optionally followed by `#` and an id."""
    location, _, fragment = (reference, "", "") if os.path.isfile(reference) else reference.rpartition("#")
    url, fragment = (to_url(location), fragment) if location else (to_url(reference), "")
    is_storable = url.startswith("file:") and not extra_requirements
    name = hashlib.sha256(json.dumps([__version__, _FORMAT, url, fragment]).encode()).hexdigest()
    if is_storable and (description := _read_stored(get_home() / HOME_SUBDIRECTORY / f"{name}.json")):
        return description
    reader = DocumentReader()
    description = parse_description(reader, url, fragment, extra_requirements)
    if is_storable:
        with suppress(OSError):  # The home may be read-only.
            store_text(f"{name}.json", json.dumps({"digests": reader.digests, "description": asdict(description)}))
    return description


def store_text(relative_path: str, text: str) -> Path:
    """Write a file atomically in this package's directory of the home, and return its path."""
    path = ensure_private_directory(HOME_SUBDIRECTORY) / relative_path
    path.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ensure_private_directory(HOME_SUBDIRECTORY)) as directory:
        Path(directory, path.name).write_text(text, encoding="utf-8")
        os.replace(Path(directory, path.name), path)
    return path


def _read_stored(path: Path) -> Description | None:
    """Return None if there is no valid stored description, or if one of its documents has changed."""
    with suppress(OSError, ValueError, LookupError, TypeError, DefinitionError):
        stored = json.loads(path.read_bytes())
        digests = {url: hashlib.sha256(read_document(url).encode()).hexdigest() for url in stored["digests"]}
        if digests == stored["digests"]:
            return Description(**stored["description"])
    return None
