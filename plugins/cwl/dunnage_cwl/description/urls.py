"""Convert between paths and the URLs that CWL documents use, and read documents."""

import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

from dunnage.errors import DefinitionError
from dunnage.storage import File, is_remote, redact_credentials


def to_url(location: str) -> str:
    """Return the URL of a path, or `location` if it is a URL."""
    return location if "://" in location else Path(os.path.abspath(os.path.expanduser(location))).as_uri()


def to_location(url: str) -> str:
    """Return the local path of a `file` URL, or any other URL unchanged."""
    return unquote(urlsplit(url).path, errors="surrogateescape") if url.startswith("file:") else url


def format_url(url: str) -> str:
    """Return `url` as an error message shows it."""
    return redact_credentials(to_location(url))


def read_document(url: str) -> str:
    """Return the text at `url`."""
    location = to_location(url)
    try:
        return (File(location).read_bytes() if is_remote(location) else Path(location).read_bytes()).decode("utf-8-sig")
    except (OSError, ValueError) as error:
        raise DefinitionError(f"cannot read {format_url(url)}: {getattr(error, 'strerror', None) or error}") from None
