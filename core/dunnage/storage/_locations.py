"""Parse locations, which are local paths or URIs, and generate new ones in the configured store."""

import os
import re
from collections.abc import Callable
from contextvars import ContextVar
lazy from urllib.parse import quote, unquote

from dunnage._system.home import ensure_private_directory, ensure_result_directory
from dunnage.errors import InputError, StorageError

EMPTY_DIR = "::flyte-empty-dir::"
"""Flyte's sentinel path for an empty directory."""

path_allocator: ContextVar[Callable[[str], str] | None] = ContextVar("path_allocator", default=None)
"""If it is set, `make_local_path` calls it with the file's name, and creates nothing that outlives the task call."""

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_INVALID_NAME_CHARACTER = r"[\0-\x1f\x7f-\x9f\ud800-\udfff]"
_NORMALIZED_PATH = re.compile(r"(?:/[^/.\0][^/\0]*)+")  # absolute, and no component is empty or starts with a dot
# The second `userinfo` branch matches a password with an unescaped `/`, `?` or `#`, which parses as a non-numeric port.
_HTTP_URL = re.compile(
    r"(?P<scheme>https?://)(?P<userinfo>[^/?#]*@|[^/?#\[]*:(?!\d*(?:[/?#]|$)).*@)?"
    r"(?P<host>[^/?#]*)(?P<path>[^?#]*)(?P<query>.*)",
    re.IGNORECASE | re.DOTALL,
)


def get_scheme(location: str) -> str:
    match = _SCHEME.match(location)
    return match[1].lower() if match else "file"


def is_remote(location: str) -> bool:
    """Return whether `location` is a URI with a scheme other than file://."""
    return "://" in location and get_scheme(location) != "file"


def to_local_path(location: str) -> str:
    """Convert a path, which may start with `~`, or a file:// URI to an absolute path."""
    if _NORMALIZED_PATH.fullmatch(location):
        return location
    if is_remote(location):
        raise StorageError(f"{redact_credentials(location)} is remote, so it has no local path. Download it first.")
    if location == EMPTY_DIR:
        (directory := ensure_private_directory("empty") / "folder").mkdir(mode=0o555, exist_ok=True)
        return str(directory)
    path = _parse_file_uri(location) if _SCHEME.match(location) else os.path.expanduser(location)
    if not path or "\0" in path:
        raise StorageError(f"{location!r} is not a valid path")
    # `symlink/..` is not the directory that contains the symlink, so it cannot be normalized lexically.
    prefix, separator, suffix = f"/{path}/".rpartition("/../")
    return os.path.abspath(f"{os.path.realpath((prefix + separator)[1:])}/{suffix}" if separator else path)


def redact_credentials(location: str) -> str:
    """Return `location` for errors and logs, with the userinfo and query of an HTTP URL replaced by `***`."""
    if not (url := _HTTP_URL.match(location)):
        return location
    userinfo, query = "***@" if url["userinfo"] else "", "?***" if url["query"] else ""
    return f"{url['scheme']}{userinfo}{url['host']}{url['path']}{query}"


def get_base_name(location: str) -> str:
    """Return the last path component of `location`. The query of an HTTP URL is excluded."""
    if "://" not in location:
        return location.rstrip("/").rpartition("/")[2]
    if url := _HTTP_URL.match(location):
        name = url["path"].rstrip("/").rpartition("/")[2]
        decoded_name = _percent_decode(name)
        return (decoded_name if decoded_name.isprintable() and "/" not in decoded_name else name) or url["host"]
    name = location.rstrip("/").rpartition("/")[2]
    return _percent_decode(name) if location[:7].lower() == "file://" else name


def get_sibling_location(location: str, name: str) -> str:
    """Return `location` with its last path component replaced by `name`. An HTTP URL keeps its userinfo and query."""
    if url := _HTTP_URL.match(location):
        return f"{location[: url.start('path')]}{url['path'].rpartition('/')[0]}/{quote(name)}{url['query']}"
    return f"{(location if is_remote(location) else to_local_path(location)).rpartition('/')[0]}/{name}"


def join_location(directory: str, key: str) -> str:
    """Return the location of the relative path `key` in `directory`."""
    return f"{(directory if is_remote(directory) else to_local_path(directory)).rstrip('/')}/{key}"


def validate_key(key: str, directory: str) -> str:
    """Return `key`, or raise StorageError if it could escape `directory`."""
    if "\0" in key or not {"", ".", ".."}.isdisjoint(key.split("/")):
        raise StorageError(f"the key {key!r} of {redact_credentials(directory)} is not a normalized relative path")
    return key


def sanitize_name(name: str) -> str:
    """Return the last path component of an untrusted file name. Some browsers on Windows send full paths."""
    base_name = re.split(r"[/\\]", name)[-1]
    if base_name in ("", ".", "..") or re.search(_INVALID_NAME_CHARACTER, base_name) or len(base_name.encode()) > 255:
        raise InputError(f"{name[:300]!r} is not a valid file name")
    return base_name


def get_configured_store() -> str | None:
    """Return the URI or directory in DUNNAGE_STORAGE, or None if it is unset."""
    return os.environ.get("DUNNAGE_STORAGE", "").strip() or None


def make_location(name: str) -> str:
    """Return an unused location that ends in `name`, in the configured store or else in the local output directory."""
    store = get_configured_store()
    if store is None:
        return make_local_path(name)
    return join_location(store, f"{make_random_name()}/{validate_key(name, store)}")


def make_local_path(name: str) -> str:
    if allocate_path := path_allocator.get():
        return allocate_path(validate_key(name, "the work directory"))
    output_directory = str(ensure_result_directory("outputs"))
    return f"{output_directory}/value-{make_random_name()}/{validate_key(name, output_directory)}"


def make_random_name() -> str:
    return os.urandom(12).hex()


def _parse_file_uri(uri: str) -> str:
    host, slash, path = uri[len("file://") :].partition("/")
    if host not in ("", "localhost"):
        raise StorageError(f"{uri} has the host {host!r}. The URI of a local file is file:///absolute/path.")
    return _percent_decode(slash + path)


def _percent_decode(text: str) -> str:
    return unquote(text, errors="surrogateescape")
